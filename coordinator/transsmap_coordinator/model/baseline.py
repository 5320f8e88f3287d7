"""A baseline hazard, which turns a Cox model's η into a risk."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import model_validator
from scipy.special import gammaincinv, ndtri

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.rounding import round_below, round_step
from transsmap_shared.settings import Settings
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.study.outcomes.risk_sets import FROM_THE_START
from transsmap_shared.thresholds import FEW_EVENTS

_MISFIT_EVENTS, _MISFIT_ERRORS = 1.5, 0.5
"""By any time, a constant hazard may be out by this many events, or standard errors of the count if that is more."""
_UNLIKE_CONSTANT = 1.63
"""Kolmogorov's 1% bound: a stretch of d events that is out by this many √d is cut, however many came before it."""
BEFORE_FOLLOW_UP = "its risk runs from before anyone at the target was followed, and leaves that time out"

_NEWTON_STEPS = 3
_LEAST_EVENTS = 0.25  # no event in a small table does not mean no risk


class Baseline(Settings):
    """The cumulative hazard H at η = 0, from time 0 to the end of follow-up. The risk is 1 − exp(−H exp(η))."""

    times: tuple[float, ...]
    hazards: tuple[float, ...]
    jumps: tuple[float, ...]
    """Var H / H: about what one event adds to H, so that H is a count of events times this."""
    stepped: bool
    """Whether H stays level between the times. Otherwise it is a straight line."""
    stated_end: float | None = None
    """For a stepped one, whose last time is one person's: the end of follow-up that users are told."""
    begins: float = 0.0
    """With late entry, a round time just before anyone was followed. Nothing is known of the hazard before it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (len(self.times) == len(self.hazards) == len(self.jumps) > 0 and (np.diff(self.times) > 0).all()):
            raise ValueError("these are not a baseline's times and hazards.")
        return self

    @classmethod
    def breslow(cls, sets: RiskSets, eta: Floats, person: Ints | None = None) -> Self:
        """Breslow's estimate with Efron's rule for ties, as R's survfit has it: a step at every event."""
        weighed = sets.weigh(eta := np.clip(eta, -100, 100))
        added = np.append(0.0, np.exp(-weighed.shift) / weighed.denominators)
        when = sets.time[sets.events]
        times = np.unique(np.append(when, [0.0, sets.time.max()]))
        hazards, variances = (each.cumsum()[np.searchsorted(when, times, "right")] for each in (added, added**2))
        ends = {"stated_end": _last_shared_time(sets, person), "begins": _beginning(sets)}
        return cls._of(times, hazards, variances, eta, stepped=True, **ends)

    @classmethod
    def fitted(cls, sets: RiskSets, eta: Floats, person: Ints | None = None) -> Self:
        """A hazard that is constant over as few stretches as keep the expected events near those seen, at every time.

        Each stretch's hazard is its events over Σ exp(η) × time at risk. Events at time 0 make a step there.
        """
        if person is not None and (sets.entry > 0).any():
            sets, eta, person = _unsplit(sets, eta, person)
        weight = np.exp(eta := np.clip(eta, -100, 100))
        times, events = np.zeros(1), np.array([np.count_nonzero(sets.event & (sets.time == 0))], float)
        added = sets.hazard(eta)[:1] if events[0] else np.zeros(1)
        if end := _last_shared_time(sets, person):
            grid = _grid(sets, end)
            cells = _cells(sets, weight, grid)
            cuts = _cuts(*cells)
            counts, exposed = np.add.reduceat(cells, cuts[:-1], axis=1)
            times, seen = grid[cuts], np.maximum(counts, _LEAST_EVENTS) * (exposed > 0)
            events, added = np.append(events, seen), np.append(added, seen * np.diff(times) / (exposed + 1e-300))
        if not (sets.entry > 0).any():
            added = _calibrated(sets, weight, times, added, events >= FEW_EVENTS)
        variances = np.cumsum(added**2 / np.maximum(events, _LEAST_EVENTS))
        return cls._of(times, added.cumsum(), variances, eta, stepped=False, begins=_beginning(sets))

    @classmethod
    def _of(cls, times: Floats, hazards: Floats, variances: Floats, eta: Floats, **keys: Any) -> Self:
        jumps = np.divide(variances, hazards, out=np.full(len(times), 1 / np.exp(eta).sum()), where=hazards > 0)
        return cls(times=times.tolist(), hazards=hazards.tolist(), jumps=jumps.tolist(), **keys)

    @property
    def follow_up(self) -> float:
        """How far ahead a user may ask. It is a round or a shared time, and so tells of no one person."""
        if not (self.stepped and self.times[-1]):
            return self.times[-1]
        return self.stated_end or round_below(self.times[-1], round_step(self.times[-1] / 20))

    def hazard(self, times: Floats) -> Floats:
        """H at each time, which is 0 before time zero and stays level after the end."""
        return self._at(times, self._table[1]) * (times >= 0)

    def gained(self, times: Floats, entry: Floats) -> Floats:
        """What H gains from each row's entry, a line for each time."""
        return np.maximum(self.hazard(times)[:, None] - self.hazard(entry), 0)

    def bounds(self, times: Floats, entry: Floats, error: Floats, level: float) -> Floats:
        """What is `gained`, and its lower and upper bound, where `error` is the standard error of each row's η.

        H has Jeffreys' interval for a count. On the log scale, each side of it is added to η's in quadrature.
        """
        entry = entry if (entry > 0).any() else np.array([FROM_THE_START])
        jump, before, hazard = self._at(times, self._table[2])[:, None], self.hazard(entry), self.gained(times, entry)
        variance = jump * (hazard + before) - before * self._at(entry, self._table[2])
        jump = np.divide(variance, hazard, out=jump + 0 * hazard, where=(hazard > 0) & (variance > 0))
        low, high = (jump * gammaincinv(hazard / jump + 0.5, (1 + side * level) / 2) for side in (-1, 1))
        centre, margin = np.maximum(hazard, jump / 4), ndtri((1 + level) / 2) * error
        lower = hazard * np.exp(-np.hypot(np.log(centre / low), margin))
        return np.array(np.broadcast_arrays(hazard, lower, centre * np.exp(np.hypot(np.log(high / centre), margin))))

    @cached_property
    def _table(self) -> Floats:
        return np.array([self.times, self.hazards, self.jumps])

    def _at(self, times: Floats, values: Floats) -> Floats:
        if self.stepped:
            return values[np.searchsorted(self._table[0], times, "right") - 1]
        return np.interp(times, self._table[0], values)


def _unsplit(sets: RiskSets, eta: Floats, person: Ints) -> tuple[RiskSets, Floats, Ints]:
    """With a person's start-stop rows joined wherever nothing changes, so that mere splitting alters no risk."""
    order = np.lexsort((sets.time, sets.entry, person))
    sets, eta, person = sets.take(order), eta[order], person[order]
    goes_on = (np.diff(person) == 0) & (np.diff(eta) == 0) & (sets.entry[1:] == sets.time[:-1]) & ~sets.event[:-1]
    first, last = np.append(True, ~goes_on), np.append(~goes_on, True)
    return replace(sets.take(last), entry=sets.entry[first]), eta[last], person[last]


def _last_shared_time(sets: RiskSets, person: Ints | None) -> float:
    """The third longest follow-up of different people, rounded down unless three of them share it."""
    longest = sets.time
    if person is not None:
        np.maximum.at(longest := np.zeros(person.max() + 1), person, sets.time)
    third, middle = np.sort(longest)[-FEW_EVENTS:][0], np.sort(sets.time)[len(sets.time) // 2]
    if np.count_nonzero(longest == third) >= FEW_EVENTS or not third:
        return float(third)
    room = min(third / 20, third - middle) if third > middle else third / 20
    return round_below(float(third), round_step(room))


def _beginning(sets: RiskSets) -> float:
    first = float(sets.entry.min())
    return max(round_below(first, round_step((sets.time.max() - first) / 50)), 0.0) if first > 0 else 0.0


def _grid(sets: RiskSets, end: float) -> Floats:
    """Where the hazard may change: at round times before the first entry and between events, and around a tie."""
    times, tied = sets.times[sets.counts > 0], sets.counts[sets.counts > 0] > 1
    gaps = np.diff(times, prepend=0, append=2 * sets.time.max())
    powers = np.floor(np.log10(np.maximum(gaps, 1e-100)))
    between = np.ceil(times / 10 ** powers[1:]) * 10 ** powers[1:]
    between = np.where(powers[1:] < 0, np.rint(between * 10 ** -powers[1:]) / 10 ** -powers[1:], between)
    before = np.maximum(times - 10 ** (powers[:-1] - 2), 0)
    found = np.unique(np.concatenate([[0.0, _beginning(sets)], between[~tied], times[tied], before[tied]]))
    return np.append(found[found < end], end)


def _cells(sets: RiskSets, weight: Floats, grid: Floats) -> Floats:
    """Between neighbouring times of the grid: the events after time 0, and Σ weight × time at risk.

    An event at the very end of a cell is at risk for half of it, as tied events are under Efron's rule.
    """
    cell_start = grid[np.maximum(np.searchsorted(grid, sets.time) - 1, 0)]
    event = sets.event & (sets.time > 0) & (sets.time <= grid[-1])
    time = np.where(event & np.isin(sets.time, grid), (sets.time + np.maximum(cell_start, sets.entry)) / 2, sets.time)
    events = replace(sets, event=event).exposure(grid[1:], weight)[0]
    return np.array([events, replace(sets, time=time).exposure(grid[1:], weight)[1]])


def _cuts(events: Floats, exposure: Floats) -> list[int]:
    """The places in the grid between which a constant hazard gives the events seen by every time, near enough.

    A stretch is cut where it is out the most, until none is out too far. Nobody is at risk before the first entry.
    """
    first = int(np.argmax(exposure > 0))
    cuts, waiting = {0, first, len(events)}, [(first, len(events))]
    allowed = np.maximum(_MISFIT_ERRORS * np.sqrt(events.cumsum()), _MISFIT_EVENTS)
    while waiting:
        start, stop = waiting.pop()
        # Summed afresh in each stretch, since early exposures can dwarf later ones by more than a float holds.
        seen, exposed = events[start:stop].cumsum(), exposure[start:stop].cumsum()
        misfit = np.abs(seen - seen[-1] * (exposed / (exposed[-1] or 1)))[:-1]
        misfit /= np.minimum(allowed[start : stop - 1], _UNLIKE_CONSTANT * max(seen[-1], 1) ** 0.5)
        if misfit.max(initial=0) > 1:
            cuts.add(cut := start + 1 + int(misfit.argmax()))
            waiting += [(start, cut), (cut, stop)]
    return sorted(cuts)


def _calibrated(sets: RiskSets, weight: Floats, times: Floats, added: Floats, free: Flags) -> Floats:
    """What H gains by each time, with the `free` gains changed so that the rows' mean risk is the one seen.

    Shrunken coefficients, or effects that fade, would leave it too high. A row that was censored counts with its
    risk since then under the first H, so censoring may still depend on the predictors.
    """
    first, added = np.cumsum(added), added.copy()
    lived = np.interp(sets.time, times, first)
    for at in np.flatnonzero(free):
        ended = sets.time <= times[at]
        censored = np.exp((lived[ended] - first[at]) * weight[ended]) @ ~sets.event[ended]
        survivors, before, gain = max(np.count_nonzero(~ended) + censored, 0.5), added[:at].sum(), added[at]
        for _ in range(_NEWTON_STEPS):
            each = np.exp(-(before + gain) * weight) + 1e-300
            step = np.log(each.sum() / survivors) * each.sum() / (each @ weight)
            gain = min(max(gain + step, added[at] / 2), added[at] * 2)
        added[at] = gain
    return added
