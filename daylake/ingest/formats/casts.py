"""Arrow's own reading of plain numbers and ISO dates, which is the quick way where it works."""

import pyarrow as pa
import pyarrow.compute as pc

TRIAL_VALUES = 200


def cast_all(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raise ArrowInvalid if any text does not fit. Arrow words an error for each, so try a few first."""
    texts[:TRIAL_VALUES].cast(kind)
    return texts.cast(kind)


def drop_blanks(texts: pa.Array) -> pa.Array:
    """Return the texts with null for each empty one."""
    blank = pc.equal(texts, "")
    return pc.if_else(blank, pa.scalar(None, pa.string()), texts) if blank.true_count else texts


def has_character(texts: pa.Array, character: str) -> bool:
    """Tell quickly whether any of the texts has this ASCII character."""
    _, _, data = pa.concat_arrays([texts]).buffers()
    return bool(data) and character.encode() in data.to_pybytes()
