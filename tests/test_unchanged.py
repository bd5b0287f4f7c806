"""A day counts as unchanged only if its rows are equal, and code only if it is the same."""

import random
from datetime import date

import duckdb
import pytest

from daylake.code import fingerprint_files
from daylake.engines.duckdb import open_duckdb
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Column, Table
from daylake.tables.sql import name_type

VALUES = {
    "string": ["''", "' '", "'a'", "'A'", "'a '", "'NULL'", "'é'", "'e' || chr(769)"],
    "long": ["0", "-1", "1", "4294967296", "-9223372036854775807"],
    "double": ["0.0", "'-0.0'", "1", "-1", "'nan'", "'inf'", "'-inf'", "0.1", "0.10000000000000002"],
    "boolean": ["true", "false"],
    "date": ["'1970-01-01'", "'1969-12-31'", "'2024-02-29'"],
    "timestamp": ["'1970-01-01 00:00:00Z'", "'1970-01-01 00:00:00.000001Z'", "'1969-12-31 23:59:59.999999Z'"],
    "decimal(38,2)": ["0", "-0.01", "0.01", "184467440737095516.17", "-184467440737095516.16"],
    "decimal(9,2)": ["0", "-0.01", "0.01"],
    "binary": ["''", "'\\x00'", "'\\x00\\x00'"],
    "array<long>": ["[]", "[null]", "[0]", "[0, 0]", "[1, 2]", "[2, 1]", "[null, 0]"],
    "array<string>": ["[]", "[null]", "['']", "['NULL']", "['a, b']", "['a', 'b']"],
    "array<double>": ["[]", "[null]", "[0.0]", "['-0.0']", "['nan']"],
    "array<array<long>>": ["[]", "[[]]", "[null]", "[[], []]", "[[1], [2]]", "[[1, 2]]"],
}
KINDS = [kind for kind in VALUES for _ in range(2)]
COLUMNS = [Column(f"c{at}", kind) for at, kind in enumerate(KINDS)]
TABLE = Table("test.cells", "", (Column("day", "date"), *COLUMNS), day="day", files_by="month")
DAYS = [date(2024, 1, 1), date(2024, 1, 2)]


def select(rows):
    def write(day, row):
        cells = (
            f"cast({value} as {name_type(c.type)}) as {c.name}" for value, c in zip(row, COLUMNS, strict=True)
        )
        return f"select date '{day}' as day, {', '.join(cells)}"

    return " union all ".join(write(day, row) for day in DAYS for row in rows[day])


def make_rows(rng):
    return {day: [[rng.choice(["null", *VALUES[kind]]) for kind in KINDS] for _ in range(2)] for day in DAYS}


def change(rng, rows):
    """Change one cell, or swap it with its neighbour in the row or in the column. Return the day."""
    while True:
        day, at, way = rng.choice(DAYS), rng.randrange(len(KINDS)), rng.randrange(4)
        (one, other), before = rows[day], sorted(map(list, rows[day]))
        if way == 0:
            one[at], one[at ^ 1] = one[at ^ 1], one[at]
        elif way == 1:
            one[at], other[at] = other[at], one[at]
        else:
            one[at] = rng.choice(["null", *VALUES[KINDS[at]]])
        if sorted(rows[day]) != before:
            return day


def as_text(connection, sql):
    """With a mark for nulls, and the sign of a zero."""
    return sorted(map(repr, connection.sql(f"select * from ({sql})").to_arrow_table().to_pylist()))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_change_of_one_cell_is_published_and_no_other_day_moves(tmp_path, seed):
    rng, store = random.Random(seed), Store(tmp_path, str(tmp_path))
    rows, before, changed = make_rows(rng), {}, set(DAYS)
    with open_duckdb(200, None, threads=1) as engine:
        for _ in range(40):
            with open_transaction(store, TABLE) as transaction:
                transaction.stage(engine, select({day: rng.sample(rows[day], 2) for day in DAYS}), DAYS)
                after = {day: found.content for day, found in transaction.publish().days.items()}
            assert {day for day in DAYS if after[day] != before.get(day)} == changed
            engine.bind("stored", open_snapshot(store, TABLE).files())
            assert as_text(engine.connection, "from stored") == as_text(engine.connection, select(rows))
            before, changed = after, {change(rng, rows)}


@pytest.mark.slow
def test_any_change_of_one_cell_is_passed_on(lake):
    rng = random.Random(7)
    rows = make_rows(rng)
    lake.write("models/m/copied.sql", "select * from m.cells")
    lake.write("models/m/spelled.sql", "select c::varchar as line from m.copied as c")
    for _ in range(12):
        lake.write("models/m/cells.sql", select(rows))
        lake.ok("run")
        expected = duckdb.connect().execute(
            f"set timezone = 'UTC'; select c::varchar from ({select(rows)}) as c"
        )
        assert sorted(lake.rows("from m.spelled")) == sorted(expected.fetchall())
        change(rng, rows)


def test_a_correction_whose_hash_is_the_same_is_published(lake):
    lake.write("in/a.csv", "day,billed,paid\n2024-01-01,10.00,9.99\n")
    types = {"billed": "decimal(12,2)", "paid": "decimal(12,2)"}
    lake.write("models/m/s.py", f"import daylake\nt = daylake.file_source('in', day='day', types={types})")
    lake.write("models/m/gap.sql", "select day, sum(paid - billed) as gap from m.t group by day")
    lake.ok("run")
    lake.write("in/a.csv", "day,billed,paid\n2024-01-01,10.00,10.00\n")
    lake.ok("run")
    assert lake.one("select gap from m.gap") == 0


def test_a_parser_follows_a_constant_of_its_helper(lake):
    lake.write("in/a.txt", "1\n")
    lake.write(
        "models/m/s.py",
        "import daylake, pandas as pd\nfrom ._rates import RATE\n"
        "t = daylake.file_source('in', parse=lambda path: pd.DataFrame({'v': [int(path.read_text()) * RATE]}))",
    )
    for rate in (100, 7):
        lake.write("models/m/_rates.py", f"RATE = {rate}")
        lake.ok("run")
        assert lake.one("select v from m.t") == rate


@pytest.mark.parametrize(
    "line", ["import shared.rates", "from shared import rates", "def f():\n    from shared.rates import RATE"]
)
def test_a_fingerprint_follows_imports_from_the_project_but_not_comments(lake, line):
    file = lake.write("models/m/s.py", line)
    found = []
    for text in ("RATE = 1", "RATE  =  1  # One.", "RATE = 2"):
        lake.write("shared/rates.py", text)
        found.append(fingerprint_files([file], [lake.folder]))
    assert found[0] == found[1] != found[2]
