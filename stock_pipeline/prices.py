"""Reading one price file into typed rows and rejected lines."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import reduce
from itertools import chain, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.ingest import (
    Cells,
    Clues,
    Converter,
    Layout,
    Mark,
    Misfit,
    Reject,
    Spelling,
    Values,
    cast_all,
    convert_plainly,
    open_bytes,
    read_cells,
    refuse_mostly_bad,
    require_mostly_valid,
)
from stock_pipeline.columns import NUMBERS, Header, Series, load_synonyms, read_header
from stock_pipeline.dates import read_days
from stock_pipeline.repeats import settle_repeats
from stock_pipeline.settings import StockSettings

EARLIEST = date(1900, 1, 1)
FUTURE = "is in the future"
MAX_TICKER_LENGTH = 100
MAX_ROWS = 20_000_000
"""A file's rows are held at once, since they are judged as a whole."""
LARGE_BYTES = 20_000_000

SCHEMA = pa.schema(
    {"ticker": pa.string(), "date": pa.date32()}
    | dict.fromkeys(NUMBERS, pa.float64())
    | {"volume": pa.int64(), "line": pa.int64(), "unterminated": pa.bool_(), "timed": pa.bool_()}
)

Fault = tuple[pa.Array, str]
"""Which rows are bad, and why, with `{field}` for a cell's text."""


@dataclass(frozen=True)
class Prices:
    rows: pa.Table
    rejects: Sequence[Reject]


class PriceReader:
    def __init__(self, options: StockSettings, latest: date) -> None:
        self.options, self.latest = options, latest
        self.spelling = Spelling(
            "stocks.{}", options.encoding, options.date_order, options.decimal_mark, guesses=True
        )
        self.synonyms = load_synonyms(options)

    def read(self, path: Path, ticker: str) -> Prices:
        """`ticker` is used where the file names none."""
        layout, header = self.lay_out(path)
        if not layout or not header:
            return Prices(SCHEMA.empty_table(), [])
        parts, misfits = self._read_in_pieces(path, layout, header, ticker) or self._read_at_once(
            path, layout, header, ticker
        )
        rows = pa.concat_tables([part.rows for part in parts])
        # Words below the table, such as a vendor's disclaimer, are no rows.
        last = pc.max(rows["line"]).as_py() if len(rows) and header.series[0].columns["date"] == 0 else None
        misfits = [m for m in misfits if not last or m.line < last or _starts_like_a_date(m.text)]
        rows, repeats = settle_repeats(rows)
        rejects = sorted(
            [
                *(r for part in parts for r in part.rejects),
                *(Reject(m.line, m.reason) for m in misfits),
                *repeats,
            ]
        )
        require_mostly_valid(rejects, len(rows))
        return Prices(rows, rejects)

    def lay_out(self, path: Path) -> tuple[Layout | None, Header | None]:
        layout = self.spelling.find_layout(path, self._rate_header)
        return layout, read_header(layout, self.synonyms) if layout else None

    def _read_at_once(
        self, path: Path, layout: Layout, header: Header, ticker: str
    ) -> tuple[list[Prices], Sequence[Misfit]]:
        cells = read_whole(path, layout, header.extra_rows)
        unterminated = not cells.misfits and not _ends_in_line_break(path)
        return [
            self._read_series(one, cells, layout, ticker, unterminated) for one in header.series
        ], cells.misfits

    def _read_in_pieces(
        self, path: Path, layout: Layout, header: Header, ticker: str
    ) -> tuple[list[Prices], Sequence[Misfit]] | None:
        """A large plain file, whose text then need not be in memory all at once. None for any other."""
        if path.stat().st_size < LARGE_BYTES:
            return None
        parts, misfits = list[Prices](), list[Misfit]()
        with suppress(BadFileError):
            for cells, following in pairwise(chain(read_cells(path, layout), [None])):
                assert cells
                misfits += cells.misfits
                unterminated = not following and not misfits and not _ends_in_line_break(path)
                part = self.read_plain(
                    header, cells, layout, pa.repeat(ticker, len(cells.lines)), unterminated
                )
                if part is None or len(misfits) > 10_000 or len(cells.lines) * len(parts) > MAX_ROWS:
                    return None
                parts.append(part)
            return parts, misfits
        return None

    def read_plain(
        self, header: Header, table: Cells, layout: Layout, tickers: pa.Array, unterminated: bool
    ) -> Prices | None:
        """Rows that each mean the same in whichever file they stand. None unless all are such."""
        if header.extra_rows or header.series[0].ticker:
            return None
        series = Series({"ticker": len(table.columns), **header.series[0].columns})
        table = (
            replace(table, columns=[*table.columns, tickers])
            if series.columns["ticker"] == layout.width
            else table
        )
        cells = {field: table.columns[at] for field, at in series.columns.items()}
        numbers = {}
        for field in filter(cells.__contains__, NUMBERS):
            # A volume of 1.000 may be a thousand, which only its own file can show.
            if not (found := convert_plainly(cells[field], "bigint" if field == "volume" else "double")):
                return None
            numbers[field] = Values(found.values.cast(pa.float64(), safe=False))
        is_unnamed = pc.equal(pc.utf8_trim_whitespace(cells["ticker"]), "").true_count
        if is_unnamed or not Clues(layout.delimiter).expects_point(self.spelling.decimal_mark):
            return None
        try:
            cast_all(cells["date"], pa.date32())
        except pa.ArrowInvalid:
            return None
        return self._read_series(series, table, layout, "", unterminated, numbers)

    def _rate_header(self, cells: Sequence[str]) -> int:
        found = self.synonyms.match(cells)
        return len(found) + 10 * ("open" in found)

    def _read_series(
        self,
        series: Series,
        table: Cells,
        layout: Layout,
        ticker: str,
        unterminated: bool,
        numbers: Mapping[str, Values] | None = None,
    ) -> Prices:
        cells, lines = {field: table.columns[at] for field, at in series.columns.items()}, table.lines
        if series.ticker:
            # Beside other tickers, a day on which this one was not listed is simply blank.
            listed = pc.not_equal(
                pc.binary_join_element_wise(*(cells[n] for n in NUMBERS if n in cells), ""), ""
            )
            cells, lines = {field: text.filter(listed) for field, text in cells.items()}, lines.filter(listed)
        if not (count := len(lines)):
            return Prices(SCHEMA.empty_table(), [])
        others = [column for at, column in enumerate(table.columns[:20]) if at not in series.columns.values()]
        custom = _guess_custom(layout, cells["date"][0].as_py())
        clues = Clues(layout.delimiter, others, custom, {"volume"}, multipliers=True)
        numeric = {field: cells[field] for field in NUMBERS if field in cells}
        converter = Converter(dict.fromkeys(numeric, "double"), self.spelling, clues, lambda: [numeric])
        numbers = numbers or converter.convert(numeric)
        found = {
            field: numbers[field].values if field in cells else pa.nulls(count, pa.float64())
            for field in NUMBERS
        }
        found |= {
            "ticker": _read_tickers(cells.get("ticker"), series.ticker or ticker, count),
            "date": read_days(cells["date"], self.options),
            "volume": pc.round(found["volume"]),
            "line": lines,
            "unterminated": pc.and_(pc.equal(lines, lines[-1]), unterminated),
            "timed": _find_timed(cells["date"]),
        }
        faults = self._list_faults(found, numbers)
        if (
            unterminated
            and series.columns.get("ticker") == len(table.columns) - 1
            and _ends_in_part_of_ticker(found["ticker"])
        ):
            faults.append((found["unterminated"], "the file ends in the middle of this row"))
        rows = pa.table({name: found[name] for name in SCHEMA.names})
        faults = [f for f in faults if f[0].true_count]
        if not faults:
            return Prices(rows.cast(SCHEMA), [])
        bad = reduce(pc.or_, (mask.fill_null(False) for mask, _ in faults))
        return Prices(rows.filter(pc.invert(bad)).cast(SCHEMA), _explain(bad, faults, cells, lines))

    def _list_faults(self, found: Mapping[str, pa.Array], numbers: Mapping[str, Values]) -> list[Fault]:
        return [
            (pc.is_null(found["date"]), "{date} is not a date"),
            (pc.less(found["date"], EARLIEST), f"{{date}} is before {EARLIEST.year}"),
            (pc.greater(found["date"], self.latest), f"{{date}} {FUTURE}"),
            *(
                (n.bad, f"the {field} {{{field}}} is not a number")
                for field, n in numbers.items()
                if n.bad is not None
            ),
            (pc.equal(found["open"], 0).fill_null(True), "has no open"),
            (
                pc.or_(pc.less(found["volume"], 0), pc.greater(found["volume"], 2**53)),
                "the volume {volume} is out of range",
            ),
            (pc.equal(found["ticker"], ""), "has no ticker"),
            (pc.greater(pc.binary_length(found["ticker"]), MAX_TICKER_LENGTH), "the ticker is too long"),
        ]


def read_whole(path: Path, layout: Layout, skip: int) -> Cells:
    parts = [[pa.array([], pa.string())] for _ in range(layout.width)] + [[pa.array([], pa.int64())]]
    rows, misfits = 0, list[Misfit]()
    for batch in read_cells(path, layout):
        for found, column in zip(parts, [*batch.columns, batch.lines], strict=True):
            found.append(column)
        rows += len(batch.lines)
        misfits += batch.misfits
        if len(misfits) > rows + 10_000:
            raise refuse_mostly_bad(
                len(misfits), len(misfits) + rows, Reject(misfits[0].line, misfits[0].reason)
            )
        if rows * max(1, layout.width // 8) > MAX_ROWS:
            raise BadFileError(f"it has more than the limit of {MAX_ROWS:,} price rows; split it")
    # Each column's parts are let go as it is joined.
    *columns, lines = (pa.concat_arrays(parts.pop(0))[skip:] for _ in range(len(parts)))
    return Cells(columns, lines, misfits)


def _find_timed(dates: pa.Array) -> pa.Array:
    if pc.max(pc.binary_length(dates)).as_py() <= 10:
        return pa.repeat(False, len(dates))
    return pc.match_substring_regex(dates, r"[ T]((0?[1-9]|[12]\d):\d\d|0?0:(0[1-9]|[1-5]\d))")


def _guess_custom(layout: Layout, first_date: str) -> Mark | None:
    """Those who write 31.12.2021 write decimal commas, and the Japanese write decimal points."""
    if re.match(r"\s*\d\d?\.\d\d?\.\d", first_date):
        return ","
    return "." if re.search("[一-龥]", "".join(layout.header)) else None


def _read_tickers(cells: pa.Array | None, default: str, count: int) -> pa.Array:
    tickers = None if cells is None else pc.utf8_trim_whitespace(cells)
    if tickers is None or not pc.max(pc.binary_length(tickers)).as_py():
        return pa.repeat(default, count)
    return pc.utf8_normalize(tickers, "NFKC") if pc.string_is_ascii(tickers).false_count else tickers


def _ends_in_part_of_ticker(tickers: pa.Array) -> bool:
    names = tickers.unique().to_pylist()
    return len(names) == 2 and names[0].startswith(names[1]) and tickers[-2].as_py() == names[0]


def _explain(
    bad: pa.Array, faults: Sequence[Fault], cells: Mapping[str, pa.Array], lines: pa.Array
) -> list[Reject]:
    def explain(at: int) -> Reject:
        reason = next(reason for mask, reason in faults if mask[at].as_py())
        texts = {name: repr(text[at].as_py()[:40]) for name, text in cells.items()}
        return Reject(lines[at].as_py(), reason.format_map(texts))

    places, end = pc.indices_nonzero(bad).to_pylist(), len(bad)
    if len(places) > end // 2 + 1000:
        raise refuse_mostly_bad(len(places), end, explain(places[0]))
    # A total or a note after the last valid row is no row.
    while (
        bad.false_count
        and places
        and places[-1] == end - 1
        and not _starts_like_a_date(cells["date"][end - 1].as_py())
    ):
        if not cells["date"][end - 1].as_py().strip() and _starts_like_a_date(cells["open"][end - 1].as_py()):
            break
        end = places.pop()
    return [explain(at) for at in places]


def _ends_in_line_break(path: Path) -> bool:
    with open_bytes(path) as stream:
        # A packed stream has its own end mark, which has been checked.
        if not stream.seekable():
            return True
        stream.seek(max(0, stream.seek(0, 2) - 2))
        return stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def _starts_like_a_date(text: str) -> bool:
    return bool(re.match(r"\W*(\d|[A-Z][a-z]{2} \d)", text))
