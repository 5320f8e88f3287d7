"""The only code that sees both the rows and the noise. The guarantee rests on this file.

The curator answers one kind of question: the sum Σᵢ aᵢbᵢᵀ, where the vectors aᵢ and bᵢ are
computed from row i alone. It forces both into the unit ball and onto an integer grid, so a row
moves the sum by ‖a‖‖b‖ ≤ GRID² in the Frobenius norm, whatever the question computed.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transsmap_shared.arrays import Floats

GRID = 1 << 16
SENSITIVITY = float(GRID**2)
SHARES = 1000
"""A release's budget is cut into this many equal shares."""

Question = Callable[[Floats], tuple[Floats, Floats]]
"""From a block of rows to their vectors a and b. In all three arrays, the last axis runs over rows."""

Sums = NDArray[np.int64]
Whole = NDArray[np.object_]  # Python's integers, which cannot overflow

AddUp = Callable[[Callable[[Floats], Whole]], Whole]
"""One pass over the rows: adds up a function of each block. A block has 2²⁰ rows at most."""


class Curator:
    """Answers questions with Gaussian noise until `rho` is spent."""

    def __init__(self, add_up: AddUp, rho: float) -> None:
        self._add_up, self.rho = add_up, rho
        self._left = SHARES

    def noise(self, shares: int) -> float:
        """The standard deviation of an answer that costs `shares`."""
        return (1 + 1e-9) / sqrt(2 * self.rho * shares / SHARES)  # a little more, to cover rounding

    def ask(self, question: Question, shares: int) -> Floats:
        """The noisy sum, in units where one row adds at most 1."""
        if not 0 < shares <= self._left:
            raise RuntimeError("The fit asked for more than its privacy budget.")
        self._left -= shares
        sums = exact_sums(self._add_up, question)
        return self.add_noise(sums, self.noise(shares) * SENSITIVITY) / SENSITIVITY

    def add_noise(self, sums: Sums, scale: float) -> Floats:
        return np.array(gaussian(scale)(sums.ravel()), dtype=float).reshape(sums.shape)


@lru_cache
def gaussian(scale: float) -> Any:
    """OpenDP's discrete Gaussian mechanism. It takes no seed, and saturates instead of overflowing."""
    import opendp.prelude as dp

    dp.enable_features("contrib")
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64"), scale)


def exact_sums(add_up: AddUp, question: Question) -> Sums:
    """Σ abᵀ on the grid, with no rounding and no overflow."""

    def block_sums(block: Floats) -> Whole:
        with np.errstate(all="ignore"):  # a warning would depend on the rows
            a, b = map(_on_grid, question(block))
        # Whole numbers below 2¹⁶ · 2¹⁶ · 2²⁰ add exactly in float64, in any order.
        return (a @ b.T).astype(np.int64).astype(object)

    limit = np.iinfo(np.int64).max  # clamping brings two sums no further apart
    return np.clip(add_up(block_sums), -limit, limit).astype(np.int64)


def into_ball(vectors: Floats) -> Floats:
    """Shorten each row's vector to length 1 at most. One of no finite length becomes zero."""
    length = np.sqrt(add_in_order(vectors * vectors))
    return np.where(np.isfinite(length), vectors / np.maximum(length, 1), 0)


def add_in_order(parts: Iterable[Floats]) -> Floats:
    """A sum whose rounding, unlike that of BLAS, cannot depend on which other rows are in the block."""
    return reduce(np.add, parts)


def _on_grid(vectors: Floats) -> Floats:
    # Rounding toward zero never lengthens a vector.
    return np.trunc(into_ball(vectors) * GRID)
