"""Sharing a fan-out's results between hosts through object storage.

There, a host's own results are only a cache. Each day's results are a small SQLite file in the store.

Nobody overwrites such a file. A host merges those that it has not seen, writes a new one, and deletes the
ones that it has merged, so two hosts at once lose nothing.
"""

import sqlite3
import tempfile
from datetime import date
from pathlib import Path
from uuid import uuid4

from daylake.storage.folder_interface import Folder

# The later listing decides which ids a day has. Of one id, the copy that has come further wins.
_MERGE = """
    begin immediate;
    create temp table later as select day from theirs.days as t
        where listed_at > coalesce((select listed_at from main.days where day = t.day), -1);
    create temp table dropped as select key from main.items as m where day in later
        and not exists (select 1 from theirs.items where key = m.key and listed_at = m.listed_at);
    delete from main.results where key in dropped;
    delete from main.items where key in dropped;
    create temp table taken as select t.key from theirs.items as t left join main.items as m using (key)
        where iif(m.key is null, t.day in later, m.listed_at = t.listed_at
            and (t.done >= m.done or (t.code <> m.code and t.done > 0)));
    insert into main.items select * from theirs.items where key in taken order by rowid
        on conflict do update set done = excluded.done, code = excluded.code,
            error = coalesce(excluded.error, iif(excluded.done = done, error, null));
    insert or replace into main.results select * from theirs.results where key in taken;
    insert or replace into main.days select t.* from theirs.days as t left join main.days as m using (day)
        where m.day is null or (t.listed_at, t.revision, coalesce(t.closed_revision, -1))
            > (m.listed_at, m.revision, coalesce(m.closed_revision, -1));
    drop table later; drop table dropped; drop table taken;
    commit;
"""
_STATE = (
    "json_array(listed_at, revision, closed_revision, (select count(error) from {}.items where day = d.day))"
)


class Mirror:
    """The link between this host's SQLite file of results and the days' files in object storage."""

    def __init__(self, connection: sqlite3.Connection, folder: Folder, name: str, schema: str) -> None:
        self.connection, self.folder, self.prefix, self.schema = connection, folder, f"fanout/{name}", schema

    def pull(self) -> None:
        """Merge into this host's results every file that it has not seen yet."""
        execute = self.connection.execute
        seen = {name for (name,) in execute("select name from merged")}
        while unseen := sorted(self.folder.scan(self.prefix).keys() - seen):
            for name in unseen:
                seen.add(name)
                # One that has just gone is part of a newer one.
                if content := self.folder.read(name):
                    with tempfile.NamedTemporaryFile() as file:
                        Path(file.name).write_bytes(content)
                        execute("attach ? as theirs", [file.name])
                        self.connection.executescript(_MERGE)
                        self._note(name, "theirs")
                        execute("detach theirs")

    def list_unsent(self) -> dict[date, float]:
        """Return the days that no file has as they are here, each with when this host last sent it."""
        query = f"""
            select day, coalesce(at, 0) from main.days as d left join sent using (day)
            where {_STATE.format("main")} not in (select state from merged where day = d.day)
        """
        return {date.fromisoformat(day): at for day, at in self.connection.execute(query)}

    def push(self, day: str, at: float) -> None:
        """Write a day's results as a new file, and delete the files that were merged into it."""
        execute, name = self.connection.execute, f"{self.prefix}/{day}/{uuid4().hex}.db"
        merged = [one for (one,) in execute("select name from merged where day = ?", [day])]
        with self.connection:
            execute("delete from merged where day = ?", [day])
            self.folder.write(name, self._dump(day))
            execute("insert or replace into sent values (?, ?)", [day, at])
            self._note(name, "main")
        self.folder.delete(merged)

    def _note(self, name: str, database: str) -> None:
        state = _STATE.format(database)
        query = f"insert into merged select ?, day, {state} from {database}.days as d where day = ?"
        with self.connection:
            self.connection.execute(query, [name, name.split("/")[-2]])

    def _dump(self, day: str) -> bytes:
        queries = {
            "days": "select * from days where day = ?",
            "items": "select * from items where day = ? order by rowid",
            "results": "select results.* from results join items using (key) where day = ?",
        }
        copy = sqlite3.connect(":memory:")
        copy.executescript(self.schema)
        for table, query in queries.items():
            rows = self.connection.execute(query, [day])
            copy.executemany(f"insert into {table} values ({', '.join('?' * len(rows.description))})", rows)
        copy.commit()
        return copy.serialize()
