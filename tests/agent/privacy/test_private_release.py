"""Private releases as a source makes them. Each is keyed by a secret, so that no test can fail by chance."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import transsmap
from transsmap import Release, Study
from transsmap_agent.privacy import DEFAULT_BUDGET, Budget, draw, load
from transsmap_shared.data import chunks
from transsmap_shared.errors import StudyError

pytestmark = pytest.mark.filterwarnings("ignore:transsmap.release keeps no ledger")


def ranged(**changes):
    content = {
        "name": "plain",
        "outcome": {"column": "y", "range": [-20, 20]},
        "linear": {"x": {"range": [-5, 5]}, "g": {"levels": ["a", "b"]}},
        "smooth": {"z": {"range": [0, 1]}},
    }
    return Study.from_dict(content | changes)


def confounded(rows):
    random = np.random.default_rng(1)
    z, g = random.random(rows), random.integers(2, size=rows)
    x = random.normal(np.sin(5 * z))
    y = 1.5 * x - g + 2 * np.sin(5 * z) + random.normal(0, 0.5, rows)
    return {"y": y, "x": x, "g": np.array(["a", "b"])[g], "z": z}


def private(study, table, **options):
    return transsmap.release(study, table, "site", **{"secret": "test"} | options)


def test_ranges_and_an_epsilon_recover_confounded_coefficients():
    release = private(ranged(), confounded(6000), epsilon=1)
    assert release.coefficients == pytest.approx({"x": 1.5, "g[b]": -1}, abs=0.1)
    assert (release.kind, release.epsilon, release.delta, release.baseline) == ("private", 1, 1e-6, None)
    assert Release.from_json(release.to_json()) == release


@pytest.mark.parametrize("levels", [{}, {"levels": [0, 1]}])
def test_a_yes_or_no_outcome_needs_no_figure_beside_the_ranges(levels):
    table = confounded(6000)
    table["y"] = 1 * (np.random.default_rng(0).logistic(0.8 * table["x"]) > 0)
    release = private(ranged(outcome={"column": "y", "family": "binomial"} | levels), table, epsilon=3)
    assert release.coefficients == pytest.approx({"x": 0.8, "g[b]": 0}, abs=0.2)


def test_a_time_to_an_event_with_named_levels_takes_its_figures_from_the_range_of_its_time():
    table = drawn("cox", 6000)
    table["y"] = np.where(table.y, "dead", "alive")
    outcome = {"column": "y", "family": "cox", "time": "t", "levels": ["alive", "dead"], "range": [0, 12]}
    release = private(ranged(outcome=outcome, linear={"x": {"range": [-5, 5]}}, smooth={}), table, epsilon=3)
    assert release.coefficients["x"] == pytest.approx(BETA["x"], abs=0.1)


def test_noise_is_fresh_without_a_secret_and_with_one_differs_for_any_other_rows(fresh_noise):
    table = confounded(200)
    changed = table | {"y": np.append(table["y"][:-1], 0.0)}
    first, again, other = (private(ranged(), each, epsilon=0.1) for each in (table, table, changed))
    assert (first.coefficients, first.people) == (again.coefficients, again.people)
    assert first.people != other.people  # the true count is the same, so only the noise differs
    first, second = (private(ranged(), table, epsilon=1, secret="").coefficients for _ in range(2))
    assert first != second


def test_a_shared_curve_and_a_local_term_are_fitted_and_only_the_curve_leaves():
    table = confounded(6000)
    table["w"] = 1 * (table["x"] + np.random.default_rng(0).normal(size=6000) > 0)
    table["y"] += np.maximum(table["x"], 0.5) + 2 * table["w"]
    study = ranged(
        linear={"x": {"range": [-5, 5], "knots": [0.5]}}, local={"g": {"levels": ["a", "b"]}, "w": {"levels": [0, 1]}}
    )
    release = private(study, table, epsilon=4)
    assert release.coefficients == pytest.approx({"x[below 0.5]": 1.5, "x[above 0.5]": 2.5}, abs=0.1)
    assert not {'"g[b]"', '"w[1]"', '"z"', '"start"'} & set(release.to_json().replace(":", " ").split())


def test_with_little_noise_the_fit_is_least_squares_in_the_studys_units():
    random, rows = np.random.default_rng(2), 1500
    year, dose = random.normal(2000, 5, rows), random.lognormal(3, 0.5, rows)
    ward, z = random.choice(3, rows, p=[0.6, 0.35, 0.05]), random.gamma(9, 1, rows)
    log_dose, b, c = np.log(dose), ward == 1, ward == 2
    terms = np.c_[year, log_dose, b, c, b * log_dose, c * log_dose, year * log_dose]
    log_y = terms @ [0.02, -20, 0.5, -1, 0.2, 0.1, 0.01] - 40 + 0.01 * z**2 + random.normal(0, 0.1, rows)
    study = ranged(
        outcome={"column": "y", "transform": "log", "range": [1e-6, 1e9]},
        linear={
            "year": {"range": [0, 3000]},
            "dose": {"transform": "log", "range": [0.1, 1e4]},
            "ward": {"levels": [0, 1, 2]},
            "never": {},
            "ward:dose": {},
            "year:dose": {},
            "never:year": {},
        },
        smooth={"z": {"range": [0, 100], "df": 3}},
        absent=["never"],
    )
    release = private(study, {"y": np.exp(log_y), "year": year, "dose": dose, "ward": ward, "z": z}, epsilon=1e6)
    assert [name for name, value in release.coefficients.items() if value is None] == ["never", "never:year"]
    found, errors = (
        [each[term.name] for term in study.coefficients] for each in (release.coefficients, release.errors)
    )
    inverse = np.linalg.pinv(np.c_[terms, np.vander(z, 4)])[:7]
    standard_errors = 0.1 * np.linalg.norm(inverse, axis=1)
    assert np.all(abs(found - inverse @ log_y) < 0.5 * standard_errors)
    assert errors == pytest.approx(standard_errors, rel=0.3)


@pytest.mark.parametrize("epsilon", [0.001, 1, 1e6])
@pytest.mark.parametrize("values", [[], [0.5] * 300, [1e308, -1e308] * 150, [np.nan, np.inf] * 5, [0] * 299 + [1e308]])
@pytest.mark.parametrize("limit", [5, 1e99, 1e-99])
def test_no_table_makes_a_draw_from_ranges_fail_or_warn(values, epsilon, limit):
    study = ranged(
        linear={"x": {"range": [-limit, limit]}, "v": {"range": [0, limit]}, "x:v": {}},
        smooth={"z": {"range": [0, 1], "df": 8, "degree": 5}},
    )
    table, budget = dict.fromkeys(study.variables, np.array(values, float)), Budget.of(epsilon)
    with warnings.catch_warnings(action="error"):
        release = draw(load(study, table, budget), budget, "site", b"test")
    assert np.isfinite([*release.coefficients.values(), *release.errors.values()]).all()


def test_with_ranges_bad_cells_are_clamped_or_dropped_in_silence(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("y,x,g,z\n1,999,b,0.75\n1,text,a,0.5\n1,1,other,0.5\n,1,a,0.5\n")
    with warnings.catch_warnings(action="error"):
        data = load(ranged(), path, Budget.of(1))
    assert data.map(lambda rows: {name: each.tolist() for name, each in rows.values.items()}) == [
        {"y": [1], "x": [5], "g": [1], "z": [0.75]}
    ]


def test_rows_past_the_memory_limit_give_the_same_release(monkeypatch):
    held = private(ranged(), confounded(40_000), epsilon=8)
    monkeypatch.setattr(chunks, "MEMORY_BYTES", 0)
    assert private(ranged(), confounded(40_000), epsilon=8).coefficients == held.coefficients


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outcome": {"column": "y"}, "linear": {"x": {}}, "smooth": {"z": {}}}, "figures for 'y', 'x', 'z'.*range"),
        ({"linear": {"x": {"range": [0, 5], "transform": "log"}}}, "figures for 'x'.*above 0"),
        ({"outcome": {"column": "y", "family": "poisson"}}, "figures for 'y'"),
        ({"penalty": "lasso"}, "does not cover the lasso"),
    ],
)
def test_a_study_that_cannot_be_private_is_refused_before_any_row_is_read(changes, message):
    with pytest.raises(StudyError, match=message):
        load(ranged(**changes), "no-such-file.csv", DEFAULT_BUDGET)


BETA = {"x": 0.5, "smoker": -0.4}
OUTCOMES = {
    "costs": {"mean": 1, "sd": 1.7},
    "rare": {"family": "binomial", "mean": 0.02},
    "counts": {"family": "poisson", "mean": 3, "sd": 5, "exposure": "days"},
    "cox": {"family": "cox", "time": "t", "times": [1, 3, 8], "risks": [0.15, 0.3, 0.5]},
}


def figured(kind, outcome=(), **keys):
    linear = {"x": {"mean": 0, "sd": 1}, "smoker": {"mean": 0.3}}
    content = {"name": "figured", "outcome": {"column": "y", **OUTCOMES[kind], **dict(outcome)}, "linear": linear}
    return Study.from_dict(content | keys)


def drawn(kind, rows, seed=0):
    random = np.random.default_rng(seed)
    x, smoker, days = random.normal(size=rows), 1.0 * (random.random(rows) < 0.3), random.uniform(100, 700, rows)
    risk = np.exp(BETA["x"] * x + BETA["smoker"] * (smoker - 0.3))
    event, lost = random.exponential(10 / risk), random.uniform(0, 12, rows)
    y = {
        "costs": risk * random.lognormal(-0.6, 1, rows),
        "rare": random.random(rows) < 0.018 * risk / (1 + 0.018 * risk),
        "counts": random.poisson(days / 150 * risk * random.gamma(1, 1, rows)),
        "cox": event < lost,
    }
    return pd.DataFrame({"y": 1.0 * y[kind], "x": x, "smoker": smoker, "days": days, "t": np.minimum(event, lost)})


@pytest.mark.parametrize("kind", OUTCOMES)
def test_with_figures_a_large_site_is_private_by_default_and_near_its_exact_fit(kind):
    table = drawn(kind, 20_000)
    release, exact = private(figured(kind), table), transsmap.release(figured(kind), table, "site", exact=True)
    assert release.kind == "private" and 1 <= release.epsilon <= 3 and release.baseline is None
    assert release.people == pytest.approx(20_000, abs=40)
    assert release.coefficients["x"] == pytest.approx(exact.coefficients["x"], rel=0.1)
    assert all(0.5 < release.errors[name] / exact.errors[name] < 2 for name in BETA)


@pytest.mark.parametrize(
    ("kind", "truth"),
    [
        ("rare", {"intercept": np.log(0.018)}),
        ("counts", {"intercept": -np.log(150)}),
        ("cox", dict.fromkeys(["log hazard[to 1]", "log hazard[to 3]", "log hazard[to 8]"], np.log(0.1))),
    ],
)
def test_a_shared_baseline_is_the_typical_patients_whatever_the_figures_said(kind, truth):
    release = private(figured(kind, baseline="shared"), drawn(kind, 20_000))
    assert release.baseline == pytest.approx(truth, abs=0.15)


def test_a_very_large_site_spends_less_unless_its_owner_sets_epsilon():
    table = drawn("costs", 100_000)
    lowered, full = private(figured("costs"), table), private(figured("costs"), table, epsilon=3)
    assert lowered.epsilon < 1.5 and lowered.privacy.rho <= Budget.of(lowered.epsilon).rho
    assert (full.epsilon, full.privacy.rho) == (3, DEFAULT_BUDGET.rho)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_eleven_people_release_everything_even_with_no_event_and_an_empty_column(kind):
    table = drawn(kind, 11).assign(y=0.0, smoker=np.nan)
    with pytest.warns(transsmap.TranssmapWarning):
        release = private(figured(kind, impute=True), table)
    assert np.isfinite([*release.coefficients.values(), *release.errors.values()]).all()
    with pytest.raises(transsmap.DisclosureError, match="at least 11"):
        private(figured(kind), drawn(kind, 10))


def test_a_persons_rows_count_once_across_partitions():
    table = drawn("rare", 600).assign(patient=np.arange(600) % 100)
    study = figured("rare", id="patient")
    whole, parted = (private(study, each) for each in (table, dd.from_pandas(table, npartitions=3)))
    assert whole.people == pytest.approx(100, abs=40)
    assert (parted.people, parted.coefficients) == (whole.people, whole.coefficients)


def test_splitting_follow_up_into_start_stop_rows_changes_nothing_but_the_noise():
    table = drawn("cox", 4000).assign(patient=np.arange(4000), t0=0.0)
    halves = pd.concat([table.assign(t=table.t / 2, y=0.0), table.assign(t0=table.t / 2)])
    study = figured("cox", {"entry": "t0"}, id="patient", baseline="shared")
    one, two = (private(study, each, epsilon=100) for each in (table, halves))
    assert two.coefficients == pytest.approx(one.coefficients, abs=0.02)
    assert two.baseline == pytest.approx(one.baseline, abs=0.03)
    assert two.errors == pytest.approx(one.errors, rel=0.2)


def test_competing_causes_get_a_hazard_each():
    table = drawn("cox", 10_000)
    other = np.random.default_rng(1).exponential(15 * np.exp(0.6 * table.x))
    table = table.assign(y=np.where(other < table.t, 2, table.y), t=np.minimum(other, table.t))
    study = figured("cox", {"competing": [2], "competing_risks": [0.05, 0.15, 0.3]}, baseline="shared")
    release = private(study, table)
    assert release.coefficients == pytest.approx(BETA | {"competing/x": -0.6, "competing/smoker": 0}, abs=0.12)
    assert release.baseline["competing/log hazard[to 3]"] == pytest.approx(-np.log(15), abs=0.15)


def test_a_small_sites_errors_cover_its_shrinkage():
    releases = [private(figured("cox"), drawn("cox", 25, seed)) for seed in range(60)]
    misses = np.array([[(r.coefficients[name] - BETA[name]) / r.errors[name] for name in BETA] for r in releases])
    assert 0.6 < np.sqrt(np.mean(misses**2)) < 1.3
