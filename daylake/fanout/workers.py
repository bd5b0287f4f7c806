"""Running ids on a pool of processes, so that one that hangs or crashes can be ended alone."""

import multiprocessing
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from queue import SimpleQueue

import cloudpickle
import pebble

from daylake.engines.pool import end_with_parent
from daylake.fanout import values
from daylake.fanout.declaration import FanOut, Item, Step
from daylake.fanout.store import Entry, FanOutStore

RETRY_SECONDS = 0.5
"""The wait before an id's second attempt. It doubles for each further one."""


@dataclass(frozen=True)
class Fault:
    """Why an attempt at an id failed, with the traceback if there is one."""

    cause: str
    trace: str = ""


@dataclass(frozen=True)
class _Worker:
    store: FanOutStore
    steps: Sequence[Step]
    output: Path


_worker: _Worker | Fault


def _start(parent: int, path: Path, code: str, steps: bytes, output: Path) -> None:
    global _worker
    end_with_parent(parent)
    try:
        functions = cloudpickle.loads(steps)
        _worker = _Worker(FanOutStore(path, code, len(functions)), functions, output)
    except Exception as error:
        _worker = Fault(f"the steps could not be loaded in a worker: {error!r}", traceback.format_exc())


def _work(key: str, stop: int) -> Fault | None:
    """Do the id's steps that are not done, up to `stop`. Each is recorded as it finishes."""
    if isinstance(_worker, Fault):
        return _worker
    store = _worker.store
    try:
        for entry in store.read_entries("key", [key]):
            stored = store.read_value(key, entry.done - 1)
            for step in range(entry.done, stop):
                item = Item(entry.day, entry.id, values.load(stored), _worker.output / str(entry.day))
                stored = values.dump(_worker.steps[step](item))
                store.record_step(entry, step, stored)
    except (Exception, SystemExit) as error:
        return Fault(f"{type(error).__name__}: {error}", traceback.format_exc())
    return None


def _pack(steps: Sequence[Step]) -> bytes:
    # Dagster loads a user's file from a path that a new process would not search.
    for name in {step.__module__ for step in steps} & sys.modules.keys() - {"__main__"}:
        if not PathFinder.find_spec(name.partition(".")[0]):
            cloudpickle.register_pickle_by_value(sys.modules[name])
    packed: bytes = cloudpickle.dumps(steps)
    return packed


def run_ids(
    fan: FanOut, store: FanOutStore, entries: Sequence[Entry], stop: int
) -> Iterator[tuple[Entry, Fault | None]]:
    """Run the ids' steps up to `stop`, and yield each id as it succeeds or uses up its attempts."""
    if not entries:
        return
    workers = min(fan.workers, len(entries))
    arguments = [os.getpid(), store.path, store.code, _pack(fan.steps), fan.home / fan.name]
    # Forking is unsafe here: the engines and gRPC have threads running.
    pool = pebble.ProcessPool(
        workers, initializer=_start, initargs=arguments, context=multiprocessing.get_context("spawn")
    )
    due = deque((entry, 1, 0.0) for entry in entries)
    running: dict[Future[Fault | None], tuple[Entry, int]] = {}
    finished: SimpleQueue[Future[Fault | None]] = SimpleQueue()
    try:
        while due or running:
            while due and len(running) < 64 * workers:
                entry, attempt, not_before = due.popleft()
                time.sleep(max(0, not_before - time.monotonic()))
                future: Future[Fault | None] = pool.schedule(
                    _work, [entry.key, stop], timeout=fan.timeout_seconds
                )
                running[future] = (entry, attempt)
                future.add_done_callback(finished.put)
            future = finished.get()
            (entry, attempt), fault = running.pop(future), _find_fault(future, fan)
            if fault and attempt < fan.attempts:
                due.append((entry, attempt + 1, time.monotonic() + RETRY_SECONDS * 2 ** (attempt - 1)))
            else:
                yield entry, fault
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()


def _find_fault(future: Future[Fault | None], fan: FanOut) -> Fault | None:
    try:
        return future.result()
    except TimeoutError:
        return Fault(f"it took longer than {fan.timeout_seconds:g} s")
    except pebble.ProcessExpired as error:
        return Fault(f"its worker process died with exit code {error.exitcode}")
