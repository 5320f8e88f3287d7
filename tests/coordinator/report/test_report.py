import html
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transsmap
from support.small_network import (
    OUTCOMES,
    TRUTH,
    altered,
    crowded_model,
    model_of,
    releases_of,
    rows_of,
    saved_fit,
    study_of,
    wide_model,
)
from transsmap_agent.release import new_release
from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.report import figures, render_edition, render_report
from transsmap_coordinator.report.charts import Axis
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.provenance import without_places
from transsmap_coordinator.report.summary import summarise
from transsmap_shared.release.wire import Guarantee


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).replace("−", "-").split())


def section(model, name):
    page = render_edition(model) if isinstance(model, Edition) else render_report(model)
    return re.search(rf'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def published(model):
    return Edition(model, public=True)


def cells(model, name, start):
    """The cells after the first, in each row of a section that starts with `start`."""
    rows = [
        list(map(text_of, re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.DOTALL)))
        for row in section(model, name).split("<tr")
    ]
    return [row[1:] for row in rows if row and f"{row[0]} ".startswith(f"{start} ")]


def test_the_verdict_comes_first_and_the_rest_in_order():
    model = altered(model_of(), {"left_out": {"KY": "It is down."}})
    found = re.findall(r'<section id="([^"]+)"', render_report(model))
    assert found == [
        "verdict",
        "coefficients",
        "curves",
        "equation",
        "calibration",
        "weights",
        "sources",
        "left-out",
        "settings",
    ]


@pytest.mark.parametrize(
    ("word", "gain", "said"),
    [
        (
            "helped",
            0.2,
            "20.0% lower with the sources than without. The 90% interval of the change runs from -25.0% to -15.0%",
        ),
        (
            "hurt",
            -0.2,
            "20.0% higher with the sources than without. The 90% interval of the change runs from +15.0% to +25.0%",
        ),
        ("made no clear difference", 0.01, "from -6.0% to +4.0%"),
    ],
)
def test_the_verdict_gives_the_direction_and_its_uncertainty(word, gain, said):
    fields = {"word": word, "gain": gain, "gain_low": gain - 0.05, "gain_high": gain + 0.05}
    model = altered(model_of(), evidence={"verdict": model_of().evidence.verdict.model_copy(update=fields)})
    text = text_of(section(model, "verdict"))
    assert text.startswith(f"Borrowing {word}") and said in text


def test_a_model_without_sources_claims_no_borrowing():
    text = text_of(render_report(model_of(sources=0)).split("</style>")[1])
    assert "No source was used" in text and "With the sources" not in text and "Weights" not in text


def test_each_sources_coefficient_is_in_its_own_column():
    model = model_of()
    [header] = cells(model, "coefficients", "Term")[1:]
    shown = dict(zip(header, map(float, cells(model, "coefficients", "ward[c]")[1]), strict=True))
    expected = {release.site: release.coefficients["ward[c]"] for release in model.releases}
    expected |= {"Model": model.coefficients["ward[c]"], "Target alone": model.alone.coefficients["ward[c]"]}
    assert shown == pytest.approx(expected, rel=5e-3)
    assert "dose per unit (mg)" in text_of(section(model, "coefficients"))


@pytest.mark.parametrize(
    ("kind", "title"), [("binomial", "Odds ratio"), ("poisson", "Rate ratio"), ("cox", "Hazard ratio")]
)
def test_events_and_counts_get_ratios(kind, title):
    model = model_of(kind)
    assert cells(model, "coefficients", "Term")[0][0] == f"{title}, with its 95% interval"
    shown = " ".join(cells(model, "coefficients", "dose")[0][:2]).replace("to", "").split()
    expected = model.coefficients["dose"], *model.coefficient_intervals(0.95)["dose"], model.alone.coefficients["dose"]
    assert list(map(float, shown)) == pytest.approx(np.exp(expected), abs=6e-4)


def test_a_yes_no_outcome_shows_auc_and_brier_with_and_without():
    model = model_of("binomial")
    ours, alone = model.evidence.with_sources, model.evidence.alone
    assert cells(model, "verdict", "AUC") == [[f"{ours.auc:.3f}", f"{alone.auc:.3f}"]]
    assert cells(model, "verdict", "Brier") == [[f"{ours.brier:.3f}", f"{alone.brier:.3f}"]]


def test_sources_are_marked_as_signed_private_kept_withheld_or_in_other_units():
    first, second = model_of().releases
    private = {"privacy": Guarantee(epsilon=2.0, delta=1e-6, rho=0.1), "signature": "c2ln"}
    odd = {"coefficients": second.coefficients | {"dose": 50.0, "ward[b]": None}}
    model = altered(
        model_of(),
        {
            "releases": (first.model_copy(update=private), second.model_copy(update=odd)),
            "screened": tuple(releases_of(model_of().study, ["wild"])),
            "stale": {"site 1": "It is down."},
        },
        {"odd_units": {"site 1": ("dose",)}},
    )
    assert cells(model, "sources", "site 0")[0][1:] == [first.date, "signed", "private: ε = 2, δ = 1e-06", "3 of 3"]
    assert cells(model, "sources", "site 1 kept copy")[0][2:] == ["unsigned", "blurred", "2 of 3"]
    assert "⚑ 50.0" in cells(model, "coefficients", "dose")[1]
    assert "withheld" in cells(model, "coefficients", "ward[b]")[1]
    assert cells(model, "coefficients", "Term")[1][-1] == "wild left out"


def test_a_thousand_sources_show_the_heaviest_and_the_flagged_and_list_them_all():
    model = crowded_model()
    shown = [float(row[0].rstrip("%")) for row in cells(model, "weights", "site") + cells(model, "weights", "980")]
    assert len(shown) == 21 and sum(shown) == pytest.approx(100, abs=0.5)
    assert cells(model, "weights", "site 999") and "not unique" in section(model, "weights")
    assert "not unique" not in section(altered(model, evidence={"weights_unique": True}), "weights")
    assert "site 3" in cells(model, "coefficients", "Term")[-1]
    assert len(cells(model, "sources", "site")) == 1000 and len(cells(model, "left-out", "gone")) == 50


def test_the_lasso_shows_only_what_it_kept():
    model = wide_model("lasso")
    kept = {name for name, value in model.coefficients.items() if value}
    assert set(re.findall(r"gene\d+", section(model, "coefficients"))) == kept and len(kept) < 300


@pytest.mark.parametrize(("lone", "hidden"), [("c", ["ward[c]"]), ("a", ["ward[b]", "ward[c]"])])
def test_a_coefficient_that_is_one_rows_outcome_is_marked_for_the_analyst_and_not_published(lone, hidden):
    rows = rows_of().replace({"ward": {lone: "b"}})
    rows.loc[0, "ward"] = lone
    model = saved_fit(study_of(), rows)
    assert [n for n in model.coefficients if cells(published(model), "coefficients", n) == [["left out"]]] == hidden
    assert section(model, "coefficients").count(">too small to judge<") == len(hidden)
    assert float(cells(model, "coefficients", "ward[c]")[0][0].split()[0]) == pytest.approx(
        model.coefficients["ward[c]"], rel=5e-3
    )
    assert "ward[c]: fewer than 11 rows have ward" in section(published(model), "omissions")


def test_a_rare_levels_coefficient_is_shown_where_the_sources_supply_it():
    rows = rows_of().query("ward != 'c' or index < 5")
    errors = {name: abs(value) / 50 for name, value in TRUTH.items()}
    for lent, shown in [(TRUTH, True), (TRUTH | {"ward[c]": None}, False)]:
        sources = [new_release(study_of(), site, lent, errors=errors) for site in "abcde"]
        average, own, _ = cells(published(saved_fit(study_of(), rows, sources)), "coefficients", "ward[c]")[0]
        assert (average != "left out", own) == (shown, "left out")


@pytest.mark.parametrize("visits", [1, 20])
def test_the_only_person_with_a_flag_has_no_coefficient(visits):
    rows = rows_of().assign(patient=np.maximum(np.arange(200), visits - 1), flag=1 * (np.arange(200) < visits))
    model = published(saved_fit(study_of(id="patient", linear={"dose": {}, "flag": {}}), rows))
    assert cells(model, "coefficients", "flag") == [["left out"]] and cells(model, "coefficients", "dose") != [
        ["left out"]
    ]


def test_a_level_with_few_events_has_no_coefficient_and_no_group_has_few():
    rows = rows_of("binomial", 300)
    rows.loc[rows.query("ward == 'c' and y == 'ill'").index[1:], "y"] = "well"
    model = saved_fit(study_of("binomial"), rows)
    assert cells(published(model), "coefficients", "ward[c]")[0][0] == "left out"
    groups = [(each.observed.value, 300 * each.share) for each in model.evidence.alone.calibration]
    assert len(groups) > 1 and all(min(rate, 1 - rate) * size > 2.5 for rate, size in groups)


def test_the_page_is_headed_as_confidential_and_only_its_owner_can_read_it(tmp_path):
    model_of().report(path := tmp_path / "report.html")
    header = text_of(path.read_text(encoding="utf-8").partition("<header>")[2].partition("</header>")[0])
    assert "Confidential" in header and "transsmap publish" in header and path.stat().st_mode & 0o077 == 0
    assert "Confidential" not in render_edition(published(model_of()))


def test_the_page_uses_the_studys_labels():
    ward = {"levels": ["a", "b", "c"], "label": "Ward", "level_labels": {"a": "Surgery", "b": "Medicine"}}
    study = study_of(linear={"dose": {"label": "Daily dose"}, "ward": ward}, smooth={"age": {"label": "Age at entry"}})
    text = text_of(render_report(saved_fit(study, rows_of())))
    assert all(each in text for each in ("Daily dose per unit", "Ward: Medicine against Surgery", "Age at entry"))


def test_a_score_that_moves_against_the_verdict_is_explained():
    model = model_of("cox")
    verdict = model.evidence.verdict.model_copy(update={"word": "helped"})
    for concordance, explained in [(0.6, True), (0.99, False)]:
        scores = model.evidence.with_sources.model_copy(update={"concordance": concordance, "brier": 0.01})
        changed = altered(model, evidence={"verdict": verdict, "with_sources": scores})
        assert ("concordance moved the other way" in section(changed, "verdict")) == explained


def test_the_page_names_the_target_and_the_date_and_publishes_no_small_count():
    rows = rows_of("binomial", 203)
    rows.loc[:2, "y"], rows.loc[10:46, "dose"] = None, None
    model = altered(saved_fit(study_of("binomial", impute=True), rows), {"site": "St Anne's"})
    text = text_of(render_report(model).split("</style>")[1])
    assert f"Fitted at St Anne's on {model.date}, from 200 rows, with {(rows.y == 'ill').sum()} events" in text
    assert "37 rows lacked a predictor" in text and "3 rows lacked a value" in text
    assert "fewer than 11 rows lacked a value" in section(published(model), "settings")


def test_a_kept_copy_that_was_screened_out_is_not_also_said_to_be_used():
    wild = releases_of(model_of().study, ["wild"])
    model = altered(
        model_of(), {"screened": wild, "stale": {"wild": "It is down."}, "left_out": {"wild": "Too large."}}
    )
    assert "kept copy" not in (render_report(model) + str(model)).lower() and cells(model, "left-out", "wild")


def test_a_paper_is_cited_and_marked_as_unsigned():
    paper = {
        "name": "Lee 1995",
        "citation": "Lee K. Circulation 91.",
        "scale": "coefficient",
        "effects": {"dose": 0.05},
    }
    model = saved_fit(study_of(), rows_of(), [transsmap.Published.from_dict(paper)])
    assert cells(model, "sources", "Lee 1995")[0][1:] == ["published", "unsigned", "as printed", "1 of 3"]
    assert "Lee K. Circulation 91." in section(model, "sources") and "published, unsigned" in str(model)
    assert "Borrowing" in section(model, "verdict")


def test_a_shared_curve_is_drawn_for_the_model_the_target_and_each_source():
    study = study_of(linear={"age": {"knots": [40, 60]}}, local={"ward": {"levels": ["a", "b", "c"]}}, smooth={})
    slopes = {"age[below 40]": -0.06, "age[40 to 60]": 0.0, "age[above 60]": 0.06}
    sources = [new_release(study, "whole", slopes), new_release(study, "part", slopes | {"age[above 60]": None})]
    model = saved_fit(study, rows_of(n=600), sources)
    [chart] = figures.curves(Edition(model))
    assert list(chart.key) == ["model", "target alone", "sources"]
    age, effect = np.array(min((line.corners for line in chart.lines[:2]), key=len)).T
    assert np.ptp(effect + 0.06 * np.minimum(age, 40) - 0.06 * np.maximum(age, 60)) < 1e-12
    assert sorted(len(chart.paths(line.corners)[0].split()) for line in chart.lines[:2]) == [sum(age <= 60), len(age)]
    assert cells(model, "coefficients", "ward[b] against a local")


def test_a_time_to_an_event_is_reported_at_round_times_only():
    rows = rows_of("cox", 400).assign(days=lambda rows: rows.days + 0.37)
    model = saved_fit(study_of("cox"), rows, model_of("cox").releases)
    survival, text = model.evidence.survival, text_of(render_report(model))
    assert all(said in text for said in ("Concordance", f"Brier score by time {survival.horizon:g}", "roportional"))
    times = {time for curve in survival.curves for time in curve.times} | set(survival.times)
    assert len(survival.curves) == 3 and all(time % 2.5 == 0 for time in times)
    assert [sum(each.at_risk[at] for each in survival.curves) for at in (0, 3)] == [
        400,
        sum(rows.days >= survival.curves[0].times[3]),
    ]
    assert "Number at risk" in text
    lower, _, higher = (np.interp(survival.horizon / 2, each.times, each.shares) for each in survival.curves)
    assert lower > higher + 0.3


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "lasso"])
def test_a_format_1_model_reports_its_own_figures(name):
    old = json.loads((path := Path(__file__).parents[1] / "format_1_models" / f"{name}.json").read_text())["evidence"]
    model = transsmap.load_model(path)
    assert (model.evidence.verdict.gain, model.evidence.own_coefficients) == (
        old["verdict"]["gain"],
        old["own_coefficients"],
    )
    assert [each.observed.value for each in model.evidence.alone.calibration] == [
        each["observed"] for each in old["alone"]["calibration"]
    ]
    assert "117 rows" in render_report(model) and "Fit it again" not in render_report(model)


def test_no_axis_reaches_an_extreme_row():
    rows = rows_of()
    rows.loc[0, ["age", "y"]] = 777.0, 55.0
    model = saved_fit(study_of(), rows)
    [points] = figures.calibration(model.study, {"": model.evidence.alone.calibration}, None)
    assert figures.curves(Edition(model))[0].x.high < 200 and points.y.high < 25


@pytest.mark.parametrize("kind", [kind for kind in OUTCOMES if kind != "cox"])
def test_the_groups_lie_about_the_diagonal_on_the_outcomes_own_scale(kind):
    y = rows_of(kind).y
    typical = (y == "ill").mean() if kind == "binomial" else np.exp(np.log(y).mean()) if kind == "log" else y.mean()
    bins = model_of(kind).evidence.with_sources.calibration
    [chart], shares = figures.calibration(study_of(kind), {"": bins}, None), [each.share for each in bins]
    observed = np.array([point.y for point in chart.points])
    mean = np.exp(np.log(observed) @ shares) if kind == "log" else observed @ shares
    assert mean == pytest.approx(typical)
    assert np.mean([point.low <= point.x <= point.high for point in chart.points]) >= 0.6


def test_ten_people_are_too_few_to_judge_by():
    model = saved_fit(study_of(id="patient"), rows_of(n=40).assign(patient=np.arange(40) // 4))
    assert "fewer than 11 people" in section(model, "verdict") and "40 rows of 10 people" in render_report(model)


@pytest.mark.parametrize(("rows", "heading"), [(0, "The network's model"), (7, "Too few rows to judge")])
def test_a_model_without_folds_has_its_pages(rows, heading):
    bare = Evidence.without_folds(study_of("binomial"), Counts(rows=rows))
    model = altered(model_of("binomial"), {"rows": rows}, dict(bare), {"alone": None})
    assert text_of(section(model, "verdict")).startswith(heading) and heading in summarise(model)
    assert "Target alone" not in render_report(model) and "η = " in section(model, "equation")
    assert model.validate(rows_of("binomial", 400, seed=1)).ratio is None


@pytest.mark.parametrize(
    ("cause", "shared"),
    [
        ("https://db.example:8101 answered 503. Ask.", "The agent answered 503. Ask."),
        ("It is used. http://[::1]:81: the lookup failed.", "It is used. The agent: the lookup failed."),
        ("The certificate of https://a.example/x has expired.", "The certificate of the agent has expired."),
        ("Cannot read /home/jo smith/in/ky.json: No such file.", "Cannot read ky.json: No such file."),
        (r"The token file C:\Users\jo\mn.token is empty.", "The token file mn.token is empty."),
        ("If it serves TLS, write https:// in 'url'.", None),
        ("'ldl mg/dl' is missing, as is a / b.", None),
    ],
)
def test_a_cause_loses_its_address_and_folders(cause, shared):
    assert without_places(cause) == (shared or cause)


def test_an_unnamed_source_is_not_listed_by_its_place(tmp_path):
    model = saved_fit(study_of(), rows_of(), [*model_of().releases, tmp_path / "ky.json"])
    model = altered(model, {"left_out": model.left_out | {"https://secret.example": "It answered 404."}})
    page = render_report(model)
    assert "ky.json" in page and tmp_path.name not in page and "secret" not in page


def test_the_report_is_the_same_after_saving_and_in_threads():
    model = transsmap.fit(study_of(), rows_of(), model_of().releases)
    first, reloaded = render_report(model), transsmap.Model.from_json(model.to_json())
    assert render_report(transsmap.fit(study_of(), rows_of(), model_of().releases)) == first
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(render_report, [reloaded] * 8)) == {first}


def test_the_report_needs_no_extra(tmp_path):
    model_of().save(tmp_path / "model.json")
    code = (
        "import sys; sys.modules.update(matplotlib=None, sklearn=None, pandas=None); import transsmap\n"
        "from transsmap_coordinator.report import render_report\n"
        "assert '<polyline' in render_report(transsmap.load_model('model.json'))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@given(st.floats(-1e12, 1e12), st.floats(0, 1e12), st.integers(-20, 20))
def test_ticks_are_distinct_and_stand_where_their_value_is(start, width, power):
    axis = Axis.over([start * 10.0**power, (start + width) * 10.0**power])
    ticks = axis.ticks()
    assert 1 <= len(ticks) <= 5 and len({label for _, label in ticks}) == len(ticks)
    for at, label in ticks:
        assert axis.at(float(label.replace(",", ""))) == pytest.approx(at, abs=0.02)
