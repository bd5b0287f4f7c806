"""Where Dagster keeps its history. Dagster is imported only to create or open an instance."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.errors import REDACTED, DaylakeError
from daylake.orchestration.history import forget_table, prune_runs, redact
from daylake.project.loading import Project
from daylake.storage.home import FORMAT, write_atomically
from daylake.storage.locks import lock
from daylake.storage.migrations import drop_sample_days, upgrade_instance

if TYPE_CHECKING:
    from dagster import DagsterInstance


def _open(folder: Path) -> "DagsterInstance":
    import dagster as dg

    return dg.DagsterInstance.from_config(str(folder))


def find_users_instance(project: Project) -> str | None:
    """Return `DAGSTER_HOME` if it is set. A sample or an environment never uses it, and gets None."""
    return None if project.is_sample or project.store.base else os.environ.get("DAGSTER_HOME")


def find_dagster_home(project: Project) -> Path:
    """Return the folder of the Dagster instance.

    That is the user's own `DAGSTER_HOME`, which is left untouched, or else the instance in the home, which is
    created if need be.
    """
    if own := find_users_instance(project):
        folder = Path(own).expanduser()
        if not folder.is_absolute() or not folder.is_dir():
            raise DaylakeError(f"DAGSTER_HOME is {own}, but Dagster needs the absolute path of a folder.")
        return folder
    project.prepare()
    root = project.store.root
    folder, unfinished = root / "dagster", root / "staging" / "dagster"
    with lock(root, "dagster"):
        if not folder.exists():
            # Dagster cannot mend databases that a kill has left half made, so they appear whole.
            shutil.rmtree(unfinished, ignore_errors=True)
            write_atomically(
                unfinished / "dagster.yaml", Path(__file__).with_name("dagster.yaml").read_bytes()
            )
            with _open(unfinished) as instance:
                instance.all_instigator_state()
            (unfinished / "format").write_text(f"{FORMAT}\n")
            unfinished.rename(folder)
    protect_own_history(project)
    return folder


def protect_own_history(project: Project) -> None:
    """Take out of daylake's own instance, if there is one, the previews that may show personal values."""
    if (folder := project.store.root / "dagster").exists():
        with project.store.lock("dagster"):
            upgrade_instance(folder, project.shipped_tables.values())
            _hide_newly_personal(folder, project)


def _hide_newly_personal(folder: Path, project: Project) -> None:
    """Redact what was recorded of a source's column before it was declared personal."""
    graph, marker = project.graph, folder / "personal"
    landed = [graph.tables[name] for name, source in graph.sources.items() if source.finds_columns]
    now = {f"{table.name}.{column.name}" for table in landed for column in table.columns if column.personal}
    noted = set(marker.read_text().split() if marker.exists() else ())
    if added := {column.rpartition(".")[0] for column in now - noted}:
        redact(folder, REDACTED, [table.name for table in graph.find_downstream(added)])
    if now != noted:
        write_atomically(marker, "\n".join(sorted(now)).encode())


def clean_own_history(project: Project, forgotten: Collection[str]) -> list[str]:
    """Redact errors in daylake's own instance, and forget these tables there. Return what is out of reach."""
    if (folder := project.store.root / "dagster").exists():
        redact(folder, REDACTED)
        for name in forgotten:
            with _open(folder) as instance:
                forget_table(instance, name)
    is_elsewhere = Path(os.environ.get("DAGSTER_HOME") or folder) != folder and not project.is_sample
    return ["the errors of earlier runs in your own Dagster instance (DAGSTER_HOME)"] if is_elsewhere else []


@contextmanager
def open_instance(project: Project) -> Iterator["DagsterInstance"]:
    """Open the project's Dagster instance for the length of a `with` block."""
    folder = find_dagster_home(project)
    with _open(folder) as instance:
        if folder == project.store.root / "dagster" and not project.is_sample:
            drop_sample_days(instance, project.shipped)
        yield instance


def prune_own_runs(instance: "DagsterInstance", project: Project) -> list[str]:
    """Remove old runs from daylake's own instance, and return lines that say what was done.

    Anyone else's instance is left alone.
    """
    if instance.is_ephemeral or Path(instance.root_directory) != project.store.root / "dagster":
        return []
    days = project.settings.keep_run_days
    return [f"Dagster: removed {prune_runs(instance, days):,} runs older than {days} days."]
