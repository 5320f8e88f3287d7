"""Telling whether two tables hold the same rows, from a 64-bit digest of each row.

These digests have no key, so whoever can guess a row can confirm it. They must be keyed before they are stored.
"""

import hashlib
import weakref
from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from transsmap_shared.data.dataset import Dataset
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows

Digests = NDArray[np.uint64]

ORIGINS: dict[str, tuple[tuple[str, ...], Digests]] = {}
"""By id, the columns and rows behind each release that this process made. They are never saved or pickled."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def remembered(release: Release, data: Dataset) -> Release:
    """The release, whose rows stay in `ORIGINS` for as long as it lives. A cluster's rows stay with its workers."""
    if data.chunks.remote:
        return release
    shared = {column for each in data.study.coefficients for column, _ in each.parts}
    columns = tuple(sorted(shared | data.study.outcome.variables.keys() & data.study.variables.keys()))
    ORIGINS[release.id] = columns, digests_of(data, columns)
    weakref.finalize(release, ORIGINS.pop, release.id, None)
    return release


def digests_of(data: Dataset, columns: Iterable[str]) -> Digests:
    return np.concatenate([np.zeros(0, np.uint64), *data.map(partial(row_digests, data.study, tuple(columns)))])


def row_digests(study: Study, columns: Iterable[str], rows: Rows) -> Digests:
    """A digest of each row's values in `columns`, whatever the order of the columns and of their levels.

    Numbers count to single precision, so that a table is known again after a trip through another file format.
    """
    digests = np.zeros(len(rows), np.uint64)
    for name in sorted(columns):
        values = rows.values[name]
        if levels := study.variables[name].levels:
            values = np.append(np.argsort(np.argsort(levels)), -1)[np.nan_to_num(values, nan=-1).astype(np.intp)]
        with np.errstate(over="ignore"):
            single = np.fmin(values.astype(np.float32) + np.float32(0), np.float32(np.inf))  # one zero, and one gap
        digests *= _MULTIPLIER
        digests += single.view(np.uint32)
    return _mixed(digests + _MULTIPLIER)


def table_digest(parts: Iterable[Digests]) -> str:
    """The same for the same rows, in any order and however they are split into parts."""
    return hashlib.sha256(str(sum(int(part.sum()) for part in parts) % 2**64).encode()).hexdigest()[:16]


def in_both(first: Digests, second: Digests) -> int:
    """How many of one table's rows the other has too. A row that is repeated counts as often as both have it."""
    (ours, our_counts), (theirs, their_counts) = (np.unique(each, return_counts=True) for each in (first, second))
    _, here, there = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    return int(np.minimum(our_counts[here], their_counts[there]).sum())


def _mixed(bits: Digests) -> Digests:
    """SplitMix64's finaliser, by which each bit of the input sways every bit of the output."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
