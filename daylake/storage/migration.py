"""Upgrading a home of format 1, which kept some state on the host, and as bare lists.

Ledgers and manifests of format 1 are upgraded as they are read, since old versions keep theirs. Every step
here can be done again, and the format's number changes last, so a kill loses nothing.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from daylake.storage.home import FORMAT, read_format, write_atomically
from daylake.storage.locks import lock
from daylake.storage.store import Store

_HOST_STATE = ("alerts", "calendars", "databricks_jobs", "exports", "failures", "remote")


def upgrade_home(own: Store, sample: Store) -> None:
    home = own.root
    with lock(home, "upgrade"):
        if read_format(home) != 1:
            return
        for store in (own, sample):
            for name, fields in _convert_state(store.root):
                store.folder.write(f"state/{name}.json", json.dumps(fields).encode())
            if store.is_remote:
                _upload(store, "glue/logs", "glue/logs_daylake")
        _move_sample_history(own, sample)
        write_atomically(home / "format", f"{FORMAT}\n".encode())
        for root in (home, sample.root):
            for folder in _HOST_STATE:
                shutil.rmtree(root / folder, ignore_errors=True)
            for name in ("catalog.json", "redshift.json"):
                (root / "glue" / name).unlink(missing_ok=True)


def _convert_state(root: Path) -> Iterator[tuple[str, Any]]:
    """Calendars are left out: they follow from the landed tables."""

    def read(folder: str, pattern: str = "[!.]*.json") -> Iterator[tuple[str, Any]]:
        return ((path.stem, json.loads(path.read_bytes())) for path in (root / folder).glob(pattern))

    for _, tables in read("failures"):
        yield from ((f"failures/{table}", {"days": days}) for table, days in tables.items())
    for job, days in read("databricks_jobs"):
        yield f"databricks_jobs/{job}", {"days": days}
    for table, hosts in read("exports"):
        yield from (
            (f"unity_catalog/{table}", {"host": host, "contents": held}) for host, held in hosts.items()
        )
    for path in (root / "remote").glob("[!.]*"):
        yield f"remote/{path.name}", {"token": path.read_text()}
    for path in (root / "alerts").glob("[!.]*"):
        yield f"alerts/{path.name}", {"at": path.stat().st_mtime}
    for _, loaded in read("glue", "redshift.json"):
        yield "redshift/logs", loaded
    for _, catalog in read("glue", "catalog.json"):
        files = {name: {"rows": rows, "schema": schema} for name, (rows, schema) in catalog["files"].items()}
        yield "glue_catalog/logs", catalog | {"files": files}


def _upload(store: Store, *folders: str) -> None:
    for path in (path for folder in folders for path in (store.root / folder).rglob("*") if path.is_file()):
        store.folder.write(path.relative_to(store.root).as_posix(), path.read_bytes())


def _move_sample_history(own: Store, sample: Store) -> None:
    """Samples now have a Dagster instance of their own. One that has seen nothing else becomes that."""
    has_own_data = own.list_tables() or any(
        (own.root / name).exists() for name in ("glue", "databricks_jobs", "fanout")
    )
    if not has_own_data and (own.root / "dagster").exists() and sample.root.exists():
        (own.root / "dagster").rename(sample.root / "dagster")
