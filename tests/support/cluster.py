"""A cluster in this process. Tasks and results are pickled, and SQL runs on DuckDB with a cache of its own."""

import pickle
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cloudpickle

from daylake.engines import spark
from daylake.engines.duckdb import open_duckdb
from daylake.engines.tasks import Task
from daylake.errors import DaylakeError
from daylake.storage.folders import is_remote
from daylake.storage.store import Store


def use_cluster(lake):
    """Return the list that gets the number of tasks of each job."""
    jobs = []

    def send(value):
        return pickle.loads(cloudpickle.dumps(value))

    class Cluster:
        writes_to_storage = True

        def __init__(self, options, url):
            self.url = url

        def stage(self, request, folder):
            assert all(is_remote(path) for files in request.inputs.values() for path in files.paths)
            with tempfile.TemporaryDirectory() as root, open_duckdb(500, None) as engine:
                task = Task(Store(Path(root), self.url), Path(root), folder)
                inputs = {name: task.reach(files) for name, files in request.inputs.items()}
                files, results = engine.stage(replace(request, inputs=inputs), f"{root}/staged")
                return task.keep_all(files), results

        def spread(self, work, items, what):
            jobs.append(len(items))
            try:
                return [send(send(work)(send(item))) for item in items]
            except DaylakeError as error:
                raise send(error) from None

    lake.enter_context(mock.patch.object(spark, "SparkEngine", Cluster))
    lake.set(engine="spark")
    return jobs
