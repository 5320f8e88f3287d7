"""A table as `derive` and `where` make it: with further columns, and with some of its rows only."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np
import polars as pl

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.study import Study
from transsmap_shared.table.checks.missing_codes import CodeFinder, spelt
from transsmap_shared.table.columns import ColumnReader, Fault
from transsmap_shared.table.dates import LIKE_A_DATE, as_days
from transsmap_shared.table.expressions import Evaluation, Kind, Node
from transsmap_shared.table.header import Header
from transsmap_shared.table.marks import Marks, under_proof
from transsmap_shared.table.numbers import Mark
from transsmap_shared.table.origin import Table
from transsmap_shared.table.sheet import Cells, Chunk, Coded, Sheet, as_floats, coded, holds_numbers

Purpose = Literal["fit", "part", "private", "predict"]
"""A `part` of a table may have no row within `where`. For a `private` release, nothing is said of any row."""

_FAR_DAYS = 2.0**26
_WHICH_DATES = 'which is no date that can be read in one way only. Fix the cell, or give its form: dates = "%d/%m/%Y".'


@dataclass(frozen=True)
class _Formula:
    line: str  # of the config, for a message
    node: Node
    kind: Kind


class Derivation:
    """The derived columns that are asked for, which get places past the end of the header, and the `conditions`."""

    def __init__(self, table: Table, study: Study, header: Header, conditions: list[Node], purpose: Purpose) -> None:
        self._table, self._layout = table, table.layout
        self._study, self._header, self._purpose = study, header, purpose
        self.places: dict[str, int] = {}
        self._inputs: dict[str, int] = {}
        self._formulas: dict[int, _Formula] = {}
        formulas = (_Formula(f"where = {table.layout.where!r}", node, "number") for node in conditions)
        self._conditions = list(filter(self._find_inputs, formulas))

    def add(self, name: str, node: Node) -> None:
        variable = self._study.variables.get(name)
        kind: Kind = "number" if variable and not variable.levels else node.kind or "text"
        formula = _Formula(self._layout.spelt(name), node, kind)
        try:
            node.checked(kind)
        except ValueError as why:
            raise ConfigError(f"{formula.line}: {why}") from None
        if self._find_inputs(formula):
            self.places[name] = len(self._header.sheet.header) + len(self.places)
            self._formulas[self.places[name]] = formula

    def _find_inputs(self, formula: _Formula) -> bool:
        found = self._header.find({column: column for column in formula.node.columns}, f"{formula.line}: ")
        self._inputs |= found
        return len(found) == len(formula.node.columns)

    def sheet(self, beside: Collection[int]) -> Sheet:
        """A row outside `where` is left out. At prediction it stays, and is marked as a ragged row is.

        The stored columns at `beside` help to settle decimal marks.
        """
        raw = self._header.sheet
        return replace(raw, chunks=partial(self._chunks, beside)) if self._formulas or self._conditions else raw

    def _chunks(self, beside: Collection[int], places: Sequence[int]) -> Iterator[Chunk]:
        formulas = {place: self._formulas[place] for place in places if place in self._formulas}
        stored = {*beside, *self._inputs.values()}
        marks = marks_for(self._purpose, self._table, self._header.sheet, stored)
        readers = {column: self._reader(column, marks) for column in self._inputs}
        finders = {
            column: CodeFinder(readers[column].value_labels, self._numbers(column))
            for column in self._unbounded(places)
        }
        kept_any = False
        for chunk in marks.chunks({*places, *stored} - formulas.keys()):
            rows, inside = _Rows(chunk, readers, self._layout.dates), np.ones(len(chunk.lines), bool)
            for condition in self._conditions:
                inside &= rows.value(condition).fill_null(0).to_numpy() != 0
            inside[[*chunk.ragged, *rows.faults]] = True  # so that the reader reports them
            cells = {place: rows.value(formula) for place, formula in formulas.items()}
            whole = Chunk({**chunk.cells, **cells}, chunk.lines, {**rows.faults, **chunk.ragged})
            for column, finder in finders.items():
                finder.add(rows.numbers[column][inside], chunk.lines[inside])
            if self._purpose == "predict":
                why = f"the model is only for rows where {self._layout.where}"
                yield replace(whole, ragged={**whole.ragged, **dict.fromkeys(np.flatnonzero(~inside).tolist(), why)})
            elif inside.any():
                kept_any = True
                yield whole if inside.all() else whole.take(inside)
        if self._purpose == "fit" and self._conditions and not kept_any:
            raise TableError(
                f"{self._table.name}: no row meets {self._conditions[0].line}. Check it against the cells."
            )
        for column, finder in finders.items():
            if codes := " and ".join(map(spelt, finder.found())):
                raise TableError(
                    f"{self._table.name}: the column {column!r} has {codes}, which looks like a code for a missing "
                    "value. If it is a real value, give the derived column a 'range' in the study. "
                    "If it is a code, list it under 'missing_in'."
                )

    def _unbounded(self, places: Sequence[int]) -> Iterator[str]:
        """The numbers behind a column without a range. A code such as 999 must be noticed before it is divided."""
        for name, place in self.places.items() if self._purpose in ("fit", "part") else ():
            variable, formula = self._study.variables.get(name), self._formulas[place]
            if place in places and variable and variable.range is None:
                yield from (column for column, how in formula.node.reads(formula.kind) if how != "text")

    def _reader(self, column: str, marks: Marks) -> ColumnReader:
        missing = [code for name in self._names(column) for code in self._layout.missing_of(self._study, name)]
        numbers = self._numbers(column).items()
        return ColumnReader.of_numbers(self._header.sheet, self._inputs[column], marks, missing, numbers)

    def _numbers(self, column: str) -> dict[str, float]:
        return dict(pair for name in self._names(column) for pair in self._layout.numbers.get(name, {}).items())

    def _names(self, column: str) -> list[str]:
        """A column has the missing codes and the `numbers` of each of the study's columns that comes from it alone."""
        return [column, *(name for name in self._study.variables if self._layout.behind(name) == (column,))]


def marks_for(purpose: Purpose, table: Table, sheet: Sheet, places: Collection[int]) -> Marks:
    """A file has one decimal mark, as it has one separator. Rows in memory may come from anywhere."""
    alone = purpose == "private" or (purpose == "predict" and not sheet.hand_made)
    as_written: dict[Mark, Mark] | None = {".": ".", ",": ","} if purpose == "predict" else None
    only = under_proof(sheet) if table.layout.for_proof else as_written
    return Marks(table.layout.decimal, sheet, () if alone else places, only)


class _Rows:
    """One chunk's columns as expressions see them, each typed once."""

    def __init__(self, chunk: Chunk, readers: dict[str, ColumnReader], pattern: str | None) -> None:
        self._chunk, self._readers, self._pattern = chunk, readers, pattern
        self.faults: dict[int, str] = {}
        self.numbers: dict[str, Floats] = {}
        self._read = cache(self._read_once)

    def value(self, formula: _Formula) -> pl.Series:
        """A result that changes with the day from which dates count has mixed a date with a number, and is refused."""
        node, kind, result = formula.node, formula.kind, self._at(formula, 0)
        dated = any(self._read(*each)[1].any() for each in node.reads(kind))
        if not dated and all(each.parts or each.kind != "moment" for each in node.walk()):
            return result
        why = f"{formula.line} mixes a date with a number, or gives a date. Subtract one date from another to get days."
        for other in (self._at(formula, shift) for shift in (-_FAR_DAYS, _FAR_DAYS)):
            same = other.eq_missing(result) | (kind != "text" and other.is_close(result, rel_tol=1e-6, abs_tol=1e-6))
            self.faults = dict.fromkeys((~same.fill_null(False)).arg_true(), why) | self.faults
        return result

    def _at(self, formula: _Formula, shift: float) -> pl.Series:
        def read(column: str, how: Kind) -> pl.Series:
            values, dated = self._read(column, how)
            return values + pl.Series(shift * dated) if shift and how == "moment" else values

        return Evaluation(len(self._chunk.lines), read, shift).of(formula.node, formula.kind)

    def _read_once(self, column: str, how: Kind) -> tuple[pl.Series, Flags]:
        """The column, and which of its cells are dates."""
        reader, days = self._readers[column], np.full(len(self._chunk.lines), np.nan)
        cells = self._chunk.cells[reader.place]
        if how == "text":  # unlike a person's number, a code such as 99 is missing here
            return reader.text(cells, without=reader.rule.missing.texts), ~np.isnan(days)
        if how == "moment" and (self._pattern or _may_hold_dates(cells)):
            cells = coded(cells)
            found = np.array([as_days(cell, self._pattern) for cell in cells.distinct], dtype=float)
            rest = [
                cell if np.isnan(day) and str(cell) != "NaT" else None
                for cell, day in zip(cells.distinct, found, strict=True)
            ]
            cells, days = Coded(rest, cells.codes), found[cells.codes]
        self.numbers[column], bad = reader.read(cells)
        for position, fault in bad.items() if how != "cast" else ():
            if how == "moment" and LIKE_A_DATE.match(fault.cell):
                fault = Fault(fault.cell, _WHICH_DATES)
            self.faults.setdefault(position, fault.describe(repr(column)))
        return pl.Series(np.fmin(days, self.numbers[column]), nan_to_null=True), ~np.isnan(days)


def _may_hold_dates(cells: Cells) -> bool:
    """False only where `as_days` would find none, which spares a column of measurements the search."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String:
        return cells.str.contains(r"[A-Za-z].*\d|\d[-/.]\d+[-/.]\d|^\s*\d{8}").any()
    return not holds_numbers(cells) or bool((as_floats(cells) > 19e6).any())
