"""Where Dagster keeps its history."""

import os
import shutil
from pathlib import Path

from daylake.errors import DaylakeError
from daylake.home import lock, prepare, write_atomically


def find_dagster_home(home: Path) -> Path:
    """The user's own `DAGSTER_HOME`, untouched, or else the instance inside daylake's home."""
    if own := os.environ.get("DAGSTER_HOME"):
        folder = Path(own).expanduser()
        if not folder.is_absolute() or not folder.is_dir():
            raise DaylakeError(f"DAGSTER_HOME is {own}, but Dagster needs the absolute path of a folder.")
        return folder
    prepare(home)
    folder, unfinished = home / "dagster", home / "staging" / "dagster"
    with lock(home, "dagster"):
        if not folder.exists():
            import dagster as dg

            # Dagster cannot mend databases that a kill has left half made, so they appear whole.
            shutil.rmtree(unfinished, ignore_errors=True)
            write_atomically(
                unfinished / "dagster.yaml", Path(__file__).with_name("dagster.yaml").read_bytes()
            )
            with dg.DagsterInstance.from_config(str(unfinished)) as instance:
                instance.all_instigator_state()
            unfinished.rename(folder)
    return folder
