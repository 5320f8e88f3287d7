"""A private release as a reader should see it: θ ~ N(Kβ, V), where β is the site's true model.

A small site takes short steps, so its θ is shrunk. Near the start its descent is linear, and splits into independent
directions: those in which the columns' second moments S and the matrix M that whitened them are both diagonal. In a
direction where S is λ times M, the schedule says what share of β the steps cover, and how much noise they gather.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from transsmap_shared.arrays import Floats
from transsmap_shared.regression.population import SLOPE_DOUBT, Group, alike, at_least
from transsmap_shared.regression.population import Population as Population
from transsmap_shared.regression.standard import StandardScale, baseline_names
from transsmap_shared.release.schedule import Schedule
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

    Parameters
    ----------
    releases
        With competing causes, each as `Release.for_hazard` gives it.
    population
        The reader's standard scale, and what the sites' columns are taken to be like.
    around
        An estimate of β. A link that is not linear is then expanded about it, and not about zero.

    Returns
    -------
    list
        One entry for each of `releases`.

    Examples
    --------
    >>> found = likelihoods(releases, Population.of(StandardScale.of(study), releases))[0]
    >>> precision = found.K.T @ np.linalg.solve(found.V, found.K)
    """
    scale, found = population.scale, dict[int, Likelihood]()
    if around is not None:
        population = population.along(around[: scale.p])
    for group in alike(
        releases, scale, lambda own: id(own) if own.trust else (len(own.rates), own.averaged, own.ridge)
    ):
        found.update(zip(group.releases, _read(group, population, around), strict=True))
    return [found.get(at) for at in range(len(releases))]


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


def _read(group: Group, population: Population, around: Floats | None) -> Iterator[Likelihood]:
    """For releases with the same figures and steps, which share their directions."""
    schedules, names, back = group.schedules, group.scale.names, np.linalg.inv(group.matrix / group.unit)
    moments, used = back.T @ population.products @ back, group.guess
    if (trust := schedules[0].trust) and schedules[0].moments:
        used = at_least(group.stated()[0], np.zeros(len(used)))
        moments = at_least(
            used + (1 - trust) * (population.products - group.guess), 0.1 * (1 - trust) * used.diagonal()
        )
    seen, noise, believed = np.array([(each.slope, each.slope_noise, each.slope_used) for each in schedules], float).T
    slopes = population.slope + (seen - population.slope) / (1 + 2 * (noise / SLOPE_DOUBT) ** 2)
    slopes = np.clip(np.nan_to_num(slopes / believed, nan=1.0), 0.05, 5)
    given = [0, *(at for at, name in enumerate(names, 1) if group.first.coefficients.get(name) is not None)]
    K, V = shrinkage(schedules, moments[np.ix_(given, given)], used[np.ix_(given, given)], slopes)
    # A site without a column credits its effect to the columns that go with it.
    fitted = np.linalg.solve(moments[np.ix_(given, given)], moments[given]) @ group.matrix
    K, bias = _curved(K, fitted[1:, 1:], population, around, float(np.median([each.clip for each in schedules])))
    stated = np.array([[each.coefficients.get(name) or 0.0 for name in names] for each in group.releases.values()])
    theta = np.column_stack([np.zeros(len(stated)), stated @ group.own.from_units.T])[:, given]
    overlap, lines = (
        _overlap(group.scale, group.times or [1.0]),
        np.concatenate([K @ fitted[:, 1:], K[:, :, :1]], axis=2),
    )
    for at, release in enumerate(group.releases.values()):
        yield _with_baseline(Likelihood(theta[at], lines[at], V[at]), bias[at], slopes[at], release, group, overlap)


def _curved(
    K: Floats, fitted: Floats, population: Population, around: Floats | None, clip: float
) -> tuple[Floats, Floats]:
    """A stack of K, and of the bias of θ, once the link's curvature counts. `fitted` gives the sites' own slopes.

    Near an estimate of β, a first step heads for a multiple of β, plus a constant in the intercept, and not for β. A
    gaussian outcome's spread already includes what the predictors explain, so it needs no correction.
    """
    scale, outcome = population.scale, population.scale.study.outcome
    if around is None or outcome.quadratic or not outcome.has_figures:
        return K, np.zeros(K.shape[:2])
    slopes, level = around[: scale.p], np.clip(outcome.level_weights(scale.levels) @ around[scale.p :], -2, 2)
    spread = min(float(np.sqrt(slopes @ population.moments @ slopes + _LEVELS_DIFFER**2)), 2.5)
    *scores, middle = outcome.expected_score(np.append(level + spread * _NODES, level), scale.levels, clip, spread**2)
    below, above = outcome.expected_score(np.array([-0.01, 0.01]), scale.levels, clip)  # as the site took them
    unit, weights = 0.02 / max(above - below, 1e-300), _WEIGHTS / _WEIGHTS.sum()
    mean, multiple = unit * weights @ scores, float(np.clip(unit * (weights * _NODES) @ scores / spread, 0.1, 5))
    # What the steps have covered is the fit's own. What is left of the way is still on the first step's heading.
    heading, own = K - (covered := K @ K), fitted @ slopes
    bias = heading[:, :, 0] * (mean - multiple * level)
    # The intercept also makes up for slopes that have not arrived, so that the mean score stays the same.
    arrived = own @ K[:, 1:, 1:] @ own / (own @ own + 1e-300)
    bias += covered[:, :, 0] * (mean - unit * middle) / multiple * (1 - arrived[:, None] ** 2)
    return K + (multiple - 1) * heading, bias


def _with_baseline(
    found: Likelihood, bias: Floats, steep: float, release: Release, group: Group, overlap: Floats
) -> Likelihood:
    """`found` has the site's intercept first in θ, and last in β. The reader's baseline takes that place.

    The site's scores were `steep` times as steep as it thought.
    """
    assert release.schedules
    names, stated, pieces = baseline_names(group.times), release.baseline or {}, release.schedules[0].pieces or []
    starts = [each.start for each in pieces] if pieces else [release.schedules[0].start]
    theta, slopes, level, unit = found.theta, found.K[:, :-1], found.K[:, -1], group.own.unit
    if len(starts) != len(names) or None in starts or names - stated.keys() or bool(pieces) != bool(group.scale.times):
        return Likelihood(
            theta[1:], np.hstack([slopes[1:], np.zeros((len(theta) - 1, len(overlap.T)))]), found.V[1:, 1:]
        )
    first, weights = np.array(starts, float) / unit, np.array([each.weight for each in pieces] or [1.0])
    moved, offsets = (
        np.array([stated[name] for name in names]) / unit - first,
        overlap @ group.scale.levels / unit - first,
    )
    theta = np.append(weights @ moved, theta[1:]) - level * (weights @ offsets) - bias
    K = np.hstack([slopes, level[:, None] * (weights @ overlap * group.unit)])
    if len(pieces) < 2:
        return Likelihood(theta, K, found.V)
    # Then come the pieces' departures from their mean. Those sum to zero, so the last one says nothing more.
    kept, noises = np.array([(each.kept, each.variance) for each in pieces]).T
    centring = np.eye(len(pieces)) - weights
    contrasts = centring[:-1] * np.minimum(kept * steep, 1) @ centring
    theta = np.append(theta, centring[:-1] @ moved - contrasts @ offsets)
    K = np.vstack([K, np.hstack([np.zeros((len(contrasts), len(slopes.T))), contrasts @ overlap])])
    return Likelihood(theta, K, block_diag(found.V, centring[:-1] * noises @ centring[:-1].T))


def _overlap(scale: StandardScale, times: Sequence[float]) -> Floats:
    """For each piece of a release, the share of its hazard in each of the reader's. The reader's last one runs on."""
    if not scale.times or tuple(times) == scale.times:
        return np.eye(len(scale.levels))
    theirs, ours = np.append(0.0, times), np.array([0.0, *scale.times[:-1], np.inf])
    lengths = np.minimum.outer(theirs[1:], ours[1:]) - np.maximum.outer(theirs[:-1], ours[:-1])
    hazards = np.maximum(lengths, 0) * np.exp(scale.levels) + 1e-300
    return np.asarray(hazards / hazards.sum(axis=1, keepdims=True))
