"""A chain of daily assets that do nothing: what stock Dagster's bookkeeping alone costs."""

import os

import dagster as dg

DAYS = dg.DailyPartitionsDefinition(start_date=os.environ["FIRST_DAY"])


def define(number: int) -> dg.AssetsDefinition:
    @dg.asset(
        name=f"step_{number}",
        deps=[f"step_{number - 1}"] if number else [],
        partitions_def=DAYS,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def empty() -> None:
        pass

    return empty


defs = dg.Definitions([define(n) for n in range(int(os.environ["ASSETS"]))], executor=dg.in_process_executor)
