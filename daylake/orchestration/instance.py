"""Where Dagster keeps its history."""

import os
from pathlib import Path

from daylake.errors import DaylakeError
from daylake.home import prepare, write_atomically


def find_dagster_home(home: Path) -> Path:
    """The user's own `DAGSTER_HOME`, untouched, or else the instance inside daylake's home."""
    if own := os.environ.get("DAGSTER_HOME"):
        folder = Path(own).expanduser()
        if not folder.is_absolute() or not folder.is_dir():
            raise DaylakeError(f"DAGSTER_HOME is {own}, but Dagster needs the absolute path of a folder.")
        return folder
    prepare(home)
    config = home / "dagster" / "dagster.yaml"
    if not config.exists():
        write_atomically(config, Path(__file__).with_name("dagster.yaml").read_bytes())
    return config.parent
