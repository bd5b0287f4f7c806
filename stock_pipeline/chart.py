"""The chart that the UI shows for gold."""

from base64 import b64encode
from datetime import date

from daylake.charts import draw_lines
from daylake.query import connect
from daylake.tables import Rows

MOST_TICKERS = 6

QUERY = f"""
    with busiest as (select ticker from gold group by 1 order by sum(volume) desc, 1 limit {MOST_TICKERS})
    select distinct ticker, date_trunc('month', date)::date, open
    from gold semi join busiest using (ticker)
    order by all
"""


def draw_highest_opens(gold: Rows, memory_mb: int) -> str | None:
    """A Markdown image of the most traded tickers' months."""
    lines: dict[str, dict[date, float]] = {}
    with connect({"gold": gold}, memory_mb) as connection:
        for ticker, month, price in connection.execute(QUERY).fetchall():
            lines.setdefault(ticker, {})[month] = price
    if not lines:
        return None
    svg = draw_lines("Highest open of each month, for the most traded tickers", lines)
    return f"![Highest opens](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})"
