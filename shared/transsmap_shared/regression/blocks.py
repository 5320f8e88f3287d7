"""Rows dealt into blocks, the pieces that folds and bootstrap draws are made of.

A person's rows share a block. Squared error depends on a block only through its Gram matrix, so in a
large table d + 1 stand-in rows with that matrix replace each block, and later steps never see n.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.design import Design
from transsmap_shared.study.outcomes import SQUARED_ERROR
from transsmap_shared.table.rows import Rows

BLOCKS = 40


def deal(data: Dataset, count: int, seed: int) -> Ints:
    """Each row's block, of `count` even ones. Events, and counts above zero, are dealt evenly too."""
    order = np.random.default_rng(seed).permutation(data.people)
    if (events := data.events) is not None:
        share = events if data.person is None else np.bincount(data.person, events) / np.bincount(data.person)
        order = order[np.argsort(share[order], kind="stable")]
    block = np.empty(data.people, np.intp)
    block[order] = np.resize(np.arange(count), data.people)
    return block if data.person is None else block[data.person]


def worth_summarising(n: int, basis: Basis, block: Ints) -> bool:
    return n > 2 * (int(block.max()) + 1) * (basis.size + 1)


@dataclass(frozen=True)
class Sample:
    """The rows that checks and evidence come from, and their design. Unless the table is large, that is all of it."""

    data: Dataset
    basis: Basis

    @cached_property
    def rows(self) -> Rows:
        return self.data.collect(self.data.sampled)

    @cached_property
    def design(self) -> Design:
        return self.basis.design(self.rows)


@dataclass(frozen=True)
class Blocked:
    """A whole table's design, in memory."""

    basis: Basis
    design: Design
    block: Ints

    @classmethod
    def of(cls, sample: Sample, block: Ints) -> Self:
        """All the table's rows, or their stand-ins where those lose nothing and are far fewer."""
        data, basis = sample.data, sample.basis
        if basis.outcome.quadratic and worth_summarising(data.n, basis, block):
            return cls.summarised(data, basis, block, None)
        design = sample.design if data.sampled.all() else basis.design(data.collect(np.ones(data.n, bool)))
        return cls(basis, design, block)

    @classmethod
    def summarised(cls, data: Dataset, basis: Basis, block: Ints, theta: Floats | None) -> Self:
        """Stand-ins whose squared error is the loss or, for other families, matches it near θ."""
        sizes = np.bincount(block)
        grams = np.sum(data.map(partial(_grams, basis, theta, len(sizes)), block), axis=0)
        used, width = np.flatnonzero(sizes), basis.size + 1
        values, vectors = np.linalg.eigh(grams[used])
        roots = np.swapaxes(vectors * np.sqrt(np.maximum(values, 0))[:, None, :], 1, 2).reshape(-1, width)
        worth = np.repeat(sizes[used] / width, width)
        design = Design(SQUARED_ERROR, roots[:, :-1], roots[:, -1], np.zeros(len(roots)), worth)
        return cls(basis, design, used.repeat(width))

    def take(self, which: Flags) -> Self:
        return replace(self, design=self.design.take(which), block=self.block[which])

    @cached_property
    def numbered(self) -> Ints:
        """The blocks, numbered from 0 without gaps."""
        return np.unique(self.block, return_inverse=True)[1]


def _grams(basis: Basis, theta: Floats | None, count: int, rows: Rows, block: Ints) -> Floats:
    order = np.argsort(block.astype(np.min_scalar_type(count)), kind="stable")
    design = basis.design(replace(rows, labels={}).take(order)).working(theta)
    edges = np.searchsorted(block[order], np.arange(count + 1))
    return np.array([design.take(slice(start, end)).gram() for start, end in pairwise(edges)])
