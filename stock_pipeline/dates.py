"""The trading day that a cell means, where a vendor writes it as an instant."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from stock_pipeline.settings import StockSettings

EPOCH = r"^(?P<seconds>\d{9,10})(?:\d{3}){0,3}(?:\.0)?$"
IN_UTC = r"^\d{4}-\d\d-\d\d[ T](?P<hour>\d\d):\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|\+00(?::?00)?)$"
FRIDAY, SUNDAY = 4, 6


def find_latest_day(zone: str) -> date:
    """Return the last day that can have prices. Exchanges to the east are already on tomorrow's date."""
    return datetime.now(ZoneInfo(zone)).date() + timedelta(days=1)


def write_epochs(cells: pa.Array) -> pa.Array:
    """Return the cells with each count of seconds, or of any thousandth of them, as a time in UTC."""
    seconds = pc.struct_field(pc.extract_regex(cells, EPOCH), "seconds")
    return pc.coalesce(seconds.cast(pa.int64()).cast(pa.timestamp("s", "UTC")).cast(pa.string()), cells)


def find_late(cells: pa.Array, hour: int = 10) -> pa.Array:
    """Return which cells are times in UTC from this hour on."""
    hours = pc.struct_field(pc.extract_regex(cells, IN_UTC), "hour").cast(pa.int64())
    return pc.greater_equal(hours, hour).fill_null(False)


def are_next_midnights(cells: pa.Array, options: StockSettings) -> bool:
    """Tell whether the times are an eastern exchange's midnights, which in UTC fall on the day before."""
    if len(late := cells.filter(find_late(cells))) * 2 <= len(cells):
        return False
    texts = pc.replace_substring(pc.utf8_slice_codeunits(late, 0, 16), "T", " ")
    clocks = pc.strptime(texts, "%Y-%m-%d %H:%M", "s", True).cast(pa.timestamp("s", "UTC"))
    local = pc.local_timestamp(clocks.cast(pa.timestamp("s", options.timezone)))
    weekdays = set(pc.day_of_week(clocks).unique().to_pylist())
    are_midnights = pc.all(pc.equal(local, pc.floor_temporal(local, unit="day"))).as_py()
    if are_midnights or (SUNDAY in weekdays and FRIDAY not in weekdays):
        return True
    could_be_closes = find_late(late, 22).false_count or (FRIDAY in weekdays and SUNDAY not in weekdays)
    if not could_be_closes and "timezone" not in options.model_fields_set:
        raise BadFileError(
            f"{late[0]} may be the next day's midnight; set stocks.timezone to the exchange's zone"
        )
    return False


def find_timed(cells: pa.Array) -> pa.Array:
    """Return which cells have a time of day other than midnight."""
    if pc.max(pc.binary_length(cells)).as_py() <= 10:
        return pa.repeat(False, len(cells))
    return pc.match_substring_regex(cells, r"[ T]((0?[1-9]|[12]\d):\d\d|0?0:(0[1-9]|[1-5]\d))")
