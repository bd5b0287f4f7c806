import os
import re
import shutil
from unittest import mock
from uuid import uuid4

import psycopg
import pytest
from dagster._core.storage.defs_state.base import set_defs_state_storage
from hypothesis import HealthCheck, settings

from daylake.project.models.analyses import Analyses
from tests.support.aws import serve_moto, use_aws
from tests.support.mariadb import serve_mariadb
from tests.support.postgres import find_postgres, serve_postgres
from tests.support.workspace import OFFLINE, ROOT, SHARED, Workspace

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("DAYLAKE_", "DAGSTER_", "AWS_", "DATABRICKS_"))]:
    del os.environ[name]
# Each of the many commands that the tests start would otherwise compile the source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.update(
    OFFLINE, PYTHONPATH=os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
)
# Spark's jobs here are short, and the full JIT compiler would cost more than it saves.
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@pytest.fixture(scope="session", autouse=True)
def _analyse_shipped_models_once():
    """Every test has a new home, which would otherwise spend a second on the pipelines' models."""
    recall, found = Analyses._recall, {}

    def share(self, causes, find):
        key = ascii(causes)
        if not re.search(r"\b(ikyu|stocks)\.", key):
            return recall(self, causes, find)
        return recall(self, causes, lambda: found[key] if key in found else found.setdefault(key, find()))

    with mock.patch.object(Analyses, "_recall", share):
        yield


@pytest.fixture
def lake(tmp_path):
    # Dagster remembers the last instance that a process entered, even once that is gone.
    with set_defs_state_storage(None), Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the outside data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def postgres_server():
    if not find_postgres():
        pytest.skip("needs a PostgreSQL server's programs")
    with serve_postgres() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database."""
    name = f"test_{uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"create database {name}")
    return f"{postgres_server}/{name}"


@pytest.fixture
def mariadb():
    if not shutil.which("mariadb-install-db"):
        pytest.skip("needs a MariaDB server's programs")
    with serve_mariadb() as url:
        yield url


@pytest.fixture(scope="session")
def moto():
    with serve_moto() as url:
        yield url


@pytest.fixture
def aws(lake, moto):
    with use_aws(moto) as fake:
        yield fake


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("needs Java 17 or newer, for Spark")


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With `ALLOWED_SKIPS` set, a test that is skipped for any other reason fails."""
    report = yield
    allowed = os.environ.get("ALLOWED_SKIPS")
    if report.skipped and allowed is not None and not (allowed and allowed in str(report.longrepr)):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report
