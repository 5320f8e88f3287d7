"""One β fitted to every site's rows, beside each site's own curves.

A site's own coefficients are eliminated from its Gram matrix, so the cost grows with the number of sites, not its cube.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.errors import warn
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.learners import LocalFit
from transsmap_shared.regression.solvers import RANK_TOLERANCE, WEAK_PRIOR_SD

_NEWTON_STEPS = 25


class Reduced(NamedTuple):
    """A site's loss as a function of v = (β, the common intercept, −1), with its own coefficients at their best."""

    gram: Floats
    """The loss is vᵀ gram v."""
    to_theta: Floats
    """The site's θ is to_theta v."""


class Share:
    """A site's part in the pooled fit. Its curves keep the smoothness that its own fit chose.

    (θ, −1) = common v + own u, where u holds the site's own coefficients. Without its `own_intercept` it has the common
    one, a curve is zero at its least z, and a line at z = 0: the paper's LSE-All.
    """

    def __init__(self, local: LocalFit, design: Design, *, own_intercept: bool) -> None:
        basis, p = local.basis, local.basis.p
        place = {term.name: index for index, term in enumerate(basis.study.shared_coefficients)}
        places = [place[term.name] for term in basis.study.coefficients]
        common, own = np.zeros((basis.size + 1, len(place) + 2)), np.eye(basis.size + 1)[:, p:-1]
        common[np.arange(p), places], common[-1, -1] = 1 / basis.units, 1.0
        if not own_intercept:
            common[p, [*places, -2, -1]] = np.r_[basis.centre, 1.0, basis.y_centre] / basis.y_scale
            zeros = (spline(spline.knots[:1] * (spline.degree > 1))[0] for spline in basis.splines.values())
            own[p] = -np.concatenate([[0.0], *zeros])
        self.local, self.design, self.common, self.own = local, design, common, own
        self.at_own_fit = self.reduce(local.fit.gram)

    def reduce(self, gram: Floats) -> Reduced:
        common, own, p = self.common, self.own, self.local.basis.p
        penalised = gram.copy()
        penalised[p:-1, p:-1] += self.local.fit.prior.penalty[p:, p:]
        best = common - own @ _solve(own.T @ penalised @ own, own.T @ penalised @ common)
        return Reduced(best.T @ penalised @ best * self.local.basis.y_scale**2, best[:-1])


def pool(target: Share, others: Sequence[Share]) -> Floats:
    """The target's θ. A yes/no or count outcome takes Newton steps, under the weak prior against separation."""
    shares, basis = [target, *others], target.local.basis
    parts = [share.at_own_fit for share in shares]
    if basis.outcome.quadratic:
        return parts[0].to_theta @ _least([part.gram for part in parts])
    common = target.common[:-1]
    prior = common.T @ basis.effects @ common / WEAK_PRIOR_SD**2
    thetas = [share.local.fit.theta for share in shares]
    for _ in range(_NEWTON_STEPS):
        v = _least([prior, *(part.gram for part in parts)])
        steps = [part.to_theta @ v - theta for part, theta in zip(parts, thetas, strict=True)]
        # A step of at most 1 on the link scale cannot overshoot far.
        thetas = [theta + step / max(np.abs(step).max(), 1.0) for theta, step in zip(thetas, steps, strict=True)]
        if np.abs(steps[0]).max() < 1e-5:
            return thetas[0]
        parts = [share.reduce(share.design.expand(theta)[0]) for share, theta in zip(shares, thetas, strict=True)]
    warn(f"The fit to the pooled rows had not settled after {_NEWTON_STEPS} steps, so its error may be too high.")
    return thetas[0]


def _least(grams: Sequence[Floats]) -> Floats:
    """The v at which the sum of the losses is least."""
    gram = np.sum(grams, axis=0)
    return np.append(_solve(gram[:-1, :-1], gram[:-1, -1:]), -1.0)


def _solve(system: Floats, sides: Floats) -> Floats:
    """Whatever the columns' units, and with zero for what the system leaves open."""
    size = np.sqrt(np.maximum(system.diagonal(), 0.0))[:, None]
    scale = np.divide(1.0, size, out=np.zeros_like(size), where=size > 0)
    solved: Floats = scale * np.linalg.lstsq(system * scale * scale.T, sides * scale, rcond=RANK_TOLERANCE)[0]
    return solved
