"""Running the wheel's entry point through Dagster Pipes, with a volume to exchange files."""

import hashlib
import io
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_databricks.pipes import (
    PipesUnityCatalogVolumesContextInjector,
    PipesUnityCatalogVolumesMessageReader,
    delete_volume_directory_recursive,
)
from databricks.sdk.errors import NotFound

from daylake.databricks.client import connect, explain
from daylake.databricks.runs import JobRun
from daylake.errors import DaylakeError
from daylake.remote import Waiter
from daylake.settings.services import DatabricksSettings
from daylake.tables import Rows

THREADS = 8


# The stock injector and reader pick a new folder each time, where a run from before a crash would not write.
class _Injector(PipesUnityCatalogVolumesContextInjector):
    @contextmanager
    def inject_context(self, context: Any) -> Iterator[Mapping[str, Any]]:
        path = f"{self.volume_path}/context.json"
        self.files_client.upload(path, io.BytesIO(json.dumps(context).encode()), overwrite=True)
        yield {"path": path}


class _Reader(PipesUnityCatalogVolumesMessageReader):
    @contextmanager
    def get_params(self) -> Iterator[Mapping[str, Any]]:
        self.files_client.create_directory(f"{self.volume_path}/messages")
        yield {"path": f"{self.volume_path}/messages"}


class Workspace:
    def __init__(self, options: DatabricksSettings, root: Path) -> None:
        self.options, self.root, self.client = options, root, connect(options)

    def locate(self, rows: Rows) -> Sequence[str]:
        return [f"inputs/{number}-{Path(file).name}" for number, file in enumerate(rows.files)]

    @contextmanager
    def run(self, task: str, order: Mapping[str, Any], inputs: Sequence[Rows]) -> Iterator[tuple[Any, str]]:
        """Yield the task's result and its folder in the volume, which is removed afterwards."""
        work = hashlib.sha256(json.dumps([task, order, str(self.root)]).encode()).hexdigest()[:24]
        folder, context = f"{self.options.volume}/{work}", dg.OpExecutionContext.get()
        assert self.options.job_id
        try:
            with explain(f"use the volume {self.options.volume}"):
                self._upload(folder, inputs)
                injector = _Injector(client=self.client, volume_path=folder)
                reader = _Reader(client=self.client, volume_path=folder, interval=self.options.poll_seconds)
                extras = {"task": task, "order": order, "folder": folder}
                with dg.open_pipes_session(context, injector, reader, extras) as session:
                    arguments = [
                        part for pair in session.get_bootstrap_cli_arguments().items() for part in pair
                    ]
                    waiter = Waiter(
                        self.root, self.options.timeout_seconds, self.options.poll_seconds, context.log.info
                    )
                    waiter.run(JobRun(self.client, self.options.job_id, work, arguments))
                if not (results := session.get_custom_messages()):
                    raise DaylakeError(
                        f"The Databricks job {self.options.job_id} sent no result. Is it the bundle's job?"
                    )
                yield results[-1], folder
        finally:
            with suppress(OSError):
                delete_volume_directory_recursive(self.client.files, folder)

    def _upload(self, folder: str, inputs: Sequence[Rows]) -> None:
        held: set[str | None] = set()
        with suppress(NotFound):
            held = {
                f"inputs/{found.name}"
                for found in self.client.files.list_directory_contents(f"{folder}/inputs")
            }

        def upload(name: str, path: str) -> None:
            with Path(path).open("rb") as content:
                self.client.files.upload(f"{folder}/{name}", content, overwrite=True)

        files = {
            name: path for rows in inputs for name, path in zip(self.locate(rows), rows.fetch(), strict=True)
        }
        missing = {name: path for name, path in files.items() if name not in held}
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(upload, missing, missing.values()))

    def download(self, folder: str, names: Sequence[str], target: Path) -> None:
        def download(name: str) -> None:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            content = self.client.files.download(f"{folder}/{name}").contents
            assert content
            with content, (target / name).open("wb") as file:
                shutil.copyfileobj(content, file)

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(download, names))
