"""Reading one price file into typed rows and rejected lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.files.cells import Misfit, read_cells
from daylake.files.dates import parse_dates
from daylake.files.layout import Layout, find_layout, open_bytes
from daylake.files.numbers import parse_numbers
from stock_pipeline.columns import NUMBERS, Series, load_synonyms, read_header
from stock_pipeline.settings import StockSettings

EARLIEST = date(1900, 1, 1)
MAX_TICKER_LENGTH = 100

SCHEMA = pa.schema(
    {"ticker": pa.string(), "date": pa.date32()}
    | dict.fromkeys(NUMBERS, pa.float64())
    | {"volume": pa.int64(), "line": pa.int64(), "unterminated": pa.bool_()}
)

Reject = tuple[int, str]


@dataclass(frozen=True)
class Prices:
    rows: pa.Table
    rejects: Sequence[Reject]


class PriceReader:
    def __init__(self, options: StockSettings, latest: date) -> None:
        self.options, self.latest = options, latest
        self.synonyms = load_synonyms(options)

    def read(self, path: Path, ticker: str) -> Prices:
        """`ticker` is used where the file names none."""
        layout = find_layout(path, self._rate_header)
        if layout is None:
            return Prices(SCHEMA.empty_table(), [])
        header = read_header(layout, self.synonyms)
        batches = list(read_cells(path, layout))
        if not batches:
            return Prices(SCHEMA.empty_table(), [])
        *columns, lines = (
            pa.concat_arrays(parts)[header.extra_rows :]
            for parts in zip(*([*batch.columns, batch.lines] for batch in batches), strict=True)
        )
        misfits = [misfit for batch in batches for misfit in batch.misfits]
        unterminated = not misfits and not _ends_in_line_break(path)
        parts = [self._read_series(s, columns, lines, layout, ticker, unterminated) for s in header.series]
        rows = pa.concat_tables([part.rows for part in parts])
        last = pc.max(rows["line"]).as_py() or 0
        rejects = [reject for part in parts for reject in part.rejects]
        rejects += [(misfit.line, misfit.reason) for misfit in misfits if not _is_note(misfit, last)]
        rows, repeats = _settle_repeats(rows)
        rejects = sorted([*rejects, *repeats])
        if len(rejects) > len(rows):
            raise BadFileError(
                f"{len(rejects):,} of its {len(rejects) + len(rows):,} rows are bad; "
                f"the first is line {rejects[0][0]}: {rejects[0][1]}"
            )
        return Prices(rows, rejects)

    def _rate_header(self, cells: Sequence[str]) -> int:
        found = self.synonyms.match(cells)
        return len(found) + 10 * ("open" in found)

    def _read_series(
        self,
        series: Series,
        columns: Sequence[pa.Array],
        lines: pa.Array,
        layout: Layout,
        ticker: str,
        unterminated: bool,
    ) -> Prices:
        cells = {field: columns[at] for field, at in series.columns.items()}
        if series.ticker:
            # Beside other tickers, a day on which this one was not listed is simply blank.
            listed = pc.not_equal(
                pc.binary_join_element_wise(*(cells[n] for n in NUMBERS if n in cells), ""), ""
            )
            cells, lines = {field: text.filter(listed) for field, text in cells.items()}, lines.filter(listed)
        count = len(lines)
        numeric = {field: cells[field] for field in NUMBERS if field in cells}
        numbers = parse_numbers(
            numeric, {"volume"}, layout.delimiter, self.options.decimal_mark, "stocks.decimal_mark"
        )
        values = {
            field: numbers[field].values if field in cells else pa.nulls(count, pa.float64())
            for field in NUMBERS
        }
        dates = parse_dates(cells["date"], self.options.date_order, "stocks.date_order")
        tickers = pc.utf8_trim_whitespace(cells.get("ticker", pa.repeat(series.ticker or ticker, count)))
        if not pc.max(pc.binary_length(tickers)).as_py():
            tickers = pa.repeat(ticker, count)
        elif pc.string_is_ascii(tickers).false_count:
            tickers = pc.utf8_normalize(tickers, "NFKC")
        at_end = pc.and_(pc.equal(lines, lines[-1] if count else 0), unterminated)

        faults = [
            (pc.is_null(dates), "{date} is not a date"),
            (pc.less(dates, EARLIEST), f"{{date}} is before {EARLIEST.year}"),
            (pc.greater(dates, self.latest), "{date} is in the future"),
            *(
                (n.bad, f"the {field} {{{field}}} is not a number")
                for field, n in numbers.items()
                if n.bad is not None
            ),
            (pc.is_null(values["open"]), "has no open"),
            (
                pc.or_(pc.less(values["volume"], 0), pc.greater(values["volume"], 2**53)),
                "the volume {volume} is out of range",
            ),
            (pc.equal(tickers, ""), "has no ticker"),
            (pc.greater(pc.binary_length(tickers), MAX_TICKER_LENGTH), "the ticker is too long"),
        ]
        if unterminated and count > 1 and series.columns.get("ticker") == len(columns) - 1:
            names = tickers.unique().to_pylist()
            if len(names) == 2 and names[0].startswith(names[1]) and tickers[-2].as_py() == names[0]:
                faults.append((at_end, "the file ends in the middle of this row"))
        reasons: dict[int, str] = {}
        for found, reason in faults:
            if found.true_count:
                for at in pc.indices_nonzero(pc.fill_null(found, False)).to_pylist():
                    if at not in reasons:
                        reasons[at] = reason.format_map(
                            {n: repr(text[at].as_py()[:40]) for n, text in cells.items()}
                        )

        table = pa.table({"ticker": tickers, "date": dates, **values, "line": lines, "unterminated": at_end})
        if reasons:
            table = table.filter(pc.invert(pc.is_in(lines, lines.take(list(reasons)))))
            footer = count
            while footer - 1 in reasons and not values["open"][footer - 1].is_valid:
                if _starts_like_a_row(cells["date"][footer - 1].as_py()):
                    break
                footer -= 1
            reasons = {at: reason for at, reason in reasons.items() if at < footer or not footer}
        table = table.set_column(SCHEMA.get_field_index("volume"), "volume", pc.round(table["volume"]))
        return Prices(table.cast(SCHEMA), [(lines[at].as_py(), reason) for at, reason in reasons.items()])


def _ends_in_line_break(path: Path) -> bool:
    with open_bytes(path) as stream:
        stream.seek(max(0, stream.seek(0, 2) - 2))
        return stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _starts_like_a_row(text: str) -> bool:
    return bool(re.match(r"\W*\d", text))


def _is_note(misfit: Misfit, last_row: int) -> bool:
    """Words below the table, such as a vendor's disclaimer."""
    return 0 < last_row < misfit.line and not _starts_like_a_row(misfit.text) and "has 1 " in misfit.reason


def _settle_repeats(rows: pa.Table) -> tuple[pa.Table, list[Reject]]:
    """Reject the rows that give one ticker's day different prices. Exact repeats are left to be counted."""
    if len(rows["date"].unique()) == len(rows):
        return rows, []
    key = ["ticker", "date"]
    versions = rows.group_by([*key, *NUMBERS], use_threads=False).aggregate([])
    counts = versions.group_by(key, use_threads=False).aggregate([([], "count_all")])
    torn = counts.filter(pc.greater(counts["count_all"], 1)).select(key)
    repeats = rows.join(torn, key, join_type="left semi", use_threads=False)
    if len(repeats) * 2 > len(rows) and len(repeats) > 2:
        ticker, day = (torn[name][0].as_py() for name in key)
        raise BadFileError(
            f"it has several rows for {ticker} on {day}: these look like intraday bars, not daily prices"
        )
    return rows.join(torn, key, join_type="left anti", use_threads=False), list(_explain_repeats(repeats))


def _explain_repeats(repeats: pa.Table) -> Iterator[Reject]:
    for row in repeats.to_pylist():
        yield row["line"], f"the file gives {row['ticker']} different prices on {row['date']}"
