"""daylake installed away from the checkout. Its dependencies are borrowed, since tests reach no registry."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support.webserver import serve, wait_for
from tests.support.workspace import ROOT
from tests.test_docs import find_blocks

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def build_wheel(source, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def install(lake, source):
    """Return the Python of a new environment that has daylake's wheel."""
    wheel = build_wheel(source, lake.folder / "dist")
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
    return python


@pytest.mark.slow
def test_the_tutorial_works_from_a_wheel(lake):
    python = install(lake, ROOT)
    *steps, last = find_blocks("docs/tutorial.md", "sh")
    env = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", "".join(steps)], env=env, check=True)
    query = "select date, channel, seconds::int from shop.channels order by all"
    assert lake.rows(query) == [
        ("2024-03-01", "mail", 45),
        ("2024-03-01", "search", 120),
        ("2024-03-02", "search", 300),
    ]
    lake.set(automation="auto", sensor_seconds=3)
    with serve(lake, python.with_name("daylake"), *last.split()[1:]):
        with (lake.folder / "data" / "visits.csv").open("a") as file:
            file.write("5,2024-03-02,mail,7\n")
        wait_for(lambda: ("2024-03-02", "mail", 7) in lake.rows(query), "the new row")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_run_and_dev_work_in_another_environment(lake, way):
    if way == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    python = install(lake, f"git+{ROOT.as_uri()}" if way == "git" else ROOT)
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
