"""The ikyu pipeline's part of the code location."""

import dagster as dg

from daylake.orchestration.assets import define_job
from daylake.orchestration.checks import define_checks
from daylake.orchestration.discovery import define_discovery
from ikyu_etl.assets import define_assets
from ikyu_etl.checks import define_cross_checks
from ikyu_etl.pipeline import Ikyu


def define(ikyu: Ikyu) -> dg.Definitions:
    job = define_job(ikyu, "Turns hotels, bookings, users and access logs into sessions and the DWH.")
    return dg.Definitions(
        assets=define_assets(ikyu),
        asset_checks=[define_checks(ikyu), define_cross_checks(ikyu)],
        jobs=[job] if ikyu.is_sample else [job, define_discovery(ikyu)],
    )
