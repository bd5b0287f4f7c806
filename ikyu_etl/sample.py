"""The sample: where it lives and which days it covers. `generator` makes it."""

from datetime import date
from pathlib import Path

from daylake.tables import Window

DAYS = Window(date(2017, 10, 1), date(2017, 12, 11))
EVENTS = 200_000


def locate(folder: Path) -> tuple[str, Path]:
    """Return the database URL and the log folder of a generated site."""
    return f"sqlite:///{folder / 'site.db'}", folder / "logs"
