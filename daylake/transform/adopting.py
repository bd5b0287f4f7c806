"""Publishing the files that a diff or an environment has built, where their fingerprints still match."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date

from daylake.errors import DaylakeError
from daylake.storage.commits import commit, link_periods
from daylake.storage.environments import list_environments
from daylake.storage.ledger import EMPTY, Ledger, dump_declaration
from daylake.storage.snapshots import Snapshot, open_snapshot
from daylake.storage.transaction import Transaction
from daylake.tables.days import describe
from daylake.transform import planner
from daylake.transform.graph import LakeState


def adopt(state: LakeState, transaction: Transaction, due: Collection[date], cause: str) -> Ledger | None:
    """Commit an environment's copy of the table, if it is what building the due days would give.

    Return the new ledger, or None if no environment has such a copy. The audits need not run again: they are
    a part of the recipe, so they have passed in the environment.
    """
    base = transaction.base
    for environment in list_environments(base.store).values():
        # Another diff may remove its files at any moment.
        with suppress(OSError, DaylakeError):
            found = environment.holds(base.table.name) and open_snapshot(environment, base.table)
            if not found or not _is_current(state, found, base.ledger, due):
                continue
            old, new, table = base.ledger, found.ledger, base.table
            table = replace(table, columns=found.stored.columns) if found.is_reshaped else table
            is_reshaped = table.shape != base.stored.shape
            if is_reshaped and state.graph.find_broken_by(table):
                return None
            days = {*old.days, *new.days}
            changed = {day for day in days if old.days.get(day, EMPTY)[:2] != new.days.get(day, EMPTY)[:2]}
            kept = set() if is_reshaped else _find_equal_periods(base, found, changed)
            added = link_periods(found, found.periods.keys() - kept, transaction.scratch)
            break
    else:
        return None
    changes = old.list_changes(changed & new.days.keys() if is_reshaped else changed, cause)
    ledger = replace(new, notes=old.notes, declared=dump_declaration(table), changes=changes)
    shown = describe(changed & new.days.keys(), limit=20) if table.day else "all" if changed else ""
    summary = {"days": shown, "rows": ledger.rows, "cause": cause}
    commit(base, table, base.periods.keys() - kept, added, ledger, summary)
    return ledger


def _is_current(state: LakeState, found: Snapshot, old: Ledger, due: Collection[date]) -> bool:
    """Return whether `found` has the due days built from today's inputs, and the others as published."""
    table, days = found.table, found.ledger.days
    if found.is_reshaped and (table.sql or table.shape[1:] != found.stored.shape[1:]):
        return False
    expected = planner.list_expected(state, table)
    staying = old.days.keys() - planner.list_surplus(state, table, expected) - set(due)
    if days.keys() != staying.union(due) or any(days[day][:3] != old.days[day][:3] for day in staying):
        return False
    return all(days[day].inputs == now for day, now in planner.fingerprint(state, table, due).items())


def _find_equal_periods(base: Snapshot, found: Snapshot, changed: Collection[date]) -> set[str]:
    touched = {str(day)[:length] for day in changed for length in (4, 7, 10)}
    return {
        period
        for period in base.periods.keys() & found.periods.keys() - touched
        if sum(base.periods[period].values()) == sum(found.periods[period].values())
    }
