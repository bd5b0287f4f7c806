"""A pipeline's status, and what a run would do."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from daylake.errors import DaylakeError
from daylake.fanout.progress import read_progress
from daylake.ingest.ingestion import find_change, forecast, read_ingested
from daylake.ingest.sources import Source
from daylake.ingest.state import Ingested
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.project.steps import read_step
from daylake.storage.ledger import Ledger
from daylake.tables.audits import FRESHNESS_CHECK
from daylake.tables.days import ALL_DAYS, DAY, Window, describe
from daylake.tables.declarations import schema_of
from daylake.transform.checks import Check, Verdict
from daylake.transform.exports import Export, is_behind, read_exported
from daylake.transform.freshness import GRACE, describe_gap
from daylake.transform.graph import LakeState, read_clock
from daylake.transform.status import Status, TableStatus, explain_due, read_status


def foresee(
    project: Project, pipelines: Sequence[Pipeline], unread_too: bool
) -> tuple[LakeState, dict[str, Ingested]]:
    """Return the state as it would be if the changed sources were ingested, and how each reading would end.

    No table changes. Sources that have never landed are read only with `unread_too`.
    """
    store, ledgers, ingested = project.store, dict[str, Ledger](), dict[str, Ingested]()
    for source in (source for pipeline in pipelines for source in pipeline.sources):
        name = source.table.name
        if (unread_too or store.has_table(name)) and (source.hides_changes or find_change(store, source)):
            project.prepare()
            try:
                found = forecast(store, source, project.settings.memory_mb)
                ledgers[name], ingested[name] = found.ledger, found.ingested
            except DaylakeError as error:
                ingested[name] = Ingested(error=str(error))
    return project.graph.read(ledgers), ingested


def find_due_exports(project: Project, pipeline: Pipeline, ask: bool) -> list[Export]:
    """Return the pipeline's exports that are behind their tables.

    With `ask`, each destination is also asked what it holds.
    """
    tables = project.graph.tables
    return [one for one in pipeline.exports if is_behind(project.store, one, tables[one.table], ask)]


def list_problems(project: Project, pipeline: Pipeline, foreseen: Mapping[str, Ingested]) -> list[str]:
    """Return what is wrong with the pipeline's sources, models and exports.

    The failures of its steps are included if it has no days.
    """
    sources = [foreseen.get(one.table.name) or read_ingested(project.store, one) for one in pipeline.sources]
    exports = [read_exported(project.store, export).error for export in pipeline.exports]
    refusals = pipeline.flow.list_refusals() if pipeline.flow else []
    problems = [problem for ingested in sources for problem in ingested.problems]
    steps = [read_step(project.store, name).cause for name in pipeline.step_names if not pipeline.days]
    return [*problems, *refusals, *list_broken(project, pipeline), *filter(None, [*steps, *exports])]


def list_broken(project: Project, pipeline: Pipeline) -> list[str]:
    """Return a message for each broken model or audit in the pipeline's schema."""
    return [str(broken) for name, broken in project.broken.items() if schema_of(name) == pipeline.name]


def _expects_data(project: Project, pipeline: Pipeline) -> bool:
    return bool(
        pipeline.watched and pipeline.days and not pipeline.days.options.end and not project.is_sample
    )


def list_freshness_checks(project: Project, pipeline: Pipeline) -> list[Check]:
    """Return the check that data keeps arriving, if the pipeline expects any.

    Dagster's freshness policies are not used, since they go by when a table was built, however old its data.
    """

    def judge(state: LakeState) -> Verdict:
        gap = find_gap(project, pipeline, state)
        return Verdict(not gap, gap)

    if not pipeline.result or not _expects_data(project, pipeline):
        return []
    return [Check(pipeline.result, FRESHNESS_CHECK, "Data keeps arriving, in about its usual volume.", judge)]


def list_schema_checks(project: Project, pipeline: Pipeline) -> list[Check]:
    """Return the pipeline's checks of published rows, which are all but its tables' audits."""
    return [*pipeline.checks, *list_freshness_checks(project, pipeline)]


def find_gap(project: Project, pipeline: Pipeline, state: LakeState) -> str | None:
    """Return a message if the pipeline's data has stopped arriving or its volume has collapsed."""
    if not _expects_data(project, pipeline) or not pipeline.days or not pipeline.watched:
        return None
    options, ledger = pipeline.days.options, state.ledger(pipeline.watched)
    due = (read_clock(options.timezone) - GRACE).date() - DAY
    return describe_gap(
        pipeline.name, {day: ledger.days[day].rows for day in ledger.filled}, due, options.quiet_days
    )


def read_pipeline_status(
    project: Project, pipeline: Pipeline, state: LakeState, foreseen: Mapping[str, Ingested] | None = None
) -> Status:
    """Return the state of each of the pipeline's tables, with all that there is to say of it."""
    status = read_status(state, pipeline.name) + _report_fan_out(pipeline, state)
    status += remark_on_pipeline(project, pipeline, state)
    return status + Status(problems=list_problems(project, pipeline, foreseen or {}))


def remark_on_pipeline(project: Project, pipeline: Pipeline, state: LakeState) -> Status:
    """Return where the sources' rows have gone, and what is overdue. It opens few tables."""
    status = _report_sources(pipeline, state) + _report_flow(pipeline, state)
    status += Status(remarks=[*_describe_tallies(pipeline, state), *_name_index(pipeline, state)])
    behind = find_due_exports(project, pipeline, ask=False)
    lacking = [f"{export.target} lacks the latest rows of {export.table}." for export in behind]
    return status + Status(overdue=[*filter(None, [find_gap(project, pipeline, state)]), *lacking])


def _report_sources(pipeline: Pipeline, state: LakeState) -> Status:
    """Return the tables of rejected rows, and where the rows of the sources that share each have gone."""
    rejected = {source.rejected.name: state.ledger(source.rejected.name).rows for source in pipeline.sources}
    remarks = []
    for name, rows in rejected.items():
        counts = [_count_rows(source, state) for source in pipeline.sources if source.rejected.name == name]
        published, standing, duplicates = map(sum, zip(*counts, strict=True))
        remarks.append(_describe_rows(published, standing - published, rows, duplicates))
    for source in pipeline.sources:
        remarks += [f"Warning: {one}" for one in list_warnings(pipeline, source, state)]
    return Status([TableStatus(name, rows) for name, rows in rejected.items()], remarks)


def _count_rows(source: Source, state: LakeState) -> tuple[int, int, int]:
    """Return how many of the source's rows are published, how many stand, and how many are duplicates."""
    landed = state.ledger(source.table.name)
    name = source.published or source.table.name.replace(".landed_", ".", 1)
    published = state.ledger(name).rows if name in state.graph.tables else 0
    return published, *source.count(landed.rows, landed.notes)


def _describe_rows(published: int, waiting: int, rejected: int, duplicates: int) -> str:
    return (
        f"{published + waiting + rejected + duplicates:,} rows read = {published:,} published"
        f" + {waiting:,} waiting + {rejected:,} rejected + {duplicates:,} duplicates"
    )


def _report_flow(pipeline: Pipeline, state: LakeState) -> Status:
    """Return the rows of the tables that a flow writes, or the days that its steps have done."""
    if not (flow := pipeline.flow):
        return Status()
    rows = {table.name: state.ledger(table.name).rows for table in pipeline.tables}
    tables, remarks = [TableStatus(name, count) for name, count in rows.items()], flow.list_remarks(state)
    for name, step in zip(pipeline.step_names, flow.steps, strict=True) if pipeline.days else ():
        done, days = flow.read_done(step.name), set(state.calendars[pipeline.name].partitions)
        tables.append(TableStatus(name, None, len(done), len(days.difference(done))))
    if flow.reads_files and pipeline.result:
        rejected = rows.get(f"{pipeline.name}.rejected", 0)
        remarks = [_describe_rows(rows[pipeline.result], 0, rejected, flow.count_duplicates()), *remarks]
    return Status(tables, remarks)


def _describe_tallies(pipeline: Pipeline, state: LakeState) -> Iterator[str]:
    """Yield a sum for each table that has a daily count of all its rows, whose other counts are its parts."""
    for table in state.graph.list_built(pipeline.name):
        whole = next((name for name, condition in table.tallies.items() if condition.lower() == "true"), None)
        if whole and (ledger := state.ledger(table.name)).rows and not state.snapshot(table.name).is_reshaped:
            parts = [(int(ledger.total(name, ALL_DAYS)), name) for name in table.tallies if name != whole]
            parts.append((ledger.rows - sum(count for count, _ in parts), "others"))
            yield f"{ledger.rows:,} {whole} = {' + '.join(f'{count:,} {name}' for count, name in parts)}"


def _name_index(pipeline: Pipeline, state: LakeState) -> Iterator[str]:
    fan, page = pipeline.fan_out, pipeline.index_page
    if fan and page and pipeline.result and (days := state.ledger(pipeline.result).days):
        yield f"The latest index is {fan.locate(max(days), page)}"


def list_warnings(pipeline: Pipeline, source: Source, state: LakeState) -> list[str]:
    """Return the warnings of a source's last reading, and one for rows held back as far too early."""
    warnings, days = list(read_ingested(state.graph.store, source).warnings), pipeline.days
    if (
        days
        and not days.options.start
        and not days.fixed
        and source.sets_calendar
        and source.table.name in state.graph.days[pipeline.name].roots
    ):
        ledger, first = state.ledger(source.table.name), state.calendars[pipeline.name].partitions.first
        if early := [day for day in ledger.filled if day < first and state.calendars[pipeline.name].data]:
            warnings.append(
                f"{ledger.rows_in(Window(early[0], early[-1])):,} rows of {describe(early)} wait, "
                "being over a year "
                f"before all others. If those dates are right, set {pipeline.name}.start."
            )
    return warnings


def _report_fan_out(pipeline: Pipeline, state: LakeState) -> Status:
    if not pipeline.fan_out or not pipeline.result:
        return Status()
    progress, ledger = read_progress(pipeline.fan_out), state.ledger(pipeline.result)
    due = progress.unlisted | progress.open | progress.stale
    stale = due & ledger.days.keys()
    failed = {day for day in progress.open if progress.states[day].failed}
    problems = [f"Some ids of {pipeline.name} failed on {describe(failed)}."] if failed else []
    table = TableStatus(
        pipeline.result, ledger.rows, len(ledger.days), len(due - stale), len(stale), len(failed)
    )
    return Status([table], problems=problems)


def explain(
    project: Project, pipeline: Pipeline, state: LakeState, foreseen: Mapping[str, Ingested]
) -> list[str]:
    """Return lines that say what a run of the pipeline would do, and why."""
    lines = explain_due(state, pipeline.name)
    if pipeline.flow:
        lines += pipeline.flow.explain(state.calendars[pipeline.name].partitions)
    if pipeline.fan_out:
        progress = read_progress(pipeline.fan_out)
        reasons: dict[str, set[date]] = {
            "never listed": progress.unlisted - progress.states.keys(),
            "its input rows changed": (progress.unlisted & progress.states.keys()) - progress.stale,
            "its code changed": progress.stale & progress.unlisted,
            "its code changed, and only --force runs it again": progress.stale - progress.unlisted,
            "some ids are not done": progress.open - progress.unlisted,
        }
        lines += [
            f"{pipeline.result}: {describe(days, 8)}: {reason}" for reason, days in reasons.items() if days
        ]
    lines += [
        f"{one.table}: {one.target} lacks its latest rows"
        for one in find_due_exports(project, pipeline, ask=True)
    ]
    return [*lines, *list_problems(project, pipeline, foreseen)]
