"""Everything that imports Dagster.

Dagster's private parts are used only in `compat`, `event_log` and `history`.
"""
