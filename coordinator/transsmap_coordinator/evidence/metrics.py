"""Predictions beside known outcomes, and the figures that compare them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.evidence import survival
from transsmap_coordinator.evidence.uncertainty import Figure, People
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.study import Outcome
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE

_MOST_GROUPS = 10
_GROUP_PEOPLE = 20


@dataclass(frozen=True)
class Scored:
    """Rows with one model's predictions, on the modelled scale: for a log outcome, of the logarithm."""

    outcome: Outcome
    y: Floats
    event: Flags | None
    """The rows with the event, a count above zero or the higher of only two values. None for other numbers."""
    etas: Floats
    """A line of η for each of `outcome.hazards`."""
    predicted: Floats
    """The mean or, for a time to an event, the risk by the horizon."""
    person: People
    horizon: float | None = None

    @staticmethod
    def of(
        outcome: Outcome, y: Floats, etas: Floats, person: People, at: float | None = None, risks: Floats | None = None
    ) -> "Scored":
        """For a time to an event, `risks` run from time zero to `at`. By default both come from these rows."""
        if (sets := outcome.risk_sets(y)) is None:
            event = _higher_of_two(y) if outcome.quadratic else y > 0
            return Scored(outcome, y, event, etas, outcome.inverse_link(etas[0]), person)
        at = survival.horizon_of(sets, person) if at is None else at
        risks = survival.risks_by(sets, etas, at) if risks is None else risks
        return Timed(outcome, y, sets.event, etas, risks[survival.first_rows(sets, person)], person, at)

    @property
    def eta(self) -> Floats:
        return np.asarray(self.etas[0])

    def take(self, rows: Flags | Ints) -> Self:
        event = None if self.event is None else self.event[rows]
        person = None if self.person is None else self.person[rows]
        y, etas, predicted = self.y[rows], self.etas[:, rows], self.predicted[rows]
        return replace(self, y=y, event=event, etas=etas, predicted=predicted, person=person)

    def count(self, which: Flags | None = None) -> int:
        """The people among some rows, or all."""
        which = np.ones(len(self.eta), bool) if which is None else which
        return int(np.count_nonzero(which)) if self.person is None else len(np.unique(self.person[which]))

    @cached_property
    def lacking(self) -> str:
        """What these rows have too few of for any figure to be judged by. Empty if nothing."""
        counts = {"people": self.count()} | self._counts
        return next((what for what, count in counts.items() if count < FEW_PEOPLE), "")

    @cached_property
    def _counts(self) -> dict[str, int]:
        """The people who have each of the outcomes that a figure rests on."""
        if self.event is None:
            return {"people whose outcome differs from the rest": self.count(self.y != np.median(self.y))}
        if self.outcome.binary or self.outcome.quadratic:
            return {"events": self.count(self.event), "non-events": self.count(~self.event)}
        return {"events": self.count(self.event)}

    @cached_property
    def known(self) -> tuple[Floats, Floats] | None:
        """Where a risk is predicted, each row's weight as one with the event and as one without."""
        return (self.y, 1 - self.y) if self.outcome.binary else None

    def has_events(self) -> bool:
        """Whether the rows have a few people with the event and, where that is as telling, without it."""
        counts = [self.count(each > 0) for each in self.known] if self.known else self._counts.values()
        return min(counts) >= FEW_EVENTS

    @cached_property
    def losses(self) -> Floats:
        return self.outcome.deviance(self.y, self.eta)

    @cached_property
    def observed(self) -> Figure:
        return Figure.mean(self.y, self.person)

    @cached_property
    def expected(self) -> Figure:
        """The mean prediction, which `observed` should match."""
        return Figure.mean(self.predicted, self.person)

    @property
    def error(self) -> Figure:
        """The measure by which two tables are compared."""
        return Figure.mean(self.losses, self.person)

    @cached_property
    def auc(self) -> Figure | None:
        return area_under_curve(self.y > 0, self.eta, self.person) if self.outcome.binary else None

    @cached_property
    def concordance(self) -> Figure | None:
        return None

    @cached_property
    def brier(self) -> Figure | None:
        return self.known and Figure.mean(self.brier_losses(self.predicted), self.person)

    def brier_losses(self, risks: Floats) -> Floats:
        """Each row's part in the Brier score of these risks."""
        assert self.known
        cases, controls = self.known
        return cases * (1 - risks) ** 2 + controls * risks**2

    def groups(self, most: int = _MOST_GROUPS) -> list[Self]:
        """Even groups by prediction. One with few events joins the next, so rows with hardly any give none."""
        most = min(most, max(self.count() // _GROUP_PEOPLE, 1))
        found: list[Ints] = []
        rows = np.zeros(0, np.intp)
        for more in even_bins(self.predicted, self.person, most):
            if self.take(rows := np.concatenate([rows, more])).has_events():
                found, rows = [*found, rows], rows[:0]
        if found:
            found[-1] = np.concatenate([found[-1], rows])
        return [self.take(each) for each in found]


@dataclass(frozen=True)
class Timed(Scored):
    """Rows with a time to an event. Each of a person's start-stop rows has the risk predicted from their first."""

    horizon: float

    @cached_property
    def sets(self) -> RiskSets:
        return RiskSets.of(self.y)

    def followed(self, at: float) -> int:
        """The people at risk at a time."""
        return self.count((self.sets.entry < at) & (at <= self.sets.time))

    def events_by(self, at: float) -> int:
        return self.count(self.sets.event & (self.sets.time <= at))

    @cached_property
    def known(self) -> tuple[Floats, Floats]:
        return survival.known_by(self.sets, self.horizon)

    @cached_property
    def losses(self) -> Floats:
        """With competing causes, the deviances of both hazards."""
        return np.asarray(sum(map(RiskSets.losses, [self.sets, self.sets.swapped], self.etas)))

    @cached_property
    def observed(self) -> Figure:
        return survival.observed_risk(self.sets, self.horizon, self.person)

    @cached_property
    def expected(self) -> Figure:
        """Those who enter late are survivors, and so no fair sample. They are then weighted as `observed` has them."""
        first = survival.first_rows(self.sets, self.person) == np.arange(len(self.eta))
        weights = np.add(*self.known) if (self.sets.entry[first] > 0).any() else first * 1.0
        return Figure.ratio(weights * self.predicted, weights, self.person)

    @property
    def error(self) -> Figure:
        """The share of pairs ranked wrongly, since a partial likelihood grows with the number of rows."""
        found = self.concordance
        return Figure.of(1 - found.value, -found.influence) if found else Figure.of(0.5, np.zeros(1))

    @cached_property
    def concordance(self) -> Figure | None:
        """Under one hazard, η ranks the risks at every time. Under two, the ranking is that of the horizon."""
        score = self.eta if len(self.etas) == 1 else self.predicted
        return survival.concordance(self.sets, score, self.person) if self.sets.event.any() else None


def _higher_of_two(y: Floats) -> Flags | None:
    high = y > y.min()
    return high if high.any() and (y[high] == y.max()).all() else None


def area_under_curve(event: Flags, eta: Floats, person: People = None) -> Figure | None:
    """The chance that an event ranks above a non-event, with ties counted as half, and DeLong's standard error."""
    if event.all() or not event.any():
        return None
    at = np.unique(eta, return_inverse=True)[1]
    events, others = (np.bincount(at, each) / np.count_nonzero(each) for each in (event, ~event))
    right = np.where(event, (others.cumsum() - others / 2)[at], (1 - events.cumsum() + events / 2)[at])
    value = float(right[event].mean())
    return Figure.of(value, (right - value) / np.where(event, event.sum(), (~event).sum()), person)


def even_bins(values: Floats, person: People, most: int) -> list[Ints]:
    """The rows in order of `values`, in as many even groups as leaves a full cell of people in each."""
    order = np.argsort(values, kind="stable")
    for count in range(min(most, len(order) // FEW_PEOPLE), 0, -1):
        groups = np.array_split(order, count)
        if person is None or all(len(np.unique(person[group])) >= FEW_PEOPLE for group in groups):
            return groups
    return []
