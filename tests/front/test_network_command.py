"""The lead's `transsmap network`, and each site's `agent validate`."""

import json
import shutil

import polars as pl
import pytest
import tomli_w

import transsmap
from support import validated
from support.commands import invoke

SITES = ["Bergen", "Cork <b>", "Delft", "Evora"]


def site(folder, name, seed, n=300, state=None, **keys):
    validated.rows("binomial", n, seed).write_csv(folder / f"{seed}.csv")
    studies = [{"study": "study.toml", "data": f"{seed}.csv", **keys}]
    (config := folder / f"{seed}.toml").write_text(
        tomli_w.dumps({"site": name, "state": state or f"state{seed}", "studies": studies})
    )
    return config


def run(*arguments):
    done = invoke(*arguments)
    assert done.code == 0, done.err
    return done


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consortium")
    (folder / "in").mkdir()
    (folder / "study.toml").write_text(tomli_w.dumps(validated.keys()))
    for at, name in enumerate(SITES):
        run("agent", "release", site(folder, name, at), "--out", folder / "in" / f"{at}.json")
    run("network", folder / "study.toml", folder / "in", "--out", folder / "network.json")
    for at in range(len(SITES)):
        run("agent", "validate", folder / f"{at}.toml", folder / "network.json", "--out", folder / f"v{at}.json")
    return folder


@pytest.fixture
def here(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def build(*options):
    done = run("network", "study.toml", "in", "--json", *options)
    return json.loads(done.out)


def with_validations(here):
    for file in here.glob("v?.json"):
        shutil.copy(file, here / "in")


def test_the_same_releases_give_the_same_file_which_is_a_model_and_a_source(here):
    (here / "in" / "0.json").rename(here / "in" / "z.json")
    found = build("--out", "again.json")
    assert (here / "again.json").read_bytes() == (here / "network.json").read_bytes()
    assert list(found["weights"]) == SITES and found["validation"] is None
    assert found["keys"]["Bergen"] in run("agent", "key", "0.toml").err
    new, model = validated.rows("binomial", 5, 9), transsmap.load_model("network.json")
    for sources in ("network.json", "in"):
        assert transsmap.fit("study.toml", None, sources).predict(new) == pytest.approx(model.predict(new), abs=1e-9)
        assert list(transsmap.fit("study.toml", "0.csv", sources, site="bergen").left_out) == ["Bergen"]


def test_a_damaged_repeated_older_or_foreign_file_is_named_and_left_out(here):
    folder, text = here / "in", (here / "in" / "1.json").read_text()
    (folder / "cut.json").write_text(text[:200])
    (folder / "edited.json").write_text(json.dumps(json.loads(text) | {"people": 50_000}))
    (folder / "1 (copy).json").write_text(text)
    (folder / "notes.txt").write_text("call Delft")
    (folder / ".DS_Store").write_text("")
    run("agent", "release", site(here, "Bergen", 7, state="state0"), "--amend", "--out", folder / "newer.json")
    other = transsmap.Study.from_dict(validated.keys(name="another"))
    transsmap.release(other, "2.csv", "Faro").save(folder / "foreign.json")
    found = build()
    causes = {"cut": "not JSON", "edited": "bad signature", "1 (copy)": "repeated in 1.json", "0": "older than newer"}
    causes = {f"{name}.json": why for name, why in causes.items()} | {"foreign.json": "'another'", "notes.txt": "JSON"}
    assert found["left_out"].keys() == causes.keys() and list(found["weights"]) == SITES
    assert all(why in found["left_out"][name] for name, why in causes.items())


def test_only_the_sites_own_withdrawal_removes_it_and_an_old_release_cannot_bring_it_back(here):
    with_validations(here)
    run("agent", "release", site(here, "Delft", 8), "--out", "impostor.json")
    run("agent", "withdraw", "8.toml", "--out", "in/forged.json")
    assert "not signed with the key of 'Delft'" in build()["left_out"]["forged.json"]
    run("agent", "withdraw", "2.toml", "--out", "in/gone.json")
    found = build("--previous", "network.json", "--out", "network.json")
    assert "Delft" not in found["weights"] and "Delft" not in found["validation"]["sites"]
    (here / "in" / "gone.json").unlink()
    found = build("--previous", "network.json")
    assert "replay" in found["left_out"]["2.json"] and "Delft" not in found["validation"]["sites"]


def test_a_site_that_comes_back_gets_its_validation_back_at_no_cost(here):
    with_validations(here)
    spent = run("agent", "budget", "2.toml").out
    run("agent", "withdraw", "2.toml", "--out", "in/gone.json")
    run("agent", "release", "2.toml", "--out", "in/back.json")
    assert "Delft" not in build()["validation"]["sites"]
    run("agent", "validate", "2.toml", "network.json", "--out", "in/again.json")
    assert build()["validation"]["sites"] == SITES and run("agent", "budget", "2.toml").out == spent


def test_a_changed_key_is_refused_until_it_is_confirmed(here):
    run("agent", "release", site(here, "delft", 8), "--out", "in/impostor.json")
    assert {"2.json", "impostor.json"} == build()["left_out"].keys()
    assert {"impostor.json"} == build("--previous", "network.json")["left_out"].keys()
    (here / "in" / "2.json").unlink()
    before = (here / "network.json").read_bytes()
    refused = invoke("network", "study.toml", "in", "--previous", "network.json", "--out", "network.json")
    assert refused.code == 1 and "key has changed" in refused.err and (here / "network.json").read_bytes() == before
    assert "delft" in build("--previous", "network.json", "--new-key", "Delft")["weights"]


def test_no_output_takes_the_place_of_a_release(here):
    assert "overwrite a site's release" in invoke("network", "study.toml", "in", "--out", "in/0.json").err
    assert [build("--out", "in/network.json")["left_out"] for _ in range(2)] == [{}, {}]


def test_asking_again_costs_nothing_and_the_exact_figures_stay_at_home(here):
    spent = run("agent", "budget", "0.toml").out
    again = run("agent", "validate", "0.toml", "network.json")
    assert again.out == (here / "v0.json").read_text() and "at no cost" in again.err and "AUC" in again.err
    assert run("agent", "budget", "0.toml").out == spent and "draws  2" in spent
    assert json.loads(again.out)["people"] != 300


def test_a_site_that_never_released_sees_the_cost_first_and_needs_eleven_people(here):
    config = site(here, "Faro", 8, n=12)
    assert "ρ = 0.0800" in run("agent", "validate", config, "network.json", "--dry-run").err
    assert "draws  0" in run("agent", "budget", config).out
    run("agent", "validate", config, "network.json", "--out", "in/faro.json")
    assert build()["validation"]["sites"] == ["Faro"]
    assert "at least 11" in invoke("agent", "validate", site(here, "Graz", 9, n=10), "network.json").err


def test_a_row_that_lacks_only_a_predictor_is_in_the_validation(here):
    config, rows = site(here, "Faro", 8, n=1000), pl.read_csv(here / "8.csv")
    rows.with_columns(age=pl.when(pl.int_range(1000) % 2 == 0).then("age")).write_csv(here / "8.csv")
    assert json.loads(run("agent", "validate", config, "network.json").out)["people"] > 750


@pytest.mark.parametrize("gaps", [0, 500])
def test_a_sites_own_study_needs_no_figures_since_the_networks_bound_each_person(here, gaps):
    linear = {"age": {}, "crp": {"transform": "log"}, "smoker": {}, "ward": {"levels": ["c", "a", "b"]}}
    bare = {"name": "trial", "outcome": {"column": "y", "family": "binomial"}, "linear": linear}
    (here / "bare.toml").write_text(tomli_w.dumps(bare))
    config, rows = site(here, "Faro", 8, n=1000, study="bare.toml"), pl.read_csv(here / "8.csv")
    rows.with_columns(age=pl.when(pl.int_range(1000) >= gaps).then("age")).write_csv(here / "8.csv")
    run("agent", "validate", config, "network.json", "--out", "in/faro.json")
    ours, usual = (json.loads((here / file).read_text()) for file in ("in/faro.json", "v0.json"))
    assert all(ours[key] == usual[key] for key in ("privacy", "plan", "noise")) and ours["people"] > 750
    assert build()["validation"]["sites"] == ["Faro"]


def test_after_a_late_joiner_the_validation_is_of_the_earlier_model(here):
    with_validations(here)
    first = build()
    run("agent", "release", site(here, "Faro", 8), "--out", "in/faro.json")
    later = build("--out", "network.json")
    assert first["validation"]["current"] and later["id"] != first["id"]
    assert later["validation"] == first["validation"] | {"current": False}
    assert "need not validate again" in " ".join(run("network", "study.toml", "in").out.split())
    assert "--amend" in invoke("agent", "validate", "0.toml", "network.json").err


def test_the_draft_paper_holds_no_sites_own_figures(here):
    with_validations(here)
    found = build("--out", "network.json")
    draft = run("export", "network.json", "--to", "markdown").out
    assert f"| AUC | {found['validation']['auc']['value']:.3f} |" in draft and "ε at most 3" in draft
    assert "| Age \\<years\\>, mean |" in draft and "| 18, 19 |" in draft
    assert [line for line in draft.splitlines() if "Bergen" in line] == [
        line for line in draft.splitlines() if "Evora" in line
    ]
    assert draft.count("Bergen") == 1 and found["keys"]["Bergen"] not in draft


@pytest.mark.parametrize("width", [1200, 360])
def test_the_report_is_for_the_members_and_fits_the_screen(here, browser, width):
    with_validations(here)
    build("--report", "report.html")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((here / "report.html").as_uri())
    assert "For the members" in page.locator("header").inner_text() and not page.locator("b").count()
    assert page.locator("#validation .forest").count() == 3 and page.locator("#effects .forest").count() == 6
    assert "Cork <b>" in page.locator("#members").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (here / "report.html").stat().st_mode & 0o077 == 0
