import subprocess
import sys

import dagster as dg
import pytest

from tests.support.dagster import materialize
from tests.support.prices import ASSETS, GOLD, JANUARY, highest_opens, read_clean
from tests.support.webserver import serve, wait_for
from tests.support.workspace import ROOT, days

JOB = "monthly_highest_stock_price"


def sample_gold(lake, *months):
    return [
        row
        for row in highest_opens(read_clean(lake.home / "sample" / "sources" / "stocks"))
        if row[1][:7] in months
    ]


@pytest.mark.slow
def test_loading_opens_nothing_and_imports_no_engine_for_models_that_it_knows(lake):
    lake.set(stocks__source="nowhere")
    heavy = "{'duckdb', 'deltalake', 'pyarrow', 'pandas', 'pyspark', 'boto3', 'sqlglot'}"
    code = f"import sys, daylake.definitions as d; d.defs.get_repository_def().load_all_definitions(); print({heavy} & set(sys.modules))"
    subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert not lake.home.exists()
    lake.fails("run")
    lake.ok("status")
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("set()\n", "")


def test_one_day_reports_its_month_with_rows_lineage_preview_chart_and_checks(lake):
    instance = dg.DagsterInstance.ephemeral()
    result = materialize(JOB, "2023-02-14", *ASSETS, instance=instance)
    records = instance.fetch_materializations(dg.AssetKey(["stocks", "gold"]), 100).records
    events = {record.partition_key: record.asset_materialization.metadata for record in records}
    gold = sample_gold(lake, "2023-02")
    assert sorted(events) == [str(day) for day in days("2023-02-01", "2023-02-28")]
    for day, metadata in events.items():
        assert metadata["dagster/partition_row_count"].value == sum(row[1] == day for row in gold)
    latest = events["2023-02-28"]
    origins = latest["dagster/column_lineage"].value.deps_by_column["open"]
    assert origins == [dg.TableColumnDep(dg.AssetKey(["stocks", "silver"]), "open")]
    assert latest["preview"].records and "data:image" in latest["chart"].value
    assert result.success and len(result.get_asset_check_evaluations()) == 7


def test_an_input_that_was_never_built_is_named_with_its_range(lake):
    (failure,) = materialize(JOB, "2023-02-14", "stocks.gold").get_step_failure_events()
    assert "needs stocks.silver for 2023-02-01 to 2023-02-28" in failure.step_failure_data.error.message


@pytest.mark.slow
def test_dagsters_own_command_builds_a_range(lake):
    lake.set(home=lake.home)
    selection = [
        "-m",
        "daylake.definitions",
        "--select",
        "group:stocks",
        "--partition-range",
        "2023-01-20...2023-02-03",
    ]
    output = lake.execute("dagster", "asset", "materialize", *selection, cwd=ROOT)
    assert lake.rows(GOLD) == sample_gold(lake, "2023-01", "2023-02")
    assert "ASSET_MATERIALIZATION" not in output


@pytest.mark.slow
def test_bare_dagster_dev_finishes_a_backfill(lake):
    lake.set(home=lake.home)
    with serve(lake, "dagster", "dev", cwd=ROOT) as server:
        assert (
            server.finish_backfill(server.backfill(ASSETS, days("2023-03-10", "2023-04-20")))
            == "COMPLETED_SUCCESS"
        )
        # Dagster widens the range by gold's mapping, and gold builds whole months: February to May.
        assert server.partitions("stocks.gold") == (28 + 31 + 30 + 31, 0)
    assert lake.rows(GOLD) == sample_gold(lake, "2023-02", "2023-03", "2023-04", "2023-05")


@pytest.mark.slow
def test_bare_dagster_dev_discovers_a_users_first_day(lake):
    lake.set(
        home=lake.home, stocks__source=lake.write("ACME.csv", JANUARY), automation="on", sensor_seconds=1
    )
    with serve(lake, "dagster", "dev", cwd=ROOT) as server:
        wait_for(
            lambda: server.asset("stocks.gold", "partitionKeys").get("partitionKeys", [0])[0] == "2021-01-04",
            "the reload",
        )
        wait_for(lambda: server.partitions("stocks.gold") == (3, 0), "the catch-up")
    assert lake.rows(GOLD) == [("ACME", "2021-01-05", 12.25, 200)]
