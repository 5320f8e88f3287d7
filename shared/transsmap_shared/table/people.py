"""Finding the column that tells people apart, where one person has several rows."""

import re
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
import polars as pl

from transsmap_shared.arrays import Ints
from transsmap_shared.study import Study
from transsmap_shared.table.cells import Missing
from transsmap_shared.table.columns import read_labels
from transsmap_shared.table.origin import Table
from transsmap_shared.table.reading import Reading
from transsmap_shared.table.sheet import Cells, Coded, holds_numbers
from transsmap_shared.text import fold, words

MIN_PEOPLE = 10
"""With fewer different values, only a column that is plainly named and numbered counts as people."""

KEY = "id|identifier|key|no|nr|num|number|code"
_PERSON = "patient|subject|subj|person|participant|individual|respondent|volunteer|client|student|pupil"
NAMES_A_PERSON = re.compile(
    rf"((unique|anon\w*|pseudo\w*|hashed|study) ?)?({_PERSON})( ?({KEY}|name|hash|ref|uuid))?"
    rf"|(pat|pt|usubj|child|member|case|nhs|medical record) ?({KEY})|(record ?|study ?|p|u)?id|mrn|ssn|pseudonym"
)
NAMES_A_KEY = re.compile(
    rf"(.+ )?(id|uuid|guid|identifier)|id .+|(record|serial|account|chart) ?({KEY})|unnamed \d+|nr"
)
_NAMES_ANOTHER_THING = re.compile(
    r"\b(site|cent(er|re)|hospital|clinic|school|district|region|county|country|ward|zip|post|visit|wave|study|trial"
    r"|arm|group|treatment|doctor|physician|surgeon|nurse|provider|item|fold|icd|diagnosis|drug|procedure|room|bed"
    r"|batch|plate|(unit|date|week|month|year|day|time)s?\b)"
)
_SERIAL = r"^([A-Za-z]+[-_ ]?)[0-9]{2,}$"  # as P017
_DIGEST = r"^[0-9a-f-]{12,}$|^[0-9A-F-]{12,}$"
_GLANCE_CELLS = 200


def likeness_to_person(name: str, some: pl.Series) -> int:
    """From 0 to 3, by a column's name, or else by the shape of `some` of its values as text."""
    if (rank := _rank_of_name(name)) is not None:
        return rank
    if some.n_unique() < MIN_PEOPLE:
        return 0
    prefixes = some.str.extract(_SERIAL)
    diagnoses = some.str.contains(r"^[A-OQRT-Z]\d\d$").all()  # as I21; P01 and S01 are more often people
    serial = not prefixes.null_count() and prefixes.n_unique() == 1 and not diagnoses
    return int(serial or (some.str.contains(_DIGEST).all() and some.str.contains("[A-Fa-f]").any()))


def repeats(rank: int, some: pl.Series, chunks: Iterable[Ints]) -> bool:
    """Whether a column of that likeness has enough different values to be people, and one of them twice."""
    needed = 3 if rank == 3 and some.str.contains("[0-9]").all() else MIN_PEOPLE
    later = iter(chunks)
    first = next(later)  # which settles most tables
    return _repeat_among(first, needed) or _repeat_among(np.concatenate([first, *later]), needed)


def keys_of(cells: Cells, missing: Missing) -> Ints:
    """A number for each cell that names someone, the same for the same name."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iu":
        return cells.astype(np.int64, copy=False)
    if isinstance(cells, pl.Series) and cells.dtype.is_signed_integer():
        return cells.drop_nulls().to_numpy().astype(np.int64, copy=False)
    return read_labels(cells, missing).drop_nulls().hash().to_numpy().view(np.int64)


def repeating_identifier(table: Table, study: Study) -> str | None:
    """A column that the study does not read, and that seems to identify people who have several rows."""
    if study.id:
        return None
    used = {fold(column) for name in study.variables for column in table.layout.behind(name)}
    sheet = Reading(table, study, {}, purpose="part", known=used).sheet  # only the rows within `where`
    places = [at for at, name in enumerate(sheet.header) if fold(name) not in used and _rank_of_name(name) != 0]
    first = next(sheet.chunks(places), None) if places else None
    if first is None:
        return None
    missing = Missing(table.layout.missing_of(study))
    glances = {
        at: read_labels(_some(cells), missing).drop_nulls()
        for at, cells in first.cells.items()
        if _rank_of_name(sheet.header[at]) or not _is_measured(cells)
    }
    ranks = {at: likeness_to_person(sheet.header[at], some) for at, some in glances.items()}
    for at in sorted(filter(ranks.get, ranks), key=lambda at: -ranks[at]):
        chunks = chain([first], () if table.remote else islice(sheet.chunks([at]), 1, None))
        if repeats(ranks[at], glances[at], (keys_of(chunk.cells[at], missing) for chunk in chunks)):
            return sheet.header[at].strip()
    return None


def _rank_of_name(name: str) -> int | None:
    """None where the name says nothing either way."""
    name = words(name)
    if NAMES_A_PERSON.fullmatch(name):
        return 3
    if not name or _NAMES_ANOTHER_THING.search(name):
        return 0
    return 2 if NAMES_A_KEY.fullmatch(name) else None


def _repeat_among(keys: Ints, needed: int) -> bool:
    ordered = np.sort(keys)
    return needed <= 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])) < len(ordered)


def _is_measured(cells: Cells) -> bool:
    return holds_numbers(cells) or (isinstance(cells, pl.Series) and cells.dtype.is_temporal())


def _some(cells: Cells) -> Cells:
    if isinstance(cells, Coded):
        return cells.distinct[:: 1 + len(cells.distinct) // _GLANCE_CELLS]
    return cells[:: 1 + len(cells) // _GLANCE_CELLS]
