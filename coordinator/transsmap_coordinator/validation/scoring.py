"""A model's performance on new rows with known outcomes, beside what its cross-validation expected."""

from math import hypot, inf, log, sqrt

import numpy as np

from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.metrics import Timed
from transsmap_coordinator.evidence.scores import calibration, survival_curves
from transsmap_coordinator.evidence.uncertainty import LEVEL, Estimate, Figure, Reading
from transsmap_coordinator.evidence.verdict import gain_of
from transsmap_coordinator.model.fitted import FittedModel, check_level
from transsmap_coordinator.validation.decisions import classification, decision_curve, in_full_cells
from transsmap_coordinator.validation.recalibration import calibration_intercept, calibration_slope, hazard_drift
from transsmap_coordinator.validation.results import TRAINING_ROWS, Performance, Validation, Word
from transsmap_coordinator.validation.rows import NewRows
from transsmap_shared.data.dataset import SAMPLE_ROWS
from transsmap_shared.errors import ConfigError, TableError, warn
from transsmap_shared.rounding import round_step
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike
from transsmap_shared.thresholds import FEW_PEOPLE
from transsmap_shared.wording import duration, number

__all__ = ["Validation", "validate"]

_TOLERABLE_RATIO = 1.25
"""Of the error to the expected one, and of the observed odds, rate or hazard to the predicted one."""
_TOLERABLE_SLOPE = 1.5
_WIDEST_SPREAD = 3.0  # of one person's loss, as a multiple of the mean; normal errors have √2
_TINY = 1e-100


def validate(
    model: FittedModel,
    table: TableLike,
    *,
    by: str | None = None,
    threshold: float | None = None,
    at: float | None = None,
    level: float = LEVEL,
    public: bool = False,
) -> Validation:
    """Score `model` on rows that it was not fitted on. See `Model.validate`.

    With `public`, the decision curve keeps only the points that may be published.
    """
    _check_threshold(model.study, threshold)
    check_level(level)
    rows = NewRows.read(model, table, by, at := _horizon(model, at))
    # The weights come to 1 if someone is followed at the horizon, or all before it have had some event.
    if isinstance(rows.ours, Timed) and not np.isclose(np.add(*rows.ours.known).mean(), 1):
        raise TableError(
            f"No new row is followed at {at:g}. Give an earlier time, or one after they enter, with 'at' (--at)."
        )
    if rows.are_training:
        warn(TRAINING_ROWS)
    ours, evidence, scores = rows.ours, model.evidence, model.evidence.with_sources
    whole, curve = _performance(rows, threshold, level), decision_curve(ours, rows.alone)
    expected = (scores.concordance and 1 - scores.concordance) if isinstance(ours, Timed) else scores.loss
    ratio = None if expected is None else _ratio(ours.error, expected, model.record.people).positive(level)
    miscalibration, beyond_doubt = _miscalibration(whole, rows)
    same_time = evidence.survival is None or evidence.survival.horizon == ours.horizon
    return Validation(
        **dict(whole),
        word=_word(whole, ratio, miscalibration, beyond_doubt, unsure=bool(evidence.verdict.lacking)),
        miscalibration=miscalibration,
        expected_error=expected,
        ratio=ratio,
        expected_auc=scores.auc,
        expected_concordance=scores.concordance,
        expected_brier=scores.brier if same_time else None,
        incomplete=rows.incomplete,
        filled=rows.more["filled"].sum(),
        outside=rows.more["outside"].sum(),
        training_rows=rows.are_training,
        by=by,
        groups={name: _performance(group, threshold, level) for name, group in (rows.groups(by) if by else ())},
        calibration=calibration(ours, level),
        survival=survival_curves(ours) if isinstance(ours, Timed) else (),
        decision_curve=in_full_cells(curve, [ours, *filter(None, [rows.alone])]) if public else curve,
    )


def _performance(rows: NewRows, threshold: float | None, level: float) -> Performance:
    ours, more, outcome = rows.ours, rows.more, rows.ours.outcome
    events, people = None if ours.event is None else ours.count(ours.event), ours.count()
    observed, predicted = ours.observed, ours.expected
    if outcome.transform:
        observed, predicted = (Figure.mean(each, ours.person) for each in (np.exp(ours.y), more["mean"].to_numpy()))
    slope, intercept = calibration_slope(ours, more["offset"].to_numpy()), calibration_intercept(ours)
    timed = ours if isinstance(ours, Timed) else None
    when = f" by {duration(timed.horizon, outcome.unit)}" if timed else ""
    early = timed and timed.events_by(timed.horizon) < FEW_PEOPLE
    return Performance(
        rows=len(more),
        people=people,
        events=events,
        counts=Counts(rows=len(more), people=None if ours.person is None else people, events=events),
        lacking=ours.lacking or (f"events{when}" if early else ""),
        metric="share of pairs ranked wrongly" if timed else outcome.metric,
        error=ours.error.share(level) if timed else ours.error.positive(level),
        gain=rows.alone and gain_of(ours, rows.alone, level),
        observed_mean=observed.value,
        predicted_mean=predicted.value,
        bias=(predicted - observed).estimate(level),
        calibration_slope=slope and slope.estimate(level),
        calibration_intercept=intercept and intercept.estimate(level),
        coverage=Figure.mean(more["inside"].to_numpy() * 1.0, ours.person).share(level) if "inside" in more else None,
        auc=ours.auc and ours.auc.share(level),
        concordance=ours.concordance and ours.concordance.share(level),
        brier=ours.brier and ours.brier.positive(level),
        hazard_drift=hazard_drift(timed, slope.value).estimate(level) if slope and timed else None,
        at=ours.horizon,
        basis=outcome.caveat,
        when=when,
        level=level,
        threshold=threshold,
        **({} if threshold is None else classification(ours, threshold, level)),
    )


def _ratio(found: Reading, expected: float, fitted_people: int) -> Reading:
    """The expected error is a mean over people too, who are taken to vary as the new ones do.

    That is bounded, or a few wild new rows would cast doubt on the expected error and so excuse themselves.
    """
    error, expected = max(found.value, _TINY), max(expected, _TINY)
    spread = min(found.error * sqrt(found.people), _WIDEST_SPREAD * error)
    both = hypot(found.error, spread / sqrt(min(fitted_people, SAMPLE_ROWS)))
    return Reading(error / expected, both / expected, found.people)


def _miscalibration(found: Performance, rows: NewRows) -> tuple[str, bool]:
    """A sentence where the level or the spread of the predictions is off, by more than is tolerable and than chance
    explains; and whether the whole interval is beyond what is tolerable."""
    shift = log(_TOLERABLE_RATIO) * (sqrt(found.error.value) if rows.ours.outcome.quadratic else 1.0)
    mean = f"a mean of {number(found.predicted_mean)} is predicted{found.when}, and {number(found.observed_mean)} seen"
    checks = [
        (found.calibration_intercept, 0, -inf, -shift, f"too high: {mean}"),
        (found.calibration_intercept, 0, shift, inf, f"too low: {mean}"),
        (found.calibration_slope, 1, -inf, 1 / _TOLERABLE_SLOPE, "too extreme: the calibration slope is well under 1"),
        (found.calibration_slope, 1, _TOLERABLE_SLOPE, inf, "too alike: the calibration slope is well over 1"),
    ]
    faults = [
        (f"The predictions are {words}.", low < figure.low and figure.high < high)
        for figure, ideal, low, high, words in checks
        if figure and low < figure.value < high and not figure.holds(ideal)
    ]
    return max(faults, key=lambda fault: fault[1], default=("", False))


def _word(found: Performance, ratio: Estimate | None, miscalibration: str, beyond_doubt: bool, *, unsure: bool) -> Word:
    """By the first rule that applies. `unsure` says that the expected error rests on a few events."""
    rules: list[tuple[object, Word]] = [
        (found.doubt, "unclear"),
        (beyond_doubt, "worse than expected"),
        (ratio and unsure, "unclear"),
        (ratio and ratio.low > 1, "worse than expected"),
        (miscalibration or (ratio and ratio.value >= _TOLERABLE_RATIO), "unclear"),
        (ratio and ratio.high < 1, "better than expected"),
    ]
    return next((word for applies, word in rules if applies), "as expected")


def _check_threshold(study: Study, threshold: float | None) -> None:
    if threshold is not None and not study.outcome.risk:
        raise ConfigError(f"'threshold' is for a predicted risk, but this model predicts {study.outcome.predicted}.")
    if threshold is not None and not 0 < threshold < 1:
        raise ConfigError(f"'threshold' is a risk between 0 and 1, such as 0.2 for 20%, and {threshold} is not.")


def _horizon(model: FittedModel, at: float | None) -> float | None:
    """By default, the report's. A model without one takes the middle one of the study's times."""
    if at is None and model.follow_up is not None:
        figures = model.study.outcome.times or [round_step(model.follow_up / 2)]
        at = model.evidence.survival.horizon if model.evidence.survival else figures[len(figures) // 2]
        return min(at, model.follow_up)
    if len(times := model.times(at)) > 1:
        raise ConfigError("A validation is for one time. Give one as 'at' (--at), and run it again for another.")
    return times[0] if times else None
