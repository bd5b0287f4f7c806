"""The pipeline's four sources, three extracts and the logs, and erasing a person from them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daylake import DaylakeError, Setup, Source, Table, sql_source
from daylake.ingest import Person, Reader
from daylake.storage import list_old_spellings, lock
from ikyu_etl import sample
from ikyu_etl.erasure_list import add_erased
from ikyu_etl.extracts import Extract, list_extracts
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.settings import IkyuSettings, Queries

if TYPE_CHECKING:
    from ikyu_etl.masking import Masker

ALL_TIME = {"everything": 1, "start": datetime(1900, 1, 1), "end": datetime(9000, 1, 4)}
"""The parameters that a user's query may name."""


def declare_sources(setup: Setup, options: IkyuSettings) -> list[Source]:
    """The logs come last, being the largest."""
    sources, url = [], options.database_url
    extracts, is_server = list_extracts(options.queries), bool(url and not url.startswith("sqlite"))
    for extract in extracts if url or setup.is_sample else ():
        sources.append(
            Source(
                extract.landed,
                REJECTED,
                partial(_open_extract, setup, options, extract),
                "sql",
                sets_calendar=extract.name == "bookings",
                hides_changes=is_server,
                owns=f"log = 'database:{extract.name}'",
                repair=partial(_repair, setup, options, [extract.landed]),
            )
        )
    if options.log_folder or setup.is_sample:
        owned = "not starts_with(log, 'database:')"
        reader = partial(_open_logs, setup, options)
        sources.append(
            Source(
                LANDED_EVENTS, REJECTED, reader, owns=owned, published="ikyu.access_log", count=_count_lines
            )
        )
    # The last source also looks after what a source that is now "none" has left.
    rest = [
        table for table in list_landed(options) if all(table.name != one.table.name for one in sources[:-1])
    ]
    last = replace(
        sources[-1],
        repair=partial(_repair, setup, options, rest),
        find_person=partial(find_person, setup, options),
        tidy=partial(tidy, setup),
    )
    return [*sources[:-1], last]


def _count_lines(rows: int, stored: Mapping[str, Any]) -> tuple[int, int]:
    """A line is a duplicate if its log is in several files, or if another log has given it already."""
    from ikyu_etl.logs.notes import read_notes

    notes, copies = read_notes(stored), dict[str, list[int]]()
    for name, file in notes.files.items():
        lines = max(0, notes.tracked[name].rows - notes.logs[file.log].forgotten)
        copies.setdefault(file.log, []).append(lines)
    duplicates = sum(sum(counts) - max(counts) for counts in copies.values())
    return rows, duplicates + sum(log.repeats for log in notes.logs.values())


def list_landed(options: IkyuSettings) -> list[Table]:
    return [*(extract.landed for extract in list_extracts(options.queries)), LANDED_EVENTS]


def _repair(setup: Setup, options: IkyuSettings, tables: Sequence[Table]) -> None:
    from ikyu_etl.repairs import repair

    for table in tables:
        repair(setup, options, table)


def _open_masker(setup: Setup, options: IkyuSettings) -> "Masker":
    from ikyu_etl.masking import Masker, load_key

    return Masker(load_key(setup.store, options.masking_key, setup.is_sample))


def _open_extract(setup: Setup, options: IkyuSettings, extract: Extract) -> Reader:
    from daylake.ingest import DatabaseReader
    from ikyu_etl.judging import RowJudge

    url, masker = options.database_url, _open_masker(setup, options)
    if url is None:
        url, options = (
            sample.locate(_generate_sample(setup.store.root))[0],
            options.model_copy(update={"queries": Queries()}),
        )
    source = sql_source(
        url,
        extract.load_query(options.queries),
        key=extract.landed.key,
        # SQLite may hold times in several forms, which it cannot compare.
        cursor=None if url.startswith("sqlite") else "updated_at",
        trust_cursor=False,
        parameters=ALL_TIME,
        parse=RowJudge(extract, setup, options, masker).parse,
        snapshot="ikyu",
        timeout_seconds=options.timeout_seconds,
    )
    parsing = [options.timezone, sorted(options.statuses.items()), extract.landed.column_names]
    return DatabaseReader(extract.name, source, repr(parsing), "ikyu.database", owner="log")


def _open_logs(setup: Setup, options: IkyuSettings) -> Reader:
    from ikyu_etl.logs.source import LogReader

    folder = options.log_folder or sample.locate(_generate_sample(setup.store.root))[1]
    return LogReader(folder, setup, options, _open_masker(setup, options))


def _generate_sample(root: Path) -> Path:
    folder, unfinished = root / "sources" / "ikyu", root / "staging" / "ikyu.sample"
    with lock(root, "ikyu.sample"):
        if not folder.exists():
            from ikyu_etl.generator import Site

            shutil.rmtree(unfinished, ignore_errors=True)
            Site().write(unfinished)
            folder.parent.mkdir(exist_ok=True)
            unfinished.rename(folder)
    return folder


def find_person(setup: Setup, options: IkyuSettings, user_id: str) -> Person:
    import pyarrow as pa

    from daylake.ingest import clean_ids

    given = user_id.strip()
    if (cleaned := clean_ids(pa.array([given]))[0].as_py()) is None:
        raise DaylakeError(f"{given} stands for nobody.")
    spellings = {given, cleaned, *list_old_spellings(cleaned)}
    keys = _open_masker(setup, options).hash("user", pa.array(sorted(spellings))).to_pylist()

    def erase() -> None:
        add_erased(setup.store, *keys)
        _repair(setup, options, list_landed(options))

    remains = [
        "their bookings, as revenue with no user and no session",
        "the time and status of their requests, with no key, page, referrer or agent",
        "requests from any browser in which they never signed in, which nothing links to them",
    ]
    return Person(keys, erase, remains)


def tidy(setup: Setup) -> None:
    from ikyu_etl.logs.checksums import ChecksumFiles

    ChecksumFiles(setup.store).remove_unused(setup.settings.keep_days * 24)
