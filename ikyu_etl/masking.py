"""Personal data stops here: keyed hashes for ids and addresses, and URLs without what could name a person."""

import hashlib
import re
import secrets
from collections.abc import Callable, Collection
from functools import cache
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SecretStr

from daylake.errors import DaylakeError
from daylake.storage.folders import open_folder
from daylake.storage.store import Store
from ikyu_etl.erasure_list import seal
from ikyu_etl.settings import IkyuSettings

KEY_FILE = "masking.key"
KEY_LENGTH = 32
"""The hexadecimal digits of HMAC-SHA-256 that are kept."""

_EMAIL = r"[\w.+%-]+(?:@|%40|%2540)[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"
_NULL = pa.scalar(None, pa.string())
_ADDRESS = r"^(?:[\d.]+|\[.*)$"


def load_key(store: Store, given: SecretStr | None) -> bytes:
    """Another key would split every person in two, so only the one that built the tables is accepted."""
    sealed, own = store.folder.read("masking.seal"), open_folder(store.root)
    key = given.get_secret_value().encode() if given else own.read(KEY_FILE) or store.folder.read(KEY_FILE)
    if sealed and not key:
        raise DaylakeError(
            f"The masking key is missing. Set ikyu.masking_key, or restore {own.url}/{KEY_FILE}."
        )
    key = (
        key
        if given and key
        else (key or store.folder.create(KEY_FILE, secrets.token_hex(32).encode())).strip()
    )
    proof = _prove(key)
    if not secrets.compare_digest(sealed or store.folder.create("masking.seal", proof), proof):
        raise DaylakeError("ikyu.masking_key is not the masking key that this home was built with.")
    return key


@cache
def _prove(key: bytes) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", key, b"daylake masking seal", 10_000).hex().encode()


def change_matching(values: pa.Array, pattern: str, change: Callable[[str], str | None]) -> pa.Array:
    """Call Python only for the few values that need it."""
    wanted = pc.match_substring_regex(values, pattern).fill_null(False)
    changed = pa.array([change(value) for value in values.filter(wanted).to_pylist()], pa.string())
    return pc.replace_with_mask(values, wanted, changed) if len(changed) else values


def _decode_letters(page: str) -> str:
    """Letters beyond ASCII, so that an id in a URL is the id in the database."""
    return re.sub(r"(?:%[89A-Fa-f][0-9A-Fa-f])+", lambda found: unquote(found[0]), page)


class Masker:
    def __init__(self, key: bytes, options: IkyuSettings) -> None:
        # HMAC with its two keyed states computed once, which takes half the time of `hmac.digest`.
        block = (key if len(key) <= 64 else hashlib.sha256(key).digest()).ljust(64, b"\0")
        self._inner = hashlib.sha256(bytes(byte ^ 0x36 for byte in block))
        self._outer = hashlib.sha256(bytes(byte ^ 0x5C for byte in block))
        self.erased: Collection[str] = ()
        """Read it under the table's lock, so that no landing can slip past an erasure."""
        self._kept_keys = set(options.kept_query_keys)
        private = "|".join(map(re.escape, options.private_paths))
        self._private = f"(?i)(/(?:{private})/)[^/?]+" if private else None

    def digest(self, message: bytes) -> str:
        inner, outer = self._inner.copy(), self._outer.copy()
        inner.update(message)
        outer.update(inner.digest())
        return outer.hexdigest()[:KEY_LENGTH]

    def hash(self, kind: str, values: pa.Array) -> pa.Array:
        """`kind` keeps a user and a visitor that share an id apart."""
        messages = pc.binary_join_element_wise(kind, values.fill_null(""), ":").cast(pa.binary())
        keys = pa.array(list(map(self.digest, messages.to_numpy(zero_copy_only=False))), pa.string())
        return pc.if_else(values.is_valid(), keys, _NULL)

    def hash_users(self, ids: pa.Array) -> pa.Array:
        """Null for a person who has been erased."""
        keys = self.hash("user", ids)
        if not self.erased:
            return keys
        return pa.array(
            [None if key and seal(key) in self.erased else key for key in keys.to_pylist()], pa.string()
        )

    def clean_pages(self, urls: pa.Array) -> pa.Array:
        pages = pc.replace_substring_regex(urls, r"^[A-Za-z]+://[^/?#]*|(?s)(?:[?#;]|%3[Ff]).*", "")
        pages = change_matching(pc.if_else(pc.equal(pages, ""), "/", pages), "%[89A-Fa-f]", _decode_letters)
        if self._private:
            pages = pc.replace_substring_regex(pages, self._private, r"\1*")
        return pc.replace_substring_regex(pages, _EMAIL, "*")

    def clean_queries(self, urls: pa.Array) -> pa.Array:
        pattern = f"[?&;](?:{'|'.join(map(re.escape, self._kept_keys))})="
        return change_matching(
            pc.if_else(pc.match_substring_regex(urls, pattern), urls, _NULL), "", self._keep_query
        )

    def _keep_query(self, url: str) -> str | None:
        pairs = re.split("[&;?]", url.partition("#")[0].partition("?")[2])
        kept = (
            pair for pair in pairs if pair.partition("=")[0] in self._kept_keys and "@" not in unquote(pair)
        )
        return "&".join(kept) or None

    def clean_referrers(self, urls: pa.Array) -> pa.Array:
        """Only the host, since another site's paths can hold anything."""
        pattern = r"^(?:[a-z][a-z+.-]*:)?//(?:[^/?#]*@)?(?P<host>\[[^\]/]*\]|[^/?#:\s]+)"
        hosts = pc.struct_field(pc.extract_regex(pc.utf8_lower(urls), pattern), "host")
        return pc.replace_substring_regex(hosts, _ADDRESS, "ip-address")

    def clean_agents(self, agents: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(agents, _EMAIL, "*")
