"""The peers, each in an environment of its own, which is made when it is first needed."""

import subprocess
import venv
from pathlib import Path

from benchmarks.measure import ROOT

PACKAGES = {
    "dbt": ["dbt-core==1.10.23", "dbt-duckdb==1.10.1"],
    "sqlmesh": ["sqlmesh==0.236.4"],
    "dlt": ["dlt[duckdb,parquet]==1.34.0", "sqlalchemy", "connectorx", "psycopg2-binary", "numpy", "pandas"],
    "scripts": ["polars==2.2.0", "duckdb==2.0.1", "pyarrow==27.0.0"],
}


def find_program(environment: str, name: str) -> Path:
    folder = ROOT / ".venv" / "peers" / environment
    if not (folder / "installed").exists():
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PACKAGES[environment]], check=True)
        (folder / "installed").touch()
    return folder / "bin" / name
