"""The parser of price files. It reads many small ones as one, since most of the cost of each is fixed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.ingest import Batch, Input, Reject
from stock_pipeline.columns import read_header
from stock_pipeline.prices import PriceReader, Prices
from stock_pipeline.repeats import has_repeats


@dataclass(frozen=True)
class PriceParser:
    """The parser that gives the driver the rows that a `PriceReader` finds."""

    reader: PriceReader
    find_ticker: Callable[[str], str]
    """By a file's name, the ticker of its rows that name none."""

    def parse(self, given: Input) -> Iterator[Batch]:
        """Yield the rows of one file."""
        return _to_batches(self.reader.read(given.path, self.find_ticker(given.name)))

    def parse_together(self, inputs: Sequence[Input], scratch: Path) -> dict[str, Iterator[Batch]]:
        """Return, by name, the rows of the files that are plain and mostly valid. Others are read alone."""
        by_header: dict[bytes, dict[str, bytes]] = {}
        for given in inputs:
            text = given.path.read_bytes().replace(b"\r\n", b"\n")
            header, _, body = text.partition(b"\n")
            if body.endswith(b"\n") and body.isascii() and not any(mark in text for mark in b'"\0\r'):
                by_header.setdefault(header, {})[given.name] = body
        found: dict[str, Iterator[Batch]] = {}
        for header, bodies in by_header.items():
            if len(bodies) > 1:
                (joined := scratch / uuid4().hex).write_bytes(b"".join([header, b"\n", *bodies.values()]))
                with suppress(BadFileError):
                    found |= self._read_joined(joined, bodies)
                joined.unlink()
        return found

    def _read_joined(self, joined: Path, bodies: Mapping[str, bytes]) -> dict[str, Iterator[Batch]]:
        sheet = self.reader.open(joined)
        if not sheet or sheet.layout.header_end != 1 or sheet.layout.width != len(sheet.layout.header):
            return {}
        dates = sheet.read_column(read_header(sheet).series[0].columns["date"])
        if any(pc.match_substring_regex(cells.unique(), r"^\d{4}-\d\d-\d\d$").false_count for cells in dates):
            return {}
        # The last line of the header, and then of each file.
        ends = np.cumsum([1, *(body.count(b"\n") for body in bodies.values())])
        tickers = pa.array([*map(self.find_ticker, bodies)])
        prices = self.reader.read_sheet(sheet, lambda lines: tickers.take(np.searchsorted(ends[1:], lines)))
        if not prices.is_plain or has_repeats(prices.rows):
            return {}
        misfitting = set(np.searchsorted(ends[1:], [one.line for cells in sheet for one in cells.misfits]))
        lines = prices.rows["line"].to_numpy()
        own_lines = pa.array(lines - ends[np.searchsorted(ends[1:], lines)] + 1)
        rows = prices.rows.set_column(prices.rows.column_names.index("line"), "line", own_lines)
        cuts, bad = (np.searchsorted(one, ends, "right") for one in (lines, [r.line for r in prices.rejects]))
        found = {}
        for n, name in enumerate(bodies):
            rejects = [
                Reject(line - int(ends[n]) + 1, why) for line, why in prices.rejects[bad[n] : bad[n + 1]]
            ]
            if n not in misfitting and len(rejects) < cuts[n + 1] - cuts[n]:
                found[name] = _to_batches(Prices(rows[cuts[n] : cuts[n + 1]], rejects))
        return found


def _to_batches(prices: Prices) -> Iterator[Batch]:
    # Tickers are stored and read faster as a dictionary.
    table = prices.rows.set_column(0, "ticker", prices.rows["ticker"].dictionary_encode())
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    for rows in batches:
        # The reader has judged the file as a whole, so its rejects must not be counted ahead of its rows.
        yield Batch(rows.drop_columns("line"), rows["line"], prices.rejects if rows is batches[-1] else ())
