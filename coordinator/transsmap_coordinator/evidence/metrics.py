"""Predictions beside known outcomes, and the figures that compare them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.evidence import survival
from transsmap_coordinator.evidence.uncertainty import Figure, People, some_of
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.study import Outcome
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE

_MOST_GROUPS = 10
_GROUP_PEOPLE = 20


@dataclass(frozen=True)
class Scored:
    """Rows with one model's predictions, on the modelled scale: for a log outcome, of the logarithm."""

    outcome: Outcome
    y: Floats
    event: Flags | None
    """See `events_in`."""
    eta: Floats
    predicted: Floats
    """The mean or, for a time to an event, the risk by the horizon."""
    person: People
    horizon: float = 0.0

    def take(self, rows: Ints) -> Self:
        event, person = None if self.event is None else self.event[rows], some_of(self.person, rows)
        y, eta, predicted = self.y[rows], self.eta[rows], self.predicted[rows]
        return replace(self, y=y, event=event, eta=eta, predicted=predicted, person=person)

    def count(self, which: Flags | None = None) -> int:
        """The people among some rows, or all."""
        which = np.ones(len(self.eta), bool) if which is None else which
        return int(np.count_nonzero(which)) if self.person is None else len(np.unique(self.person[which]))

    @property
    def follow_up(self) -> tuple[Floats, Flags]:
        return self.y[:, 0], self.y[:, 1] > 0

    @property
    def two_valued(self) -> bool:
        return self.outcome.binary or (self.outcome.quadratic and self.event is not None)

    @cached_property
    def lacking(self) -> str:
        """What these rows have too few of for any figure to be judged by. Empty if nothing."""
        return next((what for what, count in self._counts.items() if count < FEW_PEOPLE), "")

    @cached_property
    def _counts(self) -> dict[str, int]:
        counts = {"people": self.count()}
        if self.event is None:
            counts["people whose outcome differs from the rest"] = self.count(self.y != np.median(self.y))
        else:
            counts["events"] = self.count(self.event)
            counts |= {"non-events": self.count(~self.event)} if self.two_valued else {}
        return counts

    @cached_property
    def known(self) -> tuple[Floats, Floats] | None:
        """Where a risk is predicted, each row's weight as one with the event and as one without."""
        if self.outcome.time:
            return survival.known_by(*self.follow_up, self.horizon)
        return (self.y, 1 - self.y) if self.outcome.binary else None

    def has_events(self, fewest: int = FEW_EVENTS) -> bool:
        """Whether the rows have that many people with the event and, where that is as telling, without it."""
        if self.known is not None:
            return all(self.count(each > 0) >= fewest for each in self.known)
        if self.event is None:
            return self.count(self.y != np.median(self.y)) >= fewest
        return self.count(self.event) >= fewest and (not self.two_valued or self.count(~self.event) >= fewest)

    @cached_property
    def losses(self) -> Floats:
        return self.outcome.deviance(self.y, self.eta)

    @cached_property
    def observed(self) -> Figure:
        if self.outcome.time:
            return survival.kaplan_meier(*self.follow_up, self.horizon, self.person)
        return Figure.mean(self.y, self.person)

    @cached_property
    def auc(self) -> Figure | None:
        return area_under_curve(self.y > 0, self.eta, self.person) if self.outcome.binary else None

    @cached_property
    def concordance(self) -> Figure | None:
        if not self.outcome.time or not self.follow_up[1].any():
            return None
        return survival.concordance(*self.follow_up, self.eta, self.person)

    @cached_property
    def brier(self) -> Figure | None:
        return None if self.known is None else survival.squared_miss(*self.known, self.predicted, self.person)

    def groups(self, most: int = _MOST_GROUPS) -> list["Scored"]:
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


def events_in(outcome: Outcome, y: Floats) -> Flags | None:
    """The rows with the event, a count above zero or the higher of only two values. None for other numbers."""
    if not outcome.quadratic:
        return (y[:, 1] if outcome.time else y) > 0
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


def even_bins(values: Floats, person: People, most: int = _MOST_GROUPS) -> list[Ints]:
    """The rows in order of `values`, in as many even groups as leaves a full cell of people in each."""
    order = np.argsort(values, kind="stable")
    for count in range(min(most, len(order) // FEW_PEOPLE), 0, -1):
        groups = np.array_split(order, count)
        if person is None or all(len(np.unique(person[group])) >= FEW_PEOPLE for group in groups):
            return groups
    return []


def standard_error(values: Floats, person: People) -> float:
    return Figure.mean(values, person).error
