"""A user's own source: a landed table with each row's place, and the table that is made from it."""

from dataclasses import replace

from daylake.ingest.declarations import FILE, LINE, FileSource, OwnSource, SqlSource
from daylake.ingest.listing import list_files
from daylake.ingest.sources import Reader, Source
from daylake.project.models.analyses import fingerprint_release
from daylake.project.models.files import Model
from daylake.project.pipelines import Setup
from daylake.settings.sections import resolve_path
from daylake.tables.declarations import Column, Input, Table, declare_rejected
from daylake.tables.sql import identifier


def name_landed(name: str) -> str:
    return name.replace(".", ".landed_")


def declare_own_rejected(schema: str, shipped: bool) -> Table:
    """A shipped pipeline's schema has a table `rejected` already."""
    table = declare_rejected(
        schema, Column("source", "string", "The table that the row was for.", required=True)
    )
    return replace(table, name=f"{schema}.own_rejected") if shipped else table


def declare_source(name: str, model: Model, declared: OwnSource, rejected: Table, setup: Setup) -> Source:
    landed = Table(
        name_landed(name),
        f"The rows of {name} as they were read, each with its place.",
        (),
        declared.day,
        files_by="month",
        model_file=model.file,
    )
    # A relative path starts beside the models folder.
    settings, folder = setup.settings, setup.settings.models.parent

    def open_reader() -> Reader:
        if isinstance(declared, SqlSource):
            from daylake.ingest.sql_source import SqlReader

            return SqlReader(name, declared, resolve_path(declared.url, folder))
        from daylake.ingest.file_source import FileReader
        from daylake.transform.engines import find_cluster

        assert isinstance(declared, FileSource)
        path = resolve_path(declared.path, folder)
        cluster = find_cluster(settings, setup.store, path)
        return FileReader(name, declared, path, settings.home, model.code, cluster)

    def repair() -> None:
        from daylake.ingest.personal import apply_personal

        apply_personal(setup.store, name, declared, landed, rejected, settings.memory_mb)

    def glance() -> object:
        assert isinstance(declared, FileSource)
        files = list_files(resolve_path(declared.path, folder), f"path of {name}", settings.home)
        stamps = [(file.name, file.stamp()) for file in files]
        return fingerprint_release(), replace(declared, parse=None), model.code, stamps

    if isinstance(declared, SqlSource):
        is_server = not declared.url.startswith("sqlite")
        return Source(landed, rejected, open_reader, "sql", hides_changes=is_server, repair=repair)
    return Source(landed, rejected, open_reader, repair=repair, glance=glance)


def declare_source_table(name: str, model: Model, declared: OwnSource, landed: Table) -> Table:
    columns = tuple(
        replace(column, required=column.name in (declared.day, *declared.key))
        for column in landed.columns
        if column.name not in (FILE, LINE)
    )
    selected = ", ".join(identifier(column.name) for column in columns) or "*"
    origin = (
        f"The rows of the files {declared.path}."
        if isinstance(declared, FileSource)
        else "The rows of a query."
    )
    return Table(
        name,
        declared.description or origin,
        columns,
        declared.day,
        declared.key,
        "month",
        f"select {selected} from {'.'.join(map(identifier, landed.name.split('.')))}",
        inputs=(Input(landed.name, proved=True) if declared.day else Input.whole(landed.name),),
        model_file=model.file,
        timezone="UTC" if declared.day else None,
        lineage={column.name: ((landed.name, column.name),) for column in columns},
    )
