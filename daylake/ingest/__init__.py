"""Bringing outside data into landed tables."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.ingest.database_feed import DatabaseReader
    from daylake.ingest.driver import Driver
    from daylake.ingest.erasure_list import ErasureList
    from daylake.ingest.formats.contract import Batch, Input, Reject
    from daylake.ingest.formats.layout import Spelling
    from daylake.ingest.formats.sheets import Sheet
    from daylake.ingest.hive.converter import Conversion
    from daylake.ingest.hive.table import HiveTable
    from daylake.ingest.listing import SourceFile
    from daylake.ingest.logs.source import LogSource
    from daylake.ingest.parts import Parsed
    from daylake.ingest.sources import Landing, Request
    from daylake.ingest.texts import Texts
    from daylake.ingest.tracker import Tracker
else:
    __getattr__ = export_lazily(__name__)
