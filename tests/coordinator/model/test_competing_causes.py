"""Models with competing causes and late entry, against the simulation's own true risks."""

import numpy as np
import polars as pl
import pytest

import transsmap
from support.simulated import study, with_cell
from transsmap.sklearn import TranssmapSurvivalAnalysis
from transsmap_coordinator.report import render_report
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.markdown import as_markdown

KEYS = {"levels": ["well", "relapse"], "competing": ["death", "transplant"], "entry": "began"}
FIGURES = {"times": [100, 300], "risks": [0.15, 0.3], "competing_risks": [0.3, 0.5]}
PLAIN = study("cox", {"x1": {}, "x2": {}}, {}, KEYS)
SHARED = study("cox", {name: {"mean": 0, "sd": 1} for name in ("x1", "x2")}, {}, KEYS | FIGURES, baseline="shared")
TRUTH = {"x1": 0.7, "x2": 0.0, "competing/x1": 0.0, "competing/x2": 0.8}


def rates(table):
    return 0.002 * np.exp(0.7 * table["x1"].to_numpy()), 0.004 * np.exp(0.8 * table["x2"].to_numpy())


def cohort(n, seed=0):
    """Half enter late. Both hazards are constant, so the time since entry is exponential."""
    rng = np.random.default_rng(seed)
    table = pl.DataFrame({"x1": rng.normal(size=n), "x2": rng.normal(size=n)})
    began = rng.uniform(0, 100, n) * rng.integers(2, size=n)
    ends = np.array([rng.uniform(50, 600, n), *(rng.exponential(1 / rate) for rate in rates(table))])
    status = np.array(["well", "relapse", "death", "transplant"])[ends.argmin(axis=0)]
    status[(status == "death") & (rng.random(n) < 0.2)] = "transplant"
    return table.with_columns(began=began, days=began + ends.min(axis=0), y=status)


def true_risk(table, at):
    (ours, others), since = rates(table), at - table["began"].to_numpy()
    return ours / (ours + others) * -np.expm1(-(ours + others) * since)


NEW = cohort(200, 999)


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(PLAIN, cohort(3000))


def test_a_risk_is_the_cumulative_incidence_from_the_rows_own_entry(model):
    assert model.coefficients == pytest.approx(TRUTH, abs=0.08)
    assert model.predict(NEW, at=250) == pytest.approx(true_risk(NEW, 250), abs=0.05)
    from_zero = model.predict(NEW.drop("began"), at=250)
    assert from_zero == pytest.approx(true_risk(NEW.with_columns(began=0), 250), abs=0.05)
    assert np.array_equal(model.predict(NEW.with_columns(began=None), at=250), from_zero)
    assert np.array_equal(transsmap.Model.from_json(model.to_json()).predict(NEW.drop("began"), at=250), from_zero)


def test_a_row_that_enters_after_the_time_asked_for_gets_a_reason_and_no_risk(model):
    found = model.predict_details(NEW[:3].with_columns(began=pl.Series([70, 5, 30])), at=[5, 30])
    assert list(found.reasons) == [0] and "'began' is later than the time" in found.reasons[0]
    assert found.values[1, 0] == found.values[2, 1] == 0 < found.values[1, 1]


@pytest.mark.parametrize("seed", range(3))
def test_time_in_which_nobody_was_followed_adds_no_risk_and_gets_a_warning(seed):
    table = cohort(60, seed).with_columns(pl.col("began", "days") + 1000.3)
    found = transsmap.fit(PLAIN, table).predict_details({"x1": [0, 0], "x2": [0, 0], "began": [None, 1000]}, at=1200)
    assert found.values[0] == pytest.approx(found.values[1], abs=0.015) and list(found.warnings) == [0]


def test_an_explanation_sums_to_the_risk_and_counts_what_acts_through_the_competing_hazard(model):
    parts, risks = model.explain(NEW, at=[150, 250]), model.predict(NEW, at=[150, 250])
    for time, risk in zip(("150", "250"), risks.T, strict=True):
        assert parts.select(f"^.*_{time}$").sum_horizontal().to_numpy() == pytest.approx(np.log(-np.log1p(-risk)))
    assert np.corrcoef(parts["effect_x2_250"], NEW["x2"])[0, 1] < -0.9
    assert model.explain(NEW)["effect_x2"].abs().max() < 0.25


def test_intervals_hold_the_true_risk_about_as_often_as_they_say():
    inside = []
    for seed in range(12):
        lower, upper = transsmap.fit(PLAIN, cohort(300, seed), method="refit").predict_interval(NEW, at=200)
        inside.append((lower <= true_risk(NEW, 200)) & (true_risk(NEW, 200) <= upper))
    assert 0.83 < np.mean(inside) < 0.97


@pytest.mark.parametrize(
    ("declared", "options"), [(PLAIN, {"exact": True}), (PLAIN, {"secret": "s"}), (SHARED, {"secret": "s"})]
)
def test_each_kind_of_release_lends_to_both_hazards(declared, options):
    sources = [transsmap.release(declared, cohort(600, seed), f"s{seed}", **options) for seed in range(1, 5)]
    fitted = transsmap.fit(declared, cohort(40), sources)
    assert fitted.coefficients == pytest.approx(TRUTH, abs=0.3)
    assert fitted.weights["target"] < 0.7 > fitted.competing_weights["target"]
    assert "death or transplant as competing causes" in " ".join(str(fitted).split())


@pytest.mark.parametrize("rows", [0, 5])
def test_the_network_model_gives_cumulative_incidences(rows):
    sources = [transsmap.release(SHARED, cohort(300, seed), f"s{seed}", secret="s") for seed in range(1, 9)]
    fitted = transsmap.fit(SHARED, cohort(rows) if rows else None, sources)
    assert np.abs(fitted.predict(NEW, at=250) - true_risk(NEW, 250)).mean() < 0.04


def test_a_paper_lends_to_the_hazard_that_it_names():
    def paper(name, effects):
        spans = {key: {"value": value, "low": value - 0.1, "high": value + 0.1} for key, value in effects.items()}
        return transsmap.Published.from_dict({"name": name, "scale": "coefficient", "effects": spans})

    papers = [paper("relapse", {"x1": 0.7, "x2": 0}), paper("death", {"competing/x1": 0, "competing/x2": 0.8})]
    fitted = transsmap.fit(PLAIN, cohort(60), papers)
    assert (set(fitted.weights), set(fitted.competing_weights)) == ({"target", "relapse"}, {"target", "death"})
    assert not fitted.left_out and "competing/x2" in as_markdown(Edition(fitted))
    only = transsmap.fit(PLAIN, cohort(60), papers[1:])
    assert "and 1 source" in " ".join(str(only).split()) and f"{only.competing_weights['death']:.3f}" in str(only)
    assert "borrows coefficients from death" in as_markdown(Edition(only))
    assert "With the sources" in render_report(only) and ">left out<" not in render_report(only)
    assert only.validate(cohort(300, 1), at=200).gain


def test_a_target_that_saw_no_competing_cause_still_gets_a_model():
    table = cohort(100).with_columns(pl.col("y").replace(["death", "transplant"], "well"))
    alone = transsmap.fit(study("cox", {"x1": {}, "x2": {}}, {}, KEYS | {"competing": []}), table)
    assert transsmap.fit(PLAIN, table).predict(NEW, at=200) == pytest.approx(alone.predict(NEW, at=200), abs=0.01)


def test_a_warning_about_the_rows_comes_once_and_not_once_for_each_hazard():
    with pytest.warns(UserWarning, match="lack a value") as caught:
        transsmap.fit(PLAIN, with_cell(cohort(60), "x1", 0, None))
    assert len(caught) == 1


def test_a_validation_finds_the_risks_calibrated_and_names_the_causes(model):
    found = model.validate(cohort(3000, 5), at=250)
    assert found.bias.low < 0 < found.bias.high and found.calibration_slope.low < 1 < found.calibration_slope.high
    assert "competing causes are death or transplant" in str(found)


def test_the_printed_table_of_the_baseline_gives_the_models_risk(model):
    text = as_markdown(Edition(model, at=(200.0,)))
    lines = text[text.index("## Baseline") : text.index("## Worked")].splitlines()
    table = np.array([line.strip("| ").split(" | ") for line in lines if line[2:3].isdigit()], float)
    a, b = np.diff(table[:, 1:], axis=0).T
    risk = np.sum(np.exp(-table[:-1, 1:].sum(axis=1)) * a / (a + b) * -np.expm1(-a - b))
    typical = {name: [value] for name, value in model.record.typical.items()}
    assert model.predict(typical, at=200) == pytest.approx([risk], abs=1e-6) and "where the model gives" not in text


def test_the_estimator_takes_the_causes_as_numbers_and_gives_the_models_curves():
    table = cohort(300)
    causes = table["y"].replace_strict(["well", "relapse", "death", "transplant"], [0, 1, 2, 2])
    y, x = np.rec.fromarrays([causes, table["days"]]), table.select("x1", "x2", "began")
    estimator, direct = TranssmapSurvivalAnalysis(PLAIN).fit(x.to_numpy(), y), transsmap.fit(PLAIN, table)
    curves = estimator.predict_cumulative_incidence(x[:5])
    assert [curve(200) for curve in curves] == pytest.approx(direct.predict(x[:5], at=200))
    assert 0.6 < estimator.score(x, y) == estimator.score(table)


def test_start_stop_rows_give_the_risks_and_figures_of_the_whole_rows():
    declared, whole = study("cox", {"x1": {}, "x2": {}}, {}, KEYS, id="who"), cohort(400).with_row_index("who")
    later = whole.filter(pl.col("days") > 150)
    before = whole.with_columns(
        pl.col("days").clip(0, 150), y=pl.when(pl.col("days") > 150).then(pl.lit("well")).otherwise("y")
    )
    split = pl.concat([before, later.with_columns(began=150.0)])
    ours, theirs = (transsmap.fit(declared, each) for each in (split, whole))
    assert ours.predict(NEW, at=250) == pytest.approx(theirs.predict(NEW, at=250), abs=0.02)
    found, expected = (theirs.validate(each, at=250) for each in (split, whole))
    for name in ("brier", "concordance", "bias", "calibration_slope"):
        assert dict(getattr(found, name)) == pytest.approx(dict(getattr(expected, name)), abs=2e-3), name


@pytest.mark.parametrize("transform", [None, "log"])
def test_a_shared_curve_levels_off_a_little_beyond_the_rows(transform):
    table = cohort(300).with_columns(x=pl.col("x1").exp(), y=pl.col("x1").exp() + pl.col("x2") / 9)
    fitted = transsmap.fit(study(linear={"x": {"knots": [1, 2], "transform": transform}}, smooth={}), table)
    top = table["x"].max()
    inside, edge, far, farther = fitted.predict({"x": [0.98 * top, top, 30 * top, 1e6]})
    assert inside < edge < far == farther < 2 * edge
