"""A fan-out's lists and per-id results, in one SQLite file. It, and not Dagster, says what is done."""

import json
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from daylake.fanout.declaration import FanOut
from daylake.fanout.mirror import Mirror
from daylake.fanout.names import file_name, partition_key
from daylake.storage.folders import open_folder
from daylake.storage.home import create_home
from daylake.storage.locks import lock
from daylake.storage.metadata import dump_metadata

# `done` counts the steps finished under `code`. A day's `revision` grows with every change to its ids.
SCHEMA = """
    pragma journal_mode = wal;
    create table if not exists days (
        day text primary key, listed_at integer, version text, revision integer, closed_revision integer
    );
    create table if not exists items (
        key text primary key, day text, id text, listed_at integer, done integer, code text, error text
    );
    create index if not exists items_by_day on items (day, code, done);
    create table if not exists results (key text, step integer, value blob, primary key (key, step));
    create table if not exists code (digest text);
    create table if not exists outputs (day text primary key, names text);
    create table if not exists outcomes (
        stage text, day text, metadata text, error text, primary key (stage, day)
    );
    create table if not exists merged (name text primary key, day text, state text);
    create table if not exists sent (day text primary key, at real);
"""
LISTING = -1
"""The step under which an id's listed data is kept."""
Stage = Literal["list", "close"]


class Outcome(NamedTuple):
    """How the last attempt to list or close a day ended on this host."""

    metadata: Mapping[str, Any]
    error: str | None = None


@dataclass(frozen=True)
class DayState:
    """The state of one listed day: how many ids it has, how far they are, and whether it is closed."""

    day: date
    listed_at: int
    version: str
    ids: int
    unfinished: int
    closed: bool
    revision: int
    failed: int
    stale: bool
    """Whether it was closed with the results of other code."""


@dataclass(frozen=True)
class Entry:
    """One id of one day, with how many of its steps are done and its last error."""

    key: str
    day: date
    id: str
    listed_at: int
    done: int
    error: str | None


class FanOutStore:
    """The SQLite file that holds a fan-out's listings, and each id's results and errors."""

    def __init__(self, path: Path, code: str, steps: int) -> None:
        self.path, self.code, self.steps = path, code, steps
        self.connection = sqlite3.connect(path, timeout=120, isolation_level="IMMEDIATE")
        self.connection.execute("pragma synchronous = normal")

    def close(self) -> None:
        """Close the connection to the file."""
        self.connection.close()

    def record_listing(self, day: date, listed: Mapping[str, bytes], version: str, afresh: bool) -> None:
        """Record a day's ids. Those whose data is as before keep their results, unless `afresh` is set."""
        now, execute = time.time_ns(), self.connection.execute
        keys = {partition_key(day, id): id for id in listed}
        with self.connection:
            execute("insert or ignore into days values (?, 0, '', 0, null)", [str(day)])
            query = """
                select items.key, value from items left join results on results.key = items.key and step = ?
                where day = ?
            """
            before = dict(execute(query, [LISTING, str(day)]).fetchall())
            changed = [key for key, id in keys.items() if afresh or before.get(key) != listed[id]]
            gone = [(key,) for key in [*changed, *(before.keys() - keys.keys())]]
            self.connection.executemany("delete from items where key = ?", gone)
            self.connection.executemany("delete from results where key = ?", gone)
            items = [(key, str(day), keys[key], now) for key in changed]
            self.connection.executemany("insert into items values (?, ?, ?, ?, 0, '', null)", items)
            data = [(key, LISTING, listed[keys[key]]) for key in changed]
            self.connection.executemany("insert into results values (?, ?, ?)", data)
            update = "update days set listed_at = ?, version = ?, revision = revision + ? where day = ?"
            outdated = execute(
                "select 1 from items where day = ? and code <> ?", [str(day), self.code]
            ).fetchone()
            execute(update, [now, version, bool(gone or afresh or outdated), str(day)])

    def record_step(self, entry: Entry, step: int, value: bytes) -> None:
        """Record the result of a step. It is dropped if the id was listed anew since `entry` was read."""
        execute = self.connection.execute
        with self.connection:
            update = "update items set done = ?, code = ?, error = null where key = ? and listed_at = ?"
            if execute(update, [step + 1, self.code, entry.key, entry.listed_at]).rowcount:
                execute("insert or replace into results values (?, ?, ?)", [entry.key, step, value])
                execute("update days set revision = revision + 1 where day = ?", [str(entry.day)])

    def record_error(self, entry: Entry, error: str) -> None:
        """Record why an id's next step failed."""
        with self.connection:
            self.connection.execute("update items set error = ? where key = ?", [error, entry.key])

    def reopen(self, key: str, step: int) -> None:
        """Make the step, and those after it, due again."""
        with self.connection:
            self.connection.execute("update items set done = min(done, ?) where key = ?", [step, key])
            self.connection.execute("update days set revision = revision + 1 where day = ?", [key[:10]])

    def record_closing(self, state: DayState, outputs: Collection[str]) -> None:
        """Record that the day is closed as of this state, and which files its folder has."""
        with self.connection:
            self.connection.execute(
                "insert or replace into outputs values (?, ?)", [str(state.day), json.dumps([*outputs])]
            )
            self.connection.execute(
                "update days set closed_revision = ? where day = ?", [state.revision, str(state.day)]
            )

    def record_outcome(self, stage: Stage, day: date, outcome: Outcome) -> None:
        """Keep the plain values of the metadata, or the error, for the UI."""
        row = [stage, str(day), json.dumps(dump_metadata(outcome.metadata)), outcome.error]
        with self.connection:
            self.connection.execute("insert or replace into outcomes values (?, ?, ?, ?)", row)

    def read_outcomes(self, stage: Stage) -> dict[date, Outcome]:
        """Return the outcome of each day that has been through the stage."""
        found = self.connection.execute("select day, metadata, error from outcomes where stage = ?", [stage])
        return {date.fromisoformat(day): Outcome(json.loads(kept), error) for day, kept, error in found}

    def prune(self, kept_ids: int) -> None:
        """Drop the results of the closed days listed longest ago. Listing one again runs its ids anew."""
        newer = 0
        for state in sorted(self.read_days().values(), key=lambda state: -state.listed_at):
            if newer >= kept_ids and state.closed:
                with self.connection:
                    for statement in (
                        "delete from results where key in (select key from items where day = ? and done > 0)",
                        "update items set done = 0 where day = ? and done > 0",
                        "delete from outputs where day = ?",
                    ):
                        self.connection.execute(statement, [str(state.day)])
            newer += state.ids

    def reopen_deleted(self, list_files: Callable[[date], Collection[str]]) -> None:
        """Reopen the closed days that have lost an output file.

        A file that has gone makes its id due again. If it is no id's file, only the closing is due.
        """
        execute = self.connection.execute
        closed = "select day, names from outputs join days using (day) where closed_revision = revision"
        for text, names in execute(closed).fetchall():
            if gone := set(json.loads(names)).difference(list_files(day := date.fromisoformat(text))):
                stems = {name[: end + 1] for name in gone for end in range(len(name))}
                for entry in self.read_entries("day", [day]):
                    if file_name(entry.id) in stems:
                        # As if it were listed anew, so that its next results are a new version.
                        execute("update items set listed_at = listed_at + 1 where key = ?", [entry.key])
                        self.reopen(entry.key, 0)
                with self.connection:
                    execute(
                        "update days set revision = revision + 1, listed_at = listed_at + 1 where day = ?",
                        [text],
                    )

    def settle_code(self, loaded_at: int) -> None:
        """Settle on the code that was loaded last by any process, since a sensor's may be older.

        The time of loading is kept as the id of the code's row.
        """
        execute = self.connection.execute
        with self.connection:
            stored_at, stored = execute("select rowid, digest from code").fetchone() or (0, "")
            if stored_at > loaded_at:
                self.code = stored
            elif stored != self.code:
                execute("delete from code")
                execute("insert into code (rowid, digest) values (?, ?)", [loaded_at, self.code])

    def keep_results(self, day: date) -> None:
        """Let a closed day's results stand for the present code."""
        with self.connection:
            self.connection.execute("update items set code = ? where day = ?", [self.code, str(day)])
            update = "update days set revision = revision + 1, closed_revision = revision + 1 where day = ?"
            self.connection.execute(update, [str(day)])

    def read_days(self) -> dict[date, DayState]:
        """Return each day's state. New code makes a closed day stale, and only a listing opens it again."""
        query = """
            select days.day, days.listed_at, version, count(items.day),
                iif(closed_revision is revision, 0, count(*) filter (where code <> :code or done < :steps)),
                closed_revision is revision, revision, count(error),
                closed_revision is revision and total(code <> :code)
            from days left join items using (day) group by days.day
        """
        found = self.connection.execute(query, {"code": self.code, "steps": self.steps})
        states = (DayState(date.fromisoformat(day), *rest) for day, *rest in found)
        return {state.day: state for state in states}

    def read_entries(self, column: str, values: Iterable[object]) -> Iterator[Entry]:
        """Yield the ids whose `column`, which is `key` or `day`, has one of these values."""
        query = f"""
            select key, day, id, listed_at, done * (code = ?), error
            from items where {column} = ? order by rowid
        """
        for value in values:
            for key, day, *rest in self.connection.execute(query, [self.code, str(value)]).fetchall():
                yield Entry(key, date.fromisoformat(day), *rest)

    def read_value(self, key: str, step: int) -> bytes:
        """Return the stored result of an id's step. The step `LISTING` gives its listed data."""
        query = "select value from results where key = ? and step = ?"
        value: bytes = self.connection.execute(query, [key, step]).fetchone()[0]
        return value


def list_outputs(fan: FanOut, day: date) -> list[str]:
    """Return the names in the day's output folder.

    With object storage it returns none, since this host's folder says nothing of what the day has.
    """
    folder = fan.folder(day)
    return [path.name for path in folder.iterdir()] if folder.is_dir() and not fan.places[1] else []


def find_store(fan: FanOut) -> Path:
    """Return the path of the fan-out's SQLite file, which need not exist."""
    return fan.home / "fanout" / f"{fan.name}.db"


@contextmanager
def open_store(fan: FanOut, is_fresh: bool = False) -> Iterator[FanOutStore]:
    """Open the fan-out's store, creating it if need be, and keep it in step with any object storage.

    `is_fresh` says that this process has just loaded the steps, and will run or plan them.
    """
    path = find_store(fan)
    if fan.root is None:
        create_home(fan.home)
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(FanOutStore(path, fan.code, len(fan.steps))) as store:
        with lock(fan.home, f"{fan.name}.store"):
            store.connection.executescript(SCHEMA)
            store.settle_code(max(fan.loaded_at, time.time_ns() if is_fresh else 0))
            if not fan.places[1]:
                store.reopen_deleted(partial(list_outputs, fan))
        with _mirror(fan, store, url) if (url := fan.places[1]) else nullcontext():
            yield store


@contextmanager
def _mirror(fan: FanOut, store: FanOutStore, url: str) -> Iterator[None]:
    """Pull the other hosts' results before the block, and push this host's after it.

    A day's output files are uploaded before the results that speak of them.
    """
    folder = open_folder(url)
    mirror = Mirror(store.connection, folder, fan.name, SCHEMA)
    with lock(fan.home, f"{fan.name}.store"):
        mirror.pull()
    try:
        yield
    finally:
        with lock(fan.home, f"{fan.name}.store"):
            for day, sent_at in mirror.list_unsent().items():
                started = time.time()
                for path in filter(Path.is_file, fan.folder(day).rglob("*")):
                    if path.stat().st_mtime > sent_at - 1:
                        folder.write(path.relative_to(fan.home).as_posix(), path.read_bytes())
                mirror.push(str(day), started)
