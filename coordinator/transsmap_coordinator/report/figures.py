"""The charts of a report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import exp

import numpy as np

from transsmap_coordinator.evidence.scores import Bin, Survival
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.predictor import Curve, Predictor
from transsmap_coordinator.report.charts import Axis, Chart, Corners, Line, Point
from transsmap_coordinator.report.coefficients import Term
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.provenance import MOST_SITES
from transsmap_coordinator.report.summary import effect
from transsmap_coordinator.validation.decisions import NetBenefit
from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.wording import duration, plain, with_unit

_LEAST_CHANGE = 0.05  # so that a trifling change looks trifling
_LEAST_EFFECT = 0.25  # likewise for a curve: in residual standard deviations, or on the log scale
_POINTS = 41
_LARGEST_LOG = 700.0
_RISK_GROUPS = {
    1: {"everyone": "ours"},
    2: {"lower risk": "ours", "higher risk": "alone"},
    3: {"lower risk": "ours", "middle": "other", "higher risk": "alone"},
}


def change_axis(low: float, high: float) -> Axis:
    reach = 1.15 * max(abs(low), abs(high), _LEAST_CHANGE)
    return Axis(-reach, reach, shares=True)


def strip(edition: Edition, term: Term) -> tuple[Axis, list[int]]:
    """The axis of one coefficient, and where on it the sources fall."""
    lenders = [each for each in edition.used if each.coefficients.get(term.name) is not None and not edition.public]
    given = [(each.coefficients[term.name] or 0.0, term.name in each.odd) for each in lenders]
    usual = [value for value, odd in given if not odd]  # one source in other units would squeeze the rest into a dot
    ends = (term.fitted.low, term.fitted.high) if term.fitted else ()
    reach = 1.08 * max(map(abs, [term.own or 0, *ends, *usual])) or 1.0
    axis = Axis(-reach, reach)
    return axis, sorted({round(axis.at(value)) for value, _ in given})


def weight_axis(model: FittedModel) -> Axis:
    return Axis(0.0, max([*model.weights.values(), *(high for _, high in model.evidence.stability.values())]))


def curves(edition: Edition) -> list[Chart]:
    """All on one vertical scale, so that their sizes compare. A source that strays from it is cut off."""
    model, study, used, lines = edition.model, edition.model.study, edition.used, {}
    hidden = [term.name for term in edition.hidden]
    knots = {term.key: term.knots for term in study.terms}

    def line(name: str, grid: Floats, fit: Predictor, hidden: Collection[str]) -> Corners:
        slopes = {term: None if term in hidden else value for term, value in fit.coefficients.items()}
        return _curve(study, name, grid, slopes, fit.curves.get(name))

    for name, (low, high) in edition.spans.items():
        grid = (np.geomspace if study.variables[name].log else np.linspace)(low, high, _POINTS)
        grid = np.union1d(grid, [knot for knot in knots.get(name, ()) if low < knot < high])
        lenders = used[:MOST_SITES] if name in study.curves and not edition.public else ()
        lines[name] = [Line(_curve(study, name, grid, each.coefficients), "other", "sources") for each in lenders]
        if used and model.alone:
            small = model.evidence.small if edition.public else ()
            lines[name] += [Line(line(name, grid, model.alone, small), "alone", "target alone")]
        lines[name] += [Line(line(name, grid, model.record.predictor, hidden), "ours", "model" * bool(used))]
    least = _LEAST_EFFECT * ((model.evidence.verdict.alone or 0.0) ** 0.5 if study.outcome.quadratic else 1.0)
    drawn = [(line.tone, y) for each in lines.values() for line in each for _, y in line.corners if np.isfinite(y)]
    reach = 2 * max([least, *(abs(y) for tone, y in drawn if tone != "other")])
    y = Axis.over([-least, least, *(y for _, y in drawn if abs(y) <= reach)], f"Change in {effect(study)}")
    charts = []
    for name, each in lines.items():
        label = plain(study.label(name))
        x = Axis.over(edition.spans[name], with_unit(label, study.variables[name].unit))
        chart = Chart(label + ", shared" * (name in study.curves), x, y, [(x.low, 0), (x.high, 0)], each)
        if visible := [line for line in each if chart.paths(line.corners)]:
            charts.append(Chart(chart.title, x, y, chart.reference, visible))
    return charts


def calibration(study: Study, panels: Mapping[str, Sequence[Bin]], horizon: float | None) -> list[Chart]:
    """Observed against predicted, on the outcome's own scale."""
    outcome = study.outcome

    def point(group: Bin) -> Point:
        values = (group.predicted, group.observed.value, group.observed.low, group.observed.high)
        return Point(*(exp(min(value, _LARGEST_LOG)) if outcome.transform else value for value in values))

    points = {title: [point(group) for group in bins] for title, bins in panels.items()}
    if not (values := [value for each in points.values() for p in each for value in (p.x, p.low, p.high)]):
        return []
    what = f"risk by {duration(horizon, outcome.unit)}" if horizon is not None else ""
    what = what or with_unit(plain(study.label(outcome.column)), outcome.unit)
    predicted, observed = ("probability", "share of events") if outcome.binary else (what, what)
    x = Axis.over(values, f"Predicted {predicted}", shares=outcome.binary or horizon is not None)
    y = replace(x, title=f"Observed {observed}")
    return [Chart(title, x, y, [(x.low, x.low), (x.high, x.high)], points=each) for title, each in points.items()]


def survival(edition: Edition, groups: Sequence[Survival]) -> Chart | None:
    """With the numbers at risk under its ticks."""
    if not groups:
        return None
    outcome, named = edition.model.study.outcome, list(zip(groups, _RISK_GROUPS[len(groups)].items(), strict=True))
    lines = [Line(edition.corners(group), tone, label) for group, (label, tone) in named]
    end = max(group.times[-1] for group in groups) or 1.0
    x = Axis(0.0, 1.03 * end, with_unit(plain(outcome.time or ""), outcome.unit))
    y = Axis.over([1.0, min(line.corners[-1][1] for line in lines)], "Still free of the event", shares=True)
    title = "Survival by predicted risk"
    if len(outcome.hazards) > 1:  # those who are spared the event may have had a competing one, so it is no survival
        lines = [replace(line, corners=[(time, 1 - share) for time, share in line.corners]) for line in lines]
        y = Axis.over([0.0, max(line.corners[-1][1] for line in lines)], "Have had the event", shares=True)
        title = "Cumulative incidence by predicted risk"
    at_risk = {
        label: {x.at(time): edition.count(count) for time, count in zip(group.times, group.at_risk, strict=True)}
        for group, (label, _) in named
        if group.at_risk
    }
    return Chart(title, x, y, [], lines[::-1], at_risk=at_risk)


def decision(curve: Sequence[NetBenefit], when: str) -> Chart | None:
    """Treating nobody is the dashed line."""
    if len(curve) < 2:
        return None
    lines = [
        Line([(each.threshold, each.treat_all) for each in curve], "other", "treat all"),
        Line([(each.threshold, each.alone) for each in curve if each.alone is not None], "alone", "target alone"),
        Line([(each.threshold, each.model) for each in curve], "ours", "model"),
    ]
    top = max(y for line in lines for _, y in line.corners)
    x = Axis.over([each.threshold for each in curve], f"Risk{when} at which one would act", shares=True)
    y = Axis.over([-abs(top) / 4, max(top, 0.01)], "Net benefit")
    return Chart("Decision curve", x, y, [(x.low, 0), (x.high, 0)], [line for line in lines if line.corners])


def _curve(
    study: Study, name: str, values: Floats, slopes: Mapping[str, float | None], curve: Curve | None = None
) -> Corners:
    """A column's slopes and spline together, through zero at the middle point. A withheld stretch is a gap."""
    logged, middle = study.variables[name].log, len(values) // 2
    effects = curve.spline(np.log(values) if logged else values) if curve else np.zeros(len(values))
    effects, known = effects - effects[middle], np.ones(len(values) - 1, bool)
    for each in study.coefficients:
        if each.stretch and each.parts[0][0] == name:
            column = np.log(np.clip(values, *each.stretch)) if logged else np.clip(values, *each.stretch)
            effects += (slopes[each.name] or 0.0) * (column - column[middle])
            known &= (np.diff(column) == 0) | (slopes[each.name] is not None)
    corners: list[tuple[float, float]] = []
    for value, height, joined in zip(values.tolist(), effects.tolist(), [True, *known], strict=True):
        corners += [(value, height)] if joined else [(value, np.nan), (value, height)]
    return corners
