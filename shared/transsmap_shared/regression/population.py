"""What a reader takes the sites' rows to be like, from the study's figures and the releases' noisy moments.

One small site's moments are nearly all noise, but a network's together show how the columns are correlated.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.release.schedule import Schedule
from transsmap_shared.release.wire import Release

SLOPE_DOUBT = 0.4
"""How far the scores' slope may be from what the figures imply."""

_FIGURES_ROWS = 40  # how many of a target's rows the figures' moments are worth
_MOMENTS_DIFFER = 0.12  # a mean product, between sites and from the figures'
_ALONG = (1.3, 0.6)  # the variance of η over what independent columns would give: its usual value, and the doubt


@dataclass(frozen=True)
class Population:
    """On the reader's standard scale. Its matrices of mean products have the constant first."""

    scale: StandardScale
    products: Floats
    seen: Floats
    """What the releases say of the products, before any shrinkage toward the figures."""
    noise: float
    """The standard deviation of an entry of `seen`."""
    slope: float
    """Of the bounded scores, over what the figures imply. Short follow-up or many gaps make it small."""

    @classmethod
    def of(cls, scale: StandardScale, releases: Sequence[Release], columns: Floats | None = None) -> Self:
        """The study's figures, moved toward the releases' noisy moments, and then toward a target's own `columns`."""
        guess = bordered(1.0, scale.moments)
        change, weight = np.zeros_like(guess), 1e-9
        for places in alike(releases, lambda each: tuple(each.columns or ()) * bool(each.moments)):
            total, weights = _departures([releases[at] for at in places], scale)
            change, weight = change + total, weight + weights
        # Noise alone spreads the eigenvalues as far as the edge. Of one beyond it, √(value² − edge²) is real.
        values, vectors = np.linalg.eigh(change / weight)
        edge, kept = 2 * np.sqrt(len(guess) / weight), 1 / (1 + 1 / weight / _MOMENTS_DIFFER**2)
        values = np.sign(values) * np.sqrt(np.maximum(values**2 - edge**2, (kept * values) ** 2))
        products, seen = (
            at_least(guess + (vectors * values) @ vectors.T, 0.2 * guess.diagonal()),
            guess + change / weight,
        )
        if columns is not None and len(columns) > 1:
            centred, rows = columns - columns.mean(axis=0), len(columns) - 1
            own = bordered(0.0, centred.T @ centred / rows) + np.outer(products[0], products[0]) / products[0, 0]
            products = products + rows / (rows + _FIGURES_ROWS + weight) * (own - products)
            seen, weight = seen + rows / 4 / (rows / 4 + weight) * (own - seen), weight + rows / 4
        return cls(scale, products, seen, weight**-0.5, _pooled_slope(releases))

    @property
    def moments(self) -> Floats:
        """The covariance of the shared columns."""
        means = self.products[0, 1:]
        return np.asarray(self.products[1:, 1:] - np.outer(means, means) / self.products[0, 0])

    def along(self, slopes: Floats) -> Self:
        """With the variance of η under these slopes set by what was seen.

        That one number decides a model's calibration, and the releases tell it far better than they do a whole matrix.
        """
        if (length := np.linalg.norm(slopes)) < 1e-9:
            return self
        unit = np.append(0.0, slopes / length)
        guess, held, seen = (unit @ each @ unit for each in (bordered(1, self.scale.moments), self.products, self.seen))
        usual = max(held, _ALONG[0] * guess) if held > guess else _ALONG[0] * held
        variance = max(usual + (seen - usual) / (1 + 2 * (self.noise / (_ALONG[1] * usual)) ** 2), held / 2)
        line = self.products @ unit / held
        return replace(self, products=self.products + (variance - held) * np.outer(line, line))


@dataclass(frozen=True)
class View:
    """A release's own scale, from the reader's."""

    release: Release
    scale: StandardScale

    @cached_property
    def own(self) -> StandardScale:
        assert self.release.figures
        return self.scale.with_figures(self.release.figures)

    @cached_property
    def matrix(self) -> Floats:
        """The release's intercept and slopes are this times the reader's."""
        matrix = bordered(self.unit, self.own.from_units @ self.scale.to_units)
        matrix[0, 1:] = self.unit * self.scale.standard_patient(self.own.centres)
        return matrix

    @property
    def unit(self) -> float:
        return self.scale.unit / self.own.unit

    @cached_property
    def given(self) -> list[int]:
        """The places of the intercept and of the slopes that it has."""
        stated = self.release.coefficients
        return [0, *(at for at, name in enumerate(self.scale.names, 1) if stated.get(name) is not None)]

    @cached_property
    def guess(self) -> Floats:
        """The mean products that the figures imply, of the reader's columns and about as well of the release's."""
        return bordered(1.0, self.scale.moments)

    def converted(self, products: Floats) -> Floats:
        """Mean products of the reader's columns, as those of the release's."""
        back = np.linalg.inv(self.matrix / self.unit)
        return np.asarray(back.T @ products @ back)

    def stated(self, schedules: Sequence[Schedule]) -> Floats:
        """The `moments` of like releases, in the reader's order, and with the figures' for a column that they lack."""
        spellings = {
            ":".join(each.labels[::turn]): at for at, each in enumerate(self.scale.terms, 1) for turn in (-1, 1)
        }
        places: Ints = np.array([0, *(spellings.get(name, -1) for name in schedules[0].columns or ())])
        lines, columns = (places[each] for each in np.tril_indices(len(places)))
        known, found = np.minimum(lines, columns) >= 0, np.repeat(self.guess[None], len(schedules), axis=0)
        entries = np.array([each.moments for each in schedules])[:, known]
        found[:, lines[known], columns[known]] = found[:, columns[known], lines[known]] = entries
        return found


def alike(releases: Sequence[Release], key: Callable[[Schedule], Hashable]) -> list[list[int]]:
    """The places of the releases that have the same figures and the same `key`, unless that is empty."""
    groups: dict[Hashable, list[int]] = {}
    for at, release in enumerate(releases):
        if release.schedules and (used := release.figures) and (own := key(release.schedules[0])):
            figures = (*used.centres.items(), *used.scales.values(), used.unit, *(used.times or ()))
            groups.setdefault((own, figures), []).append(at)
    return list(groups.values())


def _departures(releases: Sequence[Release], scale: StandardScale) -> tuple[Floats, float]:
    """The weighted sum of like releases' departures from the figures' moments, and the sum of the weights."""
    view, schedules = View(releases[0], scale), [each.schedules[0] for each in releases if each.schedules]
    trust, noise = np.array([(each.trust or 1, each.moments_noise) for each in schedules]).T[:, :, None, None]
    own = view.guess + (view.stated(schedules) - view.guess) / np.maximum(trust, 0.1)
    if not np.array_equal(view.matrix, np.eye(len(view.matrix))):
        own = view.matrix.T @ own @ view.matrix / view.unit**2
    weights, limit = 1 / (noise**2 + _MOMENTS_DIFFER**2), 3 + 3 * noise
    return (weights * np.clip(own - view.guess, -limit, limit)).sum(axis=0), float(weights.sum())


def _pooled_slope(releases: Sequence[Release]) -> float:
    measured = [(own.slope, own.slope_noise) for each in releases for own in (each.schedules or ())[:1]]
    seen, noise = np.array(measured).reshape(-1, 2).T
    weights = 1 / (noise**2 + SLOPE_DOUBT**2 / 2)
    gained = weights @ np.clip(seen - 1, -1 - 3 * noise, 2 + 3 * noise) / (weights.sum() + SLOPE_DOUBT**-2)
    return max(1 + float(gained), 0.05)


def at_least(matrix: Floats, least: Floats) -> Floats:
    """The nearest matrix that is at least the diagonal one `least`."""
    root = np.sqrt(np.maximum(least, 1e-9))
    values, vectors = np.linalg.eigh(matrix / np.outer(root, root))
    return np.asarray((vectors * np.maximum(values, 1)) @ vectors.T * np.outer(root, root))


def bordered(corner: float, matrix: Floats) -> Floats:
    """The matrix with a first row and column for the intercept, which are zero but for their `corner`."""
    whole = np.zeros((len(matrix) + 1,) * 2)
    whole[0, 0], whole[1:, 1:] = corner, matrix
    return whole
