"""After any sequence of changes, renames, packing, forgetting and kills, a source equals a plain reference."""

import gzip
import json
import re
import sqlite3
import tempfile
from contextlib import closing
from datetime import datetime, timedelta
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from daylake.engines.duckdb import DuckDBEngine
from daylake.storage import commits
from daylake.storage.store import Store
from tests.support.workspace import Workspace

KEYS = st.integers(1, 5)
ROWS = st.lists(st.tuples(KEYS, st.integers(0, 2)), min_size=1, max_size=3)
FILES = st.sampled_from(["a.csv", "b.csv", "old/a.csv", "c.csv"])


class Machine(RuleBasedStateMachine):
    """A row is an id, a value and the time of its change. Each step changes the source, and mostly runs."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.lake, self.clock, self.name = Workspace(self.folder.name).__enter__(), 0, "t0"

    def teardown(self):
        self.lake.close()
        self.folder.cleanup()

    def tick(self):
        self.clock += 1
        return str(datetime(2024, 1, 1) + timedelta(days=9 * self.clock))

    def read(self, table, columns):
        with DuckDBEngine.connect({"t": self.lake.snapshot(table).files()}, 200) as connection:
            return sorted(connection.execute(f"select {columns} from t").fetchall(), key=str)

    def kill(self, point, *arguments):
        """Stop the command just before its Nth commit or change of state. Return whether it got through."""
        left = iter(range(point))

        def guard(real):
            def call(*given, **named):
                if next(left, None) is None:
                    raise KeyboardInterrupt
                return real(*given, **named)

            return call

        with (
            mock.patch.object(commits, "commit", guard(commits.commit)),
            mock.patch.object(Store, "write_state", guard(Store.write_state)),
            mock.patch.object(Store, "delete_state", guard(Store.delete_state)),
        ):
            return self.lake.call(*arguments).code == 0

    def run(self, point):
        if point is not None:
            self.kill(point, "run", "--accept-deletions")
        out = self.lake.ok("run", "--accept-deletions").out
        rows, versions, rejected, duplicates = self.expect()
        assert self.read(f"m.{self.name}", "id, v, changed::timestamp::varchar") == sorted(rows, key=str)
        counts = re.search(
            r"(\d+) rows read = (\d+) published \+ 0 waiting \+ (\d+) rejected \+ (\d+) dup", out
        )
        assert [*map(int, counts.groups())] == [
            len(rows) + rejected + duplicates,
            len(rows),
            rejected,
            duplicates,
        ]
        if "history" in self.options:
            history = f"m.{self.name}_history"
            found = self.read(history, "id, v, valid_from::timestamp::varchar, valid_to is null")
            assert {row[:3] for row in found} == versions and len(found) >= len(versions)
            assert [row[:3] for row in found if row[3]] == sorted(rows, key=str)

    POINTS = st.none() | st.integers(0, 6)

    @precondition(lambda self: self.clock)
    @rule(point=POINTS)
    def rename_the_source(self, point):
        self.name = f"t{int(self.name[1:]) + 1}"
        self.declare()
        self.run(point)


class Files(Machine):
    @initialize(options=st.sampled_from(["", 'day="changed"', 'key="id", latest="changed", history=True']))
    def start(self, options):
        self.options, self.present, self.landed, self.forgotten = options, {}, {}, set()
        self.seen = {}
        self.declare()
        self.write("a.csv", [(1, 0)], False, None)

    def declare(self):
        types = '{"id": "int", "v": "int", "changed": "timestamp"}'
        self.lake.write(
            "models/m/s.py",
            f'import daylake\n{self.name} = daylake.file_source("in", types={types}, {self.options})',
        )

    def put(self, name, content):
        text = "id,v,changed\n" + "".join(f"{key},{value},{at}\n" for key, value, at in content)
        self.lake.write(f"in/{name}", gzip.compress(text.encode()) if name.endswith(".gz") else text)
        self.present[name] = content

    def remove(self, name):
        (self.lake.folder / "in" / name).unlink()
        return self.present.pop(name)

    def expect(self):
        """Each content counts once, under a name that has it now or else the last that did."""
        wanted = {name: content for name, content in self.present.items() if content not in self.forgotten}
        for content in dict.fromkeys(wanted.values()):
            names = sorted(name for name in wanted if wanted[name] == content)
            if not any(self.landed.get(name) == content for name in names):
                self.landed = {name: one for name, one in self.landed.items() if one != content} | {
                    names[0]: content
                }
        self.landed = {name: one for name, one in self.landed.items() if self.present.get(name, one) == one}
        good = {content: [row for row in content if row[1] != "bad"] for content in self.landed.values()}
        self.seen |= good
        rows = [row for found in good.values() for row in found]
        copies = sum(len(good[content]) for name, content in wanted.items() if name not in self.landed)
        standing = (
            {row[0]: row for row in sorted(rows, key=lambda row: row[2])}.values()
            if "latest" in self.options
            else rows
        )
        versions = {row for found in self.seen.values() for row in found}
        return standing, versions, sum(map(len, good)) - len(rows), copies + len(rows) - len(standing)

    @rule(name=FILES, rows=ROWS, has_bad_row=st.booleans(), point=Machine.POINTS)
    def write(self, name, rows, has_bad_row, point):
        self.put(name, tuple((*row, self.tick()) for row in [*rows, *[(9, "bad")] * has_bad_row]))
        self.run(point)

    @precondition(lambda self: self.present)
    @rule(data=st.data(), to=FILES, packs=st.booleans(), keeps=st.booleans(), point=Machine.POINTS)
    def copy_or_move(self, data, to, packs, keeps, point):
        name = data.draw(st.sampled_from(sorted(self.present)))
        self.put(to + ".gz" * packs, self.present[name] if keeps else self.remove(name))
        self.run(point)

    @precondition(lambda self: self.present)
    @rule(data=st.data(), point=Machine.POINTS)
    def delete(self, data, point):
        self.remove(data.draw(st.sampled_from(sorted(self.present))))
        self.run(point)

    @precondition(lambda self: self.landed and "history" not in self.options)
    @rule(data=st.data(), point=Machine.POINTS)
    def forget(self, data, point):
        name = data.draw(st.sampled_from(sorted(self.landed)))
        command = ("forget", "m", "--file", f"in/{name}")
        if point is None or not self.kill(point, *command):
            self.lake.ok(*command)
        self.forgotten.add(self.landed.pop(name))
        self.run(None)


class Feed(Machine):
    def begin(self, options):
        self.options, self.rows, self.versions = options, {}, set()
        self.declare()
        self.change([(1, 0)], None)

    @rule(rows=ROWS, point=Machine.POINTS)
    def change(self, rows, point):
        self.rows |= {key: (key, value, self.tick()) for key, value in rows}
        self.versions.update(self.rows.values())
        self.serve()
        self.run(point)

    @precondition(lambda self: len(self.rows) > 1)
    @rule(data=st.data(), point=Machine.POINTS)
    def delete(self, data, point):
        del self.rows[data.draw(st.sampled_from(sorted(self.rows)))]
        self.serve()
        self.run(point)


MODES = st.sampled_from(
    ['key="id"', 'key="id", cursor="changed", day="changed"', 'key="id", cursor="changed", history=True']
)


class Database(Feed):
    @initialize(options=MODES)
    def start(self, options):
        self.begin(options)

    def declare(self):
        call = f'sql_source("sqlite:///shop.db", "select * from t", {self.options})'
        self.lake.write("models/m/s.py", f"import daylake\n{self.name} = daylake.{call}")

    def serve(self):
        with closing(sqlite3.connect("shop.db")) as connection, connection:
            connection.executescript("drop table if exists t; create table t (id, v, changed)")
            connection.executemany("insert into t values (?, ?, ?)", self.rows.values())

    def expect(self):
        return self.rows.values(), self.versions, 0, 0


class Function(Feed):
    @initialize(options=MODES)
    def start(self, options):
        self.begin(options)

    def declare(self):
        body = "[row for row in json.load(open('feed.json')) if since is None or row['changed'] >= since]"
        self.lake.write(
            "models/m/s.py",
            f"import daylake, json\n@daylake.source({self.options})\ndef {self.name}(since): yield {body}",
        )

    def serve(self):
        rows = [dict(zip(("id", "v", "changed"), row, strict=True)) for row in self.rows.values()]
        self.lake.write("feed.json", json.dumps(rows))

    def expect(self):
        """With a cursor, a row that is no longer served stays."""
        newest = {row[0]: row for row in sorted(self.versions, key=lambda row: row[2])}
        return (newest if "cursor" in self.options else self.rows).values(), self.versions, 0, 0


@pytest.mark.slow
@pytest.mark.parametrize(("machine", "examples"), [(Files, 20), (Database, 9), (Function, 9)])
def test_a_source_equals_its_reference_after_any_sequence_of_changes_and_kills(machine, examples):
    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=8, phases=[Phase.generate])
    )
