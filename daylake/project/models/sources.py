"""A user's own source, with the landed table that has each row's place."""

from dataclasses import replace

from daylake.ingest.declarations import FileSource, FunctionSource, OwnSource, SqlSource
from daylake.ingest.listing import SourceFile
from daylake.ingest.sources import Reader, Source
from daylake.project.models.analyses import fingerprint_release
from daylake.project.models.files import Model, ModelFiles
from daylake.project.pipelines import Setup
from daylake.settings.sections import resolve_path
from daylake.tables.declarations import Column, Table
from daylake.tables.sql import literal


def name_landed(name: str) -> str:
    """Return the name of a source's landed table: `shop.orders` lands in `shop.landed_orders`."""
    return name.replace(".", ".landed_")


def declare_own_rejected(schema: str, shipped: bool) -> Table:
    """Return the table of the rows that a schema's own sources have rejected.

    A shipped pipeline's schema has a table `rejected` already, so there it is called `own_rejected`.
    """
    table = Table.of_rejects(
        schema, Column("source", "string", "The table that the row was for.", required=True)
    )
    return replace(table, name=f"{schema}.own_rejected") if shipped else table


def declare_source(
    name: str, model: Model, declared: OwnSource, rejected: Table, setup: Setup, files: ModelFiles
) -> Source:
    """Return the source that lands the rows. Its columns are known only once it has been read."""
    description = f"The rows of {name} as they were read, each with its place."
    landed = Table(name_landed(name), description, (), declared.day, files_by="month")
    # A relative path starts beside the models folder.
    settings, store, folder = setup.settings, setup.store, setup.settings.models.parent

    def open_reader() -> Reader:
        if isinstance(declared, SqlSource):
            from daylake.ingest.database_feed import DatabaseReader

            return DatabaseReader(name, replace(declared, url=resolve_path(declared.url, folder)), model.code)
        if isinstance(declared, FunctionSource):
            from daylake.ingest.function_reader import FunctionReader

            return FunctionReader(name, declared, model.code)
        from daylake.ingest.file_reader import FileReader

        assert isinstance(declared, FileSource)
        cluster = setup.find_cluster(resolve_path(declared.path, folder))
        return FileReader(name, declared, folder, settings.home, model.code, cluster)

    def list_stamps() -> list[str]:
        if not isinstance(declared, FileSource):
            return []
        found = SourceFile.find_all(resolve_path(declared.path, folder), f"path of {name}", settings.home)
        return [f"{file.name} {file.stamp()}" for file in found]

    def repair() -> None:
        from daylake.ingest.personal import apply_personal
        from daylake.ingest.renaming import adopt_rows, find_former

        if declared.origin and not store.has_table(landed.name):
            owned = {name_landed(other) for other in [*files.models, *files.broken]}
            if former := find_former(store, declared.origin, set(list_stamps()), owned):
                # A file that is broken may still declare the former source.
                is_sure = not any(one.file.endswith(".py") for one in files.broken.values())
                adopt_rows(former, landed, rejected, settings.memory_mb, deletes=is_sure)
        apply_personal(store, name, declared, landed, rejected, settings.memory_mb)

    def erase(person: str) -> int:
        from daylake.ingest.erasing import erase_versions

        return erase_versions(store, declared, landed, person, settings.memory_mb)

    source = Source(landed, rejected, open_reader, repair=repair, owns=f"source = {literal(name)}")
    source = replace(source, erase=erase if declared.personal else None)
    if isinstance(declared, FileSource):
        rules = fingerprint_release(), replace(declared, parse=None), model.code
        return replace(source, glance=lambda: (rules, list_stamps()))
    if isinstance(declared, SqlSource):
        return replace(
            source, kind="sql", hides_changes=bool(declared.cursor) or "sqlite" not in declared.url[:6]
        )
    return replace(source, kind="python", hides_changes=True)
