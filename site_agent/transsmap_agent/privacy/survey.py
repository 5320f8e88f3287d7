"""What a large enough site learns of its own columns, from noisy answers, before and during its descent.

Noise is set by the most that one person could add, so it pays to make every row about that long.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import pi, sqrt
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr, softmax

from transsmap_agent.privacy.curator import Curator
from transsmap_agent.privacy.design import BITS, Design, number, short
from transsmap_agent.privacy.plan import Plan, between, trust
from transsmap_agent.privacy.ranges import SPREAD
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.progress import progress
from transsmap_shared.regression.likelihood import metric
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.table.rows import Rows

_EDGES = 2.0 ** np.arange(-14, 21)  # of a histogram of sizes, over the size that was expected
_CANDIDATES = np.linspace(-8, 14, 221)  # for the logarithm of the spread, likewise
_PRODUCTS_DOUBT = 0.2  # how far a mean product of two columns may be from what the figures imply
_NEAR = _EDGES <= 64  # further bins are not believed, since noise alone may fill one
_NORMAL_SHARES = np.diff(2 * ndtr(_EDGES / np.exp(_CANDIDATES)[:, None]) - 1, prepend=0, append=1)


def locate(scale: StandardScale, curator: Curator, plan: Plan) -> StandardScale:
    """The scale with the site's own centre and spread for each number, and for a gaussian outcome.

    Each round measures the mean distances above and below the centre of a window. Their difference moves the centre,
    and twice their geometric mean is about the mean deviation from the new one, which sets the next window.
    """
    outcome, size = scale.study.outcome, len(scale.terms)
    own = replace(scale, terms=(*scale.terms, *[number(outcome.column)] * outcome.quadratic))
    numbers = np.array([len(each.parts) == 1 for each in own.terms]) & ~own.indicators
    numbers[size:] = True
    if not (plan.locating and numbers.any()):
        return scale
    start, units = np.array([[*scale.centres, scale.levels[0]], [*scale.scales, scale.unit]])[:, : len(numbers)]
    centres, windows, spreads = np.zeros(len(numbers)), np.zeros(len(numbers)), np.ones(len(numbers))
    for turn, share in enumerate(plan.locating):
        progress("Finding each column's centre and spread")
        unit = sqrt(numbers.sum()) / plan.people
        noise = curator.sd(share * plan.part) * unit
        width = between(3, 0.5 / sqrt(noise), 20)  # of the window, in mean deviations
        if not turn:
            windows[:] = 1 / SPREAD if plan.guessed else width / sqrt(pi / 2)
        question = partial(_distances, replace(own, centres=start + units * centres, scales=units * windows), numbers)
        seen = curator.ask(question, share * plan.part).reshape(2, -1) * unit
        believed = trust(noise / (0.15 if plan.guessed else 0.05))
        above, below = 0.5 / width + believed * (np.clip(seen, min(noise, 1) / 2, 1) - 0.5 / width)
        # Rows that are nearly all on one side may lie beyond the window, so then it must not narrow.
        deviations = windows[numbers] * np.maximum(2 * np.sqrt(above * below), abs(above - below) / width)
        before, moves = spreads[numbers], (above - below) * windows[numbers]
        centres[numbers] += moves
        spreads[numbers] = np.maximum(sqrt(pi / 2) * deviations, 1e-9 if plan.guessed else 0.5)
        windows[numbers] = np.clip(width * spreads[numbers] / sqrt(pi / 2), 1e-9, 2 / SPREAD if plan.guessed else 1e3)
        if not plan.guessed and np.abs([moves / before, np.log(spreads[numbers] / before)]).max() < 0.7:
            break
    # A figure that is about right stays, since the Gram matrix mends small errors.
    centres, spreads = centres * (np.abs(centres) > 0.5 * spreads), np.where(np.abs(np.log(spreads)) > 0.4, spreads, 1)
    centres, spreads = start + units * centres, units * spreads
    scale = replace(scale, centres=centres[:size], scales=spreads[:size])
    return replace(scale, levels=centres[size:], unit=float(spreads[-1])) if outcome.quadratic else scale


class Moments:
    """What is believed of the columns' mean products, S. Each round asks for them as the last one whitened them.

    Attributes
    ----------
    trust
        The weight that noisy answers have in the `matrix`, against the figures.
    seen
        An answer that is too noisy for the site's own use, and of use to a network.
    noise
        Of an entry, as the answers alone would give it.
    """

    def __init__(self, design: Design, curator: Curator, plan: Plan) -> None:
        self.matrix, self.ridge, self.trust, self.noise = design.moments, 1.0, 0.0, np.inf
        self.seen: Floats | None = None
        size, flat = len(self.matrix), np.zeros(len(self.matrix), bool)
        doubt = 1.2 if plan.guessed else _PRODUCTS_DOUBT * sqrt(size)  # of an eigenvalue, as `blur` is
        for turn, share in enumerate(plan.whitening):
            progress("Finding how the columns vary together")
            whitener, unit_blur = self.whitener, curator.sd(share * plan.part) * sqrt(size / 2) / plan.people
            expected = whitener @ self.matrix @ whitener.T
            reach = np.trace(expected) * between(0.7, (3 * size * unit_blur) ** -0.4, 30)  # the longest squared row
            constant, others = shortened(expected, reach, 2)
            unit, blur = reach / plan.people / others, unit_blur * reach / others
            sums = curator.ask(partial(_squares, design, whitener, sqrt(reach)), share * plan.part)
            seen = (sums + sums.T) / 2 * unit
            seen[0, 0] *= others / constant
            back = np.linalg.inv(whitener)
            if blur > 1.5 * doubt:
                if not self.trust:
                    self.seen, self.noise = back @ seen @ back.T, blur / sqrt(size)
                return
            raw, error = _variances(back @ seen @ back.T), np.vecdot(back, back) * blur / sqrt(size)
            usual = _variances(design.moments) * (np.arange(size) <= design.linear) * (not plan.guessed)
            flat = (raw < np.minimum(0.2 * usual, 3 * error)) & (usual > 10 * error)  # never for mere gaps or noise
            believed = trust(blur / doubt)
            values, vectors = np.linalg.eigh(expected + believed * (seen - expected))
            least = 0.35 * min(blur, 1) * np.vecdot(vectors.T @ expected, vectors.T)  # noise alone makes some too small
            root = np.linalg.solve(whitener, vectors * np.sqrt((values + np.hypot(values, 2 * least)) / 2 + 1e-12))
            self.matrix, self.ridge = root @ root.T, max(self.ridge * min(0.6 * blur, 1), 1e-6)
            self.trust, self.noise = 1 - (1 - self.trust) * (1 - believed), min(self.noise, blur / sqrt(size))
            if not plan.guessed:
                weakest = np.linalg.eigvalsh(self.matrix[: 1 + design.linear, : 1 + design.linear])[0]
                if (turn or blur < 0.1) and weakest > self.ridge and values[-1] < 8:
                    break
                # What is left in doubt is the noise, and what the shortening hid of a large departure.
                doubt = sqrt(believed * blur**2 + 0.1 * float(np.var(values)) + 0.01)
        if flat.any():  # these columns get no variance, so that a reader learns nothing of their slopes
            of_means = np.outer(self.matrix[0], self.matrix[0]) / self.matrix[0, 0]
            self.matrix = np.where(flat | flat[:, None], of_means, self.matrix)
            self.ridge, self.trust = max(self.ridge, 0.3), 1.0

    @property
    def whitener(self) -> Floats:
        """W, for which WᵀW is the inverse of the `metric`."""
        return short(np.linalg.inv(np.linalg.cholesky(metric(self.matrix, self.ridge))), BITS)


class Sizes:
    """A noisy histogram of how large some numbers are, each bin twice as far out as the last."""

    def __init__(
        self, values: Callable[[Any], Floats], unit: float, curator: Curator, plan: Plan, share: float
    ) -> None:
        self.counts = curator.ask(partial(_bins, values, unit), share * plan.part).ravel()
        self.unit, self.noise, self.people = unit, curator.sd(share * plan.part), plan.people

    def spread(self, doubt: float) -> float:
        """The standard deviation of the normal that fits best, whose log was `unit`'s, give or take `doubt`."""
        misfit = ((self.counts - self.people * _NORMAL_SHARES) ** 2).sum(axis=1)
        misfit /= self.noise**2 + (0.02 * self.people) ** 2
        return self.unit * float(np.exp(softmax(-(misfit + (_CANDIDATES / doubt) ** 2) / 2) @ _CANDIDATES))

    def beyond_normal(self, spread: float, width: float) -> float:
        """The upper edge of the furthest bin that holds more people than a clip at `width` is meant to cut."""
        normal, least = self._normal(spread), max(3.5 * self.noise, self.people * ndtr(-width))
        heavy = (self.counts[:-1] - normal > least) & (normal < self.people / 8) & _NEAR
        return self.unit * float(_EDGES[heavy].max(initial=0))

    def mean_square(self, spread: float) -> float:
        """That of the normal, and of what the bins beyond it clearly hold."""
        extra = self.counts[:-1] - self._normal(spread)
        clear = (np.abs(extra) > 3.5 * self.noise) & _NEAR
        return max(spread**2 + float((extra * clear) @ (0.68 * self.unit * _EDGES) ** 2) / self.people, spread**2 / 4)

    def _normal(self, spread: float) -> Floats:
        return np.asarray(self.people * np.diff(2 * ndtr(_EDGES * self.unit / spread) - 1, prepend=0))


def shortened(moments: Floats, reach: float, power: int) -> tuple[float, float]:
    """What is left of the constant's square and of the others', when rows are shortened to the squared length `reach`.

    Each row has the weight min(1, √reach / length) to that `power`. The other columns are taken to be normal.
    """
    squares = (np.trace(moments) - moments[0, 0]) * _chi_squares(len(moments) - 1) + 1e-300
    weights = np.minimum(reach / (moments[0, 0] + squares), 1) ** (power / 2)
    return float(weights.mean()), float(weights @ squares / squares.sum())


@lru_cache
def _chi_squares(df: int) -> Floats:
    return np.asarray(chdtri(df, (np.arange(50) + 0.5) / 50) / df)


def _variances(products: Floats) -> Floats:
    """Of each column. The constant's entry is 1 but for noise."""
    return np.asarray(products.diagonal() - products[0] ** 2 / max(products[0, 0], 0.5))


def _distances(windows: StandardScale, numbers: Flags, rows: Rows) -> Floats:
    offsets = windows.columns(rows).T[numbers]
    return np.asarray(np.clip(np.vstack([offsets, -offsets]), 0, 1) / sqrt(len(offsets)))


def _squares(design: Design, whitener: Floats, length: float, rows: Rows) -> tuple[Floats, Floats]:
    vectors = design.whitened(whitener, rows) / length
    return vectors, vectors


def _bins(values: Callable[[Any], Floats], unit: float, block: object) -> tuple[Floats, Floats]:
    """A row's one bin among 36, as a line and a column of a square, which is a third of the work."""
    line, column = np.divmod(np.searchsorted(_EDGES * unit, np.abs(values(block))), 6)
    return 1.0 * (line == np.arange(6)[:, None]), 1.0 * (column == np.arange(6)[:, None])
