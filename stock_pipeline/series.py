"""Typing one set of price columns, and rejecting the rows that cannot be prices."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest import Reject, Sheet
from stock_pipeline.columns import NUMBERS, Series
from stock_pipeline.dates import EPOCH, IN_UTC, are_next_midnights, find_late, find_timed, write_epochs
from stock_pipeline.settings import StockSettings

EARLIEST = date(1900, 1, 1)
FUTURE = "is in the future"
MAX_TICKER_LENGTH = 100

SCHEMA = pa.schema(
    {"ticker": pa.string(), "date": pa.date32()}
    | dict.fromkeys(NUMBERS, pa.float64())
    | {"volume": pa.int64(), "line": pa.int64(), "unterminated": pa.bool_(), "timed": pa.bool_()}
)

Columns = Mapping[str, pa.Array]
Tickers = Callable[[pa.Array], pa.Array]
"""Gives the tickers of these lines, for a file that names none."""


class SeriesReader:
    """Reads one series from each batch of a sheet that has rows."""

    def __init__(self, sheet: Sheet, series: Series, options: StockSettings, latest: date) -> None:
        self.series, self.latest = series, latest
        self.rejects: list[Reject] = []
        self._last_valid = self._last_dated = 0
        places, dates = series.columns, series.columns["date"]
        first = next(sheet.read_column(dates))[0].as_py()
        self.is_epoch = bool(re.match(EPOCH, first))
        self.is_shifted = bool(self.is_epoch or re.match(IN_UTC, first)) and are_next_midnights(
            self._write_dates(pa.concat_arrays([*sheet.read_column(dates)])), options
        )
        self.has_tickers = "ticker" in places and any(
            pc.not_equal(pc.utf8_trim_whitespace(cells), "").true_count
            for cells in sheet.read_column(places["ticker"])
        )
        others = [at for at in range(min(20, sheet.layout.width)) if at not in places.values()]
        self.converter = sheet.make_converter(
            self._name_cells,
            {"date": "date", **dict.fromkeys(NUMBERS, "double")},
            others=[next(sheet.read_column(at)) for at in others],
            custom=_guess_decimal_mark(sheet.layout.header, first),
            counts={"volume"},
            multipliers=True,
            dots_put_day_first=True,
        )

    def read(self, columns: Sequence[pa.Array], lines: pa.Array, default: Tickers) -> pa.RecordBatch:
        """Return a batch's valid rows, and add the others to `rejects`."""
        converted = self.converter.convert(named := self._name_cells(columns))
        texts = {field: columns[at] for field, at in self.series.columns.items()}
        found = dict.fromkeys(NUMBERS, pa.nulls(len(lines), pa.float64()))
        found |= {field: one.values for field, one in converted.items()}
        if self.is_shifted:
            days = pc.add(found["date"].cast(pa.int32()), find_late(named["date"]).cast(pa.int32()))
            found["date"] = days.cast(pa.date32())
        found |= {
            "ticker": self._read_tickers(texts, lines, default),
            "volume": pc.round(found["volume"]),
            "line": lines,
            "unterminated": pa.repeat(False, len(lines)),
            "timed": find_timed(texts["date"]),
        }
        rows = pa.record_batch({name: found[name] for name in SCHEMA.names})
        # Beside other tickers, a day on which this one was not listed is simply blank.
        valid = pa.repeat(True, len(lines))
        if self.series.ticker:
            valid = pc.not_equal(
                pc.binary_join_element_wise(*(texts[n] for n in NUMBERS if n in texts), ""), ""
            )
        for mask, reason in self._list_faults(found, {field: one.bad for field, one in converted.items()}):
            if mask is not None and mask.true_count:
                bad = pc.and_(valid, mask.fill_null(False))
                quoted = {key: texts[key] for key in texts if key in ("date", "open") or key in reason}
                self._reject(pa.record_batch({**quoted, "line": lines}).filter(bad), reason)
                valid = pc.and_not(valid, bad)
        rows = (rows.filter(valid) if valid.false_count else rows).cast(SCHEMA)
        self._last_valid = rows["line"][-1].as_py() if len(rows) else self._last_valid
        return rows

    def list_rejects(self) -> list[Reject]:
        """Return the rejects. A total or a note after the last row is no row, so it is left out."""
        end = max(self._last_valid, self._last_dated)
        return [reject for reject in self.rejects if reject.line <= end or not self._last_valid]

    def _write_dates(self, cells: pa.Array) -> pa.Array:
        return write_epochs(cells) if self.is_epoch else cells

    def _name_cells(self, columns: Sequence[pa.Array]) -> Columns:
        places = self.series.columns
        numbers = {field: columns[places[field]] for field in NUMBERS if field in places}
        return numbers | {"date": self._write_dates(columns[places["date"]])}

    def _read_tickers(self, texts: Columns, lines: pa.Array, default: Tickers) -> pa.Array:
        if not self.has_tickers:
            return pa.repeat(self.series.ticker, len(lines)) if self.series.ticker else default(lines)
        tickers = pc.utf8_trim_whitespace(texts["ticker"])
        return pc.utf8_normalize(tickers, "NFKC") if pc.string_is_ascii(tickers).false_count else tickers

    def _list_faults(self, found: Columns, bad: Columns) -> list[tuple[pa.Array | None, str]]:
        """Return which rows are bad, and why, with `{field}` for a cell's text. The first fault counts."""
        return [
            (pc.is_null(found["date"]), "{date} is not a date"),
            (pc.less(found["date"], EARLIEST), f"{{date}} is before {EARLIEST.year}"),
            (pc.greater(found["date"], self.latest), f"{{date}} {FUTURE}"),
            *((bad.get(field), f"the {field} {{{field}}} is not a number") for field in NUMBERS),
            (pc.equal(found["open"], 0).fill_null(True), "has no open"),
            (
                pc.or_(pc.less(found["volume"], 0), pc.greater(found["volume"], 2**53)),
                "the volume {volume} is out of range",
            ),
            (pc.equal(found["ticker"], ""), "has no ticker"),
            (pc.greater(pc.binary_length(found["ticker"]), MAX_TICKER_LENGTH), "the ticker is too long"),
        ]

    def _reject(self, bad: pa.RecordBatch, reason: str) -> None:
        for row in bad.to_pylist():
            line = row.pop("line")
            self.rejects.append(
                Reject(line, reason.format_map({key: repr(text[:40]) for key, text in row.items()}))
            )
            if starts_like_a_date(row["date"] if row["date"].strip() else row["open"]):
                self._last_dated = max(self._last_dated, line)


def starts_like_a_date(text: str) -> bool:
    """Tell whether the text starts with a digit, or with a month and a day."""
    return bool(re.match(r"\W*(\d|[A-Z][a-z]{2} \d)", text))


def _guess_decimal_mark(header: Sequence[str], first_date: str) -> str | None:
    """Guess the decimal mark from the country that the file seems to come from.

    Those who write 31.12.2021 write decimal commas, and the Japanese write decimal points.
    """
    if re.match(r"\s*\d\d?\.\d\d?\.\d", first_date):
        return ","
    return "." if re.search("[一-龥]", "".join(header)) else None
