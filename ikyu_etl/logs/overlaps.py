"""Lines that another log has given already, as when logs are merged, exported again or lose their heads."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet

from daylake import Column, Table
from daylake.engines import DuckDBEngine, Task
from daylake.storage import Cluster, PeriodFiles, Transaction
from daylake.tables import DAY, TableFiles, Window, literal, render
from ikyu_etl.landed import LANDED_EVENTS
from ikyu_etl.logs.loading import Loaded
from ikyu_etl.logs.notes import Log
from ikyu_etl.tables import read_sql

Span = tuple[int, int]
_HOUR_MICROS, _DAY_MICROS = 3600 * 10**6, 86_400 * 10**6
_HOURS = Table("hours", "", tuple(Column(name, "long") for name in ("hour", "since", "until")))


def find_overlaps(logs: Mapping[str, Log], loaded: Loaded) -> list[Span]:
    """The stretches of time in which a log's new lines lie beside another log's lines."""
    spans = [(min(times), max(times), name, True) for name, times in loaded.times.items()]
    spans += [(*_find_span(log), name, False) for name, log in logs.items() if log.days]
    found: list[Span] = []
    latest: dict[bool, dict[str, int]] = {False: {}, True: {}}
    for first, last, name, is_new in sorted(spans):
        rivals = [end for kind in {True, not is_new} for log, end in latest[kind].items() if log != name]
        if (end := min(last, max(rivals, default=-1))) >= first:
            if found and first <= found[-1][1]:
                first, end = found[-1][0], max(end, found.pop()[1])
            found.append((first, end))
        # The two that reach furthest are enough to have one that is not any given log.
        latest[is_new] = dict(sorted([*latest[is_new].items(), (name, last)], key=lambda one: one[1])[-2:])
    return found


def _find_span(log: Log) -> Span:
    if log.span:
        return log.span[0], log.span[1]
    first, last = (
        int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) * 10**6 for day in log.days
    )
    return first - _DAY_MICROS, last + 2 * _DAY_MICROS


def list_days(spans: Sequence[Span]) -> list[Window]:
    """In any zone."""
    days = [[datetime.fromtimestamp(end / 10**6, UTC).date() for end in span] for span in spans]
    return [Window(first - DAY, last + DAY) for first, last in days]


def _list_inputs(
    task: Task, transaction: Transaction, files: PeriodFiles, spans: Sequence[Span]
) -> dict[str, TableFiles]:
    """Those of the queries for repeats. A span stands under each of its hours, to be joined on."""
    windows, path = list_days(spans), task.name_file()
    days = [day for day in files if any(str(one.first) <= day <= str(one.last) for one in windows)]
    hours = [
        (hour, *span)
        for span in spans
        for hour in range(span[0] // _HOUR_MICROS, span[1] // _HOUR_MICROS + 1)
    ]
    pyarrow.parquet.write_table(pa.table([*zip(*hours, strict=True)], names=_HOURS.column_names), path)
    return {
        "known": transaction.files(windows),
        "fresh": task.reach(TableFiles(LANDED_EVENTS, tuple(path for day in days for path in files[day]))),
        "hours": TableFiles(_HOURS, (task.keep(path),)),
    }


def may_repeat(
    cluster: Cluster | None,
    transaction: Transaction,
    engine: DuckDBEngine,
    files: PeriodFiles,
    spans: Sequence[Span],
) -> bool:
    """Most logs that overlap are no copies. A cluster makes sure, as one executor would take them out."""
    inputs = _list_inputs(Task.here(transaction, cluster), transaction, files, spans)

    def finds(name: str) -> bool:
        query = f"select day from ({render(read_sql(name), {})}) as found limit 1"
        return bool(transaction.ask(cluster or engine, inputs, {name: query})[name])

    return finds("coincidences") and (cluster is None or finds("repeats"))


def drop_repeats(
    files: PeriodFiles, spans: Sequence[Span], transaction: Transaction, engine: DuckDBEngine
) -> tuple[set[str], list[tuple[str, str, int]]]:
    """Stage the fresh days that have repeats, without them.

    Return those days, and each log with the one that it repeats and how many lines.
    """
    task, kept = Task.here(transaction), dict[str, dict[str, int]]()
    for name, rows in _list_inputs(task, transaction, files, spans).items():
        engine.bind(name, rows)
    engine.fetch(f"create or replace table repeats as {render(read_sql('repeats'), {})}")
    days = {day for (day,) in engine.fetch("select distinct day::varchar from repeats")}
    for day in days:
        engine.bind("fresh", task.reach(TableFiles(LANDED_EVENTS, tuple(files[day]))))
        path = str(task.name_file())
        ((count,),) = engine.fetch(
            f"copy (from fresh anti join repeats using (log, line)) to {literal(path)}"
        )
        if count:
            kept[day] = {path: count}
    transaction.append(engine, kept)
    return days, engine.fetch("select log, original, count(*) from repeats group by all")
