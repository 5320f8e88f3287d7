"""What a reader takes the sites' rows to be like, from the study's figures and the releases' noisy moments.

One small site's moments are nearly all noise, but a network's together show how the columns are correlated.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from transsmap_shared.arrays import Floats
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
        for group in alike(releases, scale, lambda each: tuple(each.columns or ()) * bool(each.moments)):
            weights, departures = group.departures()
            change, weight = change + (weights * departures).sum(axis=0), weight + float(weights.sum())
        # Noise alone spreads the eigenvalues as far as the edge. Of one beyond it, √(value² − edge²) is real.
        values, vectors = np.linalg.eigh(change / weight)
        edge, kept = 2 * np.sqrt(len(guess) / weight), 1 / (1 + 1 / weight / _MOMENTS_DIFFER**2)
        values = np.sign(values) * np.sqrt(np.maximum(values**2 - edge**2, (kept * values) ** 2))
        products = at_least(guess + (vectors * values) @ vectors.T, 0.2 * guess.diagonal())
        seen = guess + change / weight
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


class Group:
    """Releases with the same figures, by their places among a reader's, and their `own` scale beside the reader's.

    Their intercept and slopes are `matrix` times the reader's. `guess` holds the mean products that the figures imply,
    of the reader's columns and about as well of theirs.
    """

    def __init__(self, releases: dict[int, Release], scale: StandardScale) -> None:
        self.releases, self.scale, self.first = releases, scale, next(iter(releases.values()))
        self.schedules = [each.schedules[0] for each in releases.values() if each.schedules]
        assert self.first.figures
        self.own, self.times = scale.with_figures(self.first.figures), self.first.figures.times
        self.unit, self.guess = scale.unit / self.own.unit, bordered(1.0, scale.moments)
        self.matrix = bordered(self.unit, self.own.from_units @ scale.to_units)
        self.matrix[0, 1:] = self.unit * scale.standardised(self.own.centres[:, None])[0, : scale.p]

    def stated(self) -> Floats:
        """Each one's `moments`, in the reader's order, and with the figures' for a column that they lack."""
        spellings = {":".join(t.labels[::turn]): at for at, t in enumerate(self.scale.terms, 1) for turn in (-1, 1)}
        places = np.array([0, *(spellings.get(name, -1) for name in self.schedules[0].columns or ())])
        lines, columns = (places[each] for each in np.tril_indices(len(places)))
        known, found = np.minimum(lines, columns) >= 0, np.repeat(self.guess[None], len(self.schedules), axis=0)
        entries = np.array([each.moments for each in self.schedules])[:, known]
        found[:, lines[known], columns[known]] = found[:, columns[known], lines[known]] = entries
        return found

    def departures(self) -> tuple[Floats, Floats]:
        """Each one's weight, and how far its moments depart from the figures', on the reader's scale."""
        trust, noise = np.array([(each.trust or 1, each.moments_noise) for each in self.schedules]).T[:, :, None, None]
        own = self.guess + (self.stated() - self.guess) / np.maximum(trust, 0.1)
        own = self.matrix.T @ own @ self.matrix / self.unit**2
        return 1 / (noise**2 + _MOMENTS_DIFFER**2), np.clip(own - self.guess, -3 - 3 * noise, 3 + 3 * noise)


def alike(releases: Sequence[Release], scale: StandardScale, key: Callable[[Schedule], Hashable]) -> list[Group]:
    """The releases that have the same figures and the same `key`, unless that is empty."""
    groups: dict[Hashable, dict[int, Release]] = {}
    for at, release in enumerate(releases):
        if release.schedules and (used := release.figures) and (own := key(release.schedules[0])):
            figures = (*used.centres.items(), *used.scales.values(), used.unit, *(used.times or ()))
            groups.setdefault((own, figures), {})[at] = release
    return [Group(each, scale) for each in groups.values()]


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
