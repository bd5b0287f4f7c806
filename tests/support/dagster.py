"""The project's definitions and instance, and a daemon's work done in this process."""

import dagster as dg

from daylake.orchestration.definitions import load_code_location
from daylake.orchestration.instance import find_dagster_home
from daylake.orchestration.sync import report_to_instance

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(lake, catches_up=True):
    """The instance as `daylake dev` would show it."""
    if catches_up:
        report_to_instance(lake.project)
    return dg.DagsterInstance.from_config(str(find_dagster_home(lake.project)))


def key(name):
    return dg.AssetKey(name.split("."))


def materialize(job, day, *names, instance=None):
    job = load_code_location().resolve_job_def(job)
    return job.execute_in_process(
        QUIET,
        partition_key=day,
        asset_selection=[*map(key, names)] or None,
        raise_on_error=False,
        instance=instance,
    )


class Daemon:
    """Evaluates a sensor or schedule, and executes what it asks for."""

    def __init__(self, lake, catches_up=True):
        self.instance, self.cursors = open_instance(lake, catches_up), {}

    def tick(self, name, definitions=None):
        definitions = definitions or load_code_location()
        if name.endswith("schedule"):
            with dg.build_schedule_context(
                self.instance, repository_def=definitions.get_repository_def()
            ) as context:
                result = definitions.resolve_schedule_def(name).evaluate_tick(context)
        else:
            with dg.build_sensor_context(
                self.instance, self.cursors.get(name), definitions=definitions
            ) as context:
                result = definitions.resolve_sensor_def(name).evaluate_tick(context)
            self.cursors[name] = result.cursor
        ran = []
        for request in result.run_requests:
            job = definitions.resolve_job_def(request.job_name or "reload_definitions")
            success = job.execute_in_process(
                QUIET | request.run_config,
                self.instance,
                asset_selection=request.asset_selection,
                tags=request.tags,
                raise_on_error=False,
            ).success
            days = (value for tag, value in sorted(request.tags.items(), reverse=True) if "range" in tag)
            ran.append((job.name, *days, success))
        return ran or result.skip_message

    def settle(self, *sensors):
        """Tick until none asks for a run, and return all runs."""
        runs = []
        while ran := [run for name in sensors if isinstance(found := self.tick(name), list) for run in found]:
            runs += ran
            assert len(runs) < 30, runs
        return runs

    def latest(self, name):
        """The metadata of the asset's latest materialization."""
        found = self.instance.get_latest_materialization_event(key(name)).asset_materialization
        return {label: value.value for label, value in found.metadata.items()}

    def days(self, name):
        return sorted(self.instance.get_materialized_partitions(key(name)))
