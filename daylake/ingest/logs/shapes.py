"""Telling a log's format from its first lines."""

import io
import re
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.headers import Synonyms
from daylake.ingest.logs.formats import Delimited, Docker, Format, JsonLines, Shape, parse_objects
from daylake.ingest.logs.rules import LogRules
from daylake.ingest.logs.servers import (
    COMBINED,
    ERROR_LINE,
    LOAD_BALANCER,
    Combined,
    read_log_format,
    read_w3c,
)


class ShapeFinder:
    """Tells the shapes of files, by one set of settings."""

    def __init__(self, rules: LogRules) -> None:
        self.synonyms, self.spelling = Synonyms(rules.headings), rules.spelling
        self.format_setting, self.fields_setting = map(rules.spelling.name, ("log_format", "fields"))
        own = rules.log_format
        self.own = read_log_format(own, self.synonyms, self.format_setting) if own else None

    def find(self, path: Path) -> Shape | None:
        """Return the file's shape, or None if it has no lines yet or is an error log."""
        text, encoding = self.spelling.read_head(path, 200_000, strict=False)
        head = list(islice(io.StringIO(text, newline=None), 100))
        lines = [line.strip()[:10_000] for line in head if line.strip()]
        if not lines:
            return None
        comments = list(takewhile(lambda line: line.startswith("#"), head))
        if directive := next((line for line in comments if line.startswith("#Fields:")), None):
            if (form := read_w3c(directive, self.synonyms)) is None:
                raise BadFileError(
                    f"its #Fields line lacks date, time or cs-uri-stem; name others in {self.fields_setting}"
                )
            return Shape(form, encoding, len(comments), has_comments=True)
        if found := self._find_served(lines):
            return Shape(found, encoding)
        return None if re.match(ERROR_LINE, lines[0]) else self._find_table(path)

    def _find_served(self, lines: Sequence[str]) -> Format | None:
        def fits(pattern: str) -> bool:
            return bool(pc.match_substring_regex(pa.array(lines, pa.string()), pattern).true_count)

        if self.own and fits(self.own.pattern):
            return self.own
        if any(line.startswith("{") for line in lines[:5]):
            wrapped = [
                str(one["log"]).strip() for one in parse_objects(lines) if {"log", "stream"} <= one.keys()
            ]
            if wrapped:
                return Docker(self._find_served(wrapped) or Combined())
            return JsonLines(self.synonyms, frozenset(next(parse_objects(lines), ())))
        if fits(LOAD_BALANCER.pattern):
            return LOAD_BALANCER
        return Combined() if fits(COMBINED) or re.match(r"\S+ \S+ \S+ \[\d", lines[0]) else None

    def _find_table(self, path: Path) -> Shape | None:
        def rate(cells: Sequence[str]) -> int:
            return len(found) if len(found := self.synonyms.match(cells)) > 1 else 0

        try:
            layout = self.spelling.find_layout(path, rate)
        except BadFileError as error:
            if "no header row" not in str(error):
                raise
            raise BadFileError(
                "it is not JSON Lines, a server's usual format, or a table with time, visitor_id and path; "
                f"set {self.format_setting} or {self.fields_setting}"
            ) from None
        if layout is None:
            return None
        found = self.synonyms.match(layout.header[: layout.width])
        needs = {"time": "date", "visitor_id": "ip", "path": "request"}
        if missing := [field for field, other in needs.items() if field not in found and other not in found]:
            raise BadFileError(
                f"its header has no {' or '.join(missing)} column; name one in {self.fields_setting}"
            )
        if twice := [field for field, columns in found.items() if len(columns) > 1]:
            raise BadFileError(f"its header has two {twice[0]} columns")
        columns = tuple((field, places[0]) for field, places in found.items())
        return Shape(
            Delimited(layout.delimiter, layout.escape, layout.width, columns),
            layout.encoding,
            layout.header_end,
        )
