"""Matching column headings to the fields that a reader wants, whatever their case or spacing."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

_NUMBER = re.compile(r"[\d.,/ -]*")


@lru_cache(maxsize=10_000)
def normalize(heading: str) -> str:
    """Lower case, without punctuation, spaces or a unit in brackets."""
    text = unicodedata.normalize("NFKC", heading[:200]).casefold()
    return re.sub(r"^\d+[a-z]?\. |(?<=\w)\s*[(\[].*[)\]]|[^\w%]|_", "", text)


def to_snake_case(heading: str) -> str:
    """`Traded On` is `traded_on`."""
    return "_".join(re.findall(r"\w+", unicodedata.normalize("NFKC", heading).lower()))


class Synonyms:
    def __init__(self, headings: Mapping[str, Sequence[str]]) -> None:
        """`headings` lists each field's names, the most trusted first."""
        self._meanings: dict[str, tuple[str, int]] = {}
        for field, names in headings.items():
            for rank, name in enumerate(names):
                self._meanings.setdefault(normalize(name), (field, rank))

    def find(self, heading: str) -> tuple[str, int] | None:
        """Its field, and how far down that field's names it stands."""
        return None if _NUMBER.fullmatch(heading) else self._meanings.get(normalize(heading))

    def match(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each field found, the columns that bear its most trusted name."""
        best: dict[str, tuple[int, list[int]]] = {}
        for at, heading in enumerate(header):
            if meaning := self.find(heading):
                field, rank = meaning
                if field not in best or rank < best[field][0]:
                    best[field] = (rank, [at])
                elif rank == best[field][0]:
                    best[field][1].append(at)
        return {field: columns for field, (_, columns) in best.items()}
