"""Finding the models, sources and audits in the models folder."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from daylake.code import fingerprint_files
from daylake.errors import DaylakeError, QuotingError, explain_exception
from daylake.ingest.declarations import OwnSource
from daylake.project.models.decorator import PandasTable

AUDITS = "audits"
PACKAGE = "daylake_models"
MAX_FILE_BYTES = 1_000_000
_NAME = re.compile(r"[a-z][a-z0-9_]{0,99}")
_RESERVED = {"information_schema", "memory", "pg_catalog", "sample", "system", "temp"}


@dataclass(frozen=True)
class Broken:
    file: str
    cause: str
    audit: str | None = None
    """For an audit's file: its text, as far as it can be read."""
    reads: tuple[str, ...] = ()
    """The tables that it names, where those are known."""

    def __str__(self) -> str:
        return f"{self.file}: {self.cause.rstrip('.')}."


@dataclass(frozen=True)
class Model:
    file: str
    """As messages name it."""
    declared: str | PandasTable | OwnSource
    """Text is SQL."""
    code: str = ""
    """Stands for a Python file's code and that of its helpers."""


@dataclass
class ModelFiles:
    """Each by `schema.name`."""

    models: dict[str, Model] = field(default_factory=dict)
    audits: dict[str, Model] = field(default_factory=dict)
    broken: dict[str, Broken] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.models or self.audits or self.broken)


def _list_visible(folder: Path, pattern: str) -> list[Path]:
    depth = len(folder.parts)
    visible = (
        path for path in folder.glob(pattern) if all(part[0] not in "._#~" for part in path.parts[depth:])
    )
    return sorted(filter(Path.is_file, visible), key=lambda path: path.parts)


def list_model_files(folder: Path) -> list[Path]:
    """A Python file that does not mention daylake is a helper or someone else's, and is never run."""
    python = [path for path in _list_visible(folder, "*/*.py") if b"daylake" in path.read_bytes()]
    return [*_list_visible(folder, "**/*.[sS][qQ][lL]"), *python]


def find_models(folder: Path) -> ModelFiles:
    found = ModelFiles()
    for path in list_model_files(folder):
        parts = path.parts[len(folder.parts) :]
        file = "/".join([folder.name, *parts])
        schema = _make_name(parts[0] if len(parts) > 1 else folder.name)
        is_audit = len(parts) == 3 and parts[1] == AUDITS
        try:
            _check_place(folder, parts, is_audit)
            if path.stat().st_size > MAX_FILE_BYTES:
                raise DaylakeError(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
            for name, model in (
                _read_python(folder, path, file) if path.suffix == ".py" else _read_sql(path, file)
            ):
                _add(found, found.audits if is_audit else found.models, schema, name, model)
        except DaylakeError as error:
            name = f"{AUDITS}_{path.stem}" if is_audit else path.stem
            text = None
            if AUDITS in parts[:-1]:
                with path.open(encoding="utf-8", errors="replace") as content:
                    text = content.read(MAX_FILE_BYTES)
            found.broken[f"{schema}.{_make_name(name)}"] = Broken(file, str(error), text)
    return found


def _make_name(text: str) -> str:
    """A name that Dagster accepts, for what is broken because its own is none."""
    name = re.sub(r"[^a-z0-9_]", "_", text.lower())[:80]
    return name if _NAME.fullmatch(name) and name not in _RESERVED else f"misnamed_{name}"


def _check_place(folder: Path, parts: Sequence[str], is_audit: bool) -> None:
    if len(parts) != 2 and not is_audit:
        raise DaylakeError(
            f"a model belongs in {folder.name}/<schema>/, and an audit in {folder.name}/<schema>/{AUDITS}/"
        )
    check_name(parts[0])


def check_name(schema: str, table: str | None = None) -> None:
    """Raise unless a schema, and a table in it, may have these names."""
    if not _NAME.fullmatch(schema.lower()) or schema.lower() in _RESERVED:
        raise DaylakeError(f"{schema} cannot name a schema; use other letters, digits and underscores")
    if table is not None and not _NAME.fullmatch(table.lower()):
        raise DaylakeError(
            f"{table} cannot name a table; start with a letter, and use letters, digits and underscores"
        )


def _add(found: ModelFiles, kind: dict[str, Model], schema: str, name: str, model: Model) -> None:
    check_name(schema, name)
    if (other := kind.pop(full := f"{schema}.{name.lower()}", None)) is not None:
        if kind is found.audits:
            raise DaylakeError(f"{other.file} declares {full} too")
        found.broken[full] = Broken(model.file, f"{other.file} declares {full} too")
    else:
        kind[full] = model


def _read_sql(path: Path, file: str) -> Iterator[tuple[str, Model]]:
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        raise DaylakeError("it is not UTF-8 text") from None
    yield path.stem, Model(file, re.sub("\r\n?", "\n", text))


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
    """As a module of a package that lasts only for the call, so a changed helper is always read again."""
    package = module_from_spec(ModuleSpec(PACKAGE, None, is_package=True))
    package.__path__ = [str(folder)]
    module = module_from_spec(ModuleSpec(f"{PACKAGE}.{path.parent.name}.{path.stem}", None, origin=str(path)))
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
