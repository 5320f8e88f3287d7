"""The one description that every runnable export is written from: steps from a row's cells to its prediction."""

import math
from collections.abc import Iterator

import numpy as np

from transsmap_coordinator.exports.columns import MISSING, Column
from transsmap_coordinator.exports.expressions import LARGEST_EXPONENT, Expression, Operand, Steps, call
from transsmap_coordinator.exports.risks import risks
from transsmap_coordinator.model.baseline import BEFORE_FOLLOW_UP
from transsmap_coordinator.model.fitted import At, FittedModel, Kind, fewest_values
from transsmap_coordinator.model.prediction import suffixes
from transsmap_coordinator.model.predictor import Curve, Predictor, gaps_of
from transsmap_coordinator.model.scope import beyond_range, unseen_level
from transsmap_shared.rounding import roughly
from transsmap_shared.study import Coefficient
from transsmap_shared.wording import plain

TOLERANCE = 1e-8

_WHOLE = 4  # test patients who lack no value


class Formula:
    """A model's prediction, as steps that any language can take.

    Attributes
    ----------
    columns, optional
        The site's names for the columns that it reads, and for those that a table may lack altogether.
    steps, outputs
        What to work out, and then each prediction by its name.
    doubt, warnings
        The first is a place in the second, which lists the reasons to trust a prediction less after an empty one.
    notes
        What a reader should know first, as paragraphs of printable text.
    patients, answers
        Made-up rows and the model's own predictions for them, by which a user can test an export where it runs.
    """

    def __init__(self, model: FittedModel, *, at: At = None, kind: Kind = "median", impute: bool = False) -> None:
        self._model, self._study, self._times = model, model.study, model.times(at)
        self._kind, self._impute, self.steps = kind, impute or model.study.impute, Steps()
        self._inputs = {name: Column(model, name, self.steps) for name in model.study.inputs}
        self.columns = [each.header for each in self._inputs.values()]
        self.optional = [each.header for name, each in self._inputs.items() if name not in model.study.predictors]
        refused = self.steps.total("reasons to refuse", [fault.then() for fault in self._faults()]) > 0
        predictions = zip(suffixes(self._times), self._predictions(), strict=True)
        self.outputs = {f"prediction{suffix}": refused.then(None, value) for suffix, value in predictions}
        self.doubt, self.warnings = self._doubt(refused)
        self.patients, self.answers = self._examples()
        self.notes = self._notes()

    def _faults(self) -> Iterator[Expression]:
        """Each reason why a row gets no prediction."""
        fillable, entry = self._study.fillable if self._impute else (), self._study.outcome.entry
        for name, column in self._inputs.items():
            yield column.state < (MISSING if name in fillable or name == entry else 0)
        if entry:
            yield self._inputs[entry].value > max(self._times)
        if fillable:
            given = self.steps.total("values given", [(self._inputs[n].state < 0).then(0.0, 1.0) for n in fillable])
            yield given < fewest_values(self._study)

    def _predictions(self) -> list[Operand]:
        outcome, predictor = self._study.outcome, self._model.record.predictor
        eta, *_ = etas = [self._eta(each) for each in predictor.hazards.values()]
        if self._times:
            entry = self._inputs[outcome.entry].value if outcome.entry else None
            return risks(self.steps, predictor, etas, entry, self._times)
        if outcome.binary:
            return [call("/", 1.0, self.steps.add("log odds against", eta * -1.0).exp() + 1.0)]
        if outcome.transform:
            eta = self.steps.add("log of the mean", eta + math.log(predictor.smearing)) if self._kind == "mean" else eta
            return [(eta > LARGEST_EXPONENT).then(None, eta.exp())]
        if outcome.quadratic:
            return [eta]
        return [eta.exp(float(outcome.link(outcome.inverse_link(np.array(LARGEST_EXPONENT)))))]

    def _eta(self, predictor: Predictor) -> Expression:
        study, inputs = self._study, self._inputs
        parts: dict[tuple[str, ...], list[Operand]] = {}
        for each in predictor.terms(study):
            if slope := predictor.coefficients[each.name]:
                part = (self._term(each) - predictor.centres[each.name]) * slope
                parts.setdefault(tuple(column for column, _ in each.parts), []).append(part)
        for name, curve in predictor.curves.items():
            parts.setdefault((name,), []).extend(self._pieces(name, curve))
        addends: list[Operand] = []
        for columns, each_part in parts.items():
            effect = self.steps.total(f"effect {' '.join(columns)}", each_part)
            for name in columns if study.impute else ():
                effect = (inputs[name].state < 0).then(0.0, effect)
            addends.append(effect)
        for key, columns in gaps_of(study).items():
            gap: Operand = predictor.gaps[key]
            for name in columns:
                gap = (inputs[name].state < 0).then(gap)
            addends.append(gap)
        addends += [inputs[study.outcome.exposure].modelled] if study.outcome.exposure else []
        return self.steps.total("linear predictor", [*addends, predictor.intercept])

    def _term(self, coefficient: Coefficient) -> Expression:
        first, *second = (
            self._inputs[name].modelled if level is None else self._inputs[name].value.equals(level).then()
            for name, level in coefficient.parts
        )
        bounds = list(coefficient.stretch or ())
        if self._study.variables[coefficient.parts[0][0]].log:
            bounds = [math.log(bound) if bound > 0 else -math.inf for bound in bounds]
        return first * second[0] if second else first.clipped(*bounds)

    def _pieces(self, name: str, curve: Curve) -> Iterator[Operand]:
        """What the curve gains over each interval, as a polynomial in the share passed, and its first value."""
        for start, end, powers in curve.pieces(curve.knots[0], curve.knots[-1]):
            share = self.steps.add(f"share {name}", self._inputs[name].modelled.share_of(start, end))
            gain = share * powers[-1]
            for power in reversed(powers[1:-1]):
                gain = (gain + power) * share
            yield gain
        yield curve.coefficients[0]

    def _doubt(self, refused: Expression) -> tuple[Expression, list[str]]:
        """The last reason to trust a prediction less, if there is any."""
        record, values = self._model.record, {name: each.value for name, each in self._inputs.items()}
        tests = {beyond_range(n): [values[n] < low, values[n] > high] for n, (low, high) in record.ranges.items()}
        tests |= {unseen_level(n): [*map(values[n].equals, levels)] for n, levels in record.scope.unseen.items()}
        if entry := self._study.outcome.entry:
            tests[BEFORE_FOLLOW_UP] = [values[entry] < record.predictor.baselines[0].begins]
        places: list[Operand] = [0.0]
        for at, failures in enumerate(tests.values(), 1):
            places.append((self.steps.total("tests failed", [each.then() for each in failures]) > 0).then(at))
        while len(places) > 1:  # in pairs, since PostgreSQL takes minutes to plan a chain of hundreds of steps
            pairs = zip(places[::2], [*places[1::2], 0.0], strict=False)
            places = [self.steps.add("doubt so far", call("max", *pair)) for pair in pairs]
        return self.steps.add("doubt", refused.then(0.0, places[0])), ["", *tests]

    def _examples(self) -> tuple[list[list[str | float | None]], list[list[float | None]]]:
        """A few patients spread over the training range, then one who lacks a value and one who lacks all."""
        table, last = {}, max(self._times, default=0.0)
        for place, (name, column) in enumerate(self._inputs.items()):
            cells = [column.made_up((row + place) % _WHOLE) for row in range(_WHOLE + 1)]
            if name == self._study.outcome.entry:
                cells = [None, *(roughly(share * last, last / 50) for share in (0, 0.5, 0.9, 0.2))]
            table[column.header] = [*cells[:-1], None if place == len(self._study.predictors) - 1 else cells[-1], None]
        found = self._model.predict_details(table, kind=self._kind, impute=self._impute, at=self._times or None).values
        answers = [[None if math.isnan(each) else each for each in row] for row in found.reshape(_WHOLE + 2, -1)]
        return [list(row) for row in zip(*table.values(), strict=True)], answers

    def _notes(self) -> list[str]:
        model, study = self._model, self._study
        place, date = f" at {plain(model.site)}" if model.site else "", f" on {model.date}" if model.date else ""
        times = ", ".join(f"{time:.15g}" for time in self._times)
        detail = f": {times}" if times else f" (the {self._kind})" * bool(study.outcome.transform)
        gaps = f"fewer than {fewest_values(study)} of its values" if self._impute else "a missing value"
        return [
            model.notice,
            f"The model {plain(study.name)}, fitted{place}{date} with transsmap {plain(model.version)}, predicts "
            f"{study.outcome.predicted}{detail}.",
            f"A row gets no prediction if it has {gaps}, an unknown level, text in place of a number, or a number "
            "outside the study's range. Trust a prediction less outside the training range. The columns are:",
            *(f"- {plain(each.header)}: {each.description}" for each in self._inputs.values()),
            *map(plain, model.layout.expects(study)),
        ]
