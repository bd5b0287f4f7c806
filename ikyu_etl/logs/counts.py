"""Each log's counts of lines, by which one that is mostly bad is refused."""

from collections import Counter
from collections.abc import Mapping

from daylake.engines import DuckDBEngine
from daylake.storage import Store, open_snapshot
from daylake.tables import literal
from ikyu_etl.landed import REJECTED
from ikyu_etl.logs.loading import LineRange, Loaded
from ikyu_etl.logs.notes import Log

KEEP_REJECTS = "starts_with(log, 'database:') or line <= (select lines from kept where kept.log = old.log)"


def recount(
    store: Store,
    engine: DuckDBEngine,
    logs: dict[str, Log],
    ranges: Mapping[str, LineRange],
    loaded: Loaded,
    dropped: Counter[str],
) -> None:
    """Bring the logs' counts up to date, and refuse those that are mostly bad."""
    engine.bind("old", open_snapshot(store, REJECTED).files())
    rejects = f"from old where {KEEP_REJECTS} union all by name from rejects"
    counts = f"select log, count(*) from ({rejects}) group by 1"
    bad = Counter(dict(engine.fetch(counts)))
    for name, line_range in ranges.items():
        log = logs[name] = _count(logs[name], name, loaded, line_range.start, dropped[name], bad[name])
        # An unfinished last line may yet turn out well.
        surely_bad = log.bad if log.terminated else log.bad - 1
        if surely_bad * 2 > log.records:
            reason = engine.fetch(
                f"select line, reason from rejects where log = {literal(name)} order by 1 limit 1"
            )
            detail = f"; line {reason[0][0]}: {reason[0][1]}" if reason else ""
            advice = "; see ikyu.log_format and ikyu.fields" if not log.records - log.bad else ""
            loaded.refused[line_range.file.name] = (
                f"{log.bad:,} of its {log.records:,} lines are bad{detail}{advice}"
            )


def _count(log: Log, name: str, loaded: Loaded, start: int, dropped: int, bad: int) -> Log:
    if not start:
        log, dropped = log._replace(records=0, bad=0, days=(), span=(), clocks=(), shares=(), repeats=0), 0
    accepted = log.records - log.bad - dropped + loaded.accepted[name]
    days = sorted([*log.days, *map(str, loaded.days.get(name, ()))])
    # Where a log's earlier lines have no times noted, its days stand for them.
    times = sorted([*log.span, *loaded.times.get(name, ())]) if log.span or not log.days else []
    clocks = sorted({*log.clocks, *(clock for clock in ("local", "zoned") if (name, clock) in loaded.clocks)})
    return log._replace(
        records=accepted + bad, bad=bad, days=days[:1] + days[-1:], span=times[:1] + times[-1:], clocks=clocks
    )
