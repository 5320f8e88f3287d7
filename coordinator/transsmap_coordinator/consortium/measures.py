"""A model's performance, from a table of people by group of predictions and class of outcome.

Groups alone would understate the discrimination. So each group is spread over a fine grid of predictions, by a
two-piece normal curve fitted to the groups' sizes. The outcome on that grid follows the fitted calibration line, moved
towards what each group shows. Every function takes a stack of tables, each with about one person in all.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.special import betainc, ndtr

from transsmap_coordinator.consortium.tallies import Link, edges_of
from transsmap_shared.arrays import Floats
from transsmap_shared.release.validation import Plan

THRESHOLDS = np.arange(1, 100) / 100
"""The risks at which the decision curve is worked out."""

_TAIL = np.linspace(0, 2, 21) ** 2  # the grid beyond the outer edges, in spreads
_INNER_POINTS = 60
_STANDARD_NORMAL = np.array([0, 0, -0.5, -0.5])
_SHAPE_SD = np.array([10, 1.5, 0.3, 0.3])  # how far the curve of the predictions may differ from the plan's
_LINE_SD = 3.0  # keeps the calibration line finite where the noise is all there is
_GROUP_SD = 0.25  # of a group's true departure from that line
_TURNS, _TOLERANCE = 200, 1e-10


class Grid:
    """Fine steps of the prediction, each within one of a plan's groups."""

    def __init__(self, plan: Plan, link: Link) -> None:
        edges = edges_of(plan)
        inner = [np.linspace(*pair, _INNER_POINTS // plan.groups, endpoint=False) for pair in pairwise(edges)]
        self.plan, self.link = plan, link
        self.bounds = np.concatenate([edges[0] - _TAIL[:0:-1], *inner, edges[-1] + _TAIL])
        self.z = (self.bounds[1:] + self.bounds[:-1]) / 2  # its points, in spreads from the centre
        self.within = np.eye(plan.groups)[np.searchsorted(edges, self.z)]  # for each point, a flag for its group
        self.above = (np.sign(self.z[:, None] - self.z) + 1) / 2  # whether one ranks above another; a tie is half
        self.score = plan.centre + plan.spread * self.z
        self.predicted = link.inverse(self.score)


@np.errstate(all="ignore")
def measure(grid: Grid, tables: Floats, noise: Floats, people: Floats) -> dict[str, Floats]:
    """Each measure, with a first axis for the tables. `noise` is the variance that the noise gives a cell of each.

    A measure is NaN where its equations have no solution.
    """
    plan, link, noise, sampling = grid.plan, grid.link, noise[:, None], 1 / (people[:, None] * tables[0].size)
    counts = tables.sum(axis=-1)
    shares = _shares(grid, counts, noise + sampling)
    expected = (shares * grid.predicted) @ grid.within
    excess = (
        np.array(plan.clips) * (tables[..., 2] - tables[..., 0]) if plan.clips else tables[..., 1] - counts * expected
    )
    counts = np.maximum(counts, 0.05 / plan.groups)
    mass, observed, total = shares * (counts @ grid.within.T), excess + counts * expected, counts.sum(axis=1)
    squares = np.square(plan.clips or np.ones(plan.groups))
    information = (mass * link.slope(grid.score)) @ grid.within
    information /= information.mean(axis=1, keepdims=True)
    variances = noise * squares + sampling * squares.mean() * information
    scatter = variances.mean(axis=1, keepdims=True)

    centres = (shares * grid.z) @ grid.within
    level = _recalibration(grid, mass, observed, np.ones_like(centres)[..., None], scatter)
    weights = (information * scatter / variances)[..., None]  # all 1, as in a regression, where there is no noise
    line = _recalibration(grid, mass, observed, weights * np.stack([np.ones_like(centres), centres], axis=-1), scatter)
    score = grid.score + link.unit * (line[:, :1] + line[:, 1:] * grid.z)
    slope = (mass * link.slope(score) * link.unit) @ grid.within
    departure = slope * (observed - (mass * link.inverse(score)) @ grid.within) / (slope**2 + variances / _GROUP_SD**2)
    means, mass = link.inverse(score + link.unit * departure @ grid.within.T), mass / total[:, None]
    found = {
        "calibration_slope": 1 + line[:, 1] * link.unit / plan.spread,
        "calibration_intercept": level[:, 0] * link.unit,
        "observed": observed.sum(axis=1) / total,
        "group_share": counts / total[:, None],
        "group_predicted": expected,
        "group_observed": observed / counts,
    }
    if plan.clips:
        return found | _of_amounts(grid, mass, means, (tables[..., 0] + tables[..., 2]) @ squares / total)
    return found | _of_risks(grid, mass, means)


def _shares(grid: Grid, counts: Floats, noise: Floats) -> Floats:
    """Each point's share of its group."""
    basis = np.column_stack([np.ones_like(grid.z), grid.z, np.minimum(grid.z, 0) ** 2, np.maximum(grid.z, 0) ** 2])
    widths = np.diff(grid.bounds) / np.sqrt(2 * np.pi)
    variance = 2 * noise + (0.1 / grid.plan.groups) ** 2  # no curve fits real predictions to the last person

    def step(theta: Floats) -> tuple[Floats, Floats]:
        mass = widths * np.exp((theta + _STANDARD_NORMAL) @ basis.T)
        slopes = grid.within.T @ (mass[..., None] * basis)
        return slopes.mT @ slopes, slopes.mT @ (counts - mass @ grid.within)[..., None]

    mass = widths * np.exp((_solve(step, variance / _SHAPE_SD**2) + _STANDARD_NORMAL) @ basis.T)
    return np.asarray(mass / (mass @ grid.within @ grid.within.T))


def _recalibration(grid: Grid, mass: Floats, observed: Floats, weights: Floats, scatter: Floats) -> Floats:
    """The polynomial in z, added to the score, under which the groups' weighted sums of outcomes are as observed."""
    link, basis = grid.link, np.vander(grid.z, weights.shape[-1], increasing=True) * grid.link.unit

    def step(theta: Floats) -> tuple[Floats, Floats]:
        score = grid.score + theta @ basis.T
        slopes = grid.within.T @ ((mass * link.slope(score))[..., None] * basis)
        misfit = observed - (mass * link.inverse(score)) @ grid.within
        return weights.mT @ slopes, weights.mT @ misfit[..., None]

    information = np.abs(mass @ link.slope(grid.score))[:, None] * link.unit
    return _solve(step, np.repeat(scatter / information / _LINE_SD**2, basis.shape[1], axis=1))


def _solve(step: Callable[[Floats], tuple[Floats, Floats]], ridge: Floats) -> Floats:
    """Newton's method in short steps, for score(θ) = ridge θ. `step` gives the score's curvature and the score."""
    theta = np.zeros_like(ridge)
    for turn in range(_TURNS):
        curvature, score = step(theta)
        move = np.linalg.solve(
            curvature + ridge[..., None] * np.eye(theta.shape[1]), score - (ridge * theta)[..., None]
        )
        length = np.abs(move).max(axis=1)
        theta = theta + move[..., 0] / np.maximum(2 * length, 1 + turn // 40)
        if not (length > _TOLERANCE).any():
            break
    return np.where(length > 1e4 * _TOLERANCE, np.nan, theta)


def _of_risks(grid: Grid, mass: Floats, risks: Floats) -> dict[str, Floats]:
    events, others = mass * risks, mass * (1 - risks)
    cuts = (grid.link(THRESHOLDS) - grid.plan.centre) / grid.plan.spread
    acted = np.clip((grid.bounds[1:, None] - cuts) / np.diff(grid.bounds)[:, None], 0, 1)
    odds, rate = THRESHOLDS / (1 - THRESHOLDS), events.sum(axis=1, keepdims=True)
    found = {
        "auc": np.vecdot(events @ grid.above, others) / (rate * (1 - rate))[:, 0],
        "brier": events @ (1 - grid.predicted) ** 2 + others @ grid.predicted**2,
        "net_benefit": events @ acted - others @ acted * odds,
        "treated": mass @ acted,
        "treat_all": rate - (1 - rate) * odds,
    }
    if grid.plan.horizon:  # of two people with proportional hazards, the chance that the first has the first event
        ours = -np.log1p(-np.minimum(risks, 1 - 1e-12))[:, :, None] + 1e-12
        found["concordance"] = _concordance(grid, mass, ours / (ours + ours.mT) * -np.expm1(-ours - ours.mT))
    return found


def _of_amounts(grid: Grid, mass: Floats, means: Floats, squared_error: Floats) -> dict[str, Floats]:
    """The concordance takes the outcome to be normal around its mean, and a count to be negative binomial."""
    between = np.vecdot(mass, (means - np.vecdot(mass, means)[:, None]) ** 2)
    around = np.maximum(squared_error - np.vecdot(mass, (means - grid.predicted) ** 2), 0.02 * between + 1e-100)
    if grid.link.outcome.quadratic:
        larger = ndtr((means[:, :, None] - means[:, None, :]) / np.sqrt(2 * around)[:, None, None])
    else:
        shape = 1 / np.maximum((around - np.vecdot(mass, means)) / np.vecdot(mass, means**2), 1e-3)[:, None, None]
        values = np.unique(np.geomspace(1, 2 + 10 * grid.link.inverse(grid.score[-len(_TAIL) // 2]), 50).round())
        below = betainc(shape, values, shape / (shape + means[..., None]))
        larger = np.diff(below, append=1) @ below.mT
    return {
        "concordance": _concordance(grid, mass, larger),
        "r_squared": 1 - squared_error / (between + around),
        "squared_error": squared_error,
    }


def _concordance(grid: Grid, mass: Floats, worse: Floats) -> Floats:
    pairs = mass[:, :, None] * worse * mass[:, None, :]
    return np.asarray((pairs * grid.above).sum(axis=(1, 2)) / pairs.sum(axis=(1, 2)))
