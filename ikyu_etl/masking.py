"""Personal data stops here: keyed hashes for ids and addresses."""

import hashlib
import secrets
from collections.abc import Collection
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SecretStr

from daylake import DaylakeError, Setup
from daylake.ingest import Texts

KEY_FILE = "masking.key"
KEY_LENGTH = 32
"""The hexadecimal digits of HMAC-SHA-256 that are kept."""


def load_key(setup: Setup, given: SecretStr | None) -> bytes:
    """Return the key that built the tables, since another would split every person in two.

    Only a sample's key may lie in `storage`, where whoever reads the tables could use it.
    """
    store, is_sample = setup.store, setup.is_sample
    shared, own = store.folder, store.root / KEY_FILE
    is_exposed = store.is_remote and not is_sample
    sealed, stored = shared.read("masking.seal"), shared.read(KEY_FILE)
    if given and not is_sample:
        key = given.get_secret_value().encode()
    elif found := (own.is_file() and own.read_bytes()) or (None if is_exposed else stored):
        key = found.strip()
    elif stored:
        raise DaylakeError(
            f"Whoever reads the tables can undo their masking with {shared.url}/{KEY_FILE}. Keep that file's "
            "text with your secrets, and set ikyu.masking_key to it on every host. "
            "The next run then deletes the file."
        )
    elif sealed:
        raise DaylakeError(f"The masking key is missing. Set ikyu.masking_key, or restore {own}.")
    elif is_exposed:
        raise DaylakeError(
            "With storage, set ikyu.masking_key to the same secret on every host, so that the key does not "
            "lie beside the tables. `openssl rand -hex 32` makes one."
        )
    else:
        key = shared.create(KEY_FILE, secrets.token_hex(32).encode())
    proof = _prove(key)
    if not secrets.compare_digest(sealed or shared.create("masking.seal", proof), proof):
        raise DaylakeError("ikyu.masking_key is not the masking key that this home was built with.")
    if is_exposed and stored:
        shared.delete([KEY_FILE])
    return key


@cache
def _prove(key: bytes) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", key, b"daylake masking seal", 10_000).hex().encode()


class Masker:
    """Hashes ids with the masking key, and tells which keys are of people who have been erased."""

    def __init__(self, key: bytes, erased: Collection[str] = ()) -> None:
        self.erased = erased
        # HMAC with its two keyed states computed once, which takes half the time of `hmac.digest`.
        block = (key if len(key) <= 64 else hashlib.sha256(key).digest()).ljust(64, b"\0")
        self._inner = hashlib.sha256(bytes(byte ^ 0x36 for byte in block))
        self._outer = hashlib.sha256(bytes(byte ^ 0x5C for byte in block))

    def _digest(self, message: bytes) -> str:
        inner, outer = self._inner.copy(), self._outer.copy()
        inner.update(message)
        outer.update(inner.digest())
        return outer.hexdigest()[:KEY_LENGTH]

    def hash(self, kind: str, values: pa.Array) -> pa.Array:
        """Return the keys. `kind` keeps a user and a visitor that share an id apart."""
        messages = pc.binary_join_element_wise(kind, values.fill_null(""), ":").cast(pa.binary())
        keys = pa.array(list(map(self._digest, messages.to_numpy(zero_copy_only=False))), pa.string())
        return pc.if_else(values.is_valid(), keys, pa.scalar(None, pa.string()))

    def hash_users(self, ids: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Return the keys, and which ids are of people who have been erased. Those have no key."""
        cleaned = Texts(ids).read_ids()
        keys = self.hash("user", cleaned)
        erased = self.find_erased(keys)
        # The list may have an id only as it was spelled.
        if self.erased and not cleaned.equals(ids):
            erased = pc.or_(erased, self.find_erased(self.hash("user", ids)))
        return pc.if_else(erased, pa.scalar(None, pa.string()), keys), erased

    def find_erased(self, keys: pa.Array) -> pa.Array:
        """Return which of the keys are on the list of erased people."""
        if not self.erased:
            return pa.repeat(False, len(keys))
        return pa.array([key in self.erased for key in keys.to_pylist()], pa.bool_())
