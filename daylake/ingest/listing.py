"""The files of a source, and telling cheaply whether one has changed."""

import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase, translate
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from uuid import uuid4

from daylake.errors import BadFileError, DaylakeError
from daylake.storage.folders import is_remote, open_folder

# What editors, browsers and operating systems leave beside data, and notes about it.
_LITTER = (
    *(".*", "~$*", "*~", "#*#", "__macosx", "_success", "thumbs.db", "desktop.ini", "*:zone.identifier"),
    *("*.tmp", "*.swp", "*.bak", "*.part", "*.crdownload", "*.lock"),
    *("readme", "readme.*", "license", "license.*", "*.md", "daylake.toml"),
)
END_BYTES = 65_536
KEPT_BYTES = 500_000_000
"""Downloads stay on disk for their next reader, until they reach this size in all."""
LOCAL_TASK_BYTES, REMOTE_TASK_BYTES, TASK_FILES = 3_000_000, 30_000_000, 200
"""Small files share a task until they reach this size, or this number."""
T = TypeVar("T")


class SourceFile:
    """One file of a source."""

    prefix = ""
    """The start of its name that leads from the project's folder to the source, if it has one."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path
        """What tables and messages call it: its path inside the source, or its URL."""

    @staticmethod
    def find_all(
        source: str | Path, setting: str, home: Path, project: Path | None = None
    ) -> list["SourceFile"]:
        """Return the one file, or all under the folder or matching the glob, but for daylake's home.

        They are named as inside the source, or else by their path from the `project`'s folder.
        """
        if is_remote(str(source)):
            return _list_stored(str(source).rstrip("/"), bool(project))
        folder, files = _list_local(source, setting, home)
        if project:
            root, project = Path(os.path.normpath(folder.absolute())), project.absolute()
            is_near = root.is_relative_to(project) or ".." in folder.parts
            prefix = f"{_to_text(os.path.relpath(root, project) if is_near else str(root))}/".removeprefix(
                "./"
            )
            for file in files:
                file.name, file.prefix = prefix + file.name, prefix
        return files

    @staticmethod
    def download_all(
        urls: Sequence[str], setting: str, cache: Path, timeout_seconds: float
    ) -> list["SourceFile"]:
        """Return a file for each URL, named without its secrets. A tracker refuses one that failed."""
        from httpx import InvalidURL

        from daylake.ingest.download import fetch_all, redact_url

        try:
            names = [*map(redact_url, urls)]
        except InvalidURL as error:
            raise DaylakeError(f"The setting {setting} is not a valid URL: {error}.") from None
        return [
            SourceFile(name, found) if isinstance(found, Path) else _FailedDownload(name, found)
            for name, found in zip(names, fetch_all(urls, cache, timeout_seconds), strict=True)
        ]

    @property
    def path(self) -> Path:
        """The file on this host's disk."""
        return self._path

    def open(self) -> BinaryIO:
        """Open the file's bytes as they are stored. Of a remote file, only what is read is downloaded."""
        return self.path.open("rb")

    @contextmanager
    def borrow(self) -> Iterator[Path]:
        """Yield the file's local path. Unlike with `path`, a download may be deleted afterwards."""
        yield self.path

    @contextmanager
    def open_unpacked(self) -> Iterator[BinaryIO]:
        """Yield its bytes as they were before any packing."""
        from daylake.ingest.formats.streams import is_packed, open_bytes

        # An object that is read in pieces may be larger than any one disk.
        if self.size > KEPT_BYTES and not is_packed(self.fetch_part(0, END_BYTES)):
            with self.open() as stream:
                yield stream
        else:
            with self.borrow() as path, open_bytes(path) if is_packed(path) else path.open("rb") as stream:
                yield stream

    def digest(self) -> str:
        """Return what identifies its bytes, which packing does not change."""
        with self.open_unpacked() as stream:
            return _hash(stream)

    def digest_as_stored(self) -> str:
        """Return the digest that format 2 recorded, or "" if that is today's."""
        from daylake.ingest.formats.streams import is_packed

        with suppress(OSError), self.open() as stream:
            return _hash(stream) if is_packed(self.path) else ""
        return ""

    @property
    def size(self) -> int:
        """The file's size in bytes."""
        return self.path.stat().st_size

    def fetch_part(self, start: int, end: int | None) -> Path:
        """Return a local file that has at least this file's head and one range of its bytes.

        The range runs from just before `start` up to `end`, and its bytes are at their own offsets.
        """
        return self.path

    def digest_ends(self, size: int) -> str:
        """Return a digest of the file's inode, and of the start and the end of its first `size` bytes."""
        with self.path.open("rb") as stream:
            found = hashlib.sha256(b"%d " % os.fstat(stream.fileno()).st_ino + stream.read(END_BYTES))
            stream.seek(size - END_BYTES)
            found.update(stream.read(END_BYTES))
        return found.hexdigest()[:32]

    def stamp(self) -> str:
        """Return text that changes whenever the file's bytes do.

        It has the change time as well as the modification time, since a copy can keep the latter.
        """
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return "gone"
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class _FailedDownload(SourceFile):
    def __init__(self, name: str, cause: str) -> None:
        self.name, self._cause = name, cause

    def stamp(self) -> str:
        return "failed"

    def digest(self) -> str:
        raise BadFileError(self._cause)


def _hash(stream: BinaryIO) -> str:
    found = hashlib.sha256()
    # Each read of an object in a bucket is a request.
    while block := stream.read(8_000_000):
        found.update(block)
    return found.hexdigest()[:32]


class _Scratch:
    """A folder that is made when first needed, and goes with this object. Each process has its own."""

    _lock, _kept = threading.Lock(), 0

    def claim(self, size: int) -> bool:
        """Set room aside for a download, if there is any."""
        with self._lock:
            has_room = self._kept + size <= KEPT_BYTES
            self._kept += size if has_room else 0
        return has_room

    @property
    def path(self) -> Path:
        with self._lock:
            if "_folder" not in vars(self):
                self._folder = tempfile.TemporaryDirectory()
        return Path(self._folder.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scratch, ()


class StoredFile(SourceFile):
    """An object in a bucket. It is fetched when first read, into a folder that goes with its listing."""

    def __init__(self, key: str, url: str, stamp: str, scratch: _Scratch, prefix: str = "") -> None:
        self._key, self._url, self._stamp, self._scratch = key, url, stamp, scratch
        self.name, self.prefix = prefix + key, prefix

    @cached_property
    def path(self) -> Path:
        """A local copy of the object, which is downloaded on first use."""
        return Path(open_folder(self._url).fetch([self._key], self._scratch.path)[0])

    def open(self) -> BinaryIO:
        """Open a stream that downloads only what is read."""
        return open_folder(self._url).open(self._key)

    @contextmanager
    def borrow(self) -> Iterator[Path]:
        """Yield a local copy, which is deleted afterwards unless there is room to keep it."""
        if "path" in vars(self) or self._scratch.claim(self.size):
            yield self.path
        else:
            with tempfile.TemporaryDirectory() as scratch:
                yield Path(open_folder(self._url).fetch([self._key], Path(scratch))[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredFile, (self._key, self._url, self._stamp, self._scratch, self.prefix)

    def fetch_part(self, start: int, end: int | None) -> Path:
        """Return a local file with the object's head and this range, downloading no more than it needs."""
        if "path" in vars(self) or (not start and (end or self.size) >= self.size):
            return self.path
        part = self._scratch.path / uuid4().hex
        with self.open() as source, part.open("wb") as target:
            target.write(source.read(min(END_BYTES, end or END_BYTES)))
            source.seek(target.seek(at := max(0, start - END_BYTES)))
            target.write(source.read((end or self.size) - at))
        return part

    def stamp(self) -> str:
        """Return the size and ETag that the object was listed with."""
        return self._stamp

    @property
    def size(self) -> int:
        """The object's size in bytes, as it was listed."""
        return int(self._stamp.partition(":")[0])

    def digest_ends(self, size: int) -> str:
        """Return the object's stamp, since an object is only ever replaced whole."""
        return self._stamp

    def digest_as_stored(self) -> str:
        """Return the object's stamp, which format 2 recorded in place of a digest."""
        return self._stamp


_GLOB = re.compile(r"[*?[]")
is_litter = re.compile("|".join(map(translate, _LITTER)), re.IGNORECASE).match


def _list_local(source: str | Path, setting: str, home: Path) -> tuple[Path, list[SourceFile]]:
    path = Path(source).expanduser()
    if path.is_file():
        return path.parent, [SourceFile(path.name, path)]
    folder = next(
        parent for parent in [path, *path.parents] if parent.is_dir() or not _GLOB.search(str(parent))
    )
    if not folder.is_dir():
        raise DaylakeError(f"The setting {setting} is {source}, but there is no such file or folder.")
    if folder == path:
        return folder, sorted(_walk(path, "", {home, path.resolve()}), key=lambda file: file.name)
    found = (
        file.relative_to(folder) for file in folder.glob(str(path.relative_to(folder))) if file.is_file()
    )
    return folder, [
        SourceFile(_to_text(file.as_posix()), folder / file)
        for file in sorted(found)
        if not any(map(is_litter, file.parts)) and home not in (folder / file).resolve().parents
    ]


def group_by_size(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Yield the items in groups, in their order. Each group but the last reaches the limit in size."""
    group, total = [], 0
    for item in items:
        group.append(item)
        with suppress(OSError):
            total += size(item)
        if total >= limit:
            yield group
            group, total = [], 0
    if group:
        yield group


def share_out(items: Iterable[T], size: Callable[[T], int], limit: int) -> list[list[T]]:
    """Group files into tasks. However small they are, a task gets only so many, since each takes time."""
    if not limit:
        return [[item] for item in items]
    return list(group_by_size(items, lambda item: max(size(item), limit // TASK_FILES), limit))


def _list_stored(url: str, is_named_whole: bool) -> list[SourceFile]:
    from daylake.storage.buckets import Bucket

    root = url[: mark.start()].rpartition("/")[0] if (mark := _GLOB.search(url)) else url
    found, pattern = Bucket(root).describe(), url[len(root) + 1 :] or "*"
    if not found and not mark and url.count("/") > 2:
        root, _, pattern = url.rpartition("/")
        found = Bucket(root).describe()
    scratch = _Scratch()
    return [
        StoredFile(
            one["path"], root, f"{one['size']}:{one['e_tag']}", scratch, f"{root}/" if is_named_whole else ""
        )
        for one in found
        if one["size"]
        and fnmatchcase(one["path"], pattern)
        and not any(map(is_litter, one["path"].split("/")))
    ]


def _to_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(folder: Path, prefix: str, seen: set[Path]) -> Iterator[SourceFile]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            path, name = Path(entry.path), prefix + _to_text(entry.name)
            if entry.is_file():
                yield SourceFile(name, path)
            elif entry.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                yield from _walk(path, f"{name}/", seen)
