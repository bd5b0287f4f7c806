"""Run the usual benchmarks, or the named ones, on inputs from a fresh seed."""

import importlib
import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

import psutil

from benchmarks.measure import missed

NAMES = [
    "project", "diff", "dbt", "loading", "stocks", "ikyu", "history", "ui", "glue",
    "models", "interfaces", "fanout", "layouts", "shapes",
]  # fmt: skip
"""`scale` and `cluster` take long, and run only when they are named."""

# A checkout would otherwise be compiled anew by each command, as no installed peer is.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
seed = int(os.environ.get("SEED") or random.randrange(10**6))
print(f"SEED={seed}, {os.cpu_count()} cores")
for name in sys.argv[1:] or NAMES:
    module = importlib.import_module(f"benchmarks.{name}")
    print(f"\n{name}: {module.__doc__}", flush=True)
    psutil.cpu_times_percent()
    with tempfile.TemporaryDirectory() as folder:
        try:
            module.run(Path(folder), seed)
        except Exception:
            traceback.print_exc()
            missed.append(f"{name} did not finish")
    if (stolen := getattr(psutil.cpu_times_percent(), "steal", 0)) >= 1:
        print(f"  Other virtual machines took {stolen:.0f}% of the cores' time.")
sys.exit(f"\nMissed: {'; '.join(missed)}" if missed else 0)
