"""What `apply` yields. The command prints these events, an asset reports them, and tests assert on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date

from daylake.errors import DaylakeError
from daylake.project.flows import Metadata
from daylake.tables.declarations import schema_of
from daylake.transform.checks import Verdict


@dataclass(frozen=True)
class Event:
    """One piece of a plan has ended. The run has failed if any event has errors."""

    name: str
    """That of the table, step or export, which is also its asset's."""
    errors: Sequence[DaylakeError] = ()

    @property
    def schema(self) -> str:
        """The schema of the table, step or export."""
        return schema_of(self.name)


@dataclass(frozen=True)
class Landed(Event):
    """A source was read into its landed table. The errors include the files that were refused."""

    is_read: bool = True
    """False if it could not be read at all."""


@dataclass(frozen=True)
class Stepped(Event):
    """A step of a flow ran."""

    metadata: Metadata = field(default_factory=dict)
    version: str = ""
    """The data version that the step's days have now."""


@dataclass(frozen=True)
class Built(Event):
    """A table had its turn. If it was up to date, it has no days."""

    days: Collection[date] = ()
    """The days that were computed."""
    changed: Collection[date] = ()
    """Those of them that are new or have other rows than before."""
    is_waiting: bool = False
    """Whether some days could not be built, because a day that they read never was."""
    is_adopted: bool = False
    """Whether its files came from a diff or an environment, so that nothing was computed."""
    place: str = ""
    """Where its days were computed and why, if the settings name another engine than DuckDB."""


@dataclass(frozen=True)
class Checked(Event):
    """A check of a table's published rows ran, or an audit that does not block found bad rows."""

    check: str = ""
    verdict: Verdict = field(default_factory=lambda: Verdict(True))


@dataclass(frozen=True)
class Copied(Event):
    """An export loaded the days that its destination lacked."""

    days: Collection[date] = ()
