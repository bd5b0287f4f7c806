"""The loop of `daylake run`: ingest each pipeline's sources, and run what is due until nothing is."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from typing import Protocol

from daylake.build.due import DueRun, assess
from daylake.build.exports import Export, read_exported
from daylake.errors import DaylakeError
from daylake.fanout.progress import read_progress
from daylake.ingest.ingestion import find_change
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.project.status import list_broken
from daylake.project.work import clip, find_due_exports, find_due_runs, ingest_sources
from daylake.tables.days import NO_DAYS, Window

MAX_ROUNDS = 50


class Executor(Protocol):
    """Carries out one run, and returns what went wrong."""

    def warm_up(self, project: Project) -> AbstractContextManager[None]:
        """Get ready for a run while the block reads the sources."""

    def build(
        self, project: Project, pipeline: Pipeline, window: Window, force: bool, retry: bool
    ) -> list[str]:
        """The pipeline's job, without reading its sources again."""

    def export(self, project: Project, pipeline: Pipeline, exports: Sequence[Export]) -> list[str]: ...

    def fan_out(
        self, project: Project, pipeline: Pipeline, days: Collection[date], afresh: bool
    ) -> list[str]: ...


@dataclass(frozen=True)
class Task:
    """What the command does for one pipeline."""

    name: str
    window: Window | None = None
    """The days to rebuild. With none, what is missing or stale is built."""
    only_corrects: bool = False
    """Whether it only rebuilds what is built and has become stale, and reads no source."""
    accepts_deletions: bool = False


@dataclass
class Outcome:
    task: Task
    problems: list[str] = field(default_factory=list)
    seconds: float = 0


def find_needs(project: Project, name: str) -> set[str]:
    """The pipeline, and those whose tables it reads, however indirectly."""
    graph, needs = project.graph, {name}
    while (
        more := {
            t.schema for t in graph.find_upstream(t.name for t in graph.tables.values() if t.schema in needs)
        }
        - needs
    ):
        needs |= more
    return needs


def plan_tasks(
    project: Project, chosen: Collection[str], window: Window | None, accepts_deletions: bool = False
) -> list[Task]:
    """The chosen pipelines, all that they need, and corrections to those that read them."""
    needs = {name: find_needs(project, name) for name in project.pipelines}
    running = set().union(*(needs[name] for name in chosen))
    return [
        Task(
            name,
            window if name in chosen else None,
            name not in running,
            accepts_deletions and name in chosen,
        )
        for name in project.pipelines
        if needs[name] & running
    ]


def run_tasks(project: Project, tasks: Sequence[Task], executor: Executor) -> Iterator[Outcome]:
    """Inputs first. Schemas that read each other take turns until neither has anything due."""
    project.prepare()
    left = list(tasks)
    while left:
        # A source's new columns can mend a model, whose inputs are known only then.
        project = project.reload()
        needs = {task.name: find_needs(project, task.name) for task in left}
        names = {task.name for task in left}
        ready = [one for one in left if all(one.name in needs[other] for other in needs[one.name] & names)]
        first = min(ready, key=lambda one: bool(list_broken(project, project.pipelines[one.name])))
        group = [task for task in left if task.name in needs[first.name]]
        left = [task for task in left if task not in group]
        yield from _Loop(project, group, executor).run()


class _Loop:
    def __init__(self, project: Project, tasks: Sequence[Task], executor: Executor) -> None:
        self.project, self.executor, self.started = project, executor, time.time()
        self.outcomes = [Outcome(task) for task in tasks]
        self._tried: set[tuple[str, DueRun]] = set()

    def run(self) -> Sequence[Outcome]:
        active = [outcome for outcome in self.outcomes if self._attempt(outcome, self._ingest)]
        for number in range(MAX_ROUNDS):
            step = self._run_first if number == 0 else self._run_again
            if not [outcome for outcome in active if self._attempt(outcome, step)]:
                break
        for outcome in active:
            self._attempt(outcome, self._finish)
        for outcome in self.outcomes:
            outcome.problems = list(dict.fromkeys(outcome.problems))
        return self.outcomes

    def _attempt(self, outcome: Outcome, step: Callable[[Outcome, Pipeline], bool]) -> bool:
        started = time.monotonic()
        try:
            return step(outcome, self.project.pipelines[outcome.task.name])
        except DaylakeError as error:
            outcome.problems.append(str(error))
            return False
        finally:
            outcome.seconds += time.monotonic() - started

    def _ingest(self, outcome: Outcome, pipeline: Pipeline) -> bool:
        """Return whether to go on. A shipped pipeline is not built from part of its sources."""
        task = outcome.task
        if task.only_corrects or not pipeline.sources:
            return True
        tables = [table.name for table in self.project.graph.list_built(pipeline.name)]
        changes = [find_change(self.project.store, one) for one in pipeline.sources if not one.hides_changes]
        with self.executor.warm_up(self.project) if any(changes) or task.window else nullcontext():
            found = ingest_sources(
                self.project, pipeline.sources, tables, task.window, task.accepts_deletions
            )
        outcome.problems += [problem for ingested in found.values() for problem in ingested.problems]
        self.project = self.project.reload()
        return not any(found[one.table.name].error for one in pipeline.sources if not one.table.model_file)

    def _run_first(self, outcome: Outcome, pipeline: Pipeline) -> bool:
        project, task = self.project, outcome.task
        calendar = project.graph.read().calendars[pipeline.name]
        if pipeline.fan_out:
            progress = read_progress(pipeline.fan_out)
            days = progress.unlisted & progress.states.keys() if task.only_corrects else progress.unlisted
            days = set(clip(pipeline, calendar, task.window)) if task.window else days
            if days or progress.open:
                outcome.problems += self.executor.fan_out(project, pipeline, days, bool(task.window))
            return False
        built = project.graph.list_built(pipeline.name)
        if task.window and (pipeline.days or built):
            is_daily = pipeline.days or any(table.day for table in built)
            self._build(
                outcome, pipeline, clip(pipeline, calendar, task.window) if is_daily else NO_DAYS, True
            )
            return False
        project.graph.expire(table.name for table in built if not task.only_corrects)
        return self._run_due(outcome, pipeline, retry=True)

    def _run_again(self, outcome: Outcome, pipeline: Pipeline) -> bool:
        """Days that have just failed in this command are not tried again."""
        is_open = not (outcome.task.window or pipeline.flow or pipeline.fan_out)
        return is_open and self._run_due(outcome, pipeline, retry=False)

    def _run_due(self, outcome: Outcome, pipeline: Pipeline, retry: bool) -> bool:
        found = find_due_runs(self.project, pipeline, outcome.task.only_corrects)
        runs = [
            run for run in found if (retry or not run.is_retry) and (pipeline.name, run) not in self._tried
        ]
        for run in runs:
            self._tried.add((pipeline.name, run))
            self._build(outcome, pipeline, run.window, retry=run.is_retry)
        return bool(runs)

    def _build(
        self, outcome: Outcome, pipeline: Pipeline, window: Window, force: bool = False, retry: bool = True
    ) -> None:
        outcome.problems += self.executor.build(self.project, pipeline, window, force, retry)
        self.project = self.project.reload()

    def _finish(self, outcome: Outcome, pipeline: Pipeline) -> bool:
        project, task = self.project, outcome.task
        due = find_due_exports(project, pipeline, ask=True)
        if exports := [one for one in due if read_exported(project.store, one).tried_at < self.started]:
            outcome.problems += self.executor.export(project, pipeline, exports)
        if not (outcome.problems or task.window or task.only_corrects):
            found = assess(project.graph.read(), pipeline.name)
            if waiting := [t.name for t in project.graph.list_built(pipeline.name) if found[t.name].pending]:
                outcome.problems.append(f"{', '.join(waiting)} could not be built, for want of an input.")
        return True
