"""Loading a project: its settings, the pipelines that have a source, and the user's models."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path

from daylake.errors import DaylakeError
from daylake.project.databases import list_configured, require_own_targets
from daylake.project.dbt.compiled import Compiled
from daylake.project.dbt.declaring import add_declarations
from daylake.project.dbt.manifest import fingerprint_project
from daylake.project.models.files import Broken, ModelFiles, find_models, list_model_files
from daylake.project.models.resolving import Models
from daylake.project.models.sources import name_landed
from daylake.project.pipelines import Pipeline, Plugin, Setup, list_tables
from daylake.settings import ENV_NAME, Settings
from daylake.settings.loading import find_config, load_settings, settings_model
from daylake.settings.services import AlertSettings
from daylake.storage.environments import open_environment
from daylake.storage.home import create_home
from daylake.storage.migrations import upgrade_home
from daylake.storage.store import Store
from daylake.tables.declarations import Table
from daylake.transform.exports import Destination, Export, compute_at_copy
from daylake.transform.graph import Graph, LakeState


@cache
def find_plugins() -> tuple[Plugin, ...]:
    """Return the installed pipelines' plugins, in the order in which they are listed."""
    plugins = {entry.load() for entry in entry_points(group="daylake.pipelines")}
    return tuple(sorted(plugins, key=lambda plugin: (plugin.position, plugin.name)))


@cache
def find_settings_model() -> type[Settings]:
    """Return the class of the settings, with a section for each installed pipeline."""
    return settings_model({plugin.name: plugin.section for plugin in find_plugins()})


def load_project(
    config: str | Path | None = None, sample: bool | None = None, env: str | None = None
) -> "Project":
    """Load the settings, and return the project that they describe.

    If `sample` is None, it is the sample exactly when there is no source, no model and no dbt project. `env`
    names an environment in place of the one in the settings.
    """
    file = find_config(config)
    settings = load_settings(find_settings_model(), file)
    upgrade_home(open_store(settings, False), open_store(settings, True))
    sourced = [plugin for plugin in find_plugins() if plugin.has_source(settings)]
    if sample is None:
        sample = not sourced and not settings.dbt.project and not list_model_files(settings.models)
    if sample:
        settings = settings.model_copy(update={plugin.name: plugin.section() for plugin in sourced})
    if env and not re.fullmatch(ENV_NAME, env):
        raise DaylakeError(f"{env!r} cannot name an environment. Use small letters, digits, - and _.")
    return _declare(settings, file, sample, env or settings.env)


def _declare(settings: Settings, file: Path | None, sample: bool, env: str | None) -> "Project":
    """Declare the pipelines, and return the project.

    An environment runs on this host, and has no exports, alerts, flows or fan-outs.
    """
    production = setup = Setup(settings, open_store(settings, sample), sample, lambda: project.graph)
    if env:
        quiet = {"env": env, "engine": "duckdb", "exports": {}, "alerts": AlertSettings()}
        setup = replace(
            setup, settings=settings.model_copy(update=quiet), store=open_environment(setup.store, env)
        )
    declared = []
    for plugin in (one for one in find_plugins() if sample or one.has_source(settings)):
        pipeline = plugin.declare(setup)
        if env:
            # Only production has the files that a flow has written.
            pipeline = replace(
                plugin.declare(production) if pipeline.flow else pipeline, exports=(), pages=None
            )
        declared.append(_add_calendar(pipeline))
    project: Project = Project(setup, file, declared)
    return project


def _add_calendar(pipeline: Pipeline) -> Pipeline:
    """Return the pipeline with its time zone on each table that has days, and its calendar's roots."""
    if not (days := pipeline.days):
        return pipeline
    tables = [
        replace(one, timezone=days.options.timezone) if one.day else one for one in list_tables(pipeline)
    ]
    roots = [
        *(one.name for one in tables),
        *(name_landed(f"{pipeline.name}.{one}") for one in pipeline.own_sources),
    ]
    return replace(pipeline, tables=tables, days=replace(days, roots=tuple(roots)))


def _spare_broken(pipeline: Pipeline, broken: Collection[str]) -> Pipeline:
    """Return the pipeline without what needs its own models, if a user's copy has broken any of those."""
    if not any(name in broken for name in _list_models(pipeline)):
        return pipeline
    if pipeline.result in broken:
        pipeline = replace(pipeline, result=None, fan_out=None)
    return replace(pipeline, checks=())


def _list_models(pipeline: Pipeline) -> list[str]:
    files = pipeline.models.glob(f"{pipeline.name}/*.sql") if pipeline.models else ()
    return [f"{pipeline.name}.{path.stem}" for path in sorted(files)]


def open_store(settings: Settings, sample: bool) -> Store:
    """Return the store of the user's data, or that of the sample.

    The two are separate, so that the sample's tables, state and history never meet the user's.
    """
    root, url = settings.home, settings.storage or str(settings.home)
    if sample:
        root, url = root / "sample", f"{url}/sample"
    return Store(root, url, settings.keep_days)


@dataclass(frozen=True)
class _Joined:
    pipelines: Mapping[str, Pipeline]
    graph: Graph
    broken: Mapping[str, Broken]
    views: Mapping[str, Table]


class Project:
    """A project's settings, pipelines and models. It reads the models' files, and runs their Python, once."""

    def __init__(self, setup: Setup, config: Path | None, shipped: Iterable[Pipeline]) -> None:
        self.setup, self.config, self.shipped = (
            setup,
            config,
            {pipeline.name: pipeline for pipeline in shipped},
        )
        self.settings, self.store, self.is_sample = setup.settings, setup.store, setup.is_sample
        self._has_dbt_failed = False
        self.is_entered = False
        """Whether a run holds its environment."""

    def in_environment(self, name: str) -> "Project":
        """Return the same project in another environment."""
        return _declare(self.settings, self.config, self.is_sample, name)

    def has_own_file(self, table: str) -> bool:
        """Return whether the user has a SQL file of this table's name, without reading any."""
        return any(self.settings.models.glob(f"{table.replace('.', '/**/')}.sql"))

    def follow_columns(self, names: Iterable[str]) -> None:
        """Resolve the models again if any of these tables is now stored with other columns than they saw."""
        state = self.graph.read()
        if any(state.snapshot(name).is_reshaped for name in names if name in self.graph.tables):
            for cached in ("_joined", "reads"):
                vars(self).pop(cached, None)

    def foresee_broken(self, tables: Mapping[str, Table]) -> Mapping[str, Broken]:
        """Return the models and audits that would be broken if these tables had these columns."""
        return self._models.list_broken(tables) if tables else self.broken

    def prepare(self) -> None:
        """Create the home if it is not there yet. Call this before writing anything."""
        create_home(self.settings.home)

    @cached_property
    def declared_tables(self) -> dict[str, Table]:
        """The tables that the pipelines write themselves."""
        return {table.name: table for pipeline in self.shipped.values() for table in list_tables(pipeline)}

    @cached_property
    def shipped_names(self) -> list[str]:
        """The names of the pipelines' own tables and models, which are known without reading any SQL."""
        return [*self.declared_tables, *(name for one in self.shipped.values() for name in _list_models(one))]

    @property
    def shipped_tables(self) -> dict[str, Table]:
        """The pipelines' own tables and models, by name."""
        return {name: table for name, table in self.graph.tables.items() if name in self.shipped_names}

    @cached_property
    def _own_files(self) -> ModelFiles:
        return find_models(self.settings, self.shipped.values())

    @cached_property
    def dbt(self) -> Compiled | None:
        """What was last compiled of the dbt project, if there is one."""
        return Compiled.load(self.store) if self.settings.dbt.project and not self.is_sample else None

    @cached_property
    def files(self) -> ModelFiles:
        """The models, sources and audits of the user, of the pipelines and of the dbt project."""
        if not self.dbt:
            return self._own_files
        return add_declarations(self._own_files, self.dbt, self.store, self.settings.dbt.schema_name)

    def is_outdated(self, name: str) -> bool:
        """Return whether dbt must compile something again before this table may be built."""
        return bool(self.dbt and self.dbt.is_outdated(name, self.graph.read(), self.views))

    def compile_dbt(self, early: bool = False) -> bool:
        """Have dbt compile what has changed, and resolve the project again. Return whether anything had.

        `early` looks only at the project's files, since the tables that its macros read are yet to be built.
        """
        if not (known := self.dbt) or self._has_dbt_failed:
            return False
        fingerprint = fingerprint_project(self.settings.dbt, self.settings.home)
        if known.fingerprint == fingerprint and (early or known.is_current(self.graph.read(), self.views)):
            return False
        from daylake.project.dbt.compiling import refresh

        def resolve(compiled: Compiled) -> tuple[LakeState, Mapping[str, Table]]:
            self.dbt = compiled
            for cached in ("files", "_models", "_joined", "reads"):
                vars(self).pop(cached, None)
            return self.graph.read(), self.views

        self.prepare()
        self._has_dbt_failed = bool(refresh(self.setup, fingerprint, resolve).error)
        return not self._has_dbt_failed

    @cached_property
    def _models(self) -> Models:
        return Models(self.setup, self.shipped, self.files)

    @cached_property
    def _joined(self) -> _Joined:
        pipelines, broken, views = self._models.join()
        pipelines = {name: self._add_computing(_spare_broken(one, broken)) for name, one in pipelines.items()}
        if self.store.base:
            pipelines = {name: replace(one, flow=None, fan_out=None) for name, one in pipelines.items()}
        tables = [table for pipeline in pipelines.values() for table in list_tables(pipeline)]
        graph = Graph.of(
            self.store,
            tables,
            (source for pipeline in pipelines.values() for source in pipeline.sources),
            {name: pipeline.days for name, pipeline in pipelines.items() if pipeline.days},
        )
        graph = replace(graph, find_broken_by=self._models.find_broken_by)
        exports = list_configured(self.setup, graph.tables, broken)
        require_own_targets([*(one for pipeline in pipelines.values() for one in pipeline.exports), *exports])
        pipelines = {name: self._add_exports(one, graph, exports) for name, one in pipelines.items()}
        return _Joined(pipelines, graph, broken, views)

    @property
    def pipelines(self) -> Mapping[str, Pipeline]:
        """The pipelines by name, including each schema of models."""
        return self._joined.pipelines

    @property
    def graph(self) -> Graph:
        """The graph of all stored tables and their sources."""
        return self._joined.graph

    @property
    def broken(self) -> Mapping[str, Broken]:
        """The models that cannot be built, by the name that each would have."""
        return self._joined.broken

    @property
    def views(self) -> Mapping[str, Table]:
        """The models that are not stored. The graph has none of them."""
        return self._joined.views

    @cached_property
    def reads(self) -> Mapping[str, Collection[str]]:
        """What each table, broken model and step of a flow reads. Tables come first, after their inputs."""
        found = {name: [source.table for source in table.inputs] for name, table in self.graph.tables.items()}
        for name, source in self.graph.sources.items():
            found[source.rejected.name].append(name)
        found |= {name: [] for pipeline in self.pipelines.values() for name in pipeline.step_names}
        known = found.keys() | self.broken.keys()
        return found | {name: known.intersection(one.reads) for name, one in self.broken.items()}

    def select(self, names: Iterable[str]) -> list[Pipeline]:
        """Return the named pipelines and schemas, or all of them if none is named."""
        wanted = set(names) or set(self.pipelines)
        for name in sorted(wanted - set(self.pipelines)):
            if any(plugin.name == name for plugin in find_plugins()):
                raise DaylakeError(f"No source is set for {name}. Set one, or use --sample for its sample.")
            raise DaylakeError(f"There is no pipeline {name!r}. Choose from: {', '.join(self.pipelines)}.")
        return [pipeline for name, pipeline in self.pipelines.items() if name in wanted]

    def starts_automated(self, pipeline: Pipeline) -> bool:
        """Return whether the pipeline's schedule and sensor start switched on."""
        return self.settings.automation == "on" or (self.settings.automation == "auto" and pipeline.is_free)

    def _add_computing(self, pipeline: Pipeline) -> Pipeline:
        """Hand the models that an export's destination computes over to it.

        A user's copy stays with the engine, as only the pipeline's own SQL is known to mean the same there.
        """
        own = f"{pipeline.models.parent.name}/{pipeline.models.name}" if pipeline.models else None
        tables = {table.name: table for table in pipeline.tables}
        for export in pipeline.exports:
            for table in [tables[name] for name in export.runs if name in tables]:
                is_own = table.model_file == f"{own}/{table.name.replace('.', '/')}.sql"
                if is_own and [source.table for source in table.inputs] == [export.table]:
                    compute = partial(compute_at_copy, self.store, export, tables[export.table], table)
                    tables[table.name] = replace(table, compute=compute)
        return replace(pipeline, tables=list(tables.values()))

    def _add_exports(self, pipeline: Pipeline, graph: Graph, configured: Iterable[Export]) -> Pipeline:
        """Return the pipeline with the exports that the shared settings ask for, besides its own."""
        exports = [
            *(one for one in pipeline.exports if one.table in graph.tables),
            *(one for one in configured if one.table.startswith(f"{pipeline.name}.")),
        ]
        if len({one.name for one in exports}) < len(exports):
            raise DaylakeError(f"{pipeline.name} has an export named warehouse already. Choose another name.")
        if self.settings.engine == "databricks":
            options = self.settings.databricks
            server = (
                f"{options.host} in place"
                if self.store.is_remote and options.use_storage
                else str(options.host)
            )
            exports += [
                Export(
                    table.name,
                    "catalog",
                    options.catalog_schema,
                    self._open_catalog,
                    server,
                    notes_owner=False,
                )
                for table in graph.list_built(pipeline.name)
            ]
        return replace(pipeline, exports=exports)

    def _open_catalog(self, table: Table) -> Destination:
        from daylake.services.databricks.catalog import ExternalTable, ManagedCopy

        options = self.settings.databricks
        kind = ExternalTable if self.store.is_remote and options.use_storage else ManagedCopy
        return kind(options, self.store, table, "sample_" if self.is_sample else "")
