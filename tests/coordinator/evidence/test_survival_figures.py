import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import rows, study
from transsmap_coordinator.evidence import survival
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.validation.recalibration import calibration_slope, hazard_drift
from transsmap_shared.study.outcomes import RiskSets


def tied(n=300):
    """Many times are tied, with events and censoring together, and so are many predictions."""
    at = np.arange(n)
    eta = (at * 7 % 11 - 5) / 5
    return (at * 37 % 41 * np.exp(-eta * (at % 3 > 0))) // 4, at * 13 % 10 < 7, eta


def test_the_figures_agree_with_r():
    """d = tied(); concordance(Surv(time, event) ~ eta, reverse = TRUE); summary(survfit(Surv(time, event) ~ 1), 5);
    f = coxph(Surv(time, event) ~ eta, robust = TRUE)"""
    time, event, eta = tied()
    scored = Scored.of(study("cox").outcome, np.c_[time, event], eta[None], None, 5.0)
    slope, small = calibration_slope(scored, 0 * eta), (299 / 300) ** 0.5
    assert (scored.concordance.value, scored.concordance.error * small) == pytest.approx(
        (0.649612275, 0.0240015804), rel=1e-5
    )
    assert (1 - scored.observed.value, scored.observed.error * small) == pytest.approx(
        (0.543267756, 0.0309176338), rel=1e-5
    )
    assert slope.value == pytest.approx(0.954131543, rel=1e-6)
    assert slope.error * small == pytest.approx(0.130373989, rel=1e-5)


def test_censoring_weights_give_back_kaplan_meier():
    time, event, _ = tied()
    cases, controls = survival.known_by(sets := RiskSets.of(np.c_[time, event]), 5.0)
    risk = survival.observed_risk(sets, 5.0).value
    assert (cases.mean(), controls.mean()) == pytest.approx((risk, 1 - risk))


@pytest.mark.parametrize("n", [2, 3, 40])
def test_concordance_counts_the_pairs(n):
    time, event, eta = tied(n)
    pairs = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    right = (np.sign(eta[:, None] - eta) + 1) / 2
    assert survival.concordance(RiskSets.of(np.c_[time, event]), eta).value == pytest.approx(right[pairs].mean())


def crossing(seed, change):
    """x2 raises the hazard at first and, with a `change`, lowers it after day 100."""
    table, random = rows(600, seed, "cox"), np.random.default_rng(seed + 1)
    x1, x2 = table["x1"].to_numpy(), table["x2"].to_numpy()
    early, late = (random.exponential(200 * np.exp(-x1 / 2 - slope * x2)) for slope in (0.5, 0.5 - change))
    return table.with_columns(y=1.0, days=pl.Series(np.where(early < 100, early, 100 + late)))


def test_a_hazard_ratio_that_changes_is_named():
    model = transsmap.fit(study("cox"), crossing(0, 1.0))
    assert model.evidence.survival.drifts == {"x2": "falls"} and "hazard ratio of x2 falls" in " ".join(
        str(model).split()
    )


def test_the_test_of_proportional_hazards_keeps_its_level_and_agrees_with_lifelines():
    lifelines = pytest.importorskip("lifelines")

    def z_of(table):
        time, event, x = table["days"].to_numpy(), table["y"].to_numpy() > 0, table["x2"].to_numpy()
        scored = Scored.of(study("cox").outcome, np.c_[time, event], x[None], None)
        found = hazard_drift(scored, calibration_slope(scored, 0 * x).value)
        return found.value / found.error

    assert 0.04 < np.mean([abs(z_of(crossing(seed, 0).with_columns(x2="z"))) > 1.645 for seed in range(150)]) < 0.16
    frame = crossing(0, 0.4).select("y", "days", "x2").to_pandas()
    theirs = lifelines.statistics.proportional_hazard_test(
        lifelines.CoxPHFitter().fit(frame, "days", "y"), frame, "rank"
    )
    assert -z_of(crossing(0, 0.4)) == pytest.approx(theirs.test_statistic.iloc[0] ** 0.5, rel=0.15)
