"""JSON files, and the records that a user's function gives."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.formats.records import gather_records, type_table
from daylake.ingest.formats.values import Spelling

SPELLING = Spelling("{}=")
BIG = 9007199254740993
NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ([1, None, BIG], [1, None, BIG]),
        ([1, 1.5], [1.0, 1.5]),
        ([BIG, 1.5], [str(BIG), "1.5"]),
        ([1.5, BIG], ["1.5", str(BIG)]),
        ([BIG, "x", True], [str(BIG), "x", "true"]),
        ([2**70, 1], [Decimal(2**70), Decimal(1)]),
        ([Decimal("1.50"), 2], [Decimal("1.50"), Decimal(2)]),
        ([Decimal("Infinity"), Decimal(2)], ["Infinity", "2"]),
        ([NOON.astimezone(timezone(timedelta(hours=9))), NOON.replace(tzinfo=None)], [NOON, NOON]),
        ([date(2024, 1, 2), NOON], [NOON.replace(hour=0), NOON]),
        ([UUID(int=1), ""], ["00000000-0000-0000-0000-000000000001", ""]),
        ([b"\xff", None], [b"\xff", None]),
        ([{"é": [1, NOON.date()]}, [BIG]], ['{"é":[1,"2024-01-02"]}', f"[{BIG}]"]),
    ],
)
def test_records_lose_nothing(given: list[object], stored: list[object], as_frame: bool) -> None:
    rows = pd.DataFrame({"a": given}, dtype=object) if as_frame else [{"a": value} for value in given]
    (table,) = gather_records(rows)
    assert table["a"].to_pylist() == stored


def test_records_of_any_mixture_keep_their_order() -> None:
    items = [{"a": 1}, [{"B": 2}], pd.DataFrame({"a": [3]}), None, pa.record_batch({"a": [4]}), {"a": 5}]
    rows = [row for table in gather_records(iter(items)) for row in table.to_pylist()]
    assert rows == [{"a": 1, "B": None}, {"a": None, "B": 2}, {"a": 3}, {"a": 4}, {"a": 5}]


@pytest.mark.parametrize(("items", "cause"), [(["x"], "not str"), ([{"a": object()}], "column a")])
def test_other_things_are_no_records(items: list[object], cause: str) -> None:
    with pytest.raises(DaylakeError, match=cause):
        list(gather_records(items))


def test_two_columns_never_share_a_name() -> None:
    with pytest.raises(BadFileError, match="named user_id"):
        type_table(pa.table({"User Id": [1], "user_id": [2]}), {}, SPELLING)


def test_a_real_number_keeps_its_point_beside_texts_with_a_comma() -> None:
    types = {"a": "decimal(9,3)", "b": "double"}
    batch = type_table(pa.table({"a": [1.234], "b": ["1,5"]}), types, Spelling("{}=", decimal_mark=","))
    assert batch.rows.to_pylist() == [{"a": Decimal("1.234"), "b": 1.5}]
