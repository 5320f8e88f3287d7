"""Time to an event, with right censoring: Cox's partial likelihood, with Efron's rule for ties.

With w = exp η, the l-th of d events at one time (l = 0, …, d − 1) has the denominator φ = S − (l/d) D, where S sums w
over the rows at risk and D over those d. The loss is 2 Σ (log φ − η) over the events. Its gradient in η is 2 (μ − δ),
where δ marks an event and μ is w times the cumulative hazard that the row lived through.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.study.columns import PositiveFigure, Variable
from transsmap_shared.study.outcomes.outcome import LEAST_WEIGHT, Expand, Outcome, Values
from transsmap_shared.wording import plain

MAX_TIMES = 20
Risks = tuple[Annotated[float, Field(ge=0, le=1)], ...]
_WIDEST_SPAN = 200.0  # of η, which keeps a wild candidate's denominators above zero


class Cox(Outcome):
    """Its response has a row of (time, event) for each row, and its mean is the relative hazard."""

    time: str
    times: Annotated[tuple[PositiveFigure, ...], Field(max_length=MAX_TIMES)] | None = None
    risks: Risks | None = None
    competing_risks: Risks | None = None
    """The figures: the typical risk of the event, and of the competing causes, by each of the `times`."""

    own_keys = frozenset({"levels", "time", "times", "risks", "competing_risks"})
    separable = False
    ratio = "Hazard ratio"

    def _check_figures(self) -> None:
        if self.mean is not None or self.shares:
            raise ValueError("the figures of a time to an event are 'times' and 'risks'. Remove 'mean' or 'shares'.")
        if not (self.times or self.risks or self.competing_risks):
            return
        times, causes = self.times or (), [self.risks or (), *filter(None, [self.competing_risks])]
        if any(len(risks) != len(times) for risks in causes):
            raise ValueError("'times' and 'risks' go together, with one risk for each time.")
        if sorted(set(times)) != list(times):
            raise ValueError("'times' must rise, each listed once, as in [30, 180, 365].")
        if any(sorted(risks) != list(risks) or not risks[-1] for risks in causes):
            raise ValueError(
                "a risk is the share with the event by its time, so the risks never fall, and end above 0."
            )
        if sum(risks[-1] for risks in causes) > 1:
            raise ValueError("'risks' and 'competing_risks' are shares of the same people, so they sum to 1 at most.")

    @property
    def has_figures(self) -> bool:
        return bool(self.times)

    @property
    def variables(self) -> dict[str, Variable]:
        event = replace(self.variable("outcome"), levels=self.levels or ("0", "1"), range=None, unit=None)
        return {self.column: event, self.time: Variable("time", range=self.range, unit=self.unit)}

    @property
    def predicted(self) -> str:
        event = f"{plain(self.column)} is {plain(self.levels[1]) if self.levels else 1}"
        return f"the risk that {event} by a given time in {plain(self.time)}"

    @property
    def effect(self) -> str:
        return f"log hazard of {plain(self.column)}"

    @property
    def metric(self) -> str:
        return "mean partial-likelihood deviance"

    @property
    def meaning(self) -> list[object]:
        return [*super().meaning, self.time]

    def response(self, values: Values) -> Floats:
        return np.column_stack([values[self.time], values[self.column]])

    def standard_scale(self, n: int, mean: float, deviation: float) -> tuple[float, float]:
        return 0.0, 1.0

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """2 (μ − δ + δ (log φ − η)), which sums to the loss. It depends on the other rows."""
        sets = RiskSets.of(y)
        return np.apply_along_axis(lambda each: sets.losses(each[sets.order]), -1, eta)[..., sets.back]

    def linearise(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """With the baseline hazard held where it is, as for a count. An intercept stands for its level."""
        sets = RiskSets.of(y)
        expected = sets.weigh(eta[sets.order]).expected[sets.back]
        root = np.sqrt(np.maximum(expected, LEAST_WEIGHT))
        return root, (y[:, 1] - expected) / root

    def expansion(self, x: Floats, y: Floats, offset: Floats) -> Expand:
        sets = RiskSets.of(y)
        return partial(_expand, sets, np.take(x.T, sets.order, axis=1), y[sets.order])


@dataclass(frozen=True)
class _Weighed:
    shift: float
    risk: Floats
    """exp(η − shift), for each row."""
    denominators: Floats
    expected: Floats


@dataclass(frozen=True)
class RiskSets:
    """The rows from the longest time to the shortest, with a time's events last. A risk set is then a first part."""

    order: Ints
    events: Ints
    """Their places in that order."""
    first: Ints
    last: Ints
    """For each event, the first and the last of those that tie with it, counted among the events."""

    @classmethod
    def of(cls, y: Floats) -> Self:
        order = np.argsort(y[:, 1] > 0, kind="stable")
        order = order[np.argsort(-y[order, 0], kind="stable")]
        events = np.flatnonzero(y[order, 1] > 0)
        times = -y[order[events], 0]
        return cls(order, events, np.searchsorted(times, times), np.searchsorted(times, times, "right") - 1)

    @property
    def back(self) -> Ints:
        back = np.empty_like(self.order)
        back[self.order] = np.arange(len(back))
        return back

    @property
    def fractions(self) -> Floats:
        """l/d."""
        return np.asarray((np.arange(len(self.events)) - self.first) / (self.last - self.first + 1))

    def sums(self, running: Floats) -> Floats:
        """S − (l/d) D for each event, from running sums along the last axis."""
        sums, tied = np.take(running, self.events[self.last], axis=-1), np.flatnonzero(self.fractions)
        before = self.events[self.first[tied]] - 1
        sums[..., tied] += self.fractions[tied] * (running[..., before] * (before >= 0) - sums[..., tied])
        return sums

    def weigh(self, eta: Floats) -> _Weighed:
        shift = float(eta.max(initial=-np.inf))
        risk = np.exp(np.maximum(eta - shift, -_WIDEST_SPAN))
        denominators = self.sums(np.cumsum(risk))
        steps = np.bincount(self.events[self.last], 1 / denominators, len(eta))
        hazard = np.cumsum(steps[::-1], dtype=float)[::-1]
        hazard[self.events] -= self._tied_sums(self.fractions / denominators)
        return _Weighed(shift, risk, denominators, risk * hazard)

    def losses(self, eta: Floats) -> Floats:
        weighed = self.weigh(eta)
        logs = self._tied_sums(np.log(weighed.denominators)) / (self.last - self.first + 1)
        losses = 2 * weighed.expected
        losses[self.events] += 2 * (logs + weighed.shift - eta[self.events] - 1)
        return losses

    def _tied_sums(self, by_event: Floats) -> Floats:
        return np.asarray(np.bincount(self.first, by_event)[self.first], float)


def baseline_hazard(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    """Each distinct event time, rising, and the cumulative hazard there at η = 0, as R's survfit gives it."""
    sets = RiskSets.of(y)
    weighed = sets.weigh(eta[sets.order])
    times, at = np.unique(y[sets.order[sets.events], 0], return_inverse=True)
    return times, np.cumsum(np.bincount(at, 1 / weighed.denominators)) * np.exp(-weighed.shift)


def _expand(
    sets: RiskSets, columns: Floats, y: Floats, theta: Floats | None, used: Flags | None
) -> tuple[Floats, Floats]:
    theta = np.zeros(len(columns)) if theta is None else theta
    if used is None:
        return _expand_once(sets, columns, theta)
    pairs = zip(used[:, sets.order], np.broadcast_to(theta, (len(used), len(columns))), strict=True)
    grams, losses = zip(*(_expand_once(RiskSets.of(y[rows]), columns[:, rows], at) for rows, at in pairs), strict=True)
    return np.array(grams), np.array(losses)


def _expand_once(sets: RiskSets, columns: Floats, theta: Floats) -> tuple[Floats, Floats]:
    """The information is Σ μxxᵀ over the rows, less Σ aaᵀ over the events, where a is the risk set's mean x."""
    eta = theta @ columns
    weighed = sets.weigh(eta)
    scaled = columns * weighed.risk
    means = sets.sums(np.cumsum(scaled, axis=1, out=scaled)) / weighed.denominators
    np.multiply(columns, np.sqrt(np.maximum(weighed.expected, 0)), out=scaled)
    information = scaled @ scaled.T - means @ means.T
    residual = -weighed.expected
    residual[sets.events] += 1
    score = columns @ residual
    loss = 2 * np.sum(np.log(weighed.denominators) + weighed.shift - eta[sets.events])
    # The baseline hazard does the intercept's work. The column of ones gets the information that a count's would.
    ones = np.flatnonzero(columns[:, 0] == 1)
    ones = ones[(columns[ones] == 1).all(axis=1)]
    information[ones, ones] = weight = max(len(sets.events), 1)
    score[ones], loss = -weight * theta[ones], loss + weight * np.sum(theta[ones] ** 2)
    slope = information @ theta + score
    return np.block([[information, slope[:, None]], [slope, loss + theta @ (slope + score)]]), np.asarray(loss)
