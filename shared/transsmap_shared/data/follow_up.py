"""Checks of the spans of time that the rows of a time to an event stand for."""

from functools import partial

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.study import Study
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.rows import Rows


def check_spans(study: Study, chunks: Chunks[Rows], person: Ints | None, table: str) -> None:
    """Refuse a row that ends before it begins, and rows of one person that overlap. The error names the rows."""
    outcome, problems = study.outcome, Problems(table)
    if not chunks.sizes:
        return
    entry, time, status, lines = np.concatenate(chunks.map(partial(_spans, study)), axis=1)
    begins, ends = repr(outcome.entry), repr(outcome.time)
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


def _spans(study: Study, rows: Rows) -> Floats:
    names = study.outcome.entry, study.outcome.time, study.outcome.column
    return np.array([*(rows.values[name] for name in names if name), rows.lines])
