import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest

from daylake.project import leftovers
from daylake.storage import maintenance
from ikyu_etl.landed import LANDED_EVENTS
from tests.support.leaks import find_leaks
from tests.support.prices import GOLD, JANUARY
from tests.support.site import Event, at, key, use_site


@pytest.mark.slow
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
    assert maintenance.vacuum(lake.project.store, lake.snapshot("stocks.gold").table, keep_hours=0) == 3
    assert (len(list(folder.rglob("*period=*/*"))), len(list(folder.glob("_ledger/*")))) == (1, 1)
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


@pytest.mark.slow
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


def test_the_delta_log_has_true_operations_checkpoints_and_statistics_of_nothing_personal(lake):
    use_site(lake)
    for number in range(5):
        lake.write(f"logs/{number}.log", Event(at(f"03-01 10:0{number}"), "v", path="/rare").line())
        lake.land("ikyu.landed_events", "count(*)")
        if number == 0:
            lake.snapshot("ikyu.landed_events").delta.alter.set_table_properties(
                {"delta.checkpointInterval": "3"}
            )
    lake.ok("forget", "ikyu", "--file", "4.log")
    for number in range(5, 8):
        lake.write(f"logs/{number}.log", Event(at(f"03-01 10:0{number}"), "v").line())
        lake.land("ikyu.landed_events", "count(*)")
    lake.ok("upkeep")
    snapshot = lake.snapshot("ikyu.landed_events")
    named = [one["operationParameters"].get("mode", one["operation"]) for one in snapshot.delta.history()]
    assert named[:6] == ["OPTIMIZE", "SET TBLPROPERTIES", "Append", "Append", "Append", "Overwrite"]
    log = Path(snapshot.url, "_delta_log")
    added = [json.loads(line).get("add") for path in sorted(log.glob("*.json")) for line in path.open()]
    figures = [json.loads(one["stats"]) for one in added if one]
    assert {one["minValues"]["day"] for one in figures} == {"2021-03-01"} and any(
        log.glob("*.checkpoint.parquet")
    )
    assert figures[1]["maxValues"]["time"] == "2021-03-01T01:01:00.000Z"
    assert not find_leaks(log, ["/rare", key("visitor", "v")]) and snapshot.ledger.rows == 7


SOURCE = 'import daylake\norders = daylake.file_source("orders.csv", types={"n": "int"})\n'
RETENTION = ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration")


@pytest.fixture
def shop(lake):
    lake.write("models/shop/sources.py", SOURCE)
    lake.write("models/shop/total.sql", "select sum(n)::int as n from shop.orders")
    return lake


def sell(lake, number):
    lake.write("orders.csv", f"n\n{number}\n")
    lake.ok("run")


def age_total(lake, days):
    """Move all that shop.total has stored so many days into the past."""
    for path in (lake.home / "tables/shop/total").rglob("*.*"):
        written = path.stat().st_mtime - days * 86_400
        if path.match("_delta_log/*.json"):
            actions = [json.loads(line) for line in path.read_text().splitlines()]
            for fields in (fields for action in actions for fields in action.values()):
                for name in fields.keys() & {"timestamp", "deletionTimestamp", "modificationTime"}:
                    fields[name] -= days * 86_400_000
            path.write_text("\n".join(map(json.dumps, actions)))
        os.utime(path, (written, written))


def read_total(lake, days_ago):
    moment = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat()
    return lake.call("query", "from shop.total", "--as-of", moment, "--format", "csv").out.split()[1:]


def read_retention(lake):
    properties = lake.snapshot("shop.total").delta.metadata().configuration
    return [properties.get(name) for name in RETENTION]


@pytest.mark.parametrize("days_at_first", [7, 90])
def test_a_checkpoint_and_upkeep_keep_the_versions_of_keep_days(shop, days_at_first):
    shop.set(keep_days=days_at_first)
    for number, days in [(1, 100), (2, 60), (3, 40)]:
        sell(shop, number)
        age_total(shop, days)
    sell(shop, 4)
    shop.snapshot("shop.total").delta.create_checkpoint()
    shop.set(keep_days=90)
    shop.ok("upkeep")
    assert [read_total(shop, days) for days in (150, 89, 20, 0)] == [[], ["2"], ["3"], ["4"]]


def test_a_version_that_was_current_for_months_outlives_the_checkpoint_that_follows(shop):
    sell(shop, 1)
    shop.snapshot("shop.total").delta.alter.set_table_properties({"delta.checkpointInterval": "1"})
    age_total(shop, 100)
    sell(shop, 2)
    shop.ok("upkeep")
    assert read_total(shop, 1) == ["1"]


def test_upkeep_shortens_the_log(shop):
    for number in range(1, 5):
        sell(shop, number)
        shop.snapshot("shop.total").delta.create_checkpoint()
    age_total(shop, 31)
    shop.ok("upkeep")
    assert [one["version"] for one in shop.snapshot("shop.total").delta.history()] == [4, 3]
    assert read_total(shop, 1) == ["4"]


@pytest.mark.parametrize(("days", "properties"), [(7, [None, None]), (90, ["interval 90 days"] * 2)])
def test_a_new_table_has_its_retention_with_no_further_commit(shop, days, properties):
    shop.set(keep_days=days)
    sell(shop, 1)
    sell(shop, 2)
    shop.ok("upkeep")
    assert (read_retention(shop), shop.snapshot("shop.total").delta.version()) == (properties, 2)


def test_a_changed_keep_days_reaches_a_table_by_a_commit_or_by_upkeep(shop):
    sell(shop, 1)
    shop.set(keep_days=60)
    sell(shop, 2)
    assert read_retention(shop) == ["interval 60 days"] * 2
    shop.set(keep_days=10)
    shop.ok("upkeep")
    assert read_retention(shop) == ["interval 10 days", "interval 30 days"]


def test_rolling_a_derived_table_back_is_refused_and_names_the_landed_one(shop):
    sell(shop, 1)
    sell(shop, 2)
    assert "Roll back shop.landed_orders instead" in shop.fails("rollback", "shop.total", 1)
    assert shop.one("from shop.total") == 2
    assert [line.split()[0] for line in shop.ok("rollback", "shop.total").out.splitlines()[2:]] == ["2", "1"]


def test_rolling_the_rejected_rows_back_is_refused(shop):
    shop.write("orders.csv", "n\n1\n2\nmany\n")
    shop.ok("run")
    assert "Roll back shop.landed_orders instead" in shop.fails("rollback", "shop.rejected", 1)


def keep_up_on(lake, *days):
    """Run upkeep so many days from now, and return the tables that are then stored."""
    for day in days:
        with mock.patch.object(leftovers, "time", mock.Mock(time=lambda day=day: time.time() + day * 86_400)):
            lake.ok("upkeep")
    return lake.project.store.list_tables()


def list_left_over(lake):
    return json.loads(lake.ok("status", "--format", "json").out)["left_over"]


def test_a_renamed_models_table_is_listed_and_goes_after_keep_days(shop):
    sell(shop, 1)
    Path("models/shop/total.sql").rename("models/shop/sum.sql")
    sell(shop, 1)
    assert "shop.total (1 rows) is left over" in shop.ok("status", "--check").out
    before = keep_up_on(shop, 0, 6)
    assert set(before) - set(keep_up_on(shop, 7)) == {"shop.total"}
    assert list_left_over(shop) == {}


def test_a_model_that_comes_back_gets_its_whole_time_again(shop):
    sell(shop, 1)
    model = Path("models/shop/total.sql")
    model.rename("aside")
    keep_up_on(shop, 0)
    Path("aside").rename(model)
    keep_up_on(shop, 1)
    model.unlink()
    assert "shop.total" in keep_up_on(shop, 8, 14)


def test_the_landed_rows_of_a_deleted_source_stay(shop):
    sell(shop, 1)
    for name in ("sources.py", "total.sql"):
        Path("models/shop", name).unlink()
    shop.set(stocks__source=shop.write("A.csv", JANUARY))
    assert {*keep_up_on(shop, 0, 8)} - {"shop.rejected"} == {"shop.landed_orders"}
    assert f"delete {shop.home}/tables/shop/landed_orders" in list_left_over(shop)["shop.landed_orders"]


@pytest.mark.parametrize("file", ["total.sql", "sources.py"])
def test_the_tables_of_a_broken_file_are_not_left_over(shop, file):
    sell(shop, 1)
    stored = shop.project.store.list_tables()
    shop.write(f"models/shop/{file}", "daylake.file_source(")
    assert (keep_up_on(shop, 0, 8), list_left_over(shop)) == (stored, {})


def test_a_leftover_stays_while_a_stored_table_was_built_from_it(shop):
    shop.write("models/shop/reader.sql", "from shop.total")
    sell(shop, 1)
    Path("models/shop/total.sql").unlink()
    assert "shop.total" in keep_up_on(shop, 0, 8)


def test_no_table_goes_when_the_models_folder_is_lost(shop):
    shop.set(stocks__source=shop.write("A.csv", JANUARY))
    sell(shop, 1)
    stored = shop.project.store.list_tables()
    shutil.rmtree("models")
    assert keep_up_on(shop, 0, 8) == stored
    assert "is missing or empty" in list_left_over(shop)["shop.total"]


def test_the_tables_of_a_pipeline_with_no_source_stay(shop):
    shop.set(stocks__source=shop.write("A.csv", JANUARY))
    sell(shop, 1)
    stored = shop.project.store.list_tables()
    del os.environ["DAYLAKE_STOCKS__SOURCE"]
    assert keep_up_on(shop, 0, 8) == stored
    assert "no source is set for stocks" in list_left_over(shop)["stocks.gold"]
