"""What one row adds to a validation release. Each vector comes from that row alone, and has length 1 at most.

The curator bounds the vectors again, so a fault here could cost precision, and never privacy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import ndtri

from transsmap_coordinator.model.predictor import Predictor, patient
from transsmap_shared.arrays import Floats
from transsmap_shared.release.validation import FEWEST_GROUPS, MOST_GROUPS, Plan
from transsmap_shared.rounding import significant
from transsmap_shared.study import Outcome, Study
from transsmap_shared.study.columns import Linear
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.table.rows import Rows

_IMAGINED_PATIENTS = 4000
_LEAST_SPREAD = 0.1
_TINY = 1e-12


@dataclass(frozen=True)
class Link:
    """The scale on which predictions are grouped and recalibrated. A risk by a time takes log(−log(1 − risk))."""

    outcome: Outcome

    def __call__(self, mean: Floats) -> Floats:
        return self.outcome.link(-np.log1p(-mean) if self.outcome.time else mean)

    def inverse(self, score: Floats) -> Floats:
        mean = self.outcome.inverse_link(score)
        return -np.expm1(-mean) if self.outcome.time else mean

    def slope(self, score: Floats) -> Floats:
        """Of the inverse."""
        step = 1e-4 * self.unit
        return (self.inverse(score + step) - self.inverse(score - step)) / (2 * step)

    @property
    def unit(self) -> float:
        """A large difference on this scale."""
        return self.outcome.moments[1] if self.outcome.quadratic else 1.0


def plan_for(study: Study, predictor: Predictor, sizes: Sequence[float]) -> Plan:
    """From the model, the study's figures and the members' noisy sizes.

    The noise in a pooled sum grows with the root of the number of sites. Where the people outweigh it, finer groups
    and wider bounds lose less to grouping and clipping. Each figure is rounded, so that two machines agree on it.
    """
    outcome, horizon = study.outcome, horizon_of(study)
    link, size = Link(outcome), sum(sizes) / sqrt(len(sizes))
    with np.errstate(all="ignore"):
        scores = link(predictor.expected(study, _imagined(study), [horizon] if horizon else [])[0])
    scores = np.nan_to_num(scores).clip(-1e50, 1e50)
    if outcome.exposure:  # the figures give the counts, and not the exposures
        scores += link(np.array(outcome.moments[0])) - link(link.inverse(scores).mean())
    centre, spread = significant(scores.mean()), significant(max(scores.std(), _LEAST_SPREAD * link.unit))
    groups, width = int(np.clip(sqrt(size) / 3.3, FEWEST_GROUPS, MOST_GROUPS)), np.clip(0.5 * size**0.25, 2.5, 10)
    clips = None
    if not (horizon or outcome.binary):
        mean, deviation = outcome.moments
        deviation = sqrt(max(deviation**2 - link.inverse(scores).var(), deviation**2 / 3))  # what the model leaves
        upper = centre + spread * ndtri(np.linspace(1, groups - 0.2, groups) / groups)
        deviations = deviation * np.sqrt(link.slope(upper) / link.slope(link(np.array(mean))))  # the variance function
        clips = tuple(map(significant, (width * (1 if outcome.quadratic else 1.5) * deviations).clip(1e-50, 1e50)))
    scales = {
        name: (0.5, 0.5) if each.zero_or_one else (each.moments[0], significant(width * each.moments[1]))
        for name, each in _described(study).items()
        if not each.levels
    }
    return Plan(centre=centre, spread=spread, groups=groups, horizon=horizon, clips=clips, scales=scales)


def horizon_of(study: Study) -> float | None:
    """For a time to an event, the last of the study's `times`."""
    return max(study.outcome.times or (), default=None)


def edges_of(plan: Plan) -> Floats:
    """Between the groups, in spreads from the centre."""
    return np.asarray(ndtri(np.arange(1, plan.groups) / plan.groups))


def tally(plan: Plan, study: Study, predictor: Predictor, rows: Rows) -> tuple[Floats, Floats]:
    """A flag for each group of predictions, and the row's part in each class of outcome. The last axis is the rows'."""
    outcome, times = study.outcome, [plan.horizon] if plan.horizon else []
    predicted = predictor.expected(study, rows, times)[0]
    standard = (Link(outcome)(predicted) - plan.centre) / plan.spread
    group = np.searchsorted(edges_of(plan), standard)
    y = outcome.response(rows.values)
    if plan.clips:  # the sums of these three give the count, the sum of the errors and the sum of their squares
        r = np.clip((y - predicted) / np.array(plan.clips)[group], -1, 1)
        classes = np.array([r * (r - 1) / 2, 1 - r * r, r * (r + 1) / 2])
    else:
        classes = _by_the_horizon(study, predictor, rows, predicted, times) if times else np.array([1 - y, y])
    return (group == np.arange(plan.groups)[:, None]) * ~np.isnan(standard) * 1.0, classes


def _by_the_horizon(study: Study, predictor: Predictor, rows: Rows, risk: Floats, times: list[float]) -> Floats:
    """A row's weights as a non-event and as an event, u and v, so that v (1 − risk) − u risk = q − risk.

    q is the row's risk once its follow-up has ended: 1 after the event, 0 after a competing one or at the horizon, and
    else the model's risk from then on. If the model is right, q − risk has mean 0 however the rows are censored.
    """
    ended = RiskSets.of(study.outcome.response(rows.values))
    later = predictor.risks(predictor.etas(study, rows), ended.time, np.array(times))[0]
    gain = np.where(ended.time > times[0], 0, np.where(ended.event | ended.competing, ended.event, later)) - risk
    return np.array([np.maximum(-gain, 0) / (risk + _TINY), np.maximum(gain, 0) / (1 - risk + _TINY)])


def describe(plan: Plan, study: Study, rows: Rows) -> Floats:
    """For each shared column, a flag for a gap and then the value: a number within ±1, or a flag for each level.

    A category of two levels is −1 or 1, which halves its noise. The levels go in the order of their names.
    """
    columns = []
    for name, declared in _described(study).items():
        values = rows.values.get(name, np.full(len(rows), np.nan))
        if levels := declared.levels:
            flags = (values == np.argsort(levels)[:, None]) * 1.0
            lines = flags[1:] - flags[:1] if len(levels) == 2 else flags
        else:
            centre, reach = plan.scales[name]
            lines = np.clip(((np.log(values) if declared.transform else values) - centre) / reach, -1, 1)[None]
        columns.append(np.vstack([np.isnan(values), np.nan_to_num(lines)]))
    return np.asarray(np.vstack(columns) / sqrt(len(columns)))


def lines_of(study: Study) -> dict[str, int]:
    """How many lines `describe` gives each column."""
    levels = {name: len(each.levels or ()) for name, each in _described(study).items()}
    return {name: 1 + (count if count > 2 else 1) for name, count in levels.items()}


def _described(study: Study) -> dict[str, Linear]:
    return {name: each for name, each in study.linear.items() if ":" not in name}


def _imagined(study: Study) -> Rows:
    """Patients as the figures describe them, with each column at evenly spaced quantiles, in an order of its own."""
    random = np.random.default_rng(0)
    values: dict[str, Floats] = {}
    for name, each in study.linear.items():
        quantiles = (random.permutation(_IMAGINED_PATIENTS) + 0.5) / _IMAGINED_PATIENTS
        if each.levels:
            values[name] = np.searchsorted(np.cumsum(each.proportions), quantiles).astype(float)
        elif each.zero_or_one:
            values[name] = (quantiles < each.moments[0]).astype(float)
        elif each.has_figures:
            normal = each.moments[0] + each.moments[1] * ndtri(quantiles)
            values[name] = np.exp(normal) if each.transform else normal
    return patient({study.outcome.exposure or "": 1.0, **values}, _IMAGINED_PATIENTS)
