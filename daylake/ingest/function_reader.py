"""Landing what a user's function yields, such as the pages of an API."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import DaylakeError, TransientError
from daylake.ingest.declarations import FunctionSource
from daylake.ingest.feeds import Feed, dump_cursor, load_cursor
from daylake.ingest.formats.records import gather_records
from daylake.ingest.merging import Merger
from daylake.ingest.redaction import describe_failure
from daylake.ingest.sources import Landing, Request
from daylake.storage.transaction import Transaction
from daylake.tables.sql import literal


class FunctionReader:
    """Lands a `@daylake.source`. After a change to its `code`, it is asked for every row again."""

    def __init__(self, name: str, source: FunctionSource, code: str) -> None:
        self.name, self.source, self.code = name, source, code
        self.feed = Feed(source, f"The function of {name}")

    def probe(self) -> str:
        """Return the fingerprint of the function's code.

        The function is not called here. That may use up a quota, so only runs and schedules do it.
        """
        return self.code

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Call the function and stage its rows. A trial calls nothing and stages nothing."""
        if request.is_trial:
            return Landing()
        source, notes = self.source, transaction.base.ledger.notes
        merger = Merger(self.name, source, transaction, engine, None, request.accepts_deletions)
        is_known = notes.get("rules") == self.code
        since = load_cursor(notes) if is_known and not request.is_forced else None
        name = "the reply" if since is None else f"the reply since {since}"
        reply = self.feed.fetch(merger.pool.here, name, self._call(since))
        cursor = dump_cursor(since if reply.highest is None else reply.highest)
        if source.cursor and (reply.rows or merger.is_outdated):
            merger.retype(self.feed.spelling)
            merger.declare(reply.parts, keeps_earlier=True)
            merger.stage(merger.match_key("incoming"))
        elif not source.cursor and (reply.rows or request.accepts_deletions):
            self.feed.replace_all(merger, reply, is_known or not reply.rows, request.accepts_deletions)
        else:
            return Landing(counts={"rows read": 0})
        merger.reject({name: reply})
        return Landing(
            {**merger.notes, "rules": self.code, "origin": source.origin, "cursor": cursor},
            merger.replace_rejects("true" if since is None else f"file = {literal(name)}"),
            counts={"rows read": reply.count},
            cause=f"the function of {self.name}" if transaction.find_changed() else "",
        )

    def _call(self, since: Any) -> Iterator[pa.Table]:
        function = self.source.function
        try:
            yield from gather_records([_start(function, since)])
        except (Exception, SystemExit) as error:
            kind = TransientError if isinstance(error, ConnectionError | TimeoutError) else DaylakeError
            cause = describe_failure(error, function, bool(self.source.personal))
            raise kind(f"The function of {self.name} failed, so nothing was landed: {cause}") from None


def _start(function: Any, since: Any) -> Any:
    """Call the function. A dlt resource is iterable as it is, and may take `since` as its `incremental`."""
    is_resource = isinstance(function, Iterable)
    if is_resource and getattr(function, "args_bound", False):
        return function
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if name == "since" or (not is_resource and parameter.default is parameter.empty):
            return function(**{name: since})
        if hasattr(parameter.default, "cursor_path") and since is not None:
            return function(**{name: since})
    return function()
