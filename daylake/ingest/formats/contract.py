"""The contract between parsers and the driver. A parser knows nothing of commits, engines or clusters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from daylake.ingest.formats.layout import Layout


class Reject(NamedTuple):
    """A row that could not be used, and why."""

    line: int
    reason: str


@dataclass(frozen=True)
class Batch:
    """Some rows of one input, with the rows among them that could not be used."""

    rows: pa.RecordBatch
    lines: pa.Array
    """Each row's line in its input, counted from 1."""
    rejects: Sequence[Reject] = ()
    last_line: int = 0
    """The last line that has been read, whatever it held. Only an input that can be cut needs it."""
    readings: Mapping[str, str] = field(default_factory=dict)
    """By column, the decimal mark or date order that was used. The pieces of a file must agree on these."""
    shortened: frozenset[tuple[str, str]] = frozenset()
    """Each column whose name leaves out its heading's signs, as in `("cost", "cost_euro")`."""
    again_at: float | None = None
    """When a row that was rejected for lying in the future may be valid, so that the input is read again."""
    facts: Sequence[Any] = ()
    """Whatever else the parser has found out, for the source's own writer."""


@dataclass(frozen=True)
class Stretch:
    """Some bytes of a file that grows. Their rows are added to those that it has given before."""

    start: int
    end: int
    context: Any
    """What the parser must know to begin there."""


@dataclass(frozen=True)
class Input:
    """A file, or one piece of a large delimited file, on this machine's disk."""

    name: str
    """What tables and messages call the file."""
    path: Path
    layout: Layout | None = None
    """For a piece, which has no header to tell it."""
    ends_table: bool = True
    """Whether it holds the end of the file, where a footer may be."""
    context: Any = None
    """That of its stretch, if only one is to be read."""


Parser = Callable[[Input], Iterable[Batch]]
"""Yields the rows of an input, or raises `BadFileError` to refuse all of it."""
