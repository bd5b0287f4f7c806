"""The command that writes a source for some files."""

import json
import keyword
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from daylake.cli.options import Config
from daylake.errors import DaylakeError

if TYPE_CHECKING:
    from daylake.ingest.suggesting import Suggestion

DEFAULT_SCHEMA = "raw"


def add(
    context: typer.Context,
    path: Annotated[str, typer.Argument(help="A file, a folder or a glob in quotes, here or in a bucket.")],
    name: Annotated[
        str | None, typer.Option(metavar="SCHEMA.TABLE", help="Else it is named after the path, in raw.")
    ] = None,
    config: Config = None,
) -> None:
    """Write a source for these files, with suggested types, day and key for you to correct."""
    from daylake.ingest.listing import SourceFile
    from daylake.ingest.suggesting import suggest_source
    from daylake.project.loading import load_project
    from daylake.project.models.files import check_name, find_models
    from daylake.storage.folders import is_remote

    project = load_project(config or context.obj, sample=False)
    settings, folder = project.settings, project.config.parent if project.config else Path.cwd()
    schema, _, table = (name := (name or f"{DEFAULT_SCHEMA}.{_name_table(path)}").lower()).partition(".")
    if not table or keyword.iskeyword(table) or table == "daylake":
        raise DaylakeError(f"{name} cannot name a source. Give a name such as --name shop.orders.")
    check_name(schema, table)
    target, found = settings.models / schema / f"{table}.py", find_models(settings)
    if os.path.lexists(target) or found.declares(name) or name in project.shipped_names:
        raise DaylakeError(f"{name} or its file exists already. Give another name with --name.")
    if not is_remote(path):
        path = str(Path(path).expanduser().absolute())
    if not (files := SourceFile.find_all(path, "PATH", settings.home)):
        raise DaylakeError(f"No file matches {path}.")
    if not is_remote(path) and Path(path).is_relative_to(folder):
        path = Path(path).relative_to(folder).as_posix()
    text = _write_source(table, path, suggest_source(files, table))
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"{text}\nWrote {target}. Correct what is wrong, then use `daylake run {name}`.")


def _name_table(path: str) -> str:
    """Return the last part of the path that is no pattern, without its extensions."""
    parts = [part for part in Path(path).resolve().parts if not re.search(r"[*?]", part)]
    name = "_".join(re.findall(r"[a-z0-9]+", parts[-1].lstrip(".").partition(".")[0].lower()))[:80]
    is_usable = name[:1].isalpha() and not keyword.iskeyword(name) and name != "daylake"
    return name if is_usable else f"files_{name}".rstrip("_")


def _write_source(table: str, path: str, found: "Suggestion") -> str:
    lines = [f"{_quote(path)},"]
    if found.day:
        lines.append(f"day={_quote(found.day)},")
    if found.key:
        lines.append(f"key=[{_quote(found.key)}],  # Rows that share a key count as versions of one row.")
    if found.types:
        lines += ["types={", *(f"    {_quote(n)}: {_quote(kind)}," for n, kind in found.types.items()), "},"]
    if found.doubts:
        lines.append(f"# Left as text: {', '.join(map(_quote, found.doubts))}.")
        lines.append("# Some values there are wrong, or need date_order or decimal_mark.")
    arguments = "".join(f"    {line}\n" for line in lines)
    return f"import daylake\n\n{table} = daylake.file_source(\n{arguments})\n"


def _quote(text: str) -> str:
    """Return a Python literal on one line, whatever the text holds."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
