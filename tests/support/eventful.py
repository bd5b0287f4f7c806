"""Assets that make every kind of event. As a program, it materializes them in `DAGSTER_HOME`."""

import sys
import warnings

import dagster as dg

from daylake.orchestration.location import range_tags

warnings.simplefilter("ignore", dg.BetaWarning)

DAYS = {
    "partitions_def": dg.DailyPartitionsDefinition("2020-01-01"),
    "backfill_policy": dg.BackfillPolicy.single_run(),
}


@dg.asset(**DAYS, code_version="1", check_specs=[dg.AssetCheckSpec("sound", asset="first")])
def first(context):
    context.log.info("working")
    context.log_event(dg.AssetObservation("first", metadata={"seen": 1}))
    checks = [dg.AssetCheckResult(passed=True)]
    return dg.MaterializeResult(metadata={"rows": 3}, data_version=dg.DataVersion("a"), check_results=checks)


@dg.asset(**DAYS, code_version="1", deps=[first])
def second(context) -> None:
    if context.run.tags["outcome"] == "failure":
        raise dg.Failure("broken")


def materialize(instance, first_day, last_day, outcome, run_id=None):
    job = dg.Definitions([first, second]).resolve_implicit_global_asset_job_def()
    tags = range_tags(first_day, last_day) | {"outcome": outcome}
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return job.execute_in_process(quiet, instance, tags=tags, raise_on_error=False, run_id=run_id)


if __name__ == "__main__":
    materialize(dg.DagsterInstance.get(), *sys.argv[1:])
