"""The three services, started by the commands of the systemd units, on PostgreSQL and S3."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from string import Template

import dagster as dg
import pytest
import yaml

from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Booking, Event, at, use_site
from tests.support.webserver import Webserver, free_port, wait_for
from tests.support.workspace import BIN, ROOT

SERVICES = ROOT / "deploy" / "services"
EMPTY_HOMES = "import os, tempfile\nos.environ['DAYLAKE_HOME'] = tempfile.mkdtemp(dir=os.environ['HOMES'])\n"
SCHEMAS = ("stocks", "ikyu", "reports", "mine")


@contextmanager
def run_services(lake, environment):
    """They end by SIGKILL, with their runs, as when a host is lost."""
    processes, server = [], Webserver(environment["UI_PORT"])

    def start(name):
        line = re.search("ExecStart=(.*)", (SERVICES / f"daylake-{name}.service").read_text())[1]
        command = shlex.split(Template(line).substitute(environment).replace("/opt/daylake/bin", str(BIN)))
        with (lake.folder / f"{name}.log").open("a") as log:
            processes.append(
                subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
            )

    try:
        start("code")
        start("webserver")
        wait_for(server.is_up, "the webserver")
        start("daemon")
        yield server
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.slow
def test_services_with_an_empty_home_for_each_run_give_a_laptops_tables(lake, aws, postgres):
    use_site(
        lake, [Event(at("03-01 10:00"), "v", "u1", "/hotels/h1")], [Booking("a", "u1", at("03-01 10:10"))]
    )
    lake.set(
        stocks__source=lake.write("A.csv", JANUARY + FEBRUARY),
        stocks__end="2021-02-28",
        ikyu__end="2021-03-01",
    )
    lake.write("models/mine/top.sql", "select ticker, max(open) as open from stocks.gold group by 1")
    lake.ok("run")
    expected = lake.digest(*SCHEMAS)

    lake.set(storage="s3://lake/team", home="reader", automation="on", sensor_seconds=3)
    (lake.folder / "homes").mkdir()
    environment = os.environ | {
        "DAGSTER_HOME": str(shutil.copytree(SERVICES, lake.folder / "instance")),
        "DAGSTER_POSTGRES_URL": postgres.replace("postgresql:", "postgresql+psycopg2:"),
        "DAGSTER_LOGS_BUCKET": "lake",
        "CODE_HOST": "127.0.0.1",
        "CODE_PORT": str(free_port()),
        "UI_PORT": str(free_port()),
        "HOMES": str(lake.folder / "homes"),
        "PYTHONPATH": f"{lake.write('hook/sitecustomize.py', EMPTY_HOMES).parent}:{os.environ['PYTHONPATH']}",
    }
    building = {"monthly_highest_stock_price", "ikyu_etl"}
    with run_services(lake, environment) as server:
        wait_for(
            lambda: any(r["jobName"] in building and r["status"] == "STARTED" for r in server.runs()),
            "a build",
        )
    with run_services(lake, environment) as server:
        wait_for(lambda: aws.list_keys("team/reports/2021-03-01/index.html"), "the report")
        wait_for(lambda: aws.list_keys("team/tables/mine/top/_delta_log"), "the model")
        wait_for(lambda: server.partitions("stocks.gold") == (30, 0), "the days")
        wait_for(lambda: any(key.endswith(".err") for key in aws.list_keys("dagster-logs/")), "a step's log")
    assert lake.digest(*SCHEMAS) == expected
    assert len(aws.list_keys("team/reports/2021-03-01/")) == 2
    lake.ok("status", "--check")


@pytest.mark.slow
def test_what_a_step_printed_outlasts_its_host(lake, aws, capfd):
    os.environ["DAGSTER_LOGS_BUCKET"] = "lake"

    def open_host(name):
        logs = yaml.safe_load((SERVICES / "dagster.yaml").read_text())["compute_logs"]
        logs["config"]["local_dir"] = str(lake.folder / name)
        return dg.instance_for_test({"compute_logs": logs})

    key = ["run", "compute_logs", "step"]
    with capfd.disabled(), open_host("gone") as host, host.compute_log_manager.capture_logs(key):
        print("last words", flush=True)
    shutil.rmtree(lake.folder / "gone")
    with open_host("new") as host:
        assert host.compute_log_manager.get_log_data(key).stdout == b"last words\n"


@pytest.mark.slow
def test_two_hosts_that_start_empty_and_run_at_once_lose_nothing(lake, aws):
    lake.set(storage="s3://lake/team")
    hosts = []
    for name in "AB":
        source = lake.write(f"{name}/{name}.csv", JANUARY.replace("100", str(ord(name)))).parent
        own = {"DAYLAKE_HOME": f"home{name}", "DAYLAKE_STOCKS__SOURCE": str(source)}
        hosts.append(lake.spawn("daylake", "run", env=os.environ | own))
    assert [(host.communicate()[0], host.returncode)[1] for host in hosts] == [0, 0]
    lake.set(stocks__source="A")
    assert lake.rows("select ticker, count(*) from stocks.silver group by 1 order by 1") == [
        ("A", 3),
        ("B", 3),
    ]
