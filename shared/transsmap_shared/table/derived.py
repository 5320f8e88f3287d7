"""A table as `derive` and `where` make it: with further columns, and with some of its rows only."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np
import polars as pl

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.study import Study, Variable
from transsmap_shared.table.cells import Missing, number_rule
from transsmap_shared.table.checks.missing_codes import CodeFinder, spelt
from transsmap_shared.table.columns import ColumnReader, Fault, read_labels
from transsmap_shared.table.dates import LIKE_A_DATE, as_days
from transsmap_shared.table.expressions import Evaluation, Kind, Node
from transsmap_shared.table.header import find_columns
from transsmap_shared.table.layout import Layout
from transsmap_shared.table.marks import Marks, MarksOfTable
from transsmap_shared.table.sheet import Cells, Chunk, Coded, Sheet, coded

Purpose = Literal["fit", "part", "private", "predict"]
"""A `part` of a table may have no row within `where`. For a `private` release, nothing is said of any row."""

_FAR_DAYS = 2.0**26
_WHICH_DATES = 'which is no date that can be read in one way only. Fix the cell, or give its form: dates = "%d/%m/%Y".'


class Derivation:
    """The derived ones among the columns `wanted`, each of which is given with the spellings it may have.

    A derived column's place lies past the end of the header. New rows to predict may lack the columns behind one, and
    have the column itself instead. They are held to those conditions of `where` that they have the columns for.
    """

    def __init__(
        self, table: str, sheet: Sheet, layout: Layout, study: Study, wanted: Mapping[str, list[str]], purpose: Purpose
    ) -> None:
        self._table, self._raw, self._layout, self._study, self._purpose = table, sheet, layout, study, purpose
        self._inputs: dict[str, int] = {}
        self._derived: dict[int, tuple[str, Node, Kind]] = {}
        self.problems: list[str] = []
        self.places: dict[str, int] = {}
        self.stored, given = dict(wanted), []
        for name in wanted:
            if node := layout.formula(name):
                prepared = [layout.prepared(name)]
                if purpose == "predict" and self._find(node)[1] and find_columns(sheet.header, {name: prepared})[0]:
                    self.stored[name] = prepared
                    given.append(name)
                else:
                    del self.stored[name]
                    self._derive(name, node)
        self._conditions = layout.conditions({name: layout.prepared(name) for name in given})
        if purpose == "predict":
            unknown = {column for name in study.outcome.variables for column in layout.behind(name)}
            unknown -= {column for name in wanted for column in layout.behind(name)}
            self._conditions = [c for c in self._conditions if not self._find(c)[1] and unknown.isdisjoint(c.columns)]
        self._conditions = [each for each in self._conditions if self._need(each, f"where = {layout.where!r}")]
        self._stored_places = find_columns(sheet.header, self.stored)[0]

    def _find(self, node: Node) -> tuple[dict[str, int], list[str]]:
        spellings = {column: [column] for column in node.columns}
        for name, local in self._layout.columns.items() if self._purpose == "predict" else ():
            if local in spellings and not self._layout.formula(name):
                spellings[local].append(name)
        return find_columns(self._raw.header, spellings)

    def _need(self, node: Node, key: str) -> bool:
        found, problems = self._find(node)
        problems += [
            f"the column {name!r} {why}" for name, at in found.items() if (why := self._raw.unreadable.get(at))
        ]
        self.problems += [f"{key}: {problem}" for problem in problems]
        self._inputs |= found
        return not problems

    def _derive(self, name: str, node: Node) -> None:
        variable, key = self._study.variables.get(name), self._layout.spelt(name)
        kind: Kind = "number" if variable and not variable.levels else node.kind or "text"
        try:
            node.checked(kind)
        except ValueError as why:
            raise ConfigError(f"{key}: {why}") from None
        if self._need(node, key):
            self.places[name] = len(self._raw.header) + len(self._derived)
            self._derived[self.places[name]] = name, node, kind

    @property
    def sheet(self) -> Sheet:
        """A row outside `where` is left out. At prediction it stays, and is marked as a ragged row is."""
        return replace(self._raw, chunks=self._chunks) if self._derived or self._conditions else self._raw

    def _chunks(self, places: Sequence[int]) -> Iterator[Chunk]:
        derived = {place: self._derived[place] for place in places if place in self._derived}
        numeric = [at for name, at in self._stored_places.items() if name in self._study.variables]
        marks = Marks(self._layout.decimal)
        if self._purpose != "private" and (self._raw.hand_made or self._purpose != "predict"):
            numeric = sorted({*numeric, *self._inputs.values()})
            marks = MarksOfTable(self._layout.decimal, self._raw, numeric, confirm_only=self._purpose == "predict")
        finders, kept_any = self._finders(derived.values()), False
        stored = sorted({*places, *numeric, *self._inputs.values()} - derived.keys()) or [0]
        for number, chunk in enumerate(self._raw.chunks(stored)):
            if not number:
                marks.notice(chunk)
            rows = _Rows(chunk, self._inputs, self._reader(marks), self._layout.dates)
            inside = np.ones(len(chunk.lines), bool)
            for condition in self._conditions:
                inside &= (
                    rows.value(condition, "number", f"where = {self._layout.where!r}").fill_null(0).to_numpy() != 0
                )
            inside[[*chunk.ragged, *rows.faults]] = True  # so that the reader reports them
            cells = {at: rows.value(node, kind, self._layout.spelt(name)) for at, (name, node, kind) in derived.items()}
            whole = Chunk({**chunk.cells, **cells}, chunk.lines, rows.faults | dict(chunk.ragged))
            for column, finder in finders.items():
                finder.add(rows.numbers[column][inside], chunk.lines[inside])
            if self._purpose == "predict":
                outside = f"the model is only for rows where {self._layout.where}"
                yield replace(
                    whole, ragged={**whole.ragged, **dict.fromkeys(np.flatnonzero(~inside).tolist(), outside)}
                )
            elif inside.any():
                kept_any = True
                yield whole if inside.all() else _some(whole, inside)
        if self._purpose == "fit" and self._conditions and not kept_any:
            raise TableError(f"{self._table}: no row meets where = {self._layout.where!r}. Check it against the cells.")
        for column, finder in finders.items():
            if codes := " and ".join(map(spelt, finder.found())):
                raise TableError(
                    f"{self._table}: the column {column!r} has {codes}, which looks like a code for a missing value. "
                    "If it is a real value, give the derived column a 'range' in the study. "
                    "If it is a code, list it under 'missing_in'."
                )

    def _finders(self, derived: Collection[tuple[str, Node, Kind]]) -> dict[str, CodeFinder]:
        """A code such as 999 must be noticed before it is divided by 88.4."""
        unbounded = [
            column
            for name, node, kind in derived
            if self._purpose in ("fit", "part") and name in self._study.variables
            for column, how in node.reads(kind)
            if how != "text" and self._study.variables[name].range is None
        ]
        return {column: CodeFinder(self._raw.value_labels.get(self._inputs[column])) for column in unbounded}

    def _reader(self, marks: Marks) -> Callable[[str], ColumnReader]:
        """A column has the missing codes and the `numbers` of each of the study's columns that comes from it alone."""

        def reader(column: str) -> ColumnReader:
            study, layout, place = self._study, self._layout, self._inputs[column]
            names = [column, *(name for name in study.variables if layout.behind(name) == (column,))]
            missing = tuple(code for name in names for code in layout.missing_of(study, name))
            numbers = tuple(pair for name in names for pair in layout.numbers.get(name, {}).items())
            rule = number_rule(Variable("linear"), numbers, missing, True)
            return ColumnReader(rule, place, marks, self._raw.value_labels.get(place))

        return reader


@dataclass
class _Rows:
    """One chunk's columns as expressions see them, each typed once."""

    chunk: Chunk
    places: Mapping[str, int]
    reader: Callable[[str], ColumnReader]
    pattern: str | None

    def __post_init__(self) -> None:
        self.faults: dict[int, str] = {}
        self.numbers: dict[str, Floats] = {}
        self._read = cache(self._read_once)

    def value(self, node: Node, kind: Kind, key: str) -> pl.Series:
        """A result that changes with the day from which dates count has mixed a date with a number, and is refused."""
        rows, result = len(self.chunk.lines), self._at(node, kind, 0)
        dated = any(self._read(*each)[1].any() for each in node.reads(kind))
        if not dated and all(each.parts or each.kind != "moment" for each in node.walk()):
            return result
        mixed = np.zeros(rows, bool)
        for other in (self._at(node, kind, shift) for shift in (-_FAR_DAYS, _FAR_DAYS)):
            same = other.eq_missing(result) | (kind != "text" and other.is_close(result, rel_tol=1e-6, abs_tol=1e-6))
            mixed |= ~same.fill_null(False).to_numpy()
        why = f"{key} mixes a date with a number, or gives a date. Subtract one date from another to get days."
        self.faults = dict.fromkeys(np.flatnonzero(mixed).tolist(), why) | self.faults
        return result

    def _at(self, node: Node, kind: Kind, shift: float) -> pl.Series:
        def read(column: str, how: Kind) -> pl.Series:
            values, dated = self._read(column, how)
            return values + pl.Series(shift * dated) if shift and how == "moment" else values

        return Evaluation(len(self.chunk.lines), read, shift).of(node, kind)

    def _read_once(self, column: str, how: Kind) -> tuple[pl.Series, Flags]:
        """The column, and which of its cells are dates."""
        cells, reader = self.chunk.cells[self.places[column]], self.reader(column)
        dated, days = np.zeros(len(self.chunk.lines), bool), np.zeros(len(self.chunk.lines))
        if how == "text":
            return _as_text(cells, reader), dated
        if how == "moment" and (self.pattern or _may_hold_dates(cells)):
            cells = coded(cells)
            found = np.array([as_days(cell, self.pattern) for cell in cells.distinct], dtype=float)
            rest = [
                cell if math.isnan(day) and str(cell) != "NaT" else None
                for cell, day in zip(cells.distinct, found, strict=True)
            ]
            cells, days = Coded(rest, cells.codes), found[cells.codes]
            dated = ~np.isnan(days)
        self.numbers[column], bad = reader.read(cells)
        for position, fault in bad.items() if how != "cast" else ():
            unclear = how == "moment" and LIKE_A_DATE.match(fault.cell)
            self.faults.setdefault(
                position, (Fault(fault.cell, _WHICH_DATES) if unclear else fault).describe(repr(column))
            )
        return pl.Series(np.where(dated, days, self.numbers[column]), nan_to_null=True), dated


def _may_hold_dates(cells: Cells) -> bool:
    """False only where `as_days` would find none, which spares a column of measurements the search."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String:
        return cells.str.contains(r"[A-Za-z].*\d|\d[-/.]\d+[-/.]\d|^\s*\d{8}").any()
    if isinstance(cells, pl.Series) and cells.dtype.is_numeric():
        cells = cells.cast(pl.Float64).to_numpy()
    return not (isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu") or bool((cells > 19e6).any())


def _as_text(cells: Cells, reader: ColumnReader) -> pl.Series:
    """A cell's value label where it has one. Unlike a person's number, a code such as 99 is missing here."""
    missing: Missing = reader.rule.missing
    labels = {missing.label(code): missing.label(label) for code, label in (reader.value_labels or {}).items()}
    meanings = {code: label for code, label in labels.items() if code} | dict.fromkeys(missing.texts)
    return read_labels(cells, missing).replace(meanings)


def _some(chunk: Chunk, keep: Flags) -> Chunk:
    at, position = np.flatnonzero(keep), np.cumsum(keep) - 1

    def some(cells: Cells) -> Cells:
        if isinstance(cells, Coded):
            used, codes = np.unique(cells.codes[at], return_inverse=True)
            return Coded([cells.distinct[each] for each in used], codes)
        return [cells[each] for each in at] if isinstance(cells, list) else cells[at]

    ragged = {int(position[each]): why for each, why in chunk.ragged.items() if keep[each]}
    return Chunk({place: some(cells) for place, cells in chunk.cells.items()}, chunk.lines[at], ragged)
