"""The HTML of the reports. Every value is escaped."""

from decimal import Decimal
from pathlib import Path

from jinja2 import Environment, PackageLoader

from daylake.storage.home import write_atomically

_TEMPLATES = Environment(loader=PackageLoader("ikyu_etl.reports"), autoescape=True)
_TEMPLATES.filters |= {
    "amount": lambda value: f"{Decimal(value).normalize():,f}",
    "share": lambda value: "–" if value is None else f"{value:.1%}",
    "trend": lambda value: "–" if value is None else f"{value:+.0%}",
}


def write_page(path: Path, template: str, **values: object) -> None:
    write_atomically(path, _TEMPLATES.get_template(template).render(values).encode())
