"""A private release as a reader should see it: θ ~ N(Kβ, V), where β is the site's true model.

A small site takes short steps, so its θ is shrunk. Near the start its descent is linear, and splits into independent
directions: those in which the columns' second moments S and the matrix M that whitened them are both diagonal. In a
direction where S is λ times M, the schedule says what share of β the steps cover, and how much noise they gather.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.regression.population import SLOPE_DOUBT, View, alike, at_least
from transsmap_shared.regression.population import Population as Population
from transsmap_shared.regression.standard import StandardScale, baseline_names
from transsmap_shared.release.schedule import Piece, Schedule
from transsmap_shared.release.wire import Release

MOMENTUM = 0.4
"""The part of each step that the next one repeats."""

_LEVELS_DIFFER = 0.3  # the standard deviation of the intercepts, for the curvature of the link
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True)
class Likelihood:
    """θ ~ N(Kβ, V), for β on the reader's standard scale. K has zeros for a baseline that is not shared."""

    theta: Floats
    K: Floats
    V: Floats


def likelihoods(
    releases: Sequence[Release], population: Population, around: Floats | None = None
) -> list[Likelihood | None]:
    """Each release as a likelihood for one hazard's β, or None for one that has no schedule.

    Args:
        releases: With competing causes, each as `Release.for_hazard` gives it.
        population: The reader's standard scale, and what the sites' columns are taken to be like.
        around: An estimate of β. A link that is not linear is then expanded about it, and not about zero.

    Example:
        >>> found = likelihoods(releases, Population.of(StandardScale.of(study), releases))[0]
        >>> precision = found.K.T @ np.linalg.solve(found.V, found.K)
    """
    found: list[Likelihood | None] = [None] * len(releases)
    if around is not None:
        population = population.along(around[: population.scale.p])
    for places in alike(
        releases, lambda each: id(each) if each.trust else (len(each.rates), each.averaged, each.ridge)
    ):
        for at, each in zip(places, _alike([releases[at] for at in places], population, around), strict=True):
            found[at] = each
    return found


def influences(rates: Floats, averaged: int, eigenvalues: Floats) -> Floats:
    """How much of what is added in each step is left in the final average, for each direction.

    `rates` has steps along its last axis, and the result has directions and then steps.
    """
    pulls = np.minimum(rates[..., None, :] * eigenvalues[:, None], 1.5)  # bounded scores keep a long step in check
    left, (position, velocity) = np.empty_like(pulls), np.zeros((2, *pulls.shape[:-1]))
    for back, step in enumerate(reversed(range(pulls.shape[-1]))):
        position = position + (back < averaged) / averaged
        left[..., step] = position + velocity
        position, velocity = position - pulls[..., step] * left[..., step], MOMENTUM * left[..., step]
    return left


def metric(moments: Floats, ridge: float) -> Floats:
    """What a site whitens by. The less sure it is of its moments, the nearer this is to the identity."""
    return (moments + ridge * np.eye(len(moments))) / (1 + ridge)


def shrinkage(schedules: Sequence[Schedule], moments: Floats, used: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """K and V for each of some like schedules, on their own scale, with the intercept first.

    The columns' second moments are `moments`, and the site whitened by `used`. Its rates were `slopes` times as long as
    it thought. It measured the mean of the eigenvalues, so only their proportions are taken from `moments`.
    """
    first = schedules[0]
    root = np.linalg.cholesky(metric(used, first.ridge))
    whitener = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(whitener @ moments @ whitener.T)
    values = np.maximum(values * np.vdot(whitener @ used, whitener) / values.sum(), 1e-9)
    rates = np.array([each.rates for each in schedules]) * slopes[:, None]
    left, axes = influences(rates, first.averaged, values), whitener.T @ vectors
    kept = np.vecdot(left, np.minimum(rates[:, None] * values[:, None], 1.5))
    noise = np.vecdot(left**2, np.array([each.noises for each in schedules])[:, None] ** 2)
    sampling = kept**2 / values * (np.array([each.variance for each in schedules]) / slopes)[:, None]
    return (axes * kept[:, None]) @ (root @ vectors).T, (axes * (noise + sampling)[:, None]) @ axes.T


def _alike(releases: Sequence[Release], population: Population, around: Floats | None) -> list[Likelihood]:
    """For releases with the same figures and steps, which share their directions."""
    scale, view = population.scale, View(releases[0], population.scale)
    schedules = [each.schedules[0] for each in releases if each.schedules]
    moments, used = view.converted(population.products), view.guess
    if (trust := schedules[0].trust) and schedules[0].moments:
        used = at_least(view.stated(schedules)[0], np.zeros(len(used)))
        moments = at_least(used + (1 - trust) * (population.products - view.guess), 0.1 * (1 - trust) * used.diagonal())
    seen, noise, believed = np.array([(each.slope, each.slope_noise, each.slope_used) for each in schedules], float).T
    slopes = population.slope + (seen - population.slope) / (1 + 2 * (noise / SLOPE_DOUBT) ** 2)
    slopes, given = np.clip(np.nan_to_num(slopes / believed, nan=1.0), 0.05, 5), np.ix_(view.given, view.given)
    shrunk, variances = shrinkage(schedules, moments[given], used[given], slopes)
    # A site without a column credits its effect to the columns that go with it.
    fitted = np.linalg.solve(moments[given], moments[view.given]) @ view.matrix
    curve = _Curvature.of(scale, population.moments, around, float(np.median([each.clip for each in schedules])))
    theta, shrunk, bias = _curved(view, releases, fitted, curve, shrunk)
    lines = shrunk @ fitted[:, 1:]
    return _with_baselines(view, releases, theta, lines, shrunk[:, :, 0], bias, variances, slopes)


@dataclass(frozen=True)
class _Curvature:
    """Near an estimate of β, a first step heads for `factor` × β, plus `level` in the intercept, and not for β."""

    factor: float = 1.0
    level: float = 0.0
    rise: float = 0.0
    """How far above the true intercept is the one that gives the same mean score with no slopes."""
    slopes: Floats | None = None

    @classmethod
    def of(cls, scale: StandardScale, moments: Floats, around: Floats | None, clip: float) -> Self:
        """A gaussian outcome's spread already includes what the predictors explain, so it needs no correction."""
        outcome = scale.study.outcome
        if around is None or outcome.quadratic or not outcome.has_figures:
            return cls()
        slopes, level = (
            around[: scale.p],
            float(np.clip(outcome.level_weights(scale.levels) @ around[scale.p :], -2, 2)),
        )
        spread = min(float(np.sqrt(slopes @ moments @ slopes + _LEVELS_DIFFER**2)), 2.5)
        shifts = np.append(level + spread * _NODES, level)
        *scores, middle = outcome.expected_score(shifts, scale.levels, clip, spread**2)
        below, above = outcome.expected_score(np.array([-0.01, 0.01]), scale.levels, clip)  # as the site took them
        unit, weights = 0.02 / max(above - below, 1e-300), _WEIGHTS / _WEIGHTS.sum()
        mean, factor = unit * weights @ scores, float(np.clip(unit * (weights * _NODES) @ scores / spread, 0.1, 5))
        return cls(factor, mean - factor * level, (mean - unit * middle) / factor, slopes)


def _curved(
    view: View, releases: Sequence[Release], fitted: Floats, curve: _Curvature, K: Floats
) -> tuple[Floats, Floats, Floats]:
    """For a stack of releases: θ without its intercept, and K and the bias of θ once the link's curvature counts."""
    given = np.array([[each.coefficients.get(name) or 0.0 for name in view.own.names] for each in releases])
    theta = np.column_stack([np.zeros(len(given)), given @ view.own.from_units.T])[:, view.given]
    # What the steps have covered is the fit's own. What is left of the way is still on the first step's heading.
    heading = K - (covered := K @ K)
    bias = heading[:, :, 0] * curve.level
    if curve.slopes is not None:  # the intercept also makes up for slopes that have not arrived
        slopes = fitted[1:, 1:] @ curve.slopes
        arrived = slopes @ K[:, 1:, 1:] @ slopes / (slopes @ slopes + 1e-300)
        bias += covered[:, :, 0] * curve.rise * (1 - arrived[:, None] ** 2)
    return theta, K + (curve.factor - 1) * heading, bias


def _with_baselines(
    view: View, releases: Sequence[Release], theta: Floats, slopes: Floats, level: Floats, *rest: Floats
) -> list[Likelihood]:
    """`slopes` and `level` are K's columns for the reader's slopes and for the intercept, each a stack.

    The `rest` are the bias of θ, V, and how many times as steep as each site thought its scores were.
    """
    own, scale, figures = view.own, view.scale, view.release.figures
    assert figures
    names, overlap = baseline_names(figures.times), _overlap(scale, figures.times or [1.0])
    typical, found = overlap @ scale.levels / own.unit, []
    for release, t, lines, K, bias, V, steep in zip(releases, theta, slopes, level, *rest, strict=True):
        assert release.schedules
        pieces, stated = release.schedules[0].pieces or [], release.baseline or {}
        starts = [each.start for each in pieces] if pieces else [release.schedules[0].start]
        if (
            len(starts) != len(names)
            or None in starts
            or set(names) - stated.keys()
            or bool(pieces) != bool(scale.times)
        ):
            found.append(Likelihood(t[1:], np.hstack([lines[1:], np.zeros((len(t) - 1, len(overlap.T)))]), V[1:, 1:]))
            continue
        first, weights = np.array(starts, float) / own.unit, np.array([each.weight for each in pieces] or [1.0])
        moved, offsets = np.array([stated[name] for name in names]) / own.unit - first, typical - first
        t[0] = weights @ moved
        t -= K * (weights @ offsets) + bias
        whole = Likelihood(t, np.concatenate([lines, K[:, None] * (weights @ overlap * view.unit)], axis=1), V)
        found.append(_with_shape(whole, pieces, steep, moved, offsets, overlap) if len(pieces) > 1 else whole)
    return found


def _with_shape(
    found: Likelihood, pieces: Sequence[Piece], steep: float, moved: Floats, offsets: Floats, overlap: Floats
) -> Likelihood:
    """With the pieces' departures from their mean. Those sum to zero, so the last one says nothing more."""
    weights, kept, noises = np.array([(each.weight, each.kept, each.variance) for each in pieces]).T
    centring, (count, size) = np.eye(len(pieces)) - weights, found.K.shape
    contrasts = centring[:-1] * np.minimum(kept * steep, 1) @ centring
    lines, variances = np.zeros((count + len(contrasts), size)), np.zeros((count + len(contrasts),) * 2)
    lines[:count], lines[count:, -len(overlap.T) :] = found.K, contrasts @ overlap
    variances[:count, :count], variances[count:, count:] = found.V, centring[:-1] * noises @ centring[:-1].T
    return Likelihood(np.append(found.theta, centring[:-1] @ moved - contrasts @ offsets), lines, variances)


def _overlap(scale: StandardScale, times: Sequence[float]) -> Floats:
    """For each piece of a release, the share of its hazard in each of the reader's. The reader's last one runs on."""
    if not scale.times or tuple(times) == scale.times:
        return np.eye(len(scale.levels))
    theirs, ours = np.append(0.0, times), np.array([0.0, *scale.times[:-1], np.inf])
    lengths = np.minimum.outer(theirs[1:], ours[1:]) - np.maximum.outer(theirs[:-1], ours[:-1])
    hazards = np.maximum(lengths, 0) * np.exp(scale.levels) + 1e-300
    return np.asarray(hazards / hazards.sum(axis=1, keepdims=True))
