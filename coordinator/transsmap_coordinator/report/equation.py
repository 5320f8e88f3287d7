"""The model written down, with a worked example: the figures that it predicts with, to seven digits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import exp, floor, log10
from typing import Self

import numpy as np

from transsmap_coordinator.evidence.incidence import incidence
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.predictor import Predictor, gaps_of, patient
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.summary import LEVEL, ratio
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.design import linear_columns, modelled
from transsmap_shared.rounding import roughly, round_step
from transsmap_shared.study import Coefficient
from transsmap_shared.study.outcomes import COMPETING
from transsmap_shared.study.outcomes.risk_sets import FROM_THE_START
from transsmap_shared.wording import Block, Heading, Listing, duration, number, plain, with_unit

_DIGITS = 7
_MOST_STRETCHES = 200
_INCIDENCE = (
    "The risk by the time t is a sum over the lines of the baseline's table, up to t. In each line, let a be what H "
    "gained since the line before (or from 0), times exp(η), and let b be what H′ gained, times exp(η′). The line adds "
    "S × a / (a + b) × (1 − exp(−a − b)). S is 1 in the first line, and each line then multiplies it by exp(−a − b)."
)
_POWERS = "a", "b × u", "c × u²", "d × u³"


@dataclass(frozen=True)
class Equation:
    edition: Edition
    intervals: bool = False
    """Whether the table of coefficients has their intervals and ratios."""
    prefix: str = ""
    """Which of the model's hazards its tables are for."""

    @property
    def model(self) -> FittedModel:
        return self.edition.model

    @property
    def predictor(self) -> Predictor:
        return self.model.record.predictor.hazards[self.prefix]

    @cached_property
    def _terms(self) -> dict[str, Coefficient]:
        """This hazard's, by the names that its predictor has for them."""
        ours = (each for each in self.edition.terms if self.edition.is_competing(each.name) == bool(self.prefix))
        return {each.name.removeprefix(self.prefix): each for each in ours}

    @property
    def _competing(self) -> Self | None:
        return replace(self, prefix=COMPETING) if self.predictor.competing else None

    def blocks(self) -> Iterator[Block]:
        outcome = self.model.study.outcome
        addends = [] if self.predictor.baseline else [_figure(self.predictor.intercept)]
        addends += ["Σ coefficient × (value − centre)", *(f"f({plain(name)})" for name in self.edition.splines)]
        addends += [f"ln({plain(outcome.exposure)})"] if outcome.exposure else []
        yield f"η = {' + '.join(addends)}"
        yield _INCIDENCE if self._competing else self._predicted("η", "H(t)", "the time t") + "."
        if outcome.entry:
            yield (
                "That risk is from time zero. For a patient who is free of any event at a later entry s, count only "
                "the cumulative hazard that is gained after s."
            )
        if outcome.transform:
            yield f"The mean is the median times {_figure(self.predictor.smearing)}."
        yield from chain(self._coefficients(), self._curves(), self._gaps())
        if other := self._competing:
            yield Heading("The competing hazard")
            yield "η′ has the same form as η, with these figures."
            yield from chain(other._coefficients(), other._curves(), other._gaps())
        yield from chain(self._baseline(), self._example())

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
            [plain(each.name), self._value_of(each), _whole(self.predictor.centres[name]), *figures(each.name)]
            for name, each in self._terms.items()
        ]
        yield Listing(["Term", "Value", "Centre", "Coefficient", *more], rows, 2 + len(more), first=2)
        if hidden:
            yield "The equation holds only for patients whose value of each term that is left out is its centre."
        if zeros := len(self.predictor.coefficients) - len(rows):
            yield f"The lasso set the other {zeros:,} coefficients to zero."

    def _curves(self) -> Iterator[Block]:
        for name in self.edition.splines:
            curve, span = self.predictor.curves[name], self.edition.stated(name)
            logged = self.model.study.variables[name].log
            z, degree = f"ln({plain(name)})" if logged else plain(name), curve.degree
            low, high = (np.log(span) if logged else span) if span else (curve.knots[0], curve.knots[-1])
            starts, ends, pieces = map(np.array, zip(*curve.pieces(low, high), strict=True))
            pieces /= (ends - starts)[:, None] ** np.arange(degree + 1)
            pieces[np.abs(pieces) < 1e-13 * np.abs(pieces).max(axis=0)] = 0
            powers = [*_POWERS, *(f"c{power} × u^{power}" for power in range(len(_POWERS), degree + 1))][: degree + 1]
            beyond = "is left out" if span else "stays at its value at the nearer end"
            yield Heading(f"The curve f({plain(name)})" + " of η′" * bool(self.prefix))
            formula = " + ".join(powers)
            yield f"In the row that holds {z}, let u = {z} − from. Then f = {formula}. Beyond the table, f {beyond}."
            rows = [[_whole(starts[at]), _whole(ends[at]), *map(_figure, piece)] for at, piece in enumerate(pieces)]
            yield Listing(["From", "To", *(each.split()[0] for each in powers)], rows, degree + 2)

    def _gaps(self) -> Iterator[Block]:
        if not (gaps := gaps_of(self.model.study)):
            return
        if self.edition.public:  # a gap's effect may rest on the one person who has it
            yield "This holds for a patient who has every value."
            return
        yield Heading("Missing values" + " in η′" * bool(self.prefix))
        yield "Where a patient lacks a column, leave out its terms and its curve, and add this figure to η."
        rows = [[" and ".join(map(plain, columns)), _figure(self.predictor.gaps[key])] for key, columns in gaps.items()]
        yield Listing(["Lacks", "Adds"], rows, 1)

    def _baseline(self) -> Iterator[Block]:
        if not self.edition.times:
            return
        outcome, (times, whole) = self.model.study.outcome, self._stretches
        ours, *others = (each.hazard(times) for each in self.predictor.baselines)
        last = "Competing cumulative hazard H′(t)" if others else "Survival at η = 0"
        figures = zip(times, ours, others[0] if others else np.exp(-ours), strict=True)
        yield Heading("Baseline")
        header = [f"t ({plain(outcome.unit or outcome.time or '')})", "Cumulative hazard H(t)", last]
        yield Listing(header, [[_whole(at), *map(_figure, values)] for at, *values in figures], 2)
        if whole and outcome.entry:
            level = self.predictor.baselines[0].stepped
            yield f"Between these times, a cumulative hazard {'stays level' if level else 'is a straight line'}."
        if others and not whole:
            yield (
                "The model has more stretches than this table, whose sum is therefore exact only where the two "
                "hazards keep their ratio within each line. The worked example gives both figures."
            )

    @cached_property
    def _stretches(self) -> tuple[Floats, bool]:
        """The times of the baseline's table, and whether they are all the times at which a hazard changes.

        Only a competing cause or an entry needs those. They are times of people's events, so outsiders do not get them.
        """
        asked, baselines = np.array(self.edition.times), self.predictor.baselines
        ends = np.unique(np.concatenate([asked, *(each.times for each in baselines)]))
        ends, needed = ends[ends <= asked.max()], self._competing or self.model.study.outcome.entry
        whole = bool(needed) and len(ends) <= _MOST_STRETCHES and not (self.edition.public and self.model.rows)
        return ends if whole else np.unique(asked) if needed else asked, whole

    def _example(self) -> Iterator[Block]:
        study, outcome = self.model.study, self.model.study.outcome
        values = {name: self._made_up(name) for name in study.predictors}
        levels = {name: each.levels[int(values[name])] for name, each in study.predictors.items() if each.levels}
        cells = (f"{plain(name)} = {plain(levels.get(name, _whole(value)))}" for name, value in values.items())
        yield Heading("Worked example")
        yield f"A made-up patient has {', '.join(cells)}."
        tables = [each._working(values) for each in (self, self._competing) if each]
        yield from tables
        eta, *other = (table.rows[-1][-1] for table in tables)
        mean = float(outcome.inverse_link(np.array(float(eta))))
        if not self.predictor.baseline:
            result = exp(mean) if outcome.transform else mean
            yield f"{self._predicted(eta, '', '')} = {number(float(f'{result:.4g}'), 4)}."
        for at in self.edition.times:
            when, hazard = duration(at, outcome.unit), float(self.predictor.baselines[0].hazard(np.array(at)))
            if other:
                yield f"The sum up to {when} gives a risk of {self._incidence(np.array([[eta], other], float), at)}."
            else:
                yield f"{self._predicted(eta, _figure(hazard), when)} = {number(-np.expm1(-hazard * mean), 4)}."

    def _working(self, values: dict[str, float]) -> Listing:
        parts = list(self._parts(values))
        decimals = max(0, 6 - floor(log10(max((abs(part) for *_, part in parts), default=0) or 1.0)))
        total = ("η′" if self.prefix else "η", "the sum", sum(round(part, decimals) for *_, part in parts))
        rows = [[label, working, f"{part:z.{decimals}f}"] for label, working, part in [*parts, total]]
        return Listing(["Part", "Working", "Adds"], rows, 1, first=2)

    def _incidence(self, etas: Floats, at: float) -> str:
        """By the printed table, with the model's own figure if that differs."""
        hazards, until = (
            np.array([each.hazard(times) for each in self.predictor.baselines])
            for times in (self._stretches[0], np.array([at]))
        )
        printed = number(incidence(hazards, np.exp(etas), 0 * etas, until).item(), 4)
        exact = number(self.predictor.risks(etas, np.array([FROM_THE_START]), np.array([at])).item(), 4)
        return printed + f", where the model gives {exact}" * (exact != printed)

    def _parts(self, values: dict[str, float]) -> Iterator[tuple[str, str, float]]:
        study, predictor, rows = self.model.study, self.predictor, patient(values)
        if not predictor.baseline:
            yield "Intercept", "", predictor.intercept
        columns = linear_columns(study, rows, [*self._terms.values()])
        for (name, each), (value,) in zip(self._terms.items(), columns, strict=True):
            slope, centre = predictor.coefficients[name], predictor.centres[name]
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
        if self.predictor.baseline:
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
            for word, bound in zip(("max", "min"), self.predictor.bounds(coefficient), strict=False):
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
