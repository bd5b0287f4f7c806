"""What the lake holds of each source, table, step and export, in the form that the reconciler compares."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import Any

import dagster as dg

from daylake.ingest.ingestion import read_ingested
from daylake.ingest.sources import Source
from daylake.orchestration.compat import WHOLE, Materialization, Plain
from daylake.orchestration.location import Location
from daylake.orchestration.metadata import describe_day, describe_rejects, describe_table, recall_metadata
from daylake.orchestration.reconciler import DATA_VERSION, Holding, Judged, Subject, digest
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.project.status import list_freshness_checks, list_schema_checks
from daylake.project.steps import read_step
from daylake.storage.ledger import EMPTY
from daylake.tables.declarations import Table
from daylake.transform.checks import Verdict, list_checks, recall_audits, rerun_audit
from daylake.transform.due import assess
from daylake.transform.exports import Export, read_exported
from daylake.transform.planner import write_recipe
from daylake.transform.status import list_spare_days

SOURCE_CHECK = "source_accepted"


def version_export(project: Project, export: Export) -> str:
    """Return the data version of what was last loaded."""
    return digest(read_exported(project.store, export).version)


def judge_refusals(problems: Collection[str], figures: Mapping[str, int]) -> Judged:
    """Return the result of the check `source_accepted`."""
    return Judged(Verdict(not problems, "\n\n".join(problems) or None, figures), is_error=True)


def _read_broken(cause: str) -> Holding:
    return Holding({}, lambda _: [], failed={WHOLE: cause})


class Holdings:
    """A view of what the lake holds of each asset at one moment.

    `location` has the assets as they were loaded, and `project` has the tables as they are now.
    """

    def __init__(self, location: Location, project: Project) -> None:
        self.location, self.project, self.state = location, project, project.graph.read()
        self.assess = cache(partial(assess, self.state))

    def list_subjects(self) -> Iterator[Subject]:
        """Yield every asset but those of fan-outs, with inputs before their readers."""
        graph, key, store = self.project.graph, self.location.key, self.project.store
        for name, source in graph.sources.items():
            yield Subject(key(name), partial(self._mark_source, source), partial(self.read_source, source))
        for pipeline in self.project.pipelines.values():
            for name in pipeline.step_names:
                mark = partial(self._mark_step, pipeline, name)
                yield Subject(key(name), mark, partial(self._read_step, pipeline, name))
        for name, table in graph.tables.items():
            if table.is_built:
                yield Subject(key(name), partial(self._mark_table, table), partial(self._read_state, table))
        for export in (one for pipeline in self.project.pipelines.values() for one in pipeline.exports):
            read_last = partial(read_exported, store, export)
            yield Subject(key(export.name), read_last, partial(self._read_export, export))
        for name, broken in self.project.broken.items():
            yield Subject(key(name), partial(str, broken), partial(_read_broken, str(broken)))

    def _stamp(self, name: str) -> object:
        """Return a value that changes when the table does.

        Only a table on disk can give one without being opened.
        """
        return self.state.stamp(name) or self.state.snapshot(name).ledger_name

    def _mark_source(self, source: Source) -> object:
        return self._stamp(source.table.name), read_ingested(self.project.store, source)

    def read_source(self, source: Source) -> Holding:
        """Return the holding of a landed table, which has no partitions."""
        name, ingested = source.table.name, read_ingested(self.project.store, source)
        snapshot, memory_mb = self.state.snapshot(name), self.project.settings.memory_mb
        version = f"{snapshot.ledger.content:016x}"

        def announce(_: list[str]) -> list[Materialization]:
            metadata: dict[str, Any] = {
                "dagster/row_count": snapshot.ledger.rows,
                **ingested.counts,
                **({"last change": ingested.cause} if ingested.cause else {}),
                **({"warnings": " ".join(ingested.warnings)} if ingested.warnings else {}),
                **describe_rejects(self.state.snapshot(source.rejected.name), source.owns, memory_mb),
                "dagster/uri": snapshot.url,
            }
            key, tags = self.location.key(name), {DATA_VERSION: version}
            return [dg.AssetMaterialization(key, ingested.cause or None, metadata, tags=tags)]

        was_read = bool(snapshot.ledger.days or ingested.probe)
        checks = {SOURCE_CHECK: judge_refusals(ingested.problems, ingested.counts)}
        return Holding(
            {WHOLE: version} if was_read else {},
            announce,
            failed={WHOLE: ingested.error} if ingested.error else {},
            checks=checks if was_read or ingested.problems else {},
        )

    def _mark_table(self, table: Table) -> object:
        state, pipeline = self.state, self.project.pipelines[table.schema]
        calendar, failed = self.location.calendars[table.schema], state.failed(table.name)
        is_compared = any(check.table == table.name for check in pipeline.checks)
        related = (
            [one.name for one in pipeline.tables] if is_compared else [one.table for one in table.inputs]
        )
        freshness = [one for one in list_freshness_checks(self.project, pipeline) if one.table == table.name]
        return (
            [self._stamp(name) for name in (table.name, *related)],
            (sorted(failed.days), failed.cause),
            (calendar, write_recipe(table, calendar.partitions.first), [one.name for one in table.audits]),
            [check.judge(state) for check in freshness],
        )

    def read_table(self, table: Table, among: Collection[date] | None = None) -> Holding:
        """Return the versions of a built table's days, or only of those `among` these."""
        ledger, announce = self.state.ledger(table.name), partial(self._announce_table, table)
        if not self.location.is_partitioned(table.name):
            return Holding({WHOLE: f"{ledger.content:016x}"} if ledger.days else {}, announce)
        # A day that has lost its rows may have left the ledger, and its readers must still hear of it.
        days = ledger.days.keys() | ledger.causes.keys()
        days = days if among is None else days.intersection(among)
        if empty := {day for day in days if not ledger.days.get(day, EMPTY).rows} - ledger.causes.keys():
            days -= empty & list_spare_days(self.state, table)
        partitions = self.state.calendars[table.schema].partitions
        versions = {
            str(day): f"{ledger.days.get(day, EMPTY).content:016x}" for day in days if day in partitions
        }
        return Holding(versions, announce)

    def _announce_table(self, table: Table, names: list[str]) -> list[Materialization]:
        key, ledger = self.location.key(table.name), self.state.ledger(table.name)
        if names == [WHOLE]:
            details = describe_table(self.location, self.state, table, None)
            cause = (ledger.changes[-1].cause or None) if ledger.changes else None
            tags = {DATA_VERSION: f"{ledger.content:016x}"}
            return [dg.AssetMaterialization(key, cause, details, tags=tags)]
        days = sorted(map(date.fromisoformat, names))
        # The UI shows an asset's latest event, so that is of a day with rows, and it alone has the details.
        if filled := [day for day in days if ledger.days.get(day, EMPTY).rows]:
            days.remove(filled[-1])
            days.append(filled[-1])
        events = []
        for day in days:
            record, cause = ledger.days.get(day, EMPTY), ledger.causes.get(day) or None
            events.append(
                Plain(key, str(day), describe_day(record), {DATA_VERSION: f"{record.content:016x}"}, cause)
            )
        *earlier, last = events
        details = {**describe_table(self.location, self.state, table, days[-1]), **last.metadata}
        return [*earlier, dg.AssetMaterialization(key, last.description, details, last.partition, last.tags)]

    def judge_audits(self, table: Table, anew: bool = False) -> dict[str, Judged]:
        """Return the table's audits as its builds left them. With `anew`, run those that passed again."""
        recalled, judged = recall_audits(self.state, table), {}
        for audit in list_checks(table):
            verdict = recalled[audit.name]
            if anew and verdict.passed and self.state.is_readable(table.name):
                verdict = rerun_audit(self.state, table, audit, self.project.settings.memory_mb)
            judged[audit.name] = Judged(verdict, audit.blocking)
        return judged

    def _read_state(self, table: Table) -> Holding:
        """Add the table's failures and checks to its versions."""
        state, is_partitioned = self.state, self.location.is_partitioned(table.name)
        failure, checks = state.failed(table.name), dict[str, Judged]()

        def name(days: frozenset[date]) -> list[str]:
            partitions = state.calendars[table.schema].partitions
            return [str(day) for day in days if day in partitions] if is_partitioned else [WHOLE][: len(days)]

        if state.ledger(table.name).days or failure.days:
            checks = self.judge_audits(table)
        if state.ledger(table.name).days:
            for check in list_schema_checks(self.project, self.project.pipelines[table.schema]):
                if check.table == table.name:
                    checks[check.name] = Judged(check.judge(state), check.fails_run)
        failed = name(self.assess(table.schema)[table.name].failed) if failure.days else []
        return replace(
            self.read_table(table),
            partitions=self.location.define_partitions(table.schema) if is_partitioned else None,
            failed=dict.fromkeys(failed, failure.cause),
            find_stale=lambda: name(self.assess(table.schema)[table.name].pending),
            checks=checks,
        )

    def _mark_step(self, pipeline: Pipeline, name: str) -> object:
        return read_step(self.project.store, name), self._list_refusals(pipeline, name)

    def _list_refusals(self, pipeline: Pipeline, name: str) -> list[str] | None:
        """Return the flow's refusals, or None if this step has no check for them.

        Only the last step of a flow that can refuse files has the check.
        """
        is_last = name == pipeline.step_names[-1]
        return (
            pipeline.flow.list_refusals() if is_last and pipeline.flow and pipeline.flow.reads_files else None
        )

    def _read_step(self, pipeline: Pipeline, name: str) -> Holding:
        key, record = self.location.key(name), read_step(self.project.store, name)
        steps, result = pipeline.step_names, pipeline.result
        # A home of an earlier release has no records, but the steps up to the one that gave rows have run.
        if (
            not record.versions
            and result in steps[steps.index(name) :]
            and self.state.ledger(str(result)).rows
        ):
            record = replace(record, versions={WHOLE: "0"})

        def announce(names: list[str]) -> list[Materialization]:
            *earlier, last = (
                Plain(key, one or None, {}, {DATA_VERSION: record.versions[one]}) for one in names
            )
            shown = recall_metadata(record.metadata, self.state, self.project.settings.memory_mb)
            return [*earlier, dg.AssetMaterialization(key, None, shown, last.partition, last.tags)]

        refused = self._list_refusals(pipeline, name)
        is_judged = refused or (refused is not None and record.versions)
        return Holding(
            record.versions,
            announce,
            self.location.define_partitions(pipeline.name) if pipeline.days else None,
            dict.fromkeys(record.failed, record.cause),
            checks={SOURCE_CHECK: judge_refusals(refused or (), {})} if is_judged else {},
        )

    def _read_export(self, export: Export) -> Holding:
        last, version = read_exported(self.project.store, export), version_export(self.project, export)
        cause = f"Loaded what {export.target} lacked."
        return Holding(
            {WHOLE: version} if last.version else {},
            lambda _: [Plain(self.location.key(export.name), None, {}, {DATA_VERSION: version}, cause)],
            failed={WHOLE: last.error} if last.error else {},
        )
