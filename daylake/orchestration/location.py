"""A project as Dagster has loaded it: its asset keys and partitions."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import dagster as dg

from daylake.errors import DaylakeError
from daylake.orchestration.lake import Lake
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.tables.days import DAY, NO_DAYS, Window
from daylake.tables.declarations import Input, Table, schema_of
from daylake.transform.graph import Calendars

_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
QUIET_DAYS = 7


@dataclass(frozen=True)
class Location:
    """A project as a code location has loaded it, which gives its assets their keys and partitions."""

    project: Project
    prefix: tuple[str, ...] = ()
    """Before every asset key. It keeps the sample's history apart in someone else's instance."""

    @cached_property
    def calendars(self) -> Calendars:
        """Each pipeline's calendar, as it was when it was first asked for."""
        return self.project.graph.read_calendars()

    @cached_property
    def lake(self) -> Lake:
        """The resource through which the assets load this project again."""
        config = self.project.config
        return Lake(settings_file=str(config) if config else None, sample=self.project.is_sample)

    @cached_property
    def outline(self) -> str:
        """A fingerprint that changes with the definitions: with an asset, column, check or first day."""
        project = self.project
        tables = [
            (
                table.name,
                table.shape,
                table.key,
                table.inputs,
                table.through,
                table.sql,
                [audit.name for audit in table.audits],
            )
            for table in (*project.graph.tables.values(), *project.views.values())
        ]
        days = [
            (self.calendars[name].partitions.first, self.calendars[name].end, self.explain_end(name))
            for name in project.pipelines
            if self.calendars[name].data
        ]
        exports = [export.name for pipeline in project.pipelines.values() for export in pipeline.exports]
        return hashlib.sha256(repr([tables, days, exports, dict(project.broken)]).encode()).hexdigest()[:16]

    def reopen(self) -> "Location":
        """Return the location as it would be loaded now."""
        return Location(self.lake.open(), self.prefix)

    def key(self, name: str) -> dg.AssetKey:
        """Return the asset key for a name such as `stocks.gold`."""
        return dg.AssetKey([*self.prefix, *name.split(".")])

    def is_asset(self, table: Table) -> bool:
        """Return whether Dagster shows the table as an asset.

        Tables of rejected rows are not assets, nor are those of a source that is set to none.
        """
        graph, flow = self.project.graph, self.project.pipelines[table.schema].flow
        steps = [f"{table.schema}.{step.name}" for step in flow.steps] if flow else []
        return table.is_built or bool(table.inputs) or table.name in graph.sources or table.name in steps

    def is_partitioned(self, name: str) -> bool:
        """Return whether the table's asset has daily partitions, which takes a day column and inputs."""
        table = self.project.graph.tables[name]
        return bool(table.day and table.inputs)

    def define_partitions(self, schema: str) -> dg.DailyPartitionsDefinition:
        """Return the daily partitions of a schema's calendar."""
        calendar = self.calendars[schema]
        return dg.DailyPartitionsDefinition(
            start_date=str(calendar.partitions.first),
            end_date=str(calendar.end + DAY) if calendar.end else None,
            timezone=calendar.timezone,
        )

    def map_partitions(self, table: Table, name: str) -> dg.PartitionMapping | None:
        """Return how the table's partitions map to those of its input `name`, or None for the default.

        Dagster allows a step only one mapping for each input, so this is the widest window that any table of
        the schema reads.
        """
        if not (self.is_partitioned(table.name) and self.is_partitioned(name)):
            return None
        reads = self._reads[table.schema, name]
        if any(source.is_whole for source in reads):
            return dg.AllPartitionMapping()
        ours, theirs = self.calendars[table.schema], self.calendars[schema_of(name)]
        if ours.timezone != theirs.timezone:
            return dg.IdentityPartitionMapping()
        # Dagster clips an offset at the first and last partition.
        before = max(
            36_500 if source.before is None else source.before + 30 * source.month for source in reads
        )
        after = max(36_500 if source.after is None else source.after + 30 * source.month for source in reads)
        if before or after or ours.partitions != theirs.partitions:
            return dg.TimeWindowPartitionMapping(-before, after, True)
        return None

    @cached_property
    def _reads(self) -> dict[tuple[str, str], list[Input]]:
        """The inputs of all tables that have days, by the reader's schema and the input's name."""
        found: dict[tuple[str, str], list[Input]] = {}
        for table in self.project.graph.tables.values():
            for source in table.inputs if table.day else ():
                found.setdefault((table.schema, source.table), []).append(source)
        return found

    def explain_end(self, schema: str) -> str:
        """Return a paragraph on why the last partitions are empty, if the data has ended well before them."""
        calendar = self.calendars[schema]
        if not calendar.data or (calendar.partitions.last - calendar.data.last).days < QUIET_DAYS:
            return ""
        advice = f" Set `{schema}.end` if none will." if schema in self.project.graph.days else ""
        return (
            f"\n\nThe data ends on {calendar.data.last}. No later day has failed: each shows as missing "
            f"until its data arrives.{advice}"
        )

    def describe_tags(self) -> dict[str, str]:
        """Return the tags that every asset gets, which mark sample data."""
        return {"data": "sample"} if self.project.is_sample else {}

    def label(self, description: str) -> str:
        """Return the description, with a notice in front if the data is a sample."""
        return ("**Sample data.** " if self.project.is_sample else "") + description

    def starts_running(self, pipeline: Pipeline) -> str:
        """Return the name of the status that the pipeline's schedule and sensor start in."""
        return "RUNNING" if self.project.starts_automated(pipeline) else "STOPPED"


def range_tags(first: object, last: object) -> dict[str, str]:
    """Return the tags that make a run cover a range of partitions."""
    return {_FIRST: str(first), _LAST: str(last)}


def read_window(tags: Mapping[str, str]) -> Window:
    """Return the days that a run's tags name. There are none if its assets are not partitioned."""
    one = tags.get("dagster/partition")
    if not (first := tags.get(_FIRST, one)) or not (last := tags.get(_LAST, one)):
        return NO_DAYS
    if not (window := Window(date.fromisoformat(first), date.fromisoformat(last))):
        raise DaylakeError(f"The range is reversed: {window.first} is after {window.last}.")
    return window
