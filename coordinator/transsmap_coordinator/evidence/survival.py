"""Figures for times to an event that allow for right censoring."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from transsmap_coordinator.evidence.uncertainty import Figure, People
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.rounding import round_step, rounded

_FOLLOWED = 0.4
"""The share of rows still followed at the default horizon, at least."""


@dataclass(frozen=True)
class Timeline:
    """The distinct times, in order. A row is at risk at each one up to its own."""

    times: Floats
    at: Ints
    """Each row's place among them."""
    event: Flags

    @classmethod
    def of(cls, time: Floats, event: Flags) -> Self:
        return cls(*np.unique(time, return_inverse=True), event)

    def leaving(self, values: Floats | Flags) -> Floats:
        """At each time, the total over the rows that end there."""
        return np.bincount(self.at, values, len(self.times)).astype(float)

    def at_risk(self, values: Floats | None = None) -> Floats:
        return self.leaving(np.ones(len(self.at)) if values is None else values)[::-1].cumsum()[::-1]

    def hazard(self, eta: Floats) -> Floats:
        """Breslow's step of the cumulative hazard at each time, for η = 0."""
        return self.leaving(self.event) / self.at_risk(np.exp(eta))

    def risk_means(self, x: Floats, eta: Floats) -> Floats:
        """At each time, the mean of x that the model expects of a row with the event."""
        return self.at_risk(x * np.exp(eta)) / self.at_risk(np.exp(eta))

    def scores(self, x: Floats, eta: Floats) -> Floats:
        """Each row's part in the slope of the partial likelihood along x."""
        means, hazard = self.risk_means(x, eta), self.hazard(eta)
        exposed = x * hazard.cumsum()[self.at] - (means * hazard).cumsum()[self.at]
        return np.asarray(self.event * (x - means[self.at]) - np.exp(eta) * exposed)


def centred(eta: Floats) -> Floats:
    """η about zero, where no exp(η) overflows or vanishes."""
    return np.asarray(np.clip(eta - np.median(eta), -100, 100))


def horizon_of(time: Floats) -> float:
    """A round time at which many rows are still followed; zero if most have no follow-up."""
    if (late := float(np.quantile(time, 1 - _FOLLOWED))) <= 0:
        return 0.0
    step = round_step(late / 2)
    return rounded(late // step * step, step)


def kaplan_meier(time: Floats, event: Flags, at: float, person: People = None) -> Figure:
    """The risk of the event by `at`. Without ids, its standard error is Greenwood's times √(n / (n − 1))."""
    line = Timeline.of(time, event & (time <= at))
    at_risk, events = line.at_risk(), line.leaving(line.event)
    survival, left = float(np.prod(1 - events / at_risk)), np.maximum(at_risk - events, 1)
    influence = line.event / left[line.at] - (events / at_risk / left).cumsum()[line.at]
    return Figure.of(1 - survival, survival * influence, person)


def risks_by(time: Floats, event: Flags, eta: Floats, at: float) -> Floats:
    """Each row's risk by `at`, under the baseline hazard that these rows give η."""
    line, eta = Timeline.of(time, event), centred(eta)
    return np.asarray(-np.expm1(-line.hazard(eta)[line.times <= at].sum() * np.exp(eta)))


def known_by(time: Floats, event: Flags, at: float) -> tuple[Floats, Floats]:
    """Each row's weight as one with the event by `at`, and as one without: 1 / the chance of not yet being censored.

    Where times tie, events come before censoring. A row still followed at `at` is one without.
    """
    case, control = event & (time <= at), (time > at) | (~event & (time == at))
    line = Timeline.of(time, event)
    lost = line.leaving(~event & (time < at)) / np.maximum(line.at_risk() - line.leaving(event), 1)
    followed = np.maximum(np.cumprod(np.r_[1.0, 1 - lost[:-1]])[line.at], 1e-300)
    return case / followed, control / followed


def brier(time: Floats, event: Flags, risk: Floats, at: float, person: People = None) -> Figure:
    """Graf's: the mean squared error of the risk by `at`."""
    return squared_miss(*known_by(time, event, at), risk, person)


def squared_miss(cases: Floats, controls: Floats, risk: Floats, person: People) -> Figure:
    return Figure.mean(cases * (1 - risk) ** 2 + controls * risk**2, person)


def concordance(time: Floats, event: Flags, eta: Floats, person: People = None) -> Figure:
    """Harrell's: of the pairs where it is known who had the event first, the share that η ranks so. 1/2 if none."""
    place = 2 * np.unique(time, return_inverse=True)[1] + ~event
    order = np.argsort(place, kind="stable")
    place, event, rank = place[order], event[order], np.unique(eta, return_inverse=True)[1][order]
    # Each row is set against the events before it, and each event against the rows after it.
    pairs, right = np.zeros((2, len(place)))
    pairs += np.searchsorted(place[event], place)
    right += pairs - _beaten(rank[event], pairs.astype(np.intp), rank)
    later = len(place) - np.searchsorted(place, place[event], "right")
    pairs[event] += later
    right[event] += _beaten(rank[::-1], later, rank[event])
    value = right.sum() / pairs.sum() if pairs.any() else 0.5
    influence = np.empty(len(place))
    influence[order] = (right - value * pairs) / max(pairs.sum() / 2, 1)
    return Figure.of(value, influence, person)


def drift(line: Timeline, x: Floats, eta: Floats, person: People = None) -> Figure:
    """How much the log hazard ratio of x grows from the first event to the last: zero under proportional hazards.

    It is the slope of the Schoenfeld residuals on the rank of the event time (Grambsch and Therneau).
    """
    x, events = x - x.mean(), line.leaving(line.event)
    means = line.risk_means(x, eta)
    information = events * np.maximum(line.risk_means(x**2, eta) - means**2, 0)
    when = (events.cumsum() - events / 2) / max(events.sum(), 1)
    when -= information @ when / max(information.sum(), 1e-300)
    if (total := float(information @ when**2)) < 1e-9 * (x @ x) / len(x) + 1e-300:
        return Figure.of(0.0, np.zeros(len(x)), person)
    moves = line.event * (x - means[line.at]) * when[line.at] / total
    return Figure.of(moves.sum(), moves, person)


def _beaten(ranks: Ints, stops: Ints, bounds: Ints) -> Floats:
    """For each stop and bound, how many of ranks[:stop] lie below the bound, with ties as half.

    One bit at a time from the top, the ranks are split stably by that bit, and each range follows its bound's bit.
    """
    below, starts = np.zeros(len(stops)), np.zeros(len(stops), np.intp)
    for bit in reversed(range(int(max(ranks.max(initial=0), bounds.max(initial=0))).bit_length())):
        low, high = ranks & 1 << bit == 0, bounds & 1 << bit != 0
        lows = np.concatenate([[0], low.cumsum()])
        first, last = lows[starts], lows[stops]
        below += high * (last - first)
        starts, stops = np.where(high, lows[-1] + starts - first, first), np.where(high, lows[-1] + stops - last, last)
        ranks = np.concatenate([ranks[low], ranks[~low]])
    return below + (stops - starts) / 2
