"""Factorising one positive definite matrix, for its solutions, its determinant and its inverse.

No row has two levels of one category. So among the centred indicators of its levels, a Gram matrix is a diagonal plus a
matrix of rank two, and Woodbury's identity eliminates any number of them without a factorisation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import blas, block_diag, lapack

from transsmap_shared.arrays import Flags, Floats

MANY_LEVELS = 128
"""With fewer, a plain factorisation is as quick."""


@dataclass(frozen=True)
class Levels:
    """The columns `at`, among which a matrix is expected to be U C Uᵀ off its diagonal."""

    at: Flags
    vectors: Floats
    """U, with a row for every column of the matrix."""
    core: Floats
    """C."""

    def eliminating(self, kept: Flags, across: Floats, inverse: Floats) -> Self:
        """For the `kept` columns, once `across` `inverse` `across`ᵀ has been taken off their matrix."""
        return type(self)(self.at[kept], np.hstack([self.vectors[kept], across]), block_diag(self.core, -inverse))


@dataclass(frozen=True)
class Cholesky:
    """Of the `free` rows and columns of a matrix. Its solutions and its inverse are zero at the others."""

    free: Flags
    root: Floats

    @classmethod
    def of(cls, system: Floats, free: Flags | None = None) -> Self:
        """`system` holds the free part alone, and is overwritten. Raises LinAlgError unless it is positive definite."""
        root, failed = lapack.dpotrf(system.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        return cls(np.ones(len(root), bool) if free is None else free, root)

    @property
    def pivots(self) -> Floats:
        """What is left of each free diagonal entry when its turn comes. Their product is the determinant."""
        return np.asarray(self.root.diagonal() ** 2)

    def solve(self, rows: Floats) -> Floats:
        """Each of `rows` times the inverse."""
        found = np.zeros_like(rows)
        found[..., self.free] = lapack.dpotrs(self.root, rows[..., self.free].T)[0].T
        return found

    def leverages(self, rows: Floats) -> Floats:
        """xᵀA⁻¹x for each of `rows`, in half the time that the inverse would take."""
        scaled = blas.dtrsm(1.0, self.root, rows.T[self.free].T, side=1, overwrite_b=True)
        return np.asarray(np.einsum("ij,ij->i", scaled, scaled))

    def inverse(self) -> Floats:
        half = lapack.dpotri(self.root)[0]
        part: Floats = np.add(half, half.T, order="C")
        part.flat[:: len(part) + 1] /= 2
        if self.free.all():
            return part
        whole = np.zeros((len(self.free),) * 2)
        whole[np.ix_(self.free, self.free)] = part
        return whole


@dataclass(frozen=True)
class Bordered:
    """The same, for [[B, Fᵀ], [F, H]] where B = D + U C Uᵀ is the levels' part and D is diagonal.

    The inverse is D⁻¹ + Z K Zᵀ. Z holds D⁻¹U and [−F B⁻¹, I]ᵀ, and K holds −C (I + UᵀD⁻¹U C)⁻¹ and (H − F B⁻¹Fᵀ)⁻¹.
    """

    reciprocals: Floats
    vectors: Floats
    core: Floats
    pivots: Floats

    @classmethod
    def of(cls, matrix: Floats, penalty: Floats, free: Flags, levels: Levels) -> Self | None:
        """None if the levels are too few to pay, if the matrix lacks their form, or if B is nearly singular."""
        at, border = levels.at & free, free & ~levels.at
        if at.sum() < max(MANY_LEVELS, 2 * (border.sum() + len(levels.core))):
            return None
        u, probe = levels.vectors * at[:, None], np.cos(np.arange(len(at))) * at
        whole = matrix.diagonal() + penalty.diagonal()
        diagonal = np.where(at, whole - np.vecdot(u @ levels.core, u), 1.0)
        misfit = matrix @ probe + penalty @ probe - diagonal * probe - u @ (levels.core @ (probe @ u))
        if not ((np.abs(misfit) < 1e-10 * whole) & (diagonal > 1e-4 * whole))[at].all():
            return None
        reciprocals = at / diagonal
        v = u * reciprocals[:, None]
        capacitance = np.eye(len(levels.core)) + u.T @ v @ levels.core
        if (shrinkage := np.linalg.det(capacitance)) < 1e-6:
            return None
        core, across = -levels.core @ np.linalg.inv(capacitance), matrix[border] + penalty[border]
        lines = -across * reciprocals - across @ v @ core @ v.T
        lines[:, border] = np.eye(len(lines))
        rest = Cholesky.of(lines @ across.T)
        diagonal[border] = rest.pivots
        diagonal[np.flatnonzero(at)[-1]] *= shrinkage
        return cls(reciprocals, np.hstack([v, lines.T]), block_diag(core, rest.inverse()), diagonal[free])

    def solve(self, rows: Floats) -> Floats:
        return rows * self.reciprocals + rows @ self.vectors @ self.core @ self.vectors.T

    def inverse(self) -> Floats:
        whole = self.vectors @ self.core @ self.vectors.T
        whole.flat[:: len(whole) + 1] += self.reciprocals
        return whole


def factorise(matrix: Floats, penalty: Floats, free: Flags, levels: Levels | None) -> Cholesky | Bordered:
    """The `free` part of `matrix` + `penalty`. Raises LinAlgError unless that is positive definite."""
    if levels and (found := Bordered.of(matrix, penalty, free, levels)):
        return found
    if free.all():
        return Cholesky.of(matrix + penalty)
    return Cholesky.of((matrix[free] + penalty[free]).compress(free, axis=1), free)
