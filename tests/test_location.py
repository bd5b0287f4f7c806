import subprocess
import sys

import dagster as dg
import pytest
import sqlglot

from daylake.daily import DailyPipeline
from daylake.orchestration.location import define_location
from daylake.orchestration.tags import range_tags
from daylake.project import Project, find_pipelines
from tests.support.prices import ASSETS, GOLD, JANUARY, highest_opens, read_clean
from tests.support.webserver import serve, wait_for
from tests.support.workspace import ROOT, days

TABLES = [table for kind in find_pipelines() if issubclass(kind, DailyPipeline) for table in kind.built]


def sample_gold(lake, *months):
    return [
        row
        for row in highest_opens(read_clean(lake.home / "sample" / "sources" / "stocks"))
        if row[1][:7] in months
    ]


def materialize(day, *names, instance=None):
    job = define_location(Project.load().pipelines.values()).resolve_job_def("monthly_highest_stock_price")
    keys = [dg.AssetKey(name.split(".")) for name in names]
    return job.execute_in_process(
        partition_key=day, asset_selection=keys, raise_on_error=False, instance=instance
    )


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_declared_inputs_are_the_tables_that_the_sql_reads(table):
    query = sqlglot.parse_one(table.sql.read_text(), dialect="duckdb")
    read = {f"{found.db}.{found.name}" for found in query.find_all(sqlglot.exp.Table) if found.db}
    assert read == {source.table.name for source in table.inputs}


def test_loading_opens_nothing_and_imports_no_engine(lake):
    lake.set(stocks__source="nowhere")
    heavy = "{'duckdb', 'deltalake', 'pyarrow', 'pandas', 'pyspark', 'boto3', 'sqlglot'}"
    code = f"import sys, daylake.definitions as d; d.defs.get_repository_def().load_all_definitions(); print({heavy} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("set()\n", "")
    assert not lake.home.exists()


def test_one_day_reports_its_month_with_rows_lineage_preview_chart_and_checks(lake):
    instance = dg.DagsterInstance.ephemeral()
    result = materialize("2023-02-14", *ASSETS, instance=instance)
    records = instance.fetch_materializations(dg.AssetKey(["stocks", "gold"]), 100).records
    events = {record.partition_key: record.asset_materialization.metadata for record in records}
    gold = sample_gold(lake, "2023-02")
    assert sorted(events) == [str(day) for day in days("2023-02-01", "2023-02-28")]
    for day, metadata in events.items():
        assert metadata["dagster/partition_row_count"].value == sum(row[1] == day for row in gold)
    latest = events["2023-02-14"]
    origins = latest["dagster/column_lineage"].value.deps_by_column["open"]
    assert origins == [dg.TableColumnDep(dg.AssetKey(["stocks", "silver"]), "open")]
    assert latest["preview"].records and "data:image" in latest["chart"].value
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 8


def test_an_input_that_was_never_built_is_named_with_its_range(lake):
    (failure,) = materialize("2023-02-14", "stocks.gold").get_step_failure_events()
    assert "needs stocks.silver for 2023-02-01 to 2023-02-28" in failure.step_failure_data.error.message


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


def test_bare_dagster_dev_finishes_a_backfill(lake):
    lake.set(home=lake.home)
    with serve(lake, "dagster", "dev", cwd=ROOT) as server:
        assert (
            server.finish_backfill(server.backfill(ASSETS, days("2023-03-10", "2023-04-20")))
            == "COMPLETED_SUCCESS"
        )
        assert server.partitions("stocks.gold") == (61, 0)
    assert lake.rows(GOLD) == sample_gold(lake, "2023-03", "2023-04")


def test_bare_dagster_dev_discovers_a_users_first_day(lake):
    lake.set(home=lake.home, stocks__source=lake.write("ACME.csv", JANUARY))
    with serve(lake, "dagster", "dev", cwd=ROOT) as server:
        assert server.finish(server.launch("discover_stocks")) == "SUCCESS"
        wait_for(
            lambda: server.asset("stocks.gold", "partitionKeys").get("partitionKeys", [0])[0] == "2021-01-04",
            "the reload",
        )
        assert (
            server.finish(
                server.launch("monthly_highest_stock_price", range_tags("2021-01-04", "2021-01-06"))
            )
            == "SUCCESS"
        )
    assert lake.rows(GOLD) == [("ACME", "2021-01-05", 12.25, 200)]
