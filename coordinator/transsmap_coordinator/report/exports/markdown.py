"""The whole model for a paper, with a worked example. Its figures are the report's, so they tell of no one person."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp, expm1, floor, log10

import numpy as np

from transsmap_coordinator.evidence.equation import LEVEL, Equation
from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.predictor import patient
from transsmap_coordinator.report.provenance import lenders_of
from transsmap_coordinator.report.summary import ratio, shown_terms
from transsmap_shared.errors import ConfigError
from transsmap_shared.regression.design import linear_columns
from transsmap_shared.rounding import roughly, round_step
from transsmap_shared.study import Coefficient
from transsmap_shared.wording import number, plain

_TAME = re.compile(r"[\w \[\]:.,+/%-]+")
_MARKUP = re.compile(r"[^\w ,.:;%/+'=()-]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def as_markdown(model: FittedModel, times: Sequence[float] | None = None) -> str:
    """`times` are for the worked example of a time to an event."""
    if not model.evidence.stamp:
        raise ConfigError("This model's file is too old to hold an equation that is safe to publish. Fit it again.")
    paper = _Paper(model, model.evidence.equation, model.times(times) if times else ())
    parts = [*paper.opening(), *paper.coefficients(), *paper.curves(), *paper.baseline(), *paper.example()]
    return "\n\n".join(parts) + "\n"


@dataclass(frozen=True)
class _Paper:
    model: FittedModel
    equation: Equation
    times: Sequence[float]

    @cached_property
    def _terms(self) -> list[tuple[Coefficient, Estimate | None]]:
        return [(each, self.equation.coefficients[each.name]) for each in shown_terms(self.model)]

    @property
    def _whole(self) -> bool:
        return self.equation.intercept is not None and bool(self.equation.baseline or not self.model.study.outcome.time)

    def opening(self) -> Iterator[str]:
        model, outcome = self.model, self.model.study.outcome
        sources = [(each.paper and each.paper.citation) or each.site for each in lenders_of(model) if each.used]
        yield f"# The model {_text(model.study.name)}"
        yield _text(
            f"It predicts {outcome.predicted}. It was fitted{f' at {model.site}' * bool(model.site)} on {model.date}, "
            f"to {model.evidence.counts.words}, with transsmap {model.version} (Trans-SMAP, method {model.method})."
            + f" It borrows coefficients from {'; '.join(sources)}."
            * bool(sources)
        )
        yield _text(model.evidence.verdict.sentence)
        yield (
            "The figures here are blurred and rounded, as the report's are, so that they tell of no one patient. They "
            "differ a little from those of the model's file, which is confidential."
        )
        yield "## Equation"
        if not self._whole:
            yield "There are too few people or events to publish a whole equation. What is safe to show follows."
            return
        addends = [] if outcome.time else [_exact(self.equation.intercept or 0.0)]
        addends += ["Σ coefficient × (value − centre)", *(f"f({_name(name)})" for name in self._curves)]
        addends += [f"ln({_name(outcome.exposure)})"] if outcome.exposure else []
        yield f"η = {' + '.join(addends)}"
        yield self._predicted("η", "H(t)", "by the time t")
        if model.study.impute:
            yield "This holds for a patient who has every value. The model's file also predicts those who lack some."

    def coefficients(self) -> Iterator[str]:
        title, centres = self.model.study.outcome.ratio, self.equation.centres
        rows = [
            [_name(each.name), self._value_of(each)]
            + ([_exact(centres[each.name])] if self._whole else [])
            + (_figures(found, ratios=bool(title)) if found else ["withheld", *[""] * (1 + bool(title))])
            for each, found in self._terms
        ]
        interval = f"{LEVEL:.0%} interval"
        figures = ["Coefficient", interval, *([f"{title} ({interval})"] if title else [])]
        yield _table(["Term", "Value", *(["Centre"] if self._whole else []), *figures], rows)
        if not all(found for _, found in self._terms):
            yield "A withheld term has too few people. Leave it out. The equation does not hold for people like them."
        if zeros := len(self.equation.coefficients) - len(self._terms):
            yield f"The lasso set the other {zeros:,} coefficients to zero."

    def curves(self) -> Iterator[str]:
        if self._curves:
            yield "## Curves"
            yield "Read f from its table, on a straight line between two values, and level beyond the ends."
        for name in self._curves:
            trace = self.equation.curves[name]
            rows = [[_exact(value), _exact(effect)] for value, effect in zip(trace.values, trace.effects, strict=True)]
            yield _table([self._column(name), f"f({_name(name)})"], rows)

    def baseline(self) -> Iterator[str]:
        if self._whole and (time := self.model.study.outcome.time):
            rows = [
                [_exact(at), _exact(hazard), f"{exp(-hazard):.4f}"] for at, hazard in self.equation.baseline.items()
            ]
            yield "## Baseline"
            yield _table([f"t: {self._column(time)}", "Cumulative hazard H(t)", "Survival at η = 0"], rows)
            yield "Between two times, take H on a straight line."

    def example(self) -> Iterator[str]:
        if not self._whole:
            return
        study, values = self.model.study, {name: self._made_up(name) for name in self.model.study.predictors}
        cells = {
            name: _name(levels[int(value)]) if (levels := study.variables[name].levels) else _exact(value)
            for name, value in values.items()
        }
        parts = list(self._parts(values))
        decimals = max(0, 4 - floor(log10(max((abs(part) for *_, part in parts), default=0) or 1.0)))
        eta = round(sum(round(part, decimals) for *_, part in parts), decimals)
        rows = [[label, working, f"{part:z.{decimals}f}"] for label, working, part in parts]
        yield "## Worked example"
        yield f"A made-up patient has {', '.join(f'{_name(name)} = {cell}' for name, cell in cells.items())}."
        yield _table(["Part", "Working", "Adds"], [*rows, ["**η**", "the sum", f"**{eta:z.{decimals}f}**"]])
        for at, hazard in self._hazards().items() if study.outcome.time else [(0.0, 1.0)]:
            sentence = self._predicted(f"{eta:z.{decimals}f}", _exact(hazard), f"by the time {_exact(at)}")
            yield f"{sentence.removesuffix('.')} = **{number(self._mean(eta, hazard), 4)}**."

    @cached_property
    def _curves(self) -> list[str]:
        return [name for name, trace in self.equation.curves.items() if any(trace.effects)]

    def _parts(self, values: dict[str, float]) -> Iterator[tuple[str, str, float]]:
        study, equation, rows = self.model.study, self.equation, patient(values)
        if not study.outcome.time:
            yield "Intercept", "", equation.intercept or 0.0
        for each, found in self._terms:
            value, centre = float(f"{next(linear_columns(study, rows, [each]))[0]:.8g}"), equation.centres[each.name]
            if found and (value or not each.dummy):
                working = f"{_exact(found.value)} × ({_exact(value)} − {_exact(centre, '({})')})"
                yield _name(each.name), working, found.value * (value - centre)
        for name in self._curves:
            effect = np.interp(values[name], equation.curves[name].values, equation.curves[name].effects)
            yield f"f({_name(name)})", f"at {_exact(values[name])}", float(effect)
        if exposure := study.outcome.exposure:
            yield f"ln({_name(exposure)})", f"at {_exact(values[exposure])}", float(np.log(values[exposure]))

    def _made_up(self, name: str) -> float:
        """A round value near the published centre, or a level whose coefficient is shown."""
        model, variable = self.model, self.model.study.variables[name]
        if variable.levels:
            shown = (each.parts[0][1] for each, found in self._terms if found and each.parts[0][0] == name)
            return float(next(shown, 0) or 0)
        if trace := self.equation.curves.get(name):
            return trace.values[len(trace.values) * 2 // 3]
        if name in model.yes_no or name not in model.record.ranges:
            return 1.0
        centre, (low, high) = self.equation.centres.get(name), model.record.ranges[name]
        centre = model.record.typical[name] if centre is None else exp(centre) if variable.log else centre
        step = round_step(max(min((high - low) / 8 or 1.0, abs(centre) / 4 or 1.0), high - low >= 4))
        return roughly(centre + (step if centre + 2 * step < high or centre < 2 * step else -step), step)

    def _hazards(self) -> dict[float, float]:
        """At the times asked for, or else at the middle one of the table."""
        known, hazards = list(self.equation.baseline), list(self.equation.baseline.values())
        within = [at for at in self.times if known[0] <= at <= known[-1]] or [known[len(known) // 2]]
        return {at: float(f"{np.interp(at, known, hazards):.4g}") for at in within}

    def _predicted(self, eta: str, hazard: str, by: str) -> str:
        outcome = self.model.study.outcome
        if outcome.time:
            return f"The risk {by} is 1 − exp(−{hazard} × exp({eta}))."
        if outcome.binary:
            return f"The probability is 1 / (1 + exp(−{f'({eta})' if eta.startswith('-') else eta}))."
        if outcome.transform or not outcome.quadratic:
            return f"The {'median' if outcome.transform else 'mean'} of {_name(outcome.column)} is exp({eta})."
        return f"The prediction of {self._column(outcome.column)} is η."

    def _mean(self, eta: float, hazard: float) -> float:
        outcome = self.model.study.outcome
        mean = float(outcome.inverse_link(np.array(eta)))
        return -expm1(-hazard * mean) if outcome.time else exp(mean) if outcome.transform else mean

    def _value_of(self, coefficient: Coefficient) -> str:
        """How a reader gets the term's value from a patient's columns."""
        study, factors = self.model.study, []
        for column, level in coefficient.parts:
            variable, value = study.variables[column], self._column(column)
            for word, bound in zip(("max", "min"), coefficient.stretch or (), strict=False):
                value = f"{word}({value}, {_exact(bound)})" if np.isfinite(bound) else value
            if variable.levels and level is not None:
                value = f"1 if {value} is {_name(variable.levels[level])}, else 0"
            factors.append(f"ln({value})" if variable.log else value)
        return factors[0] if len(factors) == 1 else " × ".join(f"({factor})" for factor in factors)

    def _column(self, name: str) -> str:
        unit = self.model.study.variables[name].unit
        return _name(name) + (f" ({_text(unit)})" if unit else "")


def _figures(found: Estimate, *, ratios: bool) -> list[str]:
    figures = [_exact(found.value), f"{_exact(found.low)} to {_exact(found.high)}"]
    return [*figures, _text(f"{ratio(found.value)} ({ratio(found.low)} to {ratio(found.high)})")] if ratios else figures


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _exact(value: float, if_negative: str = "{}") -> str:
    return (if_negative if value < 0 else "{}").format(f"{value:z.12g}")


def _name(name: str) -> str:
    return f"`{name}`" if _TAME.fullmatch(name) else _text(name)


def _text(text: str) -> str:
    """Whatever might be markup becomes a character reference."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", plain(text))
