import datetime
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import transsmap
from support.commands import invoke
from support.tables import clean, grid, typed, write_csv, write_workbook
from transsmap_shared.study import Study

N = 240
RANDOM = np.random.default_rng(1)  # for constants only: in a test, its draws would depend on which ran before
BASE = clean(N)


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
    assert (list(study.linear), list(study.smooth)) == (BASE.columns[1:-1], ["age"])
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
    "mostly_empty": [at / 7 if at % 3 == 0 else None for at in range(N)],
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
    [((0, 1), None), (("YES", "no"), ("no", "YES")), ((2, 1), ("1", "2")), (("dead", "alive"), ("alive", "dead"))],
)
def test_an_outcome_with_two_values_is_binomial(pair, levels, tmp_path):
    study, _ = draft(with_columns(tmp_path, cost=np.random.default_rng(0).choice(pair, N)))
    assert (study.outcome.family, study.outcome.levels) == ("binomial", levels)


def test_the_family_and_missing_codes_can_be_given(tmp_path):
    path = with_columns(tmp_path, visits=np.random.default_rng(0).poisson(2, N), age=[-9, *BASE["age"][1:]])
    assert "add --missing=-9" in draft(path)[1].err
    study, done = draft(path, "--family", "poisson", "--missing=-9", outcome="Visits")
    assert (study.outcome.family, study.missing, "--missing" in done.err) == ("poisson", ("-9",), False)


def test_a_column_whose_effect_bends_is_smooth(tmp_path):
    bent, straight, noise = np.random.default_rng(2).normal(size=(3, N))
    study, _ = draft(with_columns(tmp_path, cost=bent**2 + straight + noise, u=straight, v=bent))
    assert "v" in study.smooth and "u" in study.linear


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
        (["--outcome", "fate"], "would reveal"),
    ],
)
def test_an_unusable_outcome_gets_an_error_and_no_draft(options, message, tmp_path):
    done = invoke("init", with_columns(tmp_path, fate=["kuru"] + ["well"] * (N - 1)), *options)
    assert (done.code, done.out) == (1, "") and message in done.err
