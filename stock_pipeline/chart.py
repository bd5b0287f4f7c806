"""The chart that the UI shows for gold."""

from datetime import date

from daylake.engines import connect
from daylake.tables import TableFiles
from daylake.transform import Chart

MAX_TICKERS = 6

QUERY = f"""
    with busiest as (select ticker from gold group by 1 order by sum(volume) desc, 1 limit {MAX_TICKERS})
    select distinct ticker, date_trunc('month', date)::date, open
    from gold semi join busiest using (ticker)
    order by all
"""


def draw_highest_opens(gold: TableFiles, memory_mb: int) -> Chart | None:
    """The most traded tickers' months."""
    lines: dict[str, dict[date, float]] = {}
    with connect({"gold": gold}, memory_mb) as connection:
        for ticker, month, price in connection.execute(QUERY).fetchall():
            lines.setdefault(ticker, {})[month] = price
    if not lines:
        return None
    return Chart("Monthly highs", lines)
