"""The contract between parsers and the driver. A parser knows nothing of commits, engines or clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from daylake.ingest.rejects import Reject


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
