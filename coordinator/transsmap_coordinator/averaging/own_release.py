"""Recognising a release made from the target's own rows. It has seen every fold, so it would win unfairly.

An independent source's β differs from the target's by a covariance of at least V + C, where V is the target's own
and C the source's. The target's own release differs by the blur alone, so its χ² is far too small.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtr

from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.panel import Panel, by_pattern
from transsmap_shared.arrays import Flags
from transsmap_shared.regression.smoothness import SmoothFit
from transsmap_shared.regression.solvers import maximise

FALSE_ALARMS = 0.008
"""The share of honest sources, just like the target, that lie so close by chance."""
_LIKE_THE_TARGETS = (0.35, 8.0)  # the variance that a release of these rows could state, as a multiple of V
_FEWEST_ROWS = 45  # a little under what any release needs
_FEWEST_EVENTS = 10
_CAP = 4.0
_ROUNDS = 4

_REASON = (
    "It lies closer to the fit to the target's own rows than other people's rows could, and a target must not borrow "
    "from itself. If it is another site, check whether the two share patients."
)


def own_releases(target: Folded, panel: Panel, events: Flags | None) -> dict[int, str]:
    """None where the target has too few rows or `events` to have released."""
    if (
        not len(panel)
        or target.design.n < _FEWEST_ROWS
        or (events is not None and np.count_nonzero(events) < _FEWEST_EVENTS)
    ):
        return {}
    fit, p = _as_released(target), target.basis.p
    variance = fit.dispersion * fit.inverse.matrix[:p, :p]
    known = variance.diagonal() > 1e-9 * fit.dispersion / fit.rows
    if fit.inverse.open is not None:
        known &= np.linalg.norm(fit.inverse.open[:p], axis=1) < 1e-5
    reasons: dict[int, str] = {}
    for alike in by_pattern(panel.beta):
        at = np.flatnonzero(known & ~np.isnan(panel.beta[alike[0]]))
        if not len(at):
            continue
        gaps, errors = panel.beta[alike][:, at] - fit.theta[at], np.minimum(panel.errors[alike][:, at], 1e50)
        stated = np.nan_to_num(np.exp(np.log(errors**2 / variance.diagonal()[at] + 1e-300).mean(axis=1)))
        distance = np.vecdot(gaps, np.linalg.solve(variance[np.ix_(at, at)], gaps.T).T) / (1 + stated)
        possible = (stated == 0) | ((_LIKE_THE_TARGETS[0] < stated) & (stated < _LIKE_THE_TARGETS[1]))
        reasons |= dict.fromkeys(alike[possible & (chdtr(len(at), distance) < FALSE_ALARMS)].tolist(), _REASON)
    return reasons


def _as_released(target: Folded) -> SmoothFit:
    """The target's own fit, with a row that dominates a column left out and the residuals capped, as in a release."""
    fit, design, basis = target.own_fit, target.design, target.basis
    if target.learner.sparse or len(design.y) != design.n:
        return fit
    extreme = np.abs(design.matrix[:, : basis.p] * ~basis.dummies).max(axis=1) ** 2 > design.n / 2
    if design.n - np.count_nonzero(extreme) < _FEWEST_ROWS:
        return fit
    design = capped = design.take(~extreme) if extreme.any() else design
    theta = maximise(design.expand, fit.prior) if extreme.any() else fit.theta
    for _ in range(_ROUNDS if basis.outcome.dispersion[1] > 1 else 0):
        root, residual = design.outcome.linearise(design.y, eta := design.eta(theta))
        limit = _CAP * np.sqrt(np.mean(((capped.y - design.outcome.inverse_link(eta)) / root) ** 2))
        if np.abs(residual).max() <= limit:
            break
        capped = replace(design, y=design.y - root * (residual - np.clip(residual, -limit, limit)))
        theta = maximise(capped.expand, fit.prior, theta, tolerance=0.01)
    return fit if capped is target.design else SmoothFit.at(theta, fit.prior, capped.expand(theta)[0], capped.n)
