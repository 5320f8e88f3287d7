"""One site.toml as a target's config, and what a site is told of its own release in a network."""

import json
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w

import transsmap
from support.commands import invoke
from transsmap_coordinator.model.fitted import FittedModel

KEYS = {
    "name": "trial",
    "baseline": "shared",
    "outcome": {"column": "y", "mean": 0, "sd": 1.5},
    "linear": {"x": {"mean": 0, "sd": 1}},
}


def run(*arguments):
    done = invoke(*arguments)
    assert done.code == 0, done.err
    return done


def site(name, seed, file=None, people=80):
    random, file = np.random.default_rng(seed), file or name
    x = random.normal(size=people)
    pl.DataFrame({"X100": 100 * x, "y": x + random.normal(size=people)}).write_csv(f"{file}.csv")
    study = {"study": "study.toml", "data": f"{file}.csv", "derive": {"x": "X100 / 100"}}
    Path(f"{file}.toml").write_text(tomli_w.dumps({"site": name, "state": f"{file}-state", "studies": [study]}))
    return f"{file}.toml"


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(tomli_w.dumps(KEYS))
    Path("inbox").mkdir()
    for seed, name in enumerate("ABC"):
        run("agent", "release", site(name, seed), "--out", f"inbox/{name}.json")


def network():
    run("network", "study.toml", "inbox", "--out", "network.json")
    return "network.json"


def fit(config, sources):
    done = run("fit", config, "--sources", sources, "--json")
    return json.loads(done.out), done.err


def test_both_configs_give_the_model_that_python_gives():
    keys = {"site": "A", "study": "study.toml", "data": "A.csv", "derive": {"x": "X100 / 100"}}
    Path("coordinator.toml").write_text(tomli_w.dumps(keys))
    table = transsmap.Table("A.csv", derive=keys["derive"])
    expected = transsmap.fit("study.toml", table, ["inbox/B.json", "inbox/C.json"], site="A")
    for config, sources in [("A.toml", network()), ("A.toml", "inbox"), ("coordinator.toml", "network.json")]:
        found, said = fit(config, sources)
        assert found["coefficients"] == pytest.approx(expected.coefficients) and [*found["left_out"]] == ["A"]
        assert "signed" not in said
    assert "rows alone" in run("fit", "A.toml").err


def test_a_site_is_told_when_its_release_there_is_not_the_one_that_it_signed():
    model = transsmap.load_model(network())
    releases = (model.releases[0].model_copy(update={"coefficients": {"x": 9.5}}), *model.releases[1:])
    FittedModel(model.record.model_copy(update={"releases": releases}), lambda: model.evidence).save("altered.json")
    assert "is not the one that this site signed. It was altered" in fit("A.toml", "altered.json")[1]

    run("agent", "release", site("A", 5, people=160), "--out", "newer.json")
    assert "not the one that this site signed last" in fit("A.toml", "network.json")[1]
    run("agent", "withdraw", "A.toml")
    assert "still holds it" in fit("A.toml", "network.json")[1]

    run("agent", "release", site("B", 6, file="impostor"), "--out", "inbox/B.json")
    assert "made with another key" in fit("B.toml", network())[1]
    Path("inbox/C.json").unlink()
    assert "is not in inbox" in fit("C.toml", "inbox")[1]


def test_a_renamed_site_still_leaves_out_its_own_release():
    Path("A.toml").write_text(Path("A.toml").read_text().replace('site = "A"', 'site = "Alpha"'))
    assert fit("A.toml", "inbox")[0]["weights"].keys() == {"target", "B", "C"}


def test_a_site_without_rows_gets_the_network_model():
    Path("new.toml").write_text(tomli_w.dumps({"site": "New", "studies": [{"study": "study.toml"}]}))
    assert fit("new.toml", network())[0]["coefficients"] == transsmap.load_model("network.json").coefficients


def test_several_studies_need_a_name_and_no_output_replaces_an_input():
    Path("other.toml").write_text(tomli_w.dumps(KEYS | {"name": "other", "linear": {"X100": {"mean": 0, "sd": 99}}}))
    keys = tomllib.loads(Path("A.toml").read_text())
    keys["studies"].append({"study": "other.toml", "data": "A.csv"})
    Path("two.toml").write_text(tomli_w.dumps(keys))
    assert "Choose one with --study: trial, other" in invoke("fit", "two.toml").err
    run("fit", "two.toml", "--study", "other", "--out", "other.json")
    run("validate", "other.json", "B.csv", "--config", "two.toml")
    assert "another study" in invoke("validate", "other.json", "B.csv", "--config", "B.toml").err
    for out in ("A-state/agent.sqlite", "inbox/B.json", "A.csv"):
        assert "would overwrite" in invoke("fit", "A.toml", "--sources", "inbox", "--out", out).err
