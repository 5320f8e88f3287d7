"""The blurred fit: an estimating equation in which each person's score is bounded, with noise added to it once.

With H the penalised curvature and R the released terms, uᵢ = (H⁻¹_RR)^(−1/2) (H⁻¹xᵢ)_R is row i with the other
columns removed, whitened. Its residual rᵢ is clipped at its reach. The weight wᵢ = min(1, b / (‖uᵢ‖ reachᵢ)) ignores
the outcome, and keeps the score wᵢrᵢuᵢ within b. The sum over a person's rows is shortened to B, which is b if nobody
has two. The release solves Σ wᵢrᵢxᵢ − penalty + noise = 0, where the noise is N(0, B²/2ρ) in each direction of u.

H, b, B and the clip come from the site's own rows, without noise. That is why this release has no proof.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from transsmap_agent.disclosure.examination import Examination
from transsmap_agent.disclosure.fences import largest
from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.smoothness import SmoothFit
from transsmap_shared.regression.solvers import WEAK_PRIOR_SD, Prior, invert
from transsmap_shared.thresholds import FEW_PEOPLE

_ROUNDS, _PATIENCE = 300, 50
_SCALES_SETTLED, _SOLVED = 0.1, 0.02  # steps, in units of one person's bound
_NORMAL_RATIO = np.sqrt(np.pi / 2)  # of the mean square to the mean size, for a standard normal residual
_MOST_NOISE = 0.35  # the standard deviation that noise may give a standardised slope on the link's scale
_LONGEST_STEP = 2.0  # of any one effect on the link's scale, where the loss is not quadratic


@dataclass(frozen=True)
class Scales:
    """What bounds a row's score. It is small, so that it can go to the workers of a cluster."""

    lens: Floats
    """From x to u."""
    intercept: int
    clip: float
    row_bound: float = np.inf
    person_bound: float = np.inf
    far: tuple[float, float] = (np.inf, np.inf)
    """The 11th largest person's ‖u‖ × reach and Pearson residual. No larger one counts for more in a scale."""

    def rows(self, theta: Floats, design: Design) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Each row's u, weight, residual, reach and variance."""
        u, level = self.lens @ design.matrix.T, float(theta[self.intercept])
        eta = design.eta(theta) - level
        residual, reach, variance = design.outcome.own_residuals(design.y, eta, level, self.clip, design.stands_for)
        lengths = np.sqrt(np.einsum("ji,ji->i", u, u)) * reach
        return u, design.stands_for / np.maximum(lengths / self.row_bound, 1), residual, reach, variance

    def spreads(self, theta: Floats, design: Design) -> tuple[Floats, Floats, Floats]:
        """See `influence.Spreads`."""
        _, weight, residual, reach, variance = self.rows(theta, design)
        return weight * residual.clip(-reach, reach), weight * reach, weight * variance

    def sums(self, theta: Floats, design: Design, person: Ints | None = None) -> tuple[Floats, Floats, Floats, Floats]:
        """The score, its curvature under reweighted least squares, the sums that set the scales, and the farthest."""
        u, weight, residual, reach, variance = self.rows(theta, design)
        lengths, pearson = np.sqrt(np.einsum("ji,ji->i", u, u)) * reach, np.abs(residual) / np.sqrt(variance)
        sizes = np.minimum(pearson, self.far[1])
        counted = sizes * design.stands_for
        sums = [(weight * lengths) @ np.minimum(lengths, self.far[0]), weight.sum(), counted @ sizes, counted.sum()]
        weight = weight / np.maximum(np.abs(residual) / reach, 1)
        if person is None:
            scores = lengths * weight * residual / reach
        else:
            scores = np.linalg.norm(each_person(u * (weight * residual), person), axis=0)
            weight /= np.maximum(scores / self.person_bound, 1)[person - person[0]]
            scores = np.minimum(scores, self.person_bound)
        scaled, far = design.matrix.T * np.sqrt(weight * variance), [largest(lengths, person), largest(pearson, person)]
        return (weight * residual) @ design.matrix, scaled @ scaled.T, np.array([*sums, scores @ scores]), np.array(far)


@dataclass(frozen=True)
class Equation:
    """One hazard's or outcome's equation, with its solution so far in `fit`, and its curvature there."""

    found: Examination
    rho: float
    fit: SmoothFit
    scales: Scales
    tilt: Floats
    """What is added to the score: the lasso's penalty, and later the noise."""
    sampling: float = 0.0
    """The sum of the people's squared scores."""

    @classmethod
    def of(cls, found: Examination, rho: float) -> Self:
        """From the ordinary fit, find the scales and the solution without noise, each in turn."""
        fit, basis = found.local.fit, found.local.basis
        if person := repeated(found.data):  # nobody's rows count for more than those of the person with the 11th most
            designs = found.local.designs.then(
                partial(_standing_for, np.sort(np.bincount(*person))[-FEW_PEOPLE]), *person
            )
            found = replace(found, local=replace(found.local, designs=designs))
        first = cls(found, rho, fit, Scales(np.zeros(0), basis.p, 1.0), np.zeros(basis.size))
        first = replace(first, scales=Scales(first._lens(fit), basis.p, first._widths[0] * np.sqrt(fit.dispersion)))
        return first._solved(rescale=True) if len(first.released) else first

    @cached_property
    def released(self) -> Ints:
        """The places in θ that get noise: the terms that the lasso keeps and no rule bars."""
        return self.found.places[~self.found.zeros]

    @property
    def noise(self) -> float:
        """Its standard deviation in each direction of u."""
        return float(self.scales.person_bound / np.sqrt(2 * self.rho))

    @property
    def noise_errors(self) -> Floats:
        """About the standard deviation that the noise gives each released coefficient."""
        return np.asarray(self.noise * np.sqrt(self.fit.inverse.matrix.diagonal()[self.released]))

    @property
    def efficiency(self) -> float:
        """An exact fit's variance over this one's. Weights and clipping lose about a tenth, and the noise the rest."""
        return 0.9 / (1 + len(self.released) * self.noise**2 / self.sampling) if self.sampling else 1.0

    def with_noise(self, normals: Floats) -> Floats:
        """θ, given a standard normal number for each released term."""
        if not len(normals):
            return self.fit.theta
        noise = np.zeros(len(self.tilt))
        noise[self.released] = self.noise * self._whitener(self.fit) @ normals
        fit = replace(self.fit, theta=self.fit.theta + self._safe(self.fit.inverse.matrix @ noise))
        return replace(self, fit=fit, tilt=self.tilt + noise)._solved(rescale=False).fit.theta

    @cached_property
    def _widths(self) -> tuple[float, float]:
        """The clip in spreads, and b² as a multiple of the rows' mean. Both grow with size, which removes their bias.

        `room` is the sampling variance over the noise's, were both widths 1. They grow more slowly than it does.
        """
        data = self.found.data
        people = data.people if data.events is None else min(data.people, 2 * int(np.count_nonzero(data.events)))
        room = 2 * self.rho * people / max(len(self.released), 1)
        return max(1.0, 0.7 * room ** (1 / 3)), max(0.6, 0.5 * room ** (1 / 4))

    def _whitener(self, fit: SmoothFit) -> Floats:
        """(H⁻¹_RR)^(−1/2)."""
        values, vectors = np.linalg.eigh(fit.inverse.matrix[np.ix_(self.released, self.released)])
        return np.asarray(vectors / np.sqrt(np.maximum(values, 1e-16 * values.max(initial=0))) @ vectors.T)

    def _lens(self, fit: SmoothFit) -> Floats:
        return self._whitener(fit) @ fit.inverse.matrix[self.released]

    def _solved(self, *, rescale: bool) -> Self:
        """A step no shorter than the last halves those that follow, and in the end so does one that only creeps."""
        now, gain, last = self, 1.0, np.inf
        for number in range(_ROUNDS):
            progress(f"Bounding each person's influence: round {number + 1}")
            now, size = now._round(gain, rescale)
            if gain * size < (_SCALES_SETTLED if rescale else _SOLVED):
                return now
            shorter = last * (1 if number < _PATIENCE else 0.95)
            gain, last = gain / 2 if shorter <= size < np.inf else gain, size
        raise FitError("The blurred fit did not settle. Look for wrong values, or share fewer terms.")

    def _round(self, gain: float, rescale: bool) -> tuple[Self, float]:
        """One pass and one step, with the size of the step and of the change in the scales."""
        found, fit, old = self.found, self.fit, self.scales
        work = partial(old.sums, fit.theta)
        scores, grams, sums, far = zip(*found.local.designs.map(work, *repeated(found.data)), strict=True)
        gram = np.sum(grams, axis=0)
        prior, tilt = self._penalties(gram) if rescale else (fit.prior, self.tilt)
        inverse, slope = invert(gram, prior), np.sum(scores, axis=0) - prior.penalty @ fit.theta + tilt
        step = inverse.matrix @ slope
        size = float(np.sqrt(abs(step @ slope))) / old.person_bound
        fit = replace(fit, theta=fit.theta + gain * self._safe(step), prior=prior, gram=gram, inverse=inverse)
        now = replace(self, fit=fit, tilt=tilt)
        if not rescale:
            return now, size
        now = now._rescaled(np.sum(sums, axis=0), [max(largest(each).min(), 1e-300) for each in np.hstack(far)])
        new = now.scales
        changes = np.abs(np.log([new.clip / old.clip, new.person_bound / old.person_bound + 1e-300]))
        return now, max(size, 5 * float(changes.max()))

    def _safe(self, step: Floats) -> Floats:
        """The step, shortened where a link could make it overshoot."""
        basis = self.found.local.basis
        longest = 0.0 if basis.outcome.quadratic else np.abs(step * np.sqrt(basis.effects.diagonal())).max()
        return np.asarray(step / max(1.0, longest / _LONGEST_STEP))

    def _penalties(self, gram: Floats) -> tuple[Prior, Floats]:
        """The ordinary fit's penalties, and the slope of its lasso, weighted on each column as the rows now are.

        The weak prior is added, so that the equation has a solution whatever the noise. Where events are so few that
        noise could outweigh them all, a ridge keeps that solution near.
        """
        start, basis = self.found.local.fit, self.found.local.basis
        shares = np.minimum((gram.diagonal() + 1e-9) / (start.gram.diagonal()[:-1] + 1e-9), 1)
        dispersion, tilt = (self.scales.clip / self._widths[0]) ** 2, np.zeros(basis.size)
        # On η itself where no link needs more, since an uncentred interaction has huge coefficients by right.
        weak = start.gram[:-1, :-1] / self.found.data.n if basis.outcome.quadratic else basis.effects
        penalty = start.prior.penalty + dispersion * weak / WEAK_PRIOR_SD**2
        penalty = penalty * np.sqrt(np.outer(shares, shares))
        if not basis.outcome.quadratic and np.isfinite(self.noise):
            at = self.released
            noises = self.noise / np.sqrt(self.fit.inverse.matrix.diagonal()[at])
            penalty[at, at] += np.maximum(noises / _MOST_NOISE - gram[at, at], 0)
        if basis.study.penalty:
            tilt[: basis.p] = start.gram[: basis.p, :-1] @ start.theta - start.gram[-1, : basis.p]
        return replace(start.prior, penalty=penalty), tilt * shares

    def _rescaled(self, totals: Floats, far: list[float]) -> Self:
        """The spread is Σe² / Σ|e| over its value for normal residuals, so an outcome of mostly zeros keeps one."""
        data, fit = self.found.data, self.fit
        lengths, weights, squares, sizes, sampling = totals
        least, most = np.sqrt(data.study.outcome.dispersion)
        spread = squares / (sizes + 1e-300) / _NORMAL_RATIO * np.sqrt(data.n / (data.n - fit.edf))
        clip, width = self._widths[0] * float(np.clip(spread, least, most)), self._widths[1]
        row_bound = person_bound = float(np.sqrt(width * lengths / weights + 1e-300))
        if repeated(data):
            person_bound = max(row_bound, float(np.sqrt(2 * width * sampling / data.people)))
        scales = Scales(self._lens(fit), self.scales.intercept, clip, row_bound, person_bound, (far[0], far[1]))
        return replace(self, scales=scales, sampling=sampling)


def _standing_for(most: float, design: Design, person: Ints) -> Design:
    return replace(design, stands_for=np.minimum(most / np.bincount(person - person[0]), 1)[person - person[0]])
