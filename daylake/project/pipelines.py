"""A pipeline is a named group of declarations. An entry point in the group `daylake.pipelines` adds one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from daylake.fanout.declaration import FanOut
from daylake.ingest.declarations import OwnSource
from daylake.ingest.sources import Source
from daylake.project.flows import Flow
from daylake.services.remote import Waiter
from daylake.settings import BigQuerySettings, Section, Settings
from daylake.storage.staging import Cluster
from daylake.storage.store import Store
from daylake.tables.days import NO_DAYS, Window
from daylake.tables.declarations import Table
from daylake.transform.calendars import Calendar
from daylake.transform.checks import Check
from daylake.transform.engines import find_cluster
from daylake.transform.exports import Destination, Export, name_server
from daylake.transform.graph import Days, Graph, LakeState

S = TypeVar("S", bound=Section)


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

    def run_databricks_job(self, job_id: int, parameters: Mapping[str, str], work: str) -> str:
        """Run a job until it has succeeded, and return its link. After a crash, the same `work` finds it."""
        from daylake.services.databricks.client import connect_databricks
        from daylake.services.databricks.runs import JobRun

        options = self.settings.databricks
        return (
            Waiter(self.store, options)
            .run(JobRun(connect_databricks(options), job_id, work, parameters))
            .link
        )

    def export_to_database(
        self, table: str, place: str, url: str, target: str, setting: str, is_chosen: bool = True
    ) -> Export:
        """Return an export into a SQL database, whose URL messages call `setting`.

        The sample goes to a table of its own.
        Unless the user has chosen the target's name, a table that daylake did not make is left alone.
        """
        target += "_sample" if self.is_sample else ""

        def connect(stored: Table) -> Destination:
            from daylake.services.warehouse import SqlWarehouse

            return SqlWarehouse(url, setting, target, stored, self.settings.memory_mb, is_chosen)

        return Export(table, place, target, connect, name_server(url), (url, setting))

    def export_to_bigquery(self, table: str, options: BigQuerySettings, runs: tuple[str, ...] = ()) -> Export:
        """Return an export into a dataset. BigQuery computes the models in `runs` from this table alone."""
        name = table.partition(".")[2] + ("_sample" if self.is_sample else "")

        def connect(stored: Table) -> Destination:
            from daylake.services.bigquery.jobs import Dataset
            from daylake.services.bigquery.tables import BigQueryTable

            return BigQueryTable(Dataset(options, self.store), name, stored, self.settings.memory_mb)

        return Export(table, "bigquery", f"{options.dataset}.{name}", connect, runs=runs)

    def find_cluster(self, source: str | Path) -> Cluster | None:
        """Return the cluster that can read these files, if the settings name one."""
        return find_cluster(self.settings, self.store, source)

    def section(self, name: str, kind: type[S]) -> S:
        """Return the pipeline's own settings."""
        section = getattr(self.settings, name)
        assert isinstance(section, kind)
        return section

    @property
    def is_free(self) -> bool:
        """Whether building tables starts no paid work in a cloud."""
        return self.settings.engine == "duckdb" and not self.settings.storage


@dataclass(frozen=True)
class Pipeline:
    """A named group of models, sources and steps, with one job.

    Declaring one opens nothing, and imports neither Dagster nor an engine.
    """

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
    pages: tuple[Path, int, str] | None = None
    """A folder of HTML pages, the port on which `daylake dev` serves it, and the query of links to it."""
    index_page: str | None = None
    """The page in each day's folder of its fan-out whose latest copy `daylake status` names."""

    def find_due_steps(self, calendar: Calendar) -> list[Window]:
        """Return the days of each run that its flow needs. Without days, a run has an empty window."""
        if self.flow and self.days:
            return self.flow.find_due(calendar.partitions)
        return [NO_DAYS] if self.flow and self.flow.is_due() else []

    @property
    def step_names(self) -> list[str]:
        """The full names of its flow's steps, such as `glue.parquet`."""
        return [f"{self.name}.{step.name}" for step in self.flow.steps] if self.flow else []


@dataclass(frozen=True)
class Plugin:
    """What an entry point names: a pipeline's settings, and the function that declares it from them."""

    name: str
    section: type[Section]
    has_source: Callable[[Settings], bool]
    declare: Callable[[Setup], Pipeline]
    position: int = 100
    """Pipelines are listed in this order."""


def list_tables(pipeline: Pipeline) -> list[Table]:
    """Return the tables that the pipeline declares, with its sources' landed and rejected tables.

    Where `pipeline.tables` has one of those too, with the columns that were found, that one is returned.
    """
    written = {table.name: table for source in pipeline.sources for table in (source.table, source.rejected)}
    return list((written | {table.name: table for table in pipeline.tables}).values())
