"""Bringing outside data into landed tables."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.ingest.database_feed import DatabaseReader
    from daylake.ingest.database_values import write_text
    from daylake.ingest.download import download_all, redact_url
    from daylake.ingest.driver import Driver
    from daylake.ingest.erasure_list import ErasureList
    from daylake.ingest.formats.casts import cast_all
    from daylake.ingest.formats.cells import Cells, Misfit, read_cells
    from daylake.ingest.formats.contract import Batch, Input, Stretch
    from daylake.ingest.formats.dates import choose_order, find_unordered, parse_dates
    from daylake.ingest.formats.headers import Synonyms, name_headings, normalize, to_snake_case
    from daylake.ingest.formats.layout import Layout, Spelling
    from daylake.ingest.formats.numbers import Clues, Mark, choose_marks, normalize_numbers
    from daylake.ingest.formats.pieces import Piece, copy_piece
    from daylake.ingest.formats.streams import MAX_LINE_BYTES, is_plain, open_bytes
    from daylake.ingest.formats.tidying import is_blank
    from daylake.ingest.formats.typed import NO_VALUE, read_folders, read_typed
    from daylake.ingest.formats.values import (
        Converter,
        Values,
        convert_plainly,
        name_arrow_type,
    )
    from daylake.ingest.listing import SourceFile, group_by_size
    from daylake.ingest.logs.source import LogSource
    from daylake.ingest.parts import Parsed, Part
    from daylake.ingest.rejects import Reject, refuse_mostly_bad, require_few_deletions, require_mostly_valid
    from daylake.ingest.sources import Landing, Person, Reader, Rejects, Request, Unwanted, name_some
    from daylake.ingest.state import Scrub
    from daylake.ingest.texts import Texts
    from daylake.ingest.tracker import Change, Tracked, Tracker
else:
    __getattr__ = export_lazily(__name__)
