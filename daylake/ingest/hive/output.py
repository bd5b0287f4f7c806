"""The Parquet output, and the manifest that says which of its files came from which input.

The manifest, the staged files and the rejected rows live in a folder beside the output, where no crawler
looks. Writing the manifest is the commit. A journal names the files that a crash around it could leave.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from daylake.errors import DaylakeError
from daylake.ingest.tracker import Tracked, Tracker
from daylake.storage.folders import open_folder
from daylake.storage.home import FORMAT
from daylake.storage.migrations import upgrade_manifest
from daylake.storage.records import dump_records, load_records


class Entry(NamedTuple):
    """What one input file has been converted into."""

    files: Sequence[str]
    """Inside the output."""
    rows: int
    rejected: int
    rejects_file: str | None
    columns: Sequence[str]
    """Those of the declared columns that it has."""


@dataclass(frozen=True)
class Manifest:
    """Which input files have been converted, by what rules, and into which files."""

    tracked: Mapping[str, Tracked] = field(default_factory=dict)
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """For those of the tracked files that have rows."""
    types: Mapping[str, str] = field(default_factory=dict)
    keys: Sequence[str] | None = None
    """None until there are rows."""
    refused: Mapping[str, str] = field(default_factory=dict)
    revision: int = 0
    """Grows whenever the output's files change."""

    def track(self, rules: Mapping[str, object] | str = "") -> Tracker:
        """Return a tracker that knows these input files."""
        return Tracker(self.tracked, rules)


class Output:
    """The output's files. `require_turn` raises if another host may be writing them by now."""

    def __init__(self, url: str, require_turn: Callable[[], None] = lambda: None) -> None:
        self.url, self.require_turn = url.rstrip("/"), require_turn
        parent, _, self.table = self.url.rpartition("/")
        self.folder = open_folder(parent)
        self.work = f"{self.table}_daylake"
        self.staging = f"{self.work}/staging"

    def read_manifest(self) -> Manifest:
        """Return the committed manifest, or an empty one if there is none."""
        if (stored := self.folder.read(f"{self.work}/manifest.json")) is None:
            return Manifest()
        return _parse_manifest(self.url, stored)

    def list_files(self, manifest: Manifest) -> set[str]:
        """Return the paths of the data files and the files of rejected rows that the manifest names."""
        entries = manifest.entries.values()
        rejects = {f"{self.work}/rejected/{entry.rejects_file}" for entry in entries if entry.rejects_file}
        return rejects | {f"{self.table}/{file}" for entry in entries for file in entry.files}

    def commit(self, before: Manifest, after: Manifest) -> None:
        """Publish the staged files that `after` names, and remove those that it no longer does."""
        if after == before:
            return
        old, new = self.list_files(before), self.list_files(after)
        after = replace(after, revision=before.revision + (old != new))
        self.require_turn()
        self.folder.write(f"{self.work}/journal.json", json.dumps(sorted(old ^ new)).encode())
        self.folder.move([(f"{self.staging}/{name.rpartition('/')[2]}", name) for name in new - old])
        records = {"tracked": after.track().dump(), "entries": dump_records(after.entries)}
        content = json.dumps({**vars(after), **records, "format": FORMAT}, separators=(",", ":"))
        self.require_turn()
        self.folder.write(f"{self.work}/manifest.json", content.encode())

    def forget(self, name: str) -> bool:
        """Take an input file's rows out, and return whether it had any."""
        self.tidy()
        if name not in (before := self.read_manifest()).entries:
            return False
        (tracker := before.track()).forget(name)
        entries = {other: entry for other, entry in before.entries.items() if other != name}
        self.commit(before, replace(before, tracked=tracker.records, entries=entries))
        self.tidy()
        return True

    def is_tidy(self) -> bool:
        """Return whether no commit has left its journal behind."""
        return self.folder.read(f"{self.work}/journal.json") is None

    def tidy(self) -> None:
        """Undo a commit that did not happen, or finish one that did."""
        self.require_turn()
        if journal := self.folder.read(f"{self.work}/journal.json"):
            self.folder.delete(sorted(set(json.loads(journal)) - self.list_files(self.read_manifest())))
            self.folder.delete([f"{self.work}/journal.json"])
        self.folder.clear(self.staging)


@lru_cache(maxsize=2)
def _parse_manifest(url: str, stored: bytes) -> Manifest:
    """Parse a stored manifest. The result is cached, since a run asks for it many times."""
    fields = dict(upgrade_manifest(json.loads(stored)))
    if fields.pop("format") > FORMAT:
        raise DaylakeError(f"{url} was written by a newer release. Upgrade daylake.")
    fields["tracked"] = Tracker.load(fields["tracked"]).records
    fields["entries"] = load_records(Entry, fields["entries"])
    return Manifest(**fields)
