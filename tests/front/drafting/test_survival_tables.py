"""Made-up survival tables in the shapes of public bug reports. Each gives the right value, or a stop that says why."""

import re
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from lifelines import CoxPHFitter

import transsmap
from support.commands import invoke
from support.drafts import answers, choose, drafted
from transsmap_shared.errors import StudyError, TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table

INPUTS = Path(__file__).parents[2] / "inputs/survival"
KEYS = tomllib.loads((INPUTS / "study.toml").read_text())
STUDY = Study.from_dict(KEYS)
CLEAN = pl.read_csv(INPUTS / "mixed-units-at-target/clean.csv")
NEW = {"age": [60], "sex": ["female"], "creatinine": [1.0], "stage": ["I"]}


def creatinine(study, table):
    return transsmap.fit(study, table, method="refit").coefficients["creatinine"]


def changed(**outcome):
    return Study.from_dict(KEYS | {"outcome": KEYS["outcome"] | outcome})


def advised(study, table, key):
    """The keys that the error says to write in the site's config."""
    with pytest.raises(TableError) as stop:
        transsmap.fit(study, table)
    assert "'missing'" not in str(stop.value) and "impute" not in str(stop.value)
    return tomllib.loads(re.search(rf"{key}\S* = {{.*?}}", str(stop.value))[0])


RIGHT = creatinine(STUDY, CLEAN)


def test_the_clean_table_gives_the_coefficient_of_lifelines():
    fitted = CoxPHFitter().fit(CLEAN.to_pandas(), "days", "died", formula="age + sex + creatinine + stage")
    assert pytest.approx(fitted.params_["creatinine"], abs=1e-4) == RIGHT


def test_censored_rows_without_a_time_stop_the_fit_until_the_times_are_joined():
    path = INPUTS / "censored-rows-dropped/rows.csv"
    study, levels = changed(column="vital_status", levels=["Alive", "Dead"]), {"columns": {"days": "days_to_death"}}
    for impute in (False, True):
        with pytest.raises(TableError, match=r"every censored row lacks 'days_to_death'.*coalesce"):
            transsmap.fit(study.model_copy(update={"impute": impute}), Table(path, **levels))
    joined = "coalesce(days_to_death, days_to_last_follow_up)"
    risk = transsmap.fit(study, Table(path, derive={"days": joined})).predict(NEW, at=730)
    assert risk == pytest.approx([0.284], abs=0.02)
    draft = drafted(path, "--outcome", "vital_status", "--time", "days", "--derive", f"days = {joined}")
    assert [*draft.linear] == [*STUDY.linear]


def test_a_status_of_one_or_nothing_stops_a_release_until_the_blank_is_mapped():
    path = INPUTS / "censored-rows-dropped/blank.csv"
    with pytest.raises(TableError, match="one outcome only"):
        transsmap.release(STUDY, path, site="a")
    assert creatinine(STUDY, Table(path, **advised(STUDY, path, "levels"))) == pytest.approx(RIGHT)
    options = (path, "--outcome", "died", "--time", "days")
    advice = re.search('--derive "(.*?)"', invoke("init", *options).err)[1]
    assert drafted(*options, "--derive", advice).outcome.risks[-1] < 0.8


def test_start_stop_rows_are_drafted_with_their_entry():
    folder = INPUTS / "start-stop-rows-fitted"
    study = drafted(folder / "rows.csv", "--outcome", "died", "--time", "tstop")
    assert (study.id, study.outcome.entry, [*study.linear]) == ("id", "tstart", [*STUDY.linear])
    whole = drafted(folder / "clean.csv", "--outcome", "died", "--time", "days")
    assert creatinine(study, folder / "rows.csv") == pytest.approx(creatinine(whole, folder / "clean.csv"), abs=0.01)
    plain = Study.from_dict(KEYS | {"id": "id", "outcome": KEYS["outcome"] | {"time": "tstop", "entry": "tstart"}})
    assert transsmap.fit(plain, folder / "rows.csv").predict(NEW, at=730) == pytest.approx([0.197], abs=0.005)
    with pytest.raises(TableError, match="tstart"):
        transsmap.fit(changed(time="tstop").model_copy(update={"id": "id"}), folder / "rows.csv")
    assert study.outcome.risks[:3] == whole.outcome.risks[:3]


def test_age_as_the_time_scale_makes_age_the_entry(tmp_path):
    rows = CLEAN.with_columns(age_at_exit=pl.col("age") + pl.col("days") / 100).drop("days")
    rows.write_csv(tmp_path / "rows.csv")
    study = drafted(tmp_path / "rows.csv", "--outcome", "died", "--time", "age_at_exit")
    assert study.outcome.entry == "age" and "age" not in study.linear
    assert study.outcome.times[0] <= rows["age"].sort()[2] and study.outcome.risks[0] < 0.01


def test_an_unnamed_column_that_never_passes_the_time_is_asked_about(tmp_path):
    CLEAN.with_columns(v7=(pl.col("days") * np.linspace(0, 0.9, 200)).floor()).write_csv(tmp_path / "rows.csv")
    text = invoke("init", tmp_path / "rows.csv", "--outcome", "died", "--time", "days").out
    assert [study.outcome.entry for study in answers(text)] == ["v7", None]
    assert all("v7" not in study.linear for study in answers(text))


def test_an_age_below_every_time_in_days_stays_a_predictor(tmp_path):
    CLEAN.with_columns(pl.col("days") + 100).rename({"age": "age_at_entry"}).write_csv(tmp_path / "rows.csv")
    study = drafted(tmp_path / "rows.csv", "--outcome", "died", "--time", "days")
    assert study.outcome.entry is None and "age_at_entry" in study.linear


def test_cdisc_s_flag_is_for_censoring():
    path = INPUTS / "censor-flag-taken-as-event/rows.csv"
    study = drafted(path, "--outcome", "CNSR", "--time", "AVAL")
    assert transsmap.fit(study, path).coefficients["creatinine"] == pytest.approx(0.834, abs=0.05)
    mapped = {"columns": {"died": "CNSR", "days": "AVAL"}}
    levels = advised(STUDY, Table(path, **mapped), "levels")
    assert creatinine(STUDY, Table(path, **mapped, **levels)) == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("name", "none", "event"),
    [
        ("status", "Remission", "Relapse"),
        ("status", "vivant", "décédé"),
        ("status", "1", "2"),
        ("status", "Dead", "Relapse"),
        ("censored", "1", "0"),
        ("cens", "0", "1"),
        ("alive", "yes", "no"),
    ],
)
def test_where_the_event_is_not_certain_the_draft_waits_for_a_choice(name, none, event, tmp_path):
    rows = CLEAN.with_columns(pl.col("died").replace_strict({0: none, 1: event})).rename({"died": name})
    rows.write_csv(path := tmp_path / "rows.csv")
    options = ("--outcome", name, "--time", "days")
    done = invoke("init", path, *options, "--out", tmp_path / "study.toml")
    assert done.code == 0 and "CHOOSE" in done.err
    with pytest.raises(StudyError, match=f"Which value of '{name}' is the event"):
        Study.load(tmp_path / "study.toml")
    chosen = choose((tmp_path / "study.toml").read_text("utf-8"), f"{event!r} is the event")
    assert chosen == drafted(path, *options, "--event", event) or name == "cens"
    assert chosen.outcome.codes == (none, event) and chosen.baseline == "shared"
    assert creatinine(chosen, rows) == pytest.approx(RIGHT, abs=0.05)


def test_the_advice_on_r_s_coding_gives_the_right_sign():
    path = INPUTS / "status-1-2-wrong-advice/rows.csv"
    assert creatinine(STUDY, Table(path, **advised(STUDY, path, "levels"))) == pytest.approx(RIGHT)


def test_three_values_draft_a_competing_cause_and_leave_the_event_open():
    path = INPUTS / "status-0-1-2-no-way-in/rows.csv"
    first, second = answers(invoke("init", path, "--outcome", "status", "--time", "days").out)
    assert (first.outcome.codes, second.outcome.codes) == (("0", "1", "2"), ("0", "2", "1"))
    assert second.outcome.risks[-1] > 5 * second.outcome.competing_risks[-1] and not second.lacks_figures
    assert creatinine(second, path) == pytest.approx(RIGHT, abs=0.05)
    with pytest.raises(TableError, match='leaves out "0"') as stop:
        transsmap.fit(changed(column="status"), Table(path, levels={"status": {"0": "1", "1": "2"}}))
    assert "Did you mean" not in str(stop.value)


@pytest.mark.parametrize("missing", [[], ["2"]])
def test_another_cause_cannot_be_left_out_as_missing(missing):
    rows = CLEAN.with_columns(died=np.where(np.arange(200) % 10, CLEAN["died"], 2))
    with pytest.raises(TableError, match="lists it under 'competing'") as stop:
        transsmap.fit(STUDY, Table(rows, missing=missing))
    assert "under 'missing'" not in str(stop.value)
    assert transsmap.fit(STUDY, Table(rows.with_columns(pl.col("died").replace(2, 9)), missing=["9"])).rows == 180


@pytest.mark.parametrize("file", ["ymd.csv", "rows.csv"])
def test_a_date_is_no_time(file):
    path = INPUTS / "follow-up-as-dates" / file
    done = invoke("init", path, "--outcome", "died", "--time", "last_seen")
    assert done.code == 1 and done.err.count("A time since entry is needed") == 1 and "Fix the cell" not in done.err
    study = drafted(path, "--outcome", "died", "--time", "days", "--derive", "days = last_seen - entry")
    assert [*study.linear] == [*STUDY.linear] and study.outcome.times[-1] < 2000


@pytest.mark.parametrize("origin", [17_000, 21_000, 43_000])
def test_a_count_of_days_from_a_program_s_origin_is_a_date_too(origin):
    rows = CLEAN.with_columns(pl.col("days") + origin)
    with pytest.raises(TableError, match="seems to hold dates"):
        transsmap.fit(STUDY, rows)
    assert creatinine(changed(range=[0, 50_000]), rows) == pytest.approx(RIGHT)


def test_a_duration_is_read_in_the_study_s_unit(tmp_path):
    path = INPUTS / "follow-up-as-dates/duration.parquet"
    frame = pl.read_parquet(path).to_pandas()
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    arrays = {name: frame[name].to_numpy() for name in frame}
    weeks = CLEAN.with_columns(days=pl.Series([timedelta(weeks=days) for days in CLEAN["days"]]))
    expected = transsmap.fit(STUDY, CLEAN).predict(NEW, at=730)
    for study, table in [
        *((STUDY, each) for each in (path, frame, arrays, tmp_path / "pandas.csv")),
        (changed(unit="weeks"), weeks),
    ]:
        assert transsmap.fit(study, table).predict(NEW, at=730) == pytest.approx(expected)


def test_the_outcome_in_other_words_is_no_predictor(tmp_path):
    rows = pl.read_csv(INPUTS / "init-drafts-outcome-as-predictor/rows.csv").with_columns(
        v1=pl.col("died").replace_strict({0: "seen", 1: "registry"}),
        v2=(pl.col("days") / 30.4).round(1),
        v3=pl.col("died") * np.linspace(1, 9, 200),
        v4=pl.min_horizontal("days", pl.col("days").reverse()),
        relapse=np.arange(200) % 3 // 2,
    )
    rows.write_csv(tmp_path / "rows.csv")
    done = invoke("init", tmp_path / "rows.csv", "--outcome", "died", "--time", "days")
    assert [*tomllib.loads(done.out)["linear"]] == [*STUDY.linear] and "'cnsr', 'v1', 'v3': it gives 'died'" in done.err


def test_rows_without_censoring_get_a_draft():
    path = INPUTS / "init-refuses-no-censoring/rows.csv"
    assert creatinine(drafted(path, "--outcome", "died", "--time", "days"), path) > 0.2


def test_a_totals_row_is_named_as_check_names_it():
    path = INPUTS / "init-totals-row-as-competing-risk/rows.csv"
    said = invoke("init", path, "--outcome", "died", "--time", "days").err
    assert "row 202: this looks like a totals row" in said and said.count("\n") == 1
    assert "'competing'" not in invoke("check", INPUTS / "study.toml", path).err


def test_rows_in_another_unit_are_named_at_the_target(tmp_path):
    path = INPUTS / "mixed-units-at-target/rows.csv"
    (tmp_path / "c.toml").write_text(f"study = '{INPUTS / 'study.toml'}'\ndata = '{path}'\n")
    for command in (["check"], ["doctor"], ["fit", "--out", tmp_path / "model.json"]):
        done = invoke(*command, tmp_path / "c.toml")
        assert done.code == 1 and "rows 5, 10, 16, 54, 62, 101, 125, 166" in " ".join((done.out + done.err).split())
    assert "CHOOSE" in invoke("init", path, "--outcome", "died", "--time", "days").out


@pytest.mark.parametrize("end", [99, 999])
def test_follow_up_may_end_on_a_day_that_looks_like_a_code(end, tmp_path):
    rows = CLEAN.with_columns(days=np.where(CLEAN["died"], 1 + np.arange(200) % (end // 3), end))
    rows.write_csv(tmp_path / "rows.csv")
    study = drafted(tmp_path / "rows.csv", "--outcome", "died", "--time", "days")
    assert not study.missing and transsmap.fit(study, rows).rows == 200


def test_a_doubtful_time_beside_a_status_in_words_gets_a_range(tmp_path):
    days = np.where(np.arange(200) % 10, CLEAN["days"] % 300 + 1, 9999)
    rows = CLEAN.with_columns(pl.col("died").replace_strict({0: "alive", 1: "dead"}), days=days)
    rows.write_csv(tmp_path / "rows.csv")
    (study,) = answers(invoke("init", tmp_path / "rows.csv", "--outcome", "died", "--time", "days").out)
    assert study.outcome.levels == ("alive", "dead") and transsmap.fit(study, rows).rows == 200
