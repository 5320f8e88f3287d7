"""A table's rows, typed by the study: checked as a whole for a fit, or each on its own."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.table.checks.measures import Measures
from transsmap_shared.table.checks.missing_codes import CodeFinder
from transsmap_shared.table.checks.shape import SEPARATE_ROWS, Shape
from transsmap_shared.table.checks.status import Status
from transsmap_shared.table.origin import Table, TableLike, as_table
from transsmap_shared.table.reading import Batch, Reading
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import Sheet
from transsmap_shared.text import fold

_MAP_OR_OMIT = "Give your own name for a column under 'columns', or list one that you never record as 'absent'."


def read_rows(
    table: TableLike, study: Study, *, labels: Sequence[str] = (), lenient: bool = False, part: bool = False
) -> Iterator[Rows]:
    """The study's columns in chunks, with NaN where a value is missing, and `study.id` and `labels` as text.

    Raises one TableError that lists every problem. A `part` of a larger table may be empty, or have an
    empty column. With `lenient`, for differential privacy, each row is read on its own and nothing is
    reported about it: no range is checked, and a bad cell becomes NaN.
    """
    table, names = as_table(table), list(dict.fromkeys([*filter(None, [study.id]), *labels]))
    table.layout.check_against(study)
    if not lenient:
        return _strictly(Reading(table, study, study.variables, names, purpose="part" if part else "fit"))
    yes_no = [name for name, variable in study.variables.items() if variable.range == (0, 1)]
    unbounded = {name: replace(variable, range=None) for name, variable in study.variables.items()}
    return _leniently(Reading(table, study, unbounded, names, purpose="private", yes_no=yes_no))


def _strictly(reading: Reading) -> Iterator[Rows]:
    study, problems, advice = reading.study, reading.problems, _MAP_OR_OMIT * reading.header.lacks_columns
    if not reading.places:
        raise problems.error(advice)
    categories = {name: reading.places.get(name) for name, variable in study.variables.items() if variable.levels}
    shape, left_out = Shape(problems, reading.sheet, categories), LeftOut(study, reading.places)
    labels = {name: reading.sheet.value_labels.get(place) for name, place in reading.places.items()}
    numbers = reading.table.layout.numbers
    measures = Measures(study, {name: CodeFinder(labels[name], numbers.get(name, {})) for name in reading.numeric})
    status, faulty = Status(study, reading.table.layout, labels.get(outcome := study.outcome.column)), set[str]()
    for chunk, rows, faults in reading.run([0] if reading.sheet.hand_made else []):
        headers = shape.add(chunk, rows.values, faults)
        for name, bad in faults.items():
            title = reading.title(name)
            for position in sorted(bad.keys() - headers):
                fault = bad[position]  # each undeclared level is a kind of fault of its own
                kind = fault.cell if name in categories else fault.why[:12]
                problems.add_row(int(chunk.lines[position]), fault.describe(title), column=title, kind=kind)
        faulty.update(faults)
        if outcome in rows.values:
            status.add(chunk.cells[reading.places[outcome]], rows.values[outcome], faults.get(outcome, {}))
        measures.add(rows)
        left_out.add(rows)
        if not problems:
            yield rows
    shape.finish()
    problems.add(*measures.found(reading.title, reading.derived), *status.found(reading.title(outcome)))
    if reading.purpose == "fit" and shape.rows:
        problems.add(*_lacking(reading, left_out, faulty))
        if not problems:  # a bad cell would count as a gap
            problems.add(*left_out.found(reading.title))
    elif reading.purpose == "fit" and not problems and study.baseline != "shared":  # else the network's model serves
        problems.add("there are no rows below the header. Export the table again.")
    if problems:  # the status of a row that is out of place is no value of the outcome, and needs no advice
        raise problems.error(advice or status.advice() * (not shape.misplaced))


def _lacking(reading: Reading, left_out: LeftOut, faulty: Collection[str]) -> Iterator[str]:
    """The columns that have no value at all, and those that have none on a row with the outcome."""
    study, outcome = reading.study, reading.study.outcome.column
    empty = [name for name in reading.places if name in left_out.empty and name not in faulty]
    apart = [name for name in reading.places if name in left_out.apart and name not in (*faulty, *empty)]
    for name in empty:
        optional = name in study.fillable
        if not (optional and study.impute):  # with which the fit does without it, and says so
            fix = "If this site never records it, list it as 'absent'." if optional else "Check the export."
            yield f"the column {reading.title(name)} is empty: every value is missing. {fix}"
    if apart and outcome in reading.places and outcome not in (*faulty, *empty):
        titles = ", ".join(map(reading.title, apart))
        yield f"no row that has {reading.title(outcome)} has a value for {titles}. {SEPARATE_ROWS}"


def _leniently(reading: Reading) -> Iterator[Rows]:
    if reading.problems:
        raise reading.problems.error(_MAP_OR_OMIT)
    if reading.table.layout.decimal is None and reading.sheet.separator not in (None, ","):
        raise TableError(
            f"{reading.table.name} may have decimal commas, and in a private release no row may settle how "
            """another is read. Set decimal = "," or decimal = "."."""
        )
    for _, rows, _ in reading.run():
        yield rows


def read_to_predict(table: TableLike, study: Study, *, yes_no: Collection[str] = ()) -> Iterator[Batch]:
    """The study's predictors in batches. A bad cell spoils its own row only.

    `yes_no` names the numeric columns that held only 0 and 1 in training, and so may say true or false.
    """
    return (batch for _, batch in open_to_predict(as_table(table), study, yes_no=yes_no).batches())


def open_to_predict(table: Table, study: Study, *, yes_no: Collection[str] = ()) -> Reading:
    """New rows may come under the site's names or the study's."""
    table.layout.check_against(study)
    reading = Reading(table, study, study.inputs, purpose="predict", yes_no=yes_no)
    if reading.problems:
        raise reading.problems.error("A prediction needs every column that the model was fitted with.")
    return reading


def open_derived(table: Table, known: Iterable[str], missing: Sequence[str] = ()) -> Sheet:
    """With no study yet: the rows within `where`, and the derived columns after the stored ones that they may replace.

    The header is the row that has the names `known`.
    """
    names = list(table.layout.derive)
    unwritten = Study.from_dict({"name": "s", "missing": missing, "outcome": {"column": "\0"}, "linear": {"\1": {}}})
    reading = Reading(table, unwritten, {}, names, known=known)
    if reading.problems:
        raise reading.problems.error()
    stored = (name * (fold(name) not in map(fold, names)) for name in reading.sheet.header)
    return replace(reading.sheet, header=(*stored, *names))
