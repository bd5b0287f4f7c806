"""Matching column headings to the fields that a reader wants, whatever their case or spacing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

_NUMBER = re.compile(r"[\d.,/ -]*")
_SIGNS = re.compile(r"[$¢-¥฿₠-₿%‰]|[<>≤≥](?==? ?\d)|\+$")
"""The marks that often are all that tells two headings apart."""


def to_snake_case(heading: str) -> str:
    """Return a heading's words as a name: `Traded On` is `traded_on`."""
    return "_".join(re.findall(r"\w+", unicodedata.normalize("NFKC", heading).lower()))


def name_with_signs(heading: str) -> str:
    """Return a name that also has the heading's signs: `Cost (€)` is `cost_euro`."""
    text = unicodedata.normalize("NFKC", heading).strip()
    return to_snake_case(
        _SIGNS.sub(lambda sign: f" {unicodedata.name(sign[0]).removesuffix(' SIGN')} ", text)
    )


def name_headings(header: Sequence[str], declared: Collection[str]) -> list[str]:
    """Return the headings in snake case. A name has signs only if it needs them, or is declared with them."""
    signed, words = [*map(name_with_signs, header)], [*map(to_snake_case, header)]
    counts = Counter(words)
    return [
        bare if bare and counts[bare] == 1 and name not in declared else name
        for name, bare in zip(signed, words, strict=True)
    ]


def list_shortened(header: Sequence[str], names: Sequence[str]) -> frozenset[tuple[str, str]]:
    """Return the names that leave out their heading's signs, each with the name that has them."""
    pairs = zip(names, map(name_with_signs, header), map(to_snake_case, header), strict=False)
    return frozenset((name, signed) for name, signed, bare in pairs if name == bare != signed)


class Synonyms:
    """The headings that each wanted field may have."""

    def __init__(self, headings: Mapping[str, Sequence[str]]) -> None:
        """Index the headings. `headings` lists each field's names, the most trusted first."""
        self._meanings: dict[str, tuple[str, int]] = {}
        for field, names in headings.items():
            for rank, name in enumerate(names):
                self._meanings.setdefault(self.normalize(name), (field, rank))

    @staticmethod
    @lru_cache(maxsize=10_000)
    def normalize(heading: str) -> str:
        """Return the heading in lower case, without punctuation, spaces or a unit in brackets."""
        text = unicodedata.normalize("NFKC", heading[:200]).casefold()
        return re.sub(r"^\d+[a-z]?\. |(?<=\w)\s*[(\[].*[)\]]|[^\w%]|_", "", text)

    def find(self, heading: str) -> tuple[str, int] | None:
        """Return the heading's field and its rank among that field's names, or None if it has no field."""
        return None if _NUMBER.fullmatch(heading) else self._meanings.get(self.normalize(heading))

    def match(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return, for each field that the header has, the columns that bear its most trusted name."""
        best: dict[str, tuple[int, list[int]]] = {}
        for at, heading in enumerate(header):
            if meaning := self.find(heading):
                field, rank = meaning
                if field not in best or rank < best[field][0]:
                    best[field] = (rank, [at])
                elif rank == best[field][0]:
                    best[field][1].append(at)
        return {field: columns for field, (_, columns) in best.items()}
