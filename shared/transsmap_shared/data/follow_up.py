"""Checks of the spans of time that the rows of a time to an event stand for."""

from collections.abc import Iterator

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table.cells import Missing
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.columns import ColumnReader, read_labels
from transsmap_shared.table.marks import Marks
from transsmap_shared.table.origin import Table
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import taken
from transsmap_shared.text import fold

_GLANCE_ROWS = 2000
_FEWEST_SEQUELS, _MOST_SEQUELS = 5, 0.8


def spans_of(study: Study, rows: Rows) -> Floats:
    """A line for each row: its number in the table, its status and its time, and its entry if the study has one."""
    return np.column_stack(
        [rows.lines, *(rows.values[name] for name in study.outcome.variables if name in rows.values)]
    )


def check_spans(study: Study, spans: Floats, person: Ints | None, table: Table) -> None:
    """Refuse spans that cannot be, and start-stop rows that the study would take to begin at zero."""
    if study.outcome.entry in study.variables:
        _check_entries(study, spans, person, table.name)
    elif person is None or len(np.unique(person)) < len(person):
        for column in _previous_times(study, spans, table):
            raise TableError(
                f"{table.name}: the column {column!r} holds the time at which the same person's row before ended, "
                "so these are start-stop rows. Without 'entry', each would be counted from time zero, and the risks "
                f'would be far too low. Set entry = "{column}" under [outcome] in the study, and `id` to the '
                "person's column. The entry is no predictor, and must not be listed as 'absent'."
            )


def _check_entries(study: Study, spans: Floats, person: Ints | None, table: str) -> None:
    (lines, status, time, entry), problems = spans.T, Problems(table)
    begins, ends = repr(study.outcome.entry), repr(study.outcome.time)
    for at in np.flatnonzero(entry > time):
        why = f"{begins} is later than {ends}. Both count from the same time zero, so {ends} is not a duration."
        problems.add_row(int(lines[at]), why)
    for at in np.flatnonzero((entry == time) & (time > 0) & (status > 0)):
        why = f"{begins} equals {ends}, so its event has no time at risk. Give finer times, or leave the row out."
        problems.add_row(int(lines[at]), why)
    if person is not None:
        order = np.lexsort((time, entry, person))
        order = order[entry[order] < time[order]]
        first, second = order[:-1], order[1:]
        for at in np.flatnonzero((person[first] == person[second]) & (entry[second] < time[first])):
            why = (
                f"it overlaps row {lines[first[at]]:.0f}, which has the same {study.id!r}. "
                f"Each of a person's rows must begin ({begins}) no earlier than the one before it ends ({ends})."
            )
            problems.add_row(int(lines[second[at]]), why, kind="overlap")
    if problems:
        raise problems.error()


def _previous_times(study: Study, spans: Floats, table: Table) -> Iterator[str]:
    """The columns that nearly always hold the time of the person's row before, among the table's first rows.

    Where nothing tells people apart, the row before is the one above, for each row whose value is above zero.
    """
    sheet = table.open(column for name in study.variables for column in table.layout.behind(name))
    status = set(map(fold, table.layout.behind(study.outcome.column)))
    places = [at for at, title in enumerate(sheet.header) if at not in sheet.unreadable and fold(title) not in status]
    if (chunk := next(sheet.chunks(places), None)) is None:
        return
    _, ours, theirs = np.intersect1d(spans[:, 0], chunk.lines, return_indices=True)
    time, missing, marks = spans[ours, 2], table.layout.missing_of(study), Marks(table.layout.decimal, sheet)
    for place, cells in chunk.cells.items() if len(time) else ():
        reader = ColumnReader.of_numbers(sheet, place, marks, missing)
        glance = reader.read(taken(cells, theirs[:_GLANCE_ROWS]))[0]
        if np.mean((glance >= 0) & (glance < time[:_GLANCE_ROWS])) < _MOST_SEQUELS:
            continue
        start = reader.read(cells)[0][theirs]
        if np.count_nonzero(np.isin(start[start > 0], time)) < _FEWEST_SEQUELS:
            continue
        order, later = np.arange(len(time)), start[1:] > 0
        name = table.layout.columns.get(study.id, study.id) if study.id else repeating_identifier(table, study)
        for at in [at for at, title in enumerate(sheet.header) if name and fold(title) == fold(name)][:1]:
            person = read_labels(chunk.cells[at], Missing(missing)).hash().to_numpy()[theirs]
            order = np.lexsort((time, person))
            later = person[order][1:] == person[order][:-1]
        sequels = np.count_nonzero(later & (start[order][1:] == time[order][:-1]))
        if sequels >= max(_FEWEST_SEQUELS, _MOST_SEQUELS * np.count_nonzero(later)):
            yield sheet.header[place].strip()
