"""How a field reads what is typed, and that the API reads what `/inputs` advertises."""

import re
from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl
import pytest

import transsmap
from support.small_network import rows_of, saved_fit, study_of
from transsmap_coordinator.server.inputs import inputs_of
from transsmap_coordinator.server.pages.fields import fields_of
from transsmap_coordinator.server.predictions import Question, answer


@cache
def fields():
    random, rows = np.random.default_rng(0), rows_of()
    linear = {
        "albumin": {"unit": "g/dL", "mean": 3, "sd": 0.8},
        "creatinine": {"transform": "log", "missing": [99]},
        "grams": {},
        "excess": {},
        "coma": {"range": [0, 100], "mean": 10, "sd": 25},
    }
    rows = rows.assign(
        albumin=[29, *random.uniform(1.5, 5, 199)],
        creatinine=np.geomspace(0.4, 12, 200),
        grams=random.uniform(900, 4500, 200),
        excess=random.normal(0, 4, 200),
        coma=0,
    )
    return {each.name: each for each in fields_of(saved_fit(study_of(linear=linear), rows))}


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        *(("creatinine", typed, 1.2) for typed in ("1,2", "1.2", "1,20", "1.200", "１．２", "+1.2")),
        ("creatinine", ",5", 0.5),
        ("creatinine", "0,450", 0.45),
        ("creatinine", "14", 14),
        ("grams", "3 200", 3200),
        ("grams", "3.200,5", 3200.5),
        ("excess", "−3,5", -3.5),
        ("age", "95", 95),
        ("coma", "44", 44),
    ],
)
def test_a_number_is_read_as_it_was_meant(name, typed, value):
    entry = fields()[name].read(typed)
    assert (entry.value, entry.problem, entry.doubt) == (value, None, None)


@pytest.mark.parametrize(
    ("name", "typed", "said"),
    [
        *(("creatinine", typed, "not a number") for typed in ("1 2", "1,2,3", "1..2", "<5", "1_2", "nan", "1e999")),
        ("creatinine", "1,200", "Type 1,2 or 1200"),
        ("grams", "3.205", "Type 3.2050 or 3205"),
        ("creatinine", "99", "code for a missing value"),
        ("creatinine", "0", "above zero"),
        ("coma", "101", "from 0 to 100"),
        ("age", "", "needs this value"),
    ],
)
def test_what_cannot_be_scored_is_refused_with_its_cause(name, typed, said):
    assert said in fields()[name].read(typed).problem


@pytest.mark.parametrize(
    ("name", "typed"),
    [("age", "580"), ("age", "-5"), ("age", "5,8"), ("albumin", "35"), ("creatinine", "70"), ("grams", "3,2")],
)
def test_a_slip_or_another_unit_is_doubted(name, typed):
    assert "Is it in" in fields()[name].read(typed).doubt


def ask(model, rows):
    return answer("id", model, Question(rows=rows))


@pytest.mark.parametrize(
    ("levels", "codes"),
    [(["0", "1", "2"], ["1", "2", "3"]), (["a", "b", "c"], ["b", "c", "a"]), (["a", "b", "c"], ["x", "y", "z"])],
)
def test_each_advertised_level_and_name_is_read_as_what_it_is_said_to_be(levels, codes):
    study, rows = study_of(linear={"dose": {}, "ward": {"levels": levels}}), rows_of()
    plain = saved_fit(study, rows.assign(ward=rows.ward.map(dict(zip("abc", levels, strict=True)))))
    own = rows.assign(ward=rows.ward.map(dict(zip("abc", codes, strict=True))), dose=rows.age, age=rows.dose)
    layout = {"columns": {"dose": "age", "age": "dose"}, "levels": {"ward": dict(zip(levels, codes, strict=True))}}
    model = saved_fit(study, transsmap.Table(own, **layout))
    told = inputs_of("id", model)
    dose, ward, age = told.inputs
    assert [ward.level_labels[each] for each in ward.levels] == levels
    found = ask(model, [{dose.name: 120, age.name: 30, ward.name: each} for each in (*ward.levels, "?!")])
    assert found.predictions[:3] == pytest.approx(plain.predict({"dose": [120] * 3, "age": [30] * 3, "ward": levels}))
    assert ", ".join(ward.levels) in found.reasons[3]
    assert not ask(model, told.example["rows"]).warnings


def test_a_derived_column_is_advertised_under_a_name_that_takes_the_studys_unit():
    rows = rows_of()
    table = transsmap.Table(rows.assign(dose=rows.dose * 88.4), derive={"dose": "dose / 88.4"}, where="age >= 25")
    model = saved_fit(study_of(), table)
    told, patient = inputs_of("id", model), {"ward": "b", "age": 50}
    assert "dose / 88.4" in told.notes[0] and "age >= 25" in told.notes[1]
    ready = {told.inputs[0].name: 100} | patient
    found = ask(model, [ready, ready | {"age": 22}])
    assert found.predictions[0] == pytest.approx(ask(model, [{"dose": 8840} | patient]).predictions[0])
    assert "only for rows where age >= 25" in found.reasons[1]
    bad = ask(model, [{"dose": "secret"} | patient]).reasons[0]
    assert "'dose' must be a number" in bad and "secret" not in bad
    with pytest.raises(Exception, match="Send one kind"):
        ask(model, [ready, {"dose": 8840} | patient])


def test_with_competing_causes_and_late_entry_the_api_gives_and_explains_the_models_risks():
    rows, random = rows_of("cox"), np.random.default_rng(0)
    status = np.where(rows.y, random.choice(["relapse", "death"], 200), "well")
    keys = {"time": "days", "entry": "start", "levels": ["well", "relapse"], "competing": ["death"]}
    study = study_of(outcome={"column": "y", "family": "cox", **keys})
    model = saved_fit(study, rows.assign(y=status, start=rows.days // 3))
    assert [(each.label, each.required) for each in fields_of(model)[-2:]] == [("Risk from", True), ("Risk by", True)]
    assert [(each.name, each.required) for each in inputs_of("id", model).inputs[-1:]] == [("start", False)]
    patient, times = {"dose": 120, "ward": "b", "age": 70}, [100, 300]
    found = answer("id", model, Question(rows=[patient, patient | {"start": 50}], at=times, explain=True))
    expected = model.predict({name: [value] * 2 for name, value in patient.items()} | {"start": [0, 50]}, at=times)
    assert np.array(found.predictions) == pytest.approx(expected) and found.effects.keys() == patient.keys()
    assert -np.expm1(-np.exp(np.sum([found.baseline, *found.effects.values()], axis=0))) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_predict_token_is_told_no_patients_extreme_value_or_time(method):
    rows, extremes = rows_of("cox"), [173, 87, 1237, 37, 13]
    rows.loc[0, ["dose", "age", "days", "y"]] = *extremes[:3], 1
    rows.loc[1, ["dose", "age"]] = extremes[3:]
    model = saved_fit(study_of("cox"), rows, method=method)
    told = inputs_of("id", model)
    said = [told.model_dump_json(), *(each.hint for each in fields_of(model))]
    said += [answer("id", model, Question(rows=[{"dose": 900, "ward": "a", "age": 5}], at=9)).warnings[0]]
    with pytest.raises(Exception, match="past the") as refused:
        answer("id", model, Question(rows=[], at=9999))
    numbers = set(map(float, re.findall(r"\d+(?:\.\d+)?", " ".join([*said, str(refused.value)]))))
    assert told.follow_up in numbers and not numbers & {*extremes}


@pytest.mark.parametrize("rows", [0, 5, 60])
def test_a_model_from_the_network_doubts_the_same_slips_though_its_limits_allow_a_negative_age(rows):
    folder = files("transsmap") / "samples" / "wards"
    study, table = transsmap.Study.load(folder / "study.toml"), pl.read_csv(folder / "rows.csv")
    sources = [transsmap.release(study, table.filter(site=site), site, secret="s") for site in ("copd", "sepsis")]
    found = {each.name: each for each in fields_of(transsmap.fit(study, table[-rows:] if rows else None, sources))}
    slips = [("age", "-5"), ("age", "580"), ("albumin", "35"), ("creatinine", "88"), ("conditions", "-1")]
    honest = [("age", "99"), ("age", "18"), ("albumin", "1,1"), ("creatinine", "9"), ("coma_score", "100")]
    assert [bool(found[name].read(typed).doubt) for name, typed in slips + honest] == [True] * 5 + [False] * 5
