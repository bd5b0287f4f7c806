import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.workspace import OFFLINE, SHARED, Workspace

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("DAYLAKE_", "DAGSTER_", "AWS_", "DATABRICKS_"))]:
    del os.environ[name]
os.environ.update(OFFLINE)


@pytest.fixture
def lake(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the outside data in ../shared/data")
    return SHARED
