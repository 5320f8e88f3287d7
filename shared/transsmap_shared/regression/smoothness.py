"""How strong each penalty is, by restricted maximum likelihood (REML)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import warn
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.solvers import (
    Expansion,
    Inverse,
    Prior,
    invert,
    maximise,
    positive_inverse,
    solve,
    squared_error,
)

_STEPS = 200
_TURNS = 12
_SETTLED_DF = 1e-3
_MANY_PENALTIES = 25
_ROUGH_DF = (0.1, 0.03, 0.01)  # in the first turns, with many penalties, since the next Newton step moves them again
_START = 0.01  # times the number of rows: a curve with about two degrees of freedom


@dataclass(frozen=True)
class Penalties:
    """Quadratic forms in θ, each on coefficients of its own."""

    diagonals: Floats
    ridge: Floats | None = None
    """One more form, which need not be diagonal."""
    ridge_rank: int = 0
    caution: float = 1.0
    """Above 1, each degree of freedom must earn more before it is spent (mgcv's gamma)."""

    @classmethod
    def curvature(cls, basis: Basis) -> Self:
        """∫f″² for each automatic smooth term."""
        return cls(basis.roughness)

    def __len__(self) -> int:
        return len(self.diagonals) + (self.ridge is not None)

    @property
    def covered(self) -> Flags:
        return np.asarray(self.diagonals.any(axis=0) | (self.ridge is not None and self.ridge.diagonal() > 0))

    @property
    def ranks(self) -> Floats:
        return np.append(np.count_nonzero(self.diagonals, axis=1), self.ridge_rank)[: len(self)].astype(float)

    def on(self, chosen: Flags) -> Self:
        ridge = None if self.ridge is None else self.ridge[np.ix_(chosen, chosen)]
        return replace(self, diagonals=self.diagonals[:, chosen], ridge=ridge)

    def total(self, strengths: Floats) -> Floats:
        diagonal = strengths[: len(self.diagonals)] @ self.diagonals
        total = np.zeros((len(diagonal),) * 2) if self.ridge is None else strengths[-1] * self.ridge
        total.flat[:: len(diagonal) + 1] += diagonal
        return total

    def traces(self, matrix: Floats) -> Floats:
        """tr(matrix × form), for each form."""
        traces = self.diagonals @ matrix.diagonal()
        return traces if self.ridge is None else np.append(traces, np.vdot(matrix, self.ridge))

    def at(self, theta: Floats) -> Floats:
        values = self.diagonals @ theta**2
        return values if self.ridge is None else np.append(values, theta @ self.ridge @ theta)

    def added_to(self, base: Prior, strengths: Floats) -> Prior:
        return replace(base, penalty=base.penalty + self.total(strengths))

    def start(self, base: Prior, n: float | Floats) -> Prior:
        return self.added_to(base, np.full(len(self), _START * n))


@dataclass(frozen=True)
class SmoothFit:
    """A site's own fit, and the penalty that it chose."""

    prior: Prior
    theta: Floats
    gram: Floats
    """Of the loss near θ."""
    inverse: Inverse
    rows: float
    dispersion: float
    edf: float
    """Effective degrees of freedom."""

    @classmethod
    def at(cls, theta: Floats | None, prior: Prior, gram: Floats, n: float) -> Self:
        """At θ, or at the minimum of `gram`'s penalised squared error if that is None."""
        inverse = invert(gram, prior)
        theta = solve(gram, prior, inverse)[0] if theta is None else theta
        edf = float(np.einsum("ij,ij", inverse.matrix, gram[:-1, :-1]))
        least, most = prior.basis.outcome.dispersion
        dispersion = min(max(float(squared_error(gram, theta)) / max(n - edf, 1), least), most)
        return cls(prior, theta, gram, inverse, n, dispersion, edf)


def fit_smooth(
    plain: Prior, expand: Expansion, n: float, penalties: Penalties | None = None, start: Floats | None = None
) -> SmoothFit:
    """Fit, choosing the strengths of the penalties that are added to `plain`. The default is each curvature.

    Unless the loss is quadratic, a Newton step and a choice take turns, as in mgcv's bam, under the weak prior.
    """
    penalties = Penalties.curvature(plain.basis) if penalties is None else penalties
    if plain.basis.outcome.quadratic:
        gram = expand(None)[0]
        return SmoothFit.at(None, penalties.added_to(plain, choose_strengths(gram, plain, penalties, n)), gram, n)
    prior = plain
    if len(penalties):
        weak, strengths = plain.weakened(), None
        theta = maximise(expand, penalties.start(weak, n), tolerance=0.1) if start is None else start
        rough = _ROUGH_DF if start is None and len(penalties) > _MANY_PENALTIES else ()
        for settled in (*rough, *[_SETTLED_DF] * _TURNS):
            gram = expand(theta)[0]
            strengths = choose_strengths(gram, weak, penalties, n, strengths, settled)
            theta, before = solve(gram, prior := penalties.added_to(weak, strengths))[0], theta
            if settled == _SETTLED_DF and np.abs(theta - before).max() < 2e-3:
                return SmoothFit.at(theta, prior, gram, n)
    theta = maximise(expand, prior, start)
    return SmoothFit.at(theta, prior, expand(theta)[0], n)


def choose_strengths(
    gram: Floats, base: Prior, penalties: Penalties, n: float, start: Floats | None = None, settled: float = _SETTLED_DF
) -> Floats:
    """The λⱼ of the penalties Sⱼ that are added to `base`, by Fellner–Schall steps.

    A step sets λⱼ = φ dfⱼ / θᵀSⱼθ, where dfⱼ = rank Sⱼ − λⱼ tr(A⁻¹Sⱼ) is what those coefficients take of the
    degrees of freedom, and φ is the dispersion. The other columns are projected out first. Steps in log λ that keep
    their direction grow longer, since a penalty that is due to be infinite would otherwise creep there.
    """
    if not len(penalties):
        return np.zeros(0)
    basis, covered = base.basis, penalties.covered
    rough, rest = np.flatnonzero(covered), np.flatnonzero(~covered)
    others = invert(gram, replace(base, held=base.held | covered)).matrix[np.ix_(rest, rest)]
    spare, ends = max(n - np.vdot(others, gram[np.ix_(rest, rest)]), 1), np.append(rough, -1)
    reduced, across = gram[np.ix_(ends, ends)], gram[np.ix_(ends, rest)]
    reduced[:-1, :-1] += base.penalty[np.ix_(rough, rough)]
    across[:-1] += base.penalty[np.ix_(rough, rest)]
    reduced -= across @ others @ across.T
    system, slope, total = reduced[:-1, :-1], reduced[-1, :-1], reduced[-1, -1]
    forms, ranks, size = penalties.on(covered), penalties.ranks, float(basis.weight(gram))
    least, most = basis.outcome.dispersion
    levels = (levels := basis.levels(gram)) and levels.eliminating(covered, across[:-1], others)
    strengths = np.full(len(forms), _START * size) if start is None else start
    df, step, gain = np.full(len(forms), np.inf), np.zeros(len(forms)), np.ones(len(forms))
    for _ in range(_STEPS):
        inverse = positive_inverse(system, forms.total(strengths), levels)
        theta = inverse @ slope
        df, before = ranks - strengths * forms.traces(inverse), df
        if (np.abs(df - before) < settled * np.maximum(df, 1)).all():
            break
        dispersion = penalties.caution * min(max((total - theta @ slope) / spare, least), most)
        wanted = dispersion * np.maximum(df, 1e-12) / (np.abs(forms.at(theta)) + 1e-100)
        step, last = np.log(wanted / strengths), step
        gain = np.where(step * last > 0, np.minimum(2 * gain, 8), 1)
        longer = np.sign(step) * np.maximum(np.abs(step), np.minimum(gain * np.abs(step), 1))
        strengths = np.minimum(np.maximum(strengths * np.exp(longer), 1e-10 * size), 1e6 * size)
    else:
        warn(f"The penalties had not settled after {_STEPS} steps. The last ones are used, so validate the model.")
    return strengths
