"""Counting the people behind each coefficient. Only those who have a value count.

A category's cells are its levels, and a number with two values has two. Any other number has one cell that matters:
the rows off its commonest value. Each stretch of a curve is a cell too. An interaction crosses its two columns' cells.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import product
from math import prod
from statistics import mode
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.table.rows import Rows

Columns = tuple[str, ...]
Cell = tuple[int, ...]
_ALL, _EVENTS, _OTHERS = range(3)
_PLENTY = 100  # people beyond min_cell, at which a count of ids may stop


@dataclass(frozen=True)
class _Cut:
    """How one column splits the rows into cells."""

    column: str
    labels: tuple[str, ...]
    category: bool = False
    usual: Floats | None = None
    """A number's value in cell 0: one, or one for each cell of the column that it is crossed with."""
    continuous: bool = False
    stretch: tuple[float, float] | None = None
    """The bounds of cell 1. A value at a knot counts toward the stretch that ends there, unless that is the first."""

    def cells(self, values: Floats, within: Ints | int = 0) -> Ints | Flags:
        if self.stretch:
            low, high = self.stretch
            return (values > low) & (values <= high) if np.isfinite(low) else values < high
        return values.astype(np.intp) if self.usual is None else values != self.usual[within]

    def behind(self, level: int | None) -> tuple[int, ...]:
        """The cells that a coefficient compares: at `level`, or at the baseline if that is None."""
        if self.category:
            return (0,) if level is None else (level, 0)
        return (1,) if self.continuous else (0, 1)


@dataclass(frozen=True)
class Cells:
    study: Study
    rules: Rules
    cuts: Mapping[Columns, tuple[_Cut, ...]]
    """By the columns that they cross, or by a stretch's name."""
    tallies: Mapping[Columns, Ints]
    """People by cell, with a last axis for all of them, those with an event and those with a non-event."""

    @classmethod
    def count(cls, data: Dataset, rules: Rules = DEFAULT_RULES) -> Self:
        study, linear = data.study, data.study.coefficients + data.study.local_coefficients
        groups = [(study.outcome.column,), *dict.fromkeys(map(_columns, linear))]
        per_row = () if data.person is None else (data.person,)
        cuts = _choose_cuts(data, groups, 2 * rules.min_cell, per_row)
        for each in linear:
            if each.stretch:
                labels = ("elsewhere", each.name.removeprefix(column := each.parts[0][0])[1:-1])
                cuts[each.name,] = (_Cut(column, labels, continuous=True, stretch=each.stretch),)
        parts = data.map(partial(_tally, study, cuts, rules.min_cell + _PLENTY), *per_row)
        tallies = {}
        for columns, crossed in cuts.items():
            shape = (*(len(cut.labels) for cut in crossed), 3)
            found, size = [part[columns] for part in parts], prod(shape)
            if per_row:
                found = [np.bincount(np.unique(np.concatenate(found)) % size, minlength=size)]
            tallies[columns] = reduce(np.add, found).reshape(shape)
        return cls(study, rules, cuts, tallies)

    @cached_property
    def two_valued(self) -> bool:
        """Whether each outcome is an event or a non-event, whatever the family. A time to an event is more."""
        return not (self.cuts[self.study.outcome.column,][0].continuous or self.study.outcome.time)

    @property
    def varying_outcome(self) -> int:
        """How many are off the outcome's commonest value or, where it has a time, have the event."""
        everyone = self.tallies[self.study.outcome.column,][:, _ALL]
        return int(everyone.min() if self.two_valued else everyone[1])

    @cached_property
    def small(self) -> dict[str, str]:
        """The coefficients, shared or local, that rest on a small cell, each with the reason."""
        reasons = {}
        for each in self.study.coefficients + self.study.local_coefficients:
            if reason := next(filter(None, (self._fault(*cell) for cell in self._behind(each))), None):
                reasons[each.name] = reason
        return reasons

    @cached_property
    def _crossings(self) -> list[Columns]:
        return [columns for columns in self.cuts if len(columns) > 1]

    def _behind(self, coefficient: Coefficient) -> Iterator[tuple[Columns, Cell]]:
        """A main effect that is part of an interaction rests on crossed cells too."""
        levels = dict(coefficient.parts)
        if coefficient.stretch:
            yield (coefficient.name,), (1,)
        for columns in [_columns(coefficient), *self._crossings]:
            if set(levels) <= set(columns):
                for cell in product(*(cut.behind(levels.get(cut.column)) for cut in self.cuts[columns])):
                    yield columns, cell

    def _fault(self, columns: Columns, cell: Cell) -> str:
        everyone, events, others = self.tallies[columns][cell].tolist()
        rules, outcome, who = self.rules, self.study.outcome, counted(self.study)
        if everyone < rules.min_cell:
            return f"fewer than {rules.min_cell} {who} have {self._name(columns, cell)}"
        if self.two_valued and min(events, others) < rules.min_events:
            return f"the {who} with {self._name(columns, cell)} have fewer than {rules.min_events} events or non-events"
        if not outcome.quadratic and events < rules.min_events:
            return f"fewer than {rules.min_events} {who} with {self._name(columns, cell)} have {outcome.event_name}"
        return ""

    def _name(self, columns: Columns, cell: Cell) -> str:
        pairs = zip(self.cuts[columns], cell, strict=True)
        return " and ".join(sorted(f"{cut.column} {cut.labels[index]}" for cut, index in pairs))


def small_cells(data: Dataset, rules: Rules = DEFAULT_RULES) -> dict[str, str]:
    """See `Cells.small`."""
    return Cells.count(data, rules).small


def counted(study: Study) -> str:
    return "people" if study.id else "rows"


def _columns(term: Coefficient) -> Columns:
    return tuple(column for column, _ in term.parts)


def _choose_cuts(
    data: Dataset, groups: list[Columns], enough: int, per_row: tuple[Ints, ...]
) -> dict[Columns, tuple[_Cut, ...]]:
    """If few are off a value, it is the commonest among any `enough` people, so the first ones tell."""
    study, variables = data.study, data.study.variables
    numbers = [name for name, *crossed in groups if not crossed and not variables[name].levels]
    seen = data.map(lambda rows: [_two_values(rows.values[name][_known(study, rows, [name])]) for name in numbers])
    plain = {
        name: _Cut(name, tuple(f"= {level}" for level in variable.levels), category=True)
        for name, variable in variables.items()
        if variable.levels
    }
    for name, values in zip(numbers, zip(*seen, strict=True), strict=True):
        if len(distinct := set().union(*values)) == 2:
            plain[name] = _Cut(name, ("at its lower value", "at its higher value"), usual=np.array([min(distinct)]))
    wanted = {
        (name, other): plain.get(other or "")
        for columns in groups
        for name in columns
        if name not in plain
        for other in [next((each for each in columns if each != name and each in plain), None)]
    }
    heads = data.map(partial(_heads, study, wanted, enough), *per_row)
    labels = ("at its commonest value", "off its commonest value")
    continuous = {}
    for key in wanted:
        usual = [_commonest(cell, enough) for cell in zip(*(each[key] for each in heads), strict=True)]
        continuous[key] = _Cut(key[0], labels, usual=np.array(usual), continuous=True)
    return {
        columns: tuple(
            plain.get(name) or continuous[name, next((each for each in columns if each in plain), None)]
            for name in columns
        )
        for columns in groups
    }


def _two_values(values: Floats) -> set[float]:
    """The distinct values, or any three of them if there are more."""
    found = set(values[:3].tolist())
    for _ in range(2):
        if len(found) < 3:
            found.update(values[~np.isin(values, list(found))][:1].tolist())
    return found


def _known(study: Study, rows: Rows, columns: list[str]) -> Ints | slice:
    """The rows that have a value in each of the columns."""
    return np.flatnonzero(~np.isnan(sum(rows.values[name] * 0 for name in columns))) if study.impute else slice(None)


def _heads(
    study: Study, wanted: Mapping[tuple[str, str | None], _Cut | None], enough: int, rows: Rows, *person: Ints
) -> dict[tuple[str, str | None], list[dict[int, float]]]:
    """For each number, in each cell that it is crossed with, a value of each of the first people."""
    heads: dict[tuple[str, str | None], list[dict[int, float]]] = {}
    everyone, who = np.arange(len(rows)), person[0] if person else rows.lines
    for (name, other), cut in wanted.items():
        members = [known := everyone[_known(study, rows, [name, other or name])]]
        if cut:
            cells = cut.cells(rows.values[cut.column][known])
            members = [known[cells == index] for index in range(len(cut.labels))]
        if person:
            members = [at[np.sort(np.unique(who[at], return_index=True)[1])] for at in members]
        firsts = [at[:enough] for at in members]
        heads[name, other] = [dict(zip(who[at].tolist(), rows.values[name][at].tolist(), strict=True)) for at in firsts]
    return heads


def _commonest(heads: Iterable[dict[int, float]], enough: int) -> float:
    by_person: dict[int, float] = {}
    for head in heads:
        by_person |= head | by_person if len(by_person) < enough else {}
    return mode(list(by_person.values())[:enough] or [0.0])


def _tally(
    study: Study, cuts: Mapping[Columns, tuple[_Cut, ...]], plenty: int, rows: Rows, *person: Ints
) -> dict[Columns, Ints]:
    """Rows by cell or, with people, (person, cell) for `plenty` of each cell, to be counted once across chunks."""
    outcome = cuts[study.outcome.column,][0]
    if not outcome.continuous:
        events = outcome.cells(rows.values[outcome.column]) > 0
    else:
        events = np.zeros(len(rows), bool) if study.outcome.quadratic else study.outcome.events(rows.values)
    tallies = {}
    for columns, crossed in cuts.items():
        known = _known(study, rows, [cut.column for cut in crossed])
        values, size = [rows.values[cut.column][known] for cut in crossed], 3 * prod(len(cut.labels) for cut in crossed)
        if len(crossed) == 1:
            cell = crossed[0].cells(values[0])
        else:
            within = next((cut.cells(v) + 0 for cut, v in zip(crossed, values, strict=True) if not cut.continuous), 0)
            first, second = (
                cut.cells(v, within if cut.continuous else 0) for cut, v in zip(crossed, values, strict=True)
            )
            cell = first * len(crossed[1].labels) + second
        if person:
            code = person[0][known] * size + 3 * cell
            tallies[columns] = _some_of_each(
                np.append(code, code + np.where(events[known], _EVENTS, _OTHERS)), size, plenty
            )
        else:
            everyone, with_event = _count(cell, size // 3), _count(cell.compress(events[known]), size // 3)
            tallies[columns] = np.array([everyone, with_event, everyone - with_event]).T.ravel()
    return tallies


def _count(cell: Ints | Flags, size: int) -> Ints:
    if cell.dtype == bool:  # many times quicker
        return np.array([len(cell) - (ones := np.count_nonzero(cell)), ones])
    return np.bincount(cell, minlength=size)


def _some_of_each(codes: Ints, size: int, plenty: int) -> Ints:
    """The distinct codes, but at most `plenty` with the same remainder."""
    codes.sort()
    distinct = codes[np.diff(codes, prepend=-1) > 0]
    distinct = distinct[np.argsort((distinct % size).astype(np.min_scalar_type(size)), kind="stable")]
    cells = distinct % size
    return np.append(distinct[:plenty], distinct[plenty:][cells[plenty:] != cells[:-plenty]])
