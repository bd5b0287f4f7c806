"""The ikyu pipeline's declarations."""

from pathlib import Path
from typing import Any

from daylake import Days, Pipeline, Plugin, Setup
from ikyu_etl import sample
from ikyu_etl.checks import declare_checks
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.sources import declare_sources, list_landed


def declare(setup: Setup) -> Pipeline:
    """Return the ikyu pipeline, with the exports that its settings ask for."""
    options = setup.section("ikyu", IkyuSettings)
    exports = []
    if options.warehouse:
        url = options.warehouse.get_secret_value()
        exports.append(
            setup.export_to_database("ikyu.dwh", "warehouse", url, options.warehouse_table, "ikyu.warehouse")
        )
    if (bigquery := options.bigquery).dataset:
        exports.append(setup.export_to_bigquery("ikyu.warehouse_access_log", bigquery, ("ikyu.sessions",)))
        exports.append(setup.export_to_bigquery("ikyu.sessions", bigquery))
        exports += [setup.export_to_bigquery("ikyu.dwh", bigquery)] if bigquery.load_dwh else []
    return Pipeline(
        "ikyu",
        "ikyu_etl",
        "Turns hotels, bookings, users and access logs into sessions and the DWH.",
        setup.is_free and not options.bigquery.dataset,
        models=Path(__file__).with_name("models"),
        variables={
            "gap_micros": options.session_gap_seconds * 1_000_000,
            "hotel_pattern": options.hotel_pattern,
            "host_pattern": options.host_pattern,
        },
        tables=list_landed(options),
        sources=declare_sources(setup, options),
        days=Days(options, sample.DAYS if setup.is_sample else None),
        exports=exports,
        checks=declare_checks(setup.settings.memory_mb),
        result="ikyu.dwh",
        watched=(LANDED_EVENTS if options.log_folder else LANDED_BOOKINGS).name,
    )


def has_source(settings: Any) -> bool:
    """Return whether the settings give the pipeline a source."""
    return bool(settings.ikyu.database)


PLUGIN = Plugin("ikyu", IkyuSettings, has_source, declare, position=20)
