"""A model's error on new rows with known outcomes, beside what its cross-validation expected."""

from collections.abc import Callable
from functools import partial
from math import hypot, sqrt
from typing import TYPE_CHECKING, Literal

import numpy as np

from transsmap_coordinator.metrics import area_under_curve, standard_error
from transsmap_coordinator.uncertainty import Estimate
from transsmap_coordinator.wording import aligned, counted, number, paragraph
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.dataset import SAMPLE_ROWS, Dataset, load_dataset
from transsmap_shared.design import linear_matrix, modelled
from transsmap_shared.errors import TableError, warn
from transsmap_shared.families import FAMILIES
from transsmap_shared.rows import Rows
from transsmap_shared.settings import Settings
from transsmap_shared.table import Batch, TableLike, as_table

if TYPE_CHECKING:
    from transsmap_coordinator.model import Model

LEVEL = 0.9
"""Of the prediction intervals whose coverage is checked."""

_FEWEST_TO_JUDGE = 20
_TOLERABLE_RATIO = 1.25
_WIDEST_SPREAD = 3.0  # of one person's loss, as a multiple of the mean; normal errors have √2
_LARGEST = 1e100  # squares of larger values overflow

Word = Literal["as expected", "worse than expected", "better than expected", "unclear"]


class Validation(Settings):
    """Every interval is a 90% interval, by person where the study has an `id`."""

    word: Word
    metric: str
    error: Estimate
    expected_error: float
    ratio: Estimate
    """Of the error to the expected one, allowing for chance in both."""
    observed_mean: float
    predicted_mean: float
    bias: Estimate
    """Predicted minus observed, on the outcome's own scale: calibration in the large."""
    coverage: Estimate | None
    """The share of outcomes inside their 90% prediction interval. None for a yes/no outcome."""
    auc: Estimate | None
    expected_auc: float | None
    brier: Estimate | None
    expected_brier: float | None
    rows: int
    people: int
    incomplete: int
    """Rows left out for a missing value."""
    outside: int
    """Rows beyond the training range. They are scored like the rest."""

    def __str__(self) -> str:
        people = f" of {counted(self.people, 'person', 'people')}" if self.people < self.rows else ""
        sentence = (
            f"On {counted(self.rows, 'row')}{people}, the {self.metric} is {number(self.ratio.value)} times what "
            f"cross-validation expected (90% interval {number(self.ratio.low)} to {number(self.ratio.high)})"
        )
        lines = [
            ["", "New rows", "90% interval", "Expected"],
            *_line(self.metric.capitalize(), self.error, self.expected_error),
            *_line("AUC", self.auc, self.expected_auc),
            *_line("Brier score", self.brier, self.expected_brier),
            *_line(f"Inside their {LEVEL:.0%} interval", self.coverage, LEVEL, "{:.1%}".format),
            ["Mean observed", number(self.observed_mean), "", ""],
            ["Mean predicted", number(self.predicted_mean), "", ""],
            *_line("Predicted minus observed", self.bias, 0.0),
        ]
        return "\n".join([paragraph(f"{self.word.capitalize()}. {sentence}."), "", aligned(lines, 3), *self._notes()])

    def _notes(self) -> list[str]:
        notes = []
        if self.people < _FEWEST_TO_JUDGE:
            notes.append(f"Fewer than {_FEWEST_TO_JUDGE} people are too few to judge by.")
        elif not self.bias.low <= 0 <= self.bias.high:
            notes.append(f"The predictions run {'high' if self.bias.value > 0 else 'low'} on these rows.")
        if self.brier and not self.auc:
            notes.append("An AUC needs rows with the event and rows without it.")
        if self.incomplete:
            notes.append(f"Left out for a missing value: {counted(self.incomplete, 'more row')}.")
        if self.outside:
            notes.append(f"Scored, though outside the training range: {counted(self.outside, 'row')}.")
        return ["", *notes] if notes else []


def validate(model: "Model", table: TableLike) -> Validation:
    """Score `model` on rows that it was not fitted on. Of each row, only its few scores stay in memory."""
    source, expected = as_table(table, model.layout), model.evidence.with_sources
    data = load_dataset(model.study, source)
    if data.people < 2:
        cause = f" {data.shortfall}." if data.incomplete else ""
        what = f"people by {model.study.id!r}" if model.study.id else "usable rows"
        raise TableError(f"A validation needs at least 2 {what}, and {source.name} has {data.people}.{cause}")
    if _is_training(model, data):
        warn("These look like the rows that the model was fitted on, so the error is understated. Use new rows.")
    parts = data.map(partial(_score, model, source.name))
    loss, observed, predicted = np.concatenate([scores for scores, _, _ in parts], axis=1)
    person = np.arange(data.n) if data.person is None else data.person

    def mean_of(values: Floats | Flags) -> tuple[float, float, int]:
        return float(values.mean()), standard_error(np.asarray(values, float), person), data.people

    binary = model.study.outcome.family == "binomial"
    error = mean_of(loss)
    ratio = _ratio(model, *error)
    return Validation(
        word=_word(ratio, data.people),
        metric=model.evidence.verdict.metric,
        error=Estimate.positive(*error),
        expected_error=expected.loss,
        ratio=ratio,
        observed_mean=observed.mean(),
        predicted_mean=predicted.mean(),
        bias=Estimate.of(*mean_of(predicted - observed)),
        coverage=None if binary else Estimate.share(*mean_of(np.concatenate([inside for _, inside, _ in parts]))),
        auc=_auc(observed, predicted, person) if binary else None,
        expected_auc=expected.auc,
        brier=Estimate.positive(*mean_of((predicted - observed) ** 2)) if binary else None,
        expected_brier=expected.brier,
        rows=data.n,
        people=data.people,
        incomplete=data.incomplete,
        outside=sum(outside for _, _, outside in parts),
    )


def _score(model: "Model", origin: str, rows: Rows) -> tuple[Floats, Flags, int]:
    """Each row's loss, outcome and predicted mean; whether its interval holds it; and the count outside."""
    study, family = model.study, FAMILIES[model.study.outcome.family]
    found = model.predict_batch(Batch(rows, {}), kind="mean", level=LEVEL if model.evidence.intervals else None)
    observed = rows.values[study.outcome.column]
    with np.errstate(over="ignore", invalid="ignore"):
        loss = family.deviance(modelled(study, rows, study.outcome.column), model.record.predictor.eta(study, rows))
    scores = np.array([loss, observed, found.values])
    if not (sound := (np.abs(scores) < _LARGEST).all(axis=0)).all():
        raise TableError(
            f"{origin}, row {rows.lines[sound.argmin()]}: a value is so extreme that the error overflows. "
            "Fix the cell, or remove the row."
        )
    inside = np.zeros(0, bool)
    if found.lower is not None and found.upper is not None:
        inside = (found.lower <= observed) & (observed <= found.upper)
    return scores, inside, int(found.outside.sum())


def _ratio(model: "Model", loss: float, error: float, people: int) -> Estimate:
    """The expected error is a mean over people too, who are taken to vary as the new ones do.

    That is capped, or a few wild new rows would cast doubt on the expected error and so excuse themselves.
    """
    expected = max(model.evidence.with_sources.loss, 1 / _LARGEST)
    spread = min(error * sqrt(people), _WIDEST_SPREAD * loss)
    both = hypot(error, spread / sqrt(min(model.record.people, SAMPLE_ROWS)))
    return Estimate.positive(loss / expected, both / expected, people)


def _word(ratio: Estimate, people: int) -> Word:
    if people < _FEWEST_TO_JUDGE:
        return "unclear"
    if ratio.low <= 1 <= ratio.high:
        return "as expected" if ratio.value < _TOLERABLE_RATIO else "unclear"
    return "worse than expected" if ratio.value > 1 else "better than expected"


def _auc(y: Floats, probability: Floats, person: Ints) -> Estimate | None:
    """With DeLong's standard error: a row's influence is how well it ranks against the other class."""
    if (auc := area_under_curve(y, probability)) is None:
        return None
    influence, event = np.empty(len(y)), y > 0
    for own, sign in [(event, 1), (~event, -1)]:
        ours, others = sign * probability[own], np.sort(sign * probability[~own])
        beaten = (np.searchsorted(others, ours) + np.searchsorted(others, ours, "right")) / 2 / len(others)
        influence[own] = (beaten - auc) / own.mean()
    fewest = min(len(np.unique(person[event])), len(np.unique(person[~event])))
    return Estimate.share(auc, standard_error(influence, person), max(fewest, 2))


def _is_training(model: "Model", data: Dataset) -> bool:
    """As many rows, with the same mean in every linear column."""
    if data.n != model.rows:
        return False
    study, centres = model.study, model.record.predictor.centres
    means = sum(data.map(lambda rows: linear_matrix(study, rows).sum(axis=0))) / data.n
    return bool(np.allclose(means, [centres[term.name] for term in study.terms], rtol=1e-10, atol=1e-13))


def _line(
    name: str, found: Estimate | None, expected: float | None, write: Callable[[float], str] = number
) -> list[list[str]]:
    if found is None:
        return []
    span = f"{write(found.low)} to {write(found.high)}"
    return [[name, write(found.value), span, "" if expected is None else write(expected)]]
