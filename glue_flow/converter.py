"""Bringing the output up to date with the input. Only new or changed files are converted."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from daylake import BadFileError, DaylakeError
from daylake.engines import Pool, Task
from daylake.ingest import (
    SourceFile,
    Spread,
    Tracker,
    find_layout,
    name_columns,
    read_folders,
    read_in_pieces,
    write_rules,
)
from daylake.storage import Store
from glue_flow.columns import ARTICLE_KEYS, Declaration
from glue_flow.inputs import list_inputs
from glue_flow.output import Entry, Manifest, Output
from glue_flow.request import Request
from glue_flow.staging import CsvStager, Outcome

T = TypeVar("T")


def spread_over_threads(work: Callable[[Any], T], tasks: Sequence[Any]) -> Iterable[T]:
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, tasks))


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
        if layout := find_layout(path, request.spelling):
            return {name.lower() for name in name_columns(layout.header, layout.width)} > set(ARTICLE_KEYS)
    return False


def plan(request: Request, manifest: Manifest, home: Path) -> tuple[list[SourceFile], Declaration, Tracker]:
    files = list_inputs(request.input, home)
    declaration = declare(request, manifest, files[:20])
    rules = {"types": declaration.types, "partition_keys": declaration.keys, **request.spelling.list_rules()}
    return files, declaration, Tracker(manifest.list_tracked(), write_rules(rules))


def update(
    request: Request,
    home: Path,
    spread: Spread = spread_over_threads,
    piece_bytes: int | None = None,
    output: Output | None = None,
) -> Manifest:
    """Convert what is new or changed, into `output` if the caller holds it, and return the manifest.

    With `piece_bytes`, large files are cut into pieces of at least that size.
    """
    output = output or Output(request.output)
    output.tidy()
    before = output.read_manifest()
    files, declaration, tracker = plan(request, before, home)
    pool = Pool(Task(Store(home, str(home)), home))
    changes, converted = (
        tracker.find_changes(pool, files, lambda name: str(read_folders(name))),
        dict[str, Entry](),
    )
    try:
        changed, stager = [change.file for change in changes], CsvStager(request, declaration)
        outcomes: Iterable[Outcome] = ()
        if changed and piece_bytes:
            list_again = partial(list_inputs, request.input, home)
            outcomes = read_in_pieces(stager, changed, spread, piece_bytes, list_again)
        elif changed:
            outcomes = spread(stager.read, changed)
        for change, outcome in zip(changes, outcomes, strict=True):
            if isinstance(outcome, str):
                tracker.refused[change.file.name] = outcome
            elif outcome.rows:
                tracker.accept(change, outcome.rows)
                converted[change.file.name] = outcome
            else:
                tracker.pass_over(change)
        tracker.require_rules_applied(request.spelling.name)
        kept = {
            name: entry for name, entry in before.entries.items() if name not in tracker.replaced
        } | converted
        entries = {
            name: kept.get(name, Entry("", ""))._replace(
                stamp=one.stamp, digest=one.digest, rules=one.rules, is_copy=one.is_copy
            )
            for name, one in tracker.records.items()
        }
        has_rows, found = (
            any(one.rows for one in entries.values()),
            {n for one in entries.values() for n in one.columns},
        )
        if has_rows and (absent := [name for name in request.types or () if name.lower() not in found]):
            raise DaylakeError(f"glue.types declares {absent[0]}, but no file has such a column.")
        keys = declaration.keys if has_rows else None
        return _commit(
            output, before, Manifest(entries, declaration.types, keys, tracker.refused, before.revision)
        )
    finally:
        output.tidy()


def forget(output: Output, name: str) -> bool:
    """Return whether the file had rows."""
    output.tidy()
    before = output.read_manifest()
    if not (entry := before.entries.get(name)) or not entry.rows:
        return False
    entries = {**before.entries, name: Entry(entry.stamp, entry.digest, rules=entry.rules)}
    _commit(output, before, replace(before, entries=entries))
    output.tidy()
    return True


def _commit(output: Output, before: Manifest, after: Manifest) -> Manifest:
    if after != before:
        after = replace(
            after, revision=before.revision + (output.list_files(after) != output.list_files(before))
        )
        output.commit(before, after)
    return after
