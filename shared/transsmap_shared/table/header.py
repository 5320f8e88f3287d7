"""Finding the study's columns in a table's header."""

from collections.abc import Iterable, Mapping

from transsmap_shared.table.sheet import Sheet
from transsmap_shared.text import did_you_mean, fold

_LISTED_NAMES = 12


class Header:
    """Finds a sheet's columns by name, or else under their `other_names`, and gathers what it cannot find."""

    def __init__(self, sheet: Sheet, other_names: Mapping[str, str] = {}) -> None:
        self.sheet, self._other_names = sheet, other_names
        self.problems: list[str] = []
        self.lacks_columns = False
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(sheet.header):
            self._places.setdefault(fold(name), []).append(place)

    def has(self, columns: Iterable[str]) -> bool:
        return all(map(self._at, columns))

    def find(self, wanted: Mapping[str, str], asked_by: str = "") -> dict[str, int]:
        """The places, by the keys of `wanted`, of those of its columns that are there once and can be read."""
        found = {}
        for name, column in wanted.items():
            at = self._at(column)
            if not at:
                self.lacks_columns = True
                self.problems.append(asked_by + self._why_missing(name, wanted))
            elif len(at) > 1:
                twins = " and ".join(f"{self.sheet.header[place]!r} (column {place + 1})" for place in at[:3])
                self.problems.append(f"{asked_by}the header has a duplicate: {twins}. Rename or delete one.")
            elif why := self.sheet.unreadable.get(at[0]):
                self.problems.append(f"{asked_by}the column {titled(name, column)} {why}")
            else:
                found[name] = at[0]
        return found

    def _at(self, column: str) -> list[int]:
        return self._places.get(fold(column)) or self._places.get(fold(self._other_names.get(column, column)), [])

    def _why_missing(self, name: str, wanted: Mapping[str, str]) -> str:
        column, taken = wanted[name], {place for each in wanted.values() for place in self._at(each)}
        free = [each[:100] for place, each in enumerate(self.sheet.header) if each.strip() and place not in taken]
        listed = ", ".join(map(repr, free[:_LISTED_NAMES])) + ", …" * (len(free) > _LISTED_NAMES)
        hint = did_you_mean(column, free) or (f" The unused columns are {listed}." if free else "")
        return f"there is no column {column!r}{f' (for {name!r})' * (column != name)}.{hint}"


def titled(name: str, column: str) -> str:
    """One of the study's columns as a message names it, where the site calls it `column`."""
    return repr(name) if column == name else f"{column!r} ({name})"
