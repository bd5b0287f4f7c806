"""The ikyu pipeline's part of the code location."""

import dagster as dg

from daylake.orchestration.assets import define_plain_assets
from daylake.orchestration.checks import define_checks
from daylake.orchestration.definitions import define_daily
from ikyu_etl.checks import define_cross_checks
from ikyu_etl.pipeline import Ikyu

DESCRIPTION = "Turns hotels, bookings, users and access logs into sessions and the DWH."


def define(ikyu: Ikyu) -> dg.Definitions:
    return define_daily(
        ikyu, DESCRIPTION, define_plain_assets(ikyu), [define_checks(ikyu), define_cross_checks(ikyu)]
    )
