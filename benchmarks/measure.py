"""Timing whole processes, and printing figures beside their targets."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
PEERS = Path(__file__).with_name("peers")
STOPWATCH = Path(__file__).with_name("stopwatch.py")
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
}

missed: list[str] = []


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float = 0
    """The peak resident memory of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s" + (f" {self.megabytes:6.0f} MB" if self.megabytes else "")


def measure(command: Sequence[object], folder: Path, env: Mapping[str, object] | None = None) -> Cost:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DAYLAKE_", "DAGSTER_"))}
    own = {"PYTHONPATH": ROOT, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, **(env or {})}
    environment = inherited | OFFLINE | {name: str(value) for name, value in own.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("r") as figures:
        timed = [sys.executable, "-I", STOPWATCH, figures.name, *map(str, command)]
        process = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{process.stdout[-2000:]}{process.stderr[-2000:]}")
        return Cost(*map(float, figures.read().split()))


def daylake(folder: Path, *arguments: object, **settings: object) -> Cost:
    env = {f"DAYLAKE_{name.upper()}": value for name, value in settings.items()}
    return measure([BIN / "daylake", *arguments], folder, env)


def peer(folder: Path, module: str, *arguments: object) -> Cost:
    return measure([sys.executable, "-m", f"benchmarks.peers.{module}", *arguments], folder)


def median(attempt: Callable[[int], Cost], times: int = 3) -> Cost:
    costs = [attempt(number) for number in range(times)]
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def show(label: str, cost: Cost) -> Cost:
    print(f"  {label:<66}{cost}", flush=True)
    return cost


def target(label: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    met = value >= at_least if at_least is not None else at_most is not None and value <= at_most
    bound = f"at least {at_least:g}" if at_least is not None else f"at most {at_most:g}"
    print(f"  {label:<66}{value:7.2f}   {bound}: {'met' if met else 'MISSED'}", flush=True)
    if not met:
        missed.append(label)
