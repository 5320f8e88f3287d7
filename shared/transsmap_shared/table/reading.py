"""One pass over a table, for some of a study's columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from transsmap_shared.errors import ConfigError
from transsmap_shared.progress import progress
from transsmap_shared.study import Study, Variable
from transsmap_shared.table.cells import LevelRule, Missing, NumberRule, level_rule, number_rule
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.columns import ColumnReader, Faults, read_labels
from transsmap_shared.table.derived import Derivation, Purpose, marks_for
from transsmap_shared.table.expressions import Node
from transsmap_shared.table.header import Header, titled
from transsmap_shared.table.origin import Table
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import Chunk


@dataclass(frozen=True)
class Batch:
    """Rows to predict: one for every row of the input, with NaN in a missing or bad cell."""

    rows: Rows
    faults: dict[int, str]  # a row's position -> why one of its cells is bad


class Reading:
    """Finds or derives `variables`, which are typed, and `labels`, which are text. `problems` has what it cannot.

    True and false are numbers only in a column of 0 and 1: one whose range says so, or that is named in
    `yes_no`. Without `yes_no`, the column's other values decide. The names `known` help to find the header.
    """

    def __init__(
        self,
        table: Table,
        study: Study,
        variables: Mapping[str, Variable],
        labels: Sequence[str] = (),
        *,
        purpose: Purpose = "fit",
        yes_no: Collection[str] | None = None,
        known: Iterable[str] = (),
    ) -> None:
        self.table, self.study, self.variables, self.purpose = table, study, variables, purpose
        self._yes_no, layout, names = yes_no, table.layout, [*variables, *labels]
        other_names = layout.study_names() if purpose == "predict" else {}
        own = (column for name in names for column in (layout.columns.get(name, name), *layout.behind(name)))
        self.header = Header(table.open([*known, *own, *(names if other_names else ())]), other_names)
        formulas, conditions = {name: layout.formula(name) for name in names}, layout.conditions()
        if purpose == "predict":
            formulas, conditions = self._for_new_rows(formulas)
        stored = self.header.find({name: layout.prepared(name) for name, node in formulas.items() if not node})
        self._refuse_shared_columns(stored)
        derivation = Derivation(table, study, self.header, conditions, purpose)
        for name, node in formulas.items():
            if node:
                derivation.add(name, node)
        self.sheet = derivation.sheet([place for name, place in stored.items() if name in study.variables])
        self.derived, self.places = derivation.places, stored | derivation.places
        self.numeric = {n: self.places[n] for n, v in variables.items() if n in self.places and not v.levels}
        self._labels = [name for name in labels if name in self.places]
        self.problems = Problems(table.name, self.header.problems)

    def _for_new_rows(self, formulas: Mapping[str, Node | None]) -> tuple[dict[str, Node | None], list[Node]]:
        """New rows may lack an entry, or bring a derived column in place of those behind it.

        They are held to those conditions of `where` that they have the columns for, and that are not on the outcome.
        """
        layout, has, given, wanted = self.table.layout, self.header.has, {}, dict(formulas)
        for name, node in formulas.items():
            if has(layout.behind(name)):
                continue
            if node and has([layout.prepared(name)]):
                given[name], wanted[name] = layout.prepared(name), None
            elif name == self.study.outcome.entry:
                del wanted[name]
        unknown = {column for name in self.study.outcome.variables for column in layout.behind(name)}
        unknown -= {column for name in wanted for column in layout.behind(name)}
        conditions = [each for each in layout.conditions(given) if unknown.isdisjoint(each.columns)]
        return wanted, [each for each in conditions if has(each.columns)]

    def _refuse_shared_columns(self, places: Mapping[str, int]) -> None:
        owners: dict[int, str] = {}
        for name, place in places.items():
            if name in self.variables and owners.setdefault(place, name) != name:
                raise ConfigError(
                    f"columns: {owners[place]!r} and {name!r} would both be read from "
                    f"{self.header.sheet.header[place]!r}. Give each its own column."
                )

    def title(self, name: str) -> str:
        """A column as a message names it."""
        if name in self.derived:
            return f"{name!r} (derived from {', '.join(self.table.layout.behind(name)) or 'constants'})"
        return titled(name, self.table.layout.columns.get(name, name))

    def run(self, also: Sequence[int] = ()) -> Iterator[tuple[Chunk, Rows, dict[str, Faults]]]:
        """Each chunk as stored (with the columns at `also`), as typed, and its bad cells by column."""
        marks = marks_for(self.purpose, self.table, self.sheet, self.numeric.values())
        readers = {
            name: ColumnReader(self._rule(name), place, marks, self.sheet.value_labels.get(place))
            for name, place in self.places.items()
            if name in self.variables
        }
        missing = self.table.layout.missing_of(self.study)
        for number, chunk in enumerate(marks.chunks([*self.places.values(), *also])):
            if number:
                progress(f"Reading {self.table.name}, row {chunk.lines[0]:,}")
            values, faults = {}, {}
            for name, reader in readers.items():
                values[name], bad = reader.read(chunk.cells[reader.place])
                if reader.met_truth and self._yes_no is None and not np.isin(np.nan_to_num(values[name]), (0, 1)).all():
                    reader.rule = self._rule(name, measured=True)
                    values[name], bad = reader.read(chunk.cells[reader.place])
                if chunk.ragged:  # its cells may have slid into the wrong columns
                    values[name] = values[name].copy()
                    values[name][list(chunk.ragged)] = np.nan
                    bad = {at: fault for at, fault in bad.items() if at not in chunk.ragged}
                if bad:
                    faults[name] = bad
            labels = {name: read_labels(chunk.cells[self.places[name]], Missing(missing)) for name in self._labels}
            yield chunk, Rows(values, chunk.lines, labels), faults

    def batches(self, also: Sequence[int] = ()) -> Iterator[tuple[Chunk, Batch]]:
        """Like `run`, with one reason for each row that has a bad cell."""
        for chunk, rows, faults in self.run(also):
            reasons = dict(chunk.ragged)
            for name, bad in faults.items():
                for position, fault in bad.items():
                    reasons.setdefault(position, fault.describe(self.title(name)))
            yield chunk, Batch(rows, reasons)

    def _rule(self, name: str, *, measured: bool = False) -> NumberRule | LevelRule:
        variable, layout = self.variables[name], self.table.layout
        missing = layout.missing_of(self.study, name)
        if variable.levels:
            return level_rule(name, variable, layout.codes(name), missing)
        yes_no = self._yes_no is None or name in self._yes_no or variable.range == (0, 1)
        if name in self.derived:  # 99 days between two dates is no code
            missing = ()
        return number_rule(variable, tuple(layout.numbers.get(name, {}).items()), missing, yes_no and not measured)
