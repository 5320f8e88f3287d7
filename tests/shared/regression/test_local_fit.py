import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Lasso

from support import simulated
from support.simulated import REFERENCE, SAMPLES, rows, study
from transsmap_shared.data import chunks, dataset
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.regression import learners
from transsmap_shared.regression.basis import Shape
from transsmap_shared.regression.lasso import paper_grid
from transsmap_shared.regression.learners import LocalFit


def beta(the_study, table, **options):
    return np.array(list(LocalFit.of(load_dataset(the_study, table), **options).coefficients.values()))


@pytest.mark.parametrize(
    ("case", "file", "site", "outcome", "smooth"),
    [
        ("simulated", REFERENCE / "basic/source1.csv", None, {}, ["z1", "z2", "z3"]),
        (
            "houses",
            SAMPLES / "houses/rows.csv",
            "North_Ames",
            {"column": "sale_price", "transform": "log"},
            ["gr_liv_area", "year_built", "lot_area"],
        ),
        ("clinics", SAMPLES / "clinics/rows.csv", "MN", {"column": "depth_visit5"}, ["depth_base", "age"]),
    ],
)
def test_automatic_smoothness_agrees_with_mgcv(case, file, site, outcome, smooth):
    expected = json.loads((REFERENCE / "mgcv.json").read_text())[case]
    table = pl.read_csv(file, infer_schema=False).filter(pl.col("site") == site if site else True)
    linear = {name: {} for name in expected["coefficients"]}
    local = LocalFit.of(load_dataset(study(linear=linear, smooth={z: {} for z in smooth}, outcome=outcome), table))
    assert local.fit.edf == pytest.approx(expected["edf"], abs=0.05)
    for name, value in expected["coefficients"].items():
        assert local.coefficients[name] == pytest.approx(value, abs=0.005 * expected["errors"][name])


def test_a_column_near_a_billion_and_columns_of_any_scale_lose_nothing():
    table = rows().with_columns(x1=(pl.col("x1") * 1024).round() / 1024)
    moved = table.with_columns(x1=pl.col("x1") + 2**30, x2=pl.col("x2") * 1e-12, z=pl.col("z") * 1e15)
    assert beta(study(), moved) * [1, 1e-12, 1, 1] == pytest.approx(simulated.least_squares(table)[:4], rel=1e-9)


@pytest.mark.parametrize("term", [{}, {"df": 6}])
@pytest.mark.parametrize("values", [1, 2, 3, 5])
def test_a_smooth_column_with_few_values_gets_no_more_freedom_than_a_category(term, values):
    table = rows().with_columns(z=(pl.col("z") * values).floor())
    local = LocalFit.of(load_dataset(study(smooth={"z": term}), table))
    assert local.fit.edf <= 4 + values + 1e-6
    assert list(local.coefficients.values()) == pytest.approx(list(simulated.BETA.values()), abs=0.5)


def test_an_interaction_is_the_product_of_its_columns():
    table = rows()
    plain = simulated.plain_design(table)
    design = np.column_stack([plain[:, :4], plain[:, 2:4] * plain[:, :1], plain[:, 0] * plain[:, 1], plain[:, 4:]])
    expected = np.linalg.lstsq(design, table["y"].to_numpy())[0][:7]
    assert beta(study(linear=simulated.LINEAR | {"ward:x1": {}, "x1:x2": {}}), table) == pytest.approx(expected)


def test_exposure_is_an_offset():
    days = np.random.default_rng(1).uniform(1, 900, 400)
    table = rows(400).with_columns(days=days)
    table = table.with_columns(y=np.random.default_rng(2).poisson(days / 100 * np.exp(table["eta"].to_numpy())))
    design, y, theta = simulated.plain_design(table), table["y"].to_numpy(), np.zeros(8)
    for _ in range(50):
        mean = days * np.exp(design @ theta)
        theta += np.linalg.solve(design.T * mean @ design, design.T @ (y - mean))
    assert beta(study("poisson", outcome={"exposure": "days"}), table) == pytest.approx(theta[:4], abs=1e-8)


@pytest.mark.parametrize("smooth", [{"z": {}}, {"z": {"df": 3}}])
@pytest.mark.parametrize(
    ("family", "outcome", "term"),
    [
        ("binomial", (pl.col("x1") > 0).cast(float), 0),
        ("binomial", pl.col("y") * (pl.col("ward") != "c"), 3),
        ("poisson", pl.col("y") * (pl.col("ward") != "c"), 3),
    ],
    ids=["separation", "a level without events", "a level without counts"],
)
def test_where_no_estimate_exists_the_coefficient_is_large_but_sensible(family, outcome, term, smooth):
    found = beta(study(family, smooth=smooth), rows(family=family).with_columns(y=outcome))
    assert 2 < abs(found[term]) < 8
    assert np.abs(found).max() < 8


def test_overdispersed_counts_do_not_make_a_straight_curve_wiggly():
    spent = []
    for seed in range(10):
        rng, table = np.random.default_rng(seed), rows(400, seed)
        counts = rng.poisson(10 * np.exp(0.3 * table["x1"].to_numpy()) * rng.gamma(1, 1, 400))
        spent.append(
            LocalFit.of(load_dataset(study("poisson", smooth={"z": {}}), table.with_columns(y=counts))).fit.edf
        )
    assert np.mean(spent) < 7  # a straight line makes 6, and trusting the Poisson variance nearly 11


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_chunks_in_a_scratch_file_and_a_warm_start_give_the_same_fit(family, monkeypatch):
    table, the_study = rows(3000, family=family), study(family)
    whole = beta(the_study, table)
    monkeypatch.setattr(dataset, "_CACHE_ROWS", 700)
    monkeypatch.setattr(chunks, "MEMORY_BYTES", 40_000)
    monkeypatch.setattr(learners, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(learners, "_WARM_UP_ROWS", 500)
    assert beta(the_study, table) == pytest.approx(whole, abs=1e-8)


def wide(n, p=120, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p)
    y = x[:, :4] @ [1, -1, 1, -1] + rng.normal(size=n)
    table = pl.DataFrame(x, schema=[f"x{j}" for j in range(p)]).with_columns(y=y, z=rng.random(n))
    return x, y, table, {f"x{j}": {} for j in range(p)}


def test_the_papers_lasso_is_a_lasso_solution_on_its_grid():
    x, y, table, linear = wide(80)
    found = beta(study(linear=linear, smooth={}, penalty="lasso"), table, learner=learners.Lasso(Shape(3), paper_grid))
    grid = np.sqrt(2 * np.log(120) / 80) * np.linspace(1, 0.1, 20)
    solutions = [Lasso(alpha, tol=1e-10).fit(x / x.std(axis=0), y).coef_ / x.std(axis=0) for alpha in grid]
    assert min(np.abs(found - each).max() for each in solutions) < 5e-3


def test_the_default_lasso_suits_any_units_and_sits_beside_a_curve():
    _, _, table, linear = wide(100)
    table = table.with_columns(y=pl.col("y") + 3 * (6 * pl.col("z")).sin())
    the_study = study(linear=linear, smooth={"z": {}}, penalty="lasso")
    found = beta(the_study, table)
    assert found[:4] == pytest.approx([1, -1, 1, -1], abs=0.4)
    assert np.count_nonzero(found) < 30
    assert beta(the_study, table.with_columns(y=pl.col("y") * 1e6)) == pytest.approx(found * 1e6, abs=1)
