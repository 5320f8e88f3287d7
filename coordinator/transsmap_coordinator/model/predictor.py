"""A fitted model as a formula, written as differences from a typical patient."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import factorial
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.interpolate import BSpline

from transsmap_coordinator.evidence.incidence import incidence
from transsmap_coordinator.model.baseline import Baseline
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.design import linear_columns, modelled, offset_of
from transsmap_shared.regression.splines import Spline
from transsmap_shared.rounding import round_above, round_below, round_step
from transsmap_shared.settings import Settings
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.study.outcomes import COMPETING
from transsmap_shared.study.outcomes.risk_sets import FROM_THE_START
from transsmap_shared.table.rows import Rows

LARGEST_ETA = 300.0
_DEVIATIONS, _BEYOND = 3.0, 0.5


class Curve(Settings):
    """A B-spline in a column on its modelled scale, held flat beyond the knots."""

    knots: tuple[float, ...]
    degree: int
    coefficients: tuple[float, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        fits = self.degree > 0 and len(self.coefficients) == len(self.knots) + self.degree - 1
        if not (fits and len(self.knots) > 1 and (np.diff(self.knots) > 0).all()):
            raise ValueError("these are not a spline's knots and coefficients.")
        return self

    @classmethod
    def zero_at(cls, z: Floats, spline: Spline) -> Self:
        """B-splines sum to 1, so taking a number from every coefficient takes it from the curve."""
        coefficients = spline.mixing - spline(z)
        return cls(knots=spline.knots.tolist(), degree=spline.degree, coefficients=coefficients.tolist())

    @cached_property
    def spline(self) -> Spline:
        return Spline(np.array(self.knots), self.degree, np.array(self.coefficients), np.zeros(0))

    def pieces(self, low: float, high: float) -> Iterator[tuple[float, float, list[float]]]:
        """Each interval from `low` to `high`, and the curve there by rising powers of the share of it passed."""
        for start, end in pairwise([low, *(knot for knot in self.knots if low < knot < high), high]):
            knots = (np.pad(self.knots, self.degree, "edge") - start) / (end - start)
            spline = BSpline(knots, self.coefficients, self.degree)
            yield start, end, [float(spline(0.0, power)) / factorial(power) for power in range(self.degree + 1)]


class Predictor(Settings):
    """η = intercept + Σ coefficient × (term − centre) + Σ curve(column) + Σ gap + log exposure."""

    typical: dict[str, float]
    """The typical patient: a number in its own units, or a level's index."""
    intercept: float
    """That patient's η. There, each term is at its centre and each curve is 0."""
    coefficients: dict[str, float]
    centres: dict[str, float]
    curves: dict[str, Curve]
    gaps: dict[str, float] = Field(default_factory=dict)
    """With `impute`, what lacking a column adds in place of its terms and curve, and under "a:b", lacking both."""
    smearing: float = 1.0
    """For a log outcome, Duan's ratio of the mean to the median."""
    baseline: Baseline | None = None
    limits: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """For each shared curve, the values of its column beyond which it stays level. See `curve_limits`."""
    competing: "Predictor | None" = None
    """With competing causes, the model of their hazard. All the other fields are then the event's."""

    @property
    def hazards(self) -> dict[str, "Predictor"]:
        """The predictor for each of `Study.hazards`."""
        return {"": self} | ({COMPETING: self.competing} if self.competing else {})

    @property
    def baselines(self) -> list[Baseline]:
        return [each.baseline for each in self.hazards.values() if each.baseline]

    def terms(self, study: Study) -> Iterator[Coefficient]:
        """The shared and local coefficients, with the outer stretches of a shared curve ending at its `limits`."""
        for term in linear_of(study):
            if term.stretch and (limits := self.limits.get(term.parts[0][0])):
                term = replace(term, stretch=(max(term.stretch[0], limits[0]), min(term.stretch[1], limits[1])))
            yield term

    @property
    def all_coefficients(self) -> dict[str, float]:
        """Those of each of the `hazards`, under the names that a release gives them."""
        return {p + name: value for p, each in self.hazards.items() for name, value in each.coefficients.items()}

    def check_against(self, study: Study) -> None:
        names = {each.name for each in linear_of(study)}
        columns = self.curves.keys() <= self.typical.keys() == set(study.fillable)
        outcome = bool(self.baseline) != study.outcome.has_intercept and self.gaps.keys() == gaps_of(study).keys()
        if not (columns and outcome and names == self.coefficients.keys() == self.centres.keys()):
            raise ValueError("The coefficients are not the study's.")
        if self.hazards.keys() != study.hazards.keys() or not self.limits.keys() <= set(study.curves):
            raise ValueError("The hazards or the curves are not the study's.")
        if self.competing:
            self.competing.check_against(study.hazards[COMPETING])

    def eta(self, study: Study, rows: Rows) -> Floats:
        """Summed a column at a time, so that not even rounding depends on the other rows."""
        eta = offset_of(study, rows) + self.intercept
        for _, part in self._parts(study, rows):
            eta += part
        return eta

    def expected(self, study: Study, rows: Rows, times: Sequence[float] = ()) -> Floats:
        """The inverse link of η, as one line or, for a time to an event, a line of risks for each of `times`.

        A risk runs from the row's entry, if it has one. With competing causes it is the cumulative incidence.
        """
        if not times:
            return study.outcome.inverse_link(self.eta(study, rows))[None]
        return self.risks(self.etas(study, rows), entry_of(study, rows), np.array(times))

    def etas(self, study: Study, rows: Rows) -> Floats:
        """A line of η for each of the `hazards`."""
        return np.array([each.eta(study, rows) for each in self.hazards.values()])

    def risks(self, etas: Floats, entry: Floats, times: Floats, ends: Floats | None = None) -> Floats:
        """A line of risks for each time, for rows with these `etas` that are free of any event at `entry`.

        The hazards are taken to keep their ratio between the `ends`, which by default are wherever either changes.
        """
        if ends is None:
            ends = self.changes(times) if self.competing else times
        hazards, entered, until = (self.cumulative(at) for at in (ends, entry, times))
        return incidence(hazards, np.exp(np.minimum(etas, LARGEST_ETA)), entered, until)

    def changes(self, times: Floats) -> Floats:
        """These times, and all those before the last of them at which a hazard changes."""
        ends = np.concatenate([each.times for each in self.baselines])
        return np.union1d(times, ends[ends <= times.max(initial=0)])

    def cumulative(self, times: Floats) -> Floats:
        """A line of the baseline's H for each of the `hazards`."""
        return np.array([each.hazard(times) for each in self.baselines])

    def effects(self, study: Study, rows: Rows) -> dict[str, Floats]:
        """Each column's part in η − intercept.

        An interaction is split by its Shapley values: each column gets the mean of what it adds with the other at the
        row's value and at the typical one.
        """
        effects = {name: np.zeros(len(rows)) for name in study.predictors}
        for columns, part in self._parts(study, rows):
            for name in columns:
                effects[name] += part / len(columns)
        for each in (each for each in study.coefficients if len(each.parts) == 2):
            (first, _), (second, _) = each.parts
            with_first, with_second = (
                next(linear_columns(study, patient({**rows.values, held: self.typical[held]}, len(rows)), [each]))
                for held in (second, first)
            )
            lean = np.nan_to_num(with_first - with_second) * self.coefficients[each.name] / 2
            effects[first] += lean
            effects[second] -= lean
        return effects | ({study.outcome.exposure: offset_of(study, rows)} if study.outcome.exposure else {})

    def columns(self, study: Study, rows: Rows) -> Floats:
        """The slope of η in the intercept, each coefficient, each curve's coefficients less its first, and each gap."""
        linear, typical = list(self.terms(study)), patient(self.typical)
        centres = np.array([self.centres[each.name] for each in linear])[:, None]
        lines = [np.ones((1, len(rows))), np.array(list(linear_columns(study, rows, linear))) - centres]
        for name, curve in self.curves.items():
            each = Spline(np.array(curve.knots), curve.degree, np.eye(len(curve.coefficients))[:, 1:], np.zeros(0))
            lines.append((each(modelled(study, rows, name)) - each(modelled(study, typical, name))).T)
        lines += [_lacking(rows, columns)[None] for columns in gaps_of(study).values()]
        return np.nan_to_num(np.vstack(lines))

    def _parts(self, study: Study, rows: Rows) -> Iterator[tuple[Sequence[str], Floats]]:
        """Each addend of η but the intercept and the exposure, with the columns that it comes from."""
        linear, gaps = list(self.terms(study)), gaps_of(study)
        for each, values in zip(linear, linear_columns(study, rows, linear), strict=True):
            part = (values - self.centres[each.name]) * self.coefficients[each.name]
            yield [column for column, _ in each.parts], np.where(np.isnan(values), 0.0, part) if gaps else part
        for name, curve in self.curves.items():
            part = curve.spline(modelled(study, rows, name))
            yield [name], np.where(np.isnan(rows.values[name]), 0.0, part) if gaps else part
        for key, columns in gaps.items():
            yield columns, np.where(_lacking(rows, columns), self.gaps[key], 0.0)


def linear_of(study: Study) -> tuple[Coefficient, ...]:
    return study.coefficients + study.local_coefficients


def curve_limits(study: Study, rows: Rows | None = None) -> dict[str, tuple[float, float]]:
    """Where each shared curve levels off, in its column's own units.

    The curve is known between its knots, over the target's `rows`, and, where the baseline is shared, within three
    standard deviations of the study's mean. It goes on for half of that span at each end, on the modelled scale,
    and then to a round number, since the limits are printed.
    """
    limits = {}
    for name in study.curves:
        declared = study.linear[name]
        known = np.append(declared.knots or (), rows.values[name] if rows else ())
        known = np.log(known) if declared.transform else known
        if study.baseline == "shared":
            known = np.append(known, declared.moments[0] + _DEVIATIONS * declared.moments[1] * np.array([-1, 1]))
        ends = np.array([np.nanmin(known), np.nanmax(known)])
        ends += _BEYOND * (ends - ends[::-1])
        low, high = (np.exp(ends) if declared.transform else ends).tolist()
        limits[name] = (
            round_below(low, round_step((abs(low) if declared.transform else high - low) / 50)),
            round_above(high, round_step((high - low) / 50)),
        )
    return limits


def entry_of(study: Study, rows: Rows) -> Floats:
    """When each row's risk begins, as `RiskSets.entry` has it. That is time zero for a row without an entry."""
    entry = rows.values.get(study.outcome.entry or "", np.zeros(len(rows)))
    return np.where(entry > 0, entry, FROM_THE_START)


def gaps_of(study: Study) -> dict[str, tuple[str, ...]]:
    """With `impute`, each column that a row may lack, and then each pair that interacts."""
    if not study.impute:
        return {}
    pairs = (term for term in study.terms if len(term.columns) == 2 and term.columns.keys().isdisjoint(study.absent))
    return {name: (name,) for name in study.fillable} | {term.key: tuple(term.columns) for term in pairs}


def patient(values: Mapping[str, float | Floats], count: int = 1) -> Rows:
    """Made-up rows. A single value goes into every one."""
    return Rows({name: np.zeros(count) + value for name, value in values.items()}, np.arange(count))


def centres_at(study: Study, typical: Rows) -> dict[str, float]:
    linear = linear_of(study)
    return {each.name: float(at[0]) for each, at in zip(linear, linear_columns(study, typical, linear), strict=True)}


def _lacking(rows: Rows, columns: Sequence[str]) -> Flags:
    return np.asarray(np.isnan(rows.values[columns[0]]) & np.isnan(rows.values[columns[-1]]))
