"""`transsmap.fit` as scikit-learn estimators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from transsmap.api import fit
from transsmap.model import Model
from transsmap_coordinator.averaging.folds import fold_column
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.evidence.survival import concordance
from transsmap_coordinator.model.fitted import Kind
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.sources.gathering import DEADLINE, SourceLike
from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError, TableError, require_extra
from transsmap_shared.files import PathLike
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes.risk_sets import FROM_THE_START, RiskSets
from transsmap_shared.table import Table
from transsmap_shared.table.cells import is_truth
from transsmap_shared.table.numbers import readings
from transsmap_shared.table.reading import Reading
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

require_extra("sklearn", "sklearn", "The scikit-learn estimator")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score, r2_score  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d  # noqa: E402

_CURVE_POINTS = 201


class _Borrowing:
    """What the three estimators share. It stands before scikit-learn's own classes, whose tags it amends."""

    def __init__(
        self,
        study: Study | PathLike,
        sources: Sequence[SourceLike] = (),
        *,
        method: MethodName = "auto",
        folds: int | str = 5,
        seed: int = 0,
        site: str | None = None,
        absent: Sequence[str] = (),
        deadline: float = DEADLINE,
        impute: bool = False,
        kind: Kind = "median",
    ) -> None:
        self.study, self.sources, self.method, self.folds, self.seed = study, sources, method, folds, seed
        self.site, self.absent, self.deadline, self.impute, self.kind = site, absent, deadline, impute, kind

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the target's model, borrowing from the sources.

        Parameters
        ----------
        X
            A frame, whose columns match by name, or an array in the study's order: the outcome and its time if `y` is
            left out, the exposure, the linear, local and smooth columns, the `entry`, then the `id` and the fold
            column. The shared columns must be in the study's units, neither scaled nor encoded.
        y
            The outcome, as the estimator's class describes it. It may be left out if X holds it.

        Returns
        -------
        self
            With the fitted `transsmap.Model` as `model_`.

        Examples
        --------
        >>> weights = classifier.fit(X, y).model_.weights
        """
        study = self.study if isinstance(self.study, Study) else Study.load(self.study)
        labels = [*filter(None, [study.id]), *fold_column(self.folds)]
        outcomes = [*filter(None, [study.outcome.column, study.outcome.time])] if y is None else []
        # An array may hold the absent columns too, so that a search can try the model without them.
        orders = [
            [*outcomes, *(name for name in each.inputs if name not in each.absent), *dict.fromkeys(labels)]
            for each in (study.without(self.absent), study)
        ]
        table = _named(X, *orders)
        self._accept(study, table, y)
        options = {name: getattr(self, name) for name in ("method", "folds", "seed", "site", "absent", "deadline")}
        self.model_ = fit(study, _with_columns(table, _outcomes(study, table, y)), self.sources, **options)
        self.n_features_in_ = len(given := _columns(table))
        order = given if _is_array(X) else orders[0]
        self._orders = order, *([name for name in order if name in each] for each in (study.inputs, study.predictors))
        if not _is_array(X):
            self.feature_names_in_ = np.array(given, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _accept(self, study: Study, table: Any, y: Any) -> None:
        """Refuse an outcome that is another estimator's."""
        if study.outcome.time:
            raise ConfigError("The study's outcome is a time to an event. Use TranssmapSurvivalAnalysis.")

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def _mean(self, X: Any) -> Floats:
        return self._model.predict(_named(X, *self._orders), kind=self.kind, impute=self.impute)

    def _scored(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Floats, Floats, Floats | None]:
        """The outcome as the model takes it, the prediction and the weight of each row that has the first two."""
        predicted, study = self._mean(X), self.model_.study
        observed = _read(study, _outcomes(study, _named(X, *self._orders), y), "The outcome cannot be scored")
        if not (both := ~np.isnan([*observed.values(), predicted]).any(axis=0)).any():
            raise TableError("No row has both an outcome and a prediction, so there is nothing to score.")
        kept = {name: values[both] for name, values in observed.items()}
        response = study.outcome.response(kept) if study.outcome.time else kept[study.outcome.column]
        return response, predicted[both], None if sample_weight is None else np.asarray(sample_weight)[both]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = False
        if tags.classifier_tags:
            tags.classifier_tags.multi_class = False
        return tags


class TranssmapRegressor(_Borrowing, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`transsmap.fit` as a scikit-learn regressor. It predicts a number or a count on its own scale.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    sources
        The releases and other sources to borrow from. Each fit pulls a `Source` again, so give a search releases.
    method, folds, seed, site, absent, deadline
        As for `transsmap.fit`.
    impute, kind
        As for `Model.predict`.

    Attributes
    ----------
    model_ : Model
        The fitted model, with its weights, evidence and report.

    Examples
    --------
    >>> keys = {"name": "pressure", "outcome": {"column": "mean_bp"}, "linear": {"age": {}, "heart_rate": {}}}
    >>> X = pl.read_csv("leeds.csv")
    >>> regressor = TranssmapRegressor(transsmap.Study.from_dict(keys)).fit(X, X["mean_bp"])
    """

    def predict(self, X: Any) -> Floats:
        """Predict each row's outcome.

        Parameters
        ----------
        X
            The rows, as for `fit`.

        Returns
        -------
        ndarray
            One value for each row, or NaN with a warning that says why.

        Examples
        --------
        >>> pressures = regressor.predict(X)
        """
        return self._mean(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give R² over the rows that have an outcome and a prediction.

        Parameters
        ----------
        X, y
            The rows and their outcomes, as for `fit`.
        sample_weight
            A weight for each row.

        Returns
        -------
        float
            1 at best, and 0 for a model that is no better than the mean.

        Examples
        --------
        >>> r2 = regressor.score(X, X["mean_bp"])
        """
        observed, predicted, weights = self._scored(X, y, sample_weight)
        return float(r2_score(observed, predicted, sample_weight=weights))


class TranssmapClassifier(_Borrowing, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`transsmap.fit` as a scikit-learn classifier. `y` holds the study's two levels, or 0 and 1 with 1 the event.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    sources
        The releases and other sources to borrow from. Each fit pulls a `Source` again, so give a search releases.
    method, folds, seed, site, absent, deadline
        As for `transsmap.fit`.
    impute, kind
        As for `Model.predict`.

    Attributes
    ----------
    model_ : Model
        The fitted model, with its weights, evidence and report.
    classes_ : ndarray
        The two values of `y`. They are sorted, so the event need not be the last.

    Examples
    --------
    >>> rows = pl.read_csv("leeds.csv")
    >>> X, y = rows.drop("died_60"), rows["died_60"]
    >>> classifier = TranssmapClassifier("study.toml", ["inbox/bonn.json", "inbox/lyon.json"]).fit(X, y)
    """

    def _accept(self, study: Study, table: Any, y: Any) -> None:
        super()._accept(study, table, y)
        if not study.outcome.binary:
            raise ConfigError(f"The study's outcome is {study.outcome.family}, not yes/no. Use TranssmapRegressor.")
        refusal = "Only binary classification is supported. A third class or a continuous value is not"
        (event,) = _read(study, _outcomes(study, table, y), refusal).values()
        if not np.isin([0, 1], event).all():
            raise TableError("y has only one class, and a classifier needs a row of each of its two values.")
        given = _column(table, study.outcome.column, y)
        labels = np.array([given[np.argmax(event == level)] for level in (0, 1)])
        self._levels = np.argsort(labels)  # scikit-learn's scorers take the classes to be sorted
        self.classes_ = labels[self._levels]

    def predict_proba(self, X: Any) -> Floats:
        """Give each row's chance of each class.

        Parameters
        ----------
        X
            The rows, as for `fit`.

        Returns
        -------
        ndarray
            A column for each of `classes_`, with NaN in a row that cannot be predicted.

        Examples
        --------
        >>> risks = classifier.predict_proba(X)[:, 1]
        """
        event = self._mean(X)
        return np.column_stack([1 - event, event])[:, self._levels]

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row's likelier class.

        Parameters
        ----------
        X
            The rows, as for `fit`.

        Returns
        -------
        ndarray
            One of `classes_` for each row.

        Raises
        ------
        TableError
            If a row cannot be predicted, since a class cannot be NaN.

        Examples
        --------
        >>> classes = classifier.predict(X)
        """
        chances = self.predict_proba(X)
        if lacking := int(np.isnan(chances[:, 0]).sum()):
            raise TableError(
                f"{lacking:,} of {len(chances):,} rows have no prediction, and a class cannot be NaN. "
                "Mend or drop those rows, set impute=True, or use predict_proba."
            )
        return np.asarray(self.classes_[chances.argmax(axis=1)])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give the accuracy over the rows that have an outcome and a prediction.

        Parameters
        ----------
        X, y
            The rows and their outcomes, as for `fit`.
        sample_weight
            A weight for each row.

        Returns
        -------
        float
            The share of rows whose likelier class is the true one.

        Examples
        --------
        >>> accuracy = classifier.score(X, y)
        """
        observed, chance, weights = self._scored(X, y, sample_weight)
        return float(accuracy_score(observed > 0, chance > 0.5, sample_weight=weights))


class TranssmapSurvivalAnalysis(_Borrowing, BaseEstimator):  # type: ignore[misc]
    """`transsmap.fit` for a time to an event, with scikit-survival's conventions.

    `y` is a structured array of the event, True or False, and the time. With competing causes, its first field holds
    the study's own values, or 0 for censoring, 1 for the event and 2 for a competing cause. With late entry, X holds
    the `entry`.

    Parameters
    ----------
    study
        A `Study`, or the path of its file.
    sources
        The releases and other sources to borrow from. Each fit pulls a `Source` again, so give a search releases.
    method, folds, seed, site, absent, deadline
        As for `transsmap.fit`.
    impute, kind
        As for `Model.predict`.

    Attributes
    ----------
    model_ : Model
        The fitted model, with its weights, evidence and report.
    unique_times_ : ndarray
        The times at which the curves are given as arrays.

    Examples
    --------
    >>> rows = pl.read_csv("follow-up.csv")
    >>> died = np.rec.fromarrays([rows["died"] == 1, rows["days"]], names=["event", "time"])
    >>> patients = rows.drop("died", "days")
    >>> survival = TranssmapSurvivalAnalysis("survival.toml").fit(patients, died)
    """

    def predict(self, X: Any) -> Floats:
        """Give a score that ranks the rows by their risk.

        Parameters
        ----------
        X
            The rows, as for `fit`.

        Returns
        -------
        ndarray
            Each row's log hazard ratio to a typical patient. With competing causes no one ratio ranks the risks, so it
            is the risk from time zero to the end of follow-up.

        Examples
        --------
        >>> scores = survival.predict(patients)
        """
        return self._mean(X)

    def predict_cumulative_incidence(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Give each row's risk of the event over time, from its entry if it has one.

        Parameters
        ----------
        X
            The rows, as for `fit`.
        return_array
            Whether to give values in place of functions.

        Returns
        -------
        ndarray
            A function of time for each row or, with `return_array`, a line of its values at `unique_times_`.

        Examples
        --------
        >>> risk_by_day_30 = survival.predict_cumulative_incidence(patients)[0](30)
        """
        return self._curves(X, return_array, lambda risk: risk)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Give each row's cumulative hazard of the event over time, from its entry if it has one.

        Parameters
        ----------
        X
            The rows, as for `fit`.
        return_array
            Whether to give values in place of functions.

        Returns
        -------
        ndarray
            A function of time for each row or, with `return_array`, a line of its values at `unique_times_`.

        Examples
        --------
        >>> hazards = survival.predict_cumulative_hazard_function(patients, return_array=True)
        """
        return self._curves(X, return_array, None)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Give each row's chance of not having had the event over time, which is 1 less its risk.

        Parameters
        ----------
        X
            The rows, as for `fit`.
        return_array
            Whether to give values in place of functions.

        Returns
        -------
        ndarray
            A function of time for each row or, with `return_array`, a line of its values at `unique_times_`.

        Examples
        --------
        >>> alive_on_day_30 = survival.predict_survival_function(patients)[0](30)
        """
        return self._curves(X, return_array, lambda risk: 1 - risk)

    def score(self, X: Any, y: Any = None) -> float:
        """Give Harrell's concordance over the rows that have an outcome and a prediction.

        Parameters
        ----------
        X, y
            The rows and their outcomes, as for `fit`.

        Returns
        -------
        float
            The share of comparable pairs that the model orders rightly. Chance gives 0.5.

        Examples
        --------
        >>> concordance = survival.score(patients, died)
        """
        observed, predicted, _ = self._scored(X, y)
        return concordance(RiskSets.of(observed), predicted).value

    @property
    def unique_times_(self) -> Floats:
        """From 0 to the end of follow-up. Under `auto`, whose hazard has no steps, they fill an even grid."""
        baseline = self._model.record.predictor.baselines[0]
        return np.union1d(baseline.times, np.linspace(0, baseline.follow_up, 0 if baseline.stepped else _CURVE_POINTS))

    def _accept(self, study: Study, table: Any, y: Any) -> None:
        if not study.outcome.time:
            raise ConfigError(f"The study's outcome is {study.outcome.family}, with no time. Use another estimator.")

    def _mean(self, X: Any) -> Floats:
        etas, entry = self._model.log_hazard_ratios(_named(X, *self._orders), impute=self.impute)
        if len(etas) == 1:
            return np.asarray(etas[0])
        from_zero = np.full(len(entry), FROM_THE_START)
        return self.model_.record.predictor.risks(etas, from_zero, self.unique_times_[-1:]).ravel()

    def _curves(self, X: Any, return_array: bool, of_risk: Callable[[Floats], Floats] | None) -> NDArray[Any]:
        etas, entry = self._model.log_hazard_ratios(_named(X, *self._orders), impute=self.impute)
        times, predictor = self.unique_times_, self.model_.record.predictor
        curves = [TimeCurve(times, predictor, *row, of_risk) for row in zip(etas.T, entry, strict=True)]
        return np.array([curve.y for curve in curves]) if return_array else np.array(curves, object)


@dataclass(frozen=True)
class TimeCurve:
    """One patient's curve. Like scikit-survival's StepFunction, it is called with times, and has points `x` and `y`."""

    x: Floats
    _predictor: Predictor
    _etas: Floats
    _entry: float
    _of_risk: Callable[[Floats], Floats] | None
    """None for the event's cumulative hazard."""

    @property
    def y(self) -> Floats:
        return self(self.x)

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, float(self.x[-1])

    def __call__(self, times: ArrayLike) -> Floats:
        at, entry, baseline = np.asarray(times, float), np.array([self._entry]), self._predictor.baseline
        if not (baseline and ((at >= 0) & (at <= self.domain[1])).all()):
            raise TableError(f"A time must lie within the target's follow-up, from 0 to {self.domain[1]:g}.")
        if self._of_risk is None:
            return np.asarray(np.maximum(baseline.hazard(at) - baseline.hazard(entry)[0], 0) * np.exp(self._etas[0]))
        return self._of_risk(self._predictor.risks(self._etas[:, None], entry, at.ravel()).reshape(at.shape))


def _columns(table: Any) -> list[Any]:
    return list(table if isinstance(table, Mapping) else getattr(table, "columns", ()))


def _is_array(X: Any) -> bool:
    return not any(isinstance(name, str) for name in _columns(X))


def _named(X: Any, *orders: list[str]) -> Any:
    """A frame as it is, or an array's columns under the first of `orders` that has its width."""
    if not _is_array(X):
        return X
    advice = (
        f"Give a frame, or a dense array with these {len(orders[0])} columns in this order: {', '.join(orders[0])}."
    )
    try:
        array = X if isinstance(X, np.ndarray) or issparse(X) else np.asarray(X, object)
        array = check_array(array, dtype=None, ensure_all_finite=False)
    except (TypeError, ValueError) as error:
        raise TableError(f"{error}\n{advice}") from None
    for order in orders:
        if array.shape[1] == len(order):
            return dict(zip(order, array.T, strict=True))
    raise TableError(f"X has the shape {array.shape}. {advice}")


def _spellings(table: Any, *columns: str) -> list[str]:
    return [name for name in _columns(table) if fold(str(name)) in map(fold, columns)]


def _column(table: Any, name: str, given: Any = None) -> NDArray[Any]:
    """The values `given`, which go with the rows by position, or else the table's own."""
    if given is None and not _spellings(table, name):
        raise TableError(f"X has no column {name!r}, the study's outcome. Add it, or give y.")
    values = np.asarray(table[_spellings(table, name)[0]] if given is None else given)
    if values.shape not in [(rows := len(table[_columns(table)[0]]),), (rows, 1)]:
        raise TableError(f"X has {rows:,} rows, and y has the shape {values.shape}. Give one outcome a row.")
    return np.asarray(column_or_1d(values, warn=True))


def _outcomes(study: Study, table: Any, y: Any) -> dict[str, NDArray[Any]]:
    """The outcome's columns as the study spells them, from `y` or else from the table."""
    outcome = study.outcome
    if not outcome.time:
        return {outcome.column: _as_levels(study, _column(table, outcome.column, y))}
    entry = [name for name in study.inputs if name == outcome.entry and _spellings(table, name)]
    if y is None:
        return {name: _column(table, name) for name in (outcome.column, outcome.time, *entry)}
    fields = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(fields) != 2 or not (len(study.hazards) > 1 or y.dtype[0] == np.dtype(bool)):
        raise TableError("y must be a structured array with two fields: the event, True or False, then the time.")
    event, time = (_column(table, name, y[name]) for name in fields)
    event = np.array(outcome.codes)[event * 1] if event.dtype == bool else _as_levels(study, event)
    return {outcome.column: event, outcome.time: time} | {name: _column(table, name) for name in entry}


def _with_columns(table: Any, columns: dict[str, NDArray[Any]]) -> Any:
    """A copy of the table, with these in place of any that it has under their names."""
    old = _spellings(table, *columns)
    if isinstance(table, Mapping | pl.DataFrame):
        return {name: table[name] for name in _columns(table) if name not in old} | columns
    copy = table.drop(columns=old)  # still a pandas frame, since its index may hold the `id`
    for name, values in columns.items():
        copy[name] = values
    return copy


def _as_levels(study: Study, outcome: NDArray[Any]) -> NDArray[Any]:
    """0, 1 and so on as the outcome's levels, unless those are codes with a 0 or 1 of their own."""
    levels = study.outcome.codes if study.outcome.levels else ()
    if not levels or any(is_truth(level) or {0, 1} & {*readings(level).values()} for level in levels):
        return outcome
    named = dict(enumerate(levels))
    return np.array([named.get(value, value) for value in outcome.tolist()], object)


def _read(study: Study, columns: dict[str, NDArray[Any]], refusal: str) -> dict[str, Floats]:
    """The columns as a fit reads them, with NaN where a value is missing. A bad one gets the `refusal`."""
    parts: list[Rows] = []
    for _, batch in Reading(Table(columns), study, {name: study.variables[name] for name in columns}).batches():
        if batch.faults:
            at, why = min(batch.faults.items())
            raise TableError(f"{refusal}: at position {sum(map(len, parts)) + at}, {why}")
        parts.append(batch.rows)
    return {name: np.concatenate([[], *(part.values[name] for part in parts)]) for name in columns}
