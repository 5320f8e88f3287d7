"""The partial likelihood, against lifelines and against its definition."""

import numpy as np
import polars as pl
import pytest
from lifelines import CoxPHFitter

import transsmap
from support import simulated
from support.simulated import BETA, rows, sources, study
from transsmap_agent.release import new_release
from transsmap_shared.data import dataset
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.regression.learners import LocalFit

COX = study("cox")
NEW = rows(1000, 999, "cox")


def beta(table, the_study=COX):
    return list(LocalFit.of(load_dataset(the_study, table)).coefficients.values())


@pytest.mark.parametrize("days_a_tick", [1, 100], ids=["few ties", "six distinct times, the first of them zero"])
def test_coefficients_agree_with_lifelines(days_a_tick):
    table = rows(400, family="cox").with_columns(pl.col("days") // days_a_tick)
    columns = np.delete(simulated.plain_design(table), 4, axis=1)
    frame = pl.DataFrame(columns).with_columns(table["days"], table["y"]).to_pandas()
    expected = CoxPHFitter().fit(frame, "days", "y", fit_options={"precision": 1e-12, "r_precision": 1e-14}).params_
    assert beta(table) == pytest.approx(expected.to_numpy()[:4], abs=1e-6)


def test_the_rows_losses_sum_to_efrons_partial_likelihood_and_their_slope_is_the_residual():
    table = rows(40, family="cox").with_columns(pl.col("days") // 100)
    y, eta = table.select("days", "y").to_numpy(), table["eta"].to_numpy()

    def loss(eta):
        total = -eta[y[:, 1] > 0].sum()
        for time in np.unique(y[y[:, 1] > 0, 0]):
            tied = np.exp(eta[(y[:, 0] == time) & (y[:, 1] > 0)])
            total += np.log(np.exp(eta[y[:, 0] >= time]).sum() - np.arange(len(tied)) / len(tied) * tied.sum()).sum()
        return 2 * total

    root, residual = COX.outcome.linearise(y, eta)
    assert COX.outcome.deviance(y, eta).sum() == pytest.approx(loss(eta))
    slope = [(loss(eta + step) - loss(eta - step)) / 2e-5 for step in 1e-5 * np.eye(40)]
    assert -2 * root * residual == pytest.approx(slope, abs=1e-6)


def test_risk_sets_reach_across_chunks(monkeypatch):
    whole = beta(table := rows(900, family="cox"))
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 200)
    assert beta(table) == pytest.approx(whole)


@pytest.mark.parametrize("folds", [5, "loo"])
@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("events", [1, 2])
def test_a_target_with_one_or_two_events_predicts_and_saves(events, method, folds):
    table = rows(30, family="cox").with_columns(y=(pl.int_range(30) < events).cast(float))
    model = transsmap.fit(COX, table, [new_release(COX, "true", BETA)], method=method, folds=folds)
    risks = transsmap.Model.from_json(model.to_json()).predict(NEW, at=table["days"].median())
    assert ((risks >= 0) & (risks <= 1)).all()


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_like_sources_bring_a_small_target_nearer_the_true_hazard_ratios(method):
    borrowed, errors = sources(COX, 4, n=500), np.zeros(2)
    for seed in range(8):
        for side, given in enumerate([borrowed, []]):
            found = transsmap.fit(COX, rows(60, seed, "cox"), given, method=method).coefficients
            errors[side] += sum((found[name] - value) ** 2 for name, value in BETA.items())
    assert errors[0] < 0.5 * errors[1]


def test_the_lasso_and_the_papers_method_are_refused_with_the_reason():
    with pytest.raises(transsmap.StudyError, match="lasso is for family"):
        study("cox", penalty="lasso")
    with pytest.raises(transsmap.ConfigError, match="'paper' is for gaussian outcomes, not cox"):
        transsmap.fit(COX, NEW, method="paper")
