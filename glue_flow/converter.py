"""Bringing the output up to date with the input. Only new or changed files are converted."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet

from daylake import BadFileError, DaylakeError
from daylake.engines import Pool, Spread, Task
from daylake.ingest import Driver, Parsed, SourceFile, Tracker, read_folders
from daylake.storage import Store, is_remote
from glue_flow.columns import ARTICLE_KEYS, Declaration
from glue_flow.csv_file import parse_csv
from glue_flow.inputs import list_inputs
from glue_flow.output import Entry, Manifest, Output
from glue_flow.partitions import write_partitions
from glue_flow.request import Request


def declare(request: Request, manifest: Manifest, files: Iterable[SourceFile]) -> Declaration:
    """With nothing set, the article's declaration holds if the first files have its four time columns."""
    types = {name.lower(): kind for name, kind in (request.types or {}).items()}
    keys = [key.lower() for key in request.keys or ()]
    if request.keys is None or request.types is None:
        if manifest.keys is None:
            is_article = any(_has_article_keys(request, file) for file in files)
        else:
            is_article = all(key in manifest.types or key in manifest.keys for key in ARTICLE_KEYS)
        if is_article and request.keys is None:
            keys = list(ARTICLE_KEYS)
        if is_article:
            types = dict.fromkeys(ARTICLE_KEYS, "int") | types
    return Declaration(types, keys)


def _has_article_keys(request: Request, file: SourceFile) -> bool:
    with suppress(BadFileError, OSError), file.borrow() as path:
        if layout := request.spelling.find_layout(path):
            return {name.lower() for name in layout.name_columns()} > set(ARTICLE_KEYS)
    return False


def plan(request: Request, manifest: Manifest, home: Path) -> tuple[list[SourceFile], Declaration, Tracker]:
    files = list_inputs(request.input, home)
    declaration = declare(request, manifest, files[:20])
    rules = {"types": declaration.types, "partition_keys": declaration.keys, **request.spelling.list_rules()}
    return files, declaration, Tracker(manifest.tracked, rules)


def update(
    request: Request,
    home: Path,
    spread: Spread | None = None,
    piece_bytes: int = Driver.piece_bytes,
    output: Output | None = None,
) -> Manifest:
    """Convert what is new or changed, into `output` if the caller holds it, and return the manifest.

    With `spread`, the work is done on a cluster, and large files are cut into pieces of about `piece_bytes`.
    """
    output = output or Output(request.output)
    with _open_pool(output, spread) as pool:
        before = output.read_manifest()
        files, declaration, tracker = plan(request, before, home)
        changes = tracker.find_changes(pool, files, lambda name: str(read_folders(name)))
        driver = Driver(partial(parse_csv, declaration, request.spelling), request.spelling, piece_bytes)
        driver = write_partitions(driver, declaration.keys)
        read = driver.land(pool, tracker, changes, partial(list_inputs, request.input, home))
        tracker.require_rules_applied(request.spelling.name)
        entries = {name: entry for name, entry in before.entries.items() if name not in tracker.replaced}
        entries |= _make_entries(pool, {name: one for name, one in read.items() if one.rows}, declaration)
        found = {name for entry in entries.values() for name in entry.columns}
        if entries and (absent := [name for name in request.types or () if name.lower() not in found]):
            raise DaylakeError(f"glue.types declares {absent[0]}, but no file has such a column.")
        keys = declaration.keys if entries else None
        after = Manifest(tracker.records, entries, declaration.types, keys, tracker.refused, before.revision)
        return _commit(output, before, after)


@contextmanager
def _open_pool(output: Output, spread: Spread | None) -> Iterator[Pool]:
    """Yield a pool that keeps its files in the output's staging folder, which is empty before and after."""
    staging = f"{output.folder.url}/{output.staging}"
    output.tidy()
    try:
        with TemporaryDirectory() as root:
            # On the output's own disk, staging a file only renames it.
            scratch = Path(root if is_remote(staging) else f"{staging}/scratch")
            scratch.mkdir(parents=True, exist_ok=True)
            yield Pool(Task(Store(Path(root), output.folder.url), scratch, staging), spread)
    finally:
        output.tidy()


def _make_entries(pool: Pool, read: Mapping[str, Parsed], declaration: Declaration) -> dict[str, Entry]:
    """Stage the files' rejected rows, and describe what each file has become."""

    def make_entry(task: Task, name: str) -> Entry:
        parsed, rejects_file = read[name], None
        if parsed.rejects:
            pyarrow.parquet.write_table(parsed.tabulate_rejects(name), path := task.name_file())
            rejects_file = task.keep(path).rpartition("/")[2]
        files = [part.folder + part.path.rpartition("/")[2] for part in parsed.parts]
        declared = sorted(declaration.types.keys() & map(str.lower, parsed.columns))
        return Entry(files, parsed.rows, len(parsed.rejects), rejects_file, declared)

    return dict(zip(read, replace(pool, spread=None).map(make_entry, list(read)), strict=True))


def forget(output: Output, name: str) -> bool:
    """Take a file's rows out, and return whether it had any."""
    output.tidy()
    if name not in (before := output.read_manifest()).entries:
        return False
    tracker = Tracker(before.tracked, "")
    tracker.forget(name)
    entries = {other: entry for other, entry in before.entries.items() if other != name}
    _commit(output, before, replace(before, tracked=tracker.records, entries=entries))
    output.tidy()
    return True


def _commit(output: Output, before: Manifest, after: Manifest) -> Manifest:
    if after != before:
        after = replace(
            after, revision=before.revision + (output.list_files(after) != output.list_files(before))
        )
        output.commit(before, after)
    return after
