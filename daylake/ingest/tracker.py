"""Which of a source's files must be read: the new, grown, changed and renamed, and those with new rules."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.listing import SourceFile, group_by_size
from daylake.ingest.sources import name_some

TRUSTED_BYTES = 4_000_000
"""From this size on, a quick look takes a longer file whose old ends are the same to have only grown."""
DIGEST_BYTES = 30_000_000
VERIFY_SECONDS = 24 * 3600


class Tracked(NamedTuple):
    """A file as it was when its rows were landed."""

    stamp: str
    digest: str
    rules: str = ""
    """The settings by which it was parsed, as `write_rules` gives them."""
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


def write_rules(rules: Mapping[str, object]) -> str:
    """Leave out what is unset: a file that needed no setting is not at odds with a later one."""
    return json.dumps(rules, sort_keys=True, separators=(",", ":"))


def find_conflicts(earlier: str, rules: str) -> list[str]:
    """The settings that rows were parsed by, and that have changed since."""
    now = json.loads(rules)
    return [key for key, value in json.loads(earlier or "{}").items() if now.get(key) != value]


def count_copied_rows(records: Mapping[str, Tracked]) -> int:
    rows = {record.digest: record.rows for record in records.values() if not record.is_copy}
    return sum(rows.get(record.digest, 0) for record in records.values() if record.is_copy)


@dataclass(frozen=True)
class Change:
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

    def __init__(self, known: Mapping[str, Tracked], rules: str) -> None:
        self.records, self.rules = dict(known), rules
        self.refused: dict[str, str] = {}
        self.replaced: set[str] = set()

    def find_changes(
        self, pool: Pool, files: Sequence[SourceFile], meaning: Callable[[str], str] = lambda _: ""
    ) -> list[Change]:
        """`meaning` is what a file's name adds to its rows. Files alike in that and in bytes are copies."""
        present = {file.name for file in files}
        self.records = {
            name: was for name, was in self.records.items() if name in present or was.rows or was.is_forgotten
        }
        found = self._identify(pool, files, meaning)
        forgotten = {(was.digest, was.meaning) for was in self.records.values() if was.is_forgotten}
        # The bytes whose rows are landed under a name that has gone, or that has other bytes now.
        moved: dict[object, list[str]] = {}
        for name, was in self.records.items():
            if was.rows and name not in present:
                moved.setdefault(was.digest, []).append(name)
            elif was.rows and found.get(name, was).digest != was.digest:
                moved.setdefault((was.digest, was.meaning), []).append(name)
        changes, originals = [], dict[tuple[str, str | None], str]()
        # A file that is landed as it is stands for its copies.
        for file in sorted(files, key=lambda file: not self._is_landed(file.name, found.get(file.name))):
            if not (now := found.get(name := file.name)):
                continue
            original = originals.setdefault((now.digest, now.meaning), name)
            if self._is_landed(name, now) and original == name:
                self.records[name] = self.records[name]._replace(stamp=now.stamp, meaning=now.meaning)
            elif (is_forgotten := (now.digest, now.meaning) in forgotten) or original != name:
                if name in self.records and self.records[name].rows:
                    self.replaced.add(name)
                self.records[name] = now._replace(is_copy=not is_forgotten, is_forgotten=is_forgotten)
            else:
                earlier = [*moved.pop(now.digest, ()), *moved.pop((now.digest, now.meaning), ())]
                changes.append(Change(file, now, (name, *earlier)))
        return sorted(changes, key=lambda change: change.file.name)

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

    def _is_landed(self, name: str, now: Tracked | None) -> bool:
        was = self.records.get(name)
        if not was or not now or was.is_copy or (was.again_at and was.again_at <= time.time()):
            return False
        return (was.digest, was.rules, was.meaning) == (now.digest, now.rules, now.meaning)

    def _identify(
        self, pool: Pool, files: Sequence[SourceFile], meaning: Callable[[str], str]
    ) -> dict[str, Tracked]:
        """Return, by name, each file as it is now. Only one whose stamp has changed is opened."""
        found, unknown = dict[str, Tracked](), list[SourceFile]()
        for file in files:
            last = self.records.get(file.name, Tracked("", ""))
            found[file.name] = Tracked(file.stamp(), last.digest, self.rules, meaning=meaning(file.name))
            if last.stamp != found[file.name].stamp or last.meaning is None:
                unknown.append(file)
        # Formats 1 and 2 knew a file by its bytes as they were stored, and recorded no meaning.
        former: dict[str, list[str]] = {}
        for name, was in self.records.items():
            if was.meaning is None:
                former.setdefault(was.digest, []).append(name)
        groups = list(group_by_size(unknown, lambda file: file.size, DIGEST_BYTES))
        digests = (digest for group in pool.map(_digest_all, groups) for digest in group)
        for file, digest in zip(unknown, digests, strict=True):
            if isinstance(digest, Exception):
                self.refused[file.name] = str(digest)
                del found[file.name]
                continue
            found[file.name] = now = found[file.name]._replace(digest=digest)
            if former and (stored := digest if digest in former else file.digest_as_stored()) in former:
                for name in former[stored]:
                    was = self.records[name]._replace(digest=digest, meaning=now.meaning)
                    self.records[name] = was._replace(is_forgotten=not was.rows and not was.is_copy)
        return found

    def accept(self, change: Change, rows: int, again_at: float | None = None) -> None:
        """The file's rows take the place of its earlier ones, under whichever name those are."""
        for name in change.replaces:
            if name in self.records and self.records[name].digest == change.record.digest:
                del self.records[name]
        self.replaced.update(change.replaces)
        self.records[change.file.name] = change.record._replace(rows=rows, again_at=again_at)

    def pass_over(self, change: Change) -> None:
        """The file has no rows now. An emptied file takes none away."""
        was = self.records.get(change.file.name)
        if not was or not was.rows:
            self.accept(change, 0)

    def require_rules_applied(self, name_setting: Callable[[str], str]) -> None:
        """Rows that were parsed by other rules cannot stand beside the new ones."""
        earlier = {was.rules for was in self.records.values() if was.rows}
        conflicts = {rules: keys for rules in earlier if (keys := find_conflicts(rules, self.rules))}
        if not (
            stuck := sorted(name for name, was in self.records.items() if was.rows and was.rules in conflicts)
        ):
            return
        change = f"The change to {name_setting(conflicts[self.records[stuck[0]].rules][0])}"
        if refused := [name for name in stuck if name in self.refused]:
            raise DaylakeError(
                f"{change} was not applied: {refused[0]} was refused: {self.refused[refused[0]]}."
            )
        raise DaylakeError(
            f"{change} needs every file read again, but {name_some(stuck)} is no longer in the source, or is "
            "empty. Restore it, or take its rows out with `daylake forget`."
        )

    def forget(self, name: str) -> None:
        """Its bytes are not read again, under any name or by any rules."""
        if record := self.records.get(name):
            self.records[name] = record._replace(rows=0, again_at=None, is_forgotten=not record.is_copy)
        self.replaced.add(name)

    def find_next_due(self, since: float = 0) -> float | None:
        records = (one for name, one in self.records.items() if name not in self.refused)
        times = [at for one in records for at in (one.again_at, one.verify_at) if at]
        return min((at for at in times if at > since), default=None)

    def list_refusals(self) -> list[str]:
        return [f"{name} was refused: {cause}." for name, cause in sorted(self.refused.items())]


def _digest_all(task: Task, files: Sequence[SourceFile]) -> list[str | Exception]:
    found: list[str | Exception] = []
    for file in files:
        try:
            found.append(file.digest())
        except (BadFileError, OSError) as error:
            found.append(error)
    return found
