"""A fan-out's decisions: which days keep their partition keys, and which ranges of keys to run."""

from collections.abc import Collection, Container, Iterable, Sequence
from datetime import date
from itertools import pairwise

from daylake.fanout.store import DayState

BATCH_IDS = 5_000
MAX_RANGES = 8


def choose_kept_days(states: Iterable[DayState], working: Container[date], max_keys: int) -> list[date]:
    """Return the days whose ids stay in Dagster as partitions.

    Days with work to run come first, and then the most recently listed, for as long as their keys fit.
    """
    kept, keys = [], 0
    for state in sorted(states, key=lambda state: (state.day not in working, -state.listed_at)):
        keys += state.ids
        if keys > max_keys:
            break
        kept.append(state.day)
    return sorted(kept)


def choose_ranges(keys: Sequence[str], wanted: Collection[str]) -> list[tuple[str, str]]:
    """Return a few ranges that cover the wanted keys, each as its first and last key.

    `keys` is in Dagster's order, which is that of insertion. Where the wanted keys are too scattered, a range
    takes in others, which are only reported again.
    """
    places = [at for at, key in enumerate(keys) if key in wanted]
    gaps = sorted(((a, b) for a, b in pairwise(places) if b > a + 1), key=lambda gap: gap[0] - gap[1])
    cuts = {after for _, after in gaps[: MAX_RANGES - 1]}
    ranges: list[list[int]] = []
    for at in places:
        if not ranges or at in cuts or at - ranges[-1][0] >= BATCH_IDS:
            ranges.append([at, at])
        ranges[-1][1] = at
    return [(keys[first], keys[last]) for first, last in ranges]
