"""Run a command, and write its seconds and peak memory to a file. Arguments: the file, then the command.

A process starts with its parent's peak memory, so the parent must be this small one.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

started = time.perf_counter()
code = subprocess.call(sys.argv[2:])
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
Path(sys.argv[1]).write_text(f"{seconds} {peak / (1e6 if sys.platform == 'darwin' else 1e3)}")
sys.exit(code)
