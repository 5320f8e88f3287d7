"""The blurred fit: an estimating equation in which each person's score is bounded, with noise added to it once.

Row i becomes uᵢ through `Examination.lens`, and its residual rᵢ is clipped at its reach. The weight
wᵢ = min(1, b / (‖uᵢ‖ reachᵢ)) ignores the outcome, and keeps the score wᵢrᵢuᵢ within b. The sum over a person's rows is
shortened to B, which is b if nobody has two. The release solves Σ wᵢrᵢxᵢ − penalty + noise = 0, where the noise is
N(0, B²/2ρ) in each direction of u.

The lens, b, B and the clip come from the site's own rows, without noise. That is why this release has no proof.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from transsmap_agent.disclosure.examination import Examination
from transsmap_agent.disclosure.fences import largest
from transsmap_agent.disclosure.influence import Influence, Spreads
from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Floats, Ints, weighted_gram
from transsmap_shared.data.dataset import SAMPLE_ROWS
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.solvers import WEAK_PRIOR_SD, Prior, invert
from transsmap_shared.thresholds import FEW_PEOPLE

_ROUNDS, _PATIENCE = 300, 50
_SCALES_SETTLED, _SOLVED = 0.1, 0.02  # steps, in units of one person's bound
_SAME_CURVATURE = 0.01  # a change in it, summed over the directions of u, in each of which it is about 1
_NORMAL_RATIO = np.sqrt(np.pi / 2)  # of the mean square to the mean size, for a standard normal residual
_MOST_NOISE = 0.35  # the standard deviation that noise may give a standardised slope on the link's scale
_LONGEST_STEP = 2.0  # of any one effect on the link's scale, where the loss is not quadratic


class Chunk:
    """Whole people's rows. Nobody's count for more than `most` rows together."""

    def __init__(self, most: float, design: Design, person: Ints | None = None) -> None:
        self.design, self.person = design, None if person is None else person - person[0]
        visits = np.ones(len(design.y)) if self.person is None else np.bincount(self.person)[self.person]
        self.counts = np.minimum(most / visits, 1)
        self.residuals = design.outcome.own_residuals(design.y, self.counts)


@dataclass(frozen=True)
class Scales:
    """What bounds a row's score. It is small, so that it can go to the workers of a cluster."""

    lens: Floats
    intercept: int
    clip: float
    row_bound: float = np.inf
    person_bound: float = np.inf
    far: tuple[float, ...] = (np.inf, np.inf)
    """The 11th largest person's ‖u‖ × reach and Pearson residual. No larger one counts for more in a scale."""

    def rows(self, theta: Floats, chunk: Chunk) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
        """Each row's u, its length, and its weight, residual, reach and variance."""
        lines, level = np.vstack([theta, self.lens]) @ chunk.design.matrix.T, float(theta[self.intercept])
        residual, reach, variance = chunk.residuals(lines[0] + chunk.design.offset - level, level, self.clip)
        norms = np.sqrt(np.einsum("ji,ji->i", u := lines[1:], u))
        return u, norms, chunk.counts / np.maximum(norms * reach / self.row_bound, 1), residual, reach, variance

    def spreads(self, theta: Floats, chunk: Chunk) -> Spreads:
        *_, weight, residual, reach, variance = self.rows(theta, chunk)
        return chunk.design, weight * residual.clip(-reach, reach), weight * reach, weight * variance

    def sums(self, theta: Floats, curved: bool, chunk: Chunk) -> tuple[Floats, Floats, Floats, Floats]:
        """The score; if `curved`, its curvature under reweighted least squares; some totals; and the farthest."""
        (u, norms, weight, residual, reach, variance), person = self.rows(theta, chunk), chunk.person
        lengths, pearson = norms * reach, np.abs(residual) / np.sqrt(variance)
        sizes = np.minimum(pearson, self.far[1])
        counted = sizes * chunk.counts
        totals = [(weight * lengths) @ np.minimum(lengths, self.far[0]), weight.sum(), counted @ sizes, counted.sum()]
        weight /= np.maximum(np.abs(residual) / reach, 1)
        if person is None:
            scores = norms * weight * residual
        else:
            scores = np.linalg.norm(each_person(u * (weight * residual), person), axis=0)
            weight /= np.maximum(scores / self.person_bound, 1)[person]
            scores = np.minimum(scores, self.person_bound)
        totals += [scores @ scores, (weight * variance) @ norms**2]
        gram = weighted_gram(chunk.design.matrix, weight * variance) if curved else np.zeros(0)
        far = np.array([largest(lengths, person), largest(pearson, person)])
        return (weight * residual) @ chunk.design.matrix, gram, np.array(totals), far


class Equation:
    """One hazard's or outcome's equation. `fit` has its solution without noise, and its curvature there.

    From the ordinary fit, it finds the scales and the solution, each in turn. The clip, in spreads, and b², as a
    multiple of the rows' mean, both grow with size, which removes their bias.
    """

    def __init__(self, found: Examination, rho: float) -> None:
        data, basis, person = found.data, found.basis, repeated(found.data)
        most = np.sort(np.bincount(*person))[-FEW_PEOPLE] if person else 1
        self.chunks = found.designs.then(partial(Chunk, most), *person).kept(8 * (basis.size + 2))
        people = data.people if data.events is None else min(data.people, 2 * int(np.count_nonzero(data.events)))
        room = 2 * rho * people / max(len(found.released), 1)  # the sampling variance over the noise's, at widths of 1
        self._clip, self._width = max(1.0, 0.7 * room ** (1 / 3)), max(0.6, 0.5 * room ** (1 / 4))
        self.found, self.rho, self.fit = found, rho, found.fit
        self.scales = Scales(found.lens(self.fit.inverse.matrix), basis.p, self._clip * np.sqrt(self.fit.dispersion))
        self._tilt = np.zeros(basis.size)  # what is added to the score: the lasso's penalty, and later the noise
        self._sampling = 0.0  # the sum of the people's squared scores
        # A large table's bounds may bind nobody. It then keeps the ordinary fit's curvature, which halves a pass.
        self._curved = data.n <= SAMPLE_ROWS or not basis.outcome.separable
        if len(found.released):
            self._solve(rescale=True)

    @property
    def noise(self) -> float:
        """Its standard deviation in each direction of u."""
        return float(self.scales.person_bound / np.sqrt(2 * self.rho))

    @property
    def efficiency(self) -> float:
        """An exact fit's variance over this one's. Weights and clipping lose about a tenth, and the noise the rest."""
        return 0.9 / (1 + len(self.found.released) * self.noise**2 / self._sampling) if self._sampling else 1.0

    def influence(self) -> Influence:
        return Influence(self.found, self.fit, self.chunks.then(partial(self.scales.spreads, self.fit.theta)))

    def with_noise(self, normals: Floats) -> Floats:
        """θ, given a standard normal number for each released term."""
        if not len(normals):
            return self.fit.theta
        noisy, noise, at, inverse = copy(self), np.zeros(len(self._tilt)), self.found.released, self.fit.inverse.matrix
        noise[at] = self.noise * self.found.whitener(inverse) @ normals
        noisy.fit, noisy._tilt = (
            replace(self.fit, theta=self.fit.theta + self._safe(inverse @ noise)),
            self._tilt + noise,
        )
        noisy._solve(rescale=False)
        theta = noisy.fit.theta
        if self.found.data.study.penalty:  # a term that one person brings into the lasso must look as if it were not
            theta[at] *= np.abs(theta[at]) > 2 * self.noise * np.sqrt(inverse.diagonal()[at])
        return theta + 0.0

    def _solve(self, *, rescale: bool) -> None:
        """A step no shorter than the last halves those that follow, and in the end so does one that only creeps."""
        gain, last = 1.0, np.inf
        for number in range(_ROUNDS):
            progress(f"Bounding each person's influence: round {number + 1}")
            size = self._round(gain, rescale)
            if gain * size < (_SCALES_SETTLED if rescale else _SOLVED):
                return
            shorter = last * (1 if number < _PATIENCE else 0.95)
            gain, last = gain / 2 if shorter <= size < np.inf else gain, size
        raise FitError("The blurred fit did not settle. Look for wrong values, or share fewer terms.")

    def _round(self, gain: float, rescale: bool) -> float:
        """One pass and one step. It returns the size of the step, or of the change in the scales if that is more."""
        fit, old, d = self.fit, self.scales, self.found.basis.size
        scores, grams, sums, far = zip(*self.chunks.map(partial(old.sums, fit.theta, self._curved)), strict=True)
        (*totals, curvature), gram = np.sum(sums, axis=0), np.sum(grams, axis=0) if self._curved else fit.gram[:d, :d]
        if not self._curved and abs(curvature - np.vdot(old.lens @ gram, old.lens)) > _SAME_CURVATURE:
            self._curved = True
            return self._round(gain, rescale)
        prior, self._tilt = self._penalties(gram) if rescale else (fit.prior, self._tilt)
        inverse, slope = invert(gram, prior), np.sum(scores, axis=0) - prior.penalty @ fit.theta + self._tilt
        step = inverse.matrix @ slope
        self.fit = replace(fit, theta=fit.theta + gain * self._safe(step), prior=prior, gram=gram, inverse=inverse)
        if rescale:
            self._rescale(totals, tuple(max(largest(each).min(), 1e-300) for each in np.hstack(far)))
        changes = np.log([self.scales.clip / old.clip, self.scales.person_bound / old.person_bound + 1e-300])
        return max(float(np.sqrt(abs(step @ slope))) / old.person_bound, 5 * float(np.abs(changes).max()))

    def _safe(self, step: Floats) -> Floats:
        """The step, shortened where a link could make it overshoot."""
        basis = self.found.basis
        longest = 0.0 if basis.outcome.quadratic else np.abs(step * np.sqrt(basis.effects.diagonal())).max()
        return np.asarray(step / max(1.0, longest / _LONGEST_STEP))

    def _penalties(self, gram: Floats) -> tuple[Prior, Floats]:
        """The ordinary fit's penalties, and the slope of its lasso, weighted on each column as the rows now are.

        The weak prior is added, so that the equation has a solution whatever the noise. Where events are so few that
        noise could outweigh them all, a ridge keeps that solution near.
        """
        start, basis, at = self.found.fit, self.found.basis, self.found.released
        shares = np.minimum((gram.diagonal() + 1e-9) / (start.gram.diagonal()[:-1] + 1e-9), 1)
        dispersion, tilt = (self.scales.clip / self._clip) ** 2, np.zeros(basis.size)
        # On η itself where no link needs more, since an uncentred interaction has huge coefficients by right.
        weak = start.gram[:-1, :-1] / self.found.data.n if basis.outcome.quadratic else basis.effects
        penalty = (start.prior.penalty + dispersion * weak / WEAK_PRIOR_SD**2) * np.sqrt(np.outer(shares, shares))
        if not basis.outcome.quadratic and np.isfinite(self.noise):
            noises = self.noise / np.sqrt(self.fit.inverse.matrix.diagonal()[at])
            penalty[at, at] += np.maximum(noises / _MOST_NOISE - gram[at, at], 0)
        if basis.study.penalty:
            tilt[: basis.p] = start.gram[: basis.p, :-1] @ start.theta - start.gram[-1, : basis.p]
        return replace(start.prior, penalty=penalty), tilt * shares

    def _rescale(self, totals: list[float], far: tuple[float, ...]) -> None:
        """The spread is Σe² / Σ|e| over its value for normal residuals, so an outcome of mostly zeros keeps one."""
        data, lens = self.found.data, self.found.lens(self.fit.inverse.matrix)
        lengths, weights, squares, sizes, self._sampling = totals
        spread = squares / (sizes + 1e-300) / _NORMAL_RATIO * np.sqrt(data.n / (data.n - self.fit.edf))
        clip = self._clip * float(np.clip(spread, *np.sqrt(data.study.outcome.dispersion)))
        row_bound = person_bound = float(np.sqrt(self._width * lengths / weights + 1e-300))
        if repeated(data):
            person_bound = max(row_bound, float(np.sqrt(2 * self._width * self._sampling / data.people)))
        self.scales = Scales(lens, self.scales.intercept, clip, row_bound, person_bound, far)
