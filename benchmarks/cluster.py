"""Logs and tables in S3, on a standalone Spark master with one and two workers. It needs `.ci/tools`."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psutil

from benchmarks.ikyu import generate
from benchmarks.measure import BIN, OFFLINE, Cost, show, target
from daylake.storage.folders import open_folder
from tests.support.spark import CONFIG, serve_spark
from tests.support.storage import name_s3, serve_s3

EVENTS = [int(count) for count in os.environ.get("EVENTS", "10000000 30000000").split()]
MAX_DAY_EVENTS = 7_000_000
"""The generator holds a day as one Arrow array, of at most 2 GB."""


def read_cpu_seconds() -> float:
    spent = psutil.cpu_times()
    return spent.user + spent.nice + spent.system


@contextmanager
def use_one_core() -> Iterator[None]:
    """For this process, all that it has started, and all that it starts."""

    def pin(cores: set[int]) -> None:
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)

    cores = os.sched_getaffinity(0)
    pin({0})
    try:
        yield
    finally:
        pin(cores)


def time_run(folder: Path, workers: int, logs: str, label: str) -> Cost:
    """The CPU time of all is the machine's, which has the S3 server and Spark's driver on it too."""
    home = folder / uuid4().hex
    with serve_spark(home, workers, pinned=True) as cluster:
        config = CONFIG | {"spark.executor.memory": "3g", "spark.sql.shuffle.partitions": "32"}
        settings = {
            "ENGINE": "spark",
            "STORAGE": f"s3://lake/{home.name}",
            "SPARK__MASTER": cluster.url,
            "SPARK__CONFIG": json.dumps(config),
            "IKYU__LOGS": logs,
            "IKYU__MASKING_KEY": "a key for the benchmark only",
            "IKYU__DATABASE": f"sqlite:///{folder}/site/site.db",
        }
        variables = os.environ | {f"DAYLAKE_{name}": value for name, value in settings.items()}
        started, before, own, peak = time.perf_counter(), read_cpu_seconds(), 0.0, 0
        run = psutil.Popen(
            [BIN / "daylake", "run", "ikyu"],
            cwd=home,
            env=variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        while run.poll() is None:
            with suppress(psutil.Error):
                own, peak = sum(run.cpu_times()[:2]), max(peak, run.memory_info().rss)
            time.sleep(0.1)
        assert run.returncode == 0, run.stderr.read()
        seconds = time.perf_counter() - started
        busy = read_cpu_seconds() - before
    cost = show(label, Cost(seconds, peak / 1e6))
    show("... CPU time of all", Cost(busy))
    show("... of daylake's own process", Cost(own))
    target("daylake's share of the CPU time", own / busy, at_most=0.1)
    target("its peak memory, GB", cost.megabytes / 1000, at_most=0.5)
    return cost


def upload_site(folder: Path, events: int, days: int, seed: int) -> tuple[Path, str]:
    print(f"  {events:,} events, {events // days:,} a day:")
    generate(place := folder / f"{events}-{days}", events, days, seed)
    for path in (place / "site" / "logs").iterdir():
        open_folder(f"s3://lake/{place.name}").take(path, path.name)
    return place, f"s3://lake/{place.name}"


def run(folder: Path, seed: int) -> None:
    with serve_s3(folder / "s3") as url:
        os.environ.update(OFFLINE | name_s3(url), SPARK_LOCAL_IP="127.0.0.1")
        place, logs = upload_site(folder, EVENTS[0], 60, seed)
        two = time_run(place, 2, logs, "two one-core workers")
        one = time_run(place, 1, logs, "one worker, with the other core for the driver and S3")
        target("two workers, times as fast as one", one.seconds / two.seconds, at_least=1.6)
        with use_one_core():
            one = time_run(place, 1, logs, "one worker, which shares its core with them as two do")
        target("two workers, times as fast as that", one.seconds / two.seconds, at_least=1.6)
        for events, days in [(min(EVENTS[0], MAX_DAY_EVENTS), 1), *((more, 60) for more in EVENTS[1:])]:
            place, logs = upload_site(folder, events, days, seed)
            time_run(place, 2, logs, "two one-core workers")
