"""The audit of a validation release, under honest models and under models built to single one person out."""

import runpy
from dataclasses import replace
from functools import cache
from math import sqrt
from pathlib import Path

import numpy as np
import pytest

from support.validated import BUDGET, network_of
from transsmap.validating import Trial
from transsmap_agent.privacy import DEFAULT_BUDGET, load
from transsmap_coordinator.model.fitted import FittedModel

AUDIT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "privacy_audit.py"))
JOINS = sqrt(2 * BUDGET.rho)
MODELS = {
    "honest": {},
    "only the lone level counts": {"x": 0.0, "w": 0.0, "ward[b]": 0.0, "ward[rare]": 40.0},
    "overflowing": {"x": 1e300, "w": 1e300, "ward[b]": -1e300, "ward[rare]": 1e300},
}


@cache
def trial_of(family, model):
    study = AUDIT["study_of"](family)
    network = network_of(study, {f"s{size}": AUDIT["others"](family, size) for size in (200, 201)})
    trial = Trial.of(study, network, "site")
    predictor = trial.model.record.predictor
    predictor = predictor.model_copy(update={"coefficients": predictor.coefficients | MODELS[model]})
    record = trial.model.record.model_copy(update={"predictor": predictor})
    return replace(trial, model=FittedModel(record, lambda: network.evidence))


def audit(family, model, people, draws, fraction=1.0):
    trial = trial_of(family, model)

    def prepare(study, table):
        data = load(study, table, DEFAULT_BUDGET)
        return lambda: trial.draw(data, BUDGET, "site")

    return AUDIT["audit"](prepare, trial.study, family, people, draws, fraction)


@pytest.mark.parametrize(("model", "people"), list(zip(MODELS, (150, 15, 15), strict=True)))
@pytest.mark.parametrize("family", AUDIT["OUTCOMES"])
def test_nobody_moves_the_sums_past_the_limit_whatever_the_model(family, model, people):
    joins, changes = audit(family, model, people, draws=0)
    assert 0.15 < joins.shift <= JOINS and changes.shift <= 2 * JOINS


@pytest.mark.parametrize(("fraction", "holds"), [(1, True), (0.1, False)])
def test_the_audit_of_whole_releases_passes_and_fails_with_a_tenth_of_the_noise(fraction, holds):
    assert AUDIT["holds"](audit("binomial", "only the lone level counts", 15, 40, fraction), JOINS) is holds


@pytest.mark.parametrize("family", AUDIT["OUTCOMES"])
def test_a_rows_tally_is_the_same_to_the_last_bit_without_the_other_rows(family):
    trial = trial_of(family, "honest")
    rows = load(trial.study, AUDIT["others"](family, 40), DEFAULT_BUDGET).collect(np.ones(40, bool))
    alone = [np.vstack(trial._tally(rows.take(slice(at, at + 1)))) for at in range(40)]
    assert (np.hstack(alone) == np.vstack(trial._tally(rows))).all()
