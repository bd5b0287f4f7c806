"""The glue between daylake and Dagster. Nothing else in `daylake` imports Dagster."""

import warnings

# Single-run backfills are still marked beta. The notice is for us, who pin Dagster, and not for users.
warnings.filterwarnings("ignore", message="Parameter `backfill_policy`")
