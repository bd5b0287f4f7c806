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
    root: Path
    """For what is this host's own: locks, scratch files, and the cache of remote files."""
    url: str
    """For the tables and all other state. It is `root`, unless they are in object storage."""
    keep_days: int = 7
    """How long a table's old versions are kept."""
    base: "Store | None" = None
    """For an environment: production, where it reads each table that it lacks. It never writes there."""

    @property
    def folder(self) -> Folder:
        return Overlay(self.url, self.base.folder) if self.base else open_folder(self.url)

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def is_remote(self) -> bool:
        return is_remote(self.url)

    def lock(self, name: str) -> AbstractContextManager[str]:
        """Wait until no other process of this host holds the name, and hold it."""
        return lock(self.root, name)

    def read_cached(self, name: str) -> bytes:
        """Return a file of the cache. An environment starts with production's."""
        path = self.cache / name
        return self.base.read_cached(name) if self.base and not path.exists() else path.read_bytes()

    def holds(self, name: str) -> bool:
        """Return whether the table is in this very store."""
        # A kill after the commit that creates an environment's table must not hide production's rows.
        return self.folder.has_files(f"{locate_table(name)}/_delta_log", "1.json" if self.base else ".json")

    def find_holder(self, name: str) -> "Store":
        """Return the store that the table is read from."""
        return self.base if self.base and not self.holds(name) else self

    def has_table(self, name: str) -> bool:
        return self.find_holder(name).holds(name)

    def list_tables(self) -> list[str]:
        return sorted({*self.list_own_tables(), *(self.base.list_tables() if self.base else ())})

    def list_own_tables(self) -> list[str]:
        folder = self.folder
        return [
            f"{schema}.{name}"
            for schema in folder.list_folders("tables")
            for name in folder.list_folders(f"tables/{schema}")
        ]

    def read_state(self, kind: type[S], name: str) -> S | None:
        stored = self.folder.read(_locate_state(kind, name))
        found: S | None = None if stored is None else _adapt(kind).validate_json(stored)
        return found

    def write_state(self, name: str, state: State) -> None:
        fields = _adapt(type(state)).dump_python(state, mode="json")
        self.folder.write(
            _locate_state(type(state), name), json.dumps(fields, separators=(",", ":")).encode()
        )

    def delete_state(self, kind: type[State], name: str) -> None:
        self.folder.delete([_locate_state(kind, name)])


def locate_table(name: str) -> str:
    return f"tables/{name.replace('.', '/')}"


def _locate_state(kind: type[State], name: str) -> str:
    return f"state/{kind.KIND}/{quote(name, safe='').replace('%', '-')}.json"


@cache
def _adapt(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
