"""Finding the times that two logs share, as when logs are merged, exported again or lose their heads."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet

from daylake.engines.tasks import Task
from daylake.ingest.logs.loading import Tally
from daylake.ingest.logs.notes import Log
from daylake.tables.days import DAY, Window
from daylake.tables.declarations import Column, Table, TableFiles

Span = tuple[int, int]
_HOUR_MICROS, _DAY_MICROS = 3600 * 10**6, 86_400 * 10**6
_HOURS = Table("hours", "", tuple(Column(name, "long") for name in ("hour", "since", "until")))


def find_overlaps(logs: Mapping[str, Log], tallies: Sequence[Tally]) -> list[Span]:
    """Return the stretches of time in which a log's new lines lie beside another log's lines."""
    times: dict[str, list[int]] = {}
    for tally in tallies:
        times.setdefault(tally.log, []).extend(tally.span)
    spans = [(min(ends), max(ends), name, True) for name, ends in times.items()]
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
    """Return the days that the spans touch, in any time zone."""
    days = [[datetime.fromtimestamp(end / 10**6, UTC).date() for end in span] for span in spans]
    return [Window(first - DAY, last + DAY) for first, last in days]


def write_hours(task: Task, spans: Sequence[Span]) -> TableFiles:
    """Write the spans as a table. Each stands under each of its hours, to be joined on."""
    hours = [
        (hour, *span)
        for span in spans
        for hour in range(span[0] // _HOUR_MICROS, span[1] // _HOUR_MICROS + 1)
    ]
    path = task.name_file()
    pyarrow.parquet.write_table(pa.table([*zip(*hours, strict=True)], names=_HOURS.column_names), path)
    return TableFiles(_HOURS, (task.keep(path),))
