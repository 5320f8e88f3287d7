"""Finding the study's columns in a table's header."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from transsmap_shared.text import did_you_mean, fold

_LISTED_NAMES = 12


@lru_cache(maxsize=32)
def _places(header: tuple[str, ...]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(fold(name), []).append(place)
    return places


def find_columns(header: tuple[str, ...], wanted: Mapping[str, Sequence[str]]) -> tuple[dict[str, int], list[str]]:
    """The place of each column, under the first of its spellings that the header has, and the problems."""
    places, found, problems = _places(header), {}, []
    for name, spellings in wanted.items():
        for spelling in spellings:
            if at := places.get(fold(spelling)):
                break
        if not at:
            problems.append(_why_missing(name, spellings[0], header, wanted))
        elif len(at) > 1:
            twins = " and ".join(f"{header[place]!r} (column {place + 1})" for place in at[:3])
            problems.append(f"the header has a duplicate: {twins}. Rename or delete one.")
        else:
            found[name] = at[0]
    return found, problems


def _why_missing(name: str, local: str, header: Sequence[str], wanted: Mapping[str, Sequence[str]]) -> str:
    taken = {fold(spelling) for spellings in wanted.values() for spelling in spellings}
    free = [each[:100] for each in header if each.strip() and fold(each) not in taken]
    listed = ", ".join(map(repr, free[:_LISTED_NAMES])) + ", …" * (len(free) > _LISTED_NAMES)
    hint = did_you_mean(local, free) or (f" The unused columns are {listed}." if free else "")
    return f"there is no column {local!r}{f' (for {name!r})' * (local != name)}.{hint}"
