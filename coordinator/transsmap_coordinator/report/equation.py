"""The model written down, with a worked example: the figures that it predicts with, to seven digits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import exp, factorial, floor, log10

import numpy as np
from scipy.interpolate import BSpline

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.predictor import Predictor, gaps_of, patient
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.summary import LEVEL, Listing, ratio
from transsmap_shared.regression.design import linear_columns, modelled
from transsmap_shared.rounding import roughly, round_step
from transsmap_shared.study import Coefficient
from transsmap_shared.wording import duration, number, plain, with_unit

_DIGITS = 7
_POWERS = "a", "b × u", "c × u²", "d × u³"


class Heading(str):
    """Of a part of the equation."""

    __slots__ = ()
    heading = True


Block = Heading | str | Listing
"""Plain text, which Markdown and HTML each set in their own way."""


@dataclass(frozen=True)
class Equation:
    edition: Edition
    intervals: bool = False
    """Whether the table of coefficients has their intervals and ratios."""

    @property
    def model(self) -> FittedModel:
        return self.edition.model

    @property
    def predictor(self) -> Predictor:
        return self.model.record.predictor

    def blocks(self) -> Iterator[Block]:
        outcome = self.model.study.outcome
        addends = [] if outcome.time else [_figure(self.predictor.intercept)]
        addends += ["Σ coefficient × (value − centre)", *(f"f({plain(name)})" for name in self.edition.splines)]
        addends += [f"ln({plain(outcome.exposure)})"] if outcome.exposure else []
        yield f"η = {' + '.join(addends)}"
        yield self._predicted("η", "H(t)", "the time t") + "."
        if outcome.transform:
            yield f"The mean is the median times {_figure(self.predictor.smearing)}."
        for part in (self._coefficients, self._curves, self._gaps, self._baseline, self._example):
            yield from part()

    def _coefficients(self) -> Iterator[Block]:
        model, title, hidden = self.model, self.model.study.outcome.ratio, self.edition.hidden
        spans = model.coefficient_intervals(LEVEL) if self.intervals else {}
        more = [f"{LEVEL:.0%} interval", *([f"{title} ({LEVEL:.0%} interval)"] if title else [])] if spans else []

        def figures(name: str) -> list[str]:
            if name in hidden:
                return ["left out", *[""] * len(more)]
            value, (low, high) = model.coefficients[name], spans.get(name, (0, 0))
            ends = [f"{number(low)} to {number(high)}", f"{ratio(value)} ({ratio(low)} to {ratio(high)})"]
            return [_figure(value), *ends[: len(more)]]

        rows = [
            [plain(each.name), self._value_of(each), _whole(self.predictor.centres[each.name]), *figures(each.name)]
            for each in self.edition.terms
        ]
        yield Listing(["Term", "Value", "Centre", "Coefficient", *more], rows, 2 + len(more), first=2)
        if hidden:
            yield "The equation holds only for patients whose value of each term that is left out is its centre."
        if zeros := len(model.coefficients) - len(rows):
            yield f"The lasso set the other {zeros:,} coefficients to zero."

    def _curves(self) -> Iterator[Block]:
        for name in self.edition.splines:
            curve, span = self.predictor.curves[name], self.edition.stated(name)
            logged = self.model.study.variables[name].log
            z, degree = f"ln({plain(name)})" if logged else plain(name), curve.degree
            low, high = (np.log(span) if logged else span) if span else (curve.knots[0], curve.knots[-1])
            ends = np.array([low, *(knot for knot in curve.knots if low < knot < high), high])
            spline = BSpline(np.pad(curve.knots, degree, "edge"), curve.coefficients, degree)
            pieces = np.array([spline(ends[:-1], power) / factorial(power) for power in range(degree + 1)]).T
            pieces[np.abs(pieces) < 1e-13 * np.abs(pieces).max(axis=0)] = 0
            powers = [*_POWERS, *(f"c{power} × u^{power}" for power in range(len(_POWERS), degree + 1))][: degree + 1]
            beyond = "is left out" if span else "stays at its value at the nearer end"
            yield Heading(f"The curve f({plain(name)})")
            formula = " + ".join(powers)
            yield f"In the row that holds {z}, let u = {z} − from. Then f = {formula}. Beyond the table, f {beyond}."
            rows = [[*map(_whole, ends[at : at + 2]), *map(_figure, piece)] for at, piece in enumerate(pieces)]
            yield Listing(["From", "To", *(each.split()[0] for each in powers)], rows, degree + 2)

    def _gaps(self) -> Iterator[Block]:
        if not (gaps := gaps_of(self.model.study)):
            return
        if self.edition.public:  # a gap's effect may rest on the one person who has it
            yield "This holds for a patient who has every value."
            return
        yield Heading("Missing values")
        yield "Where a patient lacks a column, leave out its terms and its curve, and add this figure to η."
        rows = [[" and ".join(map(plain, columns)), _figure(self.predictor.gaps[key])] for key, columns in gaps.items()]
        yield Listing(["Lacks", "Adds"], rows, 1)

    def _baseline(self) -> Iterator[Block]:
        if self._hazards:
            outcome = self.model.study.outcome
            rows = [[_whole(at), _figure(hazard), _figure(exp(-hazard))] for at, hazard in self._hazards.items()]
            yield Heading("Baseline")
            header = [with_unit(f"t: {plain(outcome.time or '')}", outcome.unit), "Cumulative hazard H(t)"]
            yield Listing([*header, "Survival at η = 0"], rows, 2)

    def _example(self) -> Iterator[Block]:
        study, outcome = self.model.study, self.model.study.outcome
        values = {name: self._made_up(name) for name in study.predictors}
        levels = {name: each.levels[int(values[name])] for name, each in study.predictors.items() if each.levels}
        cells = (f"{plain(name)} = {plain(levels.get(name, _whole(value)))}" for name, value in values.items())
        parts = list(self._parts(values))
        decimals = max(0, 5 - floor(log10(max((abs(part) for *_, part in parts), default=0) or 1.0)))
        eta = round(sum(round(part, decimals) for *_, part in parts), decimals)
        rows = [[label, working, f"{part:z.{decimals}f}"] for label, working, part in [*parts, ("η", "the sum", eta)]]
        yield Heading("Worked example")
        yield f"A made-up patient has {', '.join(cells)}."
        yield Listing(["Part", "Working", "Adds"], rows, 1, first=2)
        mean = float(outcome.inverse_link(np.array(eta)))
        for at, hazard in self._hazards.items() if outcome.time else [(0.0, 0.0)]:
            result = -np.expm1(-hazard * mean) if outcome.time else exp(mean) if outcome.transform else mean
            sentence = self._predicted(f"{eta:z.{decimals}f}", _figure(hazard), duration(at, outcome.unit))
            yield f"{sentence} = {number(result, 4)}."

    @cached_property
    def _hazards(self) -> dict[float, float]:
        baseline, times = self.predictor.baseline, self.edition.times
        return dict(zip(times, baseline.hazard(np.array(times)).tolist(), strict=True)) if baseline else {}

    def _parts(self, values: dict[str, float]) -> Iterator[tuple[str, str, float]]:
        study, predictor, rows = self.model.study, self.predictor, patient(values)
        if not study.outcome.time:
            yield "Intercept", "", predictor.intercept
        for each, (value,) in zip(self.edition.terms, linear_columns(study, rows, self.edition.terms), strict=True):
            slope, centre = predictor.coefficients[each.name], predictor.centres[each.name]
            if value != centre and each.name not in self.edition.hidden:
                working = f"{_figure(slope)} × ({_whole(value)} − {_whole(centre, '({})')})"
                yield plain(each.name), working, slope * (value - centre)
        for name in self.edition.splines:
            effect = predictor.curves[name].spline(modelled(study, rows, name))[0]
            yield f"f({plain(name)})", f"at {_whole(values[name])}", float(effect)
        if exposure := study.outcome.exposure:
            yield f"ln({plain(exposure)})", f"at {_whole(values[exposure])}", float(np.log(values[exposure]))

    def _made_up(self, name: str) -> float:
        """A step away from the typical patient, except in a column of which something is left out."""
        model, levels = self.model, self.model.study.variables[name].levels
        typical = model.record.typical.get(name, 1.0)  # an exposure has none
        hidden = {column for each in self.edition.terms if each.name in self.edition.hidden for column, _ in each.parts}
        if name in hidden | (self.predictor.curves.keys() - self.edition.splines) or name not in model.record.typical:
            return typical
        if levels or name in model.yes_no:
            unseen = model.record.scope.unseen.get(name, ())
            return next((float(at) for at in range(len(levels or "01")) if at != typical and at not in unseen), typical)
        low, high = self.edition.spans.get(name) or model.record.scope.limits(model.study, name)
        step = round_step((high - low) / 8 or 1.0)
        return min(max(roughly(typical + step, step), low), high)

    def _predicted(self, eta: str, hazard: str, time: str) -> str:
        outcome = self.model.study.outcome
        if outcome.time:
            return f"The risk by {time} is 1 − exp(−{hazard} × exp({eta}))"
        if outcome.binary:
            return f"The probability is 1 / (1 + exp(−{f'({eta})' if eta.startswith('-') else eta}))"
        if outcome.transform or not outcome.quadratic:
            return f"The {'median' if outcome.transform else 'mean'} of {plain(outcome.column)} is exp({eta})"
        return f"The prediction of {self._column(outcome.column)} is η"

    def _value_of(self, coefficient: Coefficient) -> str:
        """How a reader gets the term's value from a patient's columns."""
        study, factors = self.model.study, []
        for column, level in coefficient.parts:
            variable, value = study.variables[column], self._column(column)
            for word, bound in zip(("max", "min"), coefficient.stretch or (), strict=False):
                value = f"{word}({value}, {_whole(bound)})" if np.isfinite(bound) else value
            if variable.levels and level is not None:
                value = f"1 if {value} is “{plain(study.label(column, variable.levels[level]))}”, else 0"
            factors.append(f"ln({value})" if variable.log else value)
        return factors[0] if len(factors) == 1 else " × ".join(f"({factor})" for factor in factors)

    def _column(self, name: str) -> str:
        return with_unit(plain(self.model.study.label(name)), self.model.study.variables[name].unit)


def _figure(value: float) -> str:
    return f"{value:z.{_DIGITS}g}"


def _whole(value: float, if_negative: str = "{}") -> str:
    """A number that others are subtracted from, and so needs all its digits."""
    return (if_negative if value < 0 else "{}").format(f"{value:z.10g}")
