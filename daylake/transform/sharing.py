"""Finding the days for which a table can share its input's files, as it only selects columns of them."""

import re
import tempfile
from datetime import date
from pathlib import Path

from daylake.settings import Settings
from daylake.storage.folder_interface import MAX_COPY_BYTES
from daylake.storage.ledger import EMPTY
from daylake.storage.staging import Engine
from daylake.storage.transaction import Transaction
from daylake.tables.days import UNDATED, to_ranges
from daylake.tables.declarations import Table
from daylake.tables.sql import identifier, split_tokens
from daylake.transform import planner
from daylake.transform.graph import LakeState

_COMPARISON = re.compile(r"(\w+) = ('\w*')")


def find_shared_days(
    state: LakeState, transaction: Transaction, engine: Engine, settings: Settings, batch: list[date] | None
) -> set[date]:
    """Return the days of the batch whose files in the input hold exactly the rows that the table would get.

    There are none on Databricks. It could not audit such files, since it reads a table's files only through
    that table.
    """
    table = transaction.table
    if (
        len(table.inputs) != 1
        or table.compute
        or settings.engine == "databricks"
        or (table.day and not batch)
    ):
        return set()
    snapshot = state.snapshot(table.inputs[0].table)
    if snapshot.table.locate or (condition := _read_selection(table, snapshot.stored)) is None:
        return set()
    if transaction.has_years or any(len(period) == 4 for period in snapshot.periods):
        return set()
    if (is_remote := snapshot.holder.is_remote) and snapshot.lender:
        return set()
    if snapshot.largest_file_bytes > MAX_COPY_BYTES if is_remote else not _has_links(transaction.scratch):
        return set()
    days = set(batch or [UNDATED])
    others = {*snapshot.ledger.filled, *transaction.base.ledger.filled} - days
    # A day that is up to date with all its input's rows has those rows in the input's files too.
    periods, built = set(map(table.period_of, days)), transaction.base.ledger.days
    beside = {day for day in others & built.keys() if table.period_of(day) in periods}
    for day, inputs in planner.fingerprint(
        state, table, beside & planner.list_expected(state, table)
    ).items():
        if (built[day].inputs, built[day].rows) == (inputs, snapshot.ledger.days.get(day, EMPTY).rows):
            others.remove(day)
    mixed = set(map(table.period_of, others))
    days = {day for day in days if table.period_of(day) not in mixed}
    if days and condition:
        dropped = f"select {table.day_sql} from given where ({condition}) is not true limit 1"
        if transaction.ask(engine, {"given": snapshot.files(to_ranges(days))}, {"dropped": dropped})[
            "dropped"
        ]:
            return set()
    return days


def _read_selection(table: Table, source: Table) -> str | None:
    """Return the WHERE condition of SQL that only passes on the source's columns, or None for other SQL.

    The condition is empty if there is none. The only one that is recognised is that a column equals a word.
    No personal column may be left out.
    """
    kept = {(column.name, column.type) for column in table.columns}
    offered = {(column.name, column.type): column for column in source.columns}
    if table.shape[1:] != source.shape[1:] or not kept <= offered.keys():
        return None
    if any(column.personal for shape, column in offered.items() if shape not in kept):
        return None
    plain = {identifier(name): name.lower() for name in [*table.column_names, *source.name.split(".")]}
    words = " ".join(plain.get(word, word) for word in split_tokens(table.sql or ""))
    selection, _, condition = words.partition(" where ")
    lists = ["*", " , ".join(table.column_names).lower()]
    if selection not in [f"select {names} from {source.name.replace('.', ' . ')}" for names in lists]:
        return None
    return condition if not condition or _COMPARISON.fullmatch(condition) else None


def _has_links(folder: Path) -> bool:
    """Return whether the folder's file system has hard links. Some, such as exFAT, have none."""
    with tempfile.TemporaryDirectory(dir=folder) as trial:
        Path(trial, "file").touch()
        try:
            Path(trial, "link").hardlink_to(Path(trial, "file"))
        except OSError:
            return False
    return True
