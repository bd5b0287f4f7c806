import os
import shutil

from daylake.storage import maintenance
from ikyu_etl.landed import LANDED_EVENTS
from stock_pipeline.tables import GOLD as GOLD_TABLE
from tests.support.prices import GOLD, JANUARY
from tests.support.site import Event, at, use_site


def test_upkeep_compacts_without_changing_rows_or_making_anything_stale(lake):
    use_site(lake)
    for minute in range(5):
        lake.write(f"logs/{minute}", Event(at(f"03-01 10:0{minute}"), "v").line())
        lake.build("ikyu")
    rows = lake.dump("ikyu")
    being_read = lake.snapshot(LANDED_EVENTS.name).files()
    abandoned = lake.write(".daylake/staging/ikyu.dwh/left.parquet", "x")
    assert "ikyu: compacted 3 days or months, and removed 0 old files" in lake.ok("upkeep").out
    assert len(lake.snapshot(LANDED_EVENTS.name).files().paths) == 1 and not abandoned.exists()
    assert all((lake.folder / file).exists() for file in being_read.paths)
    assert lake.dump("ikyu") == rows and "Nothing to do" in lake.ok("run", "ikyu", "--dry-run").out


def test_old_versions_go_and_the_table_stays(lake):
    lake.set(stocks__source="A.csv")
    for price in range(20, 24):
        lake.write("A.csv", JANUARY.replace("10.5", str(price)))
        lake.build("stocks")
    folder = lake.home / "tables" / "stocks" / "gold"
    assert maintenance.vacuum(lake.project.store, GOLD_TABLE, keep_hours=0) == 3
    assert (len(list(folder.rglob("period=*/*"))), len(list(folder.glob("_ledger/*")))) == (1, 1)
    assert lake.rows(GOLD) == [("A", "2021-01-04", 23, 100)]


def test_rolling_the_landed_rows_back_undoes_a_bad_file(lake):
    lake.set(stocks__source="in")
    lake.write("in/A.csv", JANUARY)
    lake.build("stocks")
    right, bad = lake.rows(GOLD), lake.write("in/WRONG.csv", JANUARY)
    lake.build("stocks")
    bad.unlink()
    assert [line.split()[0] for line in lake.ok("rollback", "stocks.landed").out.splitlines()[2:]] == [
        "2",
        "1",
    ]
    lake.ok("rollback", "stocks.landed", 1)
    lake.ok("run", "stocks")
    assert lake.rows(GOLD) == right
    assert "no version 99" in lake.fails("rollback", "stocks.landed", 99)


def test_a_copy_of_the_home_is_a_whole_backup(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", path="/hotels/h1")])
    lake.set(ikyu__masking_key="", glue__input=lake.write("in/a.csv", "n,m\n1,2\n"))
    lake.ok("run", "reports", "glue")
    rows = lake.digest("ikyu", "reports", "glue")
    shutil.copytree(lake.home, "restored")
    shutil.rmtree(lake.home)
    lake.set(home="restored")
    assert lake.digest("ikyu", "reports", "glue") == rows
    assert lake.ok("run", "reports", "glue", "--dry-run").out.count("Nothing to do") == 3


def test_what_a_full_disk_left_half_written_stops_no_upkeep(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v")])
    lake.build("ikyu")
    left = lake.write(".daylake/tables/ikyu/landed_events/_ledger/.0123.tmp", "{")
    os.utime(left, (0, 0))
    lake.ok("upkeep")
    assert not left.exists() and lake.one("select count(*) from ikyu.dwh") == 1
