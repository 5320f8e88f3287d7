"""The model written down, with a worked example: the figures that it predicts with, to seven digits."""

from collections.abc import Iterator
from functools import cached_property
from math import exp, floor, log10

import numpy as np

from transsmap_coordinator.model.predictor import gaps_of, patient
from transsmap_coordinator.report.coefficients import LEVEL, Term, ratio
from transsmap_coordinator.report.edition import Edition
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.design import linear_columns, modelled
from transsmap_shared.rounding import roughly, round_step, significant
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


class Equation:
    """With `intervals`, its table of coefficients has their intervals and ratios. A `hazard` is one's prefix."""

    def __init__(self, edition: Edition, intervals: bool = False) -> None:
        self._edition, self._study, self._outcome = edition, edition.model.study, edition.model.study.outcome
        self._predictor, self._intervals = edition.model.record.predictor, intervals and bool(edition.model.errors)

    def blocks(self) -> Iterator[Block]:
        outcome, predictor = self._outcome, self._predictor
        addends = [] if predictor.baseline else [_figure(predictor.intercept)]
        addends += ["Σ coefficient × (value − centre)", *(f"f({plain(name)})" for name in self._edition.splines)]
        addends += [f"ln({plain(outcome.exposure)})"] if outcome.exposure else []
        yield f"η = {' + '.join(addends)}"
        yield _INCIDENCE if predictor.competing else self._predicted("η", "H(t)", "the time t") + "."
        if outcome.entry:
            yield (
                "That risk is from time zero. For a patient who is free of any event at a later entry s, count only "
                "the cumulative hazard that is gained after s."
            )
        if outcome.transform:
            yield f"The mean is the median times {_figure(predictor.smearing)}."
        for hazard in predictor.hazards:
            if hazard == COMPETING:
                yield from (Heading("The competing hazard"), "η′ has the same form as η, with these figures.")
            yield from (*self._coefficients(hazard), *self._curves(hazard), *self._gaps(hazard))
        yield from self._baseline() if self._edition.times else ()
        yield from self._example()

    def _coefficients(self, hazard: str) -> Iterator[Block]:
        title, centres, rows = self._outcome.ratio, self._predictor.hazards[hazard].centres, []
        header = ["Term", "Value", "Centre", "Coefficient"]
        if self._intervals:
            header += [f"{LEVEL:.0%} interval", *([f"{title} ({LEVEL:.0%} interval)"] if title else [])]
        for term in self._terms(hazard):
            row, fit = [plain(term.name), self._value_of(term), _whole(centres[term.coefficient.name])], term.fitted
            row += [_figure(fit.value), fit.span(), f"{ratio(fit.value)} ({fit.span(ratio)})"] if fit else ["left out"]
            rows.append([*row, "", ""][: len(header)])
        yield Listing(header, rows, len(header) - 2, first=2)
        if self._edition.hidden:
            yield "The equation holds only for patients whose value of each term that is left out is its centre."
        if zeros := len(centres) - len(rows):
            yield f"The lasso set the other {zeros:,} coefficients to zero."

    def _curves(self, hazard: str) -> Iterator[Block]:
        for name in self._edition.splines:
            curve, span = self._predictor.hazards[hazard].curves[name], self._edition.stated(name)
            logged = self._study.variables[name].log
            z, degree = f"ln({plain(name)})" if logged else plain(name), curve.degree
            low, high = (np.log(span) if logged else span) if span else (curve.knots[0], curve.knots[-1])
            starts, ends, pieces = map(np.array, zip(*curve.pieces(low, high), strict=True))
            pieces /= (ends - starts)[:, None] ** np.arange(degree + 1)
            pieces[np.abs(pieces) < 1e-13 * np.abs(pieces).max(axis=0)] = 0
            powers = [*_POWERS, *(f"c{power} × u^{power}" for power in range(len(_POWERS), degree + 1))][: degree + 1]
            formula, beyond = " + ".join(powers), "is left out" if span else "stays at its value at the nearer end"
            yield Heading(f"The curve f({plain(name)})" + " of η′" * bool(hazard))
            yield f"In the row that holds {z}, let u = {z} − from. Then f = {formula}. Beyond the table, f {beyond}."
            rows = [[_whole(starts[at]), _whole(ends[at]), *map(_figure, piece)] for at, piece in enumerate(pieces)]
            yield Listing(["From", "To", *(each.split()[0] for each in powers)], rows, degree + 2)

    def _gaps(self, hazard: str) -> Iterator[Block]:
        gaps, adds = gaps_of(self._study), self._predictor.hazards[hazard].gaps
        if gaps and self._edition.public:  # a gap's effect may rest on the one person who has it
            yield "This holds for a patient who has every value."
        elif gaps:
            yield Heading("Missing values" + " in η′" * bool(hazard))
            yield "Where a patient lacks a column, leave out its terms and its curve, and add this figure to η."
            rows = [[" and ".join(map(plain, columns)), _figure(adds[key])] for key, columns in gaps.items()]
            yield Listing(["Lacks", "Adds"], rows, 1)

    def _baseline(self) -> Iterator[Block]:
        outcome, (times, whole) = self._outcome, self._stretches
        ours, *others = self._predictor.cumulative(times)
        last = "Competing cumulative hazard H′(t)" if others else "Survival at η = 0"
        figures = zip(times, ours, others[0] if others else np.exp(-ours), strict=True)
        yield Heading("Baseline")
        header = [f"t ({plain(outcome.unit or outcome.time or '')})", "Cumulative hazard H(t)", last]
        yield Listing(header, [[_whole(at), *map(_figure, values)] for at, *values in figures], 2)
        if whole and outcome.entry:
            level = self._predictor.baselines[0].stepped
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
        edition, asked = self._edition, np.array(self._edition.times)
        if not (self._predictor.competing or self._outcome.entry):
            return asked, False
        ends = self._predictor.changes(asked)
        whole = len(ends) <= _MOST_STRETCHES and not (edition.public and edition.model.rows)
        return ends if whole else np.unique(asked), whole

    def _example(self) -> Iterator[Block]:
        study, outcome, predictor = self._study, self._outcome, self._predictor
        values = {name: self._made_up(name) for name in study.predictors}
        levels = {name: each.levels[int(values[name])] for name, each in study.predictors.items() if each.levels}
        cells = (f"{plain(name)} = {plain(levels.get(name, _whole(value)))}" for name, value in values.items())
        tables = [self._working(hazard, values) for hazard in predictor.hazards]
        yield from (Heading("Worked example"), f"A made-up patient has {', '.join(cells)}.")
        yield from tables
        eta, etas = tables[0].rows[-1][-1], np.array([table.rows[-1][-1:] for table in tables], float)
        if not predictor.baseline:
            result = exp(float(eta)) if outcome.transform else outcome.inverse_link(etas).item()
            yield f"{self._predicted(eta, '', '')} = {number(significant(result, 4), 4)}."
        for at in self._edition.times:
            when, until, start = duration(at, outcome.unit), np.array([at]), np.array([FROM_THE_START])
            risk = number(predictor.risks(etas, start, until).item(), 4)
            if predictor.competing:
                printed = number(predictor.risks(etas, start, until, self._stretches[0]).item(), 4)
                remark = f", where the model gives {risk}" * (risk != printed)
                yield f"The sum up to {when} gives a risk of {printed}{remark}."
            else:
                yield f"{self._predicted(eta, _figure(predictor.cumulative(until).item()), when)} = {risk}."

    def _working(self, hazard: str, values: dict[str, float]) -> Listing:
        study, predictor, rows = self._study, self._predictor.hazards[hazard], patient(values)
        parts = [] if predictor.baseline else [("Intercept", "", predictor.intercept)]
        for term in self._terms(hazard):
            value = next(linear_columns(study, rows, [term.coefficient])).item()
            centre = predictor.centres[term.coefficient.name]
            if value != centre and term.fitted:
                working = f"{_figure(term.fitted.value)} × ({_whole(value)} − {_whole(centre, '({})')})"
                parts.append((plain(term.name), working, term.fitted.value * (value - centre)))
        for name in self._edition.splines:
            effect = predictor.curves[name].spline(modelled(study, rows, name))[0]
            parts.append((f"f({plain(name)})", f"at {_whole(values[name])}", float(effect)))
        if exposure := study.outcome.exposure:
            parts.append((f"ln({plain(exposure)})", f"at {_whole(values[exposure])}", float(np.log(values[exposure]))))
        decimals = max(0, 6 - floor(log10(max((abs(part) for *_, part in parts), default=0) or 1.0)))
        parts.append(("η′" if hazard else "η", "the sum", sum(round(part, decimals) for *_, part in parts)))
        lines = [[label, working, f"{part:z.{decimals}f}"] for label, working, part in parts]
        return Listing(["Part", "Working", "Adds"], lines, 1, first=2)

    def _made_up(self, name: str) -> float:
        """A step away from the typical patient, except in a column of which something is left out."""
        edition, record, levels = self._edition, self._edition.model.record, self._study.variables[name].levels
        typical = record.typical.get(name, 1.0)  # an exposure has none
        hidden = {column for term in edition.hidden for column, _ in term.coefficient.parts}
        if name in hidden | (self._predictor.curves.keys() - edition.splines) or name not in record.typical:
            return typical
        if levels or name in record.scope.yes_no:
            unseen = record.scope.unseen.get(name, ())
            return next((float(at) for at in range(len(levels or "01")) if at != typical and at not in unseen), typical)
        low, high = edition.spans.get(name) or record.scope.limits(self._study, name)
        step = round_step((high - low) / 8 or 1.0)
        return min(max(roughly(typical + step, step), low), high)

    def _predicted(self, eta: str, hazard: str, time: str) -> str:
        outcome = self._outcome
        if self._predictor.baseline:
            return f"The risk by {time} is 1 − exp(−{hazard} × exp({eta}))"
        if outcome.binary:
            return f"The probability is 1 / (1 + exp(−{f'({eta})' if eta.startswith('-') else eta}))"
        if outcome.transform or not outcome.quadratic:
            return f"The {'median' if outcome.transform else 'mean'} of {plain(outcome.column)} is exp({eta})"
        return f"The prediction of {self._column(outcome.column)} is η"

    def _terms(self, hazard: str) -> list[Term]:
        return [term for term in self._edition.terms if term.hazard == hazard]

    def _value_of(self, term: Term) -> str:
        """How a reader gets the term's value from a patient's columns."""
        study, factors, bounds = self._study, [], term.coefficient.stretch or ()
        for column, level in term.coefficient.parts:
            variable, value = study.variables[column], self._column(column)
            for word, bound in zip(("max", "min"), bounds, strict=False):
                value = f"{word}({value}, {_whole(bound)})" if np.isfinite(bound) else value
            if variable.levels and level is not None:
                value = f"1 if {value} is “{plain(study.label(column, variable.levels[level]))}”, else 0"
            factors.append(f"ln({value})" if variable.log else value)
        return factors[0] if len(factors) == 1 else " × ".join(f"({factor})" for factor in factors)

    def _column(self, name: str) -> str:
        return with_unit(plain(self._study.label(name)), self._study.variables[name].unit)


def _figure(value: float) -> str:
    return f"{value:z.{_DIGITS}g}"


def _whole(value: float, if_negative: str = "{}") -> str:
    """A number that others are subtracted from, and so needs all its digits."""
    return (if_negative if value < 0 else "{}").format(f"{value:z.10g}")
