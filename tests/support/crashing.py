"""`daylake`, killed by SIGKILL just before its Nth change to the file system. Arguments: N, then the command's.

With N = 0 it runs through and prints how many changes it made.
"""

import os
import signal
import sys

from daylake.cli.main import main

count = 0


def watch(event, arguments):
    global count
    if event in ("os.rename", "os.remove", "os.link", "os.mkdir") and not any(
        word in str(arguments[0]) for word in ("/dagster", "/locks")
    ):
        count += 1
        if count == point:
            os.kill(os.getpid(), signal.SIGKILL)


# A fan-out's workers import this module again.
if __name__ == "__main__":
    point = int(sys.argv.pop(1))
    sys.addaudithook(watch)
    try:
        main()
    finally:
        print(f"changes: {count}")
