"""Each log's counts of lines, by which one that is mostly bad is refused."""

from collections.abc import Iterable, Mapping

from daylake.engines import DuckDBEngine
from daylake.tables import literal
from ikyu_etl.logs.loading import Tally
from ikyu_etl.logs.notes import Log

KEEP_REJECTS = "starts_with(log, 'database:') or line <= (select lines from kept where kept.log = old.log)"


def add_tallies(logs: dict[str, Log], tallies: Iterable[Tally]) -> None:
    """Count the new events in their logs."""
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


def count_bad_lines(engine: DuckDBEngine, logs: dict[str, Log], files: Mapping[str, str]) -> dict[str, str]:
    """Count the rejects of the logs that these files were read into. Return the causes of any refusals."""
    rejects = f"from old where {KEEP_REJECTS} union all by name from rejects"
    counts, refused = dict(engine.fetch(f"select log, count(*) from ({rejects}) group by 1")), {}
    for file, name in files.items():
        accepted, bad = logs[name].records - logs[name].bad, counts.get(name, 0)
        logs[name] = logs[name]._replace(records=accepted + bad, bad=bad)
        # An unfinished last line may yet turn out well.
        if 2 * (bad if logs[name].terminated else bad - 1) > accepted + bad:
            first = engine.fetch(
                f"select line, reason from rejects where log = {literal(name)} order by 1 limit 1"
            )
            detail = "".join(f"; line {line}: {reason}" for line, reason in first)
            advice = "" if accepted else "; see ikyu.log_format and ikyu.fields"
            advice = "; set ikyu.start to admit it" if "before" in detail else advice
            refused[file] = f"{bad:,} of its {accepted + bad:,} lines are bad{detail}{advice}"
    return refused
