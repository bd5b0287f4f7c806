"""Joining the models to the landed tables, inputs first. A broken one takes only its readers down."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from daylake.errors import DaylakeError
from daylake.ingest.declarations import OwnSource
from daylake.ingest.sources import Source
from daylake.project.models import sources
from daylake.project.models.analyses import Analyses
from daylake.project.models.audits import (
    AuditFile,
    declare_audit,
    find_audited_table,
    hold_back,
    yield_check_names,
)
from daylake.project.models.decorator import PandasTable
from daylake.project.models.files import AUDITS, Broken, Model, ModelFiles
from daylake.project.models.header_checks import add_header_checks
from daylake.project.models.importing import Importer
from daylake.project.models.pandas_tables import PandasModel
from daylake.project.models.source_tables import HISTORY, declare_history, declare_source_table
from daylake.project.models.views import see_through
from daylake.project.pipelines import Pipeline, Setup, list_tables
from daylake.storage.snapshots import open_snapshot
from daylake.tables.audits import list_audits
from daylake.tables.declarations import Input, Table, choose_timezone, schema_of
from daylake.tables.headers import may_be_view


class Models:
    """A project's models. Resolving them again analyses only those whose inputs have changed."""

    def __init__(self, setup: Setup, shipped: Mapping[str, Pipeline], files: ModelFiles) -> None:
        self.setup, self.shipped, self.files = setup, shipped, files
        self._analyses, self._lock = Analyses(setup), threading.Lock()
        self._reads: Mapping[str, set[str]] = {}

    def join(self) -> tuple[dict[str, Pipeline], dict[str, Broken], dict[str, Table]]:
        """Return the pipelines with the models in them, what is broken, and the views."""
        resolver, setup, pipelines = self._resolve(), self.setup, dict(self.shipped)
        self._reads = resolver.reads
        schemas: dict[str, list[Table]] = {schema_of(name): [] for name in resolver.broken | resolver.tables}
        checks = [check.name for pipeline in pipelines.values() for check in pipeline.checks]
        for table in resolver.tables.values():
            if not table.is_view:
                schemas[table.schema].append(yield_check_names(table, checks))
        for name, tables in sorted(schemas.items()):
            own = [source for source in resolver.sources.values() if source.table.schema == name]
            last = next((table.name for table in reversed(tables) if table.is_built), None)
            description = f"Builds the models in {setup.settings.models.name}/{name}."
            new = Pipeline(name, f"{name}_models", description, setup.is_free, result=last)
            found = pipelines.get(name, new)
            pipelines[name] = replace(found, tables=tables, sources=[*own, *found.sources])
        return pipelines, resolver.broken, {name: one for name, one in resolver.tables.items() if one.is_view}

    def list_broken(self, assumed: Mapping[str, Table]) -> dict[str, Broken]:
        """Return all that would be broken if these tables had these columns."""
        return self._resolve(None, lambda table: assumed.get(table.name)).broken

    def find_broken_by(self, new: Table) -> list[str]:
        """Return why each built model that works today would break under these new columns."""
        store, below = self.setup.store, {new.name}
        if not store.has_table(new.name):
            return []
        while more := {name for name, read in self._reads.items() if read & below} - below:
            below |= more
        after = self._resolve(sorted(below), lambda table: new if table.name == new.name else None)
        folder = self.setup.settings.models.parent
        files = {name: folder / after.broken[name].file for name in sorted(below & after.broken.keys())}
        if not (suspects := [name for name in files if store.has_table(name) or may_be_view(files[name])]):
            return []
        before = self._resolve(suspects, partial(_find_stored, self.setup))
        return [str(after.broken[name]) for name in suspects if name not in before.broken]

    def _resolve(
        self, names: Iterable[str] | None = None, assume: Callable[[Table], Table | None] = lambda table: None
    ) -> "_Resolver":
        """Resolve these models, or all. Where `assume` gives a table, readers see its columns instead."""
        with self._lock, self._analyses:
            resolver = _Resolver(self.setup, self.shipped, self.files, self._analyses, assume)
            if names is None:
                resolver.resolve_all()
            for name in names or ():
                resolver.resolve(name)
        return resolver


def _find_stored(setup: Setup, table: Table) -> Table | None:
    snapshot = open_snapshot(setup.store, table)
    return snapshot.stored if snapshot.ledger.declared else None


class _Resolver:
    def __init__(
        self,
        setup: Setup,
        shipped: Mapping[str, Pipeline],
        files: ModelFiles,
        analyses: Analyses,
        assume: Callable[[Table], Table | None],
    ) -> None:
        self.setup, self.shipped, self.analyses, self.assume = setup, shipped, analyses, assume
        self.reads: dict[str, set[str]] = {}
        """The tables that each one names, even if it is broken."""
        self.declared = {
            table.name: table for pipeline in shipped.values() for table in list_tables(pipeline)
        }
        self.files, self.models, self.broken = files, dict(files.models), dict(files.broken)
        self._closing = {one.result for one in shipped.values() if one.fan_out}
        self._histories: set[str] = set()
        self.tables: dict[str, Table] = {}
        self.sources: dict[str, Source] = {}
        self._audits: dict[str, dict[str, AuditFile]] = {}
        self._path: list[str] = []
        self._importer = Importer(analyses, self._read, self._is_built)
        for name, model in files.models.items():
            with self._blame(name, model.file):
                self._admit(name, model)
        for name, model in files.audits.items():
            with self._blame(_name_audit(name), model.file, sql := str(model.declared)):
                known = model.imported
                audit = AuditFile(model.file, sql, [] if known else analyses.list_reads(model.file, sql))
                audited = known.audited if known else find_audited_table(name, audit)
                self._audits.setdefault(audited, {})[name] = audit

    @contextmanager
    def _blame(self, name: str, file: str, audit: str | None = None) -> Iterator[None]:
        try:
            yield
        except DaylakeError as error:
            self.models.pop(name, None)
            broken = Broken(file, str(error), audit, tuple(sorted(self.reads.get(name, ()))))
            # A shipped table keeps its name, even if a file claims it.
            self.broken[f"{name}_model" if name in self.declared else name] = broken

    def _admit(self, name: str, model: Model) -> None:
        schema = schema_of(name)
        if name in self.declared:
            raise DaylakeError(f"{name} is one of daylake's own tables; choose another name")
        closes = name in self._closing and isinstance(model.declared, str)
        if (pipeline := self.shipped.get(schema)) and (pipeline.flow or pipeline.fan_out) and not closes:
            raise DaylakeError(f"the schema {schema} takes no models; move the file to another folder")
        if isinstance(model.declared, OwnSource):
            if self.setup.is_sample and not (pipeline and name.partition(".")[2] in pipeline.own_sources):
                raise DaylakeError("the sample has none of your own sources")
            if (landed := sources.name_landed(name)) in self.declared or landed in self.models:
                raise DaylakeError(f"its rows would land in {landed}, which exists; choose another name")
            if model.declared.history:
                if (history := name + HISTORY) in self.declared or history in self.models:
                    raise DaylakeError(f"its history would be {history}, which exists; choose another name")
                self.models[history] = model
                self._histories.add(history)
            rejected = sources.declare_own_rejected(schema, bool(pipeline and pipeline.sources))
            source = sources.declare_source(name, model, model.declared, rejected, self.setup, self.files)
            self.sources[landed] = source
            stored = _find_stored(self.setup, source.table)
            columns = model.declared.mark_personal(stored.columns if stored else ())
            self.declared[landed] = replace(source.table, columns=columns)
            self.declared[rejected.name] = rejected

    def resolve_all(self) -> None:
        for name in [*self.declared, *self.models]:
            self.resolve(name)
        for table, audits in self._audits.items():
            for name, audit in audits.items():
                if table not in self.broken:
                    with self._blame(_name_audit(name), audit.file, audit.sql):
                        self._read([table])
                        # These may read a view of their own table, so they come once all tables are known.
                        if (model := self.files.audits[name]).imported:
                            self.tables[table] = self._importer.add_audit(self.tables[table], model)
        for name, broken in self.broken.items():
            if broken.audit is not None:
                self.tables |= {held.name: held for held in hold_back(name, broken, self.tables)}

    def resolve(self, name: str) -> None:
        if name in self.tables or name in self.broken or not (name in self.declared or name in self.models):
            return
        self._path.append(name)
        if name in self.declared:
            self._read([source.table for source in self.declared[name].inputs])
            self.tables[name] = self._add_audits(self.declared[name])
        else:
            with self._blame(name, self.models[name].file):
                self.tables[name] = self._add_audits(self._declare(name, self.models[name]))
        self._path.pop()

    def _declare(self, name: str, model: Model) -> Table:
        declared = model.declared
        if isinstance(declared, OwnSource):
            is_history = name in self._histories
            source = name.removesuffix(HISTORY) if is_history else name
            (landed,) = self._read([sources.name_landed(source)]).values()
            return (declare_history if is_history else declare_source_table)(name, model, declared, landed)
        if isinstance(declared, Table):
            return declared
        if model.imported:
            return self._importer.declare(name, model)
        if isinstance(declared, PandasTable):
            inputs = self._read([source.table for source in declared.inputs.values()])
            inputs = {name: table.without_code for name, table in inputs.items()}
            zone = self._choose_zone(name, inputs)
            pandas = PandasModel(name, model, declared, inputs, self.setup.settings.memory_mb, zone)
            return pandas.declare_as_stored(_find_stored(self.setup, Table(name, "", ())))
        named = self._read(self.analyses.list_reads(model.file, declared))
        zone = self._choose_zone(name, named)
        sql, stored = see_through(declared, named, zone, self.analyses, self._read)
        table = self.analyses.declare_model(name, model.file, sql, stored, zone)
        through = tuple(one.name for one in named.values() if one.is_view)
        table = replace(table, through=through, closes_days=name in self._closing)
        exported = (one.lower() for export in self.setup.settings.exports.values() for one in export.tables)
        if table.is_view and name in exported:
            raise DaylakeError("a view cannot be exported; make it a table, or take it out of `exports`")
        return add_header_checks(table, declared, self.analyses, self._read)

    def _is_built(self, table: Table) -> bool:
        names = [source.table for source in table.inputs] if table.is_view else [table.name]
        return all(name in self.declared or self.setup.store.has_table(name) for name in names)

    def _choose_zone(self, name: str, inputs: Mapping[str, Table]) -> str | None:
        schema = schema_of(name)
        pipeline = self.shipped.get(schema)
        options = pipeline.days.options if pipeline and pipeline.days else None
        own = self.setup.settings.schemas.get(schema) or options
        return choose_timezone(inputs.values(), own.timezone if own else "UTC")

    def _read(self, names: list[str]) -> dict[str, Table]:
        """Resolve these tables, and return them by name with the columns that they have."""
        found = {}
        self.reads.setdefault(self._path[-1] if self._path else "", set()).update(names)
        for name in names:
            if name in self._path:
                raise DaylakeError(
                    f"it reads itself: {' reads '.join([*self._path[self._path.index(name) :], name])}"
                )
            self.resolve(name)
            if name not in self.tables:
                raise DaylakeError(self._explain_absent(name))
            table = self.tables[name]
            found[name] = table.locate()[0].table if table.locate else self.assume(table) or table
        return found

    def _explain_absent(self, name: str) -> str:
        schema = schema_of(name)
        files = [
            one.file
            for other, one in self.broken.items()
            if other.startswith(f"{schema}.") and one.file.endswith(".py")
        ]
        if name in self.broken or files:
            file = self.broken[name].file if name in self.broken else files[0]
            return f"it reads {name}, and {file} is broken"
        if schema in type(self.setup.settings).model_fields and schema not in self.shipped:
            return f"it reads {name}, but no source is set for {schema}"
        close = get_close_matches(name, [*self.declared, *self.models], n=1)
        return f"it reads {name}, which does not exist" + (f"; did you mean {close[0]}?" if close else "")

    def _add_audits(self, table: Table) -> Table:
        for name, file in self._audits.get(table.name, {}).items():
            if self.files.audits[name].imported:
                continue
            with self._blame(_name_audit(name), file.file, file.sql):
                if not table.is_built or table.is_view:
                    raise DaylakeError(f"{table.name} is not built by daylake; audit a model that reads it")
                named = self._read([other for other in file.reads if other != table.name])
                sql, others = see_through(file.sql, named, table.timezone, self.analyses, self._read)
                read = {table.name: table, **others}
                is_known = all(one.columns for one in read.values())
                columns = self.analyses.describe_audit(file.file, sql, read) if is_known else []
                audit = declare_audit(AuditFile(file.file, sql, list(others)), table, columns, self.analyses)
                if any(other.name == audit.name for other in list_audits(table)):
                    raise DaylakeError(f"{table.name} has an audit {audit.name} already; rename the file")
                unread = others.keys() - {source.table for source in table.inputs}
                inputs = (*table.inputs, *map(Input.whole, sorted(unread)))
                table = replace(table, audits=(*table.audits, audit), inputs=inputs)
        return table


def _name_audit(name: str) -> str:
    return name.replace(".", f".{AUDITS}_")
