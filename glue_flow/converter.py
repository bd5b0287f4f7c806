"""Bringing the output up to date with the input. Only new or changed files are converted."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import pyarrow.parquet

from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.formats.layout import find_layout
from daylake.ingest.formats.typed import name_columns
from daylake.ingest.listing import digest_file
from daylake.ingest.rejects import tabulate_rejects
from daylake.storage.folders import is_remote
from glue_flow.columns import ARTICLE_KEYS, Declaration
from glue_flow.csv_file import convert
from glue_flow.inputs import list_inputs, open_input
from glue_flow.output import Entry, Manifest, Output


@dataclass(frozen=True)
class Request:
    """What to convert. On Glue it arrives as the job's argument."""

    input: str
    output: str
    types: Mapping[str, str] | None = None
    keys: Sequence[str] | None = None


@dataclass(frozen=True)
class Task:
    name: str
    stamp: str
    digest: str | None
    """That of the content already converted under this name."""


Outcome = Entry | str
"""An entry whose files are staged, or why the file was refused."""
Spread = Callable[[Callable[[Task], Outcome], Sequence[Task]], Iterable[Outcome]]


def spread_over_threads(work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterable[Outcome]:
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, tasks))


def declare(request: Request, manifest: Manifest, names: Iterable[str]) -> Declaration:
    """With nothing set, the article's declaration holds if the first files have its four time columns."""
    types = {name.lower(): kind for name, kind in (request.types or {}).items()}
    keys = [key.lower() for key in request.keys or ()]
    if request.keys is None or request.types is None:
        if manifest.keys is None:
            is_article = any(_has_article_keys(request.input, name) for name in names)
        else:
            is_article = all(key in manifest.types or key in manifest.keys for key in ARTICLE_KEYS)
        if is_article and request.keys is None:
            keys = list(ARTICLE_KEYS)
        if is_article:
            types = dict.fromkeys(ARTICLE_KEYS, "int") | types
    return Declaration(types, keys)


def _has_article_keys(source: str, name: str) -> bool:
    with suppress(BadFileError, OSError), open_input(source, name) as path:
        if layout := find_layout(path):
            return {name.lower() for name in name_columns(layout.header, layout.width)} > set(ARTICLE_KEYS)
    return False


def plan(request: Request, manifest: Manifest, stamps: Mapping[str, str]) -> tuple[Declaration, list[Task]]:
    declaration, known = declare(request, manifest, list(stamps)[:20]), manifest.entries
    if manifest.keys is not None and declaration != Declaration(manifest.types, manifest.keys):
        if gone := sorted(name for name, entry in known.items() if entry.rows and name not in stamps):
            raise DaylakeError(
                "glue.types or glue.partition_keys changed, which needs "
                f"every file converted again, but {gone[0]} "
                "is no longer in the input. Restore it, or set glue.output to a new folder."
            )
        known = {}
    changed = [name for name, stamp in stamps.items() if name not in known or known[name].stamp != stamp]
    return declaration, [
        Task(name, stamps[name], known[name].digest if name in known else None) for name in changed
    ]


def update(request: Request, home: Path, spread: Spread = spread_over_threads) -> Manifest:
    output = Output(request.output)
    output.tidy()
    before, stamps = output.read_manifest(), list_inputs(request.input, home)
    declaration, tasks = plan(request, before, stamps)
    redeclared = before.keys is not None and declaration != Declaration(before.types, before.keys)
    gone = {entry.digest: name for name, entry in before.entries.items() if name not in stamps and entry.rows}
    entries, refused = dict(before.entries), {}
    try:
        work = partial(_stage, request, declaration, set(gone))
        for task, outcome in zip(tasks, spread(work, tasks) if tasks else (), strict=True):
            if isinstance(outcome, str):
                refused[task.name] = outcome
            elif outcome.digest == task.digest:
                entries[task.name] = entries[task.name]._replace(stamp=task.stamp)
            elif outcome.digest in gone and task.digest is None and not outcome.rows:
                # A renamed file. If it was also copied, the next run converts the copy.
                if renamed := entries.pop(gone[outcome.digest], None):
                    entries[task.name] = renamed._replace(stamp=task.stamp)
            else:
                entries[task.name] = outcome
        if redeclared and (stuck := sorted(name for name in refused if name in before.entries)):
            raise DaylakeError(
                f"The new declaration was not applied: {stuck[0]} was refused: {refused[stuck[0]]}."
            )
        keys = declaration.keys if any(entry.rows for entry in entries.values()) else None
        after = Manifest(entries, declaration.types, keys, refused, before.revision)
        if after != before:
            after = replace(
                after, revision=before.revision + (output.list_files(after) != output.list_files(before))
            )
            output.commit(before, after)
    finally:
        output.tidy()
    return after


def _stage(request: Request, declaration: Declaration, gone: Collection[str], task: Task) -> Outcome:
    output = Output(request.output)
    near = None if is_remote(request.output) else Path(output.folder.url, output.staging)
    if near:
        near.mkdir(parents=True, exist_ok=True)
    with open_input(request.input, task.name) as path, tempfile.TemporaryDirectory(dir=near) as scratch:
        try:
            # The digest comes first, so that it never covers lines that arrive after the conversion.
            digest = digest_file(path)
            if digest == task.digest or (task.digest is None and digest in gone):
                return Entry(task.stamp, digest)
            converted = convert(path, declaration, Path(scratch))
        except (BadFileError, PermissionError, FileNotFoundError) as error:
            return str(error)
        staged, rejects = [part.path for part in converted.parts], None
        if converted.rejects:
            rejects = Path(scratch, f"{uuid4().hex}.parquet")
            pyarrow.parquet.write_table(tabulate_rejects(task.name, converted.rejects), rejects)
            staged.append(rejects)
        for file in staged:
            output.folder.take(file, f"{output.staging}/{file.name}")
    files = [part.folder + part.path.name for part in converted.parts]
    return Entry(
        task.stamp,
        digest,
        files,
        sum(part.rows for part in converted.parts),
        len(converted.rejects),
        rejects.name if rejects else None,
    )
