"""daylake installed away from the checkout. Its dependencies are borrowed, since tests reach no registry."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support.webserver import serve
from tests.support.workspace import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def build_wheel(source, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_run_and_dev_work_in_another_environment(lake, way):
    if way == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    wheel = build_wheel(f"git+{ROOT.as_uri()}" if way == "git" else ROOT, lake.folder / "dist")
    venv.create("env", symlinks=True)
    python, packages = (
        lake.folder / "env" / "bin" / "python",
        next((lake.folder / "env").glob("lib/*/site-packages")),
    )
    del os.environ["PYTHONPATH"]
    subprocess.run([*PIP, "--python", python, "install", *OFFLINE, wheel], check=True)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in subprocess.check_output(
        [python, "-c", "import ikyu_etl; print(ikyu_etl.__file__)"], text=True
    )
    output = lake.execute(python.with_name("daylake"), "run", "--sample")
    assert output.count(": done after") == 4 and list(lake.home.glob("sample/reports/*/index.html"))
    with serve(lake, python.with_name("daylake"), "dev") as server:
        assert server.partitions("ikyu.dwh") == (72, 0)
    assert "Warning" not in (lake.folder / "webserver.log").read_text()


@pytest.mark.slow
def test_the_databricks_wheel_has_the_entry_point_and_brings_no_spark(tmp_path):
    with zipfile.ZipFile(build_wheel(ROOT / "deploy" / "databricks", tmp_path)) as wheel:
        assert "daylake/services/databricks/entry.py" in wheel.namelist()
        (metadata,) = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith("METADATA")]
    assert [line for line in metadata.splitlines() if line.startswith("Requires-Dist")] == [
        "Requires-Dist: dagster-pipes==1.13.27"
    ]
    code = "import sys; before = set(sys.modules); import daylake.services.databricks.entry; print(sorted({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == "['dagster_pipes', 'daylake']\n"
    )
