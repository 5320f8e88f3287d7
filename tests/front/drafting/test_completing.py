"""`init --complete` adds figures to a study in use, and changes nothing else."""

import difflib

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import transsmap
from support.commands import invoke
from transsmap_shared.study import Study

STUDY = """\
# Agreed in Bergen.
name = "wards"   # do not change

[outcome]
column = "cost"
transform = 'log'

# The shared columns.
[linear]
age = { knots = [50, 70] }   # years
sex = {levels=[1, 2]}
smoker = {}
pulse = { mean = 80, sd = 15 }
ward.levels = ["a", "b"]
"age2:sex" = {}

[linear.age2]
unit = "years"

# Ours alone.
[smooth]
bmi = {}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    rows = {name: random.normal(60, 10, 200) for name in ("cost", "age", "age2", "pulse", "bmi")}
    rows |= {"sex": random.integers(1, 3, 200), "smoker": random.integers(0, 2, 200), "ward": ["a", "b"] * 100}
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path


def complete(data="rows.csv"):
    done = invoke("init", data, "--complete", "study.toml", "--out", "study.toml")
    assert done.code == 0, done.err
    return Study.load("study.toml"), done.err


def test_it_only_adds_and_keeps_the_fingerprint(folder):
    before = Study.load("study.toml")
    earlier = transsmap.release(before, pd.read_csv("rows.csv")[::-1].eval("cost = cost + age / 9"), site="a")
    after, _ = complete()
    text = (folder / "study.toml").read_text()
    assert (after.fingerprint, after.lacks_figures, after.linear["pulse"].mean) == (before.fingerprint, (), 80)
    assert after.outcome.mean == pytest.approx(np.log(60), abs=0.1) and after.linear["smoker"].zero_or_one
    removed = [line[2:] for line in difflib.ndiff(STUDY.splitlines(), text.splitlines()) if line.startswith("- ")]
    assert [line.split()[0] for line in removed] == ["age", "sex", "smoker", "bmi"]
    assert "age = { knots = [50, 70], mean = 60, sd = 10 }   # years\n" in text
    assert "\n\n# The shared columns.\n[linear]" in text and "\n\n# Ours alone.\n[smooth]" in text
    assert transsmap.release(after, "rows.csv", site="b", secret="k").kind == "private"
    assert "a" in transsmap.fit(after, "rows.csv", sources=[earlier]).weights
    complete()
    assert (folder / "study.toml").read_text() == text


def test_a_study_that_already_shares_its_baseline_is_completed(folder):
    (folder / "study.toml").write_text(f'baseline = "shared"\n{STUDY}', newline="\r\n")
    assert complete()[0].baseline == "shared"
    assert b"\n" not in (folder / "study.toml").read_bytes().replace(b"\r\n", b"")


def test_a_column_that_the_table_lacks_is_named(folder):
    pd.read_csv("rows.csv").drop(columns="ward").assign(bmi=[25, *[None] * 199]).to_csv("rows.csv", index=False)
    study, said = complete()
    assert study.lacks_figures == ("ward", "bmi")
    assert "'ward' has no figures, as the table has no such column" in said and "'bmi' has no figures, as fewer" in said


def test_a_failure_leaves_the_study_as_it_was(folder):
    pd.read_csv("rows.csv").assign(sex=3).to_csv("rows.csv", index=False)
    assert invoke("init", "rows.csv", "--complete", "study.toml", "--out", "study.toml").code == 1
    assert (folder / "study.toml").read_text() == STUDY


def test_a_file_s_own_labels_are_drafted_and_added(folder):
    labels = {"cost": "Cost of the stay", "sex": "Sex at birth", "bmi": "As weighed on admission, " * 4}
    values = {"sex": {1: "Male", 2: "Female"}, "pulse": {0: "none felt"}}
    pyreadstat.write_sav(pd.read_csv("rows.csv"), "rows.sav", column_labels=labels, variable_value_labels=values)
    completed = complete("rows.sav")[0]
    invoke("init", "rows.sav", "--outcome", "cost", "--out", "draft.toml")
    for study in (completed, Study.load("draft.toml")):
        assert [study.label(name) for name in ("cost", "sex", "bmi")] == ["Cost of the stay", "Sex at birth", "bmi"]
        assert {study.label("sex", level) for level in study.linear["sex"].levels} == {"Male", "Female"}
        assert study.declared["bmi"].help.startswith("As weighed") and study.linear["pulse"].help == "0 is none felt"
