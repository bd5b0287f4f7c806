"""One spelling for each id, whichever program has written it."""

import pyarrow as pa
import pyarrow.compute as pc

_NOBODY = r"(?i)^(|-|null|none|nan|nil|undefined|n/a|\\n|<na>|\(null\)|\(not set\)|0{8}(-?0{4}){3}-?0{12})$"
_UUID = r"(?i)^\{?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?$"


def clean_ids(ids: pa.Array) -> pa.Array:
    """42.0 is 42, a UUID has no case or braces, and a null marker is nobody. 007 is still not 7."""
    if not pc.match_substring_regex(ids, rf"{_NOBODY}|{_UUID}|\.0+$").true_count:
        return ids
    ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1")
    ids = pc.if_else(pc.match_substring_regex(ids, _UUID), pc.ascii_lower(pc.ascii_trim(ids, "{}")), ids)
    return pc.if_else(pc.match_substring_regex(ids, _NOBODY), pa.scalar(None, pa.string()), ids)
