"""The glue between daylake and Dagster."""

import warnings

# Single-run backfills are still marked beta, and so is an argument that Dagster passes to its own sensors.
# The notices are for us, who pin Dagster, and not for users.
warnings.filterwarnings("ignore", message="Parameter `(backfill_policy|owners)`")
