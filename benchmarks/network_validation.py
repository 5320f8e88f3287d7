"""How often the pooled validation's 90% intervals hold the truth, and how often it notices that the sites differ.

    python benchmarks/network_validation.py [DRAWS]

Each draw makes a network, its private releases and its validation releases. The truth is the performance of the
leave-one-site-out models on 100,000 new patients, with each site's share of them.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import transsmap
from transsmap.validating import Trial, budget_within
from transsmap_agent.privacy import DEFAULT_BUDGET, load
from transsmap_coordinator.consortium.building import with_roll
from transsmap_coordinator.consortium.findings import NetworkValidation
from transsmap_coordinator.sources.roll import Roll

NEW_PATIENTS = 100_000
CASES = {  # the sites, their mean size, the typical log odds, and how far a third of the sites lie from the others
    "30 sites of about 60": (30, 60, 0.0, 0.0),
    "10 sites of about 400": (10, 400, 0.0, 0.0),
    "20 sites of about 300, 8% events": (20, 300, -3.0, 0.0),
    "15 sites of about 200, a third off by 1": (15, 200, 0.0, 1.0),
}


def patients(random: np.random.Generator, count: int, level: float) -> pl.DataFrame:
    """The columns are skewed and correlated, which the study's figures do not say."""
    frail = random.normal(size=count)
    age, marker = 0.6 * frail + 0.8 * random.normal(size=count), (random.gamma(4, 0.5, count) - 2) + 0.3 * frail
    smoker = random.random(count) < 0.3
    died = random.random(count) < expit(level + 0.7 * age + 0.5 * marker + 0.6 * (smoker - 0.3))
    return pl.DataFrame({"age": age, "marker": marker, "smoker": smoker * 1, "died": died * 1})


def one_network(seed: int, sites: int, size: int, level: float, shift: float) -> Iterator[float]:
    random, secret = np.random.default_rng(seed), f"draw {seed}".encode()
    outcome = {"column": "died", "family": "binomial", "mean": round(float(expit(0.85 * level)), 2)}
    linear = {"age": {"mean": 0, "sd": 1}, "marker": {"mean": 0, "sd": 1}, "smoker": {"mean": 0.3}}
    study = transsmap.Study.from_dict({"name": "trial", "baseline": "shared", "outcome": outcome, "linear": linear})
    sizes = np.maximum(size * random.lognormal(-0.18, 0.6, sites), 12).astype(int)
    levels = level + shift * (np.arange(sites) % 3 == 0)
    tables = {f"site {at}": patients(random, sizes[at], levels[at]) for at in range(sites)}
    releases = [transsmap.release(study, rows, site, secret=secret) for site, rows in tables.items()]
    network = transsmap.fit(study, None, releases)
    validations, risks, outcomes = [], [], []
    for at, (site, rows) in enumerate(tables.items()):
        trial, budget = Trial.of(study, network, site), budget_within(DEFAULT_BUDGET)
        validations.append(trial.draw(load(study, rows, budget), budget, site, secret))
        new = patients(random, NEW_PATIENTS * sizes[at] // sizes.sum(), levels[at])
        risks.append(trial.model.predict(new))
        outcomes.append(new["died"].to_numpy())
    scores, died = logit(np.concatenate(risks)), np.concatenate(outcomes)
    slope = LogisticRegression(C=np.inf).fit(scores[:, None], died).coef_[0, 0]
    found = NetworkValidation.of(with_roll(network, Roll(validations=validations)))
    assert found is not None
    for estimate, truth in ((found.auc, roc_auc_score(died, scores)), (found.calibration_slope, slope)):
        yield bool(estimate and estimate.low <= truth <= estimate.high)
        yield estimate.high - estimate.low if estimate else np.nan
    yield bool(found.differ)


def main() -> None:
    warnings.simplefilter("ignore")
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(f"{'':42} AUC held  width  slope held  width  sites differ")
    for name, case in CASES.items():
        found = np.array([list(one_network(seed, *case)) for seed in range(draws)], float)
        (auc, _, slope, _, differ), (_, wide, _, wider, _) = found.mean(axis=0), np.nanmedian(found, axis=0)
        print(f"{name:42} {auc:8.0%} {wide:6.3f} {slope:11.0%} {wider:6.2f} {differ:13.0%}", flush=True)


if __name__ == "__main__":
    main()
