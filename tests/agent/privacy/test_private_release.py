"""Private releases as a source makes them. Each is keyed by a secret, so that no test can fail by chance."""

import warnings

import numpy as np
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


def test_noise_is_fresh_without_a_secret_and_with_one_differs_for_any_other_rows(fresh_noise):
    table = confounded(200)
    changed = table | {"y": np.append(table["y"][:-1], 0.0)}
    counts = [private(ranged(), each, epsilon=0.01).people for each in (table, table, changed)]
    assert counts[0] == counts[1] != counts[2]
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
