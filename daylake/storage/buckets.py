"""A prefix in S3, Azure or Google Cloud Storage as a folder.

Credentials come from each cloud's usual places.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit
from uuid import uuid4

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError

from daylake.errors import DaylakeError
from daylake.storage import s3
from daylake.storage.folder_interface import STAGING, Folder

SCHEMES = ("s3", "abfss", "gs")
THREADS = 16
TIMEOUTS = {"timeout": "7days", "read_timeout": "60s"}
"""A transfer fails when it falls silent. `timeout` covers the whole body, and is 30 s by default."""
PART_BYTES, MAX_PARTS = 5 * 2**20, 10_000
"""The least size of an upload's parts, and how many of them S3 and Google take."""
MAX_COPY_BYTES = 2**28
"""On S3 a larger object is copied in parts. One request takes 5 GB at most, and would be slow long before."""

T = TypeVar("T")


def find_options(url: str) -> dict[str, str]:
    """Return the storage options that deltalake cannot find in the environment.

    They may include temporary credentials, which will expire.
    """
    if urlsplit(url).scheme != "s3":
        return dict(TIMEOUTS)
    keys = s3.find_credentials()
    found = {name: keys[name] for name in ("access_key_id", "secret_access_key")} | {
        "session_token": keys["token"]
    }
    found |= {"region": s3.find_region(url), "endpoint_url": (endpoint := s3.find_endpoint())}
    options = {f"aws_{name}": value for name, value in found.items() if value}
    return TIMEOUTS | options | ({"allow_http": "true"} if endpoint else {})


@lru_cache(maxsize=16)
def _connect(url: str, environment: frozenset[tuple[str, str]]) -> Any:
    if urlsplit(url).scheme not in SCHEMES:
        raise DaylakeError(f"{url} is not a folder or a URL that starts with {'://, '.join(SCHEMES)}://.")
    options: dict[str, Any] = {
        "client_options": {"allow_http": True, **TIMEOUTS},
        "retry_config": {"max_retries": 8},
    }
    if url.startswith("s3:"):
        options |= {"credential_provider": s3.find_credentials, "region": s3.find_region(url)}
        options |= {"endpoint": endpoint} if (endpoint := s3.find_endpoint()) else {}
    return obstore.store.from_url(url, **options)


def _upload(store: Any, file: Path, name: str) -> None:
    store.put(name, file, chunk_size=max(PART_BYTES, file.stat().st_size // MAX_PARTS + 1))


class Bucket(Folder):
    """A folder that is a prefix in object storage."""

    @contextmanager
    def _store(self) -> Iterator[Any]:
        try:
            yield _connect(self.url, s3.read_environment())
        except (BaseError, FileNotFoundError) as error:
            raise DaylakeError(
                f"Could not use {self.url}: {str(error).partition('Debug source')[0].strip()}"
            ) from None

    def _each(self, action: Callable[[Any, T], object], items: Sequence[T]) -> None:
        with self._store() as store, ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda item: action(store, item), items))

    def describe(self, prefix: str = "") -> list[Any]:
        """Return the objects under the prefix, each with its path, size, ETag and time of last change."""
        with self._store() as store:
            try:
                return list(store.list(prefix or None).collect())
            except InvalidPathError:
                if not self.url.startswith("s3:"):
                    raise
        return s3.list_objects(self.url, prefix)

    def scan(self, prefix: str) -> dict[str, float]:
        """Return each object under the prefix, with the time of its last change."""
        return {found["path"]: found["last_modified"].timestamp() for found in self.describe(prefix)}

    def list_folders(self, prefix: str) -> list[str]:
        """Return the sorted names of the folders directly under the prefix."""
        with self._store() as store:
            found = store.list_with_delimiter(prefix)["common_prefixes"]
        return sorted(name.rpartition("/")[2] for name in found)

    def read(self, name: str) -> bytes | None:
        """Return an object's content, or None if it does not exist."""
        with self._store() as store, suppress(FileNotFoundError):
            return bytes(store.get(name).bytes())
        return None

    def open(self, name: str) -> BinaryIO:
        """Open an object as a binary file that fetches only the parts that are read."""
        with self._store() as store:
            return io.BufferedReader(_Ranges(self, name, store.head(name)["size"]), 65_536)

    def read_range(self, name: str, start: int, end: int) -> bytes:
        """Return an object's bytes from `start` up to, but not including, `end`."""
        with self._store() as store:
            return bytes(store.get_range(name, start=start, end=end))

    def write(self, name: str, content: bytes) -> None:
        """Write an object, replacing any of that name."""
        with self._store() as store:
            store.put(name, content)

    def create(self, name: str, content: bytes) -> bytes:
        """Write an object unless it exists, and return what it then holds."""
        with self._store() as store:
            with suppress(AlreadyExistsError):
                store.put(name, content, mode="create")
            return bytes(store.get(name).bytes())

    def take(self, file: Path, name: str) -> None:
        """Upload a local file, and then delete it from disk."""
        with self._store() as store:
            _upload(store, file, name)
        file.unlink()

    def adopt(self, file: str, name: str, cache: Path) -> int:
        """Bring a file in under `name`, and return its size in bytes.

        A local file is uploaded and moved into the cache. A staged object is moved on the server, and any
        other object of this folder is copied there.
        """
        # The next table reads this file, so what this host has of it is kept.
        kept = self.locate_cached(name, cache)
        with self._store() as store:
            if not file.startswith(self.url):
                _upload(store, Path(file), name)
                kept.parent.mkdir(parents=True, exist_ok=True)
                return Path(file).rename(kept).stat().st_size
            original = file[len(self.url) + 1 :]
            size = self._copy(store, original, name, moves=original.startswith(f"{STAGING}/"))
            if (cached := self.locate_cached(original, cache)).exists():
                with suppress(OSError):
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.hardlink_to(cached)
            return size

    def _copy(self, store: Any, original: str, name: str, moves: bool) -> int:
        """Copy or move an object within the server, and return its size."""
        size: int = store.head(original)["size"]
        if size > MAX_COPY_BYTES and self.url.startswith("s3:"):
            s3.copy_in_parts(f"{self.url}/{original}", f"{self.url}/{name}")
        else:
            store.copy(original, name)
        if moves:
            store.delete(original)
        return size

    def has_files(self, prefix: str, suffix: str) -> bool:
        """Return whether any object under the prefix has a name that ends with `suffix`."""
        with self._store() as store:
            return any(found["path"].endswith(suffix) for page in store.list(prefix) for found in page)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Move each object from its old name to its new one, on the server."""
        self._each(lambda store, pair: self._copy(store, pair[0], pair[1], moves=True), pairs)

    def delete(self, names: Sequence[str]) -> None:
        """Delete these objects, ignoring those that are already gone."""

        def delete(store: Any, name: str) -> None:
            with suppress(FileNotFoundError):
                store.delete(name)

        self._each(delete, names)

    def locate_cached(self, name: str, cache: Path) -> Path:
        """Return the path in `cache` where this host keeps its copy of an object."""
        return cache.joinpath(
            self.url.replace("://", "/"),
            *(part if part.strip(".") else f"%{part}" for part in name.split("/")),
        )

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        """Download the objects that are not in the cache yet, and return the local paths of all."""

        def download(store: Any, name: str) -> None:
            path = self.locate_cached(name, cache)
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{uuid4().hex}.tmp")
            is_odd = self.url.startswith("s3:") and {"", ".", ".."} & {*name.split("/")}
            chunks = s3.stream_object(f"{self.url}/{name}") if is_odd else store.get(name).stream()
            try:
                with unfinished.open("wb") as file:
                    file.writelines(chunks)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

        self._each(download, [name for name in names if not self.locate_cached(name, cache).exists()])
        return [str(self.locate_cached(name, cache)) for name in names]


class _Ranges(io.RawIOBase):
    """An object as a file that fetches only the parts that are read, such as a Parquet footer."""

    def __init__(self, bucket: Bucket, name: str, size: int) -> None:
        self.bucket, self.key, self.size, self.place = bucket, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.place = offset + (0, self.place, self.size)[whence]
        return self.place

    def readinto(self, buffer: Any) -> int:
        end = min(self.place + len(buffer), self.size)
        data = self.bucket.read_range(self.key, self.place, end) if end > self.place else b""
        buffer[: len(data)] = data
        self.place += len(data)
        return len(data)
