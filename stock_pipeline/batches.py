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
    """Gives the driver the rows that a `PriceReader` finds."""

    reader: PriceReader
    find_ticker: Callable[[str], str]
    """By a file's name, the ticker of its rows that name none."""

    def parse(self, given: Input) -> Iterator[Batch]:
        """Yield the rows of one file."""
        return _to_batches(self.reader.read(given.path, self.find_ticker(given.name)))

    def parse_together(self, inputs: Sequence[Input], scratch: Path) -> dict[str, Iterator[Batch]]:
        """Return, by name, the rows of those files that can be read as one."""
        files = [(given.path, self.find_ticker(given.name)) for given in inputs]
        found = read_together(self.reader, files, scratch)
        return {inputs[at].name: _to_batches(prices) for at, prices in found.items()}


def _to_batches(prices: Prices) -> Iterator[Batch]:
    # Tickers are stored and read faster as a dictionary.
    table = prices.rows.set_column(0, "ticker", prices.rows["ticker"].dictionary_encode())
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    for rows in batches:
        # The reader has judged the file as a whole, so its rejects must not be counted ahead of its rows.
        yield Batch(rows.drop_columns("line"), rows["line"], prices.rejects if rows is batches[-1] else ())


def read_together(reader: PriceReader, files: Sequence[tuple[Path, str]], scratch: Path) -> dict[int, Prices]:
    """Return, by position, the files that are plain and mostly valid. `files` has each one's path and ticker.

    The others are left to be read alone, by the same rules.
    """
    by_header: dict[bytes, dict[int, bytes]] = {}
    for at, (path, _) in enumerate(files):
        with suppress(OSError):
            text = path.read_bytes()
            header, _, body = text.replace(b"\r\n", b"\n").partition(b"\n")
            if (
                body.endswith(b"\n")
                and body.isascii()
                and not any(mark in text for mark in b'"\0')
                and b"\r" not in body
            ):
                by_header.setdefault(header, {})[at] = body
    found: dict[int, Prices] = {}
    for header, bodies in by_header.items():
        if len(bodies) > 1:
            (joined := scratch / uuid4().hex).write_bytes(b"".join([header, b"\n", *bodies.values()]))
            with suppress(BadFileError):
                found |= _read_joined(reader, files, bodies, joined)
            joined.unlink()
    return found


def _read_joined(
    reader: PriceReader, files: Sequence[tuple[Path, str]], bodies: Mapping[int, bytes], joined: Path
) -> dict[int, Prices]:
    sheet = reader.open(joined)
    if not sheet or sheet.layout.header_end != 1 or sheet.layout.width != len(sheet.layout.header):
        return {}
    dates = sheet.read_column(read_header(sheet).series[0].columns["date"])
    if any(pc.match_substring_regex(cells.unique(), r"^\d{4}-\d\d-\d\d$").false_count for cells in dates):
        return {}
    # The last line of the header, and then of each file.
    ends = np.cumsum([1, *(body.count(b"\n") for body in bodies.values())])
    tickers = pa.array([files[at][1] for at in bodies])
    prices = reader.read_sheet(sheet, lambda lines: tickers.take(np.searchsorted(ends[1:], lines)))
    if not prices.is_plain or has_repeats(prices.rows):
        return {}
    misfitting = set(np.searchsorted(ends[1:], [one.line for cells in sheet for one in cells.misfits]))
    lines = prices.rows["line"].to_numpy()
    own_lines = pa.array(lines - ends[np.searchsorted(ends[1:], lines)] + 1)
    rows = prices.rows.set_column(prices.rows.column_names.index("line"), "line", own_lines)
    cuts, bad = (np.searchsorted(one, ends, "right") for one in (lines, [r.line for r in prices.rejects]))
    found = {}
    for n, at in enumerate(bodies):
        rejects = [Reject(line - int(ends[n]) + 1, why) for line, why in prices.rejects[bad[n] : bad[n + 1]]]
        if n not in misfitting and len(rejects) < cuts[n + 1] - cuts[n]:
            found[at] = Prices(rows[cuts[n] : cuts[n + 1]], rejects)
    return found
