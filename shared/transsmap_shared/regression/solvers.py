"""Penalised regression from Gram matrices. Every array may be a stack, with one problem for each fold."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.basis import Basis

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


@dataclass(frozen=True)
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
    """Columns that span the directions that nothing identifies, padded with zeros; None if there are none."""


def positive_inverse(matrix: Floats) -> Floats:
    """The inverse of a positive definite matrix, or of a stack. A large one takes a third of the time by Cholesky."""
    if matrix.shape[-1] < _LARGE:
        return np.asarray(np.linalg.inv(matrix))
    if matrix.ndim > 2:
        return np.array([positive_inverse(each) for each in matrix])
    root, failed = lapack.dpotrf(matrix.T)
    if failed:
        return np.asarray(np.linalg.inv(matrix))
    half: Floats = lapack.dpotri(root, overwrite_c=True)[0]
    whole = half + half.T
    whole.flat[:: len(whole) + 1] /= 2
    return whole


def _system(gram: Floats, prior: Prior) -> tuple[tuple[Any, ...], Floats, Floats]:
    """Where the free coefficients are, their penalised Gram matrix with a diagonal near 1, and the scale for that."""
    free, every = np.flatnonzero(~prior.held), slice(prior.basis.size)
    block = (..., free[:, None], free) if prior.held.any() else (..., every, every)
    scale = 1 / np.sqrt(prior.basis.weight(gram)[..., None] + prior.penalty.diagonal()[free] + 1e-300)
    system = gram[block] + prior.penalty[block]
    system *= scale[..., :, None]
    system *= scale[..., None, :]
    return block, system, scale


def invert(gram: Floats, prior: Prior) -> Inverse:
    (block, system, scale), d = _system(gram, prior), prior.basis.size
    matrix = np.zeros((*gram.shape[:-2], d, d))
    with suppress(np.linalg.LinAlgError):
        inverse = positive_inverse(system)
        if max(inverse.max(), -inverse.min()) * d < 1 / RANK_TOLERANCE:
            inverse *= scale[..., :, None]
            inverse *= scale[..., None, :]
            matrix[block] = inverse
            return Inverse(matrix, None)
    values, vectors = np.linalg.eigh(system)
    known = (values > RANK_TOLERANCE)[..., None, :]
    vectors *= scale[..., :, None]
    matrix[block] = (vectors * known / np.where(known, values[..., None, :], 1)) @ np.swapaxes(vectors, -1, -2)
    open_directions = np.zeros_like(matrix)
    open_directions[block] = vectors * ~known / np.linalg.norm(vectors, axis=-2, keepdims=True)
    return Inverse(matrix, open_directions)


def solve(gram: Floats, prior: Prior, inverse: Inverse | None = None) -> Floats:
    """The θ for each row of the prior's centre that minimises the penalised sum of squares."""
    slope = gram[..., None, -1, :-1] - prior.centre @ gram[..., :-1, :-1]
    if inverse is None and prior.basis.size >= _LARGE:
        if gram.ndim > 2:
            return np.array([solve(each, prior) for each in gram])
        if (step := _by_cholesky(gram, prior, slope)) is not None:
            return prior.centre + step
    inverse = inverse or invert(gram, prior)
    return settle(prior.centre + slope @ inverse.matrix, inverse, prior.basis)


def _by_cholesky(gram: Floats, prior: Prior, slope: Floats) -> Floats | None:
    """`slope` times the inverse, for a third of the inverse's cost. None where the rows may leave θ open."""
    _, system, scale = _system(gram, prior)
    root, failed = lapack.dpotrf(system.T, overwrite_a=True, clean=False)
    if failed or root.diagonal().min() ** 2 < np.sqrt(RANK_TOLERANCE):
        return None
    step = np.zeros_like(slope)
    step[:, ~prior.held] = lapack.dpotrs(root, (slope[:, ~prior.held] * scale).T)[0].T * scale
    return step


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
