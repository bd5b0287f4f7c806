"""Each log's counts of lines, by which one that is mostly bad is refused."""

from collections.abc import Callable, Iterable, Mapping

from daylake.engines.duckdb import DuckDBEngine
from daylake.ingest.logs.loading import Tally
from daylake.ingest.logs.notes import Log
from daylake.ingest.logs.revising import Repeats
from daylake.tables.sql import literal

KEEP_REJECTS = "starts_with(log, 'database:') or line <= (select lines from kept where kept.log = old.log)"


def add_counts(logs: dict[str, Log], tallies: Iterable[Tally], repeats: Iterable[Repeats]) -> None:
    """Count the new events in their logs, and the lines that have proved to be repeats."""
    for name, original, count in repeats:
        log = logs[name]
        logs[name] = log._replace(shares=sorted({*log.shares, original}), repeats=log.repeats + count)
    for tally in tallies:
        log = logs[tally.log]
        # Where a log's earlier lines have no times noted, its days stand for them.
        times = sorted([*log.span, *tally.span]) if log.span or not log.days else []
        days = sorted([*log.days, tally.day])
        logs[tally.log] = log._replace(
            records=log.records + tally.rows,
            days=[days[0], days[-1]],
            span=times[:1] + times[-1:],
            clocks=sorted({*log.clocks, *tally.clocks}),
        )


def count_bad_lines(
    engine: DuckDBEngine, logs: dict[str, Log], files: Mapping[str, str], setting: Callable[[str], str]
) -> dict[str, str]:
    """Count the rejects of the logs that these files were read into. Return the causes of any refusals."""
    rejects = f"from old where {KEEP_REJECTS} union all by name select *, true as is_new from rejects"
    query = f"select log, count(*), count(is_new) from ({rejects}) group by 1"
    counts, refused = {name: found for name, *found in engine.fetch(query)}, {}
    for file, name in files.items():
        bad, new = counts.get(name, (0, 0))
        log = logs[name] = logs[name]._replace(records=logs[name].records + new, bad=bad)
        # An unfinished last line may yet turn out well.
        if 2 * (bad if log.terminated else bad - 1) > log.records:
            first = f"select line, reason from rejects where log = {literal(name)} order by 1 limit 1"
            detail = "".join(f"; line {line}: {reason}" for line, reason in engine.fetch(first))
            advice = "" if log.records > bad else f"; see {setting('log_format')} and {setting('fields')}"
            advice = f"; set {setting('start')} to admit it" if "before" in detail else advice
            refused[file] = f"{bad:,} of its {log.records:,} lines are bad{detail}{advice}"
    return refused
