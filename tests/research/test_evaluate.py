import csv
import shutil

import numpy as np
import polars as pl
import pytest
import tomli_w
from playwright.sync_api import sync_playwright
from sklearn.metrics import r2_score
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.util import Surv

import transsmap
from support.multisite import study_of, table_of
from support.processes import run
from transsmap.drafting.figures import with_figures
from transsmap.research.evaluating.splits import training_rows
from transsmap.research.evaluating.whole import sharing
from transsmap.studies import evaluate
from transsmap_shared.data.dataset import load_dataset


def ratios(found):
    return dict(found.summary.select("method", "ratio").rows())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_split_is_what_a_user_would_get_from_release_and_fit(family):
    study, table = study_of(family), table_of(family)
    found = evaluate(study, table, "site", splits=1, seed=3, methods="auto")
    target, *others = table.partition_by("site")
    seed = int(np.random.SeedSequence(3).generate_state(1)[0])
    train = training_rows(load_dataset(study, target), None, seed)
    releases = [transsmap.release(study, rows, f"{at:04}", secret="3") for at, rows in enumerate(others, 1)]
    y = target.filter(~train)["y"].to_numpy()
    for method, sources in [("target-only", []), ("auto", releases)]:
        model = transsmap.fit(study, target.filter(train), sources, seed=seed)
        mean = model.predict(target.filter(~train))
        if family == "binomial":
            losses = -2 * np.log(np.where(y, mean, 1 - mean))
        elif family == "poisson":
            losses = 2 * (y * np.log(np.maximum(y, 1) / mean) - y + mean)
        else:
            losses = (y - mean) ** 2
        assert found.errors.filter(site="north", method=method)["error"].item() == pytest.approx(losses.mean())
    assert found.weights.filter(target="north")["weight"].to_list() == pytest.approx(list(model.weights.values()))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_like_sites_help_a_small_target(family):
    tables = [table_of(family, rows=300, seed=seed) for seed in range(3)]  # each has one draw of the blur
    runs = [evaluate(study_of(family, smooth={}), table, "site", splits=4, train_rows=30) for table in tables]
    mean = {name: np.mean([ratios(found)[name] for found in runs]) for name in ratios(runs[0])}
    assert ("paper" in mean) == (family == "gaussian")
    assert max(mean["auto"], mean["pooled"]) < 0.98
    assert max(mean["refit"], mean["simple-average"]) < (0.99 if family == "binomial" else 0.98)
    assert f"by {ratios(runs[0])['auto'] - 1:+.1%}" in runs[0].verdict


def test_a_time_to_an_event_is_scored_as_scikit_survival_scores_it():
    study, table = study_of("cox"), table_of("cox")
    found = evaluate(study, table, "site", splits=1, at=3, methods="auto")
    target, seed = table.filter(site="north"), int(np.random.SeedSequence(0).generate_state(1)[0])
    train = training_rows(load_dataset(study, target), None, seed)
    eta = transsmap.fit(study, target.filter(train), seed=seed).explain(target).to_numpy().sum(axis=1)
    event, time = target["y"].to_numpy() > 0, target["days"].to_numpy()
    curves = BreslowEstimator().fit(eta[train], event[train], time[train]).get_survival_function(eta[~train])
    fates = Surv.from_arrays(event, time)
    alone = found.errors.filter(site="north", method="target-only")
    assert alone["error"].item() == pytest.approx(brier_score(fates, fates[~train], [f(3) for f in curves], 3)[1][0])
    assert alone["concordance"].item() == pytest.approx(
        concordance_index_censored(event[~train], time[~train], eta[~train])[0]
    )
    assert all(word in str(found) for word in ("Brier score of y by time 3", "Concordance", "Events"))


def on_the_age_scale(spells):
    """Everyone enters at 70, and is followed for up to nine years. With two spells, the first is a short one."""
    table = table_of("cox", ["north", "south"]).with_columns(entered=70.0, days=70 + pl.col("days"))
    table = table.with_columns(person=pl.int_range(pl.len()).over("site"))
    cut = 70 + (pl.col("days") - 70) / 100
    table = (
        pl.concat([table.with_columns(y=pl.col("y") * 0, days=cut), table.with_columns(entered=cut)])
        if spells
        else table
    )
    outcome = {"column": "y", "family": "cox", "time": "days", "entry": "entered"}
    return study_of(outcome=outcome, smooth={}, id="person"), table


def test_the_horizon_comes_after_a_late_entry_and_counts_a_person_once():
    whole, split = (evaluate(*on_the_age_scale(spells), "site", splits=1, methods="auto") for spells in (False, True))
    followed = on_the_age_scale(False)[1]["days"] >= whole.whole.horizon
    assert whole.whole.horizon > 70 and followed.mean() >= 0.4 and whole.everyone["member"][-1] > 0
    assert split.whole.horizon == whole.whole.horizon
    assert [site.horizon for site in split.sites] == [site.horizon for site in whole.sites]


def test_a_horizon_before_anyone_has_entered_is_refused():
    with pytest.raises(transsmap.FitError, match="Nobody has entered by 60"):
        evaluate(*on_the_age_scale(False), "site", splits=1, at=60, methods="auto")


@pytest.mark.parametrize("family", ["gaussian", "binomial", "cox"])
def test_every_method_takes_shared_curves_local_terms_and_gaps(family):
    local = {"ward": {"levels": ["east", "west"]}}
    study = study_of(family, linear={"a": {"knots": [47, 54]}, "b": {}}, local=local, impute=True)
    row, site = pl.int_range(pl.len()), pl.col("site")
    table = table_of(family, rows=240).with_columns(
        a=pl.when(row % 5 > 0).then("a"), z=pl.when(row % 7 > 0).then("z"), ward=pl.when(site != "west").then("ward")
    )
    found = evaluate(study, table, "site", splits=1, methods="all")
    assert found.incomplete == 0 and found.remarks == [("west", "Has no ward.")]
    assert found.summary["ratio"].is_between(0.85, 1.1).all() and len(found.summary) == 7 + 3 * (family == "gaussian")


def test_the_verdict_is_as_sure_as_the_splits_allow():
    study, table = study_of(smooth={}), table_of(rows=300)
    one, few, many = (evaluate(study, table, "site", splits=n, train_rows=25, methods="auto") for n in (1, 2, 12))
    assert one.heading == few.heading == "Too few splits to judge" and many.heading == "A network would help"
    assert one.interval is None and "interval" not in one.verdict and "90% interval" in many.verdict
    assert few.interval.high / few.interval.low > many.interval.high / many.interval.low


def test_sites_with_nothing_in_common_are_not_said_to_help():
    signs = pl.col("site").replace_strict({"north": 1, "south": -1})
    table = table_of(names=["north", "south"]).with_columns(pl.col("a", "b") * signs)
    study = study_of(linear={"a": {}, "b": {}}, smooth={})
    assert evaluate(study, table, "site", splits=6, methods="auto").heading != "A network would help"


def test_a_site_with_other_coefficients_gets_little_weight_and_spoils_pooling():
    table = table_of().with_columns(y=pl.col("y") + 4 * pl.col("b") * (pl.col("site") == "west"))
    found = evaluate(study_of(), table, "site", splits=3, methods="all")
    assert found.weights.filter(target="north", source="west")["weight"].item() < 0.1
    assert ratios(found)["auto"] < 1.05 and ratios(found)["pooled"] > 1.5
    assert len(ratios(found)) == 10


def test_a_split_keeps_people_whole_and_shares_out_the_events():
    rows = table_of("binomial", ["one"], rows=400).with_columns(person=pl.int_range(400) // 4)
    rows = rows.with_columns(y=(pl.col("person") < 10).cast(int))
    data = load_dataset(study_of("binomial", id="person"), rows)
    for seed, (most, share) in enumerate([(None, 0.5), (80, 0.2), (10_000, 0.5)]):
        train = training_rows(data, most, seed)
        assert not set(rows.filter(train)["person"]) & set(rows.filter(~train)["person"])
        assert (train.sum(), rows.filter(train)["y"].sum()) == (400 * share, 40 * share)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_sites_that_cannot_take_part_are_named_and_the_rest_go_on(family):
    site = pl.col("site")
    table = pl.concat(
        [table_of(family, names=["full", "no b", "no y", "flat"]), table_of(family, ["tiny"], 1)]
    ).with_columns(
        b=pl.when(site != "no b").then("b"),
        y=pl.when(site == "flat").then(0).when(site != "no y").then("y"),
    )
    found = evaluate(study_of(family), table, "site", splits=2, methods="all")
    assert [site.name for site in found.targets] == ["full", "no b"]
    assert [site.name for site in found.sites if site.refusal] == ["flat", "no y", "tiny"]
    assert found.weights.filter(pl.col("source").is_in(["flat", "no y", "tiny"]))["weight"].sum() == 0
    assert found.incomplete == 160
    assert found.errors["error"].is_finite().all() and found.summary["worst"].max() < 2
    assert found.remarks == [("no b", "Has no b.")] and found.everyone["sites"][-1] == 4
    assert found.bystanders.startswith("Of 5 sites, 3 could not be a target in the splits and 3 made no release: flat")


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_a_network_of_only_small_sites_is_told_what_they_and_a_newcomer_would_get(family, tmp_path):
    table = pl.concat([table_of(family, [f"s{at}" for at in range(14)], rows=30), table_of(family, ["one"], 1)])
    found = evaluate(study_of(family, smooth={}), table, "site")
    [row] = found.everyone.rows(named=True)
    assert not found.targets and (row["sites"], row["people"]) == (15, 421) and min(row["newcomer"], row["member"]) > 0
    assert f"removes {row['newcomer']:.0%}" in found.for_everyone and "were drafted here" in found.for_everyone
    found.save_report(path := tmp_path / "report.html")
    assert "Small sites and newcomers" in path.read_text(encoding="utf-8") and path.stat().st_mode & 0o077 == 0
    assert "With no rows" in str(found)


def test_a_newcomers_figure_is_what_release_and_fit_would_give_it():
    table = table_of(rows=35)
    study = sharing(with_figures(study_of(smooth={}), table))
    found, sites = evaluate(study, table, "site", seed=2), table.sort("site", maintain_order=True).partition_by("site")
    releases = [transsmap.release(study, rows, f"{at:04}", secret="2") for at, rows in enumerate(sites)]
    models = (transsmap.fit(study, None, releases[:at] + releases[at + 1 :]) for at in range(len(sites)))
    predicted = np.concatenate([model.predict(rows) for model, rows in zip(models, sites, strict=True)])
    assert found.everyone["newcomer"].item() == pytest.approx(r2_score(pl.concat(sites)["y"], predicted))


def test_people_whom_the_study_does_not_declare_get_a_warning():
    table = table_of().with_columns(patient_id=pl.int_range(pl.len()) // 2)
    with pytest.warns(transsmap.TranssmapWarning, match='add id = "patient_id"'):
        evaluate(study_of(), table, "site", splits=1, methods="auto")


def test_a_study_without_a_network_model_says_so_and_has_no_figures_for_newcomers():
    found = evaluate(study_of(penalty="lasso", smooth={}), table_of(names="ab"), "site", splits=1, methods="auto")
    assert found.everyone.is_empty() and "There is no network model" in str(found) and "With no rows" not in str(found)


def test_a_lasso_study_may_have_more_columns_than_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(360, 60))
    columns = {f"x{j}": x[:, j] for j in range(60)} | {"z": random.random(360), "site": np.repeat(["a", "b"], 180)}
    table = pl.DataFrame(columns | {"y": x[:, :4].sum(axis=1) + np.repeat([0, 50], 180) + random.normal(size=360)})
    study = study_of(penalty="lasso", linear={f"x{j}": {} for j in range(60)})
    found = ratios(evaluate(study, table, "site", splits=1, train_rows=40, methods="auto,pooled,simple-average"))
    assert max(found["auto"], found["pooled"], found["simple-average"]) < 0.95


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("binomial", {"methods": "paper"}, "for gaussian outcomes, not binomial"),
        ("poisson", {"methods": ["trans-lasso"]}, "for gaussian outcomes, not poisson"),
        ("gaussian", {"site_column": "ward"}, "is part of the study"),
        ("gaussian", {"site_column": "sight"}, "sight"),
        ("gaussian", {"site_column": "days"}, "2 to 500 sites"),
        ("gaussian", {"at": 30}, "for a time to an event"),
        ("cox", {"at": float("nan")}, "a time from 0 up"),
        ("cox", {"at": 30}, "follow-up ends before 30"),
        ("gaussian", {"splits": 0}, "from 1 to"),
        ("gaussian", {"train_rows": 5}, "at least 20 rows"),
        ("gaussian", {"table": table_of(rows=8)}, "No site can be a target"),
    ],
)
def test_what_makes_no_sense_is_refused(family, options, message):
    with pytest.raises(transsmap.TranssmapError, match=message):
        evaluate(study_of(family), **{"table": table_of(family, rows=200), "site_column": "site"} | options)


NAMES = ["<img src=x onerror=alert(1)>", "=SUM(A1)", 'São "Paulo", \x1b[31m' + "o" * 120, "target"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    (folder / "study.toml").write_text(tomli_w.dumps(study_of().model_dump(exclude_defaults=True)))
    table_of(names=NAMES).write_csv(folder / "rows.csv")
    outputs = ["--report", "report.html", "--out", "errors.csv", "--weights", "weights.csv"]
    done = run("evaluate", "study.toml", "rows.csv", "--site-column", "site", "--splits", 2, *outputs, cwd=folder)
    assert "\x1b" not in done.stdout and "simple-average" in done.stdout
    return folder


def test_site_names_stay_text_in_the_csv_files(folder):
    expected = [NAMES[0], "'=SUM(A1)", *NAMES[2:]]
    header, *matrix = csv.reader((folder / "weights.csv").read_text("utf-8").splitlines())
    assert header[1:] == [row[0] for row in matrix] == expected
    assert [sum(map(float, row[1:])) for row in matrix] == pytest.approx([1] * 4)
    errors = pl.read_csv(folder / "errors.csv")
    assert errors["site"].unique(maintain_order=True).to_list() == expected and len(errors) == 4 * 2 * 6


@pytest.mark.parametrize("name", ["errors.csv.CONFIDENTIAL.txt", "weights.csv.CONFIDENTIAL.txt", "report.html"])
def test_each_saved_file_is_said_to_be_confidential(folder, name):
    assert "Confidential: these figures come from every site" in (folder / name).read_text("utf-8")
    assert (folder / name).stat().st_mode & 0o077 == 0


def test_the_report_works_offline_and_shows_names_as_text(folder):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((folder / "report.html").as_uri())
        assert requests == [page.url]
        assert page.locator("img, script").count() == 0
        assert page.locator(".matrix tbody th").first.inner_text() == f"1. {NAMES[0]}"
        assert page.locator("figure rect").count() == 4 * 6
        assert page.locator(".network circle").count() == 4 and page.locator(".network .arrow").count() >= 4
        assert page.locator(".names li").first.inner_text() == NAMES[0]
        assert page.locator(".axis-title").count() == page.locator(".plot").count() == 6
        heights = page.eval_on_selector_all("svg text", "all => all.map(each => each.getBoundingClientRect().height)")
        assert min(heights) >= 12
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_table_is_never_overwritten(folder):
    done = run(
        "evaluate", "study.toml", "rows.csv", "--site-column", "site", "--out", "rows.csv", cwd=folder, check=False
    )
    assert "would overwrite" in done.stderr
