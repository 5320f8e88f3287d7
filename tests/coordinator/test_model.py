import json
import pickle

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import rows, sources, study, with_cell

NEW = rows(30, seed=999)


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(study(smooth={"z": {}}), rows(), sources(study()))


def test_a_saved_model_predicts_exactly_as_a_fresh_one(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = transsmap.load_model(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(NEW), model.predict(NEW))
    assert np.array_equal(loaded.predict_interval(NEW), model.predict_interval(NEW))
    assert (loaded.weights, loaded.coefficients, str(loaded)) == (model.weights, model.coefficients, str(model))


def test_one_rows_prediction_never_depends_on_the_others(model):
    assert [model.predict(NEW[at])[0] for at in range(len(NEW))] == model.predict(NEW).tolist()
    assert model.predict(NEW[:0]).shape == (0,)


def test_neither_a_saved_nor_a_pickled_model_holds_a_row():
    table = rows(400)
    fresh = transsmap.fit(study(), table, [])
    pickled, extremes = pickle.dumps(fresh), {table[name].min() for name in ("x1", "z")}
    extremes |= {table[name].max() for name in ("x1", "z")}
    for value in {*table["y"], *table["x1"], *table["z"]} - extremes:
        assert repr(value).encode() not in pickled and np.float64(value).tobytes() not in pickled
    assert fresh.to_json().encode() in pickled
    assert len(transsmap.fit(study(), rows(4000), []).to_json()) < 1.1 * len(fresh.to_json())


def test_a_curve_is_held_flat_outside_the_training_range_with_a_warning(model):
    edge = model.predict(NEW.with_columns(z=rows()["z"].max()))
    with pytest.warns(transsmap.TranssmapWarning, match="30 of 30 rows lie outside"):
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
    assert found.values[2] == pytest.approx(model.predict(typical)[0])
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


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.update(format=2), "newer than 1. Upgrade"),
        (lambda file: file.pop("evidence"), "damaged"),
        (lambda file: file["model"]["predictor"]["coefficients"].pop("x1"), "damaged"),
        (lambda file: file["model"]["predictor"]["curves"]["z"]["knots"].pop(), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(model, spoil, message):
    file = json.loads(model.to_json())
    spoil(file)
    with pytest.raises(transsmap.StorageError, match=message):
        transsmap.Model.from_json(json.dumps(file))
