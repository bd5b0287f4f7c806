"""Makes the daemon look at backfills every 2 s. Its own pace, 30 s for each wave, has no setting."""

import sys

if "dagster._daemon" in sys.orig_argv:
    from dagster._daemon import controller

    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 2
