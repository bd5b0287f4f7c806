"""A database in the Glue catalog: its crawlers, and registering a table so that it needs no crawler."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from daylake.errors import DaylakeError
from daylake.services.aws.client import connect_aws, explain_aws
from daylake.services.remote import RefusedError

MAX_WRITTEN, MAX_DELETED = 100, 25
_HIVE = "org.apache.hadoop.hive.ql.io.parquet"

Folders = Mapping[tuple[str, ...], str]
"""Each partition's folder, by the values of its keys."""


class GlueDatabase:
    """A database in the Glue catalog. It is created when something is first put in it."""

    def __init__(self, name: str) -> None:
        self.name, self.glue = name, connect_aws("glue")

    def _create(self) -> None:
        try:
            self.glue.get_database(Name=self.name)
        except self.glue.exceptions.EntityNotFoundException:
            with suppress(self.glue.exceptions.AlreadyExistsException):
                self.glue.create_database(DatabaseInput={"Name": self.name})

    def put_crawler(self, name: str, definition: Mapping[str, Any]) -> bool:
        """Create or update a crawler that fills this database, and return whether it is new."""
        with explain_aws(f"deploy the Glue crawler {name}"):
            self._create()
            with suppress(self.glue.exceptions.AlreadyExistsException):
                self.glue.create_crawler(Name=name, DatabaseName=self.name, **definition)
                return True
            self.glue.update_crawler(Name=name, DatabaseName=self.name, **definition)
        return False

    def find_table(self, location: str, name: str) -> str:
        """Return the name of the table at this location, or else `name`.

        A crawler chooses its tables' names itself, so they have to be looked up.
        """
        with suppress(RefusedError), explain_aws(f"list the tables of {self.name}"):
            tables = (
                self.glue.get_paginator("get_tables").paginate(DatabaseName=self.name).search("TableList")
            )
            found = [str(table["Name"]) for table in tables if _locate(table) == location]
            if found and name.lower() not in found:
                return min(found)
        return name

    def register(
        self,
        name: str,
        url: str,
        columns: Mapping[str, str],
        keys: Mapping[str, str],
        folders: Folders,
        setting: str,
    ) -> None:
        """Make the Parquet files at `url` a table with exactly these partitions. `setting` gave its name."""
        storage = {
            "Columns": _describe(columns),
            "Location": f"{url}/",
            "InputFormat": f"{_HIVE}.MapredParquetInputFormat",
            "OutputFormat": f"{_HIVE}.MapredParquetOutputFormat",
            "SerdeInfo": {"SerializationLibrary": f"{_HIVE}.serde.ParquetHiveSerDe"},
        }
        table = {
            "Name": name,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"classification": "parquet", "EXTERNAL": "TRUE"},
            "StorageDescriptor": storage,
            "PartitionKeys": _describe(keys),
        }
        wanted = {values: storage | {"Location": f"{url}/{folder}/"} for values, folder in folders.items()}
        with explain_aws(f"register {self.name}.{name}"):
            self._create()
            self._put_table(name, table, setting)
            self._put_partitions(name, wanted)

    def _put_table(self, name: str, table: Mapping[str, Any], setting: str) -> None:
        try:
            held = self.glue.get_table(DatabaseName=self.name, Name=name)["Table"]
        except self.glue.exceptions.EntityNotFoundException:
            self.glue.create_table(DatabaseName=self.name, TableInput=table)
            return
        if (location := _locate(held)) != _locate(table):
            raise DaylakeError(
                f"{self.name}.{name} is another table, at {location}. Set {setting} to a free name."
            )
        if _pairs(held.get("PartitionKeys", [])) != _pairs(table["PartitionKeys"]):
            self.glue.delete_table(DatabaseName=self.name, Name=name)
            self.glue.create_table(DatabaseName=self.name, TableInput=table)
        elif _differs(held["StorageDescriptor"], table["StorageDescriptor"]):
            self.glue.update_table(DatabaseName=self.name, TableInput=table)

    def _put_partitions(self, name: str, wanted: Mapping[tuple[str, ...], Mapping[str, Any]]) -> None:
        glue, where = self.glue, {"DatabaseName": self.name, "TableName": name}
        pages = glue.get_paginator("get_partitions").paginate(**where, PaginationConfig={"PageSize": 1000})
        held = {tuple(one["Values"]): one["StorageDescriptor"] for one in pages.search("Partitions")}
        inputs = {
            values: {"Values": list(values), "StorageDescriptor": one} for values, one in wanted.items()
        }
        added = [inputs[values] for values in wanted if values not in held]
        changed = [
            {"PartitionValueList": list(values), "PartitionInput": inputs[values]}
            for values in wanted.keys() & held.keys()
            if _differs(held[values], wanted[values])
        ]
        gone = [{"Values": list(values)} for values in held if values not in wanted]
        _in_batches(partial(glue.batch_create_partition, **where), "PartitionInputList", added, MAX_WRITTEN)
        _in_batches(partial(glue.batch_update_partition, **where), "Entries", changed, MAX_WRITTEN)
        _in_batches(partial(glue.batch_delete_partition, **where), "PartitionsToDelete", gone, MAX_DELETED)


def _locate(table: Mapping[str, Any]) -> str:
    return str(table.get("StorageDescriptor", {}).get("Location", "")).rstrip("/")


def _describe(columns: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Name": name.lower(), "Type": kind} for name, kind in columns.items()]


def _differs(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return (_pairs(held["Columns"]), held["Location"]) != (_pairs(wanted["Columns"]), wanted["Location"])


def _pairs(columns: Sequence[Mapping[str, str]]) -> list[tuple[str, str]]:
    return [(column["Name"], column["Type"]) for column in columns]


def _in_batches(call: Callable[..., Any], argument: str, items: Sequence[Any], size: int) -> None:
    for start in range(0, len(items), size):
        # These calls succeed, and list their failures.
        if errors := call(**{argument: items[start : start + size]}).get("Errors"):
            raise DaylakeError(
                f"The Glue catalog refused {len(errors)} partitions: {errors[0]['ErrorDetail']}"
            )
