"""Ingesting sources: staging what is new, publishing it, and remembering how that ended."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from daylake.errors import ConflictError, DaylakeError, TransientError
from daylake.ingest.sources import Forgetful, Landing, Reader, Rejects, Request, Shared, Source, Unwanted
from daylake.ingest.state import Ingested, Publishing, write_span
from daylake.storage.home import FORMAT
from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import Snapshot, open_snapshot, read_stamp
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction, open_transaction
from daylake.tables.declarations import Table
from daylake.tables.sql import identifier

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine

CONFLICT_ATTEMPTS = 5


@dataclass(frozen=True)
class Forecast:
    """What ingesting a source would leave."""

    table: Table
    ledger: Ledger
    ingested: Ingested


def read_ingested(store: Store, source: Source) -> Ingested:
    """Return how the source's last ingestion ended, or an empty record if it was never read."""
    return store.read_state(Ingested, source.table.name) or Ingested()


def find_change(store: Store, source: Source) -> str | None:
    """Return the source's present probe if the source should be read again, and else None.

    It should be if the probe is not the one that was last read whole, or if a retry is due.
    """
    try:
        probe = _probe(source.open())
    except DaylakeError as error:
        probe = str(error)
    last = read_ingested(store, source)
    is_worth_retrying = last.error or (last.refusals and source.hides_changes)
    if last.again_at and last.again_at <= time.time():
        return f"{probe} {last.again_at}"
    return probe if is_worth_retrying or probe != last.probe else None


def _probe(reader: Reader) -> str:
    try:
        found = reader.probe()
    except DaylakeError as error:
        found = str(error)
    return hashlib.sha256(found.encode(errors="replace")).hexdigest()[:16]


def _note_seen(store: Store, source: Source, glance: object) -> str | None:
    stamp = glance and read_stamp(store, source.table)
    return hashlib.sha256(ascii([glance, stamp, FORMAT]).encode()).hexdigest()[:32] if stamp else None


def ingest_all(store: Store, requests: Mapping[Source, Request], memory_mb: int) -> dict[str, Ingested]:
    """Ingest the sources side by side, and return how each ended, by the name of its landed table."""
    sources: Sequence[Source] = list(requests)
    # The last source is the large one. It stays on this thread, where a cancel reaches it.
    with Shared() as shared, ThreadPoolExecutor(max(1, min(4, len(sources)))) as pool:
        requests = {source: replace(request, shared=shared) for source, request in requests.items()}
        others = [pool.submit(ingest, store, source, requests[source], memory_mb) for source in sources[:-1]]
        last = [ingest(store, source, requests[source], memory_mb) for source in sources[-1:]]
        found = [*(other.result() for other in others), *last]
    return {source.table.name: ingested for source, ingested in zip(sources, found, strict=True)}


def ingest(store: Store, source: Source, request: Request, memory_mb: int) -> Ingested:
    """Land what is new in a source, and record and return how that ended.

    A `DaylakeError` is not raised but returned in the record. A conflicting commit is tried again.
    """
    before = read_ingested(store, source)
    for attempts_left in reversed(range(CONFLICT_ATTEMPTS)):
        try:
            _undo_rejects(store, source, memory_mb)
            if source.repair:
                source.repair()
            glance = source.glance and source.glance()
            is_settled = before.seen and not before.problems and not request.accepts_deletions
            if is_settled and before.seen == _note_seen(store, source, glance):
                after = replace(before, counts={**before.counts, "files read": 0})
                break
            after = _read(store, source, request, memory_mb, publish=True, glance=glance).ingested
            if source.repair:
                source.repair()
            break
        except DaylakeError as error:
            after = replace(before, error=str(error), is_transient=isinstance(error, TransientError))
            if not (attempts_left and isinstance(error, ConflictError)):
                break
    changed = after if after.cause else before
    after = replace(
        after, probe=after.probe or before.probe, cause=changed.cause, changed_at=changed.changed_at
    )
    if after != before:
        store.write_state(source.table.name, after)
    return after


def forecast(store: Store, source: Source, memory_mb: int) -> Forecast:
    """Return what ingesting the source would leave. What is new is staged, and none of it is published."""
    if source.repair and source.table.columns and open_snapshot(store, source.table).is_reshaped:
        source.repair()
    with Shared() as shared:
        return _read(store, source, Request(is_trial=True, shared=shared), memory_mb, publish=False)


def forget(store: Store, source: Source, unwanted: Unwanted, memory_mb: int) -> bool:
    """Take the unwanted rows out of the landed table, and return whether the source had any."""
    if not isinstance(reader := source.open(), Forgetful):
        return False
    _undo_rejects(store, source, memory_mb)
    if source.repair:
        source.repair()
    with _open(store, source, memory_mb) as (transaction, engine):
        if (landing := reader.forget(transaction, engine, unwanted.file, unwanted.ticker)) is None:
            return False
        cause = f"{unwanted.file or unwanted.ticker} was forgotten"
        publish_landing(transaction, engine, source, replace(landing, cause=cause))
    # Whatever was wrong may have gone with the rows, which the next look at the source will tell.
    store.write_state(source.table.name, Ingested("outdated", cause=cause, changed_at=time.time()))
    return True


@contextmanager
def _open(store: Store, source: Source, memory_mb: int) -> Iterator[tuple[Transaction, "DuckDBEngine"]]:
    import duckdb

    from daylake.engines.duckdb import explain_error, open_duckdb

    try:
        with (
            open_transaction(store, source.table) as transaction,
            open_duckdb(memory_mb, transaction.scratch / "spill") as engine,
        ):
            if not source.table.columns:
                transaction.restart(transaction.base.stored)
            if transaction.is_reshaped:
                raise DaylakeError(f"{transaction.base.url} has other columns than this release declares.")
            yield transaction, engine
    except duckdb.OperationalError as error:
        raise DaylakeError(f"{source.table.name} could not be written: {explain_error(error)}") from error


def _read(
    store: Store, source: Source, request: Request, memory_mb: int, publish: bool, glance: object = None
) -> Forecast:
    reader = source.open()
    probe = _probe(reader)
    with _open(store, source, memory_mb) as (transaction, engine):
        landing = reader.stage(transaction, engine, request)
        if publish:
            ledger = publish_landing(transaction, engine, source, landing)
        else:
            ledger = transaction.write_ledger(notes=landing.notes)
        seen = None if landing.problems or landing.again_at else _note_seen(store, source, glance)
    ingested = Ingested(
        probe,
        tuple(landing.problems),
        counts=dict(landing.counts),
        cause=landing.cause,
        changed_at=time.time(),
        warnings=tuple(landing.warnings),
        again_at=landing.again_at,
        seen=seen,
    )
    return Forecast(transaction.table, ledger, ingested)


def publish_landing(
    transaction: Transaction, engine: "DuckDBEngine", source: Source, landing: Landing
) -> Ledger:
    """Commit the rejected rows, and then the others. After a crash between the two, the first is undone."""
    store, name = transaction.base.store, source.table.name

    def note_start(rejected: Snapshot) -> None:
        version = rejected.delta.version() if rejected.delta else None
        store.write_state(name, Publishing(transaction.base.ledger_name, version))

    if landing.rejects:
        replace_rejects(store, engine, source.rejected, Rejects(*landing.rejects), note_start)
    ledger = transaction.publish(notes=landing.notes, cause=landing.cause)
    if landing.rejects:
        store.delete_state(Publishing, name)
    if source.sets_calendar:
        write_span(store, transaction.table, ledger)
    return ledger


def _undo_rejects(store: Store, source: Source, memory_mb: int) -> None:
    """Put back the source's rejected rows, if a landing committed them and was stopped before its own."""
    if not (started := store.read_state(Publishing, source.table.name)):
        return
    import duckdb

    with _open(store, source, memory_mb) as (transaction, engine), suppress(DaylakeError, duckdb.IOException):
        if transaction.base.ledger_name == started.ledger_name:
            # Upkeep may have removed that version. The landing is then done again all the same.
            rejected, version = source.rejected, started.rejected_version
            was = (
                Snapshot(store, rejected, None)
                if version is None
                else open_snapshot(store, rejected, version)
            )
            engine.bind("before", was.files())
            rejects = Rejects(f"not ({source.owns})", f"from before where {source.owns}")
            replace_rejects(store, engine, rejected, rejects)
    store.delete_state(Publishing, source.table.name)


def replace_rejects(
    store: Store,
    engine: "DuckDBEngine",
    table: Table,
    rejects: Rejects,
    before_commit: Callable[[Snapshot], None] = lambda rejected: None,
) -> None:
    """Commit a change to the table of rejected rows."""
    columns = ", ".join(map(identifier, table.column_names))
    with open_transaction(store, table) as transaction:
        engine.bind("old", transaction.base.files())
        rows = f"select * from old where {rejects.keep} union all select {columns} from ({rejects.added})"
        transaction.stage(engine, rows, None)
        if transaction.find_changed():
            before_commit(transaction.base)
        transaction.publish()
