"""The risk by each time, as steps of a formula. It is `evidence.incidence`, written out stretch by stretch."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from transsmap_coordinator.exports.expressions import Expression, Operand, Steps, call
from transsmap_coordinator.model.baseline import Baseline
from transsmap_coordinator.model.predictor import LARGEST_ETA, Predictor

_LARGEST_HAZARD = 100.0  # PostgreSQL refuses a product that underflows


def risks(
    steps: Steps, predictor: Predictor, etas: list[Expression], entry: Expression | None, times: Sequence[float]
) -> list[Operand]:
    """From the event's η, and then the competing causes' if there are any."""
    ratios = [steps.add("relative hazard", eta.exp(LARGEST_ETA)) for eta in etas]
    entered = [_at_entry(steps, each, entry, max(times)) for each in predictor.baselines] if entry else []

    def free(hazards: Sequence[float]) -> Expression:
        """The chance of neither ending, by a time at which the baselines have reached these hazards."""
        gains: Sequence[Operand] = hazards
        if entered:
            gains = [call("-", hazard, at).clipped(0.0) for hazard, at in zip(hazards, entered, strict=True)]
        ours, *other = (ratio * gain for ratio, gain in zip(ratios, gains, strict=True))
        return call("exp", sum(other, ours).clipped(high=_LARGEST_HAZARD) * -1.0)

    if not predictor.competing:
        return [call("-", 1.0, free(hazards)) for hazards in predictor.cumulative(np.array(times)).T.tolist()]
    ends = np.append(-1.0, predictor.changes(np.array(times)))
    hazards = predictor.cumulative(ends).T.tolist()
    odds = steps.add("competing over own", (etas[1] - etas[0]).exp(LARGEST_ETA))
    found: dict[float, Operand] = {}
    parts: list[Operand] = []
    for end, (before, after) in zip(ends[1:].tolist(), pairwise(hazards), strict=False):
        if (gain := after[0] - before[0]) > 0:
            parts.append(call("/", free(before) - free(after), odds * ((after[1] - before[1]) / gain) + 1.0))
        if end in times:
            found[end] = steps.total("cumulative incidence", parts)
            parts = [found[end]]
    return [found[time] for time in times]


def _at_entry(steps: Steps, baseline: Baseline, entry: Expression, last: float) -> Expression:
    """The baseline's cumulative hazard at the row's entry, as the sum of what it gained in each stretch before."""
    gains: list[Operand] = [(entry > 0).then(baseline.hazards[0])]
    for (start, before), (end, after) in pairwise(zip(baseline.times, baseline.hazards, strict=True)):
        if start <= last and after > before:
            share = (entry < end).then(0.0, 1.0) if baseline.stepped else entry.share_of(start, end)
            gains.append(share * (after - before))
    return steps.total("hazard before entry", gains)
