"""The local crawler, and the catalog entry that it keeps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from daylake.errors import DaylakeError
from daylake.ingest.hive.output import Manifest, Output
from daylake.tables.types import is_nested


@dataclass(frozen=True)
class Crawled:
    """What the footer of one file says."""

    rows: int
    schema: int
    """Its index among the catalog's."""


@dataclass(frozen=True)
class Catalog:
    """What a crawl has found in a folder of Hive-partitioned Parquet: its files, columns and keys."""

    KIND: ClassVar[str] = "glue_catalog"
    location: str = ""
    revision: int | None = None
    """That of the manifest when the output was crawled."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """The partition keys, with their types."""
    schemas: Sequence[Mapping[str, str]] = ()
    files: Mapping[str, Crawled] = field(default_factory=dict)
    names_all_types: bool = False
    """False in a catalog from a release that took nested and binary columns for text."""

    @property
    def columns(self) -> dict[str, str]:
        """Every file's columns, under their first spelling."""
        found: dict[str, tuple[str, str]] = {}
        for index in sorted({file.schema for file in self.files.values()}):
            for name, kind in self.schemas[index].items():
                first, known = found.setdefault(name.lower(), (name, kind))
                if is_nested(kind) and known.partition("<")[0] == kind.partition("<")[0]:
                    # Structs gain fields over time, and the fullest reads the others too.
                    found[name.lower()] = (first, max(known, kind, key=len))
                elif known != kind:
                    raise DaylakeError(
                        f"The column {first} is {known} in some files of "
                        f"{self.location}, and {kind} in others."
                    )
        return dict(found.values())

    @property
    def partitions(self) -> dict[str, list[str]]:
        """The files in each partition's folder."""
        found: dict[str, list[str]] = {}
        for name in sorted(self.files):
            folder, _, file = name.rpartition("/")
            found.setdefault(folder, []).append(file)
        return found

    @property
    def rows(self) -> int:
        """The number of rows in all the files."""
        return sum(file.rows for file in self.files.values())

    def read_keys(self, folder: str) -> dict[str, str]:
        """Return the keys in the name of a partition's folder, with their values as Hive spells them."""
        from daylake.ingest.formats.typed import NO_VALUE, read_folders

        return {key: value or NO_VALUE for key, value in read_folders(f"{folder}/").items()}

    def list_folders(self) -> dict[tuple[str, ...], str]:
        """Return each folder by its values. Earlier releases wrote times with an offset, which Hive lacks."""
        written = {tuple(self.read_keys(one).values()): one for one in self.partitions if self.keys}
        found = {}
        for values, folder in written.items():
            plain = tuple(
                value.removesuffix("+00:00") if kind == "timestamp" else value
                for value, kind in zip(values, self.keys.values(), strict=False)
            )
            # A partition has one location, so two folders for one time must keep two spellings.
            found[values if plain in written else plain] = folder
        return found


def crawl(output: Output, manifest: Manifest, before: Catalog, names: Iterable[str] | None = None) -> Catalog:
    """Read the footers of the files that are new since `before`: all in the output, or `names`."""
    import pyarrow.parquet

    from daylake.ingest.hive.columns import type_name

    schemas, files = list(before.schemas), {}
    # The converter writes no nested or binary column, so only another job's files are read again.
    known = before.files if before.names_all_types or manifest.entries else {}
    if names is None:
        names = (path[len(output.table) + 1 :] for path in output.folder.scan(output.table))
    for name in sorted(names):
        if name in known:
            files[name] = known[name]
        elif name.endswith(".parquet") and not any(
            part[0] in "._" and "=" not in part for part in name.split("/")
        ):
            with output.folder.open(f"{output.table}/{name}") as stream:
                footer = pyarrow.parquet.ParquetFile(stream)
                schema = {column.name: type_name(column.type) for column in footer.schema_arrow}
                if schema not in schemas:
                    schemas.append(schema)
                files[name] = Crawled(footer.metadata.num_rows, schemas.index(schema))
    named = before.read_keys(next(iter(files), "").rpartition("/")[0])
    keys = {key: manifest.types.get(key, "string") for key in named}
    return Catalog(output.url, manifest.revision, keys, schemas, files, names_all_types=True)


def describe_changes(before: Catalog, after: Catalog) -> dict[str, str | int]:
    """Return how the columns and partitions have changed, for the UI."""
    old, new, old_columns, new_columns = before.partitions, after.partitions, before.columns, after.columns
    changed = [f"{name} {kind}" for name, kind in new_columns.items() if old_columns.get(name) != kind]
    return {
        "columns added or retyped": ", ".join(changed) or "none",
        "columns removed": ", ".join(name for name in old_columns if name not in new_columns) or "none",
        "partitions added": len(new.keys() - old.keys()),
        "partitions changed": sum(old[folder] != new[folder] for folder in new.keys() & old.keys()),
        "partitions removed": len(old.keys() - new.keys()),
    }
