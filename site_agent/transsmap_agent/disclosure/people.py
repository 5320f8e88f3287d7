"""Every rule counts people, so a release must know whose rows are whose."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_PEOPLE

IN_A_CONFIG = "set one_row_per_person = true for this study in site.toml"

_BATCH_ROWS, _CHUNK_ROWS = 1 << 19, 1 << 15


def require_person(study: Study, table: Table, statement: str = IN_A_CONFIG) -> None:
    """Refuse a repeating identifier that the study does not declare. `statement` is how an owner says it is none."""
    if column := repeating_identifier(table, study):
        raise DisclosureError(
            f"{column!r} looks like an identifier, and its values repeat. A release would count one person's rows "
            f'as several people. If a person can have several rows, add id = "{column}" to the study. '
            f"If each row is another person, {statement}."
        )


def require_size(data: Dataset, rules: Rules, *, proven: bool) -> None:
    """Refuse a site that is too small for a draw with a proof, or for one without."""
    if data.people < (least := rules.least_people(proven=proven)):
        lost = f" ({data.shortfall})" if data.incomplete else ""
        way = f" A study with figures needs only {FEW_PEOPLE}." * (data.people >= rules.least_people(proven=True))
        raise DisclosureError(
            f"A release needs at least {least} {counted(data.study)}, and {data.people} are usable{lost}. "
            f"Wait for more.{way * bool(data.study.lacks_figures)}{data.remedy}"
        )


def repeated(data: Dataset) -> tuple[Ints, ...]:
    """Each row's person, as an argument for a pass, if anyone has several rows."""
    return (data.person,) if data.person is not None and data.people < data.n else ()


def by_person(data: Dataset) -> Dataset:
    """The same rows, with each person's side by side in one chunk. If they are not so already, they are gathered."""
    if data.person is None or data.people == data.n:
        return data
    person, seams = data.person, np.cumsum(data.chunks.sizes[:-1], dtype=np.intp)
    if (person[1:] >= person[:-1]).all() and (person[seams] > person[seams - 1]).all():
        return data
    visits = np.bincount(person)
    chunk_of = np.cumsum(visits) // _CHUNK_ROWS
    batch_of = chunk_of // (_BATCH_ROWS // _CHUNK_ROWS)

    def gathered() -> Iterator[Rows]:
        for number in np.unique(batch_of):
            chosen = (batch_of == number)[person]
            rows, theirs = data.collect(chosen), person[chosen]
            order = np.argsort(theirs, kind="stable")
            yield from map(rows.take, np.split(order, np.flatnonzero(np.diff(chunk_of[theirs[order]])) + 1))

    grouped = replace(data, chunks=Chunks.stored(gathered(), on_disk=data.n > _BATCH_ROWS)).settled()
    vars(grouped)["person"] = np.repeat(np.arange(len(visits)), visits)  # numbering them again takes four such arrays
    return grouped


def each_person(values: Floats, person: Ints | None, combine: np.ufunc = np.add) -> Floats:
    """In a chunk of `by_person`, each person's total of `values`, whose last axis runs over the rows."""
    if person is None:
        return values
    return np.asarray(combine.reduceat(values, np.flatnonzero(np.diff(person, prepend=-1)), axis=-1))
