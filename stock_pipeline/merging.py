"""Merging price rows into the landed ones. It opens no price file, so it can run on an executor."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daylake import DaylakeError
from daylake.engines import DuckDBEngine, Task
from daylake.ingest import (
    Change,
    Landing,
    Parsed,
    Rejects,
    Spelling,
    Tracker,
    Unwanted,
    name_some,
)
from daylake.storage import fetch_files
from daylake.tables import TableFiles, literal
from stock_pipeline.guards import describe_jumps, judge_restatements
from stock_pipeline.notes import read_tracker, write_records
from stock_pipeline.series import FUTURE, SCHEMA
from stock_pipeline.tables import LANDED, read_sql

INCOMING = SCHEMA.append(pa.field("file", pa.string()))
REDONE = pa.schema({"file": pa.string(), "now": pa.string(), "is_whole": pa.bool_()})
RECHECK_SECONDS = 12 * 3600
LEFT_BEHIND = ("replaced", "rejected")
"""The engine's tables that a landing's change to the rejected rows reads."""
_REJECTS = Rejects("file not in (from replaced)", "from rejected")

Stage = Callable[[str], object]
"""Makes a query's rows the whole landed table, and shows them to the engine as `staged`."""

log = logging.getLogger("daylake.stocks")


@dataclass(frozen=True)
class Merge:
    """The files that were just read, and the landed table that they go into."""

    tracker: Tracker
    read: Mapping[Change, Parsed]
    """The files that have rows."""
    landed: TableFiles
    notes: Mapping[str, Any]
    present: list[str]
    """The names of all the source's files."""
    spelling: Spelling
    accepts_deletions: bool

    def carry_out(self, task: Task, engine: DuckDBEngine, stage: Stage) -> Landing:
        """Accept each file that does not look like a split, and stage the table with their rows."""
        tracker, notes, warnings = self.tracker, dict(self.notes), list[str]()
        redone = [(name, one) for one in self.read for name in one.replaces if self._is_redone(name, one)]
        self._bind_incoming(task, engine)
        engine.bind("landed", task.reach(self.landed))
        self._bind_earlier(engine, redone)
        _offer(engine)
        if self.read and self.landed.paths:
            splits, warnings = judge_restatements(engine)
            again = {one.file.name for _, one in redone}
            tracker.refused |= {name: cause for name, cause in splits.items() if name not in again}
        accepted = {one: found for one, found in self.read.items() if one.file.name not in tracker.refused}
        for change, found in accepted.items():
            is_early = any(reject.reason.endswith(FUTURE) for reject in found.rejects)
            tracker.accept(change, found.rows, time.time() + RECHECK_SECONDS if is_early else None)
        tracker.require_rules_applied(self.spelling.name)
        names = [one.file.name for one in accepted]
        _register_files(engine, tracker, self.present)
        _register_rejects(engine, {one.file.name: found for one, found in accepted.items()})
        if is_changed := bool(tracker.replaced) or self.present != notes.get("present"):
            notes |= {"present": self.present} | _merge(engine, stage)
            notes["warnings"] = [*warnings, *describe_jumps(engine)] if names else notes.get("warnings", [])
        return self.describe(notes, names, _REJECTS if is_changed else None)

    def describe(self, notes: Mapping[str, Any], names: Sequence[str], rejects: Rejects | None) -> Landing:
        """Return the landing. `names` are those of the files whose rows were staged."""
        tracker = self.tracker
        return Landing(
            {**notes, **write_records(tracker)},
            rejects,
            [*tracker.list_refusals(), *notes.get("disputes", ())],
            {"files": len(self.present), "files read": len(names), "files refused": len(tracker.refused)},
            name_some(names),
            notes.get("warnings", ()),
            tracker.find_next_due(time.time()),
        )

    def _is_redone(self, name: str, change: Change) -> bool:
        """Whether the earlier rows were read from the same bytes, or by settings that have been corrected."""
        was = self.tracker.records.get(name)
        return bool(was and (was.digest == change.record.digest or self.tracker.find_conflicts(name)))

    def _bind_incoming(self, task: Task, engine: DuckDBEngine) -> None:
        # DuckDB judges them all by the first. Were that small, each join would hold all the rows in memory.
        parts = sorted((part for one in self.read.values() for part in one.parts), key=lambda p: -p.rows)
        if not parts:
            engine.connection.register("incoming", INCOMING.empty_table())
            return
        paths = fetch_files(task.reach(TableFiles(LANDED, tuple(part.path for part in parts))))
        engine.fetch(
            "create view incoming as select * rename (daylake_file as file, daylake_line as line) "
            f"from read_parquet([{', '.join(map(literal, paths))}], hive_partitioning = false)"
        )

    def _bind_earlier(self, engine: DuckDBEngine, redone: Sequence[tuple[str, Change]]) -> None:
        """As `earlier`, the landed rows without those that were read under a wrong name or setting."""
        wrong = {name: keys[0] for name, _ in redone if (keys := self.tracker.find_conflicts(name))}
        rows = [{"file": name, "now": one.file.name, "is_whole": name in wrong} for name, one in redone]
        engine.connection.register("redone", pa.Table.from_pylist(rows, REDONE))
        for name, one in redone if not self.accepts_deletions else ():
            older = f"select 1 from landed where file = {literal(name)} and not in_source limit 1"
            if name in wrong and (
                self.tracker.records[name].digest != one.record.digest
                or (name == one.file.name and engine.fetch(older))
            ):
                raise DaylakeError(
                    f"The change to stocks.{wrong[name]} cannot be applied to the rows that earlier "
                    f"versions of {name} gave. To drop them and keep what it has now, "
                    "use `daylake run --accept-deletions`."
                )
        engine.connection.execute(
            f"create view earlier as {read_sql('retained') if redone else 'from landed'}"
        )


def forget_prices(
    landed: TableFiles,
    notes: Mapping[str, Any],
    unwanted: Unwanted,
    task: Task,
    engine: DuckDBEngine,
    stage: Stage,
) -> Landing | None:
    """Stage the table without a file's or a ticker's rows. Return None if it knows no such one."""
    tracker = read_tracker(notes, {})
    theirs = (
        f"file = {literal(unwanted.file)}" if unwanted.file else f"ticker = {literal(unwanted.ticker or '')}"
    )
    engine.bind("landed", task.reach(landed))
    files = engine.fetch(f"select file, bool_and({theirs}) from landed group by 1 having bool_or({theirs})")
    if not files and unwanted.file not in tracker.records:
        return None
    for name in [unwanted.file] if unwanted.file else [name for name, is_whole in files if is_whole]:
        tracker.forget(name)
    engine.connection.register("incoming", INCOMING.empty_table())
    engine.connection.execute(f"create view earlier as from landed where not {theirs}")
    _offer(engine)
    _register_files(engine, tracker, notes.get("present", list(tracker.records)))
    _register_rejects(engine, {})
    return Landing({**notes, **_merge(engine, stage), **write_records(tracker), "warnings": []}, _REJECTS)


def _offer(engine: DuckDBEngine) -> None:
    engine.connection.execute(f"create table cut_off as {read_sql('cut_off')}")
    engine.connection.execute("create table refused (file varchar)")
    engine.connection.execute(
        "create view offered as select * exclude (unterminated, timed) from incoming "
        "anti join cut_off using (file, line) anti join refused using (file)"
    )


def _register_files(engine: DuckDBEngine, tracker: Tracker, present: Sequence[str]) -> None:
    lists = {
        "unchanged": set(present) - tracker.replaced,
        "replaced": tracker.replaced,
        "bad": tracker.refused.keys(),
    }
    for name, files in lists.items():
        engine.connection.register(name, pa.table({"file": pa.array(files, pa.string())}))
    engine.connection.execute("insert into refused from bad")


def _register_rejects(engine: DuckDBEngine, by_file: Mapping[str, Parsed]) -> None:
    rejects = [found.tabulate_rejects(name) for name, found in by_file.items() if found.rejects]
    engine.connection.register("rejects", pa.concat_tables(rejects or [Parsed().tabulate_rejects("")]))
    engine.fetch("create view rejected as from rejects union all from cut_off")


def _merge(engine: DuckDBEngine, stage: Stage) -> dict[str, Any]:
    log.info("stocks: landing the rows")
    stage(read_sql("land"))
    standings = dict(engine.fetch("select standing, count(*) from staged group by 1"))
    disputes = engine.fetch(read_sql("disputes")) if "disputed" in standings else []
    return {
        "standings": standings,
        "disputes": [
            f"{' and '.join(files)} disagree on {ticker} on {day}"
            + (f" and {count - 1:,} more ticker-days" if count > 1 else "")
            + ". What was published stays. Correct or remove one of the files."
            for files, ticker, day, count in disputes
        ],
    }
