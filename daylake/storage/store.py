"""Where a project's tables and state are: on disk, or in object storage."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar
from urllib.parse import quote

from daylake.storage.folder_interface import Folder
from daylake.storage.folders import is_remote, open_folder
from daylake.storage.locks import lock
from daylake.storage.overlay import Overlay


class State(Protocol):
    """A frozen dataclass that is kept in the store, in the folder `state/<KIND>`."""

    KIND: ClassVar[str]


S = TypeVar("S", bound=State)


@dataclass(frozen=True)
class Store:
    """The place that holds the tables and state of production, or of one environment."""

    root: Path
    """The folder for what is this host's own: locks, scratch files, and the cache of remote files."""
    url: str
    """The path or URL of the tables and all other state. It is `root`, unless they are in object storage."""
    keep_days: int = 7
    """How long a table's old versions are kept."""
    base: "Store | None" = None
    """Production's store, if this is an environment.

    The environment reads there each table that it lacks, and never writes there.
    """

    @property
    def folder(self) -> Folder:
        """The folder that holds the tables and state."""
        return Overlay(self.url, self.base.folder) if self.base else open_folder(self.url)

    @property
    def cache(self) -> Path:
        """This host's folder for cached files."""
        return self.root / "cache"

    @property
    def is_remote(self) -> bool:
        """Whether the tables and state are in object storage."""
        return is_remote(self.url)

    def lock(self, name: str) -> AbstractContextManager[str]:
        """Wait until no other process of this host holds the name, and hold it."""
        return lock(self.root, name)

    def read_cached(self, name: str) -> bytes:
        """Return the content of a cached file. An environment that lacks the file reads production's."""
        path = self.cache / name
        return self.base.read_cached(name) if self.base and not path.exists() else path.read_bytes()

    def holds(self, name: str) -> bool:
        """Return whether this store has the table itself, rather than reading it from production."""
        # A kill after the commit that creates an environment's table must not hide production's rows.
        return self.folder.has_files(f"{locate_table(name)}/_delta_log", "1.json" if self.base else ".json")

    def find_holder(self, name: str) -> "Store":
        """Return the store that the table is read from."""
        return self.base if self.base and not self.holds(name) else self

    def has_table(self, name: str) -> bool:
        """Return whether the table can be read, from this store or from production."""
        return self.find_holder(name).holds(name)

    def list_tables(self) -> list[str]:
        """Return the sorted names of all the tables, including those that are read from production."""
        return sorted({*self.list_own_tables(), *(self.base.list_tables() if self.base else ())})

    def list_own_tables(self) -> list[str]:
        """Return the names of the tables that have a folder in this store itself."""
        folder = self.folder
        return [
            f"{schema}.{name}"
            for schema in folder.list_folders("tables")
            for name in folder.list_folders(f"tables/{schema}")
        ]

    def read_state(self, kind: type[S], name: str) -> S | None:
        """Return the record of this kind and name, or None if there is none."""
        stored = self.folder.read(_locate_state(kind, name))
        found: S | None = None if stored is None else _adapt(kind).validate_json(stored)
        return found

    def write_state(self, name: str, state: State) -> None:
        """Store a record under this name, replacing any of the same kind and name."""
        fields = _adapt(type(state)).dump_python(state, mode="json")
        self.folder.write(
            _locate_state(type(state), name), json.dumps(fields, separators=(",", ":")).encode()
        )

    def delete_state(self, kind: type[State], name: str) -> None:
        """Delete the record of this kind and name, if there is one."""
        self.folder.delete([_locate_state(kind, name)])


def locate_table(name: str) -> str:
    """Return the path of a table's folder inside a store, such as `tables/stocks/gold`."""
    return f"tables/{name.replace('.', '/')}"


def _locate_state(kind: type[State], name: str) -> str:
    return f"state/{kind.KIND}/{quote(name, safe='').replace('%', '-')}.json"


@cache
def _adapt(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
