"""A pipeline is a named group of declarations. An entry point in the group `daylake.pipelines` adds one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from daylake.fanout.declaration import FanOut
from daylake.ingest.declarations import OwnSource
from daylake.ingest.sources import Source, Unwanted
from daylake.settings import Section, Settings
from daylake.storage.store import Store
from daylake.tables.days import Window
from daylake.tables.declarations import Table
from daylake.transform.calendars import Calendar
from daylake.transform.checks import Check
from daylake.transform.due import DueRun
from daylake.transform.exports import Export
from daylake.transform.graph import Days, Graph, LakeState
from daylake.transform.status import Status

S = TypeVar("S", bound=Section)
Metadata = Mapping[str, Any]
"""For the UI: numbers, text, URLs, paths, a `Chart`, `TableFiles` to preview, a `Snapshot` of rejects."""


@dataclass(frozen=True)
class Setup:
    """What a pipeline is declared from."""

    settings: Settings
    store: Store
    is_sample: bool
    find_graph: Callable[[], Graph]

    def read(self) -> LakeState:
        """Return the present state of all tables. Call it while running, and not while declaring."""
        return self.find_graph().read()

    def close_day(self, table: str, day: date) -> None:
        """Build one day of the model that closes a fan-out."""
        from daylake.transform.builder import build_day

        build_day(self.find_graph(), self.settings, table, day)

    def section(self, name: str, kind: type[S]) -> S:
        section = getattr(self.settings, name)
        assert isinstance(section, kind)
        return section

    @property
    def is_free(self) -> bool:
        """Whether building tables starts no paid work in a cloud."""
        return self.settings.engine == "duckdb" and not self.settings.storage


@dataclass(frozen=True)
class Step:
    """An asset whose work is done outside the store."""

    name: str
    description: str
    kind: str
    run: Callable[[Window], Metadata]
    """Takes the run's days, if the pipeline has any."""


@dataclass(frozen=True)
class Flow:
    """Steps that run one after another."""

    steps: Sequence[Step]
    find_due: Callable[[Calendar], list[DueRun]]
    explain: Callable[[Calendar], list[str]]
    """What a run would do, and why."""
    schedule: str | None = None
    """A cron line in UTC, for a pipeline with no days."""
    list_refusals: Callable[[], list[str]] | None = None


@dataclass(frozen=True)
class Person:
    """Someone to erase from a pipeline's landed tables."""

    keys: Sequence[str]
    """What stands for them in the tables."""
    erase: Callable[[], None]
    remains: Sequence[str]
    """For the receipt: what is not removed."""


@dataclass(frozen=True)
class Pipeline:
    """Declaring one opens nothing, and imports neither Dagster nor an engine."""

    name: str
    job: str
    description: str
    is_free: bool
    """Whether a run starts no paid work in a cloud, so that its automation may start switched on."""
    models: Path | None = None
    """A folder of models, laid out as a user's. Its macros are in the folder `macros` beside it."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """Values for `$name` in its models, besides its plain settings."""
    own_sources: Mapping[str, OwnSource] = field(default_factory=dict)
    """By the name of its table, each `file_source`, `sql_source` or `source`."""
    tables: Sequence[Table] = ()
    """Tables that it writes itself, besides those of its sources."""
    sources: Sequence[Source] = ()
    days: Days | None = None
    exports: Sequence[Export] = ()
    checks: Sequence[Check] = ()
    flow: Flow | None = None
    fan_out: FanOut | None = None
    result: str | None = None
    """The table whose last rows `daylake run` prints."""
    watched: str | None = None
    """The landed table whose rows should keep arriving."""
    report: Callable[[LakeState], Status] | None = None
    """What `daylake status` says besides the built tables, such as where every row that was read has gone."""
    illustrate: Callable[[LakeState, str], Metadata] | None = None
    """More for the UI to show of one of its tables."""
    find_person: Callable[[str], Person] | None = None
    forget: Callable[[Unwanted], bool] | None = None
    """For rows that no source has landed. Returns whether there were any."""
    pages: tuple[Path, int] | None = None
    """A folder of HTML pages, and the port on which `daylake dev` serves it."""
    tidy: Callable[[], None] | None = None
    """Its own part of the nightly upkeep."""
    deploy: Callable[[], list[str]] | None = None

    @property
    def step_names(self) -> list[str]:
        """Those of its flow's steps, each with the pipeline's name before it."""
        return [f"{self.name}.{step.name}" for step in self.flow.steps] if self.flow else []


@dataclass(frozen=True)
class Plugin:
    name: str
    section: type[Section]
    has_source: Callable[[Settings], bool]
    declare: Callable[[Setup], Pipeline]
    position: int = 100
    """Pipelines are listed in this order."""


def list_tables(pipeline: Pipeline) -> list[Table]:
    """Those of its sources too, unless it has them with the columns that were found."""
    written = {table.name: table for source in pipeline.sources for table in (source.table, source.rejected)}
    return list((written | {table.name: table for table in pipeline.tables}).values())
