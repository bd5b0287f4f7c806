"""What the reader of delimited files, workbooks and Parquet makes of names, cells, dates and numbers."""

import io
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from daylake.errors import BadFileError
from daylake.ingest.formats.contract import Input
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.pieces import Piece, copy_piece
from daylake.ingest.formats.records import read_parquet_file
from daylake.ingest.formats.typed import read_delimited
from daylake.ingest.hive.columns import Declaration
from daylake.ingest.hive.csv_file import parse_csv
from daylake.ingest.parts import Parsed
from tests.test_file_forms import save_workbook

YEAR = date.today().year


@pytest.fixture
def batches(tmp_path):
    def batches(content, types=None, **spelling):
        (path := tmp_path / "f").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_delimited(path, Spelling("{}", **spelling).find_layout(path), types or {}, {}))

    return batches


@pytest.fixture
def read(batches):
    """Give a file's columns, and the reasons for its rejected lines."""

    def read(*given, **spelling):
        found = batches(*given, **spelling)
        rows = pa.Table.from_batches([batch.rows for batch in found])
        return rows.to_pydict(), dict(reject for batch in found for reject in batch.rejects)

    return read


@pytest.fixture
def convert(read):
    """Give the values of one column of this type."""

    def convert(kind, *texts, **spelling):
        lines = [f'{at},"{text}"\n' for at, text in enumerate(texts)]
        return read("".join(["n,v\n", *lines]), {"v": kind}, **spelling)[0]["v"]

    return convert


def make_long(first, last, delimiter=";"):
    """Return a file of three batches, whose last value alone differs."""
    lines = [f"note{delimiter}v\n", f'{"x" * 1000}{delimiter}"{first}"\n' * 2_500, f'x{delimiter}"{last}"\n']
    return "".join(lines)


def test_an_empty_cell_is_null_and_spaces_are_text(read):
    assert read('id,note\n1,\n2,""\n3, \n4,NULL\n')[0]["note"] == [None, None, " ", "NULL"]


@pytest.mark.parametrize("again", ["id,name", '"id","name"', "\ufeffid,name", '\ufeff"id","name"'])
@pytest.mark.parametrize("types", [{}, {"id": "int"}])
def test_a_repeated_header_is_no_row(read, again, types):
    columns, rejects = read(f"id,name\n{again}\n1,ann\n{again}\n2,bob\n", types)
    assert (columns["name"], rejects) == (["ann", "bob"], {})


def test_a_header_that_comes_again_in_another_order_is_refused(read):
    with pytest.raises(BadFileError, match="line 3 is its header in another order"):
        read("id,paid,due\n1,5,6\nid,due,paid\n2,7,8\n")


@pytest.mark.parametrize(
    "names",
    [
        {"Cost ($)": "cost_dollar", "Cost (€)": "cost_euro", "Cost": "cost"},
        {"Change": "change", "Change %": "change_percent"},
        {"Age <18": "age_less_than_18", "Age >18": "age_greater_than_18", "Age 18+": "age_18_plus"},
        {"Traded On": "traded_on", "<OPEN>": "open", "Weight (kg)": "weight_kg", "Order #": "order"},
    ],
)
def test_a_heading_has_its_name_in_any_order(read, names):
    for header in [list(names), list(names)[::-1]]:
        columns, _ = read(",".join(header) + "\n" + ",".join(f"of {heading}" for heading in header))
        assert columns == {names[heading]: [f"of {heading}"] for heading in header}


def test_headings_that_differ_only_in_punctuation_keep_their_columns_in_any_order(read):
    expected = {"order": ["a"], "order_2": ["b"], "order_3": ["c"]}
    assert read("Order,Order 2,Order #\na,b,c\n")[0] == expected
    assert read("Order #,Order 2,Order\nc,b,a\n")[0] == expected


def test_a_name_has_its_headings_sign_only_if_it_needs_it_or_is_declared_so(read):
    assert list(read("item,Cost ($)\na,5\n")[0]) == ["item", "cost"]
    assert list(read("item,Cost ($)\na,5\n", {"cost_dollar": "int"})[0]) == ["item", "cost_dollar"]
    assert read("item,Cost ($)\na,5\n", {"cost": "int"})[0]["cost"] == [5]
    assert list(read("Cost (€),Cost ($)\n4,5\n", {"cost": "int"})[0]) == ["cost_euro", "cost_dollar"]


@pytest.mark.parametrize(
    ("kind", "first", "last", "values", "reading"),
    [
        ("double", "1,234", "1,234.50", {1234, 1234.5}, "."),
        ("double", "1.250", "2,5", {1250, 2.5}, ","),
        ("date", "01/02/2024", "13/02/2024", {date(2024, 2, 1), date(2024, 2, 13)}, "day_first"),
        ("day", "01.02.2024", "02.13.2024", {date(2024, 1, 2), date(2024, 2, 13)}, "month_first"),
    ],
)
def test_the_last_row_of_a_long_file_decides_how_the_first_is_read(
    batches, kind, first, last, values, reading
):
    found = batches(make_long(first, last), {"v": kind})
    assert {value for batch in found for value in batch.rows["v"].to_pylist()} == values
    assert [batch.readings for batch in found] == [{"v": reading}] * 2


@pytest.mark.parametrize(
    ("kind", "first", "last", "setting"),
    [("double", "1.250", "2,5", "decimal_mark"), ("date", "13/02/2024", "02/13/2024", "date_order")],
)
def test_a_long_file_that_changes_its_reading_is_refused(read, kind, first, last, setting):
    with pytest.raises(BadFileError, match=setting):
        read(make_long(first, last, ","), {"v": kind})


def test_one_stray_comma_in_a_long_file_is_one_rejected_row(read):
    columns, rejects = read(make_long("1.25", "2,5", ","), {"v": "double"})
    assert (set(columns["v"]), list(rejects)) == ({1.25}, [2502])


def test_batches_that_were_read_in_two_ways_are_refused(batches):
    parsed = Parsed()
    parsed.add(*batches("n;v\n1;2,5\n", {"v": "double"}))
    with pytest.raises(BadFileError, match="decimal_mark"):
        parsed.add(*batches("n;v\n1;2.5\n", {"v": "double"}))


def test_signs_are_read_as_statements_write_them(convert):
    texts = ["(300.00)", "45.00-", "- £30", "+ £1,250.00", "($ 2.50)", "£-1", "7.00 +", "(-1)", "-1-"]
    assert convert("decimal(9,2)", *texts) == [-300, -45, -30, 1250, Decimal("-2.5"), -1, 7]
    assert convert("double", "45,-", "1.250,-", "3,50-") == [45, 1250, -3.5]


def test_a_letter_after_a_number_is_no_multiplier(convert):
    assert convert("double", "1", "5m", "300K", "2 B", "2万") == [1, 20_000]


@pytest.mark.parametrize("text", ["2024.05.16.", "2024. 05. 16.", "2024. 5. 16. 9:30", "16.05.2024."])
def test_a_date_may_end_in_a_dot(convert, text):
    assert convert("date", text) == [date(2024, 5, 16)]


def test_two_digit_years_reach_twenty_years_ahead_except_in_a_day(convert):
    texts = [f"01/20/{(YEAR + ahead) % 100:02} 0:00" for ahead in (0, 1, 20, 21)]

    def count_ahead(kind, **spelling):
        return [day.year - YEAR for day in convert(kind, *texts, date_order="month_first", **spelling)]

    assert count_ahead("date") == count_ahead("timestamp") == [0, 1, 20, -79]
    assert count_ahead("day") == count_ahead("date", day="v") == [0, -99, -80, -79]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-05-16", date(2024, 5, 16)),
        ("2024-05-16 00:00:00", date(2024, 5, 16)),
        ("5/16/2024 12:00 AM", date(2024, 5, 16)),
        ("2024-05-16 08:15:00", datetime(2024, 5, 16, 8, 15, tzinfo=UTC)),
        ("16.05.2024 8:15", datetime(2024, 5, 16, 8, 15, tzinfo=UTC)),
        ("2024年5月16日 8時15分", datetime(2024, 5, 16, 8, 15, tzinfo=UTC)),
        ("5/16/2024 8:15 p.m.", datetime(2024, 5, 16, 20, 15, tzinfo=UTC)),
        ("2024-05-16T00:00:00Z", datetime(2024, 5, 16, tzinfo=UTC)),
        ("2024/05/16 09:00 +09:00", datetime(2024, 5, 16, tzinfo=UTC)),
        ("1715817600", datetime(2024, 5, 16, tzinfo=UTC)),
    ],
)
def test_a_day_keeps_any_time_but_a_midnight_with_no_zone(convert, text, value):
    assert convert("day", text, "") == [value, None]


def test_a_time_in_an_unknown_zone_is_rejected_and_not_taken_for_midnight(convert):
    assert convert("timestamp", "2024-05-16 08:15 EST", "2024-05-17") == [datetime(2024, 5, 17, tzinfo=UTC)]


@pytest.mark.parametrize("units", [",kg,m2", "-,[kg],(m²)", "(text),kg,"])
def test_a_row_of_units_is_rejected_though_no_column_is_typed(read, units):
    columns, rejects = read(f"item,weight,area\n{units}\nlamp,1.5,2\ndesk,20,3\n")
    assert (columns["item"], rejects) == (["lamp", "desk"], {2: "is a row of units"})


@pytest.mark.parametrize("row", ["rug,unknown,n/a", ",N/A,-", ",heavy,4"])
def test_a_first_row_with_gaps_is_no_row_of_units(read, row):
    columns, rejects = read(f"item,weight,area\n{row}\nlamp,1.5,2\ndesk,20,3\n")
    assert (len(columns["item"]), rejects) == (3, {})


@pytest.mark.parametrize("rows", ["a,b,c,d\ne,f,g,h\n", "1,b,c,d\n2,f,g,h\n"])
def test_a_header_that_names_only_its_first_column_is_no_title(read, rows):
    assert read("id,,,\n" + rows)[0]["column_2"] == ["b", "f"]


def test_one_word_above_a_header_is_a_title(read):
    assert read("sales,,\nitem,shop,n\nlamp,Ayr,1\n")[0] == {"item": ["lamp"], "shop": ["Ayr"], "n": ["1"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("ann,paid\nbob,open\ncy,paid\n", "line 1 is data"),
        ("ann,ann@a.example\nbob,bob@b.example\n", "line 1 is data"),
        ("Name,,\nann,Ayr,red\nbob,Ely,blue\n", "line 1 may be a title or the header"),
    ],
)
def test_a_first_row_of_words_is_not_lost_as_names(read, content, cause):
    with pytest.raises(BadFileError, match=cause):
        read(content)


def test_columns_say_whether_a_first_row_of_words_is_the_header(read):
    text = "name,kind\nid,int\nname,text\n"
    assert read(text, columns=["name", "kind"])[0]["name"] == ["id", "name"]
    assert read(text, columns=["field", "type"])[0]["field"] == ["name", "id", "name"]


def test_a_total_is_found_though_it_starts_a_batch(read):
    columns, rejects = read("item,shop,n\n".rjust(1000) + f"{'x' * 995},a,1\n" * 999 + "Total,,999\n")
    assert (len(columns["n"]), rejects) == (999, {1001: "is a total of the rows above"})


def test_a_cut_is_refused_exactly_where_it_falls_inside_quotes(tmp_path):
    content = b'n,note\n1,5" nail\n2,"a""\n3,b"\n4,c\n'
    (path := tmp_path / "f").write_bytes(content)
    layout, refused = Spelling("{}").find_layout(path), []
    for end in range(len(content)):
        try:
            copy_piece(io.BytesIO(content), Piece(layout, 0, end, False), path)
        except BadFileError:
            refused.append(end)
    assert refused == list(range(content.index(b"2,"), content.index(b"3,")))


def test_a_workbook_that_repeats_one_long_text_is_refused_before_it_is_read(read):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(save_workbook([["a"]]))) as old, zipfile.ZipFile(packed, "w") as new:
        row = '<row><c t="s"><v>1</v></c></row>'
        given = {
            "xl/sharedStrings.xml": f"<sst><si><t>a</t></si><si><t>{'x' * 30_000}</t></si></sst>",
            "xl/worksheets/sheet2.xml": f"<worksheet><sheetData>{row * 15_000}</sheetData></worksheet>",
        }
        for name, xml in ({name: old.read(name) for name in old.namelist()} | given).items():
            new.writestr(name, xml)
    with pytest.raises(BadFileError, match="limit of 400 MB"):
        read(packed.getvalue())


def test_a_parquet_file_that_repeats_one_long_text_is_refused_before_it_is_read(tmp_path):
    notes = pa.DictionaryArray.from_arrays([0] * 200_000, ["x" * 8_000])
    pyarrow.parquet.write_table(pa.table({"note": notes}), path := tmp_path / "f", store_schema=False)
    with pytest.raises(BadFileError, match="limit of 400 MB"):
        list(read_parquet_file(path, {}, Spelling("{}"), {}))


def test_a_parquet_file_comes_in_batches_with_its_types_lines_and_folders(tmp_path):
    rows = pa.table({"N": range(300_000), "Note": pa.array(["a", None] * 150_000)})
    pyarrow.parquet.write_table(rows, path := tmp_path / "f")
    found = list(read_parquet_file(path, {}, Spelling("{}"), {"Shop": "Ayr"}))
    assert len(found) == 2 and found[-1].lines[-1].as_py() == 300_000
    expected = rows.rename_columns(["n", "note"]).append_column("shop", pa.repeat("Ayr", 300_000))
    assert pa.Table.from_batches([batch.rows for batch in found]) == expected


@pytest.mark.parametrize(
    ("header", "declared", "names"),
    [
        ("item,Cost ($)", "cost", ["item", "cost"]),
        ("Cost (€),Cost ($)", "cost ($)", ["Cost (€)", "Cost ($)"]),
    ],
)
def test_glue_gives_a_declared_type_to_the_heading_that_it_names(tmp_path, header, declared, names):
    (path := tmp_path / "f").write_text(f"{header}\n4,5\n")
    (batch,) = parse_csv(Declaration({declared: "int"}, []), Spelling("{}"), Input("f", path))
    assert batch.rows.to_pylist() == [dict(zip(names, ["4", 5], strict=True))]


def test_a_row_whose_key_is_empty_is_rejected(lake):
    lake.write("in/a.csv", "id,note\n1,\n,b\n3,c\n")
    lake.write("models/mine/sources.py", 'import daylake\n\nt = daylake.file_source("in", key="id")\n')
    lake.ok("run")
    assert lake.rows("select id, note from mine.t order by id") == [("1", None), ("3", "c")]
    assert lake.rows("select line, reason from mine.rejected") == [(3, "has no id")]
