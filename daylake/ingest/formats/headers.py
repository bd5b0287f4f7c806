"""Matching column headings to the fields that a reader wants, whatever their case or spacing."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

_NUMBER = re.compile(r"[\d.,/ -]*")
_SIGNS = re.compile(r"[$¢-¥฿₠-₿%‰]|[<>≤≥](?==? ?\d)|\+$")
"""The marks that often are all that tells two headings apart."""


@lru_cache(maxsize=10_000)
def normalize(heading: str) -> str:
    """Lower case, without punctuation, spaces or a unit in brackets."""
    text = unicodedata.normalize("NFKC", heading[:200]).casefold()
    return re.sub(r"^\d+[a-z]?\. |(?<=\w)\s*[(\[].*[)\]]|[^\w%]|_", "", text)


def to_snake_case(heading: str) -> str:
    """Return a heading's column name: `Traded On` is `traded_on`, and `Cost (€)` is `cost_euro`."""
    text = unicodedata.normalize("NFKC", heading).strip()
    return _join_words(_SIGNS.sub(lambda sign: f" {_name_sign(sign[0])} ", text))


def _name_sign(sign: str) -> str:
    return unicodedata.name(sign).removesuffix(" SIGN")


def _join_words(text: str) -> str:
    return "_".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower()))


def name_headings(header: Sequence[str], declared: Collection[str]) -> list[str]:
    """Return the headings in snake case. A declared `cost` is `Cost (€)`, if it can be no other column."""
    names, words = [*map(to_snake_case, header)], [*map(_join_words, header)]
    return [
        bare if bare in declared and name not in declared and words.count(bare) == 1 else name
        for name, bare in zip(names, words, strict=True)
    ]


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
