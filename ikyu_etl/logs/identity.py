"""Which of a file's lines are new. Logs get copied, renamed, gzipped, grown and edited.

Two files are the same log when one's lines begin with the other's. Otherwise the same path with the
same first line of data is an edit, which replaces that log. Anything else is a new log.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from ikyu_etl.logs.lines import Checksums
from ikyu_etl.logs.notes import Log


@dataclass(frozen=True)
class Match:
    log: str
    start: int | None
    """The file's lines from this index on replace the log's. None if the log has all of them."""


class Register:
    """The logs known so far, and the log that each file in the source is."""

    def __init__(
        self, logs: Mapping[str, Log], files: Mapping[str, str], load: Callable[[Log], Checksums]
    ) -> None:
        self.logs, self.files, self._load = dict(logs), dict(files), load
        self._by_first: dict[str, list[str]] = {}
        for name, log in logs.items():
            self._by_first.setdefault(log.first, []).append(name)

    def find_related(self, file: str, found: Log, completes: bool = False) -> Match | None:
        """`completes` says that the file's first line finishes the only line of the log that it was."""
        own = self.files.get(file)
        if own and completes:
            return Match(own, 0)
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
            return Match(name, None if shared == found.lines or older else shared)
        return None

    def place(self, file: str, found: Log, completes: bool = False) -> Match:
        match = self.find_related(file, found, completes)
        if match is None:
            own = self.files.get(file)
            edited = own and self.logs[own].first == found.first
            # A copy that was not edited keeps the log as it was.
            if own and edited and sum(log == own for log in self.files.values()) == 1:
                match = Match(own, 0)
            else:
                names = (found.first[:12] + (f"-{number}" if number else "") for number in count())
                match = Match(next(name for name in names if name not in self.logs), 0)
        self.files[file] = match.log
        if match.start is not None:
            known = self.logs.get(match.log, found)
            counted = ("records", "bad", "days", "span", "clocks", "shares", "repeats")
            self.logs[match.log] = found._replace(**{name: getattr(known, name) for name in counted})
            if match.log not in self._by_first.setdefault(found.first, []):
                self._by_first[found.first].append(match.log)
        return match
