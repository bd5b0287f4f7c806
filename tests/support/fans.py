"""Steps whose behaviour the files in the current folder decide."""

import os
import time
from pathlib import Path


def _call(step, item):
    with Path("calls").open("a", encoding="utf-8") as calls:
        calls.write(f"{step} {item.id}\n")
    fault = Path("faults", f"{step}-{item.id}") if item.id.isalnum() and len(item.id) < 50 else Path("none")
    kind = fault.read_text() if fault.exists() else None
    if kind == "once":
        fault.unlink()
    if kind == "hang":
        time.sleep(3600)
    if kind == "crash":
        os._exit(7)
    if kind:
        raise ValueError(f"no luck for {item.id}")


def one(item):
    _call("one", item)
    return item.data


def two(item):
    _call("two", item)
    return item.data


def three(item):
    _call("three", item)
    item.path(".txt").write_text(item.id, encoding="utf-8")
    return item.data


def take_calls():
    calls = Path("calls")
    found = sorted(calls.read_text(encoding="utf-8").splitlines()) if calls.exists() else []
    calls.unlink(missing_ok=True)
    return found
