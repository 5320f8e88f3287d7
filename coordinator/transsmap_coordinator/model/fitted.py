"""The fitted model: what an analyst predicts with, reads and saves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from typing import Literal, Self

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model.audience import CONFIDENTIAL, FOR_ANYONE
from transsmap_coordinator.model.baseline import BEFORE_FOLLOW_UP
from transsmap_coordinator.model.covariance import outcome_bounds
from transsmap_coordinator.model.file import MAX_MODEL_BYTES, ModelFile
from transsmap_coordinator.model.prediction import Prediction
from transsmap_coordinator.model.predictor import Predictor, entry_of, patient
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_coordinator.model.risks import Risks
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import ConfigError, StorageError, warn
from transsmap_shared.files import PathLike, read_small, write_atomically
from transsmap_shared.study import Study
from transsmap_shared.table import Batch, TableLike, as_table, read_to_predict
from transsmap_shared.table.rows import Rows

MOST_TIMES = 100
_UNTIMED = float("nan")
"""In place of `at`, this very object asks a Cox model for the hazard ratio to the typical patient, and for no risk."""

Kind = Literal["median", "mean"]
At = float | Sequence[float] | Floats | None
"""For a time to an event, the time or times by which the risk is wanted."""


class FittedModel:
    """The weighted average of the candidates: one coefficient vector and one basis."""

    def __init__(
        self, record: Record, find_evidence: Callable[[], Evidence], find_appendix: Callable[[], Appendix] = Appendix
    ) -> None:
        self.record = record
        self._find_evidence, self._find_appendix = find_evidence, find_appendix
        self.version, self.site, self.date = record.version, record.site, record.date
        self.study, self.layout, self.yes_no = record.study, record.layout, record.scope.yes_no
        self.method, self.folds, self.seed, self.rows = record.method, record.folds, record.seed, record.rows
        self.releases, self.papers, self.network = record.releases, record.papers, record.network
        self.left_out, self.stale = dict(record.left_out), dict(record.stale)
        self.weights, self.competing_weights = dict(record.weights), dict(record.competing_weights)
        self.sources = [site for site in self.weights | self.competing_weights if site != TARGET]
        """The sites that it borrowed from, for either hazard."""
        self.coefficients = record.predictor.all_coefficients
        self.follow_up = record.predictor.baseline.follow_up if record.predictor.baseline else None

    @cached_property
    def evidence(self) -> Evidence:
        """The verdict and the rest. Worked out on first use, after which the model lets go of the rows."""
        found, _ = self._find_evidence(), self.appendix
        del self._find_evidence
        return found

    @cached_property
    def appendix(self) -> Appendix:
        found = self._find_appendix()
        del self._find_appendix
        return found

    @property
    def notice(self) -> str:
        """Who may see the model's equation, for the top of each export."""
        return CONFIDENTIAL if self.rows else FOR_ANYONE

    @property
    def alone(self) -> Predictor | None:
        return self.appendix.alone

    @property
    def errors(self) -> dict[str, float]:
        return dict(self.appendix.errors)

    def coefficient_intervals(self, level: float = 0.9) -> dict[str, tuple[float, float]]:
        """Give bounds that hold each coefficient's true value at this site with probability about `level`.

        Parameters
        ----------
        level
            A probability between 0 and 1.

        Returns
        -------
        dict
            The lower and upper bound, by the coefficient's name. It is empty under the lasso.

        Examples
        --------
        >>> low, high = model.coefficient_intervals(0.95)["albumin"]
        """
        check_level(level)
        freedom = np.inf if self.network else self.record.people - 1
        width, values = float(stdtrit(freedom, (1 + level) / 2)), self.coefficients
        return {
            name: (values[name] - width * error, values[name] + width * error) for name, error in self.errors.items()
        }

    def predict(self, table: TableLike, kind: Kind = "median", impute: bool = False, *, at: At = None) -> Floats:
        """Predict each row's outcome on its own scale: a number, a count, a risk, or the risk by the time `at`.

        A risk by a time runs from the row's own `entry` if it has one, and with competing causes it is the cumulative
        incidence.

        Parameters
        ----------
        table
            The new rows, as a frame, a path or a `Table`. They may use the site's own names and codes, or the study's.
        kind
            For an outcome that is modelled as its logarithm, whether to predict the "median" or the "mean".
        impute
            Whether to fill a missing predictor with the typical patient's value. A study with `impute = true` always
            fills its gaps.
        at
            For a time to an event, the time by which the risk is wanted, or a list of times.

        Returns
        -------
        ndarray
            One value for each row, or a column for each time if `at` is a list. A row that cannot be predicted gets
            NaN, with a warning that says why.

        Examples
        --------
        >>> risks = model.predict("later.csv")
        >>> by_two_times = survival_model.predict("later.csv", at=[30, 180])
        """
        return _warned(self.predict_details(table, kind=kind, impute=impute, at=at)).values

    def predict_interval(
        self, table: TableLike, level: float = 0.9, impute: bool = False, *, at: At = None
    ) -> tuple[Floats, Floats]:
        """Give bounds that hold a new row's outcome, or its true risk, with probability about `level`.

        Parameters
        ----------
        table
            The new rows, as a frame, a path or a `Table`. They may use the site's own names and codes, or the study's.
        level
            A probability between 0 and 1.
        impute
            Whether to fill a missing predictor with the typical patient's value. A study with `impute = true` always
            fills its gaps.
        at
            For a time to an event, the time by which the risk is wanted, or a list of times.

        Returns
        -------
        lower, upper : ndarray
            Each has the shape of what `predict` returns.

        Examples
        --------
        >>> lower, upper = model.predict_interval("later.csv", level=0.9)
        """
        found = _warned(self.predict_details(table, level=level, impute=impute, at=at))
        assert found.lower is not None and found.upper is not None
        return found.lower, found.upper

    def explain(self, table: TableLike, kind: Kind = "median", impute: bool = False, *, at: At = None) -> pl.DataFrame:
        """Split each prediction into that of a typical patient, and what each column adds to it.

        The parts sum to the prediction on the link's scale. For a time to an event, that is log(−log(1 − risk)), or
        without `at` the log hazard ratio to the typical patient. With competing causes, an effect on the risk includes
        what the column does through their hazard.

        Parameters
        ----------
        table
            The new rows, as a frame, a path or a `Table`. They may use the site's own names and codes, or the study's.
        kind
            For an outcome that is modelled as its logarithm, whether to predict the "median" or the "mean".
        impute
            Whether to fill a missing predictor with the typical patient's value. A study with `impute = true` always
            fills its gaps.
        at
            For a time to an event, the time by which the risk is wanted, or a list of times.

        Returns
        -------
        polars.DataFrame
            A line for each row, with the columns `baseline` and `effect_COLUMN`.

        Examples
        --------
        >>> log_odds_from_age = model.explain("later.csv")["effect_age"]
        """
        at = _UNTIMED if at is None and self.follow_up is not None else at
        return pl.DataFrame(_warned(self.predict_details(table, kind=kind, impute=impute, at=at, explain=True)).effects)

    def log_hazard_ratios(self, table: TableLike, impute: bool = False) -> tuple[Floats, Floats]:
        """What `Predictor.risks` takes: a line of η for each hazard, NaN where a row has none, and each row's entry."""
        batches = list(self._batches(table))
        found = _warned(Prediction.join([self.predict_batch(each, impute=impute, at=_UNTIMED) for each in batches]))
        rows = Rows.join([self._filled(each, impute=impute)[0] for each in batches])
        return self.record.predictor.etas(self.study, rows) + 0 * found.values, entry_of(self.study, rows)

    def predict_details(
        self,
        table: TableLike,
        *,
        kind: Kind = "median",
        level: float | None = None,
        impute: bool = False,
        at: At = None,
        explain: bool = False,
    ) -> Prediction:
        """Predict, and return each row's reasons and flags in place of any warning.

        Parameters
        ----------
        table
            The new rows, as a frame, a path or a `Table`. They may use the site's own names and codes, or the study's.
        kind
            For an outcome that is modelled as its logarithm, whether to predict the "median" or the "mean".
        level
            Adds an interval at this level, such as 0.9.
        impute
            Whether to fill a missing predictor with the typical patient's value. A study with `impute = true` always
            fills its gaps.
        at
            For a time to an event, the time by which the risk is wanted, or a list of times.
        explain
            Adds the parts that `explain` gives, as `effects`.

        Returns
        -------
        Prediction
            `values`, `lower` and `upper` are arrays. `reasons` says why a row has no prediction and `warnings` why it
            should be trusted less, each by the row's position. `imputed` and `outside` flag the rows that were filled
            in, or that lie beyond the training rows.

        Examples
        --------
        >>> found = model.predict_details("later.csv", level=0.9)
        >>> doubtful = found.values[found.outside]
        """
        ask = partial(self.predict_batch, kind=kind, level=level, impute=impute, at=at, explain=explain)
        return Prediction.join([*map(ask, self._batches(table))])

    def _batches(self, table: TableLike) -> Iterator[Batch]:
        """One at least, so that a question about an empty table is still checked and answered."""
        batches = iter(read_to_predict(as_table(table, self.layout), self.study, yes_no=self.yes_no))
        yield next(batches, None) or self.no_rows
        yield from batches

    def predict_batch(
        self,
        batch: Batch,
        *,
        kind: Kind = "median",
        level: float | None = None,
        impute: bool = False,
        at: At = None,
        explain: bool = False,
    ) -> Prediction:
        if kind not in ("median", "mean"):
            raise ConfigError(f'\'kind\' is "median" or "mean", not {kind!r}.')
        study, predictor, times = self.study, self.record.predictor, () if at is _UNTIMED else self.times(at)
        rows, reasons, imputed = self._filled(batch, impute=impute)
        if times and study.outcome.entry in rows.values:
            late = f"its {study.outcome.entry!r} is later than the time asked for, and both count from time zero"
            reasons = dict.fromkeys(np.flatnonzero(entry_of(study, rows) > max(times)).tolist(), late) | reasons
        smearing = predictor.smearing if kind == "mean" else 1.0
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            mean = predictor.expected(study, rows, times)
            found = np.array([mean] if level is None else [mean, *self._bounds(rows, mean, times, level)])
            if study.outcome.transform:
                found = np.exp(found)
                found[0] *= smearing
            effects = self._effects(rows, times, smearing) if explain else {}
        cautions = self.record.scope.cautions(rows)
        if times and (begins := predictor.baselines[0].begins) and (early := entry_of(study, rows) < begins).any():
            cautions[BEFORE_FOLLOW_UP] = early
        if reasons or not np.isfinite(found).all():
            overflowing = np.flatnonzero(~np.isfinite(found).all(axis=(0, 1))).tolist()
            reasons = dict.fromkeys(overflowing, "its values are so extreme that the prediction overflows") | reasons
            failed = np.bincount(list(reasons), minlength=len(rows)) > 0
            found[..., failed], imputed[failed] = np.nan, False
            effects = {name: np.where(failed, np.nan, values) for name, values in effects.items()}
            cautions = {why: kept for why, flags in cautions.items() if (kept := flags & ~failed).any()}
        values, *bounds = found.transpose(0, 2, 1) if np.ndim(np.array(at, object)) else found[:, 0]
        lower, upper = bounds or (None, None)
        return Prediction(values, lower, upper, reasons, imputed, cautions, effects, times)

    @property
    def no_rows(self) -> Batch:
        """To check a question, and learn the shape of its answer, before any table is read."""
        return Batch(patient(dict.fromkeys(self.study.predictors, 1.0), 0), {})

    def times(self, at: At) -> tuple[float, ...]:
        """The times of a question, if this model can answer for them."""
        if (baseline := self.record.predictor.baseline) is None:
            if at is not None:
                raise ConfigError(
                    f"'at' is for a time to an event, but this model predicts {self.study.outcome.predicted}."
                )
            return ()
        span = f"from 0 to {baseline.follow_up:.15g}, in the units of {self.study.outcome.time!r}"
        if at is None:
            raise ConfigError(f"This model gives the risk of the event by a time. Say which with 'at' (--at): {span}.")
        times = np.atleast_1d(np.array(at, object))
        if not (0 < len(times) <= MOST_TIMES and all(_is_number(time) and time >= 0 for time in times)):
            raise ConfigError(f"'at' is a time, or a list of up to {MOST_TIMES} times, {span}.")
        if times.max() > baseline.times[-1]:
            raise ConfigError(
                f"'at' lies past the target's follow-up, where the risk would be a guess. Ask for a time {span}."
            )
        return tuple(map(float, times))

    def _filled(self, batch: Batch, *, impute: bool) -> tuple[Rows, dict[int, str], Flags]:
        """The rows as the predictor takes them, with a reason for each that lacks too much, and which lack anything."""
        study, rows, typical = self.study, batch.rows, self.record.typical
        gaps = np.isnan([rows.values[name] for name in study.predictors])
        if not gaps.any():
            return rows, batch.faults, np.zeros(len(rows), bool)
        fillable = np.array([(impute or study.impute) and name in typical for name in study.predictors])
        reasons, names = dict(batch.faults), [repr(name) for name in study.predictors]
        for at in np.flatnonzero(gaps[~fillable].any(axis=0)).tolist():
            lacking = [name for name, gap in zip(names, gaps[:, at] & ~fillable, strict=True) if gap]
            reasons.setdefault(at, f"no value for {', '.join(lacking)}")
        sparse = f"too few values to fill in the rest: it needs {fewest_values(study)} of its {len(typical)} columns"
        for at in np.flatnonzero(len(typical) - gaps[fillable].sum(axis=0) < fewest_values(study)).tolist():
            reasons.setdefault(at, sparse)
        if not study.impute:
            filled = {name: np.nan_to_num(rows.values[name], nan=value) for name, value in typical.items()}
            rows = replace(rows, values={**rows.values, **filled})
        return rows, reasons, np.asarray(gaps.any(axis=0))

    def _bounds(self, rows: Rows, mean: Floats, times: tuple[float, ...], level: float) -> tuple[Floats, ...]:
        study, predictor = self.study, self.record.predictor
        check_level(level)
        if (covariance := self.appendix.covariance) is None:
            if self.evidence.intervals is None:
                raise ConfigError("This model's file is too old to give an interval for a risk. Fit the model again.")
            return self.evidence.intervals.around(study.outcome, mean, level)
        pairs = zip([covariance, self.appendix.competing_covariance], predictor.hazards.values(), strict=False)
        errors = [of_hazard.errors(each, study, rows) for of_hazard, each in pairs if of_hazard]
        if times:
            return Risks(predictor, study, rows, times).bounds(errors, level)
        if dispersion := self.appendix.dispersion:
            return outcome_bounds(study.outcome, mean, errors[0], dispersion, level)
        eta, margin = predictor.eta(study, rows), ndtri((1 + level) / 2) * errors[0]
        return tuple(study.outcome.inverse_link(eta + side * margin)[None] for side in (-1, 1))

    def _effects(self, rows: Rows, times: tuple[float, ...], smearing: float) -> dict[str, Floats]:
        predictor = self.record.predictor
        if times:
            return Risks(predictor, self.study, rows, times).explained()
        effects = {f"effect_{name}": part for name, part in predictor.effects(self.study, rows).items()}
        return {"baseline": np.full(len(rows), predictor.intercept + np.log(smearing))} | effects

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        """A pickle, like a saved model, holds no row."""
        return self.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"<Model of {self.study.name!r}: {self.method}, {self.rows} rows, {len(self.sources)} sources>"

    def to_json(self) -> str:
        return ModelFile(model=self.record, evidence=self.evidence, appendix=self.appendix).to_json()

    def save(self, path: PathLike) -> None:
        """Write the model as a JSON file, which `transsmap.load_model` and the commands read.

        Parameters
        ----------
        path
            The file to write. Only its owner can read it, since it is as confidential as the rows.

        Examples
        --------
        >>> model.save("model.json")
        """
        write_atomically(path, self.to_json().encode())

    @classmethod
    def from_json(cls, content: str | bytes, origin: str = "This") -> Self:
        stored = ModelFile.from_json(content, origin)
        return cls(stored.model, lambda: stored.evidence, lambda: stored.appendix)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that was saved by this version of transsmap or an earlier one.

        Parameters
        ----------
        path
            A site's model, or a network's file.

        Returns
        -------
        Model
            It predicts as the saved one did.

        Raises
        ------
        StorageError
            If the file is missing, is no model, or was changed after it was saved.

        Examples
        --------
        >>> network = transsmap.load_model("network.json")
        """
        return cls.from_json(read_small(path, MAX_MODEL_BYTES, StorageError), str(path))

    @classmethod
    def holding(cls, other: "FittedModel") -> Self:
        """The same model as one of a subclass."""
        return cls(other.record, lambda: other.evidence, lambda: other.appendix)


def fewest_values(study: Study) -> int:
    """A row with fewer than a third of its values is not filled in."""
    return ceil(len(study.fillable) / 3)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ConfigError(f"An interval's level lies between 0 and 1, such as 0.9, and {level} does not.")


def _warned(found: Prediction) -> Prediction:
    for message in found.summary():
        warn(message)
    return found
