"""A table's rows, typed by the study."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.progress import progress
from transsmap_shared.study import Study, Variable
from transsmap_shared.table.cells import LevelRule, Missing, NumberRule, level_rule, number_rule
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.table.checks.measures import Measures
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.checks.shape import SECOND_HEADER, SEPARATE_ROWS, Gaps, header_rows
from transsmap_shared.table.checks.status import Status
from transsmap_shared.table.checks.totals import Totals
from transsmap_shared.table.columns import ColumnReader, Fault, read_labels
from transsmap_shared.table.derived import Derivation, Purpose
from transsmap_shared.table.header import find_columns
from transsmap_shared.table.marks import Marks, MarksOfTable
from transsmap_shared.table.origin import Table, TableLike, as_table
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import Chunk
from transsmap_shared.text import fold

_MAP_OR_OMIT = "Give your own name for a column under 'columns', or list one that you never record as 'absent'."


@dataclass(frozen=True)
class Batch:
    """Rows to predict: one for every row of the input, with NaN in a missing or bad cell."""

    rows: Rows
    faults: dict[int, str]  # a row's position -> why one of its cells is bad


class Reading:
    """One pass over a table, for some of a study's columns.

    True and false are numbers only in a column of 0 and 1: one whose range says so, or that is named in
    `yes_no`. Without `yes_no`, the column's other values decide.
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
    ) -> None:
        self.table, self.variables, layout = table, variables, table.layout
        layout.check_against(study)
        wanted = {name: [layout.columns.get(name, name)] for name in (*variables, *labels)}
        if purpose == "predict" and layout.columns:
            local = set(map(fold, layout.columns.values()))
            wanted = {name: [*own, name] if fold(name) not in local else own for name, own in wanted.items()}
        spellings = (each for name, own in wanted.items() for each in (*own, *layout.behind(name)))
        sheet = table.open(spellings)
        if purpose == "predict" and (entry := study.outcome.entry or "") in wanted:  # new rows need not have one
            ways = [[each] for each in (*wanted[entry], layout.prepared(entry))] + [[*layout.behind(entry)]]
            if not any(set(map(fold, way)) <= set(map(fold, sheet.header)) for way in ways):
                del wanted[entry]
        derivation = Derivation(table.name, sheet, layout, study, wanted, purpose)
        self.sheet, self.derived = derivation.sheet, derivation.places
        self.places, problems = find_columns(self.sheet.header, derivation.stored)
        self.places |= self.derived
        problems += derivation.problems
        self.problems = Problems(table.name)
        for problem in problems:
            self.problems.add(problem)
        self.lacks_columns = bool(problems)
        for name, place in list(self.places.items()) if self.sheet.unreadable else ():
            if why := self.sheet.unreadable.get(place):
                self.problems.add(f"the column {self.title(name)} {why}")
                del self.places[name]
        self.numeric = {n: self.places[n] for n, v in variables.items() if n in self.places and not v.levels}
        self._labels = [name for name in labels if name in self.places]
        self._missing = (*study.missing, *layout.missing)
        self._study, self._yes_no = study, yes_no
        if layout.columns:
            self._refuse_shared_columns()

    def _refuse_shared_columns(self) -> None:
        owners: dict[int, str] = {}
        for name, place in self.places.items():
            if name in self.variables and owners.setdefault(place, name) != name:
                raise ConfigError(
                    f"columns: {owners[place]!r} and {name!r} would both be read from "
                    f"{self.sheet.header[place]!r}. Give each its own column."
                )

    def title(self, name: str) -> str:
        """A column as a message names it."""
        if name in self.derived:
            return f"{name!r} (derived from {', '.join(self.table.layout.behind(name)) or 'constants'})"
        local = self.table.layout.columns.get(name)
        return f"{local!r} ({name})" if local else repr(name)

    def _rule(self, name: str, *, measured: bool = False) -> NumberRule | LevelRule:
        variable, layout = self.variables[name], self.table.layout
        missing = layout.missing_of(self._study, name)
        if variable.levels:
            return level_rule(name, variable, layout.codes(name), missing)
        yes_no = self._yes_no is None or name in self._yes_no or variable.range == (0, 1)
        if name in self.derived:  # 99 days between two dates is no code
            missing = ()
        return number_rule(variable, tuple(layout.numbers.get(name, {}).items()), missing, yes_no and not measured)

    def run(self, marks: Marks, also: Sequence[int] = ()) -> Iterator[tuple[Chunk, Rows, dict[str, dict[int, Fault]]]]:
        """Each chunk as stored (with the columns at `also`), as typed, and its bad cells by column."""
        readers = {
            name: ColumnReader(self._rule(name), place, marks, self.sheet.value_labels.get(place))
            for name, place in self.places.items()
            if name in self.variables
        }
        for number, chunk in enumerate(self.sheet.chunks(sorted({*self.places.values(), *also}) or [0])):
            if number:
                progress(f"Reading {self.table.name}, row {chunk.lines[0]:,}")
            else:
                marks.notice(chunk)
            values, faults = {}, {}
            for name, reader in readers.items():
                values[name], bad = reader.read(chunk.cells[reader.place])
                if reader.met_truth and self._yes_no is None and not _zeros_and_ones(values[name]):
                    reader.rule = self._rule(name, measured=True)
                    values[name], bad = reader.read(chunk.cells[reader.place])
                if chunk.ragged:  # its cells may have slid into the wrong columns
                    values[name] = values[name].copy()
                    values[name][list(chunk.ragged)] = np.nan
                    bad = {at: fault for at, fault in bad.items() if at not in chunk.ragged}
                if bad:
                    faults[name] = bad
            labels = {
                name: read_labels(chunk.cells[self.places[name]], Missing(self._missing)) for name in self._labels
            }
            yield chunk, Rows(values, chunk.lines, labels), faults


def _zeros_and_ones(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def read_rows(
    table: TableLike, study: Study, *, labels: Sequence[str] = (), lenient: bool = False, part: bool = False
) -> Iterator[Rows]:
    """The study's columns in chunks, with NaN where a value is missing, and `study.id` and `labels` as text.

    Raises one TableError that lists every problem. A `part` of a larger table may be empty, or have an
    empty column. With `lenient`, for differential privacy, each row is read on its own and nothing is
    reported about it: no range is checked, and a bad cell becomes NaN.
    """
    names = list(dict.fromkeys([*filter(None, [study.id]), *labels]))
    if not lenient:
        return _strictly(
            Reading(as_table(table), study, study.variables, names, purpose="part" if part else "fit"), study, part
        )
    yes_no = [name for name, variable in study.variables.items() if variable.range == (0, 1)]
    unbounded = {name: replace(variable, range=None) for name, variable in study.variables.items()}
    return _leniently(Reading(as_table(table), study, unbounded, names, purpose="private", yes_no=yes_no))


def _strictly(reading: Reading, study: Study, part: bool) -> Iterator[Rows]:
    problems, sheet = reading.problems, reading.sheet
    if not reading.places:
        raise problems.error(_MAP_OR_OMIT if reading.lacks_columns else "")
    marks = MarksOfTable(reading.table.layout.decimal, sheet, reading.numeric.values(), confirm_only=False)
    totals, gaps, count = Totals(), Gaps(reading.places, study.outcome.column), 0
    measures = Measures(study, {name: sheet.value_labels.get(place) for name, place in reading.numeric.items()})
    outcome, left_out, misplaced = study.outcome.column, LeftOut(study), False
    status = Status(study, reading.table.layout, sheet.value_labels.get(reading.places.get(outcome, -1)))
    for chunk, rows, faults in reading.run(marks, [0] if sheet.hand_made else []):
        headers = range(0) if count else header_rows(rows.values, faults)
        misplaced = misplaced or bool(headers)
        _list_faults(reading, chunk, faults, headers)
        if sheet.hand_made:
            is_level = any(at == 0 and n in rows.values.keys() - reading.numeric for n, at in reading.places.items())
            numbers = {name: rows.values[name] for name in reading.numeric}
            totals.add(None if is_level else chunk.cells[0], numbers, rows.lines)
        if outcome in rows.values:
            status.add(chunk.cells[reading.places[outcome]], rows.values[outcome], faults.get(outcome, {}))
        measures.add(rows)
        left_out.add(rows)
        gaps.add(rows, faults)
        count += len(rows) - len(chunk.ragged)
        if not problems:
            yield rows
    for row, why in totals.found():
        problems.add_row(row, why)
        misplaced = True  # its status is no value of the outcome, and needs no advice
    for problem in (*measures.found(reading.title, reading.derived), *status.found(reading.title(outcome))):
        problems.add(problem)
    if count and not part:
        _list_gaps(reading, gaps, study)
        for problem in () if problems else left_out.found(reading.title):  # a bad cell would count as a gap
            problems.add(problem)
    elif not part and not problems and study.baseline != "shared":  # where a site with no rows has a model too
        problems.add("there are no rows below the header. Export the table again.")
    if problems:
        raise problems.error(_MAP_OR_OMIT if reading.lacks_columns else status.advice() * (not misplaced))


def _list_faults(reading: Reading, chunk: Chunk, faults: Mapping[str, dict[int, Fault]], headers: range) -> None:
    for position, why in (dict.fromkeys(headers, SECOND_HEADER) | dict(chunk.ragged)).items():
        reading.problems.add_row(int(chunk.lines[position]), why)
    for name, bad in faults.items():
        below = {position: fault for position, fault in bad.items() if position not in headers}
        reading.problems.add_cells(reading.title(name), below, chunk.lines, by_cell=name not in reading.numeric)


def _list_gaps(reading: Reading, gaps: Gaps, study: Study) -> None:
    outcome = study.outcome.column
    for name in gaps.empty:
        if study.impute and name in study.fillable:  # the fit does without it, and says so
            continue
        variable = reading.variables.get(name)
        optional = variable is not None and variable.role in ("linear", "smooth", "local")
        fix = "If this site never records it, list it as 'absent'." if optional else "Check the export."
        reading.problems.add(f"the column {reading.title(name)} is empty: every value is missing. {fix}")
    if apart := ", ".join(map(reading.title, gaps.apart)):
        reading.problems.add(f"no row that has {reading.title(outcome)} has a value for {apart}. {SEPARATE_ROWS}")


def _leniently(reading: Reading) -> Iterator[Rows]:
    if reading.problems:
        raise reading.problems.error(_MAP_OR_OMIT)
    decimal = reading.table.layout.decimal
    if decimal is None and reading.sheet.separator not in (None, ","):
        raise TableError(
            f"{reading.table.name} may have decimal commas, and in a private release no row may settle how "
            """another is read. Set decimal = "," or decimal = "."."""
        )
    for _, rows, _ in reading.run(Marks(decimal)):
        yield rows


def read_to_predict(table: TableLike, study: Study, *, yes_no: Collection[str] = ()) -> Iterator[Batch]:
    """The study's predictors in batches. A bad cell spoils its own row only.

    `yes_no` names the numeric columns that held only 0 and 1 in training, and so may say true or false.
    """
    return (batch for _, batch in batches(open_to_predict(table, study, yes_no=yes_no)))


def open_to_predict(table: TableLike, study: Study, *, yes_no: Collection[str] = ()) -> Reading:
    """New rows may come under the site's names or the study's."""
    reading = Reading(as_table(table), study, study.inputs, purpose="predict", yes_no=yes_no)
    if reading.problems:
        raise reading.problems.error("A prediction needs every column that the model was fitted with.")
    return reading


def batches(reading: Reading, also: Sequence[int] = ()) -> Iterator[tuple[Chunk, Batch]]:
    """Each batch, beside its cells as stored, which include the columns at `also`."""
    decimal, sheet = reading.table.layout.decimal, reading.sheet
    # A file has one decimal mark, as it has one separator. Rows in memory may come from anywhere.
    marks = Marks(decimal)
    if sheet.hand_made:
        marks = MarksOfTable(decimal, sheet, reading.numeric.values(), confirm_only=True)
    for chunk, rows, faults in reading.run(marks, also):
        reasons = dict(chunk.ragged)
        for name, bad in faults.items():
            for position, fault in bad.items():
                reasons.setdefault(position, fault.describe(reading.title(name)))
        yield chunk, Batch(rows, reasons)
