"""What dbt has compiled, as it is kept in the store, and whether that still holds. This never starts dbt."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from hashlib import blake2b
from typing import Self

from pydantic import TypeAdapter

from daylake.project.dbt.manifest import Node
from daylake.storage.store import Store
from daylake.tables.declarations import Table
from daylake.transform.graph import LakeState

FILE, SEEDS = "dbt/compiled.json", "dbt/seeds"
QUERIES = ("table", "view", "ephemeral", "test")


@dataclass
class Compiled:
    """The project's nodes by their ids."""

    fingerprint: str = ""
    error: str = ""
    """Why the project could not be parsed."""
    nodes: dict[str, Node] = field(default_factory=dict)
    unit_tests: dict[str, list[str]] = field(default_factory=dict)
    """By id, each one's file and name, and the table and schema of its model."""

    @classmethod
    def load(cls, store: Store) -> Self:
        """Return what the store has of the compiled project, which is empty before the first compile."""
        stored = store.folder.read(FILE)
        return TypeAdapter(cls).validate_json(stored) if stored else cls()

    def save(self, store: Store) -> None:
        """Write the compiled project to the store."""
        store.folder.write(FILE, TypeAdapter(Compiled).dump_json(self))

    @cached_property
    def named(self) -> dict[str, Node]:
        """The seeds and models by name, each after its parents."""
        nodes = {node.name: node for node in self.nodes.values() if node.kind != "test"}
        order = TopologicalSorter({name: nodes[name].parents for name in sorted(nodes)}).static_order()
        return {name: nodes[name] for name in order if name in nodes}

    def list_inlined(self, node: Node, kinds: tuple[str, ...] = ("view", "ephemeral")) -> list[Node]:
        """Return the node, and the nodes of these kinds whose SQL runs as a part of its own."""
        found, due = {node.name: node}, list(node.parents)
        while due:
            if (parent := self.named.get(due.pop())) and parent.kind in kinds and parent.name not in found:
                found[parent.name] = parent
                due += parent.parents
        return list(found.values())

    def list_reads(self, node: Node, kinds: tuple[str, ...] = ("ephemeral",)) -> list[str]:
        """Return the tables that it refers to, through the nodes of these kinds."""
        inlined = self.list_inlined(node, kinds)
        return sorted({name for one in inlined for name in one.parents} - {one.name for one in inlined[1:]})

    def list_looks(self, node: Node) -> dict[str, bool]:
        """Return what its macros looked at, and those of the ephemeral models in it."""
        looks = [pair for one in self.list_inlined(node, ("ephemeral",)) for pair in one.looks.items()]
        return dict(sorted(looks))

    def is_daily(self, node: Node) -> bool:
        """Return whether the date decided the node's SQL, or that of an ephemeral model in it."""
        return any(one.is_daily for one in self.list_inlined(node, ("ephemeral",)))

    @cached_property
    def tests(self) -> dict[str, list[Node]]:
        """The tests of each table. A test belongs to the last of the stored tables that it reads."""
        places, found = {name: place for place, name in enumerate(self.named)}, dict[str, list[Node]]()
        for node in self.nodes.values():
            if node.kind == "test":
                stored = self.list_reads(node, ("view", "ephemeral"))
                found.setdefault(max(stored, key=lambda one: places.get(one, -1), default=""), []).append(
                    node
                )
        return found

    def sign(self, node: Node, state: LakeState, views: Mapping[str, Table]) -> str:
        """Return a fingerprint of the present state of all that the node's macros looked at."""
        parts: list[object] = [self.is_daily(node) and state.now.date()]
        for name, reads_rows in self.list_looks(node).items():
            table = views.get(name) or state.graph.tables.get(name)
            parts.append(table and [(one.name, one.type, one.native) for one in table.columns])
            if table and reads_rows:
                stored = [one.table for one in table.inputs] if table.is_view else [name]
                parts += [table.sql if table.is_view else "", *(state.ledger(one).content for one in stored)]
        return blake2b(repr(parts).encode(), digest_size=12).hexdigest()

    def list_outdated(
        self, nodes: Iterable[Node], state: LakeState, views: Mapping[str, Table]
    ) -> list[Node]:
        """Return those of the nodes that must be compiled again."""
        queries = [] if self.error else [node for node in nodes if node.kind in QUERIES]
        return [node for node in queries if node.seen != self.sign(node, state, views)]

    def is_current(self, state: LakeState, views: Mapping[str, Table]) -> bool:
        """Return whether all the SQL fits the tables as they are."""
        return not self.list_outdated(self.nodes.values(), state, views)

    def is_outdated(self, name: str, state: LakeState, views: Mapping[str, Table]) -> bool:
        """Return whether any SQL that this table or its tests would run is outdated."""
        own = [*([self.named[name]] if name in self.named else []), *self.tests.get(name, ())]
        viewed = [self.named[one] for one in self._list_views(name, state, views) if one in self.named]
        nodes = [inlined for node in [*own, *viewed] for inlined in self.list_inlined(node)]
        return bool(self.list_outdated(nodes, state, views))

    def _list_views(self, name: str, state: LakeState, views: Mapping[str, Table]) -> list[str]:
        table = views.get(name) or state.graph.tables.get(name)
        through = table.through if table else ()
        return [*through, *(inner for one in through for inner in self._list_views(one, state, views))]
