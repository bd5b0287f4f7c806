"""Merging price rows into the landed ones. It opens no price file, so it can run on an executor."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daylake import DaylakeError
from daylake.engines import DuckDBEngine, Task
from daylake.ingest import (
    REJECTS,
    Change,
    Landing,
    Rejects,
    Spelling,
    Tracked,
    Tracker,
    Unwanted,
    find_conflicts,
    name_some,
    tabulate_rejects,
)
from daylake.storage import Transaction, fetch_files
from daylake.tables import TableFiles, literal
from stock_pipeline.guards import describe_jumps, judge_restatements
from stock_pipeline.notes import read_records, write_records
from stock_pipeline.prices import FUTURE
from stock_pipeline.spooling import INCOMING, Spool
from stock_pipeline.tables import read_sql

REDONE = pa.schema({"file": pa.string(), "now": pa.string(), "is_whole": pa.bool_()})
RECHECK_SECONDS = 12 * 3600
LEFT_BEHIND = ("replaced", "rejected")
"""The engine's tables that a landing's change to the rejected rows reads."""
_REJECTS = Rejects("file not in (from replaced)", "from rejected")

log = logging.getLogger("daylake.stocks")


@dataclass(frozen=True)
class Merge:
    tracker: Tracker
    changes: Sequence[Change]
    """Those of the files that were read and have rows."""
    spool: Spool
    present: list[str]
    """The names of all the source's files."""
    spelling: Spelling
    accepts_deletions: bool

    def stage(self, transaction: Transaction, engine: DuckDBEngine) -> Landing:
        tracker, notes, warnings = self.tracker, dict(transaction.base.ledger.notes), list[str]()
        known = read_records(notes)
        redone = [
            (name, one) for one in self.changes for name in one.replaces if _is_redone(known.get(name), one)
        ]
        self._bind_incoming(transaction, engine)
        self._bind_earlier(transaction, engine, redone, known)
        _offer(engine)
        if self.changes and transaction.base.ledger.rows:
            splits, warnings = judge_restatements(engine)
            again = {one.file.name for _, one in redone}
            tracker.refused |= {name: cause for name, cause in splits.items() if name not in again}
        accepted = [one for one in self.changes if one.file.name not in tracker.refused]
        for change in accepted:
            count, rejects = self.spool.read[change.file.name]
            is_early = any(reject.reason.endswith(FUTURE) for reject in rejects)
            tracker.accept(change, count, time.time() + RECHECK_SECONDS if is_early else None)
        tracker.require_rules_applied(self.spelling.name)
        names = [one.file.name for one in accepted]
        _register_files(engine, tracker, self.present)
        _register_rejects(engine, [tabulate_rejects(name, self.spool.read[name][1]) for name in names])
        if is_changed := bool(tracker.replaced) or self.present != notes.get("present"):
            notes |= {"present": self.present} | _merge(transaction, engine)
            notes["warnings"] = [*warnings, *describe_jumps(engine)] if names else notes.get("warnings", [])
        return self.describe(notes, names, _REJECTS if is_changed else None)

    def describe(self, notes: Mapping[str, Any], names: Sequence[str], rejects: Rejects | None) -> Landing:
        """`names` are those of the files whose rows were staged."""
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

    def _bind_incoming(self, transaction: Transaction, engine: DuckDBEngine) -> None:
        if not self.spool.paths:
            engine.connection.register("incoming", INCOMING.empty_table())
            return
        # DuckDB judges them all by the first. Were that small, each join would hold all the rows in memory.
        paths = tuple(sorted(self.spool.paths, key=self.spool.paths.__getitem__, reverse=True))
        fetched = fetch_files(Task.here(transaction).reach(TableFiles(transaction.table, paths)))
        spooled = ", ".join(map(literal, fetched))
        engine.fetch(f"create view incoming as from read_parquet([{spooled}], hive_partitioning = false)")

    def _bind_earlier(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        redone: Sequence[tuple[str, Change]],
        known: Mapping[str, Tracked],
    ) -> None:
        """As `earlier`, the landed rows without those that were read under a wrong name or setting."""
        wrong = {
            name: keys[0]
            for name, _ in redone
            if (keys := find_conflicts(known[name].rules, self.tracker.rules))
        }
        rows = [{"file": name, "now": one.file.name, "is_whole": name in wrong} for name, one in redone]
        engine.connection.register("redone", pa.Table.from_pylist(rows, REDONE))
        engine.bind("landed", transaction.base.files())
        for name, one in redone if not self.accepts_deletions else ():
            older = f"select 1 from landed where file = {literal(name)} and not in_source limit 1"
            if name in wrong and (
                known[name].digest != one.record.digest or (name == one.file.name and engine.fetch(older))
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
    rules: str, unwanted: Unwanted, transaction: Transaction, engine: DuckDBEngine
) -> Landing | None:
    notes = transaction.base.ledger.notes
    tracker = Tracker(read_records(notes), rules)
    theirs = (
        f"file = {literal(unwanted.file)}" if unwanted.file else f"ticker = {literal(unwanted.ticker or '')}"
    )
    engine.bind("landed", transaction.base.files())
    files = engine.fetch(f"select file, bool_and({theirs}) from landed group by 1 having bool_or({theirs})")
    if not files and unwanted.file not in tracker.records:
        return None
    for name in [unwanted.file] if unwanted.file else [name for name, is_whole in files if is_whole]:
        tracker.forget(name)
    engine.connection.register("incoming", INCOMING.empty_table())
    engine.connection.execute(f"create view earlier as from landed where not {theirs}")
    _offer(engine)
    _register_files(engine, tracker, notes.get("present", list(tracker.records)))
    _register_rejects(engine, [])
    return Landing(
        {**notes, **_merge(transaction, engine), **write_records(tracker), "warnings": []}, _REJECTS
    )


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


def _register_rejects(engine: DuckDBEngine, rejects: Sequence[pa.Table]) -> None:
    engine.connection.register("rejects", pa.concat_tables([REJECTS.empty_table(), *rejects]))
    engine.fetch("create view rejected as from rejects union all from cut_off")


def _merge(transaction: Transaction, engine: DuckDBEngine) -> dict[str, Any]:
    log.info("stocks: landing the rows")
    transaction.stage(engine, read_sql("land"), None)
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


def _is_redone(was: Tracked | None, change: Change) -> bool:
    """Whether the earlier rows were read from the same bytes, or by settings that have been corrected."""
    return bool(
        was and (was.digest == change.record.digest or find_conflicts(was.rules, change.record.rules))
    )
