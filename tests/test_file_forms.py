"""A known table in random ordinary forms, random damage, and the limits. `EXAMPLES=5000` gives a longer search."""

import csv
import gzip
import io
import os
import zipfile
from contextlib import suppress
from datetime import date, timedelta

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from daylake.errors import BadFileError
from daylake.ingest import Input, Spelling
from daylake.ingest.hive.columns import Declaration
from daylake.ingest.hive.csv_file import parse_csv
from daylake.ingest.logs import lines, parsing
from daylake.ingest.logs.shapes import ShapeFinder
from ikyu_etl.logs.events import declare_logs
from ikyu_etl.settings import IkyuSettings
from stock_pipeline.prices import PriceReader
from stock_pipeline.settings import StockSettings
from tests.support.prices import JANUARY
from tests.support.site import Event, at

many = settings(max_examples=int(os.environ.get("EXAMPLES", 150)))
PRICES = PriceReader(StockSettings(), date(2025, 1, 1))
FULL_WIDTH = str.maketrans("0123456789", "０１２３４５６７８９")


def save_workbook(*sheets):
    workbook, content = Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


@st.composite
def saved(draw, header, rows, encodings=("utf-8", "utf-8-sig", "utf-16")):
    """The table as bytes, with titles, empty rows, a footer, and its columns in any order."""
    order, pad = draw(st.permutations(range(len(header)))), [""] * (len(header) - 1) * draw(st.booleans())
    table = [[row[at] for at in order] for row in [header, *rows]]
    table.insert(draw(st.integers(1, len(table))), [""] * len(header))
    table = (
        [["Daily report", *pad], []] * draw(st.booleans())
        + table
        + [[], ["Source: a vendor", *pad]] * draw(st.booleans())
    )
    if draw(st.integers(0, 9)) == 0:
        return save_workbook([["Notes"]], table)
    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(
        text,
        delimiter=draw(st.sampled_from(",;\t")),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
        quoting=quoting,
    ).writerows(table)
    content = text.getvalue().encode(draw(st.sampled_from(encodings)))
    return gzip.compress(content) if draw(st.booleans()) else content


COUNTRIES = {
    "us": (
        ["Date", " OPEN ", "Vol.", "Symbol"],
        ["%m/%d/%Y", "%m/%d/%y", "%b %d, %Y", "%Y-%m-%d 00:00:00-05:00"],
        "${:,.2f}",
        "cp1252",
    ),
    "uk": (
        ["date", "Open (GBP)", "volume", "Ticker"],
        ["%d/%m/%Y", "%d/%m/%y", "%d-%b-%Y", "%Y%m%d"],
        "{:.2f}",
        "cp1252",
    ),
    "de": (["Datum", "Eröffnung", "Stücke", "Symbol"], ["%d.%m.%Y"], "{:,.2f} €", "cp1252"),
    "jp": (
        ["日付", "始値", "出来高", "コード"],
        ["%Y/%m/%d", "%y/%m/%d", "%Y年%m月%d日"],
        "{:,.2f}円",
        "cp932",
    ),
}


@many
@given(st.data())
def test_prices_read_back_the_same_from_any_ordinary_form(tmp_path, data):
    country = data.draw(st.sampled_from(sorted(COUNTRIES)))
    header, date_forms, money, encoding = COUNTRIES[country]
    form, ticker = (
        data.draw(st.sampled_from(date_forms)),
        data.draw(st.sampled_from(["NA", "ALL", "007", "BRK.B"])),
    )
    start = data.draw(st.dates(date(1962, 1, 1), date(2024, 1, 1)))
    cents = data.draw(st.lists(st.integers(1, 10**8), min_size=20, max_size=25))
    truth = [(ticker, start + timedelta(days=n), price / 100, price * 7) for n, price in enumerate(cents)]

    def local(text):
        text = text.translate(str.maketrans(",.", ".,")) if country == "de" else text
        return text.translate(FULL_WIDTH) if country == "jp" and start.day % 2 else text

    rows = [
        [day.strftime(form), local(money.format(price)), local(f"{volume:,}"), ticker, "a\nb", "x"]
        for _, day, price, volume in truth
    ]
    content = data.draw(
        saved(
            [*header, "note", "note"],
            rows[:: data.draw(st.sampled_from([1, -1]))],
            ("utf-8-sig", "utf-16", encoding),
        )
    )
    (path := tmp_path / f"{hash(content)}").write_bytes(content)
    found = PRICES.read(path, "other").rows.select(["ticker", "date", "open", "volume"])
    assert sorted(tuple(row.values()) for row in found.to_pylist()) == truth


CELLS = st.sampled_from(["007", "a,b", "a;b", 'say "x"', "two\nlines", "1,5", "NULL", "月", "é", "-"])


def convert_file(path, types):
    return list(parse_csv(Declaration(types, []), Spelling("{}"), Input("f", path)))


@many
@given(st.data())
def test_any_table_converts_to_the_same_cells_from_any_ordinary_form(tmp_path, data):
    header = ["id", "a", "b", "c"][: data.draw(st.integers(3, 4))]
    rows = data.draw(
        st.lists(st.lists(CELLS, min_size=len(header), max_size=len(header)), min_size=3, max_size=8)
    )
    content = data.draw(saved(header, rows))
    (path := tmp_path / f"{hash(content)}").write_bytes(content)
    assert [row for batch in convert_file(path, {}) for row in batch.rows.to_pylist()] == [
        dict(zip(header, row, strict=True)) for row in rows
    ]


def parse_log(path):
    rules, found = declare_logs(IkyuSettings(encoding="cp932")), []
    if not (shape := ShapeFinder(rules).find(path)):
        return []
    for block in lines.read_blocks(path, shape):
        text = block.decode(shape.encoding)[max(0, shape.header_lines - block.index) :]
        if count := len(text):
            names = dict.fromkeys(["file", "log"], pyarrow.array(["log"] * count).dictionary_encode())
            table = pyarrow.table({"text": text, **names, "line": [1] * count, "checksum": [1] * count})
            for batch in parsing.parse(rules, rules.open_parser(b"key", ()), table, shape.format).values():
                found += batch.rows.to_pylist()
    return found


@pytest.mark.slow
@many
@given(st.data())
def test_a_tabular_log_gives_the_same_events_from_any_ordinary_form(tmp_path, data):
    agents = data.draw(st.lists(CELLS.filter(lambda cell: cell != "-"), min_size=1, max_size=5))
    time = data.draw(
        st.sampled_from(
            [
                "2021-03-01 10:00:00",
                "2021-03-01T01:00:00Z",
                "1614560400",
                "1614560400000",
                "2021-03-01 10:00:00,000",
            ]
        )
    )
    content = data.draw(
        saved(["Time", "Visitor ID", "PATH", "user agent"], [[time, "v", "/", agent] for agent in agents])
    )
    (path := tmp_path / f"{hash(content)}").write_bytes(content)
    assert [(row["time"].timestamp(), row["user_agent"]) for row in parse_log(path)] == [
        (1614560400, agent) for agent in agents
    ]


SEEDS = [
    JANUARY,
    'Price,Open,Open\nTicker,A,B\nDate,,\n13/01/21,"1,234.5",2K\n14/01/21,$3,-\n',
    "Datum;Erster;Stuecke\n01.02.2021;1.180,72;5.250\n2. Mär 21;7,672;1\n",
    Event(at("03-01 10:00"), "v", "u", "/a?utm_source=x").line(status=200) * 2,
    '::1 - u [01/Mar/2021:10:00:00 +0900] "GET /%E6%9C%88 HTTP/1.1" 200 5 "http://a/" "\\x22"\n' * 2,
    'time,visitor_id,path\n1614560400,v,"/a"\n2021/3/1 10:00,v,/b\n',
]
PIECES = st.sampled_from([*b'",;\t\n\r\0-.:/\\%{}0919eK ', 0xFF, 0xE6]).map(lambda byte: bytes([byte]))


@st.composite
def damaged(draw):
    content = draw(
        st.sampled_from(
            [
                *(seed.encode() for seed in SEEDS),
                JANUARY.encode("utf-16"),
                gzip.compress(JANUARY.encode()),
                WORKBOOK,
            ]
        )
    )
    for _ in range(draw(st.integers(1, 5))):
        place = draw(st.integers(0, len(content)))
        content = (
            content[:place]
            + draw(PIECES) * draw(st.sampled_from([0, 1, 1, 2, 25]))
            + content[place + draw(st.sampled_from([0, 1, 5, 999])) :]
        )
    return content


WORKBOOK = save_workbook([["date", "open"], [date(2021, 1, 4), 1.5], [date(2021, 1, 5), 2]])


@many
@given(damaged())
def test_damage_gives_rows_or_a_clean_refusal_and_never_another_error(tmp_path, content):
    (path := tmp_path / f"{hash(content)}").write_bytes(content)
    with suppress(BadFileError):
        rows = PRICES.read(path, "A").rows
        assert rows["open"].null_count == rows["date"].null_count == 0
    with suppress(BadFileError):
        assert all(row["visitor_key"] and row["page"] for row in parse_log(path))
    with suppress(BadFileError):
        converted = convert_file(path, {"open": "decimal(6,2)", "date": "date", "time": "timestamp"})
        rejected = [reject.line for batch in converted for reject in batch.rejects]
        assert len(rejected) == len(set(rejected))


def read_prices(tmp_path, content):
    (path := tmp_path / "f").write_bytes(content.encode() if isinstance(content, str) else content)
    found = PRICES.read(path, "F")
    return sorted((row["ticker"], str(row["date"]), row["open"]) for row in found.rows.to_pylist()), len(
        found.rejects
    )


TWO_DAYS = [("2021-04-29", 1.5), ("2021-04-30", 7.672)]


@pytest.mark.parametrize(
    ("content", "ticker", "rejected"),
    [
        (",Open,Close\n,X,X\nDate,,\n2021-04-29,1.5,1\n2021-04-30,7.672,1\n", "X", 0),
        ("Ticker,X,X\nPrice,Open,Close\nDate,,\n2021-04-29,1.5,1\n2021-04-30,7.672,1\n", "X", 0),
        ("Date,Close,Open\n,X,X\n2021-04-29,1,1.5\n2021-04-30,1,7.672\n", "X", 0),
        ("Price,Date,Open\nTicker,,X\n0,2021-04-29,1.5\n1,2021-04-30,7.672\n", "X", 0),
        ("Date,Open,Close\n,USD,USD\n2021-04-29,1.5,1\n2021-04-30,7.672,1\n", "F", 1),
        ("date,1. open,5. volume\n2021-04-30,7.672,1\n2021-04-29,1.5,1\n", "F", 0),
        ("日付,始値\n21/04/30,7.672\n21/04/29,1.5\n", "F", 0),
        ('Datum,Eröffn.,+/- %\n30.04.2021,"7,672","0,40%"\n29.04.2021,"1,500","0,10%"\n', "F", 0),
        ("Datum;Erster;Stuecke;Volumen\n29.04.2021;1,500;5;7\n30.04.2021;7,672;5;38\n", "F", 0),
        ("Date,Open\n2021-04-29,1.5\n2021-04-30,7.672\n2021-04-30,9\n", "F", 1),
        (
            "Date,Open\n2021-04-30 15:59:58-04:00,9\n2021-04-30 00:00:00-04:00,7.672\n2021-04-29 00:00:00-04:00,1.5\n",
            "F",
            1,
        ),
        ("Date,Open,Low\n2021-04-29,1.5,1\n2021-04-30,7.672,1\nTotal,9.172,2\nHighest:,7.672\n", "F", 0),
        (save_workbook([["Date", "Open"], [date(2021, 4, 29), 1.5], [date(2021, 4, 30), 7.672]]), "F", 0),
    ],
    ids=range(13),
)
def test_traps_of_real_exports(tmp_path, content, ticker, rejected):
    assert read_prices(tmp_path, content) == ([(ticker, *row) for row in TWO_DAYS], rejected)


def zipped(name, content):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


REFUSED = {
    "could start or end with the year": lambda: "Date,Open\n21/04/20,1\n",
    "stocks.decimal_mark": lambda: 'Date,Open\n2021-04-30,"7,672"\n',
    "intraday": lambda: "Datetime,Open\n2021-04-30 09:30,1\n2021-04-30 09:35,2\n",
    "it is JSON": lambda: '{\n "Information": "rate limit"\n}',
    "several sheets": lambda: save_workbook(*[[["date", "open"], ["2021-01-04", 1]]] * 2),
    "zip archive": lambda: zipped("a.csv", JANUARY),
    "line 5 is longer than the limit": lambda: JANUARY + "x" * 5_000_000 + "\n",
    "limit of 10,000 columns": lambda: "date,open" + ",x" * 10_000 + "\n",
    "too short for its 5,002 columns": lambda: "date,open" + ",x" * 5000 + "\n" * 900_000 + "1",
    "200 times its size": lambda: gzip.compress(
        JANUARY.encode() + (b"2021-01-04,1,1" + b" " * 9000 + b"\n") * 20_000
    ),
    "limit of 20,000,000 cells": lambda: zipped(
        "xl/worksheets/sheet1.xml", '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_past_a_limit_is_refused_for_its_cause(tmp_path, cause):
    with pytest.raises(BadFileError, match=cause):
        read_prices(tmp_path, REFUSED[cause]())


def test_escaped_bytes_encoded_letters_and_the_hole_of_a_truncated_log(tmp_path):
    line = '::1 - - [01/Mar/2021:10:00:00 +0900] "GET /hotels/{} HTTP/1.1" 200 5 "-" "a \\"\\xE6\\x9C\\x88\\x22"\n'
    (path := tmp_path / "log").write_bytes(
        bytes(3_000_000) + (line.format("%E6%9C%88") + line.format("\\xE6\\x9C\\x88")).encode()
    )
    assert [(row["page"], row["user_agent"]) for row in parse_log(path)] == [("/hotels/月", 'a "月"')] * 2


def test_litter_in_a_folder_is_passed_over(lake):
    for name in (".DS_Store", "~$A.xlsx", "Thumbs.db", "A.csv~", "__MACOSX/A.csv", "README.md"):
        lake.write(f"in/{name}", b"\xff\x00junk")
    lake.write("in/A.csv", JANUARY)
    lake.set(stocks__source="in")
    assert lake.build("stocks") == [] and lake.one("select count(*) from stocks.silver") == 3


def test_odd_lines_of_the_combined_format_take_nothing_from_their_neighbours(tmp_path):
    time = "[01/Mar/2021:10:00:00 +0900]"
    (path := tmp_path / "access.log").write_text(
        rf"""::1 - "" {time} "GET /a HTTP/1.1" 200 5 "-" "ends in \\" "1.1.1.1"
::1 - - {time} "GET /common HTTP/1.0" 304 -
::1 ] "- - {time} "GET /broken HTTP/1.1" 200 5 "-" "x"
::1 - - {time} "GET /b HTTP/1.1" 404 5 "-" "a [b] "
::1 - - {time} "GET /cut HTTP/1.1" 200 5 "-" "off\"
"""
    )
    assert [(row["page"], row["status"], row["user_agent"]) for row in parse_log(path)] == [
        ("/a", 200, "ends in \\"),
        ("/common", 304, None),
        ("/b", 404, "a [b]"),
    ]
