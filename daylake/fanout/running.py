"""The three stages of a fan-out's day: listing its ids, running their steps, and closing it."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from daylake.errors import DaylakeError
from daylake.fanout import values
from daylake.fanout.declaration import FanOut
from daylake.fanout.store import Entry, FanOutStore, Outcome, Stage, list_outputs, open_store
from daylake.storage.locks import lock

NAMED_FAILURES = 20

log = logging.getLogger(__name__)

DayResults = tuple[dict[date, Mapping[str, Any]], list[DaylakeError]]
"""The metadata of each day that succeeded, and why the others failed."""


class Ran(NamedTuple):
    """An id whose turn has ended."""

    entry: Entry
    done: int
    """How many of its steps are done now."""
    cause: str = ""
    """Why the next step failed, if it did."""
    trace: str = ""


def finish_days(fan: FanOut, to_list: Collection[date], afresh: bool) -> tuple[set[date], list[DaylakeError]]:
    """List these days, then finish every day that is not closed. Return those closed, and what went wrong."""
    _, errors = list_days(fan, sorted(to_list), afresh)
    with lock(fan.home, f"{fan.name}.steps"), open_store(fan, is_fresh=True) as store:
        working = sorted(day for day, state in store.read_days().items() if state.unfinished)
        entries = list(store.read_entries("day", working))
        errors += explain_failures(fan, run_steps(fan, store, entries, range(len(fan.steps))), len(entries))
        ready = [day for day, state in store.read_days().items() if not state.closed and not state.unfinished]
    closed, more = close_days(fan, sorted(ready))
    return set(closed), errors + more


def list_days(fan: FanOut, days: Sequence[date], afresh: bool) -> DayResults:
    """List and record the ids of these days. With `afresh`, all the listed ids become due again."""
    versions = fan.watch() if fan.watch and days else {}

    def list_day(store: FanOutStore, day: date) -> dict[str, Any]:
        listed = values.dump_listing(fan.list_ids(day))
        if len(listed) > fan.kept_keys:
            raise DaylakeError(f"{day} has {len(listed):,} ids, and the limit is {fan.kept_keys:,}.")
        store.record_listing(day, listed, versions.get(day, ""), afresh)
        return {"ids": len(listed)}

    with open_store(fan, is_fresh=True) as store:
        return _work_on_days(fan, store, "list", days, partial(list_day, store))


def run_steps(fan: FanOut, store: FanOutStore, entries: Sequence[Entry], steps: range) -> Iterator[Ran]:
    """Run those of the steps that each id lacks. The caller holds the lock on the fan-out's steps."""
    from daylake.fanout.workers import run_ids

    for entry in entries:
        if entry.done < steps.start:
            yield Ran(entry, entry.done, f"it needs the step {fan.step_names[entry.done]} first")
    due, logged = [entry for entry in entries if entry.done in steps], time.monotonic()
    for count, (entry, fault) in enumerate(run_ids(fan, store, due, steps.stop), 1):
        done = next((now.done for now in store.read_entries("key", [entry.key])), 0)
        if fault and done < steps.stop:
            store.record_error(entry, f"{fan.step_names[done]}: {fault.cause[:300]}")
            yield Ran(entry, done, fault.cause, fault.trace)
        else:
            yield Ran(entry, done)
        if time.monotonic() - logged > 2:
            log.info("%s: %s of %s ids have run", fan.name, f"{count:,}", f"{len(due):,}")
            logged = time.monotonic()


def explain_failures(fan: FanOut, ended: Iterable[Ran], total: int) -> list[DaylakeError]:
    """Return one error that names the ids that failed, or none."""
    failures = sorted(
        f"{one.entry.id} on {one.entry.day} at {fan.step_names[one.done]}: {one.cause[:300]}"
        for one in ended
        if one.cause
    )
    more = "; the logs have the rest" if len(failures) > NAMED_FAILURES else ""
    message = f"{len(failures):,} of {total:,} ids failed: {'; '.join(failures[:NAMED_FAILURES])}{more}"
    return [DaylakeError(message)] if failures else []


def explain_stale(fan: FanOut) -> str:
    """Return what to tell the user of a day that was closed under other code."""
    return (
        f"The code has changed since this day was closed. Materialize {fan.name}/ids to run it again, "
        f"or {fan.name}/{fan.closing_name} with the config keep_results to accept its results."
    )


def close_days(fan: FanOut, days: Sequence[date], keep_results: bool = False) -> DayResults:
    """Close the days whose ids have all succeeded. With `keep_results`, a stale day stands as it is."""

    def close_day(day: date) -> dict[str, Any]:
        if day not in states:
            raise DaylakeError(f"{day} has not been listed. Materialize {fan.name}/ids first.")
        if states[day].stale:
            if not keep_results:
                raise DaylakeError(f"{day}: {explain_stale(fan)}")
            store.keep_results(day)
            return {"ids": states[day].ids}
        entries, last = list(store.read_entries("day", [day])), len(fan.steps) - 1
        if left := [f"{one.id} ({one.error or 'not run yet'})" for one in entries if one.done <= last]:
            raise DaylakeError(
                f"{len(left):,} of the {len(entries):,} ids of {day} have not succeeded: "
                f"{'; '.join(left[:10])}. Materialize {fan.name}/ids to run them."
            )
        more = None
        if fan.close:
            more = fan.close(day, {one.id: values.load(store.read_value(one.key, last)) for one in entries})
        store.record_closing(states[day], list_outputs(fan, day))
        return {"ids": len(entries), **(more or {})}

    with open_store(fan) as store:
        states = store.read_days()
        return _work_on_days(fan, store, "close", days, close_day)


def _work_on_days(
    fan: FanOut,
    store: FanOutStore,
    stage: Stage,
    days: Sequence[date],
    work: Callable[[date], Mapping[str, Any]],
) -> DayResults:
    """Do the work for each day, and record how it ended. A day that fails spoils no other."""
    results, errors = {}, []
    for day in days:
        try:
            results[day] = work(day)
        except DaylakeError as error:
            errors.append(error)
        except Exception as error:
            log.info("%s failed.", day, exc_info=True)
            errors.append(DaylakeError(f"{day}: {type(error).__name__}: {error}"))
        outcome = Outcome(results[day]) if day in results else Outcome({}, str(errors[-1]))
        store.record_outcome(stage, day, outcome)
    store.prune(max(fan.kept_results, fan.kept_keys))
    return results, errors[:NAMED_FAILURES]
