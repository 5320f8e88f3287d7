"""A Cox model's risk by a time."""

import json

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import REFERENCE, rows, study
from transsmap_coordinator.model.baseline import Baseline
from transsmap_shared.study.outcomes import RiskSets

NEW = rows(20, seed=999, family="cox")


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(study("cox"), rows(300, family="cox"))


def kaplan_meier(time, event, at):
    steps = [event[time == each].sum() / (time >= each).sum() for each in np.unique(time[event & (time <= at)])]
    return 1 - np.prod(1 - np.array(steps))


def fitted(time, event, person=None, eta=0.0):
    return Baseline.fitted(RiskSets.of(np.column_stack([time, event]).astype(float)), eta + np.zeros(len(time)), person)


def test_refit_gives_the_risks_of_rs_survfit():
    folder = REFERENCE / "cox"
    expected = json.loads((folder / "expected.json").read_text())["risks_alone"]
    model = transsmap.fit(folder / "study.toml", folder / "target.csv", method="refit")
    found = model.predict(folder / "new.csv", at=list(map(float, expected)))
    np.testing.assert_allclose(found.T, list(expected.values()), atol=1e-8)


def test_one_time_gives_a_value_a_row_and_several_a_column_each(model):
    several = model.predict(NEW, at=[30, 365])
    assert several.shape == (20, 2) and (several[:, 0] < several[:, 1]).all()
    assert np.array_equal(model.predict(NEW, at=np.int64(365)), several[:, 1])
    assert model.predict(NEW[:0], at=np.array([30, 365])).shape == (0, 2)
    assert np.array_equal(transsmap.Model.from_json(model.to_json()).predict(NEW, at=[30, 365]), several)


@pytest.mark.parametrize(
    ("at", "message"),
    [(None, "Say which with 'at'"), (601, "past the target's follow-up"), ([30, np.inf], "past")]
    + [(at, "is a time") for at in (-1, np.nan, "365", True, [], [[1, 2]])],
)
def test_a_time_that_the_model_cannot_answer_for_is_refused(model, at, message):
    with pytest.raises(transsmap.ConfigError, match=message):
        model.predict(NEW, at=at)


def test_another_family_takes_no_time():
    with pytest.raises(transsmap.ConfigError, match="for a time to an event"):
        transsmap.fit(study(), rows()).predict(NEW, at=30)


def test_without_a_time_an_explanation_sums_to_the_log_hazard_ratio(model):
    timed, untimed = model.explain(NEW, at=[30, 365]), model.explain(NEW)
    assert timed.columns[:2] == ["baseline_30", "baseline_365"] and not untimed["baseline"].to_numpy().any()
    assert model.explain(NEW, at=[30, 30]).columns[:2] == ["baseline_30", "baseline_30_2"]
    assert timed.drop("^baseline.*$").equals(untimed.drop("baseline"))


@pytest.mark.parametrize(
    ("shape", "scale", "unit"), [(1, 300, 0), (0.3, 300, 1), (8, 300, 0), (0.5, 1e5, 0), (1, 200, 90), (0.3, 1, 30)]
)
def test_the_fitted_baseline_follows_kaplan_meier(shape, scale, unit):
    rng = np.random.default_rng(0)
    happens, ends = scale * rng.weibull(shape, 300), rng.uniform(0, 900, 300)
    time, event = np.minimum(happens, ends), happens <= ends
    time = np.floor(time / unit) * unit if unit else time
    times = np.quantile(time, [0.25, 0.5, 0.75], method="lower")
    found = 1 - np.exp(-fitted(time, event).hazard(times))
    assert found == pytest.approx([kaplan_meier(time, event, at) for at in times], abs=0.03)


@pytest.mark.parametrize("events", [0, 1, 2])
@pytest.mark.parametrize("days", [np.arange(40) * 9.7, np.arange(40) // 25 * 7, np.zeros(40), 360 + np.arange(40) / 7])
def test_a_target_with_hardly_any_events_predicts_at_its_median_time(events, days):
    table = rows(40, family="cox").with_columns(days=days, y=np.isin(np.arange(40), [3, 30][:events]) * 1)
    risks = transsmap.fit(study("cox"), table).predict(table, at=np.median(days))
    assert risks.mean() == pytest.approx(kaplan_meier(days, table["y"].to_numpy() > 0, np.median(days)), abs=0.051)


@pytest.mark.parametrize("spike", [None, 30], ids=["early", "all on one day"])
def test_rare_events_are_expected_as_often_as_they_are_seen_at_every_horizon(spike):
    rng, table = np.random.default_rng(0), rows(20_000, family="cox")
    early = rng.random(len(table)) < 0.003 * np.exp(table["x1"].to_numpy() / 2)
    happens = np.where(early, spike or rng.uniform(0, 30, len(table)), rng.exponential(1e6, len(table)))
    table = table.with_columns(days=np.minimum(happens, 1825), y=happens <= 1825)
    horizons = [1, 3, 7, 14, 29, 30, 60, 365, 1825]
    expected = transsmap.fit(study("cox", smooth={}), table).predict(table, at=horizons).sum(axis=0)
    seen = (happens[:, None] <= horizons).sum(axis=0)
    assert seen[5] > 60 and (np.abs(expected - seen) < 2 + np.sqrt(seen) / 2).all()


@pytest.mark.parametrize("n", [200, 2000])
def test_a_predictor_that_almost_orders_the_times_gives_risks_that_follow_them(n):
    table = rows(n, family="cox").with_columns(days=100 * (0.001 * pl.col("x2") - pl.col("x1")).exp(), y=1)
    risks = transsmap.fit(study("cox", smooth={}), table).predict(table, at=100)
    assert np.mean(np.abs(risks - (table["days"] <= 100).to_numpy())) < 0.05


def test_refit_states_a_follow_up_that_is_nobodys_own():
    table = rows(300, family="cox")
    model = transsmap.fit(study("cox"), table, method="refit")
    assert model.follow_up % 10 == 0 and model.follow_up < table["days"].sort()[-3]


def test_follow_up_ends_at_a_time_that_is_nobodys_own():
    time, event = np.append(np.arange(1, 40) * 10, [3000, 3001, 3002]), np.arange(42) % 2
    assert fitted(time[:40], event[:40]).follow_up == 370
    assert fitted(time, event, np.minimum(np.arange(42), 39)).follow_up == 370
    assert fitted(np.minimum(time, 365), event).follow_up == 365


def test_the_risks_mean_is_near_kaplan_meier_with_predictors_too(model):
    table = rows(300, family="cox").with_columns(pl.col("y") > 0)
    observed = [kaplan_meier(table["days"].to_numpy(), table["y"].to_numpy(), at) for at in (10, 100, 300)]
    assert model.predict(table, at=[10, 100, 300]).mean(axis=0) == pytest.approx(observed, abs=0.03)


@pytest.mark.parametrize("censored_by_risk", [False, True])
def test_the_mean_risk_is_right_under_shrunken_coefficients_or_uneven_censoring(censored_by_risk):
    rng = np.random.default_rng(0)
    eta = 2 * rng.normal(size=4000)
    happens, ends = 100 * rng.exponential(np.exp(-eta)), np.where(censored_by_risk & (eta > 0), 20.0, 1000.0)
    used = eta if censored_by_risk else eta / 3
    baseline = fitted(np.minimum(happens, ends), happens <= ends, eta=used)
    risks = 1 - np.exp(-baseline.hazard(np.array([100.0])) * np.exp(used))
    assert risks.mean() == pytest.approx(np.mean(happens <= 100), abs=0.012)
