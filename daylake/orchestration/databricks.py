"""Dagster Pipes for a task on Databricks, through a volume."""

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg


def run_task(
    context: dg.OpExecutionContext,
    client: Any,
    folder: str,
    extras: Mapping[str, Any],
    poll_seconds: float,
    run: Callable[[list[str]], object],
) -> Sequence[Any]:
    """Call `run` with the arguments that connect the task, and return the task's messages."""
    # Importing this imports PySpark.
    from dagster_databricks import pipes

    # The stock injector and reader pick a new folder each time, unknown to a run from before a crash.
    class Injector(pipes.PipesUnityCatalogVolumesContextInjector):
        @contextmanager
        def inject_context(self, context: Any) -> Iterator[Mapping[str, Any]]:
            path = f"{folder}/context.json"
            self.files_client.upload(path, io.BytesIO(json.dumps(context).encode()), overwrite=True)
            yield {"path": path}

    class Reader(pipes.PipesUnityCatalogVolumesMessageReader):
        @contextmanager
        def get_params(self) -> Iterator[Mapping[str, Any]]:
            self.files_client.create_directory(f"{folder}/messages")
            yield {"path": f"{folder}/messages"}

    injector = Injector(client=client, volume_path=folder)
    reader = Reader(client=client, volume_path=folder, interval=poll_seconds)
    with dg.open_pipes_session(context, injector, reader, extras) as session:
        run([part for pair in session.get_bootstrap_cli_arguments().items() for part in pair])
    return session.get_custom_messages()
