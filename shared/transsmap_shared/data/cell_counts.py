"""Counting the people behind each coefficient. Only those who have a value count.

A category's cells are its levels, and a number with two values has two. Any other number has one cell that matters:
the rows off its commonest value. Each stretch of a curve is a cell too. An interaction crosses its two columns' cells.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import product
from math import prod
from statistics import mode
from typing import Any, Self, TypeVar

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.table.rows import Rows

Columns = tuple[str, ...]
Cell = tuple[int, ...]
R = TypeVar("R")
_ALL, _EVENTS, _OTHERS = range(3)
_EVENT = ""  # beside a chunk's columns, whether each row has the event
_PLENTY = 100  # people beyond min_cell, at which a count of ids may stop


@dataclass(frozen=True)
class _Cut:
    """How one column splits the rows into cells."""

    column: str
    labels: tuple[str, ...]
    usual: Floats | None = None
    """A number's value in cell 0: one, or one for each cell of the cut `within` which it is taken."""
    within: "_Cut | None" = None
    continuous: bool = False
    stretch: tuple[float, float] | None = None
    """The bounds of cell 1. A value at a knot counts toward the stretch that ends there, unless that is the first."""

    def cells(self, rows: Rows) -> Ints | Flags:
        values = rows.values[self.column]
        if self.stretch:
            low, high = self.stretch
            return (values > low) & (values <= high) if np.isfinite(low) else values < high
        if self.usual is None:
            return values.astype(np.intp)
        return np.not_equal(values, self.usual[self.within.cells(rows).astype(np.intp) if self.within else 0])

    def behind(self, level: int | None) -> tuple[int, ...]:
        """The cells that a coefficient compares: at `level`, or at the baseline if that is None."""
        if self.usual is None and not self.stretch:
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
        cuts = _choose_cuts(data, groups, 2 * rules.min_cell)
        for each in linear:
            if each.stretch:
                labels = ("elsewhere", each.name.removeprefix(column := each.parts[0][0])[1:-1])
                cuts[each.name,] = (_Cut(column, labels, continuous=True, stretch=each.stretch),)
        outcome, tallies = cuts[study.outcome.column,][0], {}
        parts = _by_person(data, partial(_tally, study, outcome, cuts, rules.min_cell + _PLENTY))
        for columns, crossed in cuts.items():
            shape = (*(len(cut.labels) for cut in crossed), 3)
            found, size = [part[columns] for part in parts], prod(shape)
            if study.id:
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


def _by_person(data: Dataset, work: Callable[[Rows], R]) -> list[R]:
    """A pass in which each row is numbered by its person, where the study has an `id`."""
    if data.person is None:
        return data.map(work)
    return data.map(lambda rows, person: work(Rows(rows.values, person)), data.person)


def _choose_cuts(data: Dataset, groups: list[Columns], enough: int) -> dict[Columns, tuple[_Cut, ...]]:
    """If few are off a value, it is the commonest among any `enough` people, so the first ones tell."""
    study, variables = data.study, data.study.variables
    plain = {name: _Cut(name, tuple(f"= {each}" for each in v.levels)) for name, v in variables.items() if v.levels}
    numbers = [name for name, *crossed in groups if not crossed and name not in plain]
    seen = data.map(lambda rows: [_two_values(_known(study, rows, name).values[name]) for name in numbers])
    for name, values in zip(numbers, zip(*seen, strict=True), strict=True):
        if len(distinct := set().union(*values)) == 2:
            plain[name] = _Cut(name, ("at its lower value", "at its higher value"), np.array([min(distinct)]))
    within = {columns: next((plain[name] for name in columns if name in plain), None) for columns in groups}
    wanted = [(columns, name) for columns in groups for name in columns if name not in plain]
    heads = _by_person(data, lambda rows: [_heads(study, rows, name, within[each], enough) for each, name in wanted])
    labels, continuous = ("at its commonest value", "off its commonest value"), {}
    for (columns, name), parts in zip(wanted, zip(*heads, strict=True), strict=True):
        usual = [_commonest(cell, enough) for cell in zip(*parts, strict=True)]
        continuous[columns, name] = _Cut(name, labels, np.array(usual), within[columns], continuous=True)
    return {columns: tuple(plain.get(name) or continuous[columns, name] for name in columns) for columns in groups}


def _two_values(values: Floats) -> set[float]:
    """The distinct values, or any three of them if there are more."""
    found = set(values[:3].tolist())
    for _ in range(2):
        if len(found) < 3:
            found.update(values[~np.isin(values, list(found))][:1].tolist())
    return found


def _known(study: Study, rows: Rows, *columns: str) -> Rows:
    """The rows that have a value in each of the columns."""
    return Rows({name: rows.values[name] for name in columns}, rows.lines).complete() if study.impute else rows


def _heads(study: Study, rows: Rows, name: str, within: _Cut | None, enough: int) -> list[dict[int, float]]:
    """For a number, in each cell that it is crossed with, a value of each of the first people."""
    rows, heads = _known(study, rows, name, within.column if within else name), []
    cells = within.cells(rows) if within else None
    for members in (cells == index for index in range(len(within.labels))) if within else [slice(None)]:
        who, values = rows.lines[members], rows.values[name][members]
        first = np.sort(np.unique(who, return_index=True)[1])[:enough] if study.id else slice(enough)
        heads.append(dict(zip(who[first].tolist(), values[first].tolist(), strict=True)))
    return heads


def _commonest(heads: Sequence[dict[int, float]], enough: int) -> float:
    by_person: dict[int, float] = {}
    for head in heads:
        by_person |= head | by_person if len(by_person) < enough else {}
    return mode(list(by_person.values())[:enough] or [0.0])


def _tally(
    study: Study, outcome: _Cut, cuts: Mapping[Columns, tuple[_Cut, ...]], plenty: int, rows: Rows
) -> dict[Columns, Ints]:
    """Rows by cell or, with people, (person, cell) for `plenty` of each cell, to be counted once across chunks."""
    events: Any
    if not outcome.continuous:
        events = outcome.cells(rows) > 0
    else:
        events = np.zeros(len(rows), bool) if study.outcome.quadratic else study.outcome.events(rows.values)
    rows, tallies = Rows({**rows.values, _EVENT: events}, rows.lines), {}
    for columns, crossed in cuts.items():
        known = _known(study, rows, _EVENT, *(cut.column for cut in crossed))
        cell, size, events = crossed[0].cells(known), len(crossed[0].labels), known.values[_EVENT]
        for cut in crossed[1:]:
            cell, size = cell * len(cut.labels) + cut.cells(known), size * len(cut.labels)
        if study.id:
            code = 3 * (known.lines * size + cell)
            codes = np.append(code + _ALL, code + np.where(events, _EVENTS, _OTHERS))
            tallies[columns] = _some_of_each(codes, 3 * size, plenty)
        else:
            everyone, with_event = _count(cell, size), _count(cell.compress(events), size)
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
