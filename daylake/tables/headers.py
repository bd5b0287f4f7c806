"""The comments at the top of a model's or an audit's SQL file."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from daylake.errors import DaylakeError
from daylake.tables.declarations import Input
from daylake.tables.sql import TOKEN

MARKS = (
    "not null",
    "not personal",
    "coarsened",
    "daily totals",
    "daily count",
    "daily chart",
    "files by",
    "unity views",
)
MODEL_WORDS = ("key", "reads", "day", "check", "references", "kind", *MARKS)
"""The lines that a model's header can have."""
_MEANT_FOR = {
    "key": ("keys", "unique key", "unique keys", "primary key", "primary keys", "unique", "pk"),
    "day": ("partition by", "partitioned by", "time column", "date column", "day column", "event time"),
    "reads": ("lookback",),
    "references": ("foreign key", "relationships"),
    "": ("materialized", "materialised", "materialization", "incremental strategy"),
}
"""Words from other tools, under the word that daylake has for them, if any."""
_FOR_AUDITS = ("audit", "audits")
"""The words with which other tools declare audits in a model's header."""
_NAMES = r'(?!\d)[\w."]+(\s*,\s*[\w."]+)*'
_VALUES = {
    "reads": r"\w+\.\w+([\s,]+(\w+\s*=\s*\w+|month|backlog|unchecked))+",
    "scope": "batch|table",
    "severity": "error|warn|warning",
    "kind": "view|table",
    "table": r"\w+\.\w+",
    "references": r"\w+\s+\w+\.\w+\.\w+",
    "key": rf"\(?{_NAMES}\)?",
    "day": r'"?(day|date|none|\w+_\w+)"?',
}
"""What follows each word where it cannot be mistaken for prose."""


@dataclass(frozen=True)
class Header:
    """The comments at the top of a SQL file: a description, and lines such as `-- key: id`."""

    description: str
    lines: Mapping[str, list[str]]
    """For each word such as `key`, what follows it on each of its lines."""

    def get(self, word: str) -> str | None:
        """Return what follows the word, or None if no line has it. Raise if several lines do."""
        values = self.lines.get(word, [])
        if len(values) > 1:
            raise DaylakeError(f"its header has two lines `-- {word}:`")
        return values[0] if values else None


def read_header(sql: str, words: Collection[str]) -> Header:
    """Read the comments before the SQL. Refuse a line that is meant for the header but would not count."""
    prose, lines = [], dict[str, list[str]]()
    for text, is_late in _list_lines(sql):
        word, colon, value = (part.strip() for part in text.partition(":"))
        word = word.lower()
        meant = _find_meant(word, words) if colon else None
        if is_late:
            if meant is not None and re.fullmatch(f"{_VALUES.get(meant, '.*')}|{_NAMES}", value, re.I):
                raise DaylakeError(f"`-- {text}` stands after the start of its SQL; move it to the top")
        elif colon and word in words:
            lines.setdefault(word, []).append(value)
        elif meant is not None:
            known = ", ".join(f"`-- {one}:`" for one in words)
            hint = f"Did you mean `-- {meant}:`?" if meant else f"The lines that it can have are {known}."
            raise DaylakeError(f"its header has `-- {word}:`. {hint}")
        elif colon and "key" in words and _find_close(word, _FOR_AUDITS):
            raise DaylakeError(
                f"its header has `-- {word}:`, which checks nothing. "
                "Write `-- check: EXPRESSION`, or a query for bad rows in the schema's folder `audits`."
            )
        elif mended := _add_colon(text, words):
            raise DaylakeError(f"its header has `-- {text}`. Did you mean `-- {mended}`?")
        else:
            prose.append(text)
    return Header(" ".join(prose), lines)


def _list_lines(sql: str) -> Iterator[tuple[str, bool]]:
    """Yield each line of each comment without its marks, and whether the SQL began before it."""
    is_late = False
    for token in TOKEN.finditer(sql.removeprefix("\ufeff")):
        comment = token["comment"] or ""
        is_late = is_late or not comment
        for line in (comment[2:-2] if comment.startswith("/*") else comment).splitlines():
            if text := line.lstrip("-* \t").rstrip("* \t"):
                yield text, is_late


def _find_meant(word: str, words: Collection[str]) -> str | None:
    """Return the word that was meant, which is empty if daylake has none like it. None means prose."""
    for meant, others in _MEANT_FOR.items():
        if re.sub(r"[\s_-]+", " ", word) in others:
            return meant if meant in words else ""
    return _find_close(word, words)


def _find_close(word: str, words: Collection[str]) -> str | None:
    """Return the one of `words` that `word` equals or is a typing mistake for, if there is one."""
    swapped = [one for one in words if sorted(one) == sorted(word)]
    return next(iter(swapped or get_close_matches(word, words, n=1, cutoff=0.85)), None)


def _add_colon(text: str, words: Collection[str]) -> str | None:
    """Return the corrected line if the text is a header line that lacks only its colon.

    Letter case counts, so `Key figures` is prose, and `key id` is not.
    """
    for word in _VALUES.keys() & words:
        if found := re.fullmatch(rf"{word}[\s=]+({_VALUES[word]})(?<!\.)", text):
            return f"{word}: {found[1]}"
    return None


def read_is_view(header: Header) -> bool:
    """Return whether a model is a view. Refuse the lines of a view that only a table can honour."""
    if (kind := header.get("kind")) is None or kind.lower() == "table":
        return False
    if kind.lower() != "view":
        raise DaylakeError(f"its header has `-- kind: {kind}`, but a model's kind is table or view")
    if unmet := sorted(header.lines.keys() - {"kind", "day"}):
        raise DaylakeError(
            f"a view is never built, so it cannot have `-- {unmet[0]}:`; "
            "move the line to a model that reads it, or remove `-- kind: view`"
        )
    return True


def may_be_view(file: Path) -> bool:
    """Return whether a model's file calls it a view, whatever its encoding and even if it is broken."""
    text = file.read_bytes().replace(b"\0", b"") if file.is_file() else b""
    return bool(re.search(rb"(?i)[-*\s]kind\s*:\s*(view\b|\$)", text))


def find_line(sql: str, word: str, value: str) -> int:
    """Return the number of the header's line that has this word and value."""
    found = re.search(rf"(?i:{word})\s*:[^\S\n]*{re.escape(value)}[\s*/]*?($|\*/)", sql, re.MULTILINE)
    return sql.count("\n", 0, found.start() if found else 0) + 1


def split_names(text: str | None) -> tuple[str, ...]:
    """Return the names in a comma-separated list, without their quotes or brackets."""
    return tuple(name for part in (text or "").split(",") if (name := part.strip(' \t"()')))


def read_windows(header: Header) -> dict[str, Input]:
    """Return the declared windows by table. Each is to be checked, unless its line says `unchecked`."""
    windows = {}
    for line in header.lines.get("reads", []):
        name, *words = re.sub(r"\s*=\s*", "=", line.lower()).replace(",", " ").split() or [""]
        ends: dict[str, int | None] = {}
        for word in words:
            if found := re.fullmatch(r"(before|after)=([0-9]{1,9}|all)", word):
                ends[found[1]] = None if found[2] == "all" else int(found[2])
            elif word not in ("month", "backlog", "unchecked"):
                raise DaylakeError(
                    f"`-- reads: {line}` is not of the form `-- reads: TABLE before=N after=N`, "
                    "or `-- reads: TABLE month`"
                )
        if name in windows:
            raise DaylakeError(f"its header has two windows for {name}")
        windows[name] = Input(
            name,
            ends.get("before", 0),
            ends.get("after", 0),
            "month" in words,
            "backlog" in words,
            checked="unchecked" not in words,
        )
    return windows
