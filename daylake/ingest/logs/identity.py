"""Which of a file's lines are new. Logs get copied, renamed, gzipped, grown and edited.

Two files are the same log when one's lines begin with the other's. Otherwise the same path with the
same first line of data is an edit, which replaces that log. Anything else is a new log.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import count

import numpy as np

from daylake.ingest.logs.inspection import Found
from daylake.ingest.logs.lines import START, Checksums
from daylake.ingest.logs.notes import Log, LogNotes
from daylake.ingest.logs.ranges import LineRange

_Match = tuple[str, int | None]
"""A log, and the index from which a file's lines replace its own. That is None if it has all of them."""
_COUNTED = ("records", "bad", "days", "span", "clocks", "shares", "repeats")


class Register:
    """The logs known so far, and the log that each file in the source is."""

    def __init__(self, notes: LogNotes, present: Collection[str], load: Callable[[Log], Checksums]) -> None:
        self._notes, self._load, self.logs = notes, load, dict(notes.logs)
        self.files = {name: file.log for name, file in notes.files.items() if name in present}
        self.ranges: dict[str, LineRange] = {}
        """By log, the lines that are to be read into it."""
        self.edited: set[str] = set()
        """The logs of which a known line has changed."""
        self._by_first: dict[str, list[str]] = {}
        for name, log in self.logs.items():
            self._by_first.setdefault(log.first, []).append(name)

    def enter(self, found: Sequence[Found], has_new_rules: bool) -> None:
        """Give each file its log, and find the ranges that are to be read."""
        # Renamed and grown files first, so that it is known which logs still have an unedited copy.
        for one in sorted(found, key=lambda one: not (one.log and self._find_related(one.name, one.log))):
            if not one.log or not one.shape:
                self.files.pop(one.name, None)
                continue
            name, start = self._place(one, one.log)
            log = self.logs[name]
            if start == 0 and self._notes.omits(one.change):
                log = self.logs[name] = log.empty(log.lines)
            is_due = (has_new_rules or one.change.is_due) and start != 0
            # Repeats are not counted by line, so a log that has some cannot lose only its last line.
            if (is_due or (name in self.edited and log.repeats)) and self._is_whole(one.log, log):
                start = 0
            if start is None or log.is_forgotten:
                continue
            start = max(min(start, self.ranges[name].start) if name in self.ranges else start, log.forgotten)
            if start == log.forgotten:
                self.logs[name] = log.empty(start)
            position = max((at for at in one.positions if at.line <= start), default=START)
            known = one.known if one.known and one.known[0] >= position.line else None
            self.ranges[name] = LineRange(one, one.shape, name, start, position, one.log.lines or None, known)

    def _is_whole(self, found: Log, log: Log) -> bool:
        return bool(found.lines) and np.array_equal(self._load(found), self._load(log))

    def _find_related(self, file: str, found: Log) -> _Match | None:
        own = self.files.get(file)
        for name in sorted(self._by_first.get(found.first, ()), key=lambda name: name != own):
            known = self.logs[name]
            ours, theirs = self._load(found), self._load(known)
            shared = min(found.whole_lines, known.whole_lines)
            if not np.array_equal(ours[:shared], theirs[:shared]):
                continue
            if shared < min(found.lines, known.lines) and ours[shared] == theirs[shared]:
                shared += 1
            # A line that differs here is unfinished on one side. It gives way to the finished one.
            older = found.whole_lines < known.whole_lines or (
                found.lines == known.lines and not found.terminated and name != own
            )
            return name, None if shared == found.lines or older else shared
        return None

    def _match(self, one: Found, found: Log) -> _Match:
        own = self.files.get(one.name)
        if own and one.completes:
            return own, 0
        if related := self._find_related(one.name, found):
            return related
        # A copy that was not edited keeps the log as it was, and a forgotten log stays known as it was.
        is_edit = own and self.logs[own].first == found.first and [*self.files.values()].count(own) == 1
        if own and is_edit and not self.logs[own].is_forgotten:
            return own, 0
        names = (found.first[:12] + (f"-{number}" if number else "") for number in count())
        return next(name for name in names if name not in self.logs), 0

    def _place(self, one: Found, found: Log) -> _Match:
        name, start = self._match(one, found)
        self.files[one.name] = name
        if start is not None:
            known = self.logs.get(name, found)
            if name in self._notes.logs and start < self._notes.logs[name].lines:
                self.edited.add(name)
                # Unless it is read from its start, it loses only its unfinished last line.
                known = known._replace(records=known.records - (start < known.lines))
            counts = {field: getattr(known, field) for field in _COUNTED}
            self.logs[name] = found._replace(**counts, forgotten=min(known.forgotten, start))
            if name not in self._by_first.setdefault(found.first, []):
                self._by_first[found.first].append(name)
        return name, start
