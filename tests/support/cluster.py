"""A cluster in this process. Tasks and results are pickled, and SQL runs on DuckDB with a cache of its own."""

import pickle
from unittest import mock

import cloudpickle

from daylake.engines import spark
from daylake.errors import DaylakeError
from daylake.storage.folders import is_remote


def use_cluster(lake):
    """Return the list that gets the number of tasks of each job."""
    jobs = []

    def send(value):
        return pickle.loads(cloudpickle.dumps(value))

    class Cluster(spark.SparkEngine):
        def stage_all(self, work):
            inputs = [files for request, _ in work for files in request.inputs.values()]
            assert all(is_remote(path) for files in inputs for path in files.paths)
            staged = super().stage_all(work)
            del jobs[len(jobs) - bool(work) :]
            return staged

        def spread(self, work, items, what):
            jobs.append(len(items))
            try:
                return [send(send(work)(send(item))) for item in items]
            except DaylakeError as error:
                raise send(error) from None

    lake.enter_context(mock.patch.object(spark, "SparkEngine", Cluster))
    lake.set(engine="spark")
    return jobs
