"""An exact release's errors and effective people, against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import transsmap
from support import simulated
from support.simulated import BETA, rows, study
from transsmap_agent.disclosure import Rules
from transsmap_agent.disclosure.exact import without_extremes
from transsmap_agent.disclosure.people import by_person
from transsmap_shared.data import dataset
from transsmap_shared.data.dataset import load_dataset

FAMILIES = ["gaussian", "binomial", "poisson", "cox"]


def influence_of(table, the_study):
    """The effective people and the sandwich standard errors, in the order of BETA."""
    fits, dropped = without_extremes(by_person(load_dataset(the_study, table)), Rules())
    influence, order = fits[""], [fits[""].found.names.index(k) for k in BETA]
    assert not dropped
    return influence.effective[order], np.sqrt(influence.sandwich[order]) * influence.found.basis.units


def shifts_by_hand(table, family):
    """H⁻¹x × spread for each row, on the four shared coefficients."""
    x, y = simulated.plain_design(table), table["y"].to_numpy()
    if family == "cox":
        x = np.delete(x, 4, axis=1)
        fit = sm.PHReg(table["days"].to_numpy() + 1, x, y, ties="efron").fit()
        return (x - x[y > 0].mean(axis=0)) @ fit.cov_params()[:, :4]
    model = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson}[family]
    fit = sm.GLM(y, x, model()).fit()
    mean = fit.mu
    spread = {"gaussian": 1 + 0 * mean, "binomial": np.maximum(mean, 1 - mean), "poisson": np.maximum(mean**0.5, 1)}
    return spread[family][:, None] * x @ fit.normalized_cov_params[:, :4]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_effective_people_follow_their_formula(family, monkeypatch):
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 400)
    shifts = shifts_by_hand(table := rows(1000, 3, family), family)
    expected = np.sum(shifts**2, axis=0) ** 2 / np.sum(shifts**4, axis=0)
    assert influence_of(table, study(family))[0] == pytest.approx(expected, rel=0.15 if family == "cox" else 0.04)


@pytest.mark.parametrize("kind", ["overdispersed", "visits", "uneven spread"])
def test_the_variances_are_the_sandwich_estimate_by_person(kind, monkeypatch):
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 400)
    table, random, family, keys = rows(1500), np.random.default_rng(0), sm.families.Gaussian(), {}
    table = table.with_columns(patient=np.arange(1500))
    if kind == "overdispersed":
        counts = random.poisson(np.exp(table["eta"].to_numpy() / 4 + 3) * random.gamma(8, 1 / 8, 1500))
        table, family, keys = table.with_columns(y=counts), sm.families.Poisson(), {"family": "poisson"}
    elif kind == "visits":
        table, keys = simulated.visits(250, 6).sample(fraction=1, shuffle=True, seed=0), {"id": "patient"}
    else:
        table = table.with_columns(y=pl.col("eta") + random.uniform(-1, 1, 1500) * (1 + np.abs(table["x1"].to_numpy())))
    fit = sm.GLM(table["y"].to_numpy(), simulated.plain_design(table), family)
    expected = fit.fit(cov_type="cluster", cov_kwds={"groups": table["patient"].to_numpy().astype(int)}).bse[:4]
    assert influence_of(table, study(**keys))[1] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_its_errors_are_powers_of_two_and_it_has_no_count(family):
    release = transsmap.release(study(family), rows(300, family=family), "A", exact=True)
    values, errors = (np.array(list(each.values())) for each in (release.coefficients, release.errors))
    assert not np.any(np.log2(errors) % 1) and np.all(np.abs(values - list(BETA.values())) < 4 * errors)
    assert (release.kind, release.people, release.epsilon) == ("exact", None, None)
