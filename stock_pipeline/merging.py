"""Merging price rows into the landed ones. It opens no price file, so it can run on an executor."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daylake import Column, DaylakeError, Table
from daylake.engines import DuckDBEngine, Task
from daylake.ingest import (
    Landing,
    Parsed,
    Tracker,
)
from daylake.tables import TableFiles, literal
from stock_pipeline.columns import NUMBERS
from stock_pipeline.guards import describe_jumps, judge_restatements
from stock_pipeline.series import FUTURE
from stock_pipeline.tables import LANDED, read_sql

INCOMING = Table(
    "stocks.incoming",
    "The rows of the files that were just read.",
    (
        *(column for column in LANDED.columns if column.name in ("ticker", "date", *NUMBERS)),
        Column("unterminated", "boolean"),
        Column("daylake_file", "string"),
        Column("daylake_line", "long"),
    ),
)
REDONE = pa.schema({"file": pa.string(), "now": pa.string(), "is_whole": pa.bool_()})
RECHECK_SECONDS = 12 * 3600
LEFT_BEHIND = ("replaced", "rejected")
"""The engine's tables that a landing's change to the rejected rows reads."""
_REJECTS = ("file not in (from replaced)", "from rejected")

Stage = Callable[[str], object]
"""Makes a query's rows the whole landed table, and shows them to the engine as `staged`."""

log = logging.getLogger("daylake.stocks")


@dataclass(frozen=True)
class Merge:
    """The files that were just read, and the landed table that they go into."""

    tracker: Tracker
    landed: TableFiles
    notes: Mapping[str, Any]
    present: list[str]
    """The names of all the source's files."""
    read: Mapping[str, Parsed]
    """The files that have rows."""
    accepts_deletions: bool = False

    def carry_out(self, task: Task, engine: DuckDBEngine, stage: Stage) -> Landing:
        """Accept each file that does not look like a split, and stage the table with their rows."""
        tracker, notes, warnings = self.tracker, dict(self.notes), list[str]()
        redone = [(old, new) for new in self.read for old in self._list_redone(new)]
        self._bind(task, engine)
        self._register_redone(engine, redone)
        _offer(engine, read_sql("retained") if redone else "from landed")
        if self.read and self.landed.paths:
            splits, warnings = judge_restatements(engine)
            again = {new for _, new in redone}
            tracker.refused |= {name: cause for name, cause in splits.items() if name not in again}
        names = [name for name in self.read if name not in tracker.refused]
        for name in names:
            is_early = any(reject.reason.endswith(FUTURE) for reject in self.read[name].rejects)
            again_at = time.time() + RECHECK_SECONDS if is_early else None
            tracker.accept(tracker.changes[name], self.read[name].rows, again_at)
        tracker.require_rules_applied("stocks.{}".format)
        self._register_files(engine, names)
        if is_changed := bool(tracker.replaced) or self.present != notes.get("present"):
            notes |= {"present": self.present} | _merge(engine, stage)
            notes["warnings"] = [*warnings, *describe_jumps(engine)] if names else notes.get("warnings", [])
        return self.describe(notes, names, _REJECTS if is_changed else None)

    def forget(
        self, file: str | None, ticker: str | None, task: Task, engine: DuckDBEngine, stage: Stage
    ) -> Landing | None:
        """Stage the table without a file's or a ticker's rows. Return None if it knows no such one."""
        theirs = f"file = {literal(file)}" if file else f"ticker = {literal(ticker or '')}"
        self._bind(task, engine)
        found = engine.fetch(
            f"select file, bool_and({theirs}) from landed group by 1 having bool_or({theirs})"
        )
        if not found and file not in self.tracker.records:
            return None
        for name in [file] if file else [name for name, is_whole in found if is_whole]:
            self.tracker.forget(name)
        _offer(engine, f"from landed where not {theirs}")
        self._register_files(engine, [])
        return self.describe({**self.notes, **_merge(engine, stage), "warnings": []}, [], _REJECTS)

    def describe(
        self, notes: Mapping[str, Any], names: Sequence[str], rejects: tuple[str, str] | None
    ) -> Landing:
        """Return the landing. `names` are those of the files whose rows were staged."""
        tracker = self.tracker
        landing = Landing(
            {**notes, "tracked": tracker.dump(), "duplicates": tracker.count_copied_rows(), "files": None},
            rejects,
            notes.get("disputes", ()),
            warnings=notes.get("warnings", ()),
            again_at=tracker.find_next_due(tracker.started),
        )
        return tracker.report(landing, len(self.present), names)

    def _list_redone(self, name: str) -> list[str]:
        """Return the file's names whose rows came from the same bytes, or by settings that have changed."""
        records, change = self.tracker.records, self.tracker.changes[name]
        return [
            old
            for old in filter(records.__contains__, change.replaces)
            if records[old].digest == change.record.digest or self.tracker.find_conflicts(old)
        ]

    def _bind(self, task: Task, engine: DuckDBEngine) -> None:
        # DuckDB judges them all by the first. Were that small, each join would hold all the rows in memory.
        parts = sorted((part for one in self.read.values() for part in one.parts), key=lambda p: -p.rows)
        engine.bind("parts", task.reach(TableFiles(INCOMING, tuple(part.path for part in parts))))
        engine.bind("landed", task.reach(self.landed))
        engine.fetch(
            "create view incoming as select * rename (daylake_file as file, daylake_line as line) from parts"
        )

    def _register_redone(self, engine: DuckDBEngine, redone: Sequence[tuple[str, str]]) -> None:
        """List the files whose landed rows were read under a wrong name or setting."""
        tracker, rows = self.tracker, []
        for old, new in redone:
            wrong = tracker.find_conflicts(old)
            rows.append({"file": old, "now": new, "is_whole": bool(wrong)})
            is_edited = tracker.records[old].digest != tracker.changes[new].record.digest
            older = f"from landed where file = {literal(old)} and not in_source limit 1"
            if wrong and not self.accepts_deletions and (is_edited or (old == new and engine.fetch(older))):
                raise DaylakeError(
                    f"The change to stocks.{wrong[0]} cannot be applied to the rows that earlier "
                    f"versions of {old} gave. To drop them and keep what it has now, "
                    "use `daylake run --accept-deletions`."
                )
        engine.connection.register("redone", pa.Table.from_pylist(rows, REDONE))

    def _register_files(self, engine: DuckDBEngine, accepted: Sequence[str]) -> None:
        """List what has become of each file, and the rejected rows of those that were accepted."""
        _register_names(engine, "unchanged", {*self.present} - self.tracker.replaced)
        _register_names(engine, "replaced", self.tracker.replaced)
        _register_names(engine, "refused", self.tracker.refused)
        rejects = [self.read[name].tabulate_rejects(name) for name in accepted if self.read[name].rejects]
        engine.connection.register("rejects", pa.concat_tables([Parsed().tabulate_rejects(""), *rejects]))
        engine.fetch("create view rejected as from rejects union all from cut_off")


def _register_names(engine: DuckDBEngine, table: str, files: Collection[str]) -> None:
    engine.connection.register(table, pa.table({"file": pa.array([*files], pa.string())}))


def _offer(engine: DuckDBEngine, earlier: str) -> None:
    """Show the landed rows that may stay as `earlier`, and the new ones that may come as `offered`."""
    engine.fetch(f"create view earlier as {earlier}")
    engine.fetch(f"create table cut_off as {read_sql('cut_off')}")
    _register_names(engine, "refused", ())
    engine.fetch(
        "create view offered as select * exclude (unterminated) from incoming "
        "anti join cut_off using (file, line) anti join refused using (file)"
    )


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
