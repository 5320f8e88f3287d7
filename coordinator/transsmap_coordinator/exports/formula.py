"""The one description that every runnable export is written from: steps from a row's cells to its prediction.

Each column first gets a state: MISSING, BAD, or else at least 0. The arithmetic runs on the typical patient's value
wherever the state is below 0, so no language's own rules for missing values come into it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Self

import numpy as np

from transsmap_coordinator.exports import numerals
from transsmap_coordinator.exports.examples import Example, examples
from transsmap_coordinator.exports.expressions import (
    LARGEST_EXPONENT,
    Cell,
    Expression,
    Lookup,
    Operand,
    Step,
    bounded_exp,
    call,
)
from transsmap_coordinator.exports.risks import risks
from transsmap_coordinator.exports.spellings import BAD, MISSING, Spellings
from transsmap_coordinator.model.baseline import BEFORE_FOLLOW_UP
from transsmap_coordinator.model.fitted import At, FittedModel, Kind, fewest_values
from transsmap_coordinator.model.prediction import suffixes
from transsmap_coordinator.model.predictor import Curve, Predictor, gaps_of, linear_of
from transsmap_coordinator.model.scope import beyond_range, unseen_level
from transsmap_shared.study import Coefficient
from transsmap_shared.table.cells import in_four_bytes
from transsmap_shared.wording import plain

TOLERANCE = 1e-8

_ADDENDS = 20  # in one step, since every language limits an expression's length or depth


@dataclass(frozen=True)
class Formula:
    notes: list[str]
    """What a reader should know first, as paragraphs of printable text."""
    columns: list[str]
    steps: dict[str, Operand]
    outputs: dict[str, Expression]
    doubt: Step
    warnings: list[str]
    """`doubt` is a place in this list, where the first is empty."""
    examples: list[Example]
    optional: list[str]
    """The columns that a table may lack altogether."""

    @classmethod
    def of(cls, model: FittedModel, *, at: At = None, kind: Kind = "median", impute: bool = False) -> Self:
        times, impute = model.times(at), impute or model.study.impute
        spellings = {name: Spellings.of(model, name) for name in model.study.inputs}
        builder = _Builder(model)
        for name, each in spellings.items():
            builder.read(name, each)
        refused = builder.refused(times, impute=impute)
        outputs: dict[str, Expression] = {
            f"prediction{suffix}": (refused > 0).then(call("nothing"), value)
            for suffix, value in zip(suffixes(times), builder.predictions(times, kind), strict=True)
        }
        doubt, warnings = builder.doubt(refused)
        made_up = examples(model, spellings, at=times or None, kind=kind, impute=impute)
        notes, columns = _notes(model, spellings, times, kind, impute=impute), [s.column for s in spellings.values()]
        optional = [each.column for name, each in spellings.items() if name not in model.study.predictors]
        return cls(notes, columns, builder.steps, outputs, doubt, warnings, made_up, optional)


@dataclass
class _Builder:
    model: FittedModel
    steps: dict[str, Operand] = field(default_factory=dict)
    states: dict[str, Step] = field(default_factory=dict)
    values: dict[str, Step] = field(default_factory=dict)
    """A number in its own units, or a level's index."""
    modelled: dict[str, Step] = field(default_factory=dict)

    def step(self, label: str, value: Operand) -> Step:
        name = re.sub(r"[^a-z0-9]+", "_", label.lower())[:40].strip("_")
        name += f"__{len(self.steps)}" if name in self.steps else ""
        self.steps[name] = value
        return Step(name)

    def total(self, label: str, addends: Sequence[Operand]) -> Step:
        if len(addends) > _ADDENDS:
            starts = range(0, len(addends), _ADDENDS)
            return self.total(label, [self.total(f"part {label}", addends[at : at + _ADDENDS]) for at in starts])
        return self.step(label, reduce(add, addends) if addends else 0.0)

    def read(self, name: str, spellings: Spellings) -> None:
        variable, cell = self.model.study.inputs[name], Cell(spellings.column)
        text, missing = self.step(f"text {name}", call("text", cell)), dict.fromkeys(spellings.missing, MISSING)
        if variable.levels:
            value = state = self._level(name, cell, text, spellings)
        else:
            numeric, value = self._number(name, cell, text, flag="true" in spellings.values)
            allowed: Operand = (value > 0).then(0.0, BAD) if variable.log else 0.0
            outside = [*spellings.excluded, *[(-math.inf, 0.0)] * (variable.role == "time")]
            if variable.range:
                low, high = variable.range
                outside += [(-math.inf, min(low, in_four_bytes(low))), (max(high, in_four_bytes(high)), math.inf)]
            for low, high in outside:
                below: Operand = (value < high).then(BAD, 0.0) if high < math.inf else BAD
                within = (value > low).then(below, 0.0) if low > -math.inf else below
                allowed = (self.step(f"outside {name}", within) < 0).then(BAD, allowed)
            allowed = numeric.then(self._coded(name, value, spellings.numbers, allowed), BAD)
            if given := {"".join(each.split()): number for each, number in spellings.values.items()}:
                # In a text such as "> 90", as the site's `numbers` lists it, the spaces do not count.
                squeezed = self.step(f"squeezed {name}", numerals.SQUEEZED.of(text))
                value = self.step(f"given {name}", Lookup(squeezed, given, value))
                limits = {each: 0.0 for each in given if each not in ("true", "false")}
                allowed = Lookup(squeezed, limits, allowed) if limits else allowed
            state = self.step(f"state {name}", Lookup(text, dict.fromkeys(spellings.values, 0.0) | missing, allowed))
        self.states[name] = state
        self.values[name] = value = self.step(
            f"value {name}",
            (state < 0).then(self.model.record.typical.get(name, float(variable.role == "exposure")), value),
        )
        self.modelled[name] = self.step(f"log {name}", call("log", value)) if variable.log else value

    def _level(self, name: str, cell: Cell, text: Step, spellings: Spellings) -> Step:
        known = spellings.values | dict.fromkeys(spellings.missing, MISSING)
        otherwise: Operand = BAD
        if spellings.numbers or spellings.stored:
            numeric, value = self._number(name, cell, text, flag=True, level=True)
            stored = self._coded(name, value, spellings.stored, BAD)
            other = call("stored", cell).then(stored, BAD) if spellings.stored else BAD
            otherwise = numeric.then(self._coded(name, value, spellings.numbers, other), BAD)
        if letters := {each: state for each, state in known.items() if each.lower() in ("f", "t")}:
            return self.step(
                f"state {name}", Lookup(text, known, Lookup(call("initial", cell, text), letters, otherwise))
            )
        return self.step(f"state {name}", Lookup(text, known, otherwise))

    def _number(self, name: str, cell: Cell, text: Step, *, flag: bool, level: bool = False) -> tuple[Expression, Step]:
        """Whether the cell is a number, and that number or else 0. A `level` such as 007 is a name, and no number."""
        plain = self.step(f"plain {name}", numerals.PLAIN.of(text))
        shape: Expression = call("marked", numerals.NINES.of(plain))
        for swaps in numerals.SHAPE:
            shape = swaps.of(self.step(f"shape {name}", shape))
        shapes = numerals.shapes("." if level else self.model.layout.decimal)
        mark: Expression = Lookup(self.step(f"shape {name}", shape), shapes, numerals.NO_NUMBER)
        if level:
            mark = call("padded", plain).then(numerals.NO_NUMBER, mark)
        mark = self.step(f"mark {name}", mark)
        if numerals.EITHER in shapes.values():
            settled = call("stored", cell).then(numerals.POINT, numerals.COMMA)
            mark = self.step(f"mark {name}", mark.equals(numerals.EITHER).then(settled, mark))
        numeral = mark.equals(numerals.COMMA).then(numerals.WITH_COMMA.of(plain), numerals.WITH_POINT.of(plain))
        numeric = call("is_number", cell, mark)
        return numeric, self.step(
            f"number {name}", numeric.then(call("flag" if flag else "number", cell, numeral), 0.0)
        )

    def _coded(self, name: str, value: Step, states: Mapping[float, float], otherwise: Operand) -> Operand:
        """The state of the code that the value equals, if there is one. Each is shifted, so that a sum finds it."""
        if not states:
            return otherwise
        found = self.total(f"coded {name}", [value.equals(code).then(3 + each, 0.0) for code, each in states.items()])
        return (found > 0).then(found - 3.0, otherwise)

    def refused(self, times: Sequence[float], *, impute: bool) -> Step:
        """Above 0 for a row that gets no prediction."""
        fillable = self.model.study.fillable if impute else ()
        spared = {*fillable, entry := self.model.study.outcome.entry}
        faults = [(state < (MISSING if name in spared else 0)).then(1.0, 0.0) for name, state in self.states.items()]
        if entry:
            faults.append((self.values[entry] > max(times)).then(1.0, 0.0))
        if fillable:
            given = self.total("values given", [(self.states[name] < 0).then(0.0, 1.0) for name in fillable])
            faults.append((given < fewest_values(self.model.study)).then(1.0, 0.0))
        return self.total("reasons to refuse", faults)

    def eta(self, predictor: Predictor) -> Step:
        study = self.model.study
        parts: dict[tuple[str, ...], list[Operand]] = {}
        for each in linear_of(study):
            if slope := predictor.coefficients[each.name]:
                part = (self._term(each, predictor.bounds(each)) - predictor.centres[each.name]) * slope
                parts.setdefault(tuple(column for column, _ in each.parts), []).append(part)
        for name, curve in predictor.curves.items():
            parts.setdefault((name,), []).extend(self._pieces(name, curve))
        addends: list[Operand] = []
        for columns, each_part in parts.items():
            effect: Expression = self.total(f"effect {' '.join(columns)}", each_part)
            for name in columns if study.impute else ():
                effect = (self.states[name] < 0).then(0.0, effect)
            addends.append(effect)
        for key, columns in gaps_of(study).items():
            gap: Operand = predictor.gaps[key]
            for name in columns:
                gap = (self.states[name] < 0).then(gap, 0.0)
            addends.append(gap)
        addends += [self.modelled[study.outcome.exposure]] if study.outcome.exposure else []
        return self.total("linear predictor", [*addends, predictor.intercept])

    def predictions(self, times: Sequence[float], kind: Kind) -> list[Operand]:
        outcome, predictor = self.model.study.outcome, self.model.record.predictor
        eta, *others = map(self.eta, predictor.hazards.values())
        if times:
            return risks(self, predictor.baselines, [eta, *others], self.values.get(outcome.entry or ""), times)
        if outcome.binary:
            return [call("/", 1.0, bounded_exp(self.step("log odds against", eta * -1.0)) + 1.0)]
        if outcome.transform:
            logged = self.step("log of the mean", eta + math.log(predictor.smearing)) if kind == "mean" else eta
            return [(logged > LARGEST_EXPONENT).then(call("nothing"), bounded_exp(logged))]
        if outcome.quadratic:
            return [eta]
        return [bounded_exp(eta, float(outcome.link(outcome.inverse_link(np.array(LARGEST_EXPONENT)))))]

    def doubt(self, refused: Step) -> tuple[Step, list[str]]:
        """The last reason to trust a prediction less, if there is any."""
        scope = self.model.record.scope
        tests = [
            (beyond_range(n), [self.values[n] < low, self.values[n] > high]) for n, (low, high) in scope.ranges.items()
        ]
        tests += [(unseen_level(n), [*map(self.values[n].equals, levels)]) for n, levels in scope.unseen.items()]
        if entry := self.model.study.outcome.entry:
            tests.append((BEFORE_FOLLOW_UP, [self.values[entry] < self.model.record.predictor.baselines[0].begins]))
        places: list[Operand] = [0.0]
        for at, (_, failures) in enumerate(tests, 1):
            places.append((self.total("tests failed", [each.then(1.0, 0.0) for each in failures]) > 0).then(at, 0.0))
        while len(places) > 1:  # in pairs, since PostgreSQL takes minutes to plan a chain of hundreds of steps
            pairs = zip(places[::2], [*places[1::2], 0.0], strict=False)
            places = [self.step("doubt so far", call("max", *pair)) for pair in pairs]
        return self.step("doubt", (refused > 0).then(0.0, places[0])), ["", *(warning for warning, _ in tests)]

    def _term(self, coefficient: Coefficient, bounds: Sequence[float]) -> Expression:
        factors: list[Expression] = [
            self.modelled[column] if level is None else self.values[column].equals(level).then(1.0, 0.0)
            for column, level in coefficient.parts
        ]
        logged = self.model.study.variables[coefficient.parts[0][0]].log
        for operation, bound in zip(("max", "min"), bounds, strict=False):
            if math.isfinite(bound):
                factors[0] = call(operation, factors[0], math.log(bound) if logged else bound)
        return factors[0] * factors[1] if len(factors) > 1 else factors[0]

    def _pieces(self, name: str, curve: Curve) -> list[Operand]:
        """What the curve gains over each interval, as a polynomial in the share passed, and its first value."""
        shares, pieces = np.linspace(0, 1, curve.degree + 1), list[Operand]()
        for start, end in pairwise(curve.knots):
            passed = call("min", call("max", self.modelled[name], start), end) - start
            share = self.step(f"share {name}", call("/", passed, end - start))
            shifted = replace(curve.spline, knots=curve.spline.knots - start)  # so that a column near 1e9 loses nothing
            powers = np.linalg.solve(np.vander(shares), shifted(shares * (end - start))).tolist()
            gain = share * powers[0]
            for power in powers[1:-1]:
                gain = (gain + power) * share
            pieces.append(gain)
        return [*pieces, curve.coefficients[0]]


def _notes(
    model: FittedModel, spellings: dict[str, Spellings], times: Sequence[float], kind: Kind, *, impute: bool
) -> list[str]:
    study = model.study
    made = "".join([f" at {plain(model.site)}" if model.site else "", f" on {model.date}" if model.date else ""])
    detail = (
        f": {', '.join(f'{time:.15g}' for time in times)}"
        if times
        else f" (the {kind})" * bool(study.outcome.transform)
    )
    gaps = f"fewer than {fewest_values(study)} of its values" if impute else "a missing value"
    return [
        model.notice,
        f"The model {plain(study.name)}, fitted{made} with transsmap {plain(model.version)}, predicts "
        f"{study.outcome.predicted}{detail}.",
        f"A row gets no prediction if it has {gaps}, an unknown level, text in place of a number, or a number outside "
        "the study's range. Trust a prediction less outside the training range. The columns are:",
        *(f"- {plain(each.column)}: {_described(model, name, each)}" for name, each in spellings.items()),
        *map(plain, model.layout.expects(study)),
    ]


def _described(model: FittedModel, name: str, spellings: Spellings) -> str:
    variable, scope = model.study.inputs[name], model.record.scope
    if name == model.study.outcome.entry:
        return "optional, the time from which the risk runs. Empty means time zero; past the last time, no prediction"
    if variable.levels:
        unseen = scope.unseen.get(name, ())
        codes = {at: code for at in range(len(variable.levels)) if (code := spellings.level(at)) is not None}
        return "one of " + ", ".join(
            plain(code) + " (never seen in training)" * (at in unseen) for at, code in codes.items()
        )
    unit = f" in {plain(variable.unit)}" if variable.unit else ""
    return f"a number{unit}" + (
        ", trained on {:.6g} to {:.6g}".format(*scope.ranges[name]) if name in scope.ranges else ""
    )
