"""How often Dagster's daemon looks at backfills."""

import sys

BACKFILL_SECONDS = 3


def quicken_backfills() -> None:
    """Dagster's own pace has no setting. It is 30 s before each wave of runs, and 30 s more to finish."""
    if controller := sys.modules.get("dagster._daemon.controller"):
        vars(controller)["DEFAULT_DAEMON_INTERVAL_SECONDS"] = BACKFILL_SECONDS
