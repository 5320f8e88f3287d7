"""Everything that is wrong with a table, gathered so that one run lists it all."""

from collections.abc import Iterable
from dataclasses import dataclass

from transsmap_shared.errors import TableError

LISTED_ROWS = 5
LISTED_KINDS = 10


@dataclass
class _Alike:
    message: str
    rows: list[int]
    count: int = 0

    def __str__(self) -> str:
        if self.count == 1:
            return f"row {self.rows[0]}: {self.message}"
        more = self.count - len(self.rows)
        others = ", ".join(map(str, self.rows[1:])) + f" and {more:,} more" * (more > 0)
        return f"row {self.rows[0]}: {self.message} Likewise row{'s' * (self.count > 2)} {others}."


class Problems:
    """Bad cells of one kind in one column make one line, so memory and the message stay small."""

    def __init__(self, table: str, general: Iterable[str] = ()) -> None:
        self._table = table
        self._general = list(general)
        self._kinds: dict[str, dict[str, _Alike]] = {}

    def __bool__(self) -> bool:
        return bool(self._general or self._kinds)

    def add(self, *messages: str) -> None:
        self._general += messages

    def add_row(self, row: int, message: str, *, column: str = "", kind: str | None = None) -> None:
        kinds, kind = self._kinds.setdefault(column, {}), kind or message
        if kind not in kinds and len(kinds) >= LISTED_KINDS:
            kind = ""
        alike = kinds.setdefault(kind, _Alike(message, []))
        alike.count += 1
        if len(alike.rows) < LISTED_ROWS:
            alike.rows.append(row)

    def error(self, advice: str = "") -> TableError:
        kinds = sorted((each for kinds in self._kinds.values() for each in kinds.values()), key=lambda k: k.rows)
        lines = [f"{self._table}: {each}" for each in self._general] + [f"{self._table}, {each}" for each in kinds]
        return TableError("\n".join([*lines, *filter(None, [advice])]))
