"""The HTML of the reports. Every value is escaped."""

import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from daylake.storage import write_atomically

_TEMPLATES = Environment(loader=PackageLoader("ikyu_etl.reports"), autoescape=True)
_TEMPLATES.filters |= {
    "amount": lambda value: "–" if value is None else f"{value:,}",
    "share": lambda value: "–" if value is None or value > 1 else f"{value:.1%}",
    "trend": lambda value: "–" if value is None else f"{value:+.0%}" if round(value, 2) else "0%",
    "money": lambda value, places: f"{Decimal(value):,.{places}f}",
}


def draw_bars(title: str, points: Mapping[date, int | None]) -> dict[str, object]:
    """For the template, which draws them in HTML so that their text keeps its size on a phone."""
    top = max((n for n in points.values() if n is not None), default=None)
    return {
        "title": title,
        "top": top,
        "bars": [(day, n, round(100 * (n or 0) / (top or 1))) for day, n in points.items()],
    }


def link_earlier(index: bytes, earlier: date) -> bytes:
    """Return a day's index with another day as the one before it."""
    links = _TEMPLATES.get_template("nav.html").render(earlier=earlier)
    return re.sub(rb"<nav>.*</nav>", links.encode(), index)


def write_page(path: Path, template: str, **values: Any) -> None:
    hotels = values.get("hotels") or ([values["hotel"]] if "hotel" in values else [])
    values["places"] = 2 if any(Decimal(hotel["revenue"]) % 1 for hotel in hotels) else 0
    write_atomically(path, _TEMPLATES.get_template(template).render(values).encode())
