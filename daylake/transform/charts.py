"""A table's line charts, as Markdown with a self-contained image."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from itertools import cycle, pairwise
from math import ceil, floor, log10
from statistics import fmean

from daylake.storage.snapshots import Snapshot
from daylake.tables.days import to_ranges
from daylake.tables.sql import identifier, literal

CHART_DAYS = 365
COLOURS = {
    "blue": "#37e",
    "orange": "#d70",
    "green": "#196",
    "red": "#d33",
    "purple": "#95e",
    "pink": "#e5a",
    "grey": "#778",
    "cyan": "#0ab",
}
LEFT, RIGHT, TOP, BOTTOM = 70, 600, 40, 250


@dataclass(frozen=True)
class Chart:
    """Named lines of values by day."""

    title: str
    lines: Mapping[str, Mapping[date, float]]
    """One for each name. There must be at least one point."""

    @property
    def colours(self) -> dict[str, str]:
        """Each line's colour. The line of nulls comes last, so that it shifts no other between charts."""
        return dict(zip(sorted(self.lines, key=lambda name: (name == "none", name)), cycle(COLOURS)))


def read_charts(snapshot: Snapshot, memory_mb: int) -> dict[str, Chart]:
    """Return the charts that the table's header asks for, by their names in the UI."""
    declared, charts = snapshot.table.charts, {}
    for title, (value, by) in declared.items() if snapshot.ledger.rows and not snapshot.is_reshaped else ():
        lines: dict[str, dict[date, float]] = {}
        for name, day, total in _sum_by_day(snapshot, value, by, memory_mb):
            lines.setdefault(name, {})[day] = total
        if lines := {name: points for name, points in lines.items() if any(points.values())}:
            charts[f"chart of {title.lower()}" if len(declared) > 1 else "chart"] = Chart(title, lines)
    return charts


def _sum_by_day(
    snapshot: Snapshot, value: str, by: str | None, memory_mb: int
) -> list[tuple[str, date, float]]:
    """Return the points of the highest lines on the latest days that have rows."""
    table, ledger = snapshot.table, snapshot.ledger
    days = ledger.filled[-CHART_DAYS:]
    totals = {day: (ledger.days[day].totals or {}).get(value) for day in days}
    if not by and value in table.totals:
        return [(value, day, float(total)) for day, total in totals.items() if total]
    from daylake.engines.duckdb import DuckDBEngine

    query = f"""
        with points as (
            select
                coalesce(cast({identifier(by) if by else literal(value)} as text), 'none') as line,
                {table.day_sql} as day,
                sum(cast({identifier(value)} as double)) as total
            from charted group by 1, 2
        ),
        drawn as (from points where isfinite(total)),
        highest as (select line from drawn group by 1 order by sum(total) desc, 1 limit {len(COLOURS)})
        from drawn semi join highest using (line) order by all
    """
    with DuckDBEngine.connect({"charted": snapshot.files(to_ranges(days))}, memory_mb) as connection:
        return connection.sql(query).fetchall()


def _embed(label: str, svg: str) -> str:
    return f"![{label}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})"


def sketch_chart(chart: Chart, limit: int) -> str:
    """The three highest lines, smoothed until they fit in `limit` characters."""
    names = sorted(chart.lines, key=lambda name: -fmean(chart.lines[name].values()))[:3]
    days = sorted({day for name in names for day in chart.lines[name]})
    span, top = (days[-1] - days[0]).days or 1, max(max(chart.lines[name].values()) for name in names)
    legend = ", ".join(
        f"`{re.sub(r'[^A-Za-z0-9 ._^=-]', '?', name[:14])}` {chart.colours[name]}" for name in names
    )

    def trace(points: Mapping[date, float], steps: int) -> str:
        groups: dict[int, list[float]] = {}
        for day, value in sorted(points.items()):
            groups.setdefault(round((day - days[0]).days / span * steps) * (300 // steps), []).append(value)
        places = [(x, round(82 - 80 * max(0, fmean(values)) / (top or 1))) for x, values in groups.items()]
        moves = " ".join(f"{x - a} {y - b}" for (a, b), (x, y) in pairwise(places)) or "5 0"
        return f"M{places[0][0]} {places[0][1]}l{moves}".replace(" -", "-")

    for steps in (100, 75, 60, 50, 37, 33, 30, 25, 20, 10):
        paths = "".join(
            f'<path stroke="{COLOURS[chart.colours[name]]}" d="{trace(chart.lines[name], steps)}"/>'
            for name in names
        )
        svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="305" height="84" fill="none">{paths}</svg>'
        if len(text := f"{_embed('', svg)}\n\n{legend}\n\nUp to {top:,.0f}, {days[0]} to {days[-1]}") < limit:
            break
    return text


def draw_chart(chart: Chart, label: str) -> str:
    title, lines = chart.title, chart.lines
    days = sorted({day for points in lines.values() for day in points})
    values = [value for points in lines.values() for value in points.values()]
    levels = _choose_levels(min(0, *values), max(values))

    def x(day: date) -> int:
        return round(LEFT + (RIGHT - LEFT) * (day - days[0]).days / ((days[-1] - days[0]).days or 1))

    def y(value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]))

    from jinja2 import Environment, PackageLoader

    template = Environment(loader=PackageLoader("daylake.transform"), autoescape=True).get_template(
        "lines.svg"
    )
    svg = template.render(
        title=title,
        left=LEFT,
        right=RIGHT,
        levels=[(y(level), f"{level:,.10g}") for level in levels],
        days=[(x(day), day) for day in days[:: ceil(len(days) / 5)]],
        lines=[
            (name, COLOURS[colour], [(x(day), y(value)) for day, value in sorted(lines[name].items())])
            for name, colour in chart.colours.items()
        ],
    )
    return _embed(label, svg)


def _choose_levels(low: float, high: float) -> list[float]:
    """Round values for the grid, spanning `low` to `high`."""
    rough = ((high - low) or 4) / 4
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = floor(low / step)
    return [step * count for count in range(first, max(ceil(high / step), first + 1) + 1)]
