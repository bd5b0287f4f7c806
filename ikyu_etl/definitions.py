"""The ikyu pipeline's declarations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daylake import Days, Export, Pipeline, Plugin, Setup, Table
from daylake.project import export_to_database
from daylake.tables import Parameters, TableFiles
from daylake.transform import LakeState, Status, run_export
from ikyu_etl import sample
from ikyu_etl.checks import declare_checks
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.sources import declare_sources, find_person, list_landed, tidy
from ikyu_etl.tables import (
    BOOKINGS,
    BUILT,
    DAILY,
    DWH,
    SESSIONS,
    WAREHOUSE_ACCESS_LOG,
)

if TYPE_CHECKING:
    from daylake.services import BigQueryTable


def declare(setup: Setup) -> Pipeline:
    options = setup.section("ikyu", IkyuSettings)
    parameters: Parameters = {
        "gap_micros": options.session_gap_seconds * 1_000_000,
        "hotel_pattern": options.hotel_pattern,
        "host_pattern": options.host_pattern,
    }
    in_bigquery = (
        {SESSIONS: partial(_compute_in_bigquery, setup, options)} if options.bigquery.dataset else {}
    )
    landed = list_landed(options)
    built = [replace(one, columns=landed[1].columns) if one is BOOKINGS else one for one in BUILT]
    return Pipeline(
        "ikyu",
        "ikyu_etl",
        "Turns hotels, bookings, users and access logs into sessions and the DWH.",
        setup.is_free and not options.bigquery.dataset,
        tables=[
            *landed,
            *(replace(one, parameters=parameters, compute=in_bigquery.get(one)) for one in built),
        ],
        sources=declare_sources(setup, options),
        days=Days(options, sample.DAYS if setup.is_sample else None),
        exports=_declare_exports(setup, options),
        checks=declare_checks(setup.settings.memory_mb),
        result=DWH.name,
        watched=(LANDED_EVENTS if options.log_folder else LANDED_BOOKINGS).name,
        report=_report,
        illustrate=partial(_illustrate, setup.settings.memory_mb),
        find_person=partial(find_person, setup, options),
        tidy=partial(tidy, setup),
    )


def _declare_exports(setup: Setup, options: IkyuSettings) -> Sequence[Export]:
    exports = []
    if options.warehouse:
        url = options.warehouse.get_secret_value()
        exports.append(
            export_to_database(setup, DWH.name, "warehouse", url, options.warehouse_table, "ikyu.warehouse")
        )
    if options.bigquery.dataset:
        tables = [WAREHOUSE_ACCESS_LOG, SESSIONS, *([DWH] if options.bigquery.load_dwh else [])]
        exports += [_export_to_bigquery(setup, options, table) for table in tables]
    return exports


def _export_to_bigquery(setup: Setup, options: IkyuSettings, table: Table) -> Export:
    target = f"{options.bigquery.dataset}.{_name_in_bigquery(setup, table)}"
    return Export(table.name, "bigquery", target, partial(_open_bigquery, setup, options))


def _name_in_bigquery(setup: Setup, table: Table) -> str:
    return table.name.partition(".")[2] + ("_sample" if setup.is_sample else "")


def _open_bigquery(setup: Setup, options: IkyuSettings, table: Table) -> "BigQueryTable":
    from daylake.services import BigQueryTable, Dataset

    dataset = Dataset(options.bigquery, setup.store)
    return BigQueryTable(dataset, _name_in_bigquery(setup, table), table, setup.settings.memory_mb)


def _compute_in_bigquery(
    setup: Setup, options: IkyuSettings, sql: str, inputs: Mapping[str, TableFiles], path: Path
) -> TableFiles:
    """The sessions, from the log's copy there."""
    run_export(setup.store, _export_to_bigquery(setup, options, WAREHOUSE_ACCESS_LOG), WAREHOUSE_ACCESS_LOG)
    events, copy = inputs[WAREHOUSE_ACCESS_LOG.name], _open_bigquery(setup, options, WAREHOUSE_ACCESS_LOG)
    return copy.compute(sql, events.days or (), SESSIONS, path, repr(events.paths))


def _report(state: LakeState) -> Status:
    from ikyu_etl.summary import account_for_rows, describe_requests

    return Status(remarks=[account_for_rows(state), *describe_requests(state)])


def _illustrate(memory_mb: int, state: LakeState, table: str) -> dict[str, Any]:
    from ikyu_etl.summary import draw_days

    return draw_days(state, memory_mb) if table == DAILY.name else {}


def has_source(settings: Any) -> bool:
    return bool(settings.ikyu.database)


PLUGIN = Plugin("ikyu", IkyuSettings, has_source, declare, position=20)
