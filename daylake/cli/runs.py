"""A run on the command line: applying its plan, and printing how it ended."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from daylake.cli import output, terminal
from daylake.errors import DaylakeError
from daylake.orchestration.instance import find_dagster_home, find_users_instance, protect_own_history
from daylake.project.applying import apply
from daylake.project.events import Built, Checked, Event
from daylake.project.loading import Project
from daylake.project.plans import Plan
from daylake.project.status import read_pipeline_status, remark_on_pipeline
from daylake.services.pipes import PIPES
from daylake.tables.days import describe
from daylake.tables.declarations import schema_of

MANY_TABLES = 25
"""A run that builds more tables shows only those that changed or failed."""

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """The events of a run, and the seconds that each schema took."""

    events: list[Event] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def list_problems(self, schema: str | None = None) -> list[str]:
        """Return the distinct errors of one schema or all, or else name the tables that lacked an input."""
        events = [event for event in self.events if schema in (None, event.schema)]
        problems = [str(error) for event in events for error in event.errors]
        waiting = [event.name for event in events if isinstance(event, Built) and event.is_waiting]
        if waiting and not problems:
            problems.append(f"{', '.join(waiting)} could not be built, for want of an input.")
        return list(dict.fromkeys(problems))


def carry_out(project: Project, planned: Plan) -> Outcome:
    """Apply the plan under one line of progress. With `DAGSTER_HOME` set, then tell that instance."""
    outcome, total = Outcome(), _count_tables(project, planned)

    def work() -> None:
        since, done = time.monotonic(), set[str]()
        for event in apply(project, planned):
            outcome.events.append(event)
            outcome.seconds[event.schema] += (now := time.monotonic()) - since
            since = now
            if isinstance(event, Checked) and not event.verdict.passed and not event.errors:
                log.warning("Warning: %s", event.verdict.description)
            elif isinstance(event, Built) and total > MANY_TABLES:
                done.add(event.name)
                log.info("%d of %d tables", len(done), total, extra={"is_count": True})

    if is_reported := bool(find_users_instance(project)):
        find_dagster_home(project)
    protect_own_history(project)
    PIPES.set(_run_with_pipes)
    terminal.with_progress(work)
    if is_reported:
        from daylake.orchestration.sync import report_to_instance

        report_to_instance(project)
    return outcome


def _run_with_pipes(*arguments: Any) -> Any:
    """Run remote work in a Pipes session. Dagster is imported here, since only such a step needs it."""
    from daylake.orchestration.pipes import run_without_asset

    return run_without_asset(*arguments)


def _count_tables(project: Project, planned: Plan) -> int:
    tables = project.graph.tables
    return sum(
        name not in tables or bool(tables[name].is_built or tables[name].inputs) for name in planned.tables
    )


def print_outcome(project: Project, planned: Plan, outcome: Outcome, names_tables: bool) -> bool:
    """Print the tables that were asked for and every error, and send alerts. Return whether all went well."""
    asked = {name for name, goal in {**planned.steps, **planned.tables}.items() if goal.is_asked}
    schemas, state = {schema_of(name) for name in asked}, project.graph.read()
    if is_brief := names_tables or _count_tables(project, planned) > MANY_TABLES:
        _print_changes(project, outcome)
    places: dict[str, dict[str, None]] = {}
    for event in outcome.events:
        if isinstance(event, Built) and event.place:
            places.setdefault(event.place, {})[event.name] = None
    for place, tables in places.items():
        print(output.printable(f"On {place}: {', '.join(tables)}."))
    for name, pipeline in project.pipelines.items():
        problems = outcome.list_problems(name)
        if name in schemas and is_brief:
            status = remark_on_pipeline(project, pipeline, state)
            for line in [*status.remarks, *status.overdue]:
                print(f"{terminal.title(project, name)}: {output.printable(line)}")
        elif name in schemas:
            ending = "finished with errors" if problems else "done"
            print(f"{terminal.title(project, name)}: {ending} after {outcome.seconds[name]:.1f} s\n")
            status = read_pipeline_status(project, pipeline, state)
            terminal.print_status(status, [*status.remarks, *status.overdue])
            if pipeline.result:
                terminal.print_latest(state.snapshot(pipeline.result), project.settings.memory_mb)
        for problem in problems:
            terminal.print_error(problem)
        if problems:
            _alert(project, name, problems)
    return not outcome.list_problems()


def _print_changes(project: Project, outcome: Outcome) -> None:
    built = [event for event in outcome.events if isinstance(event, Built)]
    failed = {event.name for event in built if event.errors or event.is_waiting}
    changed: dict[str, set[Any]] = {}
    for event in (event for event in built if event.changed):
        changed.setdefault(event.name, set()).update(event.changed)
    rows = [
        (
            name,
            "failed"
            if name in failed
            else describe(changed[name])
            if project.graph.tables[name].day
            else "all",
        )
        for name in sorted(changed.keys() | failed)
    ]
    if rows:
        output.print_table(["table", "days changed"], rows)
        print()
    unchanged = {event.name for event in built} - changed.keys() - failed
    print(
        f"{len(changed.keys() - failed):,} tables changed, {len(failed):,} failed and {len(unchanged):,} "
        f"stayed the same, after {sum(outcome.seconds.values()):.1f} s."
    )


def _alert(project: Project, name: str, problems: Sequence[str]) -> None:
    """Send an alert on a pipeline's problems, if alerts are on.

    The command does this itself, since the daemon alerts only on runs that it launched, and may not be
    running.
    """
    if project.settings.alerts.is_on:
        from daylake.services.alerts import Alert, send

        alert = Alert(f"{name} failed", "\n".join(problems), f"/asset-groups/{name}")
        try:
            send(alert, project.settings.alerts, project.store)
        except DaylakeError as error:
            terminal.print_error(str(error))
