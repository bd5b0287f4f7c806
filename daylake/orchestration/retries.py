"""How a sensor bounds its attempts at work that keeps failing. Its cursor holds the count."""

import json
from collections.abc import Mapping

ROUNDS = 3
FIRST_WAIT_SECONDS = 300


def choose_due(outstanding: Mapping[str, str], cursor: str | None, now: float) -> tuple[set[str], str]:
    """Return the pieces of work to request now, and the next cursor.

    `outstanding` gives each piece's state. A piece in a new state is due at once. One that is still in the
    state in which it was requested is due again after a growing wait, up to `ROUNDS` times in all.
    """
    before, after, due = json.loads(cursor or "{}"), {}, set()
    for name, state in outstanding.items():
        was, rounds, not_before = before.get(name, [None, 0, 0])
        if was != state:
            rounds, not_before = 0, 0
        if rounds < ROUNDS and now >= not_before:
            due.add(name)
            rounds, not_before = rounds + 1, int(now) + FIRST_WAIT_SECONDS * 6**rounds
        after[name] = [state, rounds, not_before]
    return due, json.dumps(after, separators=(",", ":"))
