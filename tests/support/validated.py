"""Simulated networks of every family, and their sites' validation releases."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import expit

import transsmap
from transsmap.validating import Trial, budget_within
from transsmap_agent.privacy import DEFAULT_BUDGET, Budget, load
from transsmap_coordinator.consortium.building import with_roll
from transsmap_coordinator.consortium.findings import NetworkValidation
from transsmap_coordinator.sources.roll import Roll

BUDGET = budget_within(DEFAULT_BUDGET)
NO_NOISE = replace(Budget.of(3), rho=1e6)
_TIMED = {"family": "cox", "time": "days", "times": [50, 150], "risks": [0.2, 0.4]}
OUTCOMES = {
    "gaussian": {"mean": 0, "sd": 1.4},
    "binomial": {"family": "binomial", "mean": 0.5},
    "poisson": {"family": "poisson", "mean": 1.2, "sd": 1.5},
    "cox": _TIMED,
    "competing": _TIMED | {"competing": ["2"], "competing_risks": [0.1, 0.2]},
}
LINEAR = {
    "age": {"mean": 60, "sd": 10, "label": "Age <years>"},
    "crp": {"transform": "log", "mean": 2, "sd": 1},
    "smoker": {"mean": 0.3},
    "ward": {"levels": ["c", "a", "b"], "shares": [5, 3, 2]},
}


def keys(family="binomial", **more):
    outcome = {"column": "y", **OUTCOMES[family]}
    return {"name": "trial", "baseline": "shared", "outcome": outcome, "linear": LINEAR, **more}


def study(family="binomial", **more):
    return transsmap.Study.from_dict(keys(family, **more))


def rows(family, n, seed, shift=0.0, strength=1.0):
    """A time to an event is censored at random, for about half of the people by day 150."""
    rng = np.random.default_rng(seed)
    age, crp, smoker = rng.normal(62, 11, n), rng.normal(2, 1, n), (rng.random(n) < 0.35) * 1
    ward = rng.choice(list("cab"), n, p=[0.5, 0.4, 0.1])
    eta = shift + strength * (0.06 * (age - 62) + 0.4 * (crp - 2) + 0.5 * (smoker - 0.35) + 0.3 * (ward == "a"))
    table = pl.DataFrame({"age": age, "crp": np.exp(crp), "smoker": smoker, "ward": ward})
    if family in ("cox", "competing"):
        other = rng.exponential(500, n) if family == "competing" else np.full(n, np.inf)
        times = np.array([rng.uniform(0, 300, n), rng.exponential(300 * np.exp(-eta)), other])
        return table.with_columns(y=times.argmin(axis=0), days=times.min(axis=0), first=times[1:].min(axis=0))
    draws = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": (rng.random(n) < expit(eta)) * 1,
        "poisson": rng.poisson(np.exp(0.6 * eta) * rng.gamma(4, 0.25, n)),
    }
    return table.with_columns(y=draws[family])


def network_of(the_study, tables):
    return transsmap.fit(the_study, None, [transsmap.release(the_study, table, site) for site, table in tables.items()])


def validations(the_study, network, tables, budget=BUDGET):
    """The noise is keyed without the network's id, which differs from run to run."""
    everyone, found = the_study.with_keys(impute=True), []
    for site, table in tables.items():
        trial = replace(Trial.of(the_study, network, site), validates="any")
        drawn = trial.draw(load(everyone, table, DEFAULT_BUDGET), budget, site)
        found.append(drawn.model_copy(update={"validates": network.network.id}))
    return found


def pooled(network, releases):
    return NetworkValidation.of(with_roll(network, Roll(validations=releases)))
