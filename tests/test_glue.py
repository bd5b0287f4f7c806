import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import dagster as dg
import pyarrow.dataset
import pyarrow.parquet
import pytest

from daylake.errors import ConflictError
from daylake.ingest.hive import converter, partitions
from daylake.ingest.hive.output import Output
from daylake.orchestration.definitions import load_code_location
from daylake.orchestration.instance import find_dagster_home
from daylake.storage import leases
from daylake.storage.folders import open_folder
from daylake.tables.days import NO_DAYS
from glue_flow.definitions import GlueFlow
from glue_flow.request import Request
from glue_flow.settings import GlueSettings
from tests.support.dagster import open_instance
from tests.support.webserver import wait_for
from tests.support.workspace import ROOT

ARTICLE = (ROOT / "glue_flow" / "csvlog.csv").read_text()
APPS = "select count(*), list(distinct appid order by appid) from glue.logs"
NINETEEN = [(19, ["001", "005", "007", "009", "1", "9"])]
ALL = "from glue.logs order by all"


@pytest.fixture
def flow(lake):
    lake.set(glue__input="in")
    return lake


def read_as_athena(lake):
    return pyarrow.dataset.dataset(lake.home / "glue" / "logs", partitioning="hive").to_table()


def last_metadata(lake, asset):
    with open_instance(lake) as instance:
        found = instance.get_latest_materialization_event(dg.AssetKey(["glue", asset])).asset_materialization
    return {name: value.value for name, value in found.metadata.items()}


def test_the_articles_rows_come_out_as_they_went_in_and_only_once(lake):
    lake.ok("run", "glue", "--sample")
    assert lake.rows(APPS) == NINETEEN
    assert lake.rows("select * from glue.logs where uuid = '11118'") == [
        ("pc", "11118", "001", "FR", 2017, 12, 1, 1)
    ]
    files = {path: path.stat().st_mtime_ns for path in (lake.home / "sample" / "glue").rglob("*.*")}
    assert any("logs/year=2017/month=12/day=1/hour=1/" in str(path) for path in files)
    lake.ok("run", "glue", "--sample")
    assert {path: path.stat().st_mtime_ns for path in (lake.home / "sample" / "glue").rglob("*.*")} == files


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
def test_a_file_whose_name_is_not_utf8_is_read(flow):
    flow.write(os.fsdecode(b"in/caf\xe9.csv"), "k,n\nb,2\n")
    flow.ok("run", "glue")
    assert flow.rows(ALL) == [("b", "2")]


def test_csv_spectrum_round_trips(lake, shared):
    cases = list((shared / "csv-spectrum" / "csvs").iterdir())
    assert len(cases) == 11
    for case in cases:
        lake.set(glue__input=case, glue__output=case.stem)
        lake.ok("run", "glue")
        found = json.loads(lake.ok("query", "from glue.logs", "--format", "json").out)
        rows = json.loads((case.parents[1] / "json" / f"{case.stem}.json").read_text())
        assert found == [{name: text or None for name, text in row.items()} for row in rows], case.name


def test_changed_files_replace_their_rows_and_moved_or_deleted_ones_keep_them(flow):
    for name in "abc":
        flow.write(f"in/{name}.csv", f"id,note\n{name},old\n")
    flow.ok("run", "glue")
    flow.write("in/a.csv", "ID;extra\na;new\n")
    (flow.folder / "in" / "b.csv").rename("in/renamed.csv")
    (flow.folder / "in" / "c.csv").unlink()
    flow.ok("run", "glue")
    assert flow.rows("select id, note, extra from glue.logs order by 1") == [
        ("a", None, "new"),
        ("b", "old", None),
        ("c", "old", None),
    ]
    assert last_metadata(flow, "parquet")["files converted"] == 2
    assert last_metadata(flow, "logs")["columns added or retyped"] == "extra string"


def test_declared_types_reject_what_does_not_fit_and_any_value_can_be_a_partition(flow):
    flow.write(
        "daylake.toml",
        '[glue]\npartition_keys = ["Kind"]\ntypes = { n = "int", price = "decimal(6,2)", at = "timestamp", on = "date" }',
    )
    kinds = ["../../x", "a=b%2F", "NULL", "月", "007"]
    rows = [f"{kind}, 1.0 ,1.50,2021-03-01T09:00:00+09:00,2021-03-01" for kind in kinds]
    flow.write(
        "in/a.csv",
        "\n".join(["kind,n,price,at,on", *rows, ",,,2021-03-01 00:00,", "x,1.5,1,,", "x,1,1.505,,", "x,1"]),
    )
    flow.ok("run", "glue")
    expected = [(1, 1.5, "2021-03-01T00:00:00Z", "2021-03-01", kind) for kind in sorted(kinds)]
    assert flow.rows(ALL) == [*expected, (None, None, "2021-03-01T00:00:00Z", None, None)]
    assert flow.rows("select line, reason from glue.rejected order by 1") == [
        (8, "n is '1.5', which does not fit int"),
        (9, "price is '1.505', which does not fit decimal(6,2)"),
        (10, "has 2 cells where the header has 5"),
    ]
    assert set(read_as_athena(flow)["kind"].to_pylist()) == {*kinds, None}
    assert read_as_athena(flow)["on"].drop_null()[0].as_py() == date(2021, 3, 1)


def test_a_new_declaration_converts_everything_again_unless_a_file_has_gone(flow):
    flow.write("in/a.csv", "k,n\nx,01\n")
    other = flow.write("in/b.csv", "k,n\ny,02\n")
    flow.ok("run", "glue")
    flow.set(glue__types__n="int", glue__partition_keys="k")
    flow.ok("run", "glue")
    assert flow.rows(ALL) == [(1, "x"), (2, "y")]
    other.unlink()
    flow.set(glue__types__n="double")
    assert "b.csv is no longer in the source" in flow.fails("run", "glue")
    assert flow.rows(ALL) == [(1, "x"), (2, "y")]


def test_a_refused_file_keeps_its_rows_and_the_others_get_through(flow):
    flow.write("in/a.csv", ARTICLE)
    flow.ok("run", "glue")
    flow.write("in/a.csv", ARTICLE.replace("2017", "MMXVII"))
    flow.write("in/b.csv", ARTICLE.replace("111", "222"))
    assert "a.csv was refused: 19 of its 19 rows are bad; the first is line 2" in flow.fails("run", "glue")
    assert flow.one("select count(distinct uuid) from glue.logs") == 38


def test_a_large_file_is_written_in_parts_without_losing_a_row(flow, monkeypatch):
    monkeypatch.setattr(partitions, "HELD_BYTES", 1)
    monkeypatch.setattr(partitions, "PIECE_ROWS", 7_000)
    flow.write(
        "in/a.csv",
        "n,year,month,day,hour\n" + "".join(f"{n},2020,1,{n % 3},{n % 2}\n" for n in range(200_000)),
    )
    flow.ok("run", "glue")
    assert flow.rows(
        "select count(distinct n), count(*), bool_and(n::int % 3 = day and n::int % 2 = hour) from glue.logs"
    ) == [(200_000, 200_000, True)]


def test_a_failure_while_publishing_leaves_the_output_as_it_was(flow, monkeypatch):
    flow.write("in/a.csv", ARTICLE)
    flow.ok("run", "glue")
    before = sorted((flow.home / "glue").rglob("*"))
    flow.write("in/a.csv", ARTICLE.replace("2017", "2018"))
    folder = type(Output(str(flow.home)).folder)
    write = folder.write
    monkeypatch.setattr(
        folder,
        "write",
        lambda self, name, content: 1 / 0 if "manifest" in name else write(self, name, content),
    )
    assert "ZeroDivisionError: division by zero" in flow.fails("run", "glue")
    assert sorted((flow.home / "glue").rglob("*")) == before


@pytest.mark.slow
def test_killing_a_conversion_anywhere_and_running_again_gives_the_rows_once(flow):
    def edit(version):
        flow.write("in/a.csv", f"v,year,month,day,hour\n{version},2017,1,1,1\n{version},2017,1,1,2\n")
        return [(str(version), 2017, 1, 1, hour) for hour in (1, 2)]

    def crash(point):
        return flow.spawn("python", "-m", "tests.support.crashing", point, "run", "glue").communicate()[0]

    edit("first")
    flow.ok("run", "glue")
    old = edit("second")
    changes = int(crash(0).split()[-1])
    for point in random.Random(1).sample(range(1, changes + 1), 6):
        new = edit(point)
        crash(point)
        assert flow.rows(ALL) in (old, new)
        flow.ok("run", "glue")
        assert flow.rows(ALL) == new and read_as_athena(flow)["v"].to_pylist() == [str(point)] * 2
        old = new


def test_the_schedule_is_hourly_and_never_overlaps_or_runs_for_nothing(lake):
    lake.set(automation="auto")
    definitions = load_code_location()
    schedule, instance = (
        definitions.resolve_schedule_def("glue_schedule"),
        dg.DagsterInstance.from_config(str(find_dagster_home(lake.project))),
    )
    assert (
        schedule.cron_schedule == "0 * * * *" and schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    )
    assert len(schedule(dg.build_schedule_context(instance))) == 1
    run = instance.create_run_for_job(definitions.resolve_job_def("demo_etl_job"))
    assert "under way" in schedule(dg.build_schedule_context(instance)).skip_message
    instance.report_run_canceled(run)
    lake.ok("run", "glue", "--sample")
    assert "Nothing is new" in schedule(dg.build_schedule_context(instance)).skip_message


@pytest.mark.parametrize(
    ("text", "rejected"),
    [
        ("name,city,sales,\nTotal,Paris,2,\nEni,Rome,3,\n", 0),
        ("name, city, sales\nTotal, Paris, 2\nEni, Rome, 3\n", 0),
        ("name,city,sales\nTotal,Paris,2\nEni,Rome,3\nTotal,,5\n", 1),
        ("name,city,sales\nEni,Rome,3\nTotal,Paris,2\n", 0),
    ],
)
def test_spare_delimiters_spaces_and_a_total_row_are_not_data(flow, text, rejected):
    flow.write("in/a.csv", text)
    flow.ok("run", "glue")
    assert flow.rows(ALL) == [("Eni", "Rome", "3"), ("Total", "Paris", "2")]
    assert flow.one("select count(*) from glue.rejected") == rejected


def test_a_line_that_arrives_just_after_the_conversion_is_converted_next_time(flow, monkeypatch):
    path, parse = flow.write("in/a.csv", "n\n1\n"), converter.parse_csv

    def parse_and_grow(*arguments):
        yield from parse(*arguments)
        path.write_text("n\n1\n2\n")

    with monkeypatch.context() as patch:
        patch.setattr(converter, "parse_csv", parse_and_grow)
        flow.ok("run", "glue")
    flow.ok("run", "glue")
    assert flow.rows("select n from glue.logs order by n") == [("1",), ("2",)]


PIECE = 3_000_000
FILLER = "x" * 400


def make_large(edit=lambda n, row: row, end="\n", above="", below=""):
    """Three pieces. Only a few rows of each show that 1.250 is a thousand and a quarter."""
    rows = []
    for n in range(22_000):
        price = "2,5" if n % 7_000 == 4_000 else "1.250"
        rows.append(edit(n, f'{n if n % 997 else "bad"};{n % 2};{price};"é;""{FILLER}"'))
    return above + end.join(["n;k;price;note", *rows, ""]) + below


def convert_both_ways(folder, content, monkeypatch, **settings):
    """Check that pieces give what the whole file does. Return that, and whether the pieces were used."""
    (folder / "in").mkdir()
    (folder / "in" / "a.csv").write_bytes(content)
    results, inputs, parse = [], [], converter.parse_csv
    monkeypatch.setattr(converter, "parse_csv", lambda *given: inputs.append(given[-1]) or parse(*given))
    for number, spread in enumerate([None, lambda work, tasks: [*map(work, tasks)]]):
        inputs.clear()
        out = folder / f"out{number}"
        request = Request(str(folder / "in"), str(out), {"n": "int", "price": "double"}, ["k"], settings)
        manifest = request.update(folder / "home", spread, PIECE)
        files = [file for entry in manifest.entries.values() for file in entry.files]
        assert sorted(out.rglob("*.parquet")) == sorted(out / file for file in files)
        rows = pyarrow.dataset.dataset(out, partitioning="hive").to_table().sort_by("n") if files else None
        rejects = [
            (row["line"], row["reason"])
            for file in folder.glob(f"{out.name}_daylake/rejected/*")
            for row in pyarrow.parquet.read_table(file).to_pylist()
        ]
        results.append((rows, sorted(rejects), manifest.refused))
    assert results[0] == results[1]
    return *results[1], all(given.layout for given in inputs)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("cp1252", "\n")])
def test_pieces_give_the_rows_and_line_numbers_of_the_whole_file(tmp_path, monkeypatch, encoding, end):
    odd = {5: '5;1;1;"two\nlines"', 9_000: "", 12_000: "short;row", 13_000: '13000;0;1;5" nail'}
    text = make_large(lambda n, row: odd.get(n, row), end, f"Report{end}", f"Total;;9;{end}")
    text = text.replace("x" * 50, "é" * 50, 3_000)
    rows, rejects, _, is_split = convert_both_ways(
        tmp_path, text.encode(encoding), monkeypatch, encoding="cp1252"
    )
    bad = [n + 3 + (n > 5) for n in [*range(0, 22_000, 997), 12_000, 22_000]]
    assert is_split and [line for line, reason in rejects if not reason.startswith("price")] == sorted(bad)
    assert rejects[-1][1] == "is a total of the rows above" and len(rows) == 22_000 - len(rejects)
    assert set(rows["price"].to_pylist()) == {1, 2.5, 1250}


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_a_line_break_on_the_edge_of_a_block_is_counted_once(tmp_path, monkeypatch, shift):
    header = "n;k;price;note".ljust(498 + shift, "s")
    rows = [f"{n if n % 997 else 'bad'};1;1;".ljust(498, "x") for n in range(13_000)]
    _, rejects, _, is_split = convert_both_ways(tmp_path, "\r\n".join([header, *rows]).encode(), monkeypatch)
    assert is_split and [line for line, _ in rejects] == list(range(2, 13_000, 997))


def test_a_quoted_line_break_is_never_cut_though_its_lines_look_like_rows(tmp_path, monkeypatch):
    text = make_large(lambda n, row: f'{n};0;1;"{FILLER}\n7;0;1;b\n7;0;1;c"')
    rows, rejects, _, is_split = convert_both_ways(tmp_path, text.encode(), monkeypatch)
    assert (len(rows), rejects, is_split) == (22_000, [], False)


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        (lambda n, row: "\udcff" + row if n == 20_000 else row, "line 20002 is not UTF-8 text"),
        (
            lambda n, row: row + '\n1;"open' if n == 21_999 else row + '\n1;"a\nb"' * (n == 15_000),
            "line 15003",
        ),
        (lambda n, row: "bad" + row if n > 9_000 else row, "rows are bad; the first is line 2:"),
        (lambda n, row: "bad" + row if 7_000 < n < 15_000 else row, ""),
    ],
)
def test_pieces_are_refused_as_the_whole_file_is_and_only_then(tmp_path, monkeypatch, edit, refusal):
    content = make_large(edit).encode(errors="surrogateescape")
    refused = convert_both_ways(tmp_path, content, monkeypatch)[2]
    assert refusal in refused["a.csv"] if refusal else not refused


def test_a_file_that_is_replaced_between_its_pieces_is_read_again(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(make_large())

    def spread(work, tasks):
        for task in tasks:
            yield work(task)
            if len(tasks) > 1:
                path.write_text(make_large().replace("xx", "yy"))

    Request(str(path), str(tmp_path / "out")).update(tmp_path / "home", spread, PIECE)
    notes = pyarrow.dataset.dataset(tmp_path / "out").to_table()["note"]
    assert (len(notes), notes.unique().to_pylist()) == (22_000, ['é;"' + "y" * 400])


@pytest.fixture(params=["out/logs", "s3://lake/out/logs"], ids=["disk", "bucket"])
def hosts(request, flow, aws):
    """Two homes that convert to one output."""
    flow.write("in/a.csv", "n\n1\n")
    found = []
    for home in ("one", "other"):
        flow.set(home=home, glue__output=request.param)
        setup = flow.project.setup
        found.append(GlueFlow(setup, setup.section("glue", GlueSettings)))
    return found


def test_a_second_host_waits_for_a_conversion_that_is_under_way(flow, hosts, monkeypatch, caplog):
    def commit_beside_the_other(output, before, after):
        monkeypatch.setattr(Output, "commit", commit)
        flow.write("in/b.csv", "n\n2\n")
        later.append(pool.submit(hosts[1].convert, NO_DAYS))
        wait_for(lambda: later[0].done() or "aiting for another" in caplog.text, "the other host")
        commit(output, before, after)

    commit, later = Output.commit, []
    caplog.set_level("INFO", "daylake")
    monkeypatch.setattr(leases.random, "uniform", lambda *_: 0.05)
    monkeypatch.setattr(Output, "commit", commit_beside_the_other)
    with ThreadPoolExecutor() as pool:
        converted = [hosts[0].convert(NO_DAYS), later[0].result()]
    assert [one["files converted"] for one in converted] == [1, 1]
    assert flow.rows(ALL) == [("1",), ("2",)] and len(hosts[0].logs.output.folder.scan("logs")) == 2


@pytest.mark.parametrize("hosts", ["s3://lake/out/logs"], indirect=True)
def test_a_host_whose_lease_ran_out_leaves_the_next_hosts_work_alone(flow, hosts, monkeypatch):
    def commit_after_sleeping(output, before, after):
        monkeypatch.setattr(Output, "commit", commit)
        monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
        flow.write("in/a.csv", "n\n22\n")
        with hosts[1].logs.hold_output():
            hosts[1].request.update(flow.home)
        commit(output, before, after)

    commit = Output.commit
    monkeypatch.setattr(Output, "commit", commit_after_sleeping)
    monkeypatch.setattr(leases._Lease, "keep", lambda *_: None)
    with pytest.raises(ConflictError, match="not renewed in time"):
        hosts[0].convert(NO_DAYS)
    assert flow.rows(ALL) == [("22",)] and len(hosts[0].logs.output.folder.scan("logs")) == 1


def test_a_lease_is_renewed_while_it_is_held_and_then_given_up(lake, aws, monkeypatch):
    folder = open_folder("s3://lake/out")
    monkeypatch.setattr(leases, "LEASE_SECONDS", 12)
    with leases.lease(lake.home, folder.url, "glue"):
        first = folder.scan("locks")
        wait_for(lambda: folder.scan("locks") != first, "a renewal")
    assert len(first) == 1 and folder.scan("locks") == {}
