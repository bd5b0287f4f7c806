"""The comment lines at the top of a model's or an audit's SQL file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from daylake.errors import DaylakeError
from daylake.tables.declarations import Input


@dataclass(frozen=True)
class Header:
    description: str
    lines: Mapping[str, list[str]]
    """For each word such as `key`, what follows it on each of its lines."""

    def get(self, word: str) -> str | None:
        values = self.lines.get(word, [])
        if len(values) > 1:
            raise DaylakeError(f"its header has two lines `-- {word}:`")
        return values[0] if values else None


def read_header(sql: str, words: Collection[str]) -> Header:
    prose, lines = [], dict[str, list[str]]()
    for line in map(str.strip, sql.splitlines()):
        if line and not line.startswith("--"):
            break
        text = line.lstrip("- \t")
        word, colon, value = text.partition(":")
        word = word.strip().lower()
        if colon and word in words:
            lines.setdefault(word, []).append(value.strip())
        elif colon and (close := get_close_matches(word, words, n=1, cutoff=0.85)):
            raise DaylakeError(f"its header has `-- {word}:`. Did you mean `-- {close[0]}:`?")
        elif text:
            prose.append(text)
    return Header(" ".join(prose), lines)


def split_names(text: str | None) -> tuple[str, ...]:
    return tuple(name for part in (text or "").split(",") if (name := part.strip(' \t"()')))


def read_windows(header: Header) -> dict[str, Input]:
    windows = {}
    for line in header.lines.get("reads", []):
        name, *words = re.sub(r"\s*=\s*", "=", line.lower()).replace(",", " ").split() or [""]
        ends: dict[str, int | None] = {}
        for word in words:
            if found := re.fullmatch(r"(before|after)=([0-9]{1,9}|all)", word):
                ends[found[1]] = None if found[2] == "all" else int(found[2])
            elif word != "month":
                raise DaylakeError(
                    f"`-- reads: {line}` is not of the form `-- reads: TABLE before=N after=N`, "
                    "or `-- reads: TABLE month`"
                )
        if name in windows:
            raise DaylakeError(f"its header has two windows for {name}")
        windows[name] = Input(
            name, ends.get("before", 0), ends.get("after", 0), "month" in words, checked=True
        )
    return windows
