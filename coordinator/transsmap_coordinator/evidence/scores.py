"""How well a model predicts: its scores, its calibration and its survival curves."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from transsmap_coordinator.evidence.metrics import Scored, Timed
from transsmap_coordinator.evidence.survival import observed_risk
from transsmap_coordinator.evidence.uncertainty import LEVEL, Estimate, People, Reading
from transsmap_shared.rounding import round_step, rounded, significant
from transsmap_shared.settings import Settings
from transsmap_shared.study import Outcome
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE

_RISK_GROUPS = 3
_SHARES = (0.1, 0.25, 0.5, 1, 1.5, 2)
_TIMES = 20
"""A survival curve has at least this many steps to the end of follow-up, and under 2.5 times as many."""


class Bin(Settings):
    """People with neighbouring predictions."""

    predicted: float
    observed: Estimate
    share: float
    """Of all the rows."""

    @classmethod
    def of(cls, outcome: Outcome, predicted: float, observed: Reading, share: float, level: float = LEVEL) -> Self:
        interval = observed.share if outcome.risk else observed.estimate if outcome.quadratic else observed.positive
        return cls(predicted=predicted, observed=interval(level), share=share)


class Survival(Settings):
    """Kaplan–Meier or Aalen–Johansen estimates for one risk group, at round times that all the groups share."""

    times: tuple[float, ...]
    shares: tuple[float, ...]
    """1 less the risk of the event."""
    at_risk: tuple[int, ...] = ()
    events: tuple[int, ...] = ()
    """The people still followed at each time, and those with the event by then. A file of format 2 has neither."""


class Scores(Settings):
    """A figure is None where the outcome has no such thing, or the rows cannot give it."""

    loss: float | None = None
    calibration: tuple[Bin, ...] = ()
    auc: float | None = None
    concordance: float | None = None
    brier: float | None = None

    @classmethod
    def of(cls, scored: Scored) -> Self:
        figures = {name: getattr(scored, name) for name in ("auc", "concordance", "brier")}
        values = {name: figure.value for name, figure in figures.items() if figure}
        return cls(loss=float(scored.losses.mean()), calibration=calibration(scored), **values)


def calibration(scored: Scored, level: float = LEVEL) -> tuple[Bin, ...]:
    return tuple(
        Bin.of(scored.outcome, group.expected.value, group.observed, len(group.eta) / len(scored.eta), level)
        for group in scored.groups()
    )


def round_times(scored: Timed) -> tuple[float, ...]:
    """Round shares of the horizon that may be published."""
    return publishable(scored.sets, scored.person, [significant(scored.horizon * share, 6) for share in _SHARES])


def publishable(sets: RiskSets, person: People, times: Iterable[float]) -> tuple[float, ...]:
    """Those of some rising times at which a baseline tells of no one person.

    Enough people are still followed, there are enough new events, and there are enough new competing ones or none.
    """
    who, kept, last = np.arange(len(sets.time)) if person is None else person, [], -1.0
    for at in times:
        since, followed = (last < sets.time) & (sets.time <= at), (sets.entry < at) & (at <= sets.time)
        people, ours, others = (len(set(who[rows])) for rows in (followed, since & sets.event, since & sets.competing))
        if people >= FEW_PEOPLE and ours >= FEW_EVENTS and not 0 < others < FEW_EVENTS:
            kept.append(last := at)
    return tuple(kept)


def in_full_cells(points: Iterable[Sequence[float]]) -> Iterator[float]:
    """Of (time, people still followed, events so far), the times with enough people, and enough new events."""
    last = 0.0
    for time, followed, events in points:
        if followed >= FEW_PEOPLE and events - last >= FEW_EVENTS:
            last = events
            yield time


def survival_curves(scored: Timed) -> tuple[Survival, ...]:
    """From the lowest risk to the highest, each for as long as anyone in its group is followed."""
    step, curves = round_step(float(np.quantile(scored.sets.time, 0.98)) / _TIMES or 1.0), []
    for group in scored.groups(_RISK_GROUPS):
        last = group.sets.time.max()
        times = [at for count in range(_TIMES * 5 // 2 + 1) if (at := rounded(count * step, step)) <= last]
        curves.append(
            Survival(
                times=times,
                shares=[1 - observed_risk(group.sets, at).value for at in times],
                at_risk=[group.followed(at) for at in times],
                events=[group.events_by(at) for at in times],
            )
        )
    return tuple(curves)
