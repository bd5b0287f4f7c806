"""Running the wheel's entry point on Databricks, and handing it the files that it cannot reach."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from databricks.sdk.errors import NotFound

from daylake.errors import DaylakeError
from daylake.services.databricks.client import connect_databricks, explain
from daylake.services.databricks.runs import JobRun
from daylake.services.pipes import run_with_pipes
from daylake.services.remote import Waiter
from daylake.settings.services import DatabricksSettings
from daylake.storage.folder_interface import STAGING
from daylake.storage.folders import fetch_files, is_remote
from daylake.storage.store import Store
from daylake.tables.declarations import TableFiles

THREADS = 8


class Workspace:
    """A Databricks workspace, in which daylake's job is run on files that are handed to it."""

    def __init__(self, options: DatabricksSettings, store: Store) -> None:
        self.options, self.store, self.client = options, store, connect_databricks(options)
        self.uses_storage = store.is_remote and options.use_storage

    def locate(self, files: TableFiles) -> Sequence[str]:
        """Return each file's URL if Databricks reads it in place, and else its name in the run's folder.

        No two files have one name, and those of a Hive-style table keep the folders of their keys.
        """

        def name(path: str) -> str:
            if self.uses_storage and is_remote(path):
                return path
            if files.hive_keys:
                return f"inputs/{files.table.name}/{'/'.join(path.split('/')[-len(files.hive_keys) - 1 :])}"
            return f"inputs/{files.table.name}/{'-'.join(path.split('/')[-3:]).replace('=', '-')}"

        return [name(path) for path in files.paths]

    @contextmanager
    def run(
        self, task: str, request: Mapping[str, Any], inputs: Sequence[TableFiles], staged: str | None = None
    ) -> Iterator[tuple[Any, str]]:
        """Run a task on Databricks, and yield its result and its folder in the volume.

        The folder is removed afterwards. `staged` is where the task writes, if not into that folder. It is
        new each time, so it is left out of the fingerprint by which a run from before a crash is found.
        """
        work = hashlib.sha256(json.dumps([task, request, self.store.url]).encode()).hexdigest()[:24]
        options, folder = self.options, f"{self.options.volume}/{work}"

        def start(arguments: list[str]) -> None:
            assert options.job_id
            Waiter(self.store, options).run(JobRun(self.client, options.job_id, work, arguments))

        scratch = f"{STAGING}/{work}"
        extras = {"task": task, "request": request, "folder": folder, "staged": staged}
        try:
            with explain(f"use the volume {options.volume}"):
                self._create(folder)
                if self.uses_storage:
                    self._put_in_storage(scratch, inputs)
                    extras["folder"] = f"{self.store.url}/{scratch}"
                else:
                    self._upload(folder, inputs)
                results = run_with_pipes(
                    "databricks", self.client, folder, extras, options.poll_seconds, start
                )
                if not results:
                    raise DaylakeError(
                        f"The Databricks job {options.job_id} sent no result. Is it the bundle's job?"
                    )
                yield results[-1], folder
        finally:
            with suppress(OSError):
                self._delete(folder)
            if self.uses_storage:
                self.store.folder.clear(scratch)

    def _create(self, folder: str) -> None:
        try:
            self.client.files.create_directory(folder)
        except NotFound:
            raise DaylakeError(
                f"Databricks has no volume {self.options.volume}. Deploy the bundle with "
                "`--var catalog=NAME`, and name that catalog in databricks.volume and "
                "databricks.catalog_schema."
            ) from None

    def _put_in_storage(self, scratch: str, inputs: Sequence[TableFiles]) -> None:
        """Copy to the storage the input files that were made on this host, such as a Python model's."""
        with tempfile.TemporaryDirectory() as links:
            for files in inputs:
                for name, path in zip(self.locate(files), files.paths, strict=True):
                    if not is_remote(path):
                        # The store removes the file that it takes, so it is given a link.
                        (link := Path(links, "input")).symlink_to(Path(path).absolute())
                        self.store.folder.take(link, f"{scratch}/{name}")

    def _list(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield each path below the folder, with whether it is a folder. A folder follows its content."""
        with suppress(NotFound):
            for found in list(self.client.files.list_directory_contents(folder)):
                if found.is_directory:
                    yield from self._list(f"{folder}/{found.name}")
                yield f"{folder}/{found.name}", bool(found.is_directory)

    def _delete(self, folder: str) -> None:
        for path, is_folder in [*self._list(folder), (folder, True)]:
            (self.client.files.delete_directory if is_folder else self.client.files.delete)(path)

    def _upload(self, folder: str, inputs: Sequence[TableFiles]) -> None:
        held = {path.removeprefix(f"{folder}/") for path, _ in self._list(f"{folder}/inputs")}

        def upload(name: str, path: str) -> None:
            with Path(path).open("rb") as content:
                self.client.files.upload(f"{folder}/{name}", content, overwrite=True)

        files = {
            name: path
            for one in inputs
            for name, path in zip(self.locate(one), fetch_files(one), strict=True)
        }
        missing = {name: path for name, path in files.items() if name not in held}
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(upload, missing, missing.values()))

    def download(self, folder: str, names: Sequence[str], target: Path) -> None:
        """Download the named files from a folder of the volume into `target`."""

        def download(name: str) -> None:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            content = self.client.files.download(f"{folder}/{name}").contents
            assert content
            with content, (target / name).open("wb") as file:
                shutil.copyfileobj(content, file)

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(download, names))
