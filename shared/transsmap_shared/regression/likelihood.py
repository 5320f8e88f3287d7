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
from transsmap_shared.regression.standard import StandardScale, baseline_names
from transsmap_shared.release.schedule import Schedule
from transsmap_shared.release.wire import Release

MOMENTUM = 0.4
"""The part of each step that the next one repeats."""
CONSTANT = "(constant)"
"""The name of the column of ones, among a release's `moments`."""

FIGURES_ROWS = 40  # how many of a target's rows the guessed moments are worth
SLOPE_DOUBT = 0.4  # how far the scores' slope may be from what the figures imply
_SITES_DIFFER = 0.25  # in that slope
_MOST_TRUST = 0.8  # that one site's moments get as a guide to the others'
_LEVELS_DIFFER = 0.3  # the standard deviation of the intercepts, for the curvature of the link
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True)
class Likelihood:
    """θ ~ N(Kβ, V), for β on the reader's standard scale. K has zeros for a baseline that is not shared."""

    theta: Floats
    K: Floats
    V: Floats


@dataclass(frozen=True)
class Population:
    """What the sites' rows are taken to be like, on the reader's standard scale."""

    scale: StandardScale
    moments: Floats
    """The covariance of the shared columns within a site."""
    slope: float = 1.0
    """Of the bounded scores, over what the figures imply. Short follow-up or many gaps make it small."""

    @classmethod
    def of(cls, scale: StandardScale, releases: Sequence[Release], columns: Floats | None = None) -> Self:
        """The study's figures, moved toward the releases' noisy moments, and then toward a target's own `columns`."""
        guess = scale.moments[: scale.p, : scale.p]
        described = [(each, each.schedules[0]) for each in releases if each.schedules]
        change, weight = np.zeros_like(guess), 1.0
        for release, schedule in described:
            if schedule.moments and schedule.trust:
                view, odds = _View.of(release, scale), 1 / (1 - min(schedule.trust, _MOST_TRUST)) - 1
                within = view.moments[1:, 1:] - np.outer(view.moments[0, 1:], view.moments[0, 1:])
                seen = np.clip(view.slopes.T @ within @ view.slopes / view.unit**2 - guess, -4, 4)
                change, weight = change + odds * seen / max(schedule.trust, 0.1), weight + odds
        moments = _positive(guess + change / weight, 0.15 * guess.diagonal())
        if columns is not None and len(columns) > 1:
            centred, worth = columns - columns.mean(axis=0), FIGURES_ROWS * weight
            moments = (centred.T @ centred + worth * moments) / (len(columns) - 1 + worth)
        seen, noise = np.array([(each.slope, each.slope_noise) for _, each in described]).reshape(-1, 2).T
        weights = 1 / (noise**2 + _SITES_DIFFER**2)
        gained = weights @ np.clip(seen - 1, -1 - 3 * noise, 2 + 3 * noise) / (weights.sum() + SLOPE_DOUBT**-2)
        return cls(scale, moments, max(1 + float(gained), 0.05))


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
    groups: dict[object, list[int]] = {}
    for at, release in enumerate(releases):
        if release.schedules and (used := release.figures):
            own = release.schedules[0]
            steps = len(own.rates), len(own.noises), own.averaged, own.ridge, bool(release.baseline)
            key = (*used.centres.items(), *used.scales.values(), used.unit, *(used.times or ()), *steps)
            groups.setdefault(at if own.moments else key, []).append(at)
    found: list[Likelihood | None] = [None] * len(releases)
    for places in groups.values():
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


def shrinkage(schedules: Sequence[Schedule], moments: Floats, used: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """K and V for each of some like schedules, on their own scale, with the intercept first.

    The columns' second moments are `moments`, and the site whitened by `used`. Its rates were `slopes` times as long as
    it thought. It measured the mean of the eigenvalues, so only their proportions are taken from `moments`.
    """
    first = schedules[0]
    root = np.linalg.cholesky((used + first.ridge * np.eye(len(used))) / (1 + first.ridge))
    whitener = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(whitener @ moments @ whitener.T)
    values = np.maximum(values * np.vdot(whitener @ used, whitener) / values.sum(), 1e-9)
    rates = np.array([each.rates for each in schedules]) * slopes[:, None]
    left, axes = influences(rates, first.averaged, values), whitener.T @ vectors
    kept = np.vecdot(left, np.minimum(rates[:, None] * values[:, None], 1.5))
    noise = np.vecdot(left**2, np.array([each.noises for each in schedules])[:, None] ** 2)
    sampling = kept**2 / values * (np.array([each.variance for each in schedules]) / slopes)[:, None]
    return (axes * kept[:, None]) @ (root @ vectors).T, (axes * (noise + sampling)[:, None]) @ axes.T


@dataclass(frozen=True)
class _View:
    """A release's own scale, from the reader's: its intercept and slopes are `matrix` times the reader's."""

    own: StandardScale
    matrix: Floats
    moments: Floats
    """What it whitened by, with the constant first."""
    given: list[int]
    """The places of the intercept and of the slopes that it has."""

    @classmethod
    def of(cls, release: Release, scale: StandardScale) -> Self:
        assert release.figures and release.schedules
        own, stated = scale.with_figures(release.figures), release.schedules[0].moments or {}
        matrix = bordered(scale.unit / own.unit, own.from_units @ scale.to_units)
        matrix[0, 1:] = matrix[0, 0] * scale.standard_patient(own.centres)
        given = [0, *(1 + at for at, name in enumerate(own.names) if release.coefficients.get(name) is not None)]
        guess = bordered(1.0, _converted(scale.moments, matrix))
        spellings = [(CONSTANT,), *((each.name, ":".join(each.labels[::-1])) for each in scale.terms)]
        lines = {at: line for at, names in enumerate(spellings) for name in names if (line := stated.get(name))}
        if len({len(line) for line in lines.values()}) == len(lines):
            order = sorted(lines, key=lambda at: len(lines[at]))
            for count, at in enumerate(order, 1):
                entries = [lines[at][len(lines[other]) - 1] for other in order[:count]]
                guess[at, order[:count]] = guess[order[:count], at] = entries
        return cls(own, matrix, _positive(guess, np.full(len(guess), 1e-9)) if lines else guess, given)

    @property
    def slopes(self) -> Floats:
        return self.matrix[1:, 1:]

    @property
    def unit(self) -> float:
        return float(self.matrix[0, 0])


def _alike(releases: Sequence[Release], population: Population, around: Floats | None) -> list[Likelihood]:
    """For releases with the same figures and steps, which share their directions."""
    scale, view = population.scale, _View.of(releases[0], population.scale)
    schedules = [each.schedules[0] for each in releases if each.schedules]
    change = _converted(population.moments - scale.moments, view.matrix) * (1 - schedules[0].trust)
    moments = _positive(view.moments + bordered(0.0, change), 0.1 * (1 - schedules[0].trust) * view.moments.diagonal())
    seen, noise, used = np.array([(each.slope, each.slope_noise, each.slope_used) for each in schedules], float).T
    slopes = population.slope + (seen - population.slope) / (1 + (noise / _SITES_DIFFER) ** 2)
    slopes = np.clip(np.nan_to_num(slopes / used, nan=1.0), 0.05, 5)
    given = np.ix_(view.given, view.given)
    shrunk, variances = shrinkage(schedules, moments[given], view.moments[given], slopes)
    # A site without a column credits its effect to the columns that go with it.
    fitted = np.linalg.solve(moments[given], moments[view.given]) @ view.matrix
    curve = _Curvature.of(scale, population.moments, around, float(np.median([each.clip for each in schedules])))
    each_one = zip(releases, shrunk, variances, strict=True)
    return [_likelihood(release, scale, view, fitted, curve, K, V) for release, K, V in each_one]


@dataclass(frozen=True)
class _Curvature:
    """Near an estimate of β, a first step heads for `factor` × β, plus `level` in the intercept, and not for β."""

    factor: float = 1.0
    level: float = 0.0

    @classmethod
    def of(cls, scale: StandardScale, moments: Floats, around: Floats | None, clip: float) -> Self:
        outcome = scale.study.outcome
        if around is None or not outcome.has_figures:
            return cls()
        slopes, level = (
            around[: scale.p],
            float(np.clip(outcome.level_weights(scale.levels) @ around[scale.p :], -1.5, 1.5)),
        )
        spread = min(float(np.sqrt(slopes @ moments @ slopes + _LEVELS_DIFFER**2)), 2.5)
        scores = outcome.expected_score(np.append(level + spread * _NODES, [-0.01, 0.01]), scale.levels, clip)
        steps = scores[:-2] * _WEIGHTS / _WEIGHTS.sum() * 0.02 / max(scores[-1] - scores[-2], 1e-300)
        factor = float(np.clip(steps @ _NODES / spread, 0.2, 5))
        return cls(factor, float(steps.sum()) - factor * level)


def _likelihood(
    release: Release, scale: StandardScale, view: _View, fitted: Floats, curve: _Curvature, K: Floats, V: Floats
) -> Likelihood:
    assert release.schedules and release.figures
    schedule, own = release.schedules[0], view.own
    theta = np.append(0.0, own.standardised(release.coefficients))[view.given]
    # What the steps have covered is the fit's own. What is left of the way is still on the first step's heading.
    heading = K - K @ K
    K = K + (curve.factor - 1) * heading
    slopes, pieces, stated = K @ fitted[:, 1:], schedule.pieces or [], release.baseline or {}
    shared = np.array([stated[name] for name in baseline_names(release.figures.times) if name in stated]) / own.unit
    starts = np.array([each.start for each in pieces] if pieces else [schedule.start], float) / own.unit
    times = release.figures.times or [1.0]
    if not len(shared) == len(starts) == len(times) or np.isnan(starts).any() or bool(pieces) != bool(scale.times):
        return Likelihood(theta[1:], np.pad(slopes[1:], ((0, 0), (0, len(scale.levels)))), V[1:, 1:])
    overlap = _overlap(scale, times)
    offsets, weights = overlap @ scale.levels / own.unit - starts, np.array([each.weight for each in pieces] or [1.0])
    theta[0] = weights @ (shared - starts)
    level = np.outer(K[:, 0], weights @ overlap * view.unit)
    theta -= K[:, 0] * (weights @ offsets) + heading[:, 0] * curve.level * view.unit
    if len(pieces) < 2:
        return Likelihood(theta, np.hstack([slopes, level]), V)
    contrasts = np.array([each.kept for each in pieces])[:, None] * (np.eye(len(pieces)) - weights)
    shape = shared - starts - weights @ (shared - starts) - contrasts @ offsets
    lines = np.block([[slopes, level], [np.zeros((len(pieces), scale.p)), contrasts @ overlap]])
    variances = np.diag(np.append(np.zeros(len(V)), [each.variance for each in pieces]))
    variances[: len(V), : len(V)] = V
    return Likelihood(np.append(theta, shape), lines, variances)


def _overlap(scale: StandardScale, times: Sequence[float]) -> Floats:
    """For each piece of a release, the share of its hazard in each of the reader's. The reader's last one runs on."""
    if not scale.times or tuple(times) == scale.times:
        return np.eye(len(scale.levels))
    theirs, ours = np.append(0.0, times), np.array([0.0, *scale.times[:-1], np.inf])
    lengths = np.minimum.outer(theirs[1:], ours[1:]) - np.maximum.outer(theirs[:-1], ours[:-1])
    hazards = np.maximum(lengths, 0) * np.exp(scale.levels) + 1e-300
    return np.asarray(hazards / hazards.sum(axis=1, keepdims=True))


def _converted(covariance: Floats, matrix: Floats) -> Floats:
    """The covariance of the reader's columns, as that of a release's."""
    back = np.linalg.inv(matrix[1:, 1:] / matrix[0, 0])
    return back.T @ covariance @ back


def _positive(matrix: Floats, least: Floats) -> Floats:
    """The nearest matrix that is at least the diagonal one `least`."""
    root = np.sqrt(np.maximum(least, 1e-9))
    values, vectors = np.linalg.eigh(matrix / np.outer(root, root))
    return np.asarray((vectors * np.maximum(values, 1)) @ vectors.T * np.outer(root, root))


def bordered(corner: float, matrix: Floats) -> Floats:
    """The matrix with a first row and column for the intercept, which are zero but for their `corner`."""
    whole = np.zeros((len(matrix) + 1,) * 2)
    whole[0, 0], whole[1:, 1:] = corner, matrix
    return whole
