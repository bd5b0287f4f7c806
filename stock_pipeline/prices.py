"""Reading one price file into typed rows and rejected lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from math import inf
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.ingest import Parsed, Reject, Sheet, Spelling
from stock_pipeline.columns import load_headings, read_header
from stock_pipeline.repeats import settle_repeats
from stock_pipeline.series import SCHEMA, SeriesReader, Tickers, starts_like_a_date
from stock_pipeline.settings import StockSettings

MAX_ROWS = 20_000_000
"""A file's rows are held at once, since they are judged as a whole."""


@dataclass(frozen=True)
class Prices:
    """What one price file gives."""

    rows: pa.Table
    rejects: Sequence[Reject]
    is_plain: bool = False
    """Whether each row would mean the same in any other file with this header."""


class PriceReader:
    """Reads price files by the user's settings. Days after `latest` are rejected."""

    def __init__(self, options: StockSettings, latest: date) -> None:
        self.options, self.latest = options, latest
        self.spelling = Spelling(
            "stocks.{}",
            options.encoding,
            options.date_order,
            options.decimal_mark,
            guesses=True,
            day="date",
            headings=load_headings(options),
        )

    def read(self, path: Path, ticker: str) -> Prices:
        """Return the file's prices. `ticker` is used where the file names none."""
        if not (sheet := self.open(path)):
            return Prices(SCHEMA.empty_table(), [])
        prices = self.read_sheet(sheet, lambda lines: pa.repeat(ticker, len(lines)))
        rows, repeats = settle_repeats(prices.rows)
        rejects = sorted([*prices.rejects, *repeats])
        Parsed(rows=len(rows), rejects=rejects).require_mostly_valid()
        return Prices(rows, rejects)

    def open(self, path: Path) -> Sheet | None:
        """Return the file's cells, or None if it is empty."""
        layout = self.spelling.find_layout(path, self._rate_header)
        return Sheet(path, layout) if layout else None

    def read_sheet(self, sheet: Sheet, default: Tickers) -> Prices:
        """Return the rows of all the sheet's series, with any repeats among them."""
        header = read_header(sheet)
        sheet.skip(header.extra_rows)
        readers, batches = list[SeriesReader](), list[pa.RecordBatch]()
        misfits, last_line = list[Any](), 0
        for cells in sheet:
            if len(cells.lines):
                readers = readers or [
                    SeriesReader(sheet, one, self.options, self.latest) for one in header.series
                ]
                batches += [reader.read(cells.columns, cells.lines, default) for reader in readers]
                last_line = cells.lines[-1].as_py()
            misfits += cells.misfits
            tally = Parsed(rows=sum(map(len, batches)), rejects=[Reject(m.line, m.reason) for m in misfits])
            tally.rejects += [reject for reader in readers for reject in reader.rejects]
            tally.require_mostly_valid(is_whole=False)
            if tally.rows > MAX_ROWS:
                raise BadFileError(f"it has more than the limit of {MAX_ROWS:,} price rows; split it")
        rows, places = pa.Table.from_batches(batches, SCHEMA), header.series[0].columns
        rejects = [reject for reader in readers for reject in reader.list_rejects()]
        # Words below the table, such as a vendor's disclaimer, are no rows.
        end = pc.max(rows["line"]).as_py() if len(rows) and places["date"] == 0 else inf
        rejects += [Reject(m.line, m.reason) for m in misfits if m.line < end or starts_like_a_date(m.text)]
        if len(rows) and not misfits and not sheet.ends_in_line_break():
            is_last = pc.equal(rows["line"], last_line)
            rows = rows.set_column(SCHEMA.names.index("unterminated"), "unterminated", is_last)
            if places.get("ticker") == sheet.layout.width - 1 and _ends_in_part_of_ticker(rows):
                rows = rows[:-1]
                rejects.append(Reject(last_line, "the file ends in the middle of this row"))
        return Prices(rows, sorted(rejects), not any(reader.converter.has_judged for reader in readers))

    def _rate_header(self, cells: Sequence[str]) -> int:
        found = self.spelling.synonyms.match(cells)
        return len(found) + 10 * ("open" in found)


def _ends_in_part_of_ticker(rows: pa.Table) -> bool:
    names = rows["ticker"].unique().to_pylist() if rows["unterminated"][-1].as_py() else []
    return len(names) == 2 and names[0].startswith(names[1]) and rows["ticker"][-2].as_py() == names[0]
