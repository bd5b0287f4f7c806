"""The reports' part of the code location."""

import dagster as dg

from daylake.orchestration.assets import define_partitions
from daylake.orchestration.automation import sensor_status
from daylake.orchestration.fanout.definitions import define as define_fan_out
from daylake.orchestration.metadata import asset_key, describe_columns
from ikyu_etl.reports.listing import INPUTS
from ikyu_etl.reports.pipeline import Reports
from ikyu_etl.reports.tables import HOTEL_DAILY


def define(reports: Reports) -> dg.Definitions:
    deps = [dg.AssetDep(asset_key(source.table)) for source in INPUTS]
    return define_fan_out(
        reports.fan,
        define_partitions(reports.ikyu),
        deps,
        describe_columns(HOTEL_DAILY),
        sensor_status(reports),
    )
