"""How far a fan-out's days have come."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from daylake.fanout.declaration import FanOut
from daylake.fanout.store import DayState, find_store, open_store


@dataclass(frozen=True)
class Progress:
    """The state of a fan-out's listed days, and the days that are yet to be listed."""

    states: Mapping[date, DayState]
    unlisted: set[date]
    """The days that were never listed, or whose data has changed since."""

    @property
    def open(self) -> set[date]:
        """The days that are listed and not closed."""
        return {day for day, state in self.states.items() if not state.closed}

    @property
    def stale(self) -> set[date]:
        """The days that were closed with the results of other code."""
        return {day for day, state in self.states.items() if state.stale}


def read_days(fan: FanOut) -> Mapping[date, DayState]:
    """Return the state of each listed day. Without object storage, no store is created for this."""
    if not (find_store(fan).exists() or fan.places[1]):
        return {}
    with open_store(fan) as store:
        return store.read_days()


def read_progress(fan: FanOut) -> Progress:
    """Return how far the fan-out's days have come."""
    states, versions = read_days(fan), fan.watch() if fan.watch else {}
    return Progress(
        states, {day for day in versions if day not in states or states[day].version != versions[day]}
    )
