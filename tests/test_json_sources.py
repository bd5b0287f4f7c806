"""JSON files, and the records that a user's function gives."""

import gzip
import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.formats import json_files
from daylake.ingest.formats.json_files import is_json, read_json
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.records import gather_records, type_table
from daylake.tables.types import check_declared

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
        ([timedelta(hours=1), None], [3600.0, None]),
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


ROWS = [
    {"id": BIG, "Name": 'é "],{\\', "cart": {"sku": "a", "items": [1, 2]}, "paid": True},
    {"id": 2, "Name": "", "cart": None, "paid": False},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def read(folder: Path, text: str | bytes, **types: str) -> tuple[list[dict[str, Any]], list[tuple[int, str]]]:
    """Return the rows and the rejects of a file with this text."""
    (path := folder / "given").write_bytes(text.encode() if isinstance(text, str) else text)
    assert is_json(path, SPELLING)
    batches = list(read_json(path, {name: check_declared(kind) for name, kind in types.items()}, SPELLING))
    rows = [row for batch in batches for row in batch.rows.to_pylist()]
    return rows, [reject for batch in batches for reject in sorted(batch.rejects)]


@pytest.mark.parametrize("block_bytes", [7, 1000])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.strip(),
        "\n" + LINES.replace("\n", "\r\n \r\n"),
        LINES.encode("utf_8_sig"),
        LINES.encode("utf_16"),
        gzip.compress(LINES.encode()),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2).encode("utf_8_sig"),
        "[\n" + LINES.replace("\n", ",\n", 1) + "]\n",
        "".join(json.dumps(row, indent=2) + "\n" for row in ROWS),
        "".join(json.dumps([row]) + "\n" for row in ROWS),
    ],
    ids=lambda _: "",
)
def test_every_form_gives_the_same_rows(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, text: str | bytes, block_bytes: int
) -> None:
    monkeypatch.setattr(json_files, "BLOCK_BYTES", block_bytes)
    assert read(tmp_path, text) == (
        [
            {"id": BIG, "name": 'é "],{\\', "cart": '{"sku":"a","items":[1,2]}', "paid": True},
            {"id": 2, "name": "", "cart": None, "paid": False},
        ],
        [],
    )


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["1", "2.5", "1e3"], [1.0, 2.5, 1000.0]),
        ([str(BIG), "1.5"], [str(BIG), "1.5"]),
        (["1" * 30, "1"], [Decimal("1" * 30), Decimal(1)]),
        (["1" * 50, "1"], ["1" * 50, "1"]),
        (['"007"', '"2024-01-02"', '"null"', "null"], ["007", "2024-01-02", "null", None]),
        (["true", "1", '"x"', '["y"]'], ["true", "1", "x", '["y"]']),
    ],
)
def test_json_values_lose_nothing(tmp_path: Path, given: list[str], stored: list[object]) -> None:
    rows, _ = read(tmp_path, "".join(f'{{"a/b~\'": {value}}}\n' for value in given))
    assert [row["a_b"] for row in rows] == stored


def test_a_declared_decimal_keeps_every_digit(tmp_path: Path) -> None:
    text = '{"a": 12345678901234567.89, "b": [1.00000000000000000001]}\n{"a": 1.234}'
    rows, _ = read(tmp_path, text, a="decimal(30,3)", b="decimal(30,20)[]")
    assert rows == [
        {"a": Decimal("12345678901234567.89"), "b": [Decimal("1.00000000000000000001")]},
        {"a": Decimal("1.234"), "b": None},
    ]


def test_an_item_that_is_no_object_is_rejected_alone(tmp_path: Path) -> None:
    assert read(tmp_path, '[null, {"a": 1}]') == ([{"a": 1}], [(1, "is not a JSON object")])


def test_lines_may_end_in_a_carriage_return_alone(tmp_path: Path) -> None:
    assert read(tmp_path, '{"a": 1}\r{"a": 2}\r') == ([{"a": 1}, {"a": 2}], [])


@pytest.mark.parametrize(
    ("kind", "value"), [("bigint", 2**128 + 5), ("decimal(38,0)", "1" * 50), ("decimal(38,20)", "1" * 25)]
)
def test_a_number_too_long_for_its_type_is_rejected(tmp_path: Path, kind: str, value: object) -> None:
    rows, rejects = read(tmp_path, f'{{"a": {value}}}\n{{"a": 1}}', a=kind)
    assert (rows, [line for line, _ in rejects]) == ([{"a": 1}], [1])


def test_a_file_has_one_reading_of_its_dates(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 7)
    rows, _ = read(tmp_path, '{"n": 1}\n{"a": "01/02/2024"}\n{"a": "13/02/2024"}\n', a="date")
    assert [row.get("a") for row in rows] == [None, date(2024, 2, 1), date(2024, 2, 13)]


def test_a_point_in_a_json_number_never_marks_thousands(tmp_path: Path) -> None:
    rows, rejects = read(tmp_path, '{"a": 1.234}\n{"a": 2.0}', a="int")
    assert (rows, [line for line, _ in rejects]) == ([{"a": 2}], [1])


@pytest.mark.parametrize(
    ("late", "rows", "reasons"),
    [
        ('{"a": 2, "b": null}', [{"a": "1", "b": None}, {"a": "2", "b": None}], []),
        (r'{"a": "\u003a", "b": 3}', [{"a": "1", "b": None}, {"a": ":", "b": 3}], []),
        ('{"a": 2, "a": 3}', [{"a": "1"}], ["has the same key twice"]),
        ("{}", [{"a": "1"}], ["has no keys"]),
        ("7", [{"a": "1"}], ["is not a JSON object"]),
    ],
)
def test_rows_past_the_sample_are_checked_too(tmp_path, monkeypatch, late, rows, reasons):
    monkeypatch.setattr(json_files, "SAMPLE_ROWS", 1)
    assert read(tmp_path, '{"a": "1"}\n' + late) == (rows, [(2, reason) for reason in reasons])


def test_a_bad_line_is_rejected_alone(tmp_path: Path) -> None:
    text = b'ecret"}\n{"a": 1}\n\n[1]\n{"a": "\xc3\n{"a": 1, "a": 2}\n{}\n{"a": 3}\n{"a": "x"}\n{"a": 4'
    rows, rejects = read(tmp_path, text, a="int")
    assert rows == [{"a": 1}, {"a": 3}]
    assert rejects == [
        (1, "is not valid JSON"),
        (4, "is not a JSON object"),
        (5, "is not valid JSON"),
        (6, "has the same key twice"),
        (7, "has no keys"),
        (9, "a is 'x', which does not fit int"),
        (10, "is not valid JSON"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"a": 1}, {"a": 2}', "cut off"),
        ('[{"a": 1}, {"a": "2}, {"a": "3}]', "item 2 is not valid"),
        ('// Orders\n[\n {\n  "a": 1\n }\n]', "item 1 is not valid"),
        ('{"a": 1}\n{"A": 2}', "both be named a"),
        (b'{"a": 1}\n{"a": "\xe9"}', "line 2 is not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path: Path, text: str | bytes, cause: str) -> None:
    with pytest.raises(BadFileError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("text", ["id,name\n1,a\n", "[id],[name]\n1,a\n", "{id};name\n1;a\n", ""])
def test_delimited_text_is_no_json(tmp_path: Path, text: str) -> None:
    (path := tmp_path / "a.json").write_text(text)
    assert not is_json(path, SPELLING)


@pytest.mark.parametrize(
    "kind",
    [
        "struct<sku: string, items: array<bigint>, `by day`: map<date, double>>",
        'STRUCT(sku VARCHAR, items BIGINT[], "by day" MAP(DATE, DOUBLE))',
    ],
)
def test_a_declared_struct_is_checked_to_its_leaves(tmp_path: Path, kind: str) -> None:
    good = ['{"sku": 7, "items": [1, null], "by day": {"2024-01-02": 1}}', '{"items": []}', "null"]
    bad = ['{"items": [1.5]}', '{"items": 1}', "[]", '"x"', '{"by day": {"never": 1}}']
    rows, rejects = read(tmp_path, "".join(f'{{"cart": {value}}}\n' for value in [*good, *bad]), cart=kind)
    assert [row["cart"] for row in rows] == [
        {"sku": "7", "items": [1, None], "by day": [(date(2024, 1, 2), 1.0)]},
        {"sku": None, "items": [], "by day": None},
        None,
    ]
    assert [line for line, _ in rejects] == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("kind", ["array<>", "struct<a>", "map<string>", "struct<a: int, A: int>", "list<x>"])
def test_a_malformed_type_is_an_error(kind: str) -> None:
    with pytest.raises(ValueError, match="nested like"):
        check_declared(kind)


def test_undeclared_structs_become_json_and_lists_stay() -> None:
    rows = pa.table({"a": [{"x": BIG}], "b": [[1]], "c": [[{"x": 1}]], "d": [{"x": "1"}]})
    rows = rows.append_column("e", pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())))
    assert type_table(rows, {"d": "struct<x:int>"}, SPELLING).rows.to_pylist() == [
        {"a": f'{{"x":{BIG}}}', "b": [1], "c": '[{"x":1}]', "d": {"x": 1}, "e": '{"k":1}'}
    ]


def declare(lake, arguments: str = "") -> None:
    lake.write("models/m/s.py", f'import daylake\n\nt = daylake.file_source("in", {arguments})\n')


@pytest.mark.parametrize("runs_between", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "stored"),
    [
        (BIG, 1.5, [str(BIG), "1.5"]),
        (1.5, BIG, ["1.5", str(BIG)]),
        (1, 0.1 + 0.2, [1, 0.1 + 0.2]),
        (True, 2, ["true", "2"]),
        (Decimal("12345678901234567.89"), 1.5, ["12345678901234567.89", "1.5"]),
        ([BIG], [1.5], [[str(BIG)], ["1.5"]]),
    ],
)
def test_a_column_that_changes_its_kind_keeps_every_value(lake, first, second, stored, runs_between):
    declare(lake)
    for at, value in enumerate([first, second]):
        pyarrow.parquet.write_table(pa.table({"n": [at], "v": [value]}), lake.write(f"in/{at}.parquet", ""))
        if at or runs_between:
            lake.ok("run")
    assert [value for (value,) in lake.rows("select v from m.t order by n")] == stored


def test_a_key_that_first_appears_late_is_kept(lake, monkeypatch):
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 100)
    declare(lake)
    lake.write("in/a.jsonl", '{"n": 1}\n' * 30 + '{"n": "x", "cart": {"sku": "a"}}\n')
    lake.ok("run")
    assert lake.rows("select n, cart ->> 'sku', count(*) from m.t group by all order by n") == [
        ("1", None, 30),
        ("x", "a", 1),
    ]


def test_structs_and_maps_are_stored_read_and_exported(lake, tmp_path):
    declare(lake, 'types={"cart": "struct<sku: string, `Unit Price`: decimal(9,2), tags: array<string>>"}')
    lake.write("in/a.jsonl", '{"cart": {"sku": "a", "Unit Price": 1.5, "tags": ["x"]}}\n')
    lake.write("models/m/u.sql", "select cart, map {cart.sku: 1} as counts from m.t")
    lake.ok("run")
    assert lake.rows("select cart.tags[1], counts['a'] from m.u") == [("x", 1)]
    lake.ok("export", "m.u", str(tmp_path / "u.csv"))
    assert [json.loads(cell) for cell in pd.read_csv(tmp_path / "u.csv").iloc[0]] == [
        {"sku": "a", "Unit Price": 1.5, "tags": ["x"]},
        {"a": 1},
    ]
