"""The target's own baseline hazard, which turns a Cox model's η into a risk."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator
from scipy.special import gammaincinv, ndtri

from transsmap_coordinator.model.scope import FEW_PEOPLE
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.rounding import roughly, round_below, round_step, rounded
from transsmap_shared.settings import Settings
from transsmap_shared.study.outcomes import RiskSets

_FEW_EVENTS = 3
_MISFIT_EVENTS, _MISFIT_SHARE = 2.0, 0.004
"""A constant hazard may be out by two events, or by that share of the rows if it is more."""
_NEWTON_STEPS = 3
_LEAST_EVENTS = 0.25  # no event in a small table does not mean no risk


@dataclass(frozen=True)
class FollowUp:
    """The target's rows, in order of time."""

    time: Floats
    event: Flags
    weight: Floats
    """exp(η)."""
    person: Ints

    @classmethod
    def of(cls, time: Floats, event: Flags, eta: Floats, person: Ints | None) -> Self:
        order = np.argsort(time, kind="stable")
        weight = np.exp(np.clip(eta[order], -100, 100))
        return cls(time[order], event[order], weight, order if person is None else person[order])

    @cached_property
    def at_risk(self) -> Floats:
        """The weight of each row and all later ones, and then 0."""
        return np.append(self.weight[::-1].cumsum()[::-1], 0.0)

    def last_shared_time(self) -> float:
        """The third longest follow-up of different people, rounded down unless three of them share it."""
        longest = np.zeros(self.person.max() + 1)
        np.maximum.at(longest, self.person, self.time)
        third, middle = np.sort(longest)[-_FEW_EVENTS], self.time[len(self.time) // 2]
        if np.count_nonzero(longest == third) >= _FEW_EVENTS or not third:
            return float(third)
        room = min(third / 20, third - middle) if third > middle else third / 20
        return round_below(float(third), round_step(room))

    def per_cell(self, grid: Floats, counted: Flags) -> tuple[Floats, Floats, Floats]:
        """Between neighbouring times of the grid: the `counted` events, Σ weight × time at risk, and the rows that end.

        An event counts as at risk for half the gap before it, so that times recorded in whole months keep their risk.
        """
        cell = np.clip(np.searchsorted(grid, self.time) - 1, 0, len(grid) - 1)
        before = np.append(0.0, self.time)[np.searchsorted(self.time, self.time)]
        within = self.time - grid[cell] - counted * (self.time - np.maximum(before, grid[cell])) / 2
        events, exposure, ending = (
            np.bincount(cell, each, len(grid)) for each in (counted, self.weight * within, None)
        )
        ending[-2] += ending[-1]
        whole = self.at_risk[np.searchsorted(self.time, grid[1:], "right")] * np.diff(grid)
        return events[:-1].astype(float), exposure[:-1] + whole, ending[:-1].astype(float)

    def calibrated(self, times: Floats, added: Floats, free: Flags) -> Floats:
        """What H gains by each time, with the `free` gains changed so that the rows' mean risk is the one seen.

        Shrunken coefficients, or effects that fade, would leave it too high. A row that was censored counts with its
        risk since then under the first H, so censoring may still depend on the predictors.
        """
        first, added = np.cumsum(added), added.copy()
        lived = np.interp(self.time, times, first)
        for at in np.flatnonzero(free):
            ended = np.searchsorted(self.time, times[at], "right")
            censored = np.exp((lived[:ended] - first[at]) * self.weight[:ended]) @ ~self.event[:ended]
            survivors, before, gain = max(len(self.time) - ended + censored, 0.5), added[:at].sum(), added[at]
            for _ in range(_NEWTON_STEPS):
                each = np.exp(-(before + gain) * self.weight) + 1e-300
                step = np.log(each.sum() / survivors) * each.sum() / (each @ self.weight)
                gain = min(max(gain + step, added[at] / 2), added[at] * 2)
            added[at] = gain
        return added


class Baseline(Settings):
    """The cumulative hazard H at η = 0, from time 0 to the end of follow-up. The risk is 1 − exp(−H exp(η))."""

    times: tuple[float, ...]
    hazards: tuple[float, ...]
    jumps: tuple[float, ...]
    """Var H / H: about what one event adds to H, so that H is a count of events times this."""
    stepped: bool
    """Whether H stays level between the times. Otherwise it is a straight line."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (len(self.times) == len(self.hazards) == len(self.jumps) > 0 and (np.diff(self.times) > 0).all()):
            raise ValueError("these are not a baseline's times and hazards.")
        return self

    @classmethod
    def exact(cls, rows: FollowUp) -> Self:
        """Breslow's estimate with Efron's rule for ties, as R's survfit has it: a step at every event."""
        sets, when = RiskSets.of(np.column_stack([rows.time, rows.event])), rows.time[rows.event]
        weighed = sets.weigh(np.log(rows.weight))
        added = np.append(0.0, np.exp(-weighed.shift) / weighed.denominators)
        times = np.unique(np.append(when, [0.0, rows.time[-1]]))
        hazards, variances = (each.cumsum()[np.searchsorted(when, times, "right")] for each in (added, added**2))
        jumps = np.divide(variances, hazards, out=np.full(len(times), 1 / rows.at_risk[0]), where=hazards > 0)
        return cls(times=times.tolist(), hazards=hazards.tolist(), jumps=jumps.tolist(), stepped=True)

    @classmethod
    def coarse(cls, rows: FollowUp) -> Self:
        """A constant hazard between a few round times, calibrated, and rounded to a fifth of its standard error.

        Events at time 0 make a step there if they are several, and else count towards the first stretch.
        """
        at_once = rows.event & (rows.time == 0)
        at_once &= at_once.sum() >= _FEW_EVENTS
        start = np.sum(1 / (rows.at_risk[0] - np.linspace(0, rows.weight[at_once].sum(), at_once.sum(), False)))
        times, events, added = np.zeros(1), np.array([at_once.sum()], float), np.array([start])
        if end := rows.last_shared_time():
            grid = _round_times(rows.time, end)
            counts, exposure, ending = (np.append(0, c.cumsum()) for c in rows.per_cell(grid, rows.event & ~at_once))
            allowed = max(_MISFIT_EVENTS, _MISFIT_SHARE * len(rows.time))
            cuts = [0, *_cuts(counts, exposure, ending, 0, len(grid) - 1, allowed), len(grid) - 1]
            times, events = grid[cuts], np.append(events, np.maximum(np.diff(counts[cuts]), _LEAST_EVENTS))
            added = np.append(start, events[1:] * np.diff(times) / np.diff(exposure[cuts]))
        added = rows.calibrated(times, added, events >= _FEW_EVENTS)
        errors = added / np.sqrt(np.maximum(events, 1))
        hazards = np.cumsum([roughly(each, error / 5) for each, error in zip(added, errors, strict=True)])
        variances = np.cumsum(added**2 / np.maximum(events, _LEAST_EVENTS))
        jumps = np.divide(variances, hazards, out=np.full(len(times), 1 / rows.at_risk[0]), where=hazards > 0)
        return cls(
            times=times.tolist(),
            hazards=[float(f"{hazard:.12g}") for hazard in hazards],
            jumps=[roughly(jump, jump / 3) for jump in jumps],
            stepped=False,
        )

    @property
    def follow_up(self) -> float:
        return self.times[-1]

    def hazard(self, times: Floats) -> Floats:
        return self._at(times, self._table[1])

    def bounds(self, times: Floats, eta: Floats, error: Floats, level: float) -> tuple[Floats, Floats]:
        """Of H exp(η), a line for each time, where `error` is the standard error of η.

        H has Jeffreys' interval for a count. On the log scale, each side of it is added to η's in quadrature.
        """
        hazard, jump = self.hazard(times)[:, None], self._at(times, self._table[2])[:, None]
        low, high = (jump * gammaincinv(hazard / jump + 0.5, (1 + side * level) / 2) for side in (-1, 1))
        centre, margin = np.maximum(hazard, jump / 4), ndtri((1 + level) / 2) * error
        lower = hazard * np.exp(eta - np.hypot(np.log(centre / low), margin))
        return lower, centre * np.exp(eta + np.hypot(np.log(high / centre), margin))

    @cached_property
    def _table(self) -> Floats:
        return np.array([self.times, self.hazards, self.jumps])

    def _at(self, times: Floats, values: Floats) -> Floats:
        if self.stepped:
            return values[np.searchsorted(self._table[0], times, "right") - 1]
        return np.interp(times, self._table[0], values)


def _round_times(time: Floats, end: float) -> Floats:
    """From 0 to `end`: a few in each power of ten, evenly where most follow-up ends, and any that many share."""
    later = time[np.searchsorted(time, 0, "right") :]
    early, late = later[len(later) // 10], later[len(later) * 9 // 10]
    step, power = round_step(max((late - early) / 10, end / 200)), int(np.floor(np.log10(end)))
    even = [rounded(step * count, step) for count in range(int(end / step) + 1)]
    tens = [float(f"{digit}e{each}") for each in range(power - 4, power + 1) for digit in (1, 2, 3, 5, 7)]
    distinct, rows = np.unique(time, return_counts=True)
    times = np.unique([*even, *tens, *distinct[rows >= max(FEW_PEOPLE, len(time) / 100)]])
    return np.append(times[times < end], end)


def _cuts(events: Floats, exposure: Floats, ending: Floats, start: int, stop: int, allowed: float) -> list[int]:
    """Where to cut a stretch of the grid so that a constant hazard gives the events seen by every time, near enough.

    The arrays are running totals. A part with only one or two events must hide them among many people's times.
    """
    inner = np.arange(start + 1, stop)
    share = (exposure[inner] - exposure[start]) / (exposure[stop] - exposure[start])
    misfit = np.abs(events[inner] - events[start] - share * (events[stop] - events[start]))
    for end in (start, stop):
        count = np.abs(events[inner] - events[end])
        misfit *= (count == 0) | (count >= _FEW_EVENTS) | (np.abs(ending[inner] - ending[end]) >= FEW_PEOPLE)
    if misfit.max(initial=0) <= allowed:
        return []
    cut = int(inner[misfit.argmax()])
    return [
        *_cuts(events, exposure, ending, start, cut, allowed),
        cut,
        *_cuts(events, exposure, ending, cut, stop, allowed),
    ]
