"""A line chart as self-contained SVG."""

from collections.abc import Mapping
from datetime import date
from math import ceil, floor, log10

from jinja2 import Environment, PackageLoader

COLOURS = ("#2563eb", "#d97706", "#059669", "#dc2626", "#7c3aed", "#0e7490")
LEFT, RIGHT, TOP, BOTTOM = 70, 600, 40, 250

_TEMPLATE = Environment(loader=PackageLoader("daylake.build"), autoescape=True).get_template("lines.svg")


def draw_lines(title: str, lines: Mapping[str, Mapping[date, float]]) -> str:
    """One line for each name. There must be at least one point."""
    days = sorted({day for points in lines.values() for day in points})
    values = [value for points in lines.values() for value in points.values()]
    levels = _choose_levels(min(0, *values), max(values))

    def x(day: date) -> int:
        return round(LEFT + (RIGHT - LEFT) * (day - days[0]).days / ((days[-1] - days[0]).days or 1))

    def y(value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]))

    return _TEMPLATE.render(
        title=title,
        left=LEFT,
        right=RIGHT,
        levels=[(y(level), f"{level:,.10g}") for level in levels],
        days=[(x(day), day) for day in days[:: ceil(len(days) / 5)]],
        lines=[
            (name, COLOURS[at % len(COLOURS)], [(x(day), y(value)) for day, value in sorted(points.items())])
            for at, (name, points) in enumerate(lines.items())
        ],
    )


def _choose_levels(low: float, high: float) -> list[float]:
    """Round values for the grid, spanning `low` to `high`."""
    rough = ((high - low) or 4) / 4
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = floor(low / step)
    return [step * count for count in range(first, max(ceil(high / step), first + 1) + 1)]
