"""Staging the new rows, without those that are repeats, and without the stored ones that they replace."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.ingest.logs.loading import Tally, list_facts
from daylake.ingest.logs.notes import Log
from daylake.ingest.logs.overlaps import find_overlaps, list_days, write_hours
from daylake.ingest.logs.rules import LogRules
from daylake.ingest.parts import Part
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import PERIOD, Engine, StageRequest
from daylake.storage.transaction import Transaction
from daylake.tables.days import ALL_DAYS, DAY, Window, to_ranges
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import literal, render, select_nothing

Repeats = tuple[str, str, int]
"""A log, one that it repeats, and how many of its lines do."""


@dataclass(frozen=True)
class Revision:
    """How the stored rows change."""

    kept: Mapping[str, int]
    """By log, the last line that stays."""
    rezoning: str = ""
    """After a change of the time zone, the SQL clause that gives a row its new day and time."""


class _Revised(NamedTuple):
    repeats: Sequence[Repeats]
    stored_days: Sequence[date]
    fresh_days: Sequence[date]
    files: PeriodFiles
    """What is left of the stored rows of `stored_days`, and of the new rows of `fresh_days`."""


def write_rezoning(old: str, new: str, local_logs: Sequence[str]) -> str:
    """Return the clause for a revision. The times of `local_logs` were written with no zone."""
    is_local = f"list_contains([{', '.join(map(literal, local_logs))}], log)"
    moved = f"if({is_local}, timezone({literal(new)}, timezone({literal(old)}, time)), time)"
    return f"replace (timezone({literal(new)}, {moved})::date as day, {moved} as time)"


def register_kept(engine: DuckDBEngine, kept: Mapping[str, int]) -> None:
    """Make each log's last kept line readable as the table `kept`."""
    lines = pa.table({"log": pa.array(kept, pa.string()), "lines": pa.array(kept.values(), pa.int64())})
    engine.connection.register("kept", lines)


def _read_sql(rules: LogRules, name: str) -> str:
    """Return the query in a file of the folder `sql`, in which `{{ name }}` stands for columns or a file."""
    columns = {"request": ", ".join(rules.request), "telling": rules.request[0], "event_id": rules.event_id}
    sql = render(Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text("utf-8"), {})
    return re.sub(r"\{\{ (\w+) \}\}", lambda found: columns.get(found[1]) or _read_sql(rules, found[1]), sql)


def stage_events(
    rules: LogRules,
    transaction: Transaction,
    engine: Engine,
    pool: Pool,
    logs: Mapping[str, Log],
    revision: Revision,
    parts: Sequence[Part],
) -> Sequence[Repeats]:
    """Stage the loaded files. One task first writes again the days that lose rows."""
    base, revised, read_sql = transaction.base, _Revised((), (), (), {}), partial(_read_sql, rules)
    fresh = [(date.fromisoformat(part.folder), part.path, part.rows) for part in parts if part.rows]

    def gather(windows: Sequence[Window]) -> dict[str, TableFiles]:
        paths = tuple(path for day, path, _ in fresh if any(day in window for window in windows))
        known = base.files(None if ALL_DAYS in windows else windows)
        return {"known": known, "fresh": pool.here.reach(TableFiles(rules.table, paths))}

    def find_days(query: str, inputs: Mapping[str, TableFiles]) -> list[date]:
        sql = f"select distinct day from ({read_sql(query)}) as found"
        return [day for (day,) in transaction.ask(engine, inputs, {query: sql})[query]]

    shortened = [log.days for name, log in logs.items() if revision.kept[name] < log.lines and log.days]
    # The days of a log may have been found in another zone.
    windows = [Window(date.fromisoformat(a) - 2 * DAY, date.fromisoformat(b) + 2 * DAY) for a, b in shortened]
    queries, hours = list[str](), dict[str, TableFiles]()
    staying = {name: log for name, log in logs.items() if revision.kept[name]}
    if spans := find_overlaps(staying, tallies := list_facts(parts, Tally)):
        hours = {"hours": write_hours(pool.here, spans)}
        # Most logs that overlap are no copies. A cluster makes sure, as one executor would take them out.
        tests = ["coincidences", "repeats"] if pool.spread and not shortened else ["coincidences"]
        if revision.rezoning or all(find_days(test, gather(list_days(spans)) | hours) for test in tests):
            windows += list_days(spans)
            queries.append(read_sql("repeats"))
    if any(tally.ids for tally in tallies) and (days := find_days("resent", gather([ALL_DAYS]))):
        windows += to_ranges(days)
        queries.append(f"select log, line, day, original from ({read_sql('resent')}) where place > 1")
    if windows or revision.rezoning:
        inputs = gather([ALL_DAYS] if revision.rezoning else windows) | hours
        (revised,) = pool.map(partial(_revise, rules.table, revision, queries), [inputs])
    if revised.stored_days:
        transaction.stage(engine, select_nothing(rules.table), revised.stored_days, audited=False)
    files = {day: dict(found) for day, found in revised.files.items()}
    for day, path, rows in fresh:
        if day not in revised.fresh_days:
            files.setdefault(str(day), {})[path] = rows
    if files:
        transaction.append(engine, files)
    return revised.repeats


def _revise(
    table: Table, revision: Revision, queries: Sequence[str], task: Task, inputs: Mapping[str, TableFiles]
) -> _Revised:
    """Write again the days that lose rows, whether to the revision or as repeats.

    Each of the queries finds repeats among the rows that the one before it has left.
    """
    with task.open_engine() as engine:
        register_kept(engine, revision.kept)
        for name, files in inputs.items():
            engine.bind({"known": "stored", "fresh": "loaded"}.get(name, name), task.reach(files))
        engine.fetch(f"""
            create table repeats (log text, line bigint, day date, original text);
            create view dropped as from stored join kept using (log) where line > lines;
            create view fresh as from loaded anti join repeats using (log, line);
            create view staying as
                select stored.* {revision.rezoning} from stored join kept using (log) where line <= lines;
            create view known as from staying anti join repeats using (log, line)
        """)
        for query in queries:
            engine.fetch(f"insert into repeats {query}")
        repeated = "select day from {} semi join repeats using (log, line)"
        changed = "stored" if revision.rezoning else "dropped"
        engine.fetch(f"""
            create table stored_days as select day from {changed} union {repeated.format("stored")};
            create table fresh_days as select distinct day from ({repeated.format("loaded")})
        """)
        known = "from known" if revision.rezoning else "from known semi join stored_days using (day)"
        fresh = "from fresh semi join fresh_days using (day)"
        rows = f"select *, day::text as {PERIOD} from ({known} union all {fresh})"
        written, _ = engine.stage(StageRequest(table, rows, {}), str(task.scratch / uuid4().hex))
        return _Revised(
            engine.fetch("select log, original, count(*) from repeats group by all"),
            [day for (day,) in engine.fetch("from stored_days")],
            [day for (day,) in engine.fetch("from fresh_days")],
            task.keep_all(written),
        )
