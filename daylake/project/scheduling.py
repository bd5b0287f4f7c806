"""Giving each table of a plan its turn: after its inputs, and side by side with the others."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import date
from functools import partial

from daylake.errors import DaylakeError, MemoryLimitError, to_failure
from daylake.project.events import Built
from daylake.project.loading import Project
from daylake.tables.days import Window
from daylake.tables.declarations import schema_of
from daylake.transform import planner
from daylake.transform.calendars import Calendar
from daylake.transform.due import assess
from daylake.transform.engines import Engines
from daylake.transform.graph import Graph
from daylake.transform.planner import Goal, Scope
from daylake.transform.settled import Settled

WORKERS = min(8, (os.cpu_count() or 1) + 1)
"""One more than the cores, since a table also waits for the disk."""
MAX_PASSES = 5


def build_tables(project: Project, goals: Mapping[str, Goal], window: Window | None) -> Iterator[Built]:
    """Build the tables that have goals, and yield an event as each one ends.

    A new calendar, or new SQL from dbt, makes all of them take another turn.
    """
    whole = {name for name, goal in goals.items() if goal.days == "all" and goal.retry}
    project.graph.expire(whole & project.graph.tables.keys())
    with Engines(project.settings, project.store) as engines, Settled(project.store) as settled:
        waiting: dict[str, Built] = {}
        passes, asked, deferred = 0, goals, set(goals)
        while passes < MAX_PASSES:
            has_moved, turn = False, _Pass(project, goals, window, engines, settled)
            for built in turn.run():
                table = project.graph.tables.get(built.name)
                has_moved |= bool(built.changed and table and project.graph.sets_calendar(table))
                waiting[built.name] = built
                if built.name in deferred or built.days or built.errors:
                    yield replace(built, is_waiting=False)
            deferred &= turn.deferred
            if not (project.compile_dbt() or has_moved):
                break
            passes += not turn.deferred
            again = {name: replace(goal, force=False, retry=False) for name, goal in asked.items()}
            goals = again | {name: asked[name] for name in deferred}
    yield from (Built(name, is_waiting=True) for name, last in waiting.items() if last.is_waiting)


def clip(schema: str, calendar: Calendar, window: Window) -> Window:
    """Return the partitions in the window. An open end stops where the data does."""
    if clipped := window & (calendar.data if window.last == date.max else calendar.partitions):
        return clipped
    raise DaylakeError(f"{schema} has no day in that range. Its days are {calendar.partitions}.")


class _Pass:
    """A pass that gives each table one turn.

    Only SQL on DuckDB runs in other threads. All else stays in this one, which is where a cancel arrives.
    """

    def __init__(
        self,
        project: Project,
        goals: Mapping[str, Goal],
        window: Window | None,
        engines: Engines,
        settled: Settled,
    ) -> None:
        self.project, self.goals, self.window = project, goals, window
        self.engines, self.settled = engines, settled
        self.left = dict.fromkeys(goals)
        self.running: dict[Future[Built], str] = {}
        self.failed: set[str] = set()
        self.deferred: set[str] = set()
        """The tables that wait for the next pass, since dbt must first compile them or an input again."""
        self.scopes: dict[str, dict[str, Scope]] = {}
        """By schema, for the tables that do not want all their days."""

    def run(self) -> Iterator[Built]:
        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                while self.left:
                    name = self._find_ready() if len(self.running) < WORKERS else None
                    if name is not None:
                        yield from self._start(pool, name)
                    elif self.running:
                        yield from self._collect()
                    else:
                        # What is left reads itself.
                        yield from map(self._report_absent, self.left)
                        break
            except BaseException:
                # DuckDB forgets an interrupt that comes just before a query starts.
                self.engines.interrupt()
                while wait(self.running, timeout=0.05).not_done:
                    self.engines.interrupt()
                raise

    def _find_ready(self) -> str | None:
        reads, left, started = self.project.reads, self.left.keys(), self.running.values()
        return next((one for one in left if one not in started and left.isdisjoint(reads.get(one, ()))), None)

    def _start(self, pool: ThreadPoolExecutor, name: str) -> Iterator[Built]:
        project, goal = self.project, self.goals[name]
        table = project.graph.tables.get(name)
        if not self.deferred.isdisjoint(project.reads.get(name, ())) or project.is_outdated(name):
            self.deferred.add(name)
            del self.left[name]
            return
        try:
            if table is None:
                built = self._report_absent(name)
            elif project.pipelines[table.schema].fan_out:
                built = self._fan_out(name)
            elif not table.is_built:
                del self.left[name]
                return
            elif goal.force and not self.failed.isdisjoint(project.reads[name]):
                self.failed.add(name)
                built = Built(name, is_waiting=True)
            elif not goal.force and self.settled.holds(project.graph, table):
                built = Built(name)
            elif table.compute or project.settings.engine != "duckdb":
                built = self._prepare(name)()
                project.follow_columns([name] if built.days else [])
                self.scopes.clear()
            else:
                self.running[pool.submit(self._prepare(name))] = name
                return
        except Exception as error:
            built = Built(name, [to_failure(error, name)])
        yield self._finish(built)

    def _collect(self) -> Iterator[Built]:
        # With no timeout, a signal that reached another thread would not be seen until a table ends.
        done, _ = wait(self.running, timeout=0.5, return_when=FIRST_COMPLETED)
        for future in done:
            name, built = self.running.pop(future), future.result()
            if any(isinstance(error, MemoryLimitError) for error in built.errors):
                # The memory may have gone to the tables beside it.
                wait(self.running)
                built = self._prepare(name, alone=True)()
            yield self._finish(built)

    def _finish(self, built: Built) -> Built:
        del self.left[built.name]
        if built.errors:
            self.failed.add(built.name)
        return built

    def _report_absent(self, name: str) -> Built:
        """Return the event of a model that is not in the graph.

        A broken model fails the run only if it was asked for. Otherwise its readers name it.
        """
        broken = self.project.broken.get(name)
        return Built(name, [DaylakeError(str(broken))] if broken and self.goals[name].is_asked else [])

    def _prepare(self, name: str, alone: bool = False) -> partial[Built]:
        goal = replace(self.goals[name], retry=True) if alone else self.goals[name]
        scope = None if goal.days == "all" else self._find_scopes(schema_of(name))[name]
        return partial(self._build, self.project.graph, name, goal, scope)

    def _build(self, graph: Graph, name: str, goal: Goal, scope: Scope | None) -> Built:
        from daylake.transform.builder import build_table
        from daylake.transform.privacy import fail_safely

        try:
            found = build_table(graph, self.engines, self.settled, graph.tables[name], goal, scope)
        except Exception as error:
            return Built(name, [fail_safely(error, graph, graph.tables[name])])
        place = self.engines.places.get(name, "") if found.days else ""
        is_waiting = found.is_waiting and goal.days == "all"
        return Built(name, found.errors, found.days, found.changed, is_waiting, found.is_adopted, place)

    def _find_scopes(self, schema: str) -> dict[str, Scope]:
        if schema not in self.scopes:
            state = self.project.graph.read()
            tables = [one for one in state.graph.list_built(schema) if one.name in self.goals]
            goals = {one.name: self.goals[one.name] for one in tables if self.goals[one.name].days != "all"}
            windowed = any(one.day for one in tables if self.goals[one.name].days == "window")
            window = clip(schema, state.calendars[schema], self.window) if windowed and self.window else None
            found = assess(state, schema) if any(goal.days == "stale" for goal in goals.values()) else {}
            stale = {name: one.stale | one.downstream for name, one in found.items()}
            self.scopes[schema] = planner.plan_scopes(state, goals, window, stale)
        return self.scopes[schema]

    def _fan_out(self, name: str) -> Built:
        from daylake.fanout.progress import read_progress
        from daylake.fanout.running import finish_days

        pipeline, goal = self.project.pipelines[schema_of(name)], self.goals[name]
        assert pipeline.fan_out
        progress = read_progress(pipeline.fan_out)
        days = progress.unlisted & progress.states.keys() if goal.days == "stale" else progress.unlisted
        if goal.force and self.window:
            days = set(clip(pipeline.name, self.project.graph.read().calendars[pipeline.name], self.window))
        elif goal.force:
            days |= progress.states.keys()
        if not days and not (progress.open and goal.retry):
            return Built(name)
        closed, errors = finish_days(pipeline.fan_out, days, afresh=goal.force)
        return Built(name, errors, closed, closed)
