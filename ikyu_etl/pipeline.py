"""The ikyu pipeline, as daylake finds it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.daily import DailyPipeline, describe_rows
from daylake.exports import Destination, export
from daylake.planner import Calendar, Ledgers
from daylake.sources import Source
from daylake.sql import Parameters
from daylake.tables import Rows, Table
from ikyu_etl import sample
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS, REJECTED
from ikyu_etl.settings import IkyuSettings, Queries
from ikyu_etl.tables import ACCESS_LOG, BOOKINGS, BUILT, DWH, HOTELS, SESSIONS, USERS, WAREHOUSE_ACCESS_LOG

if TYPE_CHECKING:
    import dagster as dg

    from daylake.bigquery.tables import BigQueryTable


class Ikyu(DailyPipeline):
    name = "ikyu"
    section = IkyuSettings
    position = 20
    job = "ikyu_etl"
    built = BUILT
    result = DWH
    rejected = REJECTED
    sample_days = sample.DAYS

    @property
    def options(self) -> IkyuSettings:
        return self.project.section(self.name, IkyuSettings)

    @property
    def is_sample(self) -> bool:
        return not self.options.database

    @property
    def is_embedded(self) -> bool:
        return super().is_embedded and not self.options.bigquery.dataset

    @property
    def source_options(self) -> IkyuSettings:
        """The sample has its own schema and key."""
        own = {"queries": Queries(), "masking_key": None}
        return self.options.model_copy(update=own) if self.is_sample else self.options

    @property
    def watched(self) -> Table:
        return LANDED_EVENTS if self.options.log_folder else LANDED_BOOKINGS

    def erase(self, user_id: str) -> list[str]:
        from ikyu_etl.erasing import erase

        return erase(self, user_id)

    def keep_up(self) -> str:
        from ikyu_etl.logs.checksums import ChecksumFiles

        ChecksumFiles(self.store).remove_unused(self.settings.keep_days * 24)
        return super().keep_up()

    def open_sources(self) -> Sequence[Source]:
        from ikyu_etl.sources import open_sources

        return open_sources(self.store, self.settings, self.source_options, self.is_sample)

    def parameters(self, calendar: Calendar) -> Parameters:
        return {
            "first_day": calendar.partitions.first,
            "gap_micros": self.options.session_gap_seconds * 1_000_000,
            "hotel_pattern": self.options.hotel_pattern,
        }

    def destinations(self, table: Table) -> list[Destination]:
        found, options = super().destinations(table), self.options
        if options.warehouse and table is DWH:
            from daylake.warehouse import SqlWarehouse

            name = options.warehouse_table + ("_sample" if self.is_sample else "")
            url = options.warehouse.get_secret_value()
            found.append(SqlWarehouse(url, "ikyu.warehouse", name, DWH, self.settings.memory_mb))
        in_bigquery = (WAREHOUSE_ACCESS_LOG, SESSIONS, DWH if options.bigquery.load_dwh else None)
        return (
            [*found, self._open_bigquery(table)]
            if options.bigquery.dataset and table in in_bigquery
            else found
        )

    def _open_bigquery(self, table: Table) -> "BigQueryTable":
        from daylake.bigquery.jobs import Dataset
        from daylake.bigquery.tables import BigQueryTable

        name = table.name.partition(".")[2] + ("_sample" if self.is_sample else "")
        return BigQueryTable(Dataset(self.options.bigquery, self.root), name, table, self.settings.memory_mb)

    def compute_elsewhere(
        self, table: Table, sql: str, inputs: Mapping[str, Rows], scratch: Path
    ) -> Rows | None:
        if table is not SESSIONS or not self.options.bigquery.dataset:
            return None
        events, copy = inputs[WAREHOUSE_ACCESS_LOG.name], self._open_bigquery(WAREHOUSE_ACCESS_LOG)
        export(self.store, WAREHOUSE_ACCESS_LOG, copy)
        return copy.compute(
            sql, events.days or (), SESSIONS, scratch / "computed.parquet", repr(events.files)
        )

    def definitions(self) -> "dg.Definitions":
        from ikyu_etl.definitions import define

        return define(self)

    def account(self, ledgers: Ledgers, rejected: int) -> Sequence[str]:
        loaded = (HOTELS, BOOKINGS, USERS, ACCESS_LOG)
        published = sum(ledgers[table].rows for table in loaded)
        landed = sum(ledgers[table.inputs[0].table].rows for table in loaded)
        copies: dict[str, list[int]] = {}
        for _, log, lines in ledgers[LANDED_EVENTS].notes.get("files", {}).values():
            copies.setdefault(log, []).append(lines)
        duplicates = sum(sum(lines) - max(lines) for lines in copies.values())
        return [describe_rows(published, landed - published, rejected, duplicates)]
