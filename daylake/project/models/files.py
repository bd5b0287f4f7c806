"""Finding the models, sources and audits in the models folder."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from daylake.code import fingerprint_files
from daylake.errors import DaylakeError, QuotingError, explain_exception
from daylake.ingest.declarations import OwnSource
from daylake.project.models.decorator import PandasTable
from daylake.project.models.expanding import Expander
from daylake.project.models.texts import MAX_FILE_BYTES, list_visible, read_text
from daylake.project.pipelines import Pipeline
from daylake.settings import Settings
from daylake.settings.variables import list_variables
from daylake.tables.declarations import Table

AUDITS, TESTS, MACROS = "audits", "tests", "macros"
PACKAGE = "daylake_models"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,99}")
_STEPS = {"staged", "published", "carried", "computed", "given", "doubtful"}
_RESERVED = {"information_schema", "memory", "pg_catalog", "sample", "system", "temp"}


@dataclass(frozen=True)
class Broken:
    """A model or audit that cannot be used, with its file and the cause."""

    file: str
    cause: str
    audit: str | None = None
    """For an audit's file: its text, as far as it can be read."""
    reads: tuple[str, ...] = ()
    """The tables that it names, where those are known."""

    def __str__(self) -> str:
        return f"{self.file}: {self.cause.rstrip('.')}."


@dataclass(frozen=True)
class Imported:
    """What another tool says of a model or an audit that it has compiled."""

    parents: tuple[str, ...]
    """The tables that it refers to."""
    looked_at: tuple[str, ...]
    """Those whose rows decided its SQL. They are inputs too."""
    error: str
    description: str
    notes: Mapping[str, str]
    """The descriptions of its columns."""
    is_daily: bool
    """Whether the date decided its SQL."""
    audited: str
    has_sql: bool = True


@dataclass(frozen=True)
class Model:
    """A model, source or audit as its file declares it."""

    file: str
    """As messages name it."""
    declared: str | PandasTable | OwnSource | Table
    """Text is SQL."""
    code: str = ""
    """Stands for a Python file's code and that of its helpers."""
    imported: Imported | None = None


@dataclass
class ModelFiles:
    """The models, audits and broken files that were found, each by `schema.name`."""

    models: dict[str, Model] = field(default_factory=dict)
    audits: dict[str, Model] = field(default_factory=dict)
    broken: dict[str, Broken] = field(default_factory=dict)

    def declares(self, name: str) -> bool:
        """Return whether a file has this table's name, even if it is broken."""
        return name in self.models or name in self.broken


def list_model_files(folder: Path) -> list[Path]:
    """Return the SQL and Python files in the models folder that may declare something.

    A Python file that does not mention daylake is a helper or someone else's, and is not listed.
    """
    python = [
        path
        for path in list_visible(folder, "*/**/*.py")
        if not _find_role(path.relative_to(folder).parts) and b"daylake" in path.read_bytes()
    ]
    return [*list_visible(folder, "**/*.[sS][qQ][lL]"), *python]


def _find_role(parts: Sequence[str]) -> str | None:
    """Return `audits` or `tests` for a file in such a folder. A schema's other folders only sort files."""
    return next((part for part in map(str.lower, parts[1:-1]) if part in (AUDITS, TESTS)), None)


def find_models(settings: Settings, pipelines: Collection[Pipeline] = ()) -> ModelFiles:
    """Read the models folder and those of the pipelines, whose files give way to the user's of the same name.

    The SQL that is returned has its variables and macros expanded.
    """
    found, folders = _read_folder(settings.models, settings.models.name), [settings.models]
    for pipeline in pipelines:
        own = ModelFiles()
        if folder := pipeline.models:
            own = _read_folder(folder, f"{folder.parent.name}/{folder.name}")
            folders.append(folder)
        for name, source in pipeline.own_sources.items():
            own.models[f"{pipeline.name}.{name}"] = Model(f"the pipeline {pipeline.name}", source)
        found.models |= {name: one for name, one in own.models.items() if not found.declares(name)}
        found.audits, found.broken = own.audits | found.audits, own.broken | found.broken
    _expand(found, settings, pipelines, Expander([folder.parent / MACROS for folder in folders]))
    return found


def _read_folder(folder: Path, label: str) -> ModelFiles:
    found = ModelFiles()
    depths: dict[str, int] = {}
    # A file must not take the name of a better one: one that is well named, or nearer to its schema's folder.
    for path in sorted(list_model_files(folder), key=lambda one: (_is_misnamed(one.stem), len(one.parts))):
        parts = path.parts[len(folder.parts) :]
        file = "/".join([label, *parts])
        schema = make_name(parts[0] if len(parts) > 1 else folder.name)
        role = _find_role(parts)
        try:
            if len(parts) < 2 or role == TESTS:
                place = f"{folder.name}/<schema>/"
                raise DaylakeError(f"a model belongs in {place}, and an audit in {place}{AUDITS}/")
            check_name(parts[0])
            if path.stat().st_size > MAX_FILE_BYTES:
                raise DaylakeError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
            is_python = path.suffix == ".py"
            for name, model in (
                _read_python(folder, path, file) if is_python else [(path.stem, Model(file, read_text(path)))]
            ):
                # Audits of several tables may share a name, in a folder for each table.
                if role and parts[-2].lower() != AUDITS:
                    check_name(schema, name)
                    name = make_name(f"{parts[-2]}_{name}")
                full = f"{schema}.{name.lower()}"
                if not role and full in found.models and depths[full] < len(parts):
                    raise DaylakeError(
                        f"{found.models[full].file} declares {full} too, and is the one in use"
                    )
                if not role:
                    depths.setdefault(full, len(parts))
                _add(found, found.audits if role else found.models, schema, name, model)
        except DaylakeError as error:
            text = None
            if role == AUDITS or parts[0] == AUDITS:
                with path.open(encoding="utf-8", errors="replace") as content:
                    text = content.read(MAX_FILE_BYTES)
            is_deeper = depths.get(f"{schema}.{path.stem.lower()}", len(parts)) < len(parts)
            broken = Broken(file, str(error), text)
            _add_broken(found, schema, role, path.stem, broken, is_deeper or _is_misnamed(path.stem))
    return found


def _expand(
    found: ModelFiles, settings: Settings, pipelines: Collection[Pipeline], expander: Expander
) -> None:
    """Expand the variables and macros in all SQL, and record the files where that fails as broken.

    A pipeline's variables reach every schema, so that a copy of its model works anywhere.
    """
    shared = {name: value for pipeline in pipelines for name, value in pipeline.variables.items()}
    own = {pipeline.name: pipeline.variables for pipeline in pipelines}
    for kind, role in ((found.models, None), (found.audits, AUDITS)):
        for name, model in list(kind.items()):
            if isinstance(sql := model.declared, str) and ("$" in sql or "{" in sql):
                schema, _, short = name.partition(".")
                values = {**shared, **list_variables(settings, schema), **own.get(schema, {})}
                try:
                    kind[name] = replace(model, declared=expander.expand(sql, values, has_header=not role))
                except DaylakeError as error:
                    del kind[name]
                    _add_broken(found, schema, role, short, Broken(model.file, str(error), role and sql))


def _add_broken(
    found: ModelFiles, schema: str, role: str | None, stem: str, broken: Broken, is_spare: bool = False
) -> None:
    """Record a broken file under its name. A spare file leaves that name to the model that has it."""
    name = f"{schema}.{make_name(f'{role}_{stem}' if role else stem)}"
    # Each broken audit holds back its own table, so none may take the place of another of its name.
    while role and (name in found.broken or name.replace(f".{AUDITS}_", ".", 1) in found.audits):
        name += "_"
    while is_spare and found.declares(name):
        name += "_"
    found.broken[name] = broken


def _is_misnamed(stem: str) -> bool:
    return make_name(stem) != stem.lower()


def make_name(text: str) -> str:
    """Return a name that Dagster accepts, for something whose own name may not be a valid one."""
    name = re.sub(r"[^a-z0-9_]", "_", text.lower())[:80]
    return name if _NAME.fullmatch(name) and name not in _RESERVED else f"misnamed_{name}"


def check_name(schema: str, table: str | None = None) -> None:
    """Raise unless a schema, and a table in it, may have these names."""
    if not _NAME.fullmatch(schema.lower()) or schema.lower() in _RESERVED:
        raise DaylakeError(f"{schema} cannot name a schema; use other letters, digits and underscores")
    if schema.lower() == "main" and (table or "").lower() in _STEPS:
        raise DaylakeError(f"daylake's own SQL uses the name {table}; choose another, or another schema")
    if table is not None and not _NAME.fullmatch(table.lower()):
        raise DaylakeError(
            f"{table} cannot name a table; start with a letter, and use letters, digits and underscores"
        )


def _add(found: ModelFiles, kind: dict[str, Model], schema: str, name: str, model: Model) -> None:
    check_name(schema, name)
    other: Model | Broken | None = kind.get(full := f"{schema}.{name.lower()}")
    if other and kind is found.audits:
        raise DaylakeError(f"{other.file} declares {full} too")
    # What a broken Python file declares is not known.
    if kind is found.models and full in found.broken and not found.broken[full].file.endswith(".py"):
        other = found.broken[full]
    if other:
        kind.pop(full, None)
        found.broken[full] = Broken(model.file, f"{other.file} declares {full} too")
    else:
        kind[full] = model


def _read_python(folder: Path, path: Path, file: str) -> Iterator[tuple[str, Model]]:
    try:
        names, code = _run_python(folder, path)
    except (Exception, SystemExit) as error:
        raise QuotingError(*explain_exception(error, path)) from error
    for name, value in names.items():
        is_own = not isinstance(value, PandasTable) or value.function.__module__ == names["__name__"]
        if isinstance(value, PandasTable | OwnSource) and is_own and not name.startswith("_"):
            yield name, Model(file, value, code)


def _run_python(folder: Path, path: Path) -> tuple[dict[str, Any], str]:
    """Run a Python file, and return its global names and a fingerprint of its code and its helpers'.

    It runs as a module of a package that lasts only for the call, so a changed helper is always read again.
    """
    package = module_from_spec(ModuleSpec(PACKAGE, None, is_package=True))
    package.__path__ = [str(folder)]
    dotted = ".".join([PACKAGE, *path.relative_to(folder).with_suffix("").parts])
    module = module_from_spec(ModuleSpec(dotted, None, origin=str(path)))
    module.__file__ = str(path)
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.modules.update({PACKAGE: package, module.__name__: module})
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.dont_write_bytecode = writes_bytecode
        loaded = [sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == PACKAGE]
    files = [Path(file) for one in loaded if (file := getattr(one, "__file__", None))]
    # The project's own folders on the path, such as `src`. An environment inside it is not one of them.
    searched = [Path(entry).absolute() for entry in sys.path if not entry.startswith(sys.prefix)]
    roots = [entry for entry in searched if entry.is_relative_to(folder.parent)]
    return vars(module), fingerprint_files(files, [folder.parent, *roots])
