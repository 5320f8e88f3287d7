"""The pooled validation, against figures worked out from every row."""

from functools import cache

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from lifelines import AalenJohansenFitter
from lifelines.utils import concordance_index
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from support import validated
from support.validated import NO_NOISE, pooled, rows, validations
from transsmap.validating import Trial
from transsmap_coordinator.consortium import account


@cache
def network(family):
    study = validated.study(family)
    return study, validated.network_of(study, {f"s{at}": rows(family, 1500, at) for at in range(4)})


def outsider(family, **keys):
    """Without noise, at a site that never released, whose patients the model fits badly."""
    (study, model), table = network(family), rows(family, 20_000, 9, **keys)
    return model, table, pooled(model, validations(study, model, {"new": table}, NO_NOISE))


def test_a_yes_no_outcome_gets_the_figures_of_the_rows():
    model, table, found = outsider("binomial", shift=0.5, strength=0.6)
    y, risk = table["y"].to_numpy(), model.predict(table)
    family = sm.families.Binomial()
    assert found.auc.value == pytest.approx(roc_auc_score(y, risk), abs=0.003)
    assert found.brier.value == pytest.approx(np.mean((y - risk) ** 2), abs=0.001)
    slope = sm.GLM(y, sm.add_constant(logit(risk)), family).fit().params[1]
    level = sm.GLM(y, np.ones(len(y)), family, offset=logit(risk)).fit().params[0]
    assert (found.calibration_slope.value, found.calibration_intercept.value) == pytest.approx((slope, level), abs=0.02)
    for point in found.decision_curve[9::20]:
        benefit = np.mean((risk >= point.threshold) * (y - (1 - y) * point.threshold / (1 - point.threshold)))
        assert point.model == pytest.approx(benefit, abs=0.01)
    assert "too extreme and too low on average" in " ".join(map(str, account.performance(model.study, found)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_amount_gets_the_figures_of_the_rows(family):
    model, table, found = outsider(family, shift=0.2, strength=0.8)
    y, mean = table["y"].to_numpy(), model.predict(table)
    score, kind = (mean, sm.families.Gaussian()) if family == "gaussian" else (np.log(mean), sm.families.Poisson())
    assert found.calibration_slope.value == pytest.approx(
        sm.GLM(y, sm.add_constant(score), kind).fit().params[1], abs=0.03
    )
    assert found.squared_error.value == pytest.approx(np.mean((y - mean) ** 2), rel=0.03)
    assert found.r_squared.value == pytest.approx(1 - np.mean((y - mean) ** 2) / y.var(), abs=0.02)
    assert found.concordance.value == pytest.approx(concordance_index(y, mean), abs=0.012)
    assert found.outcome.value == pytest.approx(y.mean(), abs=0.01) and not found.decision_curve


@pytest.mark.parametrize("family", ["cox", "competing"])
@pytest.mark.parametrize("shift", [0.0, 0.4])
def test_a_risk_by_a_time_allows_for_censoring(family, shift):
    model, table, found = outsider(family, shift=shift)
    days, status, risk = table["days"].to_numpy(), table["y"].to_numpy(), model.predict(table, at=150)
    incidence = AalenJohansenFitter(calculate_variance=False).fit(days, status, 1).predict(150)
    assert abs(np.mean((status == 1) & (days <= 150)) - incidence) > 0.05  # so censoring matters here
    assert found.horizon == 150 and found.outcome.value == pytest.approx(incidence, abs=0.02)
    assert (found.calibration_intercept.low > 0.15) == bool(shift)
    cut = np.where(status == 2, 151, np.minimum(days, 150))
    harrell = concordance_index(cut, -risk, (status == 1) & (days < 150))
    assert found.concordance.value == pytest.approx(harrell, abs=0.015)


def test_the_patients_are_described_with_their_gaps():
    (study, model), table = network("binomial"), rows("binomial", 4000, 9)
    table = table.with_columns(age=pl.when(pl.int_range(4000) % 5 > 0).then("age"))
    reordered = validated.study(linear=validated.LINEAR | {"ward": {"levels": ["c", "b", "a"], "shares": [5, 2, 3]}})
    (plain,), (other,) = (validations(each, model, {"new": table}, NO_NOISE) for each in (study, reordered))
    assert np.array(other.table) == pytest.approx(np.array(plain.table), abs=0.05)
    assert np.sum(plain.table) == pytest.approx(3200, abs=1)  # a row with a gap is described, and not scored
    age, crp, smoker, ward = pooled(model, [other]).patients
    assert (age.gaps.value, crp.gaps.value) == pytest.approx((0.2, 0), abs=0.001)
    assert age.mean.value == pytest.approx(table["age"].mean(), abs=0.05)
    assert crp.mean.value == pytest.approx(np.exp(table["crp"].log().mean()), rel=0.005)
    assert smoker.mean.value == pytest.approx(table["smoker"].mean(), abs=0.001)
    shares = {level: (table["ward"] == level).mean() for level in "cab"}
    assert {level: each.value for level, each in ward.shares.items()} == pytest.approx(shares, abs=0.001)


@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_a_model_that_is_miscalibrated_at_a_third_of_the_sites_is_noticed(shift):
    study, model = network("binomial")
    tables = {f"new {at}": rows("binomial", 400, 20 + at, shift * (at % 3 == 0)) for at in range(9)}
    found = pooled(model, validations(study, model, tables))
    spread = found.spreads["calibration_intercept"]
    assert ("calibration_intercept" in found.differ) == (spread.between > 0.3) == bool(shift)
    assert spread.sites.keys() == tables.keys() and (spread.new_site.high > 1) == bool(shift)


def test_small_sites_get_wide_intervals_and_no_forest_plot():
    study, model = network("binomial")
    found = pooled(model, validations(study, model, {f"new {at}": rows("binomial", 15, at) for at in range(6)}))
    assert not found.spreads and found.auc.high - found.auc.low > 0.3
    assert "no prediction interval for a new site" in " ".join(map(str, account.performance(study, found)))


def test_noise_that_happens_to_part_the_outcomes_is_not_taken_for_a_sure_auc():
    study, model = network("binomial")
    found = validations(study, model, {f"new {at}": rows("binomial", 15, at) for at in range(3)})
    half = found[0].plan.groups // 2
    table = ((1.1, -0.1),) * half + ((-0.1, 1.1),) * (found[0].plan.groups - half)
    found = pooled(model, [each.model_copy(update={"table": table, "people": 15.0}) for each in found])
    assert found.auc.value > 0.99 and (found.auc.low, found.auc.high) == (0, 1) and not found.spreads


def test_a_site_scores_the_model_without_its_own_release():
    study, model = network("binomial")
    trial = Trial.of(study, model, "S1")
    assert [each.site for each in trial.model.releases] == ["s0", "s2", "s3"] and trial.validates == model.network.id


def test_a_release_with_another_plan_or_shape_is_not_pooled():
    study, model = network("binomial")
    found = validations(study, model, {name: rows("binomial", 200, 1) for name in "abcd"})
    found[0] = found[0].model_copy(update={"patients": {"age": (0.0,)}})
    found[1] = found[1].model_copy(update={"plan": found[1].plan.model_copy(update={"centre": 9.0})})
    assert (pooled(model, found).sites, pooled(model, found).unused) == (("c", "d"), ("a", "b"))


@pytest.mark.parametrize("size", [0.0, -50.0, 1e11])
def test_absurd_sums_give_no_error(size):
    study, model = network("poisson")
    found = validations(study, model, {name: rows("poisson", 20, 1) for name in "abc"})
    table = tuple((size, -size, size) for _ in found[0].table)
    found = pooled(model, [each.model_copy(update={"table": table, "people": size}) for each in found])
    assert list(account.performance(study, found)) and account.patients(study, found).rows
