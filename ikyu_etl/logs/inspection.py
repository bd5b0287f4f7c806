"""Looking over the files that have changed: each one's format, and what identifies its lines."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from daylake.errors import BadFileError
from daylake.ingest.listing import SourceFile
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.formats import Shape, find_shape
from ikyu_etl.logs.lines import scan
from ikyu_etl.logs.loading import WORKERS
from ikyu_etl.logs.notes import Log
from ikyu_etl.masking import Masker

GROUP_BYTES = 8_000_000


@dataclass(frozen=True)
class Found:
    file: SourceFile
    stamp: str
    shape: Shape | None = None
    log: Log | None = None
    """None for a file with no line of data yet."""
    completes: bool = False
    """Whether its first line finishes the only line of the log that it was."""


def inspect_files(
    files: Sequence[SourceFile],
    earlier: Mapping[str, Log],
    checksums: ChecksumFiles,
    masker: Masker,
    refused: dict[str, str],
) -> list[Found]:
    """`earlier` gives the log that each file was. Files that cannot be read are added to `refused`."""

    def look_at(group: Sequence[SourceFile]) -> list[Found]:
        found, scans, offset = [], [], 0
        for file in group:
            try:
                stamp, shape = file.stamp(), find_shape(file.path)
                if shape and (seen := scan(file.path, shape)).first:
                    scans.append((file, stamp, shape, seen))
                else:
                    found.append(Found(file, stamp))
            except (BadFileError, OSError) as error:
                refused[file.name] = str(error)
        name = checksums.save([seen.checksums for *_, seen in scans]) if scans else ""
        for file, stamp, shape, seen in scans:
            lines, was = len(seen.checksums), earlier.get(file.name)
            log = Log(masker.digest(seen.first), len(seen.first), name, lines, seen.terminated, offset=offset)
            found.append(Found(file, stamp, shape, log, bool(was and _completes(was, seen.first, masker))))
            offset += lines
        return found

    with ThreadPoolExecutor(WORKERS) as pool:
        return [found for group in pool.map(look_at, _group(files)) for found in group]


def _group(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    group, size = [], 0
    for file in files:
        group.append(file)
        with suppress(OSError):
            size += file.path.stat().st_size
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


def _completes(was: Log, first: bytes, masker: Masker) -> bool:
    unfinished = not was.terminated and was.records == 1 and len(first) > was.first_length
    return unfinished and masker.digest(first[: was.first_length]) == was.first
