"""Tables that are not one header and then a row for each observation. A totals row would be one more person."""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from transsmap_shared.arrays import Floats
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.sheet import Cells, Chunk, Sheet

MAX_HEADER_ROWS = 3
LAST_ROWS = 5
SEPARATE_ROWS = (
    "A person's fields seem to lie on separate rows, as in a REDCap export with repeating instruments. "
    "Merge them, so that each row has the outcome and its predictors."
)

_SECOND_HEADER = (
    "this looks like a second header row: it has labels or units where the rows below have values. Delete it."
)
_WORDS = "totals?|totale|totaal|sum|summe|gesamt|mean|average|median"
_LABEL = re.compile(rf"\W*((grand |sub-?)?({_WORDS})( ?\(.*\))?|.{{1,60}} total|totals? (for|of) .+)\W*", re.I)


class Shape:
    """Lists among `problems` the ragged rows, a second header and, in a file made by hand, a totals row at either end.

    `categories` has the places of the columns whose values are levels, and so are neither sums nor a total's name.
    """

    def __init__(self, problems: Problems, sheet: Sheet, categories: Mapping[str, int | None] = {}) -> None:
        self._problems, self._hand_made, self._categories = problems, sheet.hand_made, categories
        self.rows = 0  # that are not ragged
        self.misplaced = False  # whether any row is a header or a total
        self._moments: dict[str, Floats] = {}  # the count of values other than 0, their sum, their squares
        self._ends: list[tuple[int, str | None, dict[str, float]]] = []

    def add(self, chunk: Chunk, values: Mapping[str, Floats], faults: Mapping[str, Collection[int]]) -> range:
        """Take a chunk, with its first column if it is made by hand. Returns the positions of its header rows."""
        headers = range(0) if self.rows else _header_rows(values, faults)
        for position, why in {**dict.fromkeys(headers, _SECOND_HEADER), **chunk.ragged}.items():
            self._problems.add_row(int(chunk.lines[position]), why)
        self.misplaced |= bool(headers)
        self.rows += len(chunk.lines) - len(chunk.ragged)
        if self._hand_made:
            self._keep_ends(chunk, {name: column for name, column in values.items() if name not in self._categories})
        return headers

    def finish(self) -> None:
        """Look for a first or last row that is called a total, or holds the sums of all the others."""
        for row, label, numbers in self._ends:
            filled = [name for name, value in numbers.items() if abs(value) > 0]
            summed = [name for name in filled if _is_sum(numbers[name], *self._moments[name].tolist())]
            if label or len(summed) >= 2 or (summed and len(filled) == 1):
                why = f'it is called "{label}"' if label else f"{summed[0]!r} is the sum of the others"
                self._problems.add_row(row, f"this looks like a totals row, as {why}. Delete it.")
                self.misplaced = True

    def _keep_ends(self, chunk: Chunk, numbers: Mapping[str, Floats]) -> None:
        for name, column in numbers.items():
            known = column[np.abs(column) > 0]
            with np.errstate(all="ignore"):  # a sum that overflows matches no cell
                moments = np.array([len(known), known.sum(), np.square(known).sum()])
                self._moments[name] = self._moments.get(name, 0) + moments
        for at in sorted({*range(len(chunk.lines))[-LAST_ROWS:], *([] if self._ends else [0])}):
            label = None if 0 in self._categories.values() else _label(chunk.cells[0], at)
            self._ends.append((int(chunk.lines[at]), label, {name: float(numbers[name][at]) for name in numbers}))
        del self._ends[1:-LAST_ROWS]


def _header_rows(values: Mapping[str, Floats], faults: Mapping[str, Collection[int]]) -> range:
    """The first rows of a table, if they have no value but several bad cells, and the next row has values."""
    if len(faults) >= 2:
        for at in range(min(MAX_HEADER_ROWS + 1, *map(len, values.values()))):
            if not all(math.isnan(column[at]) for column in values.values()):
                return range(at)
            if sum(at in bad for bad in faults.values()) < 2:
                break
    return range(0)


def _is_sum(value: float, count: float, total: float, squares: float) -> bool:
    """Whether a column's `value` is the sum of its other values, and not by chance."""
    if count <= 10 or not abs(total / value - 2) < 1e-4:
        return False
    # Small whole numbers of either sign often add up to one of them, so that one must also stand out.
    return not value.is_integer() or value * value > 1.2 * (squares - value * value)


def _label(cells: Cells, at: int) -> str | None:
    """The cell, if it names a total. One that other rows have too is a category, such as a total hip."""
    if not isinstance(cells, pl.Series | list) or not isinstance(cell := cells[at], str) or len(cell) > 100:
        return None
    return cell.strip() if _LABEL.fullmatch(cell.strip()) and list(cells).count(cell) == 1 else None
