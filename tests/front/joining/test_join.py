"""`join` applies what is certain, asks the rest, and never guesses which level is which."""

import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
import tomli_w

import transsmap
from support.commands import invoke
from support.consortium import answer, with_dates
from transsmap.checking import jobs_from
from transsmap_agent.config import SiteConfig
from transsmap_shared.errors import ConfigError, TranssmapWarning
from transsmap_shared.table import read_rows
from transsmap_shared.table.rows import Rows

KEYS = {
    "name": "kidneys",
    "outcome": {"column": "died", "family": "cox", "time": "days", "times": [300], "risks": [0.45]},
    "linear": {
        "creatinine": {"unit": "mg/dL", "range": [0.1, 20], "mean": 1.2, "sd": 0.5},
        "age": {"mean": 60, "sd": 12},
        "sex": {"levels": ["1", "2"], "level_labels": {"1": "male", "2": "female"}, "shares": [1, 1]},
        "smoker": {"mean": 0.3},
    },
}
STUDY = transsmap.Study.from_dict(KEYS)
RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "died": RANDOM.binomial(1, 0.6, 150),
        "days": 1 + RANDOM.exponential(300, 150).astype(int),
        "creatinine": RANDOM.lognormal(0.1, 0.35, 150).round(2),
        "age": RANDOM.integers(35, 85, 150),
        "sex": RANDOM.integers(1, 3, 150),
        "smoker": RANDOM.binomial(1, 0.3, 150),
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(tomli_w.dumps(KEYS))


def join(rows="rows.csv", *options):
    if not isinstance(rows, str):
        rows.write_csv("rows.csv")
    done = invoke("join", "study.toml", rows if isinstance(rows, str) else "rows.csv", "--site", "Oslo", *options)
    assert done.code == 0, done.err
    return done


def assert_reads_as_the_clean_table(config="site.toml"):
    ((study, settings),) = SiteConfig.load(config).load_studies()
    ours, clean = (Rows.join(list(read_rows(table, study))).values for table in (settings.table(), ROWS))
    for name in clean:
        np.testing.assert_allclose(ours[name], clean[name], err_msg=name)


def questions():
    return [line for line in Path("site.toml").read_text().splitlines() if "CHOOSE" in line and line[0] != "#"]


def test_other_spellings_of_the_same_thing_need_no_question():
    theirs = ROWS.with_columns(
        pl.col("sex").replace_strict({1: "Male", 2: "FEMALE "}), pl.col("smoker").replace_strict({0: "No", 1: "Y"})
    )
    done = join(theirs.rename({"creatinine": "Creatinine (mg/dl)", "sex": "Gender", "age": " AGE"}))
    assert_reads_as_the_clean_table()
    assert "mean 60.0 (sd 12)" in done.out and f"mean {ROWS['age'].mean():.1f}" in done.out
    assert done.err.splitlines()[-1].strip() == "transsmap agent release site.toml --out oslo.json"


def test_a_files_labels_outrank_codes_that_happen_to_be_the_studys():
    theirs = ROWS.with_columns(sex=3 - pl.col("sex"), smoker=1 - pl.col("smoker")).cast(pl.Float64).to_pandas()
    labels = {"sex": {1: "Female", 2: "Male"}, "smoker": {0: "Yes", 1: "No"}}
    pyreadstat.write_sav(theirs, "rows.sav", variable_value_labels=labels)
    join("rows.sav")
    assert_reads_as_the_clean_table()


@pytest.mark.parametrize(
    ("change", "right"),
    [
        (pl.col("sex") - 1, "'0' is '1' (male)"),
        (pl.col("sex").replace_strict({1: "H", 2: "M"}), "'H' is '1' (male)"),
        (pl.col("died") + 1, "'1' is '0' (no)"),
        ((2 - pl.col("smoker")).alias("smoker"), "'1' is '1' (yes)"),
        (pl.col("smoker").replace_strict({0: "never", 1: "it's current"}), "\"it's current\" is '1' (yes)"),
    ],
)
def test_codes_are_never_guessed_and_stop_a_release_until_someone_has_chosen(change, right):
    done = join(ROWS.with_columns(change))
    assert len(questions()) == 1 and done.err.splitlines()[-1].strip() == "transsmap check site.toml"
    refused = invoke("agent", "release", "site.toml", "--out", "oslo.json")
    assert refused.code == 1 and "Which is which" in refused.err and not Path("oslo.json").exists()
    answer("site.toml", right)
    assert_reads_as_the_clean_table()


@pytest.mark.parametrize("name", ["donor_sex", "v7"])
def test_a_column_under_another_name_is_a_question_and_so_are_its_numbers(name):
    words = pl.col("sex").replace_strict({1: "male", 2: "female"}) if name == "donor_sex" else pl.col("sex")
    join(ROWS.with_columns(words).rename({"sex": name, "creatinine": "creatinine (µmol/L)"}))
    assert len(questions()) == 2
    chosen = Path("site.toml").read_text().split(f"# The column '{name}':\n#   columns.sex")[1].split("\n")[1]
    assert ("CHOOSE" in chosen) == (name == "v7")


def test_a_column_is_absent_unasked_only_if_nothing_is_left_that_it_could_be():
    join(ROWS.drop("age").with_row_index("patient_id"))
    assert tomllib.loads(Path("site.toml").read_text())["studies"][0]["absent"] == ["age"]
    join(ROWS.drop("smoker").rename({"age": "born"}).with_columns(creatinine=None))
    answer("site.toml", *["This site does not record it"] * 3)
    assert {*SiteConfig.load("site.toml").load_studies()[0][0].absent} == {"age", "smoker", "creatinine"}


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y"])
def test_follow_up_from_two_dates_is_offered(form):
    join(with_dates(ROWS, form))
    assert Path("site.toml").read_text().count("# The days from") == 1
    answer("site.toml", "The days from 'admitted' to 'last seen'")
    assert_reads_as_the_clean_table()


def test_a_code_counts_in_its_own_column_only_and_a_limit_is_a_question():
    row = pl.int_range(pl.len())
    theirs = ROWS.with_columns(
        age=pl.when(row < 9).then(999).otherwise("age"),
        days=pl.when(row == 20).then(999).otherwise("days"),
        creatinine=pl.when(row == 0)
        .then(pl.lit("<0.4"))
        .when(row == 1)
        .then(pl.lit("not done"))
        .otherwise("creatinine"),
    )
    join(theirs)
    answer("site.toml", "Half of the limit")
    ((study, settings),) = SiteConfig.load("site.toml").load_studies()
    values = Rows.join(list(read_rows(settings.table(), study))).values
    assert np.isnan(values["age"]).sum() == 9 and values["days"][20] == 999
    np.testing.assert_equal(values["creatinine"][:2], [0.2, np.nan])


def test_a_limit_that_lands_on_a_usual_code_is_read_once_it_is_answered():
    join(ROWS.with_columns(age=pl.when(pl.int_range(pl.len()) < 15).then(pl.lit(">99")).otherwise("age")))
    answer("site.toml", "The limit itself")
    done = invoke("check", "site.toml")
    assert done.code == 0, done.err
    assert "150 are usable" in done.out


def test_a_repeating_identifier_is_a_question():
    join(ROWS.with_columns(patient_id=np.arange(150) // 3))
    assert "Is each row a different person?" in questions()[0]


def test_another_unit_is_flagged_everywhere_converted_nowhere_and_stops_a_release():
    wide = {**KEYS, "linear": KEYS["linear"] | {"creatinine": {"mean": 1.2, "sd": 0.5}}}
    Path("study.toml").write_text(tomli_w.dumps(wide))
    advice = 'derive.creatinine = "creatinine / 88.4"'
    assert advice in join(ROWS.with_columns(pl.col("creatinine") * 88.4)).err
    assert not SiteConfig.load("site.toml").studies[0].derive
    for command in (["check"], ["doctor"], ["agent", "release"]):
        done = invoke(*command, "site.toml")
        assert done.code == 1 and advice in done.out + done.err, command
    assert advice in invoke("check", "study.toml", "rows.csv").err
    with pytest.warns(TranssmapWarning, match="88.4"):
        transsmap.release("study.toml", "rows.csv", "Oslo")

    drafted = Path("site.toml").read_text()
    answer("site.toml", "It is in another unit")
    assert_reads_as_the_clean_table()
    Path("site.toml").write_text(drafted + 'confirmed = ["creatinine"]\n')
    done = invoke("agent", "release", "site.toml", "--out", "oslo.json")
    assert done.code == 0 and "transsmap fit site.toml --sources network.json" in done.err.splitlines()[-1]


def test_a_range_does_not_hide_the_factor():
    assert "creatinine / 88.4" in join(ROWS.with_columns(pl.col("creatinine") * 88.4)).err


def test_a_fault_that_no_question_covers_is_an_error_at_once():
    ROWS.with_columns(pl.col("days") - 30).write_csv("rows.csv")
    done = invoke("join", "study.toml", "rows.csv", "--site", "Oslo")
    assert done.code == 1 and "cannot be negative" in done.err


def test_an_edited_config_is_never_replaced_and_two_configs_share_no_state():
    Path("configs").mkdir()
    for out in ("site.toml", "site.toml", "other.toml", "configs/site.toml"):
        join(ROWS, "--out", out)
        assert_reads_as_the_clean_table(out)
    assert SiteConfig.load("site.toml").state != SiteConfig.load("other.toml").state
    Path("site.toml").write_text(edited := Path("site.toml").read_text() + 'where = "age > 40"\n')
    for out in ("site.toml", "rows.csv", "study.toml"):
        assert invoke("join", "study.toml", "rows.csv", "--site", "Oslo", "--out", out).code == 1
    assert Path("site.toml").read_text() == edited


def test_a_header_or_a_cell_cannot_write_a_line_of_the_config():
    evil = 'x"\nexact = true\n\x1b[2J# `'
    done = join(ROWS.with_columns(pl.col("sex").replace_strict({1: evil, 2: "b"})).rename({"age": evil}))
    assert "\x1b" not in done.err
    with pytest.raises(ConfigError, match="CHOOSE"):
        SiteConfig.load("site.toml")
    answer("site.toml", "The column 'x", "'b' is '2'")
    assert not SiteConfig.load("site.toml").studies[0].exact
    assert_reads_as_the_clean_table()


def test_at_a_terminal_it_asks():
    theirs = ROWS.with_columns(pl.col("sex").replace_strict({1: "M", 2: "K"}), pl.col("creatinine") * 88.4)
    theirs.rename({"sex": "Kjønn", "creatinine": "S-Kreatinin"}).write_csv("rows.csv")
    ours, terminal = pty.openpty()
    # The two columns; a slip, then K is the second level and M the first; the factor.
    os.write(ours, b"1\n1\nx\n2\n1\n1\n")
    command = [sys.executable, "-m", "transsmap", "join", "study.toml", "rows.csv", "--site", "Oslo"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        printed = b""
        with pytest.raises(OSError):  # the terminal closes with the process
            while True:
                printed += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0 and b"what does 'K' mean?" in printed
    assert_reads_as_the_clean_table()


def test_a_study_without_figures_with_visits_late_entry_and_a_competing_cause():
    outcome = {"column": "status", "family": "cox", "time": "days", "entry": "entered"}
    outcome |= {"levels": ["well", "relapse"], "competing": ["death"]}
    keys = {"name": "visits", "id": "person", "outcome": outcome, "linear": {"age": {}, "smoker": {}}}
    Path("study.toml").write_text(tomli_w.dumps(keys))
    status = RANDOM.choice(["Well", "Recurrence", "Death"], 150)
    smoker = pl.col("smoker").replace_strict({0: "no", 1: "yes"})
    done = join(ROWS.select("days", "age", smoker, status=status, MRN=1000 + np.arange(150)))
    assert len(questions()) == 2 and "mean" in done.out
    answer("site.toml", "The column 'MRN'", "'Recurrence' is 'relapse'")
    ((study, settings),) = SiteConfig.load("site.toml").load_studies()
    values = Rows.join(list(read_rows(settings.table(), study))).values
    assert study.absent == ("entered",) and values["smoker"].tolist() == ROWS["smoker"].to_list()
    np.testing.assert_equal(values["status"] == 1, status == "Recurrence")


def test_two_columns_of_one_name_are_never_taken_unasked():
    ROWS.with_columns(AGE=pl.col("age") * 12).write_csv("rows.csv")
    assert "Which column is 'age'" in join().err


def test_thousands_that_a_private_release_would_not_read_get_their_decimal_mark_declared():
    keys = {"outcome": {"column": "y", "mean": 5, "sd": 1}, "linear": {"grams": {"mean": 3200, "sd": 500}}}
    Path("study.toml").write_text(tomli_w.dumps({"name": "births", **keys}))
    ys, grams = np.random.default_rng(0).normal([5, 3200], [1, 500], (80, 2)).T
    swap = str.maketrans(",.", ".,")
    lines = [f"{y:.1f};{weight:,.0f}".translate(swap) for y, weight in zip(ys, grams, strict=True)]
    Path("export.csv").write_text("\n".join(["y;grams", *lines]))
    assert invoke("join", "study.toml", "export.csv", "--site", "A", "--out", "site.toml").code == 0
    config = Path("site.toml").read_text()
    assert tomllib.loads(config)["studies"][0]["decimal"] == ","
    assert invoke("agent", "release", "site.toml", "--out", "a.json").code == 0

    Path("site.toml").write_text(config.replace("decimal =", "# decimal ="))
    with pytest.raises(transsmap.TableError, match="Say which with decimal"):
        jobs_from(Path("site.toml"), None)[0].read()
