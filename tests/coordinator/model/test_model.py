import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import transsmap
from support.simulated import LINEAR, plain_design, rows, sources, study, with_cell
from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.target import Target, load_target

NEW = rows(30, seed=999)


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(study(smooth={"z": {}}), rows(), sources(study()))


def test_one_rows_prediction_never_depends_on_the_others(model):
    assert [model.predict(NEW[at])[0] for at in range(len(NEW))] == model.predict(NEW).tolist()
    assert model.predict(NEW[:0]).shape == (0,)


def test_a_curve_is_held_flat_outside_the_training_range_with_a_warning(model):
    edge = model.predict_details(NEW.with_columns(z=2.0)).values
    with pytest.warns(transsmap.TranssmapWarning, match="30 of 30 rows lie outside.*'z'"):
        assert np.array_equal(model.predict(NEW.with_columns(z=1e6)), edge)


def test_a_row_that_cannot_be_predicted_gets_nan_and_a_reason(model):
    table = with_cell(with_cell(NEW, "x1", 2, None), "ward", 5, "d")
    with pytest.warns(transsmap.TranssmapWarning, match="2 of 30 rows have no prediction.*'x1'.*'ward'"):
        found = model.predict(table)
    assert np.flatnonzero(np.isnan(found)).tolist() == [2, 5]
    assert np.array_equal(np.delete(found, [2, 5]), np.delete(model.predict(NEW), [2, 5]))


def test_imputing_fills_a_missing_value_but_not_a_wrong_one(model):
    table = with_cell(with_cell(with_cell(NEW, "x1", 2, None), "ward", 2, None), "ward", 5, "d")
    found = model.predict_details(table, impute=True)
    typical = NEW[2].with_columns(x1=rows()["x1"].mean(), ward=pl.lit(rows()["ward"].mode()[0]))
    assert found.values[2] == pytest.approx(model.predict(typical)[0], abs=0.1)
    assert np.flatnonzero(found.imputed).tolist() == [2]
    assert list(found.reasons) == [5]


def test_the_mean_of_a_log_outcome_adds_up_where_the_median_falls_short():
    train, new = (rows(20_000, seed).with_columns(y=(pl.col("y") / 2).exp()) for seed in (0, 1))
    logged = transsmap.fit(study(outcome={"transform": "log"}), train, [])
    assert logged.predict(new).sum() / new["y"].sum() == pytest.approx(np.exp(-1 / 8), abs=0.02)
    assert logged.predict(new, kind="mean").sum() / new["y"].sum() == pytest.approx(1, abs=0.02)
    assert "overflows" in logged.predict_details(new[0].with_columns(x1=1e9)).reasons[0]


def test_a_count_is_predicted_in_proportion_to_its_exposure():
    table = rows(family="poisson").with_columns(days=365.0)
    rates = transsmap.fit(study("poisson", outcome={"exposure": "days"}), table, [])
    plain = transsmap.fit(study("poisson"), table, [])
    assert rates.predict(NEW.with_columns(days=730.0)) == pytest.approx(2 * plain.predict(NEW))


def test_a_value_outside_the_training_range_is_flagged_by_its_column():
    table = rows().with_columns(smoker=(pl.col("z") > 0.5).cast(pl.Float64))
    fitted = transsmap.fit(study(linear=LINEAR | {"smoker": {}}, local={"eta": {}}), table)
    assert not fitted.predict_details(table).outside.any()
    found = fitted.predict_details(with_cell(with_cell(with_cell(table, "smoker", 3, 80), "eta", 3, 17), "x2", 9, -6))
    assert np.flatnonzero(found.outside).tolist() == [3, 9]
    assert found.warnings == {
        3: "'eta' is outside the training range; 'smoker' is outside the training range",
        9: "'x2' is outside the training range",
    }
    assert fitted.predict(table.with_columns(pl.col("smoker") > 0)).tolist() == fitted.predict(table).tolist()


@pytest.mark.parametrize("lacking", ["a", "c"])
def test_a_level_is_flagged_unless_the_target_or_a_source_has_it(lacking):
    table, new = rows().filter(pl.col("ward") != lacking), rows(3, ward="abc").with_columns(x1=0.0, x2=0.0, z=0.5)
    alone = transsmap.fit(study(), table).predict_details(new)
    assert list(alone.warnings) == ["abc".index(lacking)] and "'ward' has a level" in alone.warnings.popitem()[1]
    assert not transsmap.fit(study(), table, sources(study())).predict_details(new).outside.any()


def test_a_value_outside_a_declared_range_is_not_predicted_or_filled():
    fitted = transsmap.fit(study(linear=LINEAR | {"x1": {"range": [-9, 9]}}, impute=True), rows())
    found = fitted.predict_details(with_cell(NEW, "x1", 1, 80))
    assert list(found.reasons) == [1] and "'x1'" in found.reasons[1] and np.isnan(found.values[1])


@pytest.mark.parametrize("in_study", [False, True])
def test_a_row_with_hardly_any_values_is_not_filled(in_study):
    table = NEW[:3]
    for column, gaps in {"x1": [0, 1, 2], "x2": [0, 1, 2], "ward": [0, 1], "z": [0]}.items():
        table = with_cell(table, column, gaps, None)
    found = transsmap.fit(study(impute=in_study), rows()).predict_details(table, impute=not in_study)
    assert list(found.reasons) == [0, 1] and "too few values" in found.reasons[0]
    assert found.imputed.tolist() == [False, False, True]


def with_gaps(table):
    return with_cell(with_cell(with_cell(table, "x1", range(0, 30, 2), None), "ward", range(5), None), "z", 7, None)


def rich_study(family="gaussian", **keys):
    linear = LINEAR | {"x2": {"knots": [-0.5, 0.5]}, "x1:ward": {}}
    return study(family, linear, local={"eta": {}}, impute=True, **keys)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_with_impute_in_the_study_a_row_is_filled_as_in_the_fit(family):
    table = with_gaps(rows(300, family=family))
    target = Target.of(load_target(rich_study(family), table, 5), "refit", 5, 0)
    basis = target.folded.basis
    theta = WeightedFit.of(target.folded, Panel.of([], basis), target.method).theta
    eta = basis.design(target.sample.rows).eta(theta)
    expected = basis.y_centre + basis.y_scale * eta if family == "gaussian" else basis.outcome.inverse_link(eta)
    found = transsmap.fit(rich_study(family), table, method="refit").predict_details(table)
    both = (table["x1"].is_null() & table["ward"].is_null()).to_numpy()
    assert found.values[~both] == pytest.approx(expected[~both], abs=1e-12)
    assert found.values[both] == pytest.approx(expected[both], abs=0.03)
    assert found.imputed.sum() == 18 and not found.reasons


@pytest.mark.parametrize(
    ("family", "outcome", "options", "link"),
    [
        ("gaussian", {}, {}, np.array),
        ("gaussian", {"column": "cost", "transform": "log"}, {"kind": "mean"}, np.log),
        ("binomial", {}, {}, logit),
        ("poisson", {"exposure": "cost"}, {}, np.log),
        ("cox", {}, {"at": 100}, lambda risk: np.log(-np.log1p(-risk))),
    ],
)
def test_an_explanation_sums_to_the_prediction(family, outcome, options, link):
    table = with_gaps(rows(200, family=family)).with_columns(cost=pl.col("y").clip(-3, 3).exp())
    fitted = transsmap.fit(rich_study(family, outcome=outcome), table)
    parts = fitted.explain(table, **options)
    assert parts.columns == ["baseline", *(f"effect_{name}" for name in fitted.study.predictors)]
    assert parts.to_numpy().sum(axis=1) == pytest.approx(link(fitted.predict(table, **options)), abs=1e-7)


def test_a_column_at_its_typical_value_has_no_part_even_in_an_interaction():
    fitted = transsmap.fit(study(linear=LINEAR | {"x1:x2": {}}), rows(), method="refit")
    typical, beta = fitted.record.typical, fitted.coefficients
    parts = fitted.explain(NEW.with_columns(x1=typical["x1"], z=typical["z"]))
    assert parts.select("effect_x1", "effect_z").to_numpy() == pytest.approx(0, abs=1e-12)
    slope = beta["x2"] + beta["x1:x2"] * typical["x1"]
    assert parts["effect_x2"].to_numpy() == pytest.approx(slope * (NEW["x2"].to_numpy() - typical["x2"]))
    assert fitted.explain(with_cell(NEW, "x1", 0, None))[0].to_numpy() == pytest.approx(np.nan, nan_ok=True)


def test_a_rare_levels_interval_is_wider_the_fewer_have_it():
    errors = [transsmap.fit(study(), rows(200, ward="c" * few + ("ab" * 100)[few:])).errors for few in (1, 3, 10)]
    assert errors[0]["ward[c]"] > errors[1]["ward[c]"] > errors[2]["ward[c]"]
    assert all(each["ward[c]"] > 1.5 * each["ward[b]"] for each in errors)


def test_under_refit_a_risks_interval_is_that_of_logistic_regression():
    table, new = rows(400, family="binomial").with_columns(pl.col("x1") + 2000), NEW.with_columns(pl.col("x1") + 2000)
    fitted = transsmap.fit(study("binomial", LINEAR | {"x1:x2": {}}), table, method="refit")
    risks, (low, high) = fitted.predict(table), fitted.predict_interval(new, 0.95)
    x, x_new = (
        np.column_stack([plain_design(each), each["x1"] * each["x2"]])
        for each in (table.with_columns(pl.col("x1") - 2000), NEW)
    )
    covariance = np.linalg.inv(x.T * risks * (1 - risks) @ x)
    within = ((NEW["z"] > table["z"].min()) & (NEW["z"] < table["z"].max())).to_numpy()
    errors = np.sqrt(np.vecdot(x_new @ covariance, x_new))
    assert (logit(high) - logit(low))[within] == pytest.approx(2 * 1.96 * errors[within], rel=0.1)
    assert fitted.errors["ward[b]"] == pytest.approx(covariance[2, 2] ** 0.5, rel=0.06)
    assert np.array_equal(transsmap.Model.from_json(fitted.to_json()).predict_interval(new, 0.95), (low, high))
