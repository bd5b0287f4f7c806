"""Everything that imports Dagster. Its private parts are used only in `compat` and `event_log`."""
