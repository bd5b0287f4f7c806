"""Taking out the landed lines that are read again or forgotten, and moving the rest to another zone."""

from collections import Counter
from collections.abc import Mapping
from datetime import date

import pyarrow as pa

from daylake import DaylakeError
from daylake.engines import DuckDBEngine
from daylake.ingest import name_some
from daylake.storage import Transaction
from daylake.tables import DAY, Window, literal
from ikyu_etl.logs.notes import Log


def register_kept(engine: DuckDBEngine, kept: Mapping[str, int]) -> None:
    lines = pa.table({"log": pa.array(kept, pa.string()), "lines": pa.array(kept.values(), pa.int64())})
    engine.connection.register("kept", lines)


def list_moved(logs: Mapping[str, Log], kept: Mapping[str, int]) -> list[str]:
    """After a change of zone, the logs that are not read again and whose times were local ones."""
    local = {name: log for name, log in logs.items() if kept[name] and "local" in log.clocks}
    if mixed := [log.file or name for name, log in local.items() if "zoned" in log.clocks]:
        raise DaylakeError(
            f"The change to ikyu.timezone needs {name_some(mixed)}, which has times with and without an "
            "offset. Restore it, or take its rows out with `daylake forget`."
        )
    return list(local)


def drop_lines(
    shortened: Mapping[str, Log],
    kept: Mapping[str, int],
    rezoned: tuple[str, list[str]] | None,
    zone: str,
    transaction: Transaction,
    engine: DuckDBEngine,
) -> Counter[str]:
    """Stage the landed rows without the lines that are read again. Return how many each log loses.

    `rezoned` has the zone that the rows were landed in, if it was another, and the logs with local times.
    """
    windows = [Window(*map(date.fromisoformat, log.days)) for log in shortened.values() if log.days]
    # The days of a log may have been found in another zone.
    windows = [Window(window.first - 2 * DAY, window.last + 2 * DAY) for window in windows]
    days = [day for day in transaction.base.ledger.filled if any(day in window for window in windows)]
    if not days and not rezoned:
        return Counter()
    register_kept(engine, kept)
    engine.bind("earlier", transaction.base.files(None if rezoned else windows))
    rows, changes = "from earlier join kept using (log)", ""
    if rezoned:
        old, new = literal(rezoned[0]), literal(zone)
        is_local = f"list_contains([{', '.join(map(literal, rezoned[1]))}], log)"
        moved = f"if({is_local}, timezone({new}, timezone({old}, time)), time)"
        changes = f"replace (timezone({new}, {moved})::date as day, {moved} as time)"
    transaction.stage(
        engine, f"select earlier.* {changes} {rows} where line <= lines", None if rezoned else days
    )
    return Counter(dict(engine.fetch(f"select log, count(*) {rows} where line > lines group by 1")))
