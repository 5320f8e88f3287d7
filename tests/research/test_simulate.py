import csv

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread

import transsmap
from support.processes import run
from transsmap.research.simulating.comparison import beside_printed, describe, printed
from transsmap.research.simulating.experiments import NUMBERS, experiment
from transsmap.research.simulating.figures import draw, save_figure
from transsmap.research.simulating.simulation import Simulation
from transsmap.studies import additive, simulate
from transsmap_agent.release import new_release
from transsmap_coordinator.averaging.methods import METHODS
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.regression.learners import LocalFit


@pytest.mark.parametrize("table", NUMBERS["table"])
def test_each_table_has_the_cells_and_methods_that_the_paper_prints(table):
    plan, paper = experiment("table", table), printed().filter(table=table).drop("table", "mean", "sd")
    methods = [name for name in plan.methods if name != "auto"]
    ours = {(*cell.labels.values(), metric, name) for cell in plan.cells for metric in plan.metrics for name in methods}
    assert ours == set(paper.rows())


def test_table_3_agrees_with_the_paper_within_sampling_error():
    methods = "paper,simple-average,smoothed-bic,smoothed-aic,target-only,pooled"
    cells = beside_printed(simulate(table=3, replications=20, methods=methods).results)
    assert len(cells) == 72
    assert ((cells["mean"] - cells["printed"]).abs() <= 3.5 * cells["sd"] / np.sqrt(20) + 0.0005).all()


def test_the_weight_on_informative_sites_tends_to_one():
    for line in simulate(figure=2, replications=15).results.partition_by("sources", "method"):
        weight = dict(line.select("n0", "mean").rows())
        assert weight[1000] > 0.95
        assert 1 - weight[1000] < 0.7 * (1 - weight[100])


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_it_measures_the_products_own_fit(method):
    network = additive().draw((7, 0))
    fits = {
        site.name: LocalFit.of(load_dataset(site.study, site.table), METHODS[method].learner(site.study))
        for site in network.sources
    }
    releases = [new_release(network.target.study, name, fit.coefficients) for name, fit in fits.items()]
    if method == "auto":
        releases = [transsmap.release(site.study, site.table, site.name, exact=True) for site in network.sources]
    model = transsmap.fit(network.target.study, network.target.table, releases, method=method)
    expected = np.mean((model.predict(network.new.table) - network.new.mean) ** 2)
    assert simulate(table=1, replications=1, seed=7, methods=method).results["mean"][0] == pytest.approx(expected)


def test_a_seed_gives_the_same_numbers_on_any_cores_and_for_any_methods(tmp_path):
    options = ["--replications", 3, "--lasso-replications", 1, "--seed", 5, "--out", tmp_path / "two.csv"]
    done = run("simulate", "--table", 11, "--jobs", 2, *options)
    with (tmp_path / "two.csv").open() as file:
        assert next(csv.reader(file)) == printed().columns
    two = pl.read_csv(tmp_path / "two.csv")
    assert set(two["method"]) == {"auto", *printed().filter(table=11)["method"]}
    assert "3 replications; 1 for trans-lasso and trans-glm" in done.stdout
    assert f"{two['mean'][0]:.4f} (0.011)" in done.stdout

    few = ["auto", "pooled", "trans-lasso"]
    one = simulate(table=11, replications=3, lasso_replications=1, seed=5, methods=few).results
    assert one["mean"].to_list() == pytest.approx(two.filter(pl.col("method").is_in(few))["mean"].to_list(), rel=1e-7)
    assert simulate(table=11, replications=3, seed=6, methods="auto").results["mean"][0] != one["mean"][0]


def test_a_mean_that_disagrees_is_marked():
    results = printed().filter(table=12).with_columns(pl.col("mean") * pl.Series([1.11, 1.09, *[1.0] * 30]))
    text = describe(Simulation("table", 12, {"trans-hmap": 200}, results))
    assert "0.3075 (0.277)*" in text and "(0.295)*" not in text
    assert "31 of 32 agree" in text


def test_the_misplaced_columns_of_table_8_are_put_right():
    cells = beside_printed(printed().filter(table=8, sources=6, target="correct", method="trans-smap")).sort("n0")
    assert cells["printed"].is_sorted(descending=True) and not cells["mean"].is_sorted(descending=True)


def test_the_high_dimensional_table_reports_both_errors():
    results = simulate(table=12, replications=1, methods="paper,pooled,target-only").results
    sse = dict(results.filter(metric="sse", target="correct").select("method", "mean").rows())
    assert set(results["metric"]) == {"sse", "mspe"}
    assert max(sse["trans-hmap"], sse["target-only"]) < sse["pooled"]


@pytest.mark.parametrize(("figure", "methods"), [(1, "paper"), (4, "target-only"), (6, "trans-smap-loo,pooled")])
def test_figures_are_drawn(figure, methods, tmp_path):
    found = simulate(figure=figure, replications=1, methods=methods)
    save_figure(found.results, tmp_path / "figure.png")
    pixels = imread(tmp_path / "figure.png")
    assert (np.ptp(pixels[..., :3], axis=-1) > 0.2).mean() > 0.001  # some of it is in colour
    for axes in draw(found.results).axes:
        low, high = axes.get_ylim()
        assert all(low <= y <= high for line in axes.lines for y in line.get_ydata())
        assert low > 0 or axes.get_yscale() == "linear"
    assert describe(found).startswith(f"Figure {figure}")


def test_a_figure_is_written_without_being_named(tmp_path):
    run("simulate", "--figure", 2, "--replications", 1, cwd=tmp_path)
    assert (tmp_path / "figure-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one table or one figure"),
        ({"table": 1, "figure": 1}, "one table or one figure"),
        ({"table": 2}, "transsmap evaluate"),
        ({"table": 1, "replications": 0}, "from 1 to"),
        ({"table": 1, "seed": -1}, "from 0 up"),
        ({"table": 1, "methods": "poled"}, "Did you mean 'pooled'"),
        ({"table": 3, "methods": "trans-glm"}, "not a method here"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(transsmap.ConfigError, match=message):
        simulate(**options)


@pytest.mark.parametrize(
    ("name", "message"), [("table.png", "must end in .csv"), ("no/table.csv", "folder that exists")]
)
def test_a_bad_output_is_refused_before_the_run(name, message, tmp_path):
    assert message in run("simulate", "--table", 1, "--out", tmp_path / name, check=False).stderr
