"""Who is at risk when: the one type for times to an event, with late entry and competing causes.

A row is at risk at each time t with entry < t ≤ time. With w = exp η, the l-th of d events at one time
(l = 0, …, d − 1) has Efron's denominator φ = S − (l/d) D, where S sums w over the rows at risk and D over those d.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints, weighted_gram

FROM_THE_START = -1.0
"""The entry of a row that is followed from time zero, and so is at risk of an event at zero too."""

_WIDEST_SPAN = 200.0  # of η, which keeps a wild candidate's denominators above zero
_PRECISION = 1e-10  # a risk set is a difference of sums, and is unknown below this share of what was subtracted


@dataclass(frozen=True)
class Weighed:
    """The risk sets under one η."""

    shift: float
    risk: Floats
    """exp(η − shift), for each row."""
    denominators: Floats
    """φ exp(−shift), for each of `RiskSets.events`."""
    expected: Floats
    """Each row's expected events: w times the cumulative hazard that it lived through."""


@dataclass(frozen=True)
class RiskSets:
    """Each row's follow-up and how it ended, in the rows' own order.

    Sums "at each time" are at `times`, the distinct times of the event and of the competing causes.

    Examples
    --------
    >>> sets = RiskSets.of(np.array([[2.0, 1], [3, 0], [5, 1]]))
    >>> sets.times, sets.at_risk()
    (array([2., 5.]), array([3., 1.]))
    """

    time: Floats
    event: Flags
    entry: Floats
    competing: Flags
    """Whether another cause ended the follow-up. To the event's own hazard, that is censoring."""

    @classmethod
    def of(cls, y: Floats) -> Self:
        """From a Cox outcome's `response`: the columns time and event, then entry and competing if there are any."""
        if y.shape[1] == 2:
            return cls(y[:, 0], y[:, 1] > 0, np.full(len(y), FROM_THE_START), np.zeros(len(y), bool))
        return cls(y[:, 0], y[:, 1] > 0, y[:, 2], y[:, 3] > 0)

    def take(self, rows: Flags | Ints) -> Self:
        return type(self)(self.time[rows], self.event[rows], self.entry[rows], self.competing[rows])

    @cached_property
    def swapped(self) -> Self:
        """The same rows, with the competing causes as the event."""
        return type(self)(self.time, self.competing, self.entry, self.event)

    @cached_property
    def times(self) -> Floats:
        return np.unique(self.time[self.event | self.competing])

    @cached_property
    def stop(self) -> Ints:
        """A row is at risk at `times[start:stop]`."""
        return np.searchsorted(self.times, self.time, "right")

    @cached_property
    def start(self) -> Ints:
        return np.minimum(np.searchsorted(self.times, self.entry, "right"), self.stop)

    @cached_property
    def events(self) -> Ints:
        """The rows with the event, in order of time."""
        events = np.flatnonzero(self.event)
        return events[np.argsort(self.time[events], kind="stable")]

    @cached_property
    def when(self) -> Ints:
        """The place of each of `events` among the `times`."""
        return self.stop[self.events] - 1

    @cached_property
    def counts(self) -> Floats:
        """The events at each time."""
        return self.per_time(np.ones(len(self.events)))

    def per_time(self, by_event: Floats) -> Floats:
        """At each time, the total over its events, of a number or a line for each."""
        return _totals(self.when, len(self.times), by_event)

    def at_risk(self, values: Floats | None = None, weights: Floats | None = None) -> Floats:
        """At each time, the number of rows at risk, or their total of `values`: a number or a line for each row."""
        values = np.ones(len(self.time)) if values is None else values
        sums = _beyond(self.stop, len(self.times), values, weights)
        return sums - _beyond(self.start, len(self.times), values, weights) if self._late else sums

    def lived(self, steps: Floats) -> Floats:
        """For each row, the total of `steps`, one for each time, over the times at which it is at risk."""
        running = np.concatenate([np.zeros((1, *steps.shape[1:])), steps.cumsum(axis=0)])
        return np.asarray(running[self.stop] - running[self.start] if self._late else running[self.stop])

    def efron_sums(self, values: Floats) -> Floats:
        """S − (l/d) D for each of `events`, where S and D sum `values`: a number or a line for each row."""
        sums = self.at_risk(values)[self.when]
        if self._fractions.any():
            sums -= (self.per_time(values[self.events])[self.when].T * self._fractions).T
        return sums

    def squared_means(self, x: Floats, weighed: Weighed) -> Floats:
        """Σ aaᵀ over the events, where a is the risk set's mean x, at a cost that grows only with the distinct times.

        Weigh each event by 1/φ². With m the mean of l/d at a time, and v its variance, that time gives its total
        weight times (S − mD)(S − mD)ᵀ + v DDᵀ.
        """
        total = self.per_time(weights := weighed.denominators**-2)
        sums, squares = self.at_risk(x, weighed.risk), np.zeros(())
        if self._fractions.any():
            own = _totals(self.stop, len(self.times) + 1, x, weighed.risk * self.event)[1:]
            mean = self.per_time(weights * self._fractions) / np.where(total > 0, total, 1)
            sums -= own * mean[:, None]
            variance, tied = self.per_time(weights * (self._fractions - mean[self.when]) ** 2), self.counts > 1
            squares = weighted_gram(own[tied], variance[tied])
        return weighted_gram(sums, total) + squares

    def weigh(self, eta: Floats) -> Weighed:
        shift = float(eta.max(initial=-np.inf))
        risk = np.exp(np.maximum(eta - shift, -_WIDEST_SPAN))
        denominators = self.efron_sums(risk)
        if self._late:
            denominators = np.maximum(denominators, _PRECISION * _beyond(self.start, len(self.times), risk)[self.when])
        return Weighed(shift, risk, denominators, risk * np.maximum(self._efron_lived(1 / denominators), 0))

    def hazard(self, eta: Floats) -> Floats:
        """The step of the cumulative hazard at each time, for η = 0: Breslow's, with Efron's rule for ties."""
        weighed = self.weigh(eta)
        return np.asarray(self.per_time(1 / weighed.denominators) * np.exp(-weighed.shift))

    def losses(self, eta: Floats) -> Floats:
        """Each row's 2 (μ − δ + δ (log φ − η)), where δ marks an event and μ is its expected number."""
        weighed = self.weigh(eta)
        logs = self.per_time(np.log(weighed.denominators))[self.when] / self.counts[self.when]
        losses = 2 * weighed.expected
        losses[self.events] += 2 * (logs + weighed.shift - eta[self.events] - 1)
        return losses

    def scores(self, x: Floats, eta: Floats) -> Floats:
        """Each row's part in the slope of the log partial likelihood along x, which is a number or a line for each.

        These are the score residuals: ∫ (x − the risk set's mean x) (dN − w dH), over the row's follow-up.
        """
        weighed, lines = self.weigh(eta), x.reshape(len(x), -1)
        means = self.efron_sums(lines * weighed.risk[:, None]) / weighed.denominators[:, None]
        exposed = self._efron_lived(means / weighed.denominators[:, None])
        scores = lines * (self.event - weighed.expected)[:, None] + exposed * weighed.risk[:, None]
        scores[self.events] -= self.per_time(means)[self.when] / self.counts[self.when, None]
        return np.asarray(scores.reshape(x.shape))

    def exposure(self, ends: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """In each piece of time, up to each of `ends`: the events, and Σ weight × time at risk."""

        def passed(time: Floats) -> Floats:
            """Σ weight × the part of each piece that lies before a row's `time`."""
            piece = np.searchsorted(ends, time)
            within = _totals(piece, len(edges), weight * (time - edges[piece]))[:-1]
            return _beyond(piece, len(ends), weight) * np.diff(edges) + within

        edges = np.append(0.0, ends)
        events = _totals(np.searchsorted(ends, self.time), len(edges), self.event.astype(float))[:-1]
        ended, entered = passed(self.time), passed(np.clip(self.entry, 0, self.time))
        return events, np.where(ended - entered > _PRECISION * entered, ended - entered, 0.0)

    def _efron_lived(self, by_event: Floats) -> Floats:
        """For each row, the total over the events at which it is at risk. Those that tie with it count 1 − l/d."""
        lived = self.lived(self.per_time(by_event))
        lived[self.events] -= self.per_time((by_event.T * self._fractions).T)[self.when]
        return lived

    @cached_property
    def _late(self) -> bool:
        return bool(self.start.any())

    @cached_property
    def _fractions(self) -> Floats:
        """l/d, for each of `events`."""
        return np.asarray((np.arange(len(self.when)) - np.searchsorted(self.when, self.when)) / self.counts[self.when])


def _totals(places: Ints, size: int, values: Floats, weights: Floats | None = None) -> Floats:
    """For each of `size` places, the total of the `values` there: numbers or lines, times any `weights`."""
    if values.ndim == 1:
        return np.bincount(places, values if weights is None else values * weights, size).astype(float, copy=False)
    from scipy.sparse import csc_array  # slow to import, and a prediction never needs it

    weights = np.ones(len(places)) if weights is None else weights
    return np.asarray(csc_array((weights, places, np.arange(len(places) + 1)), (size, len(places))) @ values)


def _beyond(places: Ints, size: int, values: Floats, weights: Floats | None = None) -> Floats:
    """For each of `size` places, the total over the later ones, of which there is one more."""
    return _totals(places, size + 1, values, weights)[:0:-1].cumsum(axis=0)[::-1]
