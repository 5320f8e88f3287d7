"""A column's cells as numbers. Clean cells pass in bulk; the rules in `cells` judge all the others."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.study import Variable
from transsmap_shared.table.cells import BadCell, LevelRule, Missing, NumberRule, is_truth, number_rule
from transsmap_shared.table.marks import Marks
from transsmap_shared.table.numbers import OTHER_MARK, WRITTEN_WITH, Mark
from transsmap_shared.table.sheet import Cells, Sheet, as_floats, coded, holds_numbers, taken

FEW_CELLS = 16
QUOTED_CHARACTERS = 40


@dataclass(frozen=True)
class Fault:
    cell: str
    why: str

    def describe(self, column: str) -> str:
        return f'{column} is "{self.cell}", {self.why}'


Faults = dict[int, Fault]
Typed = tuple[Floats, Faults]
"""A value for each cell, NaN where it is missing or bad, and the bad cells by position."""


@dataclass(slots=True)
class ColumnReader:
    rule: NumberRule | LevelRule
    place: int
    marks: Marks
    value_labels: Mapping[Any, str] | None = None
    met_truth: bool = False  # whether a numeric column has had a true or a false

    @classmethod
    def of_numbers(
        cls, sheet: Sheet, place: int, marks: Marks, missing: Iterable[str], numbers: Iterable[tuple[str, float]] = ()
    ) -> Self:
        """For a column of which the study says nothing, so that any number will do."""
        rule = number_rule(Variable("linear"), tuple(numbers), tuple(missing), True)
        return cls(rule, place, marks, sheet.value_labels.get(place))

    def read(self, cells: Cells) -> Typed:
        if isinstance(cells, list) and len(cells) <= FEW_CELLS:
            return self._one_by_one(cells)
        if isinstance(cells, list) and set(map(type, cells)) <= {float, type(None)}:
            cells = np.array(cells, dtype=float)
        if isinstance(self.rule, NumberRule) and holds_numbers(cells):
            values = as_floats(cells)
            return self._mend(values, cells, _suspects(values, self.rule))
        if isinstance(self.rule, NumberRule) and isinstance(cells, pl.Series) and cells.dtype == pl.String:
            values = self._parse_plain(cells)
            return self._mend(values, cells, np.isnan(values) | _suspects(values, self.rule))
        return self._by_spelling(cells)

    def text(self, cells: Cells, without: Collection[str] = ()) -> pl.Series:
        """Each cell as a name, or its value label if it has one. It is null if it is missing or among `without`."""
        missing = self.rule.missing
        labels = {missing.label(code): missing.label(label) for code, label in (self.value_labels or {}).items()}
        meanings = {code: label for code, label in labels.items() if code} | dict.fromkeys(without)
        return read_labels(cells, missing).replace(meanings)

    def _parse_plain(self, text: pl.Series) -> Floats:
        """The numbers that can be read in bulk, and NaN for the rest."""
        if self.marks.trusts_point:
            values = text.cast(pl.Float64, strict=False)
            if values.null_count() - text.null_count() <= len(text) // 100:
                return values.to_numpy()
        written = [mark for mark in WRITTEN_WITH if text.str.contains(mark, literal=True).any()]
        decimal, *others = {self._settle(mark) for mark in written} or {"."}
        if decimal is None or others:
            return np.full(len(text), np.nan)
        text = text.str.strip_chars()
        if OTHER_MARK[decimal] in written:
            text = text.set(~text.str.contains(WRITTEN_WITH[decimal]), None)
            text = text.str.replace_all(OTHER_MARK[decimal], "", literal=True)
        return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()

    def _mend(self, values: Floats, cells: Cells, suspects: Flags) -> Typed:
        if not len(at := suspects.nonzero()[0]):
            return values, {}
        values = values.copy()  # it may be the caller's own array
        values[at], faults = self._by_spelling(taken(cells, at))
        return values, {int(at[position]): fault for position, fault in faults.items()}

    def _by_spelling(self, cells: Cells) -> Typed:
        column = coded(cells)
        values, faults = self._one_by_one(column.distinct)
        at = np.flatnonzero(np.isin(column.codes, list(faults))).tolist() if faults else []
        return values[column.codes], {position: faults[column.codes[position]] for position in at}

    def _one_by_one(self, cells: list[Any]) -> Typed:
        values, faults, rule = [], {}, self.rule
        for position, cell in enumerate(cells):
            try:
                if isinstance(rule, NumberRule):
                    values.append(value := rule.read(cell, self._settle))
                    self.met_truth = self.met_truth or (value in (0, 1) and is_truth(cell))
                else:
                    values.append(rule.read(cell, self.value_labels.get(cell) if self.value_labels else None))
            except BadCell as why:
                text = str(cell).replace("\n", "\\n")  # a problem is one line
                shown = text[:QUOTED_CHARACTERS] + "…" * (len(text) > QUOTED_CHARACTERS)
                faults[position] = Fault(shown, str(why))
                values.append(math.nan)
        return np.array(values, dtype=float), faults

    def _settle(self, written: Mark) -> Mark | None:
        return self.marks.settle(self.place, written)


def _suspects(values: Floats, rule: NumberRule) -> Flags:
    """The values that are a missing code or break a rule."""
    suspects = (values < rule.low) | (values > rule.high)
    for code in rule.missing.numbers:
        suspects |= values == code
    return suspects | (values > np.floor(values)) if rule.variable.count else suspects


def read_labels(cells: Cells, missing: Missing) -> pl.Series:
    """A column of names as text, null where one is missing."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iu":
        cells = pl.Series(cells)
    if isinstance(cells, pl.Series) and (cells.dtype == pl.String or cells.dtype.is_integer()):
        text = cells.cast(pl.String)
        # Most identifiers are plainly their own label, and too many to take one by one.
        plain = text.str.contains(r"^[A-Za-z_-]*[A-Za-z0-9_][A-Za-z0-9_-]*$")
        at = (~plain | text.str.to_lowercase().is_in(list(missing.texts))).arg_true()
        return text.clone().scatter(at, _labels_by_spelling(text[at], missing)) if len(at) else text
    return _labels_by_spelling(cells, missing)


def _labels_by_spelling(cells: Cells, missing: Missing) -> pl.Series:
    column = coded(cells)
    return pl.Series([missing.label(cell) for cell in column.distinct], dtype=pl.String).gather(column.codes)
