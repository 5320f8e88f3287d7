import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w

from support.commands import invoke
from support.tables import KEYS, STUDY, clean, grid, write_csv, write_study
from transsmap_agent.disclosure import disclose
from transsmap_shared.data.dataset import load_dataset


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path / "study.toml")
    clean().write_csv("rows.csv")
    return tmp_path


def test_it_shows_the_release_that_would_be_made_and_writes_nothing(folder):
    frame = clean().with_columns(pl.Series("smoker", [1] * 5 + [0] * 115))
    frame.write_csv("rows.csv")
    done = invoke("check", "study.toml", "rows.csv", "--absent", "steps")
    assert done.code == 0
    assert "Read 120 rows. 119 are usable." in done.out and "dose: 1 missing" in done.out
    assert "before the blur" in done.out and "Outcome: cost" in done.out
    released, withheld = done.out.split("Would release")[1].split("Would withhold")
    shown = {name: float(value) for name, value in re.findall(r"\n  (.+?)  +(\S+)", released)}
    made = disclose(load_dataset(STUDY.without(["steps"]), frame)).unblurred
    assert shown == pytest.approx(made, rel=1e-5)
    assert re.search(r"steps +this site does not record.*\n +smoker\[1\] +\w|smoker\[1\].*\n +steps", withheld)
    assert sorted(path.name for path in folder.iterdir()) == ["rows.csv", "study.toml"]


def test_it_lists_all_problems_and_fails(folder):
    rows = grid()
    rows[0][2], rows[4][1], rows[8][3] = "step", "<5", "Olso"
    done = invoke("check", "study.toml", write_csv(folder / "rows.csv", rows))
    assert done.code == 1
    assert all(part in done.err for part in ("Did you mean 'step'", "row 5: 'dose'", "row 9: 'city'"))


def test_a_refusal_fails_after_saying_what_was_read():
    clean(40).write_csv("rows.csv")
    done = invoke("check", "study.toml", "rows.csv")
    assert (done.code, "39 are usable" in done.out, "at least 50 rows" in done.err) == (1, True, True)


def test_it_points_out_a_repeating_identifier_until_the_study_declares_it(folder):
    clean().with_columns(patient_no=np.arange(120) // 2).write_csv("rows.csv")
    assert 'add id = "patient_no"' in invoke("check", "study.toml", "rows.csv").err
    done = invoke("check", write_study(folder / "study.toml", id="patient_no"), "rows.csv")
    assert "of 60 people" in done.out and "Warning" not in done.err
    clean().with_columns(patient_no=np.arange(120)).write_csv("rows.csv")
    assert "Warning" not in invoke("check", write_study(folder / "study.toml"), "rows.csv").err


def test_a_site_config_brings_its_names_and_rules(folder):
    clean().rename({"cost": "Kosten"}).write_csv("rows.csv")
    entry = '[[studies]]\nstudy = "study.toml"\ndata = "rows.csv"\ncolumns.cost = "Kosten"\n'
    (folder / "site.toml").write_text(f'site = "A"\n{entry}')
    out = invoke("check", "site.toml").out
    assert "Would release 7 of 7" in out and "Outcome: cost (read from Kosten)" in out
    (folder / "site.toml").write_text(f'site = "A"\nrules.min_rows = 200\n{entry}')
    assert "at least 200 rows" in invoke("check", "site.toml").err
    assert not (folder / "state").exists()


def test_a_site_config_brings_its_history(folder):
    (folder / "site.toml").write_text('site = "A"\n[[studies]]\nstudy = "study.toml"\ndata = "rows.csv"\n')
    assert "ρ = 0.1851 of the 0.6386 that is left" in invoke("check", "site.toml").out
    assert invoke("agent", "release", "site.toml").code == 0
    assert "stored release" in invoke("check", "site.toml").out
    clean()[1:].write_csv("fewer.csv")
    done = invoke("check", "site.toml", "fewer.csv")
    assert done.code == 1 and "An earlier release" in done.err and "Would release" not in done.out


def test_a_coordinator_config_is_held_to_what_a_target_needs(folder):
    (folder / "coordinator.toml").write_text('study = "study.toml"\ndata = "rows.csv"')
    clean(30).write_csv("rows.csv")
    assert invoke("check", "coordinator.toml").code == 0
    clean(12).write_csv("few.csv")
    assert "at least 20 usable rows" in invoke("check", "coordinator.toml", "few.csv").err


def test_epsilon_gives_a_forecast_in_place_of_the_rules(folder):
    clean(40).write_csv("rows.csv")
    assert "'cost'" in invoke("check", "study.toml", "rows.csv", "--epsilon", 1).err  # it has no range
    ranged = {"outcome": {"column": "cost", "range": [0, 5000]}, "smooth": {}}
    write_study(folder / "study.toml", **ranged, linear={"dose": KEYS["linear"]["dose"]})
    done = invoke("check", "study.toml", "rows.csv", "--epsilon", 1)
    assert done.code == 0 and "It is private" in done.out and re.search("(epsilon|ε) = 1", done.out)


def test_the_plot_is_written_but_never_over_an_input(folder):
    assert invoke("check", "study.toml", "rows.csv", "--plot", "columns.png").code == 0
    assert (folder / "columns.png").read_bytes().startswith(b"\x89PNG")
    assert "would overwrite" in invoke("check", "study.toml", "rows.csv", "--plot", "rows.csv").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["study.toml"], "give the table too"), (["study.toml", "rows.csv", "--delta", 1e-6], "needs --epsilon")],
)
def test_a_wrong_call_names_its_fix(arguments, message):
    done = invoke("check", *arguments)
    assert done.code == 1 and message in done.err


@pytest.mark.parametrize("command", [["check"], ["join", "--site", "A"]])
def test_start_stop_rows_without_their_entry_stop_it_as_they_stop_a_release(command, folder):
    inputs = Path(__file__).parents[1] / "inputs/survival"
    keys = tomllib.loads((inputs / "study.toml").read_text())
    (folder / "study.toml").write_text(
        tomli_w.dumps(keys | {"id": "id", "outcome": keys["outcome"] | {"time": "tstop"}})
    )
    done = invoke(*command, "study.toml", inputs / "start-stop-rows-fitted/rows.csv")
    assert done.code == 1 and "tstart" in done.err
