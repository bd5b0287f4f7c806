"""The commands of earlier releases, whose code is taken from the repository's history."""

import io
import os
import subprocess
import sys
import tarfile
import tomllib

from tests.support.workspace import ROOT

RELEASES = {
    1: ("656bc23", "from daylake.cli import main; main()"),
    2: ("5e2ca22", "from daylake.cli.main import run_program; run_program()"),
}
"""By the format that it writes, each release's commit and the code that starts its command."""


def unpack_release(folder, home_format):
    """Return a function that runs the release's command in the current folder, and gives its output."""
    commit, main = RELEASES[home_format]
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    plugins = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"{name} = {target}" for name, target in plugins["daylake.pipelines"].items()]
    (info := folder / "daylake-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: daylake\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[daylake.pipelines]", *lines]))

    def release(*arguments):
        command, variables = (
            [sys.executable, "-c", main, *arguments],
            os.environ | {"PYTHONPATH": str(folder)},
        )
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return release
