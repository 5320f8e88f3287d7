"""Penalised regression from Gram matrices. Every array may be a stack, with one problem for each fold."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.factors import Bordered, Cholesky, Levels, factorise

RANK_TOLERANCE = 1e-11
"""A direction with less than this share of a unit column's sum of squares is not identified."""

WEAK_PRIOR_SD = 2.5
"""On the link scale, for each of `Basis.effects`. It keeps the estimate finite under separation."""

GAP_PRIOR_SD = 0.5
"""For the effect of lacking a value: on the link scale, or in residual standard deviations."""

_NEWTON_STEPS = 25
_LARGEST_EFFECT = 20.0
_LARGE = 64

Expansion = Callable[[Floats | None], tuple[Floats, Floats]]
"""See `Design.expand`."""


@dataclass(frozen=True, eq=False)
class Prior:
    """What a fit assumes. It minimises loss + (θ − centre)ᵀ penalty (θ − centre), with `held` at the centre."""

    basis: Basis
    penalty: Floats
    held: Flags
    centre: Floats
    """One row for each fit. Fits that differ only here share a factorisation."""

    @classmethod
    def flat(cls, basis: Basis) -> Self:
        """It only shrinks the flags for gaps, and keeps each shared curve as it is."""
        penalty = np.zeros(basis.size)
        penalty[basis.flags] = 1 / GAP_PRIOR_SD**2
        return cls(basis, np.diag(penalty), basis.departures, np.zeros((1, basis.size)))

    def weakened(self) -> Self:
        """With the weak prior added. A weaker one holds the intercept, for rows without a single event."""
        penalty = self.penalty + self.basis.effects / WEAK_PRIOR_SD**2
        penalty[self.basis.p, self.basis.p] += 1 / (2 * WEAK_PRIOR_SD) ** 2
        return replace(self, penalty=penalty)

    def holding(self, beta: Floats) -> Self:
        """One fit for each row of `beta`, with β held there, and free where that is NaN in every row."""
        held, centre = self.held.copy(), self.centre.repeat(len(beta), axis=0)
        held[: self.basis.p] = ~np.isnan(beta[0])
        centre[:, : self.basis.p] = np.nan_to_num(beta)
        return replace(self, held=held, centre=centre)


@dataclass(frozen=True)
class Inverse:
    """A generalised inverse of the penalised Gram matrix, which is zero at held coefficients."""

    matrix: Floats
    open: Floats | None
    """Columns that span what nothing identifies, padded with zeros in a stack; None if there is no such direction."""


def positive_inverse(matrix: Floats, penalty: Floats, levels: Levels | None = None) -> Floats:
    """The inverse of their sum, which is positive definite but for rounding."""
    if len(matrix) >= _LARGE:
        with suppress(np.linalg.LinAlgError):
            return factorise(matrix, penalty, np.ones(len(matrix), bool), levels).inverse()
    return np.asarray(np.linalg.inv(matrix + penalty))


def _sizes(gram: Floats, prior: Prior) -> Floats:
    """What each free coefficient's entry on the diagonal is measured against."""
    return prior.basis.weight(gram)[..., None] + prior.penalty.diagonal()[~prior.held] + 1e-300


def _factor(gram: Floats, prior: Prior) -> Cholesky | Bordered | None:
    """Of one large problem. Small ones are quicker inverted, a whole stack in one call."""
    if gram.ndim == 2 and (d := prior.basis.size) >= _LARGE and not prior.held.all():
        with suppress(np.linalg.LinAlgError):
            return factorise(gram[:d, :d], prior.penalty, ~prior.held, prior.basis.levels(gram))
    return None


def invert(gram: Floats, prior: Prior) -> Inverse:
    free, sizes, d = np.flatnonzero(~prior.held), _sizes(gram, prior), prior.basis.size
    if gram.ndim == 2 and d >= _LARGE:  # a column of zeros, such as a level without rows, is open by itself
        blank = ~prior.held & (gram.diagonal()[:d] + prior.penalty.diagonal() == 0)
        if 0 < blank.sum() < len(free):
            rest, units = invert(gram, replace(prior, held=prior.held | blank)), np.eye(d)[:, blank]
            return Inverse(rest.matrix, units if rest.open is None else np.hstack([rest.open, units]))
    if factor := _factor(gram, prior):
        matrix = factor.inverse()
        if (matrix.diagonal()[free] * sizes).max() * d < 1 / RANK_TOLERANCE:
            return Inverse(matrix, None)
    block, scale = (..., free[:, None], free) if len(free) < d else (..., slice(d), slice(d)), sizes[..., None] ** -0.5
    scales, matrix = scale * np.swapaxes(scale, -1, -2), np.zeros((*gram.shape[:-2], d, d))
    system = (gram[block] + prior.penalty[block]) * scales
    with suppress(np.linalg.LinAlgError):
        if not factor and np.abs(inverse := np.linalg.inv(system)).max() * d < 1 / RANK_TOLERANCE:
            matrix[block] = inverse * scales
            return Inverse(matrix, None)
    values, vectors = np.linalg.eigh(system)
    known = (values > RANK_TOLERANCE)[..., None, :]
    vectors *= scale
    matrix[block] = (vectors * known / np.where(known, values[..., None, :], 1)) @ np.swapaxes(vectors, -1, -2)
    count = max(int((~known).sum(axis=-1).max()), 1)  # the eigenvalues rise, so the open directions come first
    directions = np.zeros((*matrix.shape[:-1], count))
    directions[..., free, :] = (vectors * ~known / np.linalg.norm(vectors, axis=-2, keepdims=True))[..., :count]
    return Inverse(matrix, directions)


def solve(gram: Floats, prior: Prior, inverse: Inverse | None = None) -> Floats:
    """The θ for each row of the prior's centre that minimises the penalised sum of squares."""
    if inverse is None and gram.ndim > 2 and prior.basis.size >= _LARGE:
        return np.array([solve(each, prior) for each in gram])
    slope = gram[..., None, -1, :-1] - prior.centre @ gram[..., :-1, :-1]
    factor = None if inverse else _factor(gram, prior)
    if factor and (factor.pivots / _sizes(gram, prior)).min() >= np.sqrt(RANK_TOLERANCE):  # else θ may be open
        return prior.centre + factor.solve(slope)
    inverse = inverse or invert(gram, prior)
    return settle(prior.centre + slope @ inverse.matrix, inverse, prior.basis)


def squared_error(gram: Floats, theta: Floats) -> Floats:
    """The sum of squares that one Gram matrix gives at θ, or at each of a stack of them."""
    residual = np.concatenate([-theta, np.ones((*theta.shape[:-1], 1))], axis=-1)
    return np.asarray(np.vecdot(residual @ gram, residual))


def settle(theta: Floats, inverse: Inverse, basis: Basis) -> Floats:
    """Move θ along the open directions to where `Basis.effects` is least."""
    if inverse.open is None:
        return theta
    across = np.swapaxes(inverse.open, -1, -2)
    weighted = basis.effects @ inverse.open
    return theta - theta @ weighted @ np.linalg.pinv(across @ weighted, 1e-12, hermitian=True) @ across


def maximise(expand: Expansion, prior: Prior, start: Floats | None = None, tolerance: float = 1e-5) -> Floats:
    """The penalised maximum-likelihood θ for a prior with one centre.

    Where none exists (separation), or it is absurdly large, the estimate under the weak prior takes its place.
    """
    theta, found = _newton(expand, prior, start, _NEWTON_STEPS, tolerance)
    if prior.basis.outcome.quadratic:
        return theta
    free = theta[..., : prior.basis.p] * ~prior.held[: prior.basis.p]
    sizes = np.abs(free) * np.where(prior.basis.dummies, 1 / prior.basis.scale, 2.0)
    found &= sizes.max(axis=-1) < _LARGEST_EFFECT
    if found.all():
        return theta
    return np.where(found[..., None], theta, _newton(expand, prior.weakened(), None, 4 * _NEWTON_STEPS, tolerance)[0])


def _newton(
    expand: Expansion, prior: Prior, theta: Floats | None, steps: int, tolerance: float
) -> tuple[Floats, Flags]:
    def cost(loss: Floats, at: Floats) -> Floats:
        away = at - prior.centre[0]
        total: Floats = loss + np.vecdot(away @ prior.penalty, away)
        return total

    if theta is None or prior.basis.outcome.quadratic:
        theta = solve(expand(None)[0], prior)[..., 0, :]
    found = np.ones(theta.shape[:-1], bool)
    if prior.basis.outcome.quadratic:
        return theta, found
    gram, loss = expand(theta)
    for _ in range(steps):
        step = solve(gram, prior)[..., 0, :] - theta
        found = np.asarray(np.abs(step).max(axis=-1) < tolerance)  # the error after this step is about its square
        if found.all():
            return theta + step, found
        before = cost(loss, theta)
        for _ in range(8):
            gram, loss = expand(theta + step)
            worse = cost(loss, theta + step) > before * (1 + 1e-10) + 1e-10
            if not worse.any():
                break
            step = np.where(worse[..., None], step / 4, step)
        theta = theta + step
    return theta, found
