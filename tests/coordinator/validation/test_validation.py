import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import transsmap
from support.processes import run
from support.small_network import model_of, rows_of, saved_fit, study_of
from transsmap_coordinator.evidence.uncertainty import Reading
from transsmap_coordinator.report import render_validation
from transsmap_coordinator.validation.scoring import validate

LOSSES = {
    "gaussian": metrics.mean_squared_error,
    "log": lambda y, predicted: metrics.mean_squared_error(np.log(y), np.log(predicted)),
    "poisson": metrics.mean_poisson_deviance,
}


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("kind", LOSSES)
def test_the_figures_agree_with_scikit_learn_and_scipy(kind):
    model, new = model_of(kind), rows_of(kind, 500, seed=1)
    found, (lower, upper) = validate(model, new), model.predict_interval(new)
    assert found.error.value == pytest.approx(LOSSES[kind](new.y, model.predict(new)))
    assert found.expected_error == pytest.approx(model.evidence.verdict.with_sources)
    assert found.coverage.value == pytest.approx(new.y.between(lower, upper).mean())
    interval = stats.ttest_rel(model.predict(new, kind="mean"), new.y).confidence_interval(0.9)
    assert (found.bias.low, found.bias.high) == pytest.approx(tuple(interval))
    assert found.auc is None and found.brier is None


def test_a_yes_no_outcome_gets_auc_and_brier_with_a_bootstraps_uncertainty():
    model, new = model_of("binomial"), rows_of("binomial", 400, seed=1)
    found, y, chance = validate(model, new), (new.y == "ill").to_numpy(), model.predict(new)
    assert found.error.value == pytest.approx(2 * metrics.log_loss(y, chance))
    assert found.auc.value == pytest.approx(metrics.roc_auc_score(y, chance))
    assert found.brier.value == pytest.approx(metrics.brier_score_loss(y, chance))
    draws = np.random.default_rng(0).integers(400, size=(400, 400))
    spread = np.quantile([metrics.roc_auc_score(y[at], chance[at]) for at in draws], [0.05, 0.95])
    assert (found.auc.low, found.auc.high) == pytest.approx(spread, abs=0.008)
    assert found.coverage is None


@pytest.mark.parametrize("kind", ["gaussian", "binomial", "poisson"])
def test_the_calibration_slope_and_intercept_agree_with_statsmodels(kind):
    sm = pytest.importorskip("statsmodels.api")
    model, new = model_of(kind), rows_of(kind, 500, seed=1)
    family = {"gaussian": sm.families.Gaussian, "binomial": sm.families.Binomial, "poisson": sm.families.Poisson}[
        kind
    ]()
    y, eta = 1.0 * (new.y == "ill" if kind == "binomial" else new.y), family.link(model.predict(new))
    offset = np.log(new.years) if kind == "poisson" else 0 * eta
    slope = sm.GLM(y, sm.add_constant(eta - offset), family, offset=offset).fit(cov_type="HC0")
    intercept, found = sm.GLM(y, np.ones(500), family, offset=eta).fit(cov_type="HC0"), validate(model, new)
    for ours, theirs in [(found.calibration_slope, slope), (found.calibration_intercept, intercept)]:
        assert ours.value == pytest.approx(np.array(theirs.params)[-1], abs=1e-7)
        assert width(ours) == pytest.approx(np.ptp(np.array(theirs.conf_int(0.1))[-1]), rel=0.005)


def test_the_gain_is_paired_against_the_fit_without_sources():
    model, new = saved_fit(study_of(), rows_of(n=25), model_of().releases), rows_of(n=2000, seed=1)
    ours, alone = (
        (each.predict(new) - new.y.to_numpy()) ** 2 for each in (model, saved_fit(study_of(), rows_of(n=25)))
    )
    draws = np.random.default_rng(0).integers(2000, size=(2000, 2000))
    spread, found = np.quantile(1 - ours[draws].sum(1) / alone[draws].sum(1), [0.05, 0.95]), validate(model, new)
    assert found.gain.value == pytest.approx(1 - ours.sum() / alone.sum())
    assert (found.gain.low, found.gain.high) == pytest.approx(spread, abs=0.1 * width(found.gain))
    assert "Borrowing" in str(found) and validate(model_of(sources=0), new).gain is None


def test_a_threshold_and_the_decision_curve_agree_with_counting():
    model, new = model_of("binomial"), rows_of("binomial", 400, seed=1)
    found, y, chance = validate(model, new, threshold=0.3), new.y == "ill", model.predict(new)
    tn, fp, fn, tp = metrics.confusion_matrix(y, chance >= 0.3).ravel()
    for name, right, wrong in [("sensitivity", tp, fn), ("specificity", tn, fp), ("ppv", tp, fp), ("npv", tn, fn)]:
        wilson = stats.binomtest(right, right + wrong).proportion_ci(0.9, "wilson")
        assert list(dict(getattr(found, name)).values()) == pytest.approx([right / (right + wrong), *wilson], abs=2e-3)
    [point] = [each for each in found.decision_curve if each.threshold == 0.3]
    assert (point.model, point.treat_all) == pytest.approx([(tp - fp * 3 / 7) / 400, y.mean() - (~y).mean() * 3 / 7])


@pytest.mark.parametrize("by", ["ward", "hospital", "floor"])
def test_a_subgroup_has_the_figures_of_its_own_rows(by):
    new = rows_of(n=300, seed=1).assign(hospital=["east", "west", None] * 100, floor=[10, 2] * 150)
    found = validate(model_of(), new, by=by)
    names = {"ward": ["a", "b", "c"], "hospital": ["(no value)", "east", "west"], "floor": ["2", "10"]}[by]
    assert list(found.groups) == names and found.rows == 300 and names[-1] in str(found)
    alone = validate(model_of(), new[new[by].astype(str) == names[-1]])
    assert found.groups[names[-1]].model_dump().items() <= alone.model_dump().items()


def test_a_time_to_an_event_agrees_with_lifelines_and_scikit_survival():
    lifelines, theirs = pytest.importorskip("lifelines"), pytest.importorskip("sksurv.metrics")
    model, new = model_of("cox"), rows_of("cox", 500, seed=1)
    found, risk = validate(model, new, at=365.5, threshold=0.5), model.predict(new, at=365.5)
    y = np.array(list(zip(new.y == 1, new.days, strict=True)), [("event", bool), ("time", float)])
    index = new[["y", "days"]].assign(eta=np.log(-np.log1p(-model.predict(new, at=20))))
    assert found.concordance.value == pytest.approx(
        theirs.concordance_index_censored(y["event"], y["time"], index.eta)[0]
    )
    assert found.brier.value == pytest.approx(theirs.brier_score(y, y, 1 - risk, 365.5)[1][0], rel=2e-3)
    assert found.observed_mean == pytest.approx(1 - lifelines.KaplanMeierFitter().fit(new.days, new.y).predict(365.5))
    slope = lifelines.CoxPHFitter().fit(index, "days", "y").params_["eta"]
    assert found.calibration_slope.value == pytest.approx(slope, abs=1e-4) and found.gain is not None
    positive = lifelines.KaplanMeierFitter().fit(new.days[risk >= 0.5], new.y[risk >= 0.5])
    assert found.ppv.value == pytest.approx(1 - positive.predict(365.5), abs=0.01)
    assert validate(model, new).at == model.evidence.survival.horizon


@pytest.mark.parametrize("kind", ["binomial", "cox"])
@pytest.mark.parametrize("events", [0, 1, 2])
def test_hardly_any_events_are_scored_but_not_judged(kind, events):
    new = rows_of(kind, 60, seed=1).assign(y=(np.arange(60) < events) * 1)
    new = new.assign(y=new.y.map({0: "well", 1: "ill"})) if kind == "binomial" else new
    found = validate(model_of(kind), new, by="ward", threshold=0.5)
    assert (found.word, found.events) == ("unclear", events) and "too few" in str(found)
    assert "NaN" not in found.model_dump_json() and "too few to judge by" in render_validation(model_of(kind), found)


def test_the_page_shows_the_terminals_figures_notes_and_every_group():
    model, new = model_of("binomial"), rows_of("binomial", 403, seed=1).assign(unit=["Rare ward"] * 10 + ["main"] * 393)
    found = validate(model, new.assign(dose=new.dose + 30), by="unit", threshold=0.5)
    page = render_validation(model, found, "m-17", "../m-17").replace("−", "-")
    tables = [found.table(found.expected), *(each.table() for each in found.groups.values())]
    cells = [cell for table in tables for line in (table.header, *table.rows) for cell in line]
    assert all(f">{cell}<" in page and cell in str(found) for cell in cells)
    assert found.notes and all(note in page for note in found.notes) and "outside the training range" in page
    assert "Rare ward" in page and "too few to judge by" in page and "target alone" in page
    assert '<a href="../m-17">m-17</a>' in page and "Confidential" in page


def test_intervals_have_the_level_that_is_asked_for():
    model, new = model_of(), rows_of(n=500, seed=1)
    found = validate(model, new, level=0.95)
    interval = stats.ttest_rel(model.predict(new), new.y).confidence_interval(0.95)
    assert (found.bias.low, found.bias.high) == pytest.approx(tuple(interval))
    assert "95% interval" in found.sentence and "95% interval" in found.borrowing
    assert width(found.error) > width(validate(model, new).error)


def test_risks_that_rank_well_but_are_far_too_low_are_worse_than_expected():
    new = rows_of("cox", 2000, seed=1)
    found = validate(model_of("cox"), new.assign(days=new.days / 3), at=30)
    assert found.ratio.low < 1 and found.word == "worse than expected" and "too low" in found.sentence


def test_a_horizon_before_most_events_is_not_judged():
    new = rows_of("cox", 300, seed=1)
    found = validate(model_of("cox"), new.assign(days=new.days + 5), at=2)
    assert found.word == "unclear" and "events by time 2 are too few" in found.sentence and "run high" not in str(found)


def test_with_impute_a_row_that_lacks_a_predictor_is_scored():
    model, new = saved_fit(study_of(impute=True), rows_of()), rows_of(seed=1)
    new.loc[:19, "dose"], new.loc[20, "y"], new.loc[21, ["dose", "ward", "age"]] = None, None, None
    found, kept = validate(model, new), new.drop([20, 21])
    assert (found.rows, found.filled, found.incomplete) == (198, 20, 2)
    assert found.error.value == pytest.approx(np.mean((model.predict(kept) - kept.y) ** 2))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("gaussian", {"threshold": 0.2}, "for a predicted risk"),
        ("binomial", {"threshold": 20}, "between 0 and 1"),
        ("binomial", {"at": 30}, "for a time to an event"),
        ("cox", {"at": 1e6}, "past the target's follow-up"),
        ("cox", {"at": [30, 60]}, "one time"),
        ("gaussian", {"by": "dose"}, "Add a column of bands"),
        ("gaussian", {"by": "wart"}, "wart"),
    ],
)
def test_a_question_that_cannot_be_answered_gets_a_clear_error(kind, options, message):
    with pytest.raises(transsmap.TranssmapError, match=message):
        model_of(kind).validate(rows_of(kind, seed=1), **options)


def test_new_rows_must_be_followed_to_the_horizon():
    new = rows_of("cox", seed=1).assign(
        y=lambda rows: rows.y * (rows.days < 90), days=lambda rows: rows.days.clip(0, 90)
    )
    with pytest.raises(transsmap.TableError, match="earlier time"):
        validate(model_of("cox"), new, at=365)


def test_rows_of_one_class_have_no_auc():
    found = validate(model_of("binomial"), rows_of("binomial", seed=1).query("y == 'ill'"))
    assert found.auc is None and "An AUC needs" in str(found)


@pytest.mark.parametrize("events", [0, 30, 1000])
def test_a_shares_interval_is_wilsons(events):
    share = events / 1000
    found = Reading(share, (share * (1 - share) / 1000) ** 0.5, 1000).share()
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(events, 1000).proportion_ci(0.9, "wilson"), abs=1e-4
    )


def test_an_unchanged_population_is_seldom_called_worse():
    fits = (saved_fit(study_of(), rows_of(n=100, seed=seed)) for seed in range(40))
    words = [validate(model, rows_of(n=2000, seed=99)).word for model in fits]
    assert words.count("worse than expected") <= 4 and words.count("as expected") >= 25


def test_a_shifted_population_is_called_worse():
    new = rows_of(seed=1).assign(y=lambda rows: rows.y + 0.6)
    found = validate(model_of(), new)
    assert found.word == "worse than expected" and found.coverage.high < 0.85
    assert found.bias.value == pytest.approx(-0.6, abs=0.15) and "run low" in str(found)


@pytest.mark.parametrize("wild", [40, 100, 1e6])
def test_one_wild_row_does_not_excuse_itself(wild):
    new = rows_of(n=5000, seed=1)
    new.loc[0, "y"] = wild
    assert validate(model_of(), new).word in ("worse than expected", "unclear")


def test_repeating_a_persons_rows_adds_no_certainty():
    model = saved_fit(study_of(id="patient"), rows_of().assign(patient=range(200)))
    new = rows_of(n=100, seed=1).assign(patient=range(100))
    once, four_times = validate(model, new), validate(model, pd.concat([new] * 4))
    assert (four_times.rows, four_times.people) == (400, 100)
    for name in ("error", "ratio", "bias", "coverage"):
        assert width(getattr(four_times, name)) == pytest.approx(width(getattr(once, name)))


def test_a_file_of_several_chunks_gives_the_frames_figures(tmp_path):
    new = rows_of(n=140_000, seed=1)
    new.to_parquet(tmp_path / "new.parquet")
    found = validate(model_of(), tmp_path / "new.parquet")
    assert found.rows == 140_000
    assert found.error.value == pytest.approx(np.mean((model_of().predict(new) - new.y) ** 2))


def test_a_person_whose_rows_span_chunks_is_one_person():
    model = saved_fit(study_of(id="patient"), rows_of().assign(patient=range(200)))
    new = rows_of(n=140_000, seed=1).assign(patient=np.arange(140_000) % 70)
    found, gaps = validate(model, new), (model.predict(new) - new.y).groupby(new.patient).mean()
    assert found.people == 70
    assert (found.bias.low, found.bias.high) == pytest.approx(
        tuple(stats.ttest_1samp(gaps, 0).confidence_interval(0.9))
    )


def test_the_training_rows_get_a_warning(recwarn):
    validate(model_of(), rows_of(seed=1))
    assert not recwarn
    with pytest.warns(transsmap.TranssmapWarning, match="fitted on"):
        found = validate(model_of(), rows_of()[::-1])
    assert found.training_rows and render_validation(model_of(), found).count("look like the rows") == 1


def test_a_handful_of_rows_is_not_judged():
    assert validate(model_of(), rows_of(n=2, seed=1)).word == "unclear"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="y"), "'y'"),
        (lambda rows: rows[:3].assign(y=[1, None, 1], dose=[None, 1, 1]), "has 1. Another 2 rows lack"),
        (lambda rows: rows[:1], "at least 2 usable rows"),
        (lambda rows: rows.assign(dose=np.r_[1, 1e200, rows.dose[2:]]), "row 3: a value is so extreme"),
    ],
)
def test_rows_that_cannot_be_scored_get_a_clear_error(spoil, message):
    with pytest.raises(transsmap.TableError, match=message):
        validate(model_of(), spoil(rows_of(seed=1)))


def test_the_command_reads_the_sites_own_names_and_counts_incomplete_rows(tmp_path):
    def local(rows):
        return rows.rename(columns={"y": "RESULT"}).replace({"ward": {"a": "north"}})

    table = transsmap.Table(local(rows_of()), columns={"y": "RESULT"}, levels={"ward": {"a": "north"}})
    model, new = saved_fit(study_of(), table), rows_of(seed=1)
    new.loc[:2, "y"] = new.loc[3:4, "dose"] = np.nan
    model.save(tmp_path / "model.json")
    local(new).to_csv(tmp_path / "new.csv", index=False)
    found = json.loads(run("validate", "model.json", "new.csv", "--json", cwd=tmp_path).stdout)
    assert (found["rows"], found["incomplete"]) == (195, 5)
    assert found["error"]["value"] == pytest.approx(np.mean((model.predict(local(new[5:])) - new.y[5:]) ** 2))
    assert found["calibration_slope"].keys() == {"value", "low", "high"} and found["gain"] is None
    text = run("validate", "model.json", "new.csv", "--by", "ward", "--report", "page.html", cwd=tmp_path).stdout
    assert "ward = b" in text and "By ward" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"{found['error']['value']:.3f}" in text and "missing value: 5 rows" in text
