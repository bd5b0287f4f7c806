"""Planning a run: which sources it reads, and which days it wants of which tables. It opens no table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from daylake.errors import DaylakeError
from daylake.project.loading import Project
from daylake.tables.days import Window
from daylake.tables.declarations import schema_of
from daylake.transform.planner import Goal


@dataclass(frozen=True)
class Selection:
    """What a user asks of `daylake run`."""

    names: tuple[str, ...] = ()
    """Pipelines, schemas and tables. None means all."""
    window: Window | None = None
    """The days to build again. Without it, a run builds what is missing or stale."""
    force: bool = False
    """Whether the named tables are built whatever their state."""
    accepts_deletions: bool = False
    takes_exports: bool = False


@dataclass(frozen=True)
class Plan:
    """What `apply` carries out. The days follow from the goals once the sources have been read."""

    sources: tuple[str, ...] = ()
    """The landed tables whose sources are read."""
    steps: Mapping[str, Goal] = field(default_factory=dict)
    """The steps of flows, such as `glue.parquet`."""
    tables: Mapping[str, Goal] = field(default_factory=dict)
    """Broken models are among them, since new columns of an input may mend one. So is a fan-out's result."""
    exports: tuple[str, ...] = ()
    window: Window | None = None
    """The days of the goals that ask for a window."""
    deleting: tuple[str, ...] = ()
    """The landed tables that may lose rows which were refused before."""
    is_quick: bool = False
    """Whether a database may be asked only for the rows that it says have changed."""
    reconciles: bool = False
    """Whether each database is read whole, whatever its cursor."""
    forced: tuple[str, ...] = ()
    """The landed tables whose cursors are set aside."""
    takes_exports: bool = False
    """Whether a target that another lake has written becomes this one's."""


def plan(project: Project, selection: Selection) -> Plan:
    """Plan the named tables, all that they need, and corrections to the built readers of any of those."""
    reads = project.reads
    tables = {name for name in selection.names if "." in name} - project.views.keys()
    for name in sorted(tables - reads.keys()):
        close = "".join(f" Did you mean {one}?" for one in get_close_matches(name, reads, n=1))
        raise DaylakeError(f"There is no table {name!r}.{close}")
    words = [name for name in selection.names if "." not in name]
    schemas = {one.name for one in project.select(words)} if words or not selection.names else set()
    named = tables | _list_in(reads, schemas)
    # A schema brings along the whole of each schema that it reads, and a table only the tables that it reads.
    while more := {schema_of(name) for name in _reach(reads, _list_in(reads, schemas))} - schemas:
        schemas |= more
    views = [one for one in project.views.values() if one.name in selection.names or one.schema in schemas]
    viewed = {source.table for view in views for source in view.inputs}
    needed = _reach(reads, tables | viewed) | _list_in(reads, schemas)
    is_forced = selection.force or selection.window is not None
    asked = Goal("all" if selection.window is None else "window", is_forced, is_asked=True)
    goals = {name: asked if name in named else Goal() for name in needed}
    sources = tuple(name for name in project.graph.sources if name in needed)
    own = tuple(named.union(*(reads[name] for name in tables)).intersection(sources))
    deleting, forced = own if selection.accepts_deletions else (), own if selection.force else ()
    started = Plan(sources, window=selection.window, deleting=deleting, forced=forced)
    return _complete(project, goals, replace(started, takes_exports=selection.takes_exports))


def plan_corrections(project: Project, changed: Collection[str], steps_of: Collection[str] = ()) -> Plan:
    """Plan to correct the built tables that follow from these, and to run the flows of `steps_of`."""
    flows = [name for name in steps_of if project.pipelines[name].flow]
    goals = dict.fromkeys(changed, Goal("stale")) | dict.fromkeys(_list_in(project.reads, flows), Goal())
    return _complete(project, goals, Plan())


def _complete(project: Project, goals: Mapping[str, Goal], started: Plan) -> Plan:
    """Add the readers' corrections and the exports, and tell the steps of flows from tables."""
    readers: dict[str, list[str]] = {name: [] for name in project.reads}
    for name, inputs in project.reads.items():
        for source in inputs:
            readers[source].append(name)
    reached = _reach(readers, goals)
    wanted = {name: goals.get(name, Goal("stale")) for name in project.reads if name in reached}
    steps: dict[str, Goal] = {}
    for pipeline in project.pipelines.values():
        own = [wanted.pop(name) for name in _list_in(wanted, [pipeline.name] if pipeline.flow else [])]
        if pipeline.flow and (due := [goal for goal in own if goal.days != "stale"]):
            goal = max(due, key=lambda goal: goal.is_asked)
            steps |= dict.fromkeys(pipeline.step_names, goal)
    exports = [one.name for p in project.pipelines.values() for one in p.exports if one.table in reached]
    return replace(started, steps=steps, tables=wanted, exports=tuple(exports))


def _list_in(names: Collection[str], schemas: Collection[str]) -> set[str]:
    return {name for name in names if schema_of(name) in schemas}


def _reach(edges: Mapping[str, Collection[str]], names: Collection[str]) -> set[str]:
    """Return these names, and all that the edges lead to from them."""
    reached, due = set[str](), list(names)
    while due:
        if (name := due.pop()) not in reached:
            reached.add(name)
            due += edges[name]
    return reached
