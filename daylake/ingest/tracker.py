"""Which of a source's files must be read: the new, grown, changed and renamed, and those with new rules."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.listing import END_BYTES, REMOTE_TASK_BYTES, SourceFile, share_out
from daylake.ingest.sources import Landing, name_some
from daylake.storage.records import dump_records, load_records

TRUSTED_BYTES = 4_000_000
"""From this size on, a quick look takes a longer file whose old ends are the same to have only grown."""
VERIFY_SECONDS = 24 * 3600


class Tracked(NamedTuple):
    """A file as it was when its rows were landed."""

    stamp: str
    digest: str
    rules: str = ""
    """The settings by which it was parsed, as JSON."""
    rows: int = 0
    is_copy: bool = False
    """Whether another file with the same bytes stands for it."""
    again_at: float | None = None
    """When it is due again, since it has rows that were in the future."""
    size: int = 0
    """Only for a file that is appended to, whose digest is that of its ends."""
    verify_at: float | None = None
    """When all its bytes are compared again, since it was taken to have only grown."""
    meaning: str | None = None
    """What its name adds to its rows, such as a ticker. Formats 1 and 2 did not record it."""
    is_forgotten: bool = False


UNKNOWN = Tracked("", "")


@dataclass(frozen=True)
class Change:
    """A file that must be read, with the record that it gets once it is accepted."""

    file: SourceFile
    record: Tracked
    replaces: tuple[str, ...]
    """The names under which rows go when this file's come: its own, and those that its bytes had."""
    is_grown: bool = False
    """Whether only the bytes beyond its earlier size need reading."""
    is_due: bool = False
    """Whether what was landed of it must be parsed again, by new rules or at a later time."""


class Tracker:
    """Compares the files with the records of the last landing. `records` follows what is accepted."""

    def __init__(self, known: Mapping[str, Tracked], rules: Mapping[str, object] | str = "") -> None:
        """Start from the `known` records.

        `rules` has the settings that files are parsed by. Those that are unset must be left out.
        """
        self.records, self.started = dict(known), time.time()
        self.rules = (
            rules if isinstance(rules, str) else json.dumps(rules, sort_keys=True, separators=(",", ":"))
        )
        self.refused: dict[str, str] = {}
        self.replaced: set[str] = set()
        self.changes: dict[str, Change] = {}
        """By name, what `find_changes` last found."""
        self._copies: dict[str, dict[str, Tracked]] = {}
        """By original, the copies that keep their own earlier rows unless it turns out to have some."""

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None, rules: Mapping[str, object] | str = "") -> "Tracker":
        """Return a tracker of the records that `dump` gave."""
        return cls(load_records(Tracked, stored), rules)

    def dump(self) -> dict[str, Any]:
        """Return the records in a form that JSON can store."""
        return dump_records(self.records)

    def count_copied_rows(self) -> int:
        """Return the number of rows in the files that are copies of others."""
        rows = {one.digest: one.rows for one in self.records.values() if not one.is_copy}
        return sum(rows.get(one.digest, 0) for one in self.records.values() if one.is_copy)

    def find_conflicts(self, name: str) -> list[str]:
        """Return the settings that the file's rows were parsed by, and that have changed since."""
        if (earlier := self.records.get(name, UNKNOWN).rules) in ("", self.rules):
            return []
        now = json.loads(self.rules)
        return [key for key, value in json.loads(earlier).items() if now.get(key) != value]

    def find_changes(
        self, pool: Pool, files: Sequence[SourceFile], meaning: Callable[[str], str] = lambda _: ""
    ) -> list[Change]:
        """Return the files that must be parsed, and record the others as they are now.

        `meaning` tells what any name adds to a file's rows. Files alike in that and in bytes are copies.
        """
        present = {file.name for file in files}
        found = self._identify(pool, files, meaning)
        self.records = {
            name: was for name, was in self.records.items() if name in present or was.rows or was.is_forgotten
        }
        forgotten = {(was.digest, was.meaning) for was in self.records.values() if was.is_forgotten}
        # By digest, the records whose name has gone, or has other bytes now.
        left: dict[str, dict[str, Tracked]] = {}
        for name, was in self.records.items():
            has_left = name not in present or found.get(name, was).digest != was.digest
            if has_left and (was.rows or was.is_forgotten):
                left.setdefault(was.digest, {})[name] = was
        landed = {name for name, now in found.items() if self._is_landed(name, now)}
        changes, originals = [], dict[tuple[str, str | None], str]()
        # A file that is landed as it is stands for its copies.
        for file in sorted(files, key=lambda file: file.name not in landed):
            if not (now := found.get(name := file.name)):
                continue
            was, others = self.records.get(name, UNKNOWN), left.get(now.digest, {})
            original = originals.setdefault((now.digest, now.meaning), name)
            earlier = [old for old, one in others.items() if one.meaning == now.meaning]
            if not earlier and was.digest != now.digest:
                earlier = [old for old in others if old not in present]
            # The records of the files that this one has been.
            past = [was] if was.digest == now.digest and not was.is_copy else [others[old] for old in earlier]
            if name in landed and original == name:
                self.records[name] = was._replace(stamp=now.stamp)
            elif (now.digest, now.meaning) in forgotten or (past and all(one.is_forgotten for one in past)):
                forgotten.add((now.digest, now.meaning))
                self._set_aside(name, now._replace(is_forgotten=True))
            elif original == name:
                changes.append(Change(file, now, (name, *(old for old in earlier if others[old].rows))))
            elif not was.rows or (original in landed and self.records[original].rows):
                self._set_aside(name, now._replace(is_copy=True))
            else:
                self._copies.setdefault(original, {})[name] = now._replace(is_copy=True)
        self.changes = {one.file.name: one for one in sorted(changes, key=lambda one: one.file.name)}
        return [*self.changes.values()]

    def _set_aside(self, name: str, record: Tracked) -> None:
        if self.records.get(name, UNKNOWN).rows:
            self.replaced.add(name)
        self.records[name] = record

    def find_appended(self, files: Sequence[SourceFile], is_quick: bool = False) -> list[Change]:
        """Return the changes among files that keep growing. Their reader must tell the copies.

        Only a quick look takes a large file to have merely grown. Any later full one has it compared whole.
        """
        known, now, changes = self.records, time.time(), []
        self.records = {file.name: known[file.name] for file in files if file.name in known}
        for file in files:
            was, stamp = known.get(file.name, Tracked("", "", self.rules)), file.stamp()
            is_due = was.rules != self.rules or (was.again_at or inf) <= now
            is_doubted = is_due or (was.verify_at is not None and (was.verify_at <= now or not is_quick))
            if stamp == was.stamp and not is_doubted:
                continue
            try:
                size = file.size
                digest = file.digest_ends(size) if size >= TRUSTED_BYTES else ""
                is_grown = (
                    is_quick
                    and not is_doubted
                    and TRUSTED_BYTES <= was.size < size
                    and file.digest_ends(was.size) == was.digest
                )
            except OSError as error:
                self.refused[file.name] = str(error)
                continue
            verify_at = (was.verify_at or now + VERIFY_SECONDS) if is_grown else None
            record = Tracked(stamp, digest, self.rules, size=size, verify_at=verify_at)
            changes.append(Change(file, record, (file.name,), is_grown, is_due))
        return changes

    def _is_landed(self, name: str, now: Tracked) -> bool:
        was = self.records.get(name, UNKNOWN)
        if was.is_copy or (was.again_at and was.again_at <= time.time()):
            return False
        return (was.digest, was.rules, was.meaning) == (now.digest, now.rules, now.meaning)

    def _identify(
        self, pool: Pool, files: Sequence[SourceFile], meaning: Callable[[str], str]
    ) -> dict[str, Tracked]:
        """Return, by name, each file as it is now. Only one whose stamp has changed is opened."""
        found, unknown = dict[str, Tracked](), list[SourceFile]()
        for file in files:
            last = self.records.get(file.name, UNKNOWN)
            found[file.name] = Tracked(file.stamp(), last.digest, self.rules, meaning=meaning(file.name))
            if last.stamp != found[file.name].stamp or last.meaning is None:
                unknown.append(file)
        groups = share_out(unknown, lambda file: file.size, REMOTE_TASK_BYTES if pool.spread else 0)
        digests = (digest for group in pool.map(_digest_all, groups) for digest in group)
        former: dict[str, list[str]] = {}
        for name, was in self.records.items():
            if was.meaning is None:
                former.setdefault(was.digest, []).append(name)
        for file, digest in zip(unknown, digests, strict=True):
            if isinstance(digest, Exception):
                self.refused[file.name] = str(digest)
                del found[file.name]
                continue
            found[file.name] = found[file.name]._replace(digest=digest)
            for name in self._find_former(file, digest, former) if former else ():
                was = self.records[name]._replace(digest=digest, meaning=meaning(name))
                # Those formats recorded a forgotten file just as they did an empty one.
                is_forgotten = was.is_forgotten or not (was.rows or was.is_copy or _is_one_line(file))
                self.records[name] = was._replace(is_forgotten=is_forgotten)
        return found

    def _find_former(self, file: SourceFile, digest: str, former: Mapping[str, list[str]]) -> list[str]:
        """Return the names under which format 1 or 2 recorded this file.

        They hashed its bytes as they were stored. In a bucket, format 2 took its size and ETag instead.
        """
        names = [*former.get(digest, ()), *former.get(file.digest_as_stored(), ())]
        own, plain = (self.records.get(name, UNKNOWN) for name in (file.name, file.name.rpartition(".")[0]))
        if own.meaning is None and own.stamp == file.stamp():
            return [*names, file.name]
        if own is UNKNOWN and plain.meaning is None and plain.digest == plain.stamp != "":
            # It may be an object that was packed since, whose ETag has gone with it.
            with file.open_unpacked() as stream:
                size = sum(map(len, iter(lambda: stream.read(END_BYTES), b"")))
            if plain.stamp.startswith(f"{size}:"):
                return [*names, file.name.rpartition(".")[0]]
        return names

    def accept(self, change: Change, rows: int, again_at: float | None = None) -> None:
        """Record that the file's rows take the place of its earlier ones, under whichever name those are."""
        for name in change.replaces:
            if name in self.records and self.records[name].digest == change.record.digest:
                del self.records[name]
        self.replaced.update(change.replaces)
        self.records[change.file.name] = change.record._replace(rows=rows, again_at=again_at)
        for name, copy in self._copies.get(change.file.name, {}).items() if rows else ():
            self._set_aside(name, copy)

    def pass_over(self, change: Change) -> None:
        """Record that the file has no rows now. A file that was emptied keeps the rows that it gave."""
        was = self.records.get(change.file.name)
        if not was or not was.rows:
            self.accept(change, 0)

    def require_rules_applied(self, name_setting: Callable[[str], str]) -> None:
        """Raise if a file's rows were parsed by other rules, since they cannot stand beside the new ones."""
        stuck = sorted(name for name, was in self.records.items() if was.rows and self.find_conflicts(name))
        if not stuck:
            return
        change = f"The change to {name_setting(self.find_conflicts(stuck[0])[0])}"
        if refused := [name for name in stuck if name in self.refused]:
            raise DaylakeError(
                f"{change} was not applied: {refused[0]} was refused: {self.refused[refused[0]]}."
            )
        raise DaylakeError(
            f"{change} needs every file read again, but {name_some(stuck)} is no longer in the source, or is "
            "empty. Restore it, or take its rows out with `daylake forget`."
        )

    def forget(self, name: str) -> None:
        """Mark a file as forgotten, so that its bytes are not read again under any name or by any rules."""
        if record := self.records.get(name):
            self.records[name] = record._replace(rows=0, again_at=None, is_forgotten=not record.is_copy)
        self.replaced.add(name)

    def find_next_due(self, since: float = 0) -> float | None:
        """Return the earliest time after `since` at which a file must be read or verified again, if any."""
        records = (one for name, one in self.records.items() if name not in self.refused)
        times = [at for one in records for at in (one.again_at, one.verify_at) if at]
        return min((at for at in times if at > since), default=None)

    def report(self, landing: Landing, files: int, read: Sequence[str]) -> Landing:
        """Return the landing with the refusals, the count of the source's files, and those that were read."""
        refusals = [f"{name} was refused: {cause}." for name, cause in sorted(self.refused.items())]
        counts = {"files": files, "files read": len(read), "files refused": len(refusals)}
        return replace(landing, problems=[*refusals, *landing.problems], counts=counts, cause=name_some(read))


def _is_one_line(file: SourceFile) -> bool:
    with file.open_unpacked() as stream:
        return len(stream.read(END_BYTES).strip().splitlines()) < 2


def _digest_all(task: Task, files: Sequence[SourceFile]) -> list[str | Exception]:
    found: list[str | Exception] = []
    for file in files:
        try:
            found.append(file.digest())
        except (BadFileError, OSError) as error:
            found.append(error)
    return found
