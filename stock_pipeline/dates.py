"""The trading day that a cell means, where a vendor writes it as an instant."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.ingest import cast_all, choose_order, find_unordered, parse_dates
from stock_pipeline.settings import StockSettings

_EPOCH = r"^\d{9,10}(\d{3}){0,3}(\.0)?$"
_IN_UTC = r"^\d{4}-\d\d-\d\d[ T](?P<hour>\d\d):\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|\+00(?::?00)?)$"
FRIDAY, SUNDAY = 4, 6


def read_days(cells: pa.Array, options: StockSettings) -> pa.Array:
    """A date is taken as written, unless it is an eastern exchange's midnight written in UTC."""
    first = cells[:1]
    if pc.match_substring_regex(first, _EPOCH).true_count:
        cells = _write_epochs(cells)
    elif not pc.match_substring_regex(first, _IN_UTC).true_count:
        return _read_as_written(cells, options)
    days = _read_as_written(cells, options)
    hours = pc.struct_field(pc.extract_regex(cells, _IN_UTC), "hour").cast(pa.int64())
    late = pc.greater_equal(hours, 10).fill_null(False)
    if late.true_count <= late.false_count:
        return days
    following = pc.if_else(late, pc.add(days.cast(pa.int32()), 1).cast(pa.int32()).cast(pa.date32()), days)
    weekdays = set(pc.day_of_week(days.filter(late)).to_pylist())
    if _is_midnight(cells.filter(late), options.timezone) or (SUNDAY in weekdays and FRIDAY not in weekdays):
        return following
    could_be_closes = FRIDAY in weekdays and SUNDAY not in weekdays
    if (
        pc.min(hours.filter(late)).as_py() >= 22
        and not could_be_closes
        and "timezone" not in options.model_fields_set
    ):
        raise BadFileError(
            f"{cells.filter(late)[0]} may be the next day's midnight; "
            "set stocks.timezone to the exchange's zone"
        )
    return days


def _read_as_written(cells: pa.Array, options: StockSettings) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return cast_all(cells, pa.date32())
    unordered = find_unordered(cells.unique())
    # One folder may hold German files beside those that the setting is for.
    is_german = options.date_order == "month_first" and pc.match_substring(unordered[:1], ".").true_count
    order = choose_order(unordered, None if is_german else options.date_order, "stocks.date_order")
    return parse_dates(cells, order, is_past=True)


def _write_epochs(cells: pa.Array) -> pa.Array:
    """Seconds, or any thousandth of them."""
    seconds = pc.struct_field(pc.extract_regex(cells, r"^(?P<s>\d{9,10})(?:\d{3}){0,3}(?:\.0)?$"), "s")
    return pc.coalesce(seconds.cast(pa.int64()).cast(pa.timestamp("s", "UTC")).cast(pa.string()), cells)


def _is_midnight(cells: pa.Array, zone: str) -> bool:
    clocks = pc.strptime(
        pc.replace_substring(pc.utf8_slice_codeunits(cells, 0, 16), "T", " "), "%Y-%m-%d %H:%M", "s", True
    )
    local = pc.local_timestamp(clocks.cast(pa.timestamp("s", "UTC")).cast(pa.timestamp("s", zone)))
    return bool(pc.all(pc.equal(local, pc.floor_temporal(local, unit="day"))).as_py())
