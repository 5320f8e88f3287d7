import datetime
import tomllib
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import transsmap
from support.commands import invoke
from support.drafts import answers
from support.tables import clean, grid, typed, write_csv, write_workbook
from transsmap_shared.study import Study

N = 240
RANDOM = np.random.default_rng(1)  # for constants only: in a test, its draws would depend on which ran before
BASE = clean(N)
INPUTS = Path(__file__).parents[2] / "inputs"


def draft(path, *options, outcome="cost"):
    """The draft, which must fit as it is, with all that the command printed."""
    done = invoke("init", path, "--outcome", outcome, *options)
    assert done.code == 0, done.err
    study = Study.from_dict(tomllib.loads(done.out))
    assert np.isfinite(list(transsmap.fit(study, path).coefficients.values())).all()
    return study, done


def with_columns(folder, **columns):
    BASE.with_columns(pl.Series(name, cells) for name, cells in columns.items()).write_csv(folder / "rows.csv")
    return folder / "rows.csv"


def with_titles(folder):
    rows = grid(BASE, cost=lambda v: str(v).replace(".", ","), dose=lambda v: str(v).replace(".", ","))
    return write_csv(folder / "rows.csv", [["Costs"], [], *rows], "cp1252", separator=";")


def with_value_labels(folder):
    frame = pd.DataFrame(BASE.to_dict(as_series=False))
    codes = {"Oslo": 1, "São Paulo": 2, "Zürich": 3}
    labels = {"city": {code: label for label, code in codes.items()}}
    pyreadstat.write_sav(frame.assign(city=frame.city.map(codes)), folder / "a.sav", variable_value_labels=labels)
    return folder / "a.sav"


@pytest.mark.parametrize(
    "write",
    [
        with_columns,
        with_titles,
        with_value_labels,
        lambda folder: write_workbook(folder / "rows.xlsx", about=[["Notes"]], rows=typed(BASE)),
        lambda folder: BASE.write_parquet(folder / "rows.parquet") or folder / "rows.parquet",
    ],
)
def test_every_format_gives_the_same_usable_draft(write, tmp_path):
    study, _ = draft(write(tmp_path))
    assert (list(study.linear), study.curves) == (BASE.columns[1:], ("age",))
    assert study.linear["city"].levels[0] == BASE["city"].mode()[0]
    assert set(study.linear["city"].levels) == {"Oslo", "São Paulo", "Zürich"}
    assert set(study.linear["ward"].levels) == {"001", "01"}
    assert (study.id, study.outcome.family) == (None, "gaussian")


DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(at % 4) for at in range(N)]
NO_PREDICTORS = {
    "PatientID": RANDOM.permutation(10 * N)[:N],
    "counter": RANDOM.permutation(N),
    "ref": RANDOM.choice(900_000, N, replace=False) + 100_000,
    "tag": [f"{at * 7919:x}" for at in range(N)],
    "zip": RANDOM.choice([10115, 20095], N),
    "last_name": ["Ames", "Baker"] * (N // 2),
    "seen": DAYS,
    "left": [day.strftime("%d/%m/%Y") for day in DAYS],
    "born": [int(day.strftime("%Y%m%d")) for day in DAYS],
    "story": [f"felt better after {at} days" for at in range(N)],
    "site": ["MN", "KY"] * (N // 2),
    "constant": [7] * N,
    "empty": pl.Series([None] * N, dtype=pl.String),
    "centre_code": RANDOM.integers(1, 5, N),
    "inst": RANDOM.integers(1, 30, N),
    "StudySite": RANDOM.integers(101, 104, N),
    "vitals_complete": RANDOM.choice([0, 2], N),
    "nearly_empty": [at / 7 if at % 30 == 0 else None for at in range(N)],
    "crp": ["<5", *map(str, RANDOM.random(N - 1))],
    "ratio:x": RANDOM.random(N),
}


def test_what_is_no_predictor_is_left_out_with_a_note(tmp_path):
    study, done = draft(with_columns(tmp_path, **NO_PREDICTORS))
    assert [*study.linear, *study.smooth] == BASE.columns[1:]
    assert study.id is None
    assert [name for name in NO_PREDICTORS if repr(name) not in done.err] == []


def test_the_draft_shows_no_rare_level_and_no_observed_value(tmp_path):
    path = with_columns(tmp_path, disease=["kuru"] * 10 + ["flu", "cold"] * (N // 2 - 5))
    study, done = draft(path)
    assert "disease" not in done.out and "kuru" not in done.out and "kuru" in done.err
    assert all(variable.range is None for variable in study.variables.values())
    assert not any(str(value) in done.out for name in ("cost", "steps") for value in BASE[name])


@pytest.mark.parametrize("people", [np.arange(N) // 12, [f"P{at // 12:03}" for at in range(N)]])
def test_a_repeating_identifier_becomes_the_id_and_levels_are_counted_by_it(people, tmp_path):
    name = "subject" if isinstance(people, np.ndarray) else "who"
    path = with_columns(tmp_path, hospital_id=np.arange(N) % 12, gene=["rare"] * 24 + ["usual"] * 216, **{name: people})
    study, done = draft(path)
    assert study.id == name
    assert "gene" not in done.out and "hospital_id" not in done.out


@pytest.mark.parametrize(
    ("pair", "levels"),
    [((0, 1), None)]
    + [
        (pair[::-1], pair)
        for pair in [
            ("no", "YES"),
            ("alive", "dead"),
            ("survived", "died"),
            ("Unchecked", "Checked"),
            ("unaffected", "affected"),
            ("Not readmitted", "Admitted"),
            ("discharged", "dead"),
        ]
    ],
)
def test_an_outcome_with_two_values_is_binomial(pair, levels, tmp_path):
    study, _ = draft(with_columns(tmp_path, cost=np.random.default_rng(0).choice(pair, N)))
    assert (study.outcome.family, study.outcome.levels) == ("binomial", levels)


def test_the_family_and_missing_codes_can_be_given(tmp_path):
    path = with_columns(tmp_path, visits=np.random.default_rng(0).poisson(2, N), age=[-9, *BASE["age"][1:]])
    assert "add --missing=-9" in draft(path)[1].err
    study, done = draft(path, "--family", "poisson", "--missing=-9", outcome="Visits")
    assert (study.outcome.family, study.missing, "--missing" in done.err) == ("poisson", ("-9",), False)


def test_a_column_whose_effect_bends_gets_round_knots(tmp_path):
    bent, straight, noise = np.random.default_rng(2).normal(size=(3, N))
    study, _ = draft(with_columns(tmp_path, cost=bent**2 + straight + noise, u=straight, v=bent))
    assert {name: study.linear[name].knots for name in study.curves} == {"age": (30, 50, 70), "v": (-0.8, 0, 0.8)}


@pytest.mark.parametrize(("people", "knots"), [(20, 0), (30, 1), (120, 3)])
def test_each_stretch_rests_on_eleven_people(people, knots, tmp_path):
    who = np.arange(N) % people
    ages = np.linspace(20.5, 80.5, people)
    study, _ = draft(with_columns(tmp_path, patient=who, age=ages[who], steps=[0] * N, city=["a"] * N))
    drafted = study.linear["age"].knots or ()
    assert len(drafted) == knots and not any(knot % 5 for knot in drafted)
    assert all(((low < ages) & (ages < high)).sum() >= 11 for low, high in pairwise([0, *drafted, 99]))


@pytest.mark.parametrize(("gaps", "impute"), [(11, False), (13, True), (200, True)])
def test_gaps_call_for_impute_and_drop_no_column(gaps, impute, tmp_path):
    study, done = draft(with_columns(tmp_path, steps=[None] * gaps + BASE["steps"].to_list()[gaps:]))
    assert (study.impute, "impute" in done.err, "steps" in study.linear) == (impute, impute, True)


def test_codes_become_levels_and_counts_stay_numbers(tmp_path):
    random = np.random.default_rng(0)
    coded = {"q7": random.integers(1, 5, N), "ethnicity": np.arange(N) % 12, "rare_flag": np.arange(N) < 4}
    counted = {
        "n_meds": random.integers(0, 4, N),
        "falls": random.integers(0, 3, N),
        "hospital": random.poisson(0.6, N),
    }
    study, _ = draft(with_columns(tmp_path, **coded | counted | {"rare_flag": coded["rare_flag"].astype(int)}))
    assert [len(study.linear[name].levels or ()) for name in (*coded, *counted)] == [4, 12, 2, 0, 0, 0]
    assert study.linear["smoker"].levels == ("0", "1")


@pytest.mark.parametrize(("file", "more"), [("rows.csv", set()), ("multiselect.csv", {"1,2"})])
def test_redcap_codes_are_levels(file, more):
    study, _ = draft(INPUTS / "init-codes-as-numbers" / file, outcome="sbp")
    assert set(study.linear["race"].levels) == {*"1234", *more} and "baseline_complete" not in study.linear


def test_a_scale_with_labelled_ends_is_a_number():
    path = INPUTS / "init-labelled-scale/rows.sav"
    assert draft(path, outcome="pain")[0].outcome.family == "gaussian"
    assert draft(path, outcome="weight")[0].linear["pain"].levels is None


def test_checked_is_the_event():
    assert draft(INPUTS / "checked-outcome/rows.csv", outcome="died___1")[0].outcome.levels[1] == "Checked"


def test_a_lab_value_with_limits_is_left_out_for_that_reason():
    _, done = draft(INPUTS / "init-lab-limits/rows.csv", outcome="sbp")
    assert "Left out 'crp': in row" in done.err and "a limit" in done.err and "'numbers'" in done.err


def test_fields_on_separate_rows_are_named():
    assert "'sex', 'ward', 'age': no row" in draft(INPUTS / "redcap-repeating/rows.csv", outcome="sbp")[1].err


def test_a_repeated_code_is_drafted_for_its_own_column(tmp_path):
    died, answer = [0, 1] * (N // 2 - 3) + [9] * 6, [99] * 12 + [1, 2, 3] * (N // 3 - 4)
    study, done = draft(with_columns(tmp_path, cost=died, dose=[999.0] * 3 + BASE["dose"].to_list()[3:], q=answer))
    missing = {name: variable.missing for name, variable in study.variables.items() if variable.missing}
    assert missing == {"cost": ("9",), "dose": ("999",), "q": ("99",)} and "'dose' has 999" in done.err
    assert (study.outcome.family, set(study.linear["q"].levels)) == ("binomial", {*"123"})


@pytest.mark.parametrize("name", ["time", "futime", "follow_up_days", "OS_MONTHS", "d.time", "days_to_death", "days"])
def test_follow_up_does_not_predict_death(name, tmp_path):
    died, days = np.arange(N) % 2, np.random.default_rng(0).exponential(300, (2, N)).round()
    cause = [["heart", "lung"][at % 4 // 2] if dead else None for at, dead in enumerate(died)]
    study, done = draft(with_columns(tmp_path, cost=died, cause=cause, days_since_onset=days[0], **{name: days[1]}))
    assert [*study.linear] == [*BASE.columns[1:], "days_since_onset"] and "--time" in done.err


def test_time_drafts_a_cox_study_and_finds_its_bends(tmp_path):
    random = np.random.default_rng(0)
    bent = random.normal(size=N)
    days = random.exponential(100 * np.exp(-(bent**2))).round(1)
    status = np.where(days < 90, "dead", "censored")
    path = with_columns(tmp_path, status=status, days=days.clip(max=90), months=days / 30, v=bent)
    study, _ = draft(path, "--time", "days", outcome="status")
    assert (study.outcome.family, study.outcome.time, study.outcome.levels) == ("cox", "days", ("censored", "dead"))
    assert "v" in study.curves and "months" not in study.linear


def test_out_writes_the_draft_and_never_over_the_table(tmp_path):
    path = with_columns(tmp_path)
    printed = invoke("init", path, "--outcome", "cost").out
    assert invoke("init", path, "--outcome", "cost", "--out", tmp_path / "study.toml").out == ""
    assert (tmp_path / "study.toml").read_text("utf-8") == printed
    assert "would overwrite" in invoke("init", path, "--outcome", "cost", "--out", path).err


def test_a_table_of_an_identifier_and_text_gets_an_error(tmp_path):
    BASE.select("city").with_row_index("record_id").write_csv(tmp_path / "rows.csv")
    assert "holds text" in invoke("init", tmp_path / "rows.csv", "--outcome", "city").err


def test_odd_names_and_levels_stay_text(tmp_path):
    name, levels = 'a "b"\\ = {}\n[c]\x1b', ['x" }', "y\u202e"]
    study, done = draft(with_columns(tmp_path, **{name: levels * (N // 2)}))
    assert set(study.linear[name].levels) == set(levels)
    assert all(line.isprintable() for line in done.out.split("\n"))


def test_a_wide_table_of_few_rows_still_fits(tmp_path):
    pl.DataFrame(np.random.default_rng(0).normal(size=(30, 40))).write_csv(tmp_path / "rows.csv")
    study, done = draft(tmp_path / "rows.csv", outcome="column_0")
    assert len(study.linear) == 7 and "too few rows" in done.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outcome", "costs"], "Did you mean 'cost'"),
        (["--outcome", "city"], "holds text"),
        (["--outcome", "cost", "--family", "binomial"], "more than two values"),
        (["--outcome", "cost", "--family", "poisson"], "a count is a whole number"),
        (["--outcome", "smoker", "--event", "2"], "has no value '2'"),
        (["--outcome", "cost", "--time", "age"], "more than 6 values"),
        (["--outcome", "smoker", "--time", "city"], "not a number"),
        (["--outcome", "smoker", "--time", "smoker"], "--time names the outcome"),
        (["--outcome", "smoker", "--family", "cox"], "needs --time"),
        (["--outcome", "fate"], "would reveal"),
    ],
)
def test_an_unusable_outcome_gets_an_error_and_no_draft(options, message, tmp_path):
    done = invoke("init", with_columns(tmp_path, fate=["kuru"] + ["well"] * (N - 1)), *options)
    assert (done.code, done.out) == (1, "") and message in done.err


@pytest.mark.parametrize("values", [[0, 1, 2, 3, 6, 9], [4.99, 9.99, 19.99, 29.99, 99.99]])
def test_a_schedule_or_a_price_list_has_no_missing_code(values, tmp_path):
    study, _ = draft(with_columns(tmp_path, v=np.resize(values, N)))
    assert not study.linear["v"].missing and not study.impute


@pytest.mark.parametrize(
    ("cells", "code"), [([*np.linspace(1, 30, 187).round(2), *[99.99] * 53], "99.99"), ([1, 2, 3, 4, 9] * 48, "9")]
)
def test_where_it_cannot_tell_a_code_it_asks_and_offers_the_range_first(cells, code, tmp_path):
    path = with_columns(tmp_path, v=cells)
    real, unknown, *_ = studies = answers(invoke("init", path, "--outcome", "cost").out)
    assert real.linear["v"].range[1] > float(code) and unknown.linear["v"].missing == (code,)
    assert all(transsmap.fit(study, path).rows == N and not study.lacks_figures for study in studies)


def test_one_and_two_leave_the_event_to_the_user(tmp_path):
    text = invoke("init", with_columns(tmp_path, cost=[1, 1, 1, 2] * (N // 4)), "--outcome", "cost").out
    assert [(each.outcome.levels[1], each.outcome.mean) for each in answers(text)] == [("2", 0.25), ("1", 0.75)]


@pytest.mark.parametrize("options", [["cost"], ["smoker"], ["smoker", "--time", "age"], ["age", "--family", "poisson"]])
def test_a_draft_gives_a_private_release_with_its_baseline(options, tmp_path):
    study, _ = draft(path := with_columns(tmp_path), *options[1:], outcome=options[0])
    release = transsmap.release(study, path, site="a", secret="k")
    assert release.kind == "private" and release.baseline


def test_ten_rows_get_a_draft_without_figures(tmp_path):
    BASE[:10].write_csv(tmp_path / "rows.csv")
    done = invoke("init", tmp_path / "rows.csv", "--outcome", "cost")
    assert "Too few people" in done.err and Study.from_dict(tomllib.loads(done.out)).baseline == "local"
