"""The pipeline's four sources, three extracts and the logs, and erasing a person from them."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daylake import DaylakeError, Setup, Source, Table, sql_source
from daylake.ingest import ErasureList, LogSource
from ikyu_etl import sample
from ikyu_etl.extracts import Extract, list_extracts
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.settings import IkyuSettings, Queries

if TYPE_CHECKING:
    from daylake.ingest import DatabaseReader

ALL_TIME = {"everything": 1, "start": datetime(1900, 1, 1), "end": datetime(9000, 1, 4)}
"""The parameters that a user's query may name."""


def declare_sources(setup: Setup, options: IkyuSettings) -> list[Source]:
    """Return the sources. The logs come last, being the largest."""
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
                LANDED_EVENTS,
                REJECTED,
                reader,
                owns=owned,
                published="ikyu.access_log",
                count=LogSource.count,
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


def list_landed(options: IkyuSettings) -> list[Table]:
    """Return the four landed tables, whichever sources are set."""
    return [*(extract.landed for extract in list_extracts(options.queries)), LANDED_EVENTS]


def _list_erased(setup: Setup) -> ErasureList:
    filled = {"source_status": "coalesce(source_status, status)"}
    return ErasureList(setup.store, LANDED_EVENTS, "user_key", "visitor_key", filled)


def _repair(setup: Setup, options: IkyuSettings, tables: Sequence[Table]) -> None:
    from ikyu_etl.logs import events, texts

    repair = partial(_list_erased(setup).repair, memory_mb=setup.settings.memory_mb)
    for table in tables:
        if table.name == LANDED_EVENTS.name:
            mask_again = partial(events.mask_again, texts.TextMasker(options))
            repair(table, masking=texts.describe_masking(options), mask_again=mask_again)
        else:
            repair(table)


def _load_key(setup: Setup, options: IkyuSettings) -> bytes:
    from ikyu_etl.masking import load_key

    return load_key(setup, options.masking_key)


def _open_extract(setup: Setup, options: IkyuSettings, extract: Extract) -> "DatabaseReader":
    from daylake.ingest import DatabaseReader
    from ikyu_etl.judging import RowJudge

    url, key = options.database_url, _load_key(setup, options)
    if url is None:
        url = sample.locate(_generate_sample(setup))[0]
        options = options.model_copy(update={"queries": Queries()})
    source = sql_source(
        url,
        extract.load_query(options.queries),
        key=extract.landed.key,
        # SQLite may hold times in several forms, which it cannot compare.
        cursor=None if url.startswith("sqlite") else "updated_at",
        trust_cursor=False,
        parameters=ALL_TIME,
        parse=RowJudge(extract, options, key, _list_erased(setup)).parse,
        snapshot="ikyu",
        timeout_seconds=options.timeout_seconds,
    )
    parsing = [options.timezone, sorted(options.statuses.items()), extract.landed.column_names]
    return DatabaseReader(extract.name, source, repr(parsing), "ikyu.database", owner="log")


def _open_logs(setup: Setup, options: IkyuSettings) -> Any:
    from ikyu_etl.logs.events import declare_logs

    folder = options.log_folder or sample.locate(_generate_sample(setup))[1]
    key, cluster = _load_key(setup, options), setup.find_cluster(folder)
    return declare_logs(options).open(folder, setup.settings.home, key, _list_erased(setup), cluster)


def _generate_sample(setup: Setup) -> Path:
    root = setup.store.root
    folder, unfinished = root / "sources" / "ikyu", root / "staging" / "ikyu.sample"
    with setup.store.lock("ikyu.sample"):
        if not folder.exists():
            from ikyu_etl.generator import Site

            shutil.rmtree(unfinished, ignore_errors=True)
            Site().write(unfinished)
            folder.parent.mkdir(exist_ok=True)
            unfinished.rename(folder)
    return folder


def find_person(
    setup: Setup, options: IkyuSettings, user_id: str
) -> tuple[list[str], Callable[[], None], list[str]]:
    """Return the keys of the user with this id, how to erase them, and what then remains."""
    import pyarrow as pa

    from daylake.ingest import Texts
    from ikyu_etl.masking import Masker

    if not (spellings := Texts(pa.array([user_id.strip()])).list_spellings()):
        raise DaylakeError(f"{user_id.strip()} stands for nobody.")
    keys = Masker(_load_key(setup, options)).hash("user", pa.array(spellings)).to_pylist()

    def erase() -> None:
        _list_erased(setup).add(keys)
        _repair(setup, options, list_landed(options))

    remains = [
        "their bookings, as revenue with no user and no session",
        "the time and status of their requests, with no key, page, referrer or agent",
        "requests from any browser in which they never signed in, which nothing links to them",
    ]
    return keys, erase, remains


def tidy(setup: Setup) -> None:
    """Delete what the logs have left and no table needs."""
    from ikyu_etl.logs.events import declare_logs

    declare_logs(setup.section("ikyu", IkyuSettings)).tidy(setup.store, setup.settings.keep_days * 24)
