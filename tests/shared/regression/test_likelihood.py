"""The standard scale, and private releases as a reader sees them."""

import numpy as np
import pytest

import transsmap
from transsmap import Study
from transsmap_shared.regression.likelihood import MOMENTUM, Population, influences, likelihoods
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.table import read_rows

LINEAR = {"age": {"mean": 70, "sd": 10}, "smoker": {"mean": 0.3}, "age:smoker": {}, "dose": {"mean": 0, "sd": 1}}
BETA = {"age": 0.05, "smoker": 1.0, "age:smoker": -0.02, "dose": 0.4}
HAZARD = {"family": "cox", "time": "t", "times": [1, 3, 8], "risks": [0.1, 0.25, 0.55]}


def study_of(outcome, **linear):
    content = {"name": "s", "baseline": "shared", "outcome": {"column": "y"} | outcome, "linear": LINEAR | linear}
    return Study.from_dict(content)


def table_of(rows, seed, family, correlation=0.0):
    random = np.random.default_rng(seed)
    z, smoker = random.normal(size=(2, rows)), 1.0 * (random.random(rows) < 0.3)
    age, dose = 70 + 10 * z[0], correlation * z[0] + np.sqrt(1 - correlation**2) * z[1]
    eta = np.c_[age - 70, smoker - 0.3, age * smoker - 21, dose] @ list(BETA.values())
    event, lost = random.exponential(10 * np.exp(-eta)), random.uniform(0, 10, rows)
    y = {"gaussian": 5 + eta + random.normal(size=rows), "cox": event < lost}[family]
    return {"y": 1.0 * y, "t": np.minimum(event, lost), "age": age, "smoker": smoker, "dose": dose}


def pooled(releases, study):
    """By generalised least squares, with the mean χ² of each degree of freedom."""
    scale, beta = StandardScale.of(study), None
    for _ in range(2):
        found = likelihoods(releases, Population.of(scale, releases), beta)
        weighted = [np.linalg.solve(each.V, np.c_[each.K, each.theta]) for each in found]
        sums = sum(each.K.T @ lines for each, lines in zip(found, weighted, strict=True))
        beta = np.linalg.solve(sums[:, :-1], sums[:, -1])
    misses = [(each.theta - each.K @ beta, each.V) for each in found]
    return scale, beta, np.mean([miss @ np.linalg.solve(V, miss) / len(miss) for miss, V in misses])


def test_the_standard_columns_have_the_moments_that_the_figures_imply_and_give_the_same_predictor():
    study = study_of({"mean": 5, "sd": 2}, dose={"mean": 0, "sd": 1, "knots": [-0.5, 1]})
    (rows,), scale = read_rows(table := table_of(30_000, 0, "gaussian"), study), StandardScale.of(study)
    columns, beta = scale.columns(rows), np.random.default_rng(0).normal(size=scale.p)
    assert columns.T @ columns / len(rows) == pytest.approx(scale.moments, abs=0.06)
    stretches = [table["dose"].clip(*ends) for ends in [(None, -0.5), (-0.5, 1), (1, None)]]
    raw = np.column_stack([table["age"], table["smoker"], table["age"] * table["smoker"], *stretches])
    assert np.ptp(raw @ scale.to_units @ beta - 2 * columns @ beta) < 1e-9
    assert scale.from_units @ scale.to_units @ beta == pytest.approx(beta)


def test_the_influences_are_those_of_a_descent_that_is_run():
    rates, inputs = np.linspace(0.1, 0.4, 9), np.random.default_rng(0).normal(size=9)
    velocity, path = 0.0, [0.0]
    for rate, added in zip(rates, inputs, strict=True):
        velocity = MOMENTUM * velocity + added - rate * 1.7 * path[-1]
        path.append(path[-1] + velocity)
    assert influences(rates, 4, np.array([1.7]))[0] @ inputs == pytest.approx(np.mean(path[-4:]))


@pytest.mark.parametrize(
    ("family", "outcome", "baseline"), [("gaussian", {"mean": 5.3, "sd": 1.3}, 5), ("cox", HAZARD, np.log(0.1))]
)
def test_shrunk_releases_pool_to_the_truth_with_the_variance_that_they_state(family, outcome, baseline):
    study = study_of(outcome)
    releases = [transsmap.release(study, table_of(40, m, family, 0.6), "site", secret="test") for m in range(120)]
    scale, beta, chi_square = pooled(releases, study)
    truth = scale.from_units @ list(BETA.values())
    assert beta[: scale.p] == pytest.approx(truth, abs=0.2)
    assert 0.8 < beta[: scale.p] @ truth / (truth @ truth) < 1.25
    assert scale.baseline(beta).mean() == pytest.approx(baseline, abs=0.2)
    assert 0.7 < chi_square < 1.4
    assert 0.2 < Population.of(scale, releases).moments[0, 3] < 0.7  # the figures say 0, and shortening hides some


def test_a_reader_with_other_figures_and_times_finds_the_same_model():
    study = study_of(HAZARD)
    releases = [transsmap.release(study, table_of(3000, m, "cox"), "site", secret="test") for m in range(3)]
    other = study_of(HAZARD | {"times": [3, 8], "risks": [0.4, 0.8]}, age={"mean": 60, "sd": 25}, smoker={"mean": 0.5})
    (own, first, _), (scale, second, _) = pooled(releases, study), pooled(releases, other)
    assert own.from_units @ scale.to_units @ second[: own.p] == pytest.approx(first[: own.p], abs=0.01)
    patient = np.array([-10, 0.2, 9, 0]) @ own.to_units @ first[: own.p]
    assert scale.baseline(second) - patient == pytest.approx([np.log(0.1)] * 2, abs=0.1)
