"""A prefix in S3, Azure or Google Cloud Storage as a folder.

Credentials come from each cloud's usual places.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit
from uuid import uuid4

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError

from daylake.errors import DaylakeError
from daylake.storage.folder_interface import Folder

SCHEMES = ("s3", "abfss", "gs")
THREADS = 16

T = TypeVar("T")


def find_options(url: str) -> dict[str, str]:
    """What obstore and deltalake, which share their settings, cannot find in the environment alone."""
    if urlsplit(url).scheme != "s3":
        return {}
    options = {}
    if "AWS_ACCESS_KEY_ID" not in os.environ:
        import boto3

        session = boto3.Session()
        if (credentials := session.get_credentials()) is None:
            raise DaylakeError(f"No AWS credentials were found for {url}. Set AWS_PROFILE, or keys.")
        frozen = credentials.get_frozen_credentials()
        found = {
            "access_key_id": frozen.access_key,
            "secret_access_key": frozen.secret_key,
            "session_token": frozen.token,
        }
        options = {
            f"aws_{name}": value for name, value in (found | {"region": session.region_name}).items() if value
        }
    return options


@lru_cache(maxsize=16)
def _connect(url: str, environment: frozenset[tuple[str, str]]) -> Any:
    if urlsplit(url).scheme not in SCHEMES:
        raise DaylakeError(f"{url} is not a folder or a URL that starts with {'://, '.join(SCHEMES)}://.")
    options: dict[str, Any] = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 5}}
    if url.startswith("s3:") and "AWS_ACCESS_KEY_ID" not in os.environ:
        from obstore.auth.boto3 import Boto3CredentialProvider

        find_options(url)
        options["credential_provider"] = Boto3CredentialProvider()
    return obstore.store.from_url(url, **options)


class Bucket(Folder):
    @contextmanager
    def _store(self) -> Iterator[Any]:
        try:
            clouds = frozenset(
                item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_"))
            )
            yield _connect(self.url, clouds)
        except (BaseError, FileNotFoundError) as error:
            raise DaylakeError(
                f"Could not use {self.url}: {str(error).partition('Debug source')[0].strip()}"
            ) from None

    def _each(self, action: Callable[[Any, T], object], items: Sequence[T]) -> None:
        with self._store() as store, ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda item: action(store, item), items))

    def describe(self, prefix: str = "") -> list[Any]:
        with self._store() as store:
            return list(store.list(prefix or None).collect())

    def scan(self, prefix: str) -> dict[str, float]:
        return {found["path"]: found["last_modified"].timestamp() for found in self.describe(prefix)}

    def list_folders(self, prefix: str) -> list[str]:
        with self._store() as store:
            found = store.list_with_delimiter(prefix)["common_prefixes"]
        return sorted(name.rpartition("/")[2] for name in found)

    def read(self, name: str) -> bytes | None:
        with self._store() as store, suppress(FileNotFoundError):
            return bytes(store.get(name).bytes())
        return None

    def open(self, name: str) -> BinaryIO:
        with self._store() as store:
            return io.BufferedReader(_Ranges(store, name))

    def write(self, name: str, content: bytes) -> None:
        with self._store() as store:
            store.put(name, content)

    def create(self, name: str, content: bytes) -> bytes:
        with self._store() as store:
            with suppress(AlreadyExistsError):
                store.put(name, content, mode="create")
            return bytes(store.get(name).bytes())

    def take(self, file: Path, name: str) -> None:
        with self._store() as store:
            store.put(name, file)
        file.unlink()

    def adopt(self, file: str, name: str, cache: Path) -> int:
        with self._store() as store:
            if file.startswith(self.url):
                store.rename(file[len(self.url) + 1 :], name)
                return int(store.head(name)["size"])
            store.put(name, Path(file))
        # The next table reads this file, so it is kept.
        kept = self.locate_cached(name, cache)
        kept.parent.mkdir(parents=True, exist_ok=True)
        return Path(file).rename(kept).stat().st_size

    def has_files(self, prefix: str, suffix: str) -> bool:
        with self._store() as store:
            return any(found["path"].endswith(suffix) for page in store.list(prefix) for found in page)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._each(lambda store, pair: store.rename(*pair), pairs)

    def delete(self, names: Sequence[str]) -> None:
        def delete(store: Any, name: str) -> None:
            with suppress(FileNotFoundError):
                store.delete(name)

        self._each(delete, names)

    def locate_cached(self, name: str, cache: Path) -> Path:
        return cache.joinpath(
            self.url.replace("://", "/"), *(part for part in name.split("/") if part != "..")
        )

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        def download(store: Any, name: str) -> None:
            path = self.locate_cached(name, cache)
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_name(f".{uuid4().hex}.tmp")
            with unfinished.open("wb") as file:
                file.writelines(store.get(name).stream())
            unfinished.replace(path)

        self._each(download, [name for name in names if not self.locate_cached(name, cache).exists()])
        return [str(self.locate_cached(name, cache)) for name in names]


class _Ranges(io.RawIOBase):
    """An object as a file that fetches only the parts that are read, such as a Parquet footer."""

    def __init__(self, store: Any, name: str) -> None:
        self.reader = obstore.open_reader(store, name, buffer_size=65_536)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.reader.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = bytes(self.reader.read(min(len(buffer), self.reader.size - self.reader.tell())))
        buffer[: len(data)] = data
        return len(data)
