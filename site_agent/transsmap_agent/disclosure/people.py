"""Every rule counts people, so a release must know whose rows are whose."""

from dataclasses import replace

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.chunks import Chunks, LocalStore
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.thresholds import FEW_PEOPLE

IN_A_CONFIG = "set one_row_per_person = true for this study in site.toml"

_BATCH_ROWS, _CHUNK_ROWS = 1 << 20, 1 << 15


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
    steps, seams = np.diff(data.person), np.cumsum(data.chunks.sizes[:-1], dtype=np.intp) - 1
    if (steps >= 0).all() and steps[seams].all():
        return data
    store, sizes = LocalStore(), []
    chunk_of = (np.cumsum(np.bincount(data.person)) // _CHUNK_ROWS).astype(np.int32)
    batch = (chunk_of // (_BATCH_ROWS // _CHUNK_ROWS))[data.person]
    for number in np.unique(batch):
        rows, person = data.collect(batch == number), data.person[batch == number]
        order = np.argsort(person, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(chunk_of[person[order]])) + 1):
            chunk = rows.take(part)
            store.add(chunk, 8 * len(part) * (3 + len(chunk.values)))
            sizes.append(len(part))
    return replace(data, chunks=Chunks.of(store, sizes)).settled()


def each_person(values: Floats, person: Ints | None, combine: np.ufunc = np.add) -> Floats:
    """In a chunk of `by_person`, each person's total of `values`, whose last axis runs over the rows."""
    if person is None:
        return values
    return np.asarray(combine.reduceat(values, np.flatnonzero(np.diff(person, prepend=-1)), axis=-1))
