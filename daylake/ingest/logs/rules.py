"""What a pipeline says of its logs. All else about them is the same for every site."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

from daylake.tables.declarations import Table

if TYPE_CHECKING:
    from daylake.ingest.formats.layout import Spelling

Fields = dict[str, Any]
"""For each field that some lines have, an Arrow array with its text in each line."""
MakeEvents = Callable[[Fields, bool], tuple[Fields, Fields, Collection[str]]]
"""Turns lines into masked events. It is given their fields and `checksum`, and whether text has escapes.

It returns three things: the events' own columns; by reason, which lines to reject; and the keys of the
visitors who have shown themselves to be someone who was erased.
"""


@dataclass(frozen=True)
class LogRules:
    """All that decides what a line becomes. It is sent to executors, so it must hold no secret."""

    table: Table
    """That of the events. The reader fills its columns `day`, `time`, `log` and `line`."""
    rejected: Table
    """That of the rejected lines, which also has the column `log`."""
    open_parser: Callable[[bytes, Collection[str]], MakeEvents]
    """Is given the masking key and the erased keys."""
    headings: Mapping[str, Sequence[str]]
    """For each field, the names that logs give it, the most trusted first."""
    spelling: "Spelling"
    """The logs' encoding, and how messages name the pipeline's settings."""
    log_format: str | None
    """nginx's `log_format` or Apache's `LogFormat` line, for logs whose form is not known."""
    timezone: str
    start: date | None
    """A first day before 2000 admits older lines."""
    settings: Mapping[str, object]
    """Whatever else changes the events. The logs are read again when it does."""
    masking: str
    """What the ledger notes of the masking. See `ErasureList.repair`."""
    request: Sequence[str]
    """The columns in which a copy of a line equals it, besides the time. The most telling one is first."""
    event_id: str
    """The column by which an event that was sent twice is known, where it is not null."""
