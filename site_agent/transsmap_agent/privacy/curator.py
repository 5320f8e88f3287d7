"""The only code that sees both the rows and the noise. The guarantee rests on this file.

The curator answers one kind of question: the sum Σᵢ aᵢbᵢᵀ, where the vectors aᵢ and bᵢ are computed from row i alone.
It forces both into the unit ball and onto an integer grid, and gives each of a person's m rows the weight 1/m. So a
person moves the sum by at most GRID² in the Frobenius norm, whatever the question computed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from math import sqrt
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transsmap_agent.privacy.noise import Noise, Sums
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.table.rows import Rows

GRID = 1 << 16
SENSITIVITY = float(GRID**2)

_ROUNDING = 1e-9  # the noise is this much larger, which covers every floating-point error in the bounds and the shares
_EXACT_ROWS = 1 << 20  # whole numbers below 2¹⁶ · 2¹⁶ · 2²⁰ add exactly in float64, in any order
_BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class Bounded:
    """Vectors of whole numbers, no longer than GRID. A view may hold them, to bound them only once."""

    whole: Floats

    @classmethod
    def of(cls, vectors: "Floats | Self", weights: Floats | float = 1.0) -> Self:
        """Each is shortened to length 1 at most, and one of no finite length becomes zero."""
        if isinstance(vectors, Bounded):
            return cls(np.trunc(vectors.whole * weights)) if np.ndim(weights) else vectors
        length = lengths(vectors)
        whole = vectors * (weights * GRID / np.maximum(length, 1))
        if not (finite := np.isfinite(length)).all():
            whole[:, ~finite] = 0
        return cls(np.trunc(whole, out=whole))  # rounding toward zero never lengthens a vector


Question = Callable[[Any], Floats | tuple[Floats | Bounded, Floats]]
"""From a block of rows to their vectors a, or a and b. The last axis runs over the rows.

A row's vectors must not depend on any other person's rows, to the last bit. So a question uses no floating-point BLAS.
"""


class Curator:
    """Answers questions about a site's rows with Gaussian noise, until `rho` is spent.

    Examples
    --------
    >>> curator = Curator(data, 0.08, Noise.of(data, None, None))
    >>> people = curator.ask(lambda rows: np.ones((1, len(rows))), share=0.1)[0]
    """

    def __init__(self, data: Dataset, rho: float, noise: Noise) -> None:
        self.rho, self.spent, self._noise = rho, 0.0, noise
        self._rows, self._person = _blocks(data)
        self._weights = None if self._person is None else 1 / np.bincount(self._person)[self._person]
        self._seen: Chunks[Any] = self._rows

    def look_through(self, view: Callable[[Rows], object], row_bytes: int) -> None:
        """From now on, questions get `view(rows)`, which is worked out once if it fits in memory."""
        self._seen = self._rows.then(partial(_quietly, view)).kept(row_bytes)

    def sd(self, share: float) -> float:
        """The standard deviation of an answer that costs this share of `rho`."""
        return (1 + _ROUNDING) / sqrt(2 * self.rho * share)

    def ask(self, question: Question, share: float, *, summed: bool = False) -> Floats:
        """The noisy sum over people, in units where one person adds at most 1.

        A person adds the mean of their rows' terms. With `summed`, for a time to an event, they add the sum, shortened.
        """
        if not 0 < share <= 1 + _ROUNDING / 10 - self.spent:
            raise RuntimeError("The fit asked for more than its privacy budget.")
        self.spent += share
        return self._noise.add(self.exact_sums(question, summed), self.sd(share) * SENSITIVITY) / SENSITIVITY

    def exact_sums(self, question: Question, summed: bool = False) -> Sums:
        """Σ abᵀ on the grid, with no rounding and no overflow. Only `ask` and the audit may call this."""
        per_row = [] if self._person is None or self._weights is None else [self._person if summed else self._weights]
        work = _sum_of_people if summed and per_row else _sum_of_rows
        limit = np.iinfo(np.int64).max  # clamping brings two sums no further apart
        total = reduce(np.add, self._seen.map(partial(_quietly, work, question), *per_row))
        return np.asarray(np.clip(total, -limit, limit), np.int64)


def lengths(vectors: Floats) -> Floats:
    """Summed in order, so that the rounding, unlike that of BLAS, cannot depend on the other rows of the block."""
    return np.asarray(np.sqrt(reduce(np.add, (line * line for line in vectors))))


def _sum_of_rows(question: Question, block: object, weights: Floats | float = 1.0) -> NDArray[np.object_]:
    """As Python's integers, which cannot overflow."""
    found = question(block)
    a, b = found if isinstance(found, tuple) else (found, np.ones((1, found.shape[1])))
    same, a = a is b and np.ndim(weights) == 0, Bounded.of(a).whole
    b = a if same else Bounded.of(b, weights).whole
    runs = (slice(at, at + _EXACT_ROWS) for at in range(0, a.shape[1] or 1, _EXACT_ROWS))
    total = reduce(np.add, ((a[:, run] @ b[:, run].T).astype(np.int64).astype(object) for run in runs))
    return np.asarray(total if isinstance(found, tuple) else total[:, 0])


def _sum_of_people(question: Question, block: object, person: Ints) -> NDArray[np.object_]:
    """Each person's rows lie together in one block, and their sum is then bounded as if it were one row."""
    found = question(block)
    a, b = found if isinstance(found, tuple) else (found, np.ones((1, len(person))))
    terms = (Bounded.of(a).whole[:, None] * Bounded.of(b).whole).reshape(-1, len(person))
    people = np.add.reduceat(terms, np.flatnonzero(np.diff(person, prepend=-1)), axis=1) / SENSITIVITY
    total = _sum_of_rows(np.asarray, people)
    return total.reshape(-1, len(b)) if isinstance(found, tuple) else total


def _blocks(data: Dataset) -> tuple[Chunks[Rows], Ints | None]:
    """The rows in blocks, and whose each row is. A time to an event is cut into blocks of whole people."""
    if not data.n:
        labels = {data.study.id: pl.Series(dtype=pl.String)} if data.study.id else {}
        nobody = Rows(dict.fromkeys(data.study.variables, np.zeros(0)), np.zeros(0, np.intp), labels)
        return Chunks.of([nobody]), None
    if data.study.outcome.separable:
        return data.chunks, data.person
    rows, person, cuts = Rows.join(data.map(lambda rows: rows)), data.person, np.arange(0, data.n, _BLOCK_ROWS)
    if person is not None:
        order = np.argsort(person, kind="stable")
        rows, person = rows.take(order), person[order]
        cuts = np.unique(np.searchsorted(person, person[cuts]))
    blocks = [rows.take(slice(*ends)) for ends in pairwise([*cuts, data.n])]
    return Chunks.of(blocks), person


def _quietly(work: Callable[..., Any], *arguments: object) -> Any:
    with np.errstate(all="ignore"):  # a warning would depend on the rows
        return work(*arguments)
