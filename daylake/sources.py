"""What a daily pipeline's sources have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from daylake.days import Window
from daylake.tables import Table


@dataclass(frozen=True)
class Landing:
    """The outcome of reading a source."""

    problems: Sequence[str] = ()
    """What was refused. Everything else has landed."""
    counts: dict[str, int] = field(default_factory=dict)


class Source(ABC):
    """Parses, types and masks outside data once, into a landed table that the first SQL file reads."""

    landed: Table
    hides_changes = False
    """Whether it can change while its probe stays the same. Schedules read such a source every time."""

    @abstractmethod
    def land(self, days: Window | None) -> Landing:
        """Bring the landed table up to date, for at least `days` (for every day if None)."""

    @abstractmethod
    def probe(self) -> str:
        """Text that changes when the source does, and is cheap enough for a sensor."""

    def span(self, filled: Sequence[date]) -> Window | None:
        """The days that the pipeline must cover, given those that have landed rows."""
        return Window(filled[0], filled[-1]) if filled else None
