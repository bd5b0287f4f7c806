"""The reconciler, which compares what the lake holds with what Dagster shows, and reports the difference."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg

from daylake.errors import DaylakeError
from daylake.orchestration import compat
from daylake.orchestration.compat import WHOLE, Materialization
from daylake.storage.locks import lock
from daylake.transform.checks import Verdict

DATA_VERSION = "dagster/data_version"
LOCK = "dagster.events"
"""Whoever compares and then reports holds this lock, so that no two processes report the same day."""
MAX_EVENTS, MAX_STOCK_EVENTS, MAX_ASSETS = 30_000, 2_000, 100
"""What one pass may report to daylake's event log or to another, and how many assets it may open."""
FEW_PARTITIONS = 500

log = logging.getLogger(__name__)


class Judged(NamedTuple):
    """The result of a check."""

    verdict: Verdict
    is_error: bool

    @property
    def fields(self) -> dict[str, Any]:
        """The arguments that Dagster's result of a check and its evaluation share."""
        return {
            "passed": self.verdict.passed,
            "description": self.verdict.description,
            "metadata": dict(self.verdict.figures),
            "severity": dg.AssetCheckSeverity.ERROR if self.is_error else dg.AssetCheckSeverity.WARN,
        }


@dataclass(frozen=True)
class Holding:
    """What the lake holds of one asset, by partition key. An asset with no partitions has the key `WHOLE`."""

    versions: Mapping[str, str]
    """The data version of each partition that is built."""
    announce: Callable[[list[str]], Sequence[Materialization]]
    """Returns the events for some of those partitions."""
    partitions: dg.PartitionsDefinition | None = None
    failed: Mapping[str, str] = field(default_factory=dict)
    """The cause for each partition whose last attempt failed."""
    find_stale: Callable[[], Collection[str]] = frozenset
    """Returns the built partitions that are due again. If a run has failed on one, it stays red."""
    checks: Mapping[str, Judged] = field(default_factory=dict)


class Subject(NamedTuple):
    """An asset for the reconciler to follow."""

    key: dg.AssetKey
    read_mark: Callable[[], object]
    """Returns a value that is cheap to find, and that changes whenever the holding may have."""
    read: Callable[[], Holding]


class Progress(NamedTuple):
    """How one pass ended."""

    reported: int
    is_done: bool


def digest(*parts: object) -> str:
    """Return a short text that changes with the parts, for a data version or a cursor."""
    return blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def find_unreported(instance: dg.DagsterInstance, key: dg.AssetKey, versions: Mapping[str, str]) -> set[str]:
    """Return the partitions that Dagster lacks, or whose latest materialization has another version."""
    if not versions:
        return set()
    if WHOLE in versions:
        latest = instance.get_latest_materialization_event(key)
        shown = {WHOLE: (latest and latest.asset_materialization and latest.asset_materialization.tags) or {}}
    else:
        kind, among = dg.DagsterEventType.ASSET_MATERIALIZATION, list(versions)
        shown = {
            **instance.event_log_storage.get_latest_tags_by_partition(
                key, kind, [DATA_VERSION], among if len(among) < FEW_PARTITIONS else None
            )
        }
    return {name for name, version in versions.items() if shown.get(name, {}).get(DATA_VERSION) != version}


def reconcile(instance: dg.DagsterInstance, home: Path, subjects: Sequence[Subject]) -> Progress:
    """Report to Dagster what it lacks of these assets, in one pass of bounded size.

    An asset is opened only if its mark, or its latest event or run, has changed.
    """
    with lock(home, LOCK):
        return _Pass(instance, [subject.key for subject in subjects]).run(subjects)


class _Pass:
    def __init__(self, instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> None:
        self.instance, self.shown = instance, _read_shown(instance, keys)
        self.room = MAX_EVENTS if compat.has_own_event_log(instance) else MAX_STOCK_EVENTS
        self.reported, self.failures = 0, list[compat.FailedAsset]()
        failed_runs = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
        self.has_failed_runs = bool(instance.get_run_ids(failed_runs, limit=1))

    def run(self, subjects: Sequence[Subject]) -> Progress:
        storage, marks, is_done = self.instance.daemon_cursor_storage, dict[dg.AssetKey, object](), True
        cursors = storage.get_cursor_values({_name_cursor(subject.key) for subject in subjects})
        for key, read_mark, read in subjects:
            try:
                mark = read_mark()
                if cursors.get(_name_cursor(key)) == digest(mark, self.shown.get(key)):
                    continue
                if not (is_done := len(marks) < MAX_ASSETS and self._follow(key, read())):
                    break
                marks[key] = mark
            except DaylakeError as error:
                log.warning("Dagster could not be told of %s: %s", key.to_user_string(), error)
        if self.failures:
            compat.record_failed_run(self.instance, self.failures)
        if marks:
            shown = _read_shown(self.instance, list(marks))
            storage.set_cursor_values(
                {_name_cursor(key): digest(marks[key], shown.get(key)) for key in marks}
            )
        return Progress(self.reported, is_done)

    def _follow(self, key: dg.AssetKey, holding: Holding) -> bool:
        """Report what Dagster lacks of one asset, and return whether the pass had room for all of it."""
        statuses = self._read_statuses(key, holding)
        due = find_unreported(self.instance, key, holding.versions)
        # Dagster takes every partition of a failed run for failed, though the lake may hold it.
        if red := {name for name, status in statuses.items() if status == "FAILED"} - holding.failed.keys():
            due |= red.difference(holding.find_stale())
        unshown = sorted(name for name in holding.failed if name in due or name not in statuses)
        is_whole = len(due) + len(unshown) <= self.room
        if chosen := sorted(due)[: self.room]:
            compat.report_without_run(self.instance, holding.announce(chosen))
            self.reported += len(chosen)
            self.room -= len(chosen)
        if causes := {name: holding.failed[name] for name in unshown[: self.room]}:
            self.failures.append(compat.FailedAsset(key, holding.partitions, causes))
            self.room -= len(causes)
        self._follow_checks(key, holding.checks, is_new=bool(chosen))
        return is_whole

    def _read_statuses(self, key: dg.AssetKey, holding: Holding) -> dict[str, str]:
        """Return the partitions that Dagster shows as `FAILED` or `IN_PROGRESS`."""
        names = list({*holding.versions, *holding.failed})
        if not names or not (self.has_failed_runs or holding.failed):
            return {}
        if holding.partitions is None:
            shown = self.shown.get(key)
            return {WHOLE: shown.attempt} if shown and shown.attempt else {}
        found = self.instance.get_status_by_partition(key, names, holding.partitions) or {}
        return {name: one.name for name, one in found.items() if one and one.name != "MATERIALIZED"}

    def _follow_checks(self, key: dg.AssetKey, checks: Mapping[str, Judged], is_new: bool) -> None:
        """Report the results of checks that Dagster does not show yet.

        The UI shows a result only beside the materialization that it belongs to, so a new one gets them all.
        """
        named = {dg.AssetCheckKey(key, name): judged for name, judged in checks.items()}
        storage = self.instance.event_log_storage
        shown = storage.get_latest_asset_check_execution_by_key(list(named)) if named and not is_new else {}
        results = {
            check: (found.evaluation.passed, found.evaluation.description)
            for check, found in shown.items()
            if found.status.name != "PLANNED" and found.evaluation
        }
        wrong = {
            check.name: judged.fields
            for check, judged in named.items()
            if results.get(check) != (judged.verdict.passed, judged.verdict.description)
        }
        if wrong:
            compat.report_checks(self.instance, key, wrong)


class _Shown(NamedTuple):
    event_id: int | None
    run_id: str | None
    run_status: str | None
    attempt: str | None
    """`FAILED` or `IN_PROGRESS`, if that is how the latest run stands and it has materialized nothing."""


def _read_shown(instance: dg.DagsterInstance, keys: Sequence[dg.AssetKey]) -> dict[dg.AssetKey, _Shown]:
    entries = [record.asset_entry for record in instance.get_asset_records(keys)]
    ids = list({entry.last_run_id for entry in entries if entry.last_run_id})
    runs = {run.run_id: run for run in instance.get_runs(dg.RunsFilter(run_ids=ids))} if ids else {}
    found = {}
    for entry in entries:
        run, latest, attempt = runs.get(entry.last_run_id or ""), entry.last_materialization, None
        if run and not (latest and latest.run_id == run.run_id):
            is_failed = run.status == dg.DagsterRunStatus.FAILURE
            attempt = "FAILED" if is_failed else None if run.is_finished else "IN_PROGRESS"
        found[entry.asset_key] = _Shown(
            entry.last_materialization_storage_id,
            entry.last_run_id,
            run.status.name if run else None,
            attempt,
        )
    return found


def _name_cursor(key: dg.AssetKey) -> str:
    return f"daylake/reconciled/{key.to_user_string()}"
