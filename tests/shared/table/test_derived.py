"""`derive` and `where`: the right values, one row at a time, wherever the rows are."""

import datetime as dt
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import transsmap
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.errors import ConfigError, TableError, TranssmapWarning
from transsmap_shared.study import Study
from transsmap_shared.table import Table, read_rows, read_to_predict
from transsmap_shared.table.people import repeating_identifier
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import CHUNK_ROWS

STUDY = Study.from_dict({"name": "s", "missing": ["99"], "outcome": {"column": "y"}, "linear": {"x": {}}})
CELLS = {
    "a": [1.5, -2.0, 0.0, None, 7.0, 30.0],
    "b": [2.0, 0.0, 0.0, 1.0, None, 10.0],
    "s": ["I21", "ward", None, "I22", "x", "ward"],
}


def read(source, study=STUDY, lenient=False, **layout):
    return Rows.join(list(read_rows(Table(source, **layout), study, lenient=lenient)))


def derived(cells, text, **layout):
    rows = len(next(iter(cells.values())))
    return read({**cells, "y": list(range(rows))}, derive={"x": text}, **layout).values["x"]


@pytest.mark.parametrize(
    "text",
    [
        "a / 88.4",
        "a / b",
        "a / power(b / 100, 2)",
        "-a + 2 * b - 1e-1",
        "ln(a) + sqrt(b) + exp(b / 10) + log10(b)",
        "round(a) + floor(a) + ceil(a) + abs(a) + sign(a) + round(a / 7, 2)",
        "coalesce(a, b, 0) + nullif(b, 0)",
        "case when a > 1 then 1 when b = 0 then 2 end",
        "case s when 'ward' then a else b end",
        "a > 0 and b > 0",
        "a > 0 or b > 5",
        "not a between 0 and 7",
        "a in (1.5, 7) or s not in ('ward', 'x')",
        "(a is null) + (s is not null) + (a is not distinct from b)",
        "(s like 'i2%') + (s like '%d') + (s like 'w_rd') + (substr(s, 1, 1) || 'x' = 'Ix') + (upper(s) <> 'WARD')",
        "cast(a as int)",
    ],
)
def test_an_expression_gives_what_sqlite_gives(text):
    with sqlite3.connect(":memory:") as database:
        pd.DataFrame(CELLS).to_sql("t", database)
        expected = np.array([value for (value,) in database.execute(f"select {text} from t")], dtype=float)
    database.close()
    np.testing.assert_allclose(derived(CELLS, text), expected)


def test_whole_numbers_divide_to_fractions_and_least_skips_a_gap():
    assert derived({"a": [1, 3]}, "a / 2 + 1 / 2").tolist() == [1, 2]
    assert derived(CELLS, "least(a, b)").tolist() == [1.5, -2, 0, 1, 7, 10]


@pytest.mark.parametrize(
    "text",
    [
        "a > ANY(a)",
        "a = ANY(b)",
        "a > ALL(a)",
        "a - avg(a)",
        "count(*)",
        "sum(a) over (order by b)",
        "lag(a) over (order by b)",
        "row_number() over (order by a)",
        "a in (select b from t)",
        "(select 1)",
        "columns('a')",
        "a +",
        "a b",
        "a + 'x'",
        "a > '18'",
        "s >= '01/02/2020'",
        "substr(s, a, 1)",
        "s ~ '('",
        "",
        "a" + " + a" * 300,
        "(" * 400 + "a" + ")" * 400,
        "nullif(" * 40 + "a" + ", 1)" * 40,
        "a" + " in (a, b, a, b, a)" * 40,
    ],
)
def test_an_expression_that_is_bad_or_sees_other_rows_is_refused_by_name_before_any_row(text):
    with pytest.raises(ConfigError, match=r"derive\.x = "):
        Table("no such file.csv", derive={"x": text})
    with pytest.raises(ConfigError, match="where = "):
        Table("no such file.csv", where=text)


def test_derived_columns_that_double_at_each_step_are_refused():
    with pytest.raises(ConfigError, match="too large"):
        Table({}, derive={f"c{at + 1}": f"c{at} + c{at}" for at in range(60)})


def test_a_missing_column_and_a_misspelt_name_are_named():
    with pytest.raises(
        TableError, match=r"derive.x = 'wieght / 2': there is no column 'wieght'. Did you mean 'weight'"
    ):
        derived({"weight": [1, 2]}, "wieght / 2")
    with pytest.raises(ConfigError, match="Did you mean 'x'"):
        read({"x": [1], "y": [1]}, derive={"xx": "x / 2"})


@pytest.mark.parametrize(
    "spell",
    [
        lambda day: day,
        lambda day: dt.datetime(day.year, day.month, day.day, 8, 30),
        lambda day: day.isoformat(),
        lambda day: f"{day}T23:00:00Z",
        lambda day: day.strftime("%d.%m.%Y"),
        lambda day: day.strftime("%d%b%Y").upper(),
        lambda day: day.strftime("%B %d, %Y"),
        lambda day: int(day.strftime("%Y%m%d")),
    ],
)
@pytest.mark.parametrize("frame", [dict, pl.DataFrame, pd.DataFrame])
def test_dates_subtract_to_days_and_99_days_is_no_missing_code(spell, frame):
    start, days = dt.date(2019, 12, 1), [99, 0, 400]
    ends = [*(spell(start + dt.timedelta(each)) for each in days), None]
    rows = frame({"Start": [spell(start)] * 4, "end date": ends, "y": [1, 2, 3, 4]})
    np.testing.assert_allclose(read(rows, derive={"x": "`end date` - start"}).values["x"], [*days, np.nan])
    for where in ("`end date` >= '2020-01-01'", "year(`end date`) > 2019", "`end date` > DATE '2019-12-31'"):
        assert read(rows, derive={"x": "y"}, where=where).values["y"].tolist() == [1, 3]


def test_a_date_that_reads_two_ways_needs_its_form_and_a_date_is_never_a_number():
    cells = {"a": ["03/02/2020", "13/02/2020"], "b": ["01/02/2020"] * 2}
    with pytest.raises(TableError, match='dates = "%d/%m/%Y"'):
        derived(cells, "a - b")
    assert derived(cells, "a - b", dates="%d/%m/%Y").tolist() == [2, 12]
    with pytest.raises(TableError, match=r"row 3: .* mixes a date with a number"):
        derived({"a": ["2020-01-05", "2020"], "b": ["2020-01-01"] * 2}, "a - b")
    with pytest.raises(TableError, match="not a number"):
        derived({"a": ["2020-01-05"]}, "a - 3")


def test_the_reader_types_the_cells_first(tmp_path):
    (tmp_path / "rows.csv").write_text("Krea;y;Avd\n88,4;1;ICU \n99;2;icu\n<20;3;Icu\nbad;4;ward\n1.768,0;5;ICU\n")
    layout = {"derive": {"x": "krea / 88.4"}, "numbers": {"x": {"<20": 8.84}}}
    rows = read(tmp_path / "rows.csv", where="avd = 'ICU'", **layout)
    np.testing.assert_allclose(rows.values["x"], [1, np.nan, 0.1, 20])
    assert rows.lines.tolist() == [2, 3, 4, 6]
    with pytest.raises(TableError, match="row 5: 'krea' is \"bad\""):
        read(tmp_path / "rows.csv", **layout)
    with pytest.raises(TableError, match="no row meets where"):
        read(tmp_path / "rows.csv", where="avd = 'ITU'", **layout)


def test_an_undeclared_code_is_noticed_before_it_is_converted():
    values = [*np.random.default_rng(0).normal(90, 15, 200).round(1), *[999] * 8]
    with pytest.raises(TableError, match="'a' has 999"):
        derived({"a": values}, "a / 88.4")


def test_an_expression_sees_the_studys_names_the_ones_above_it_and_value_labels(tmp_path):
    frame = pd.DataFrame({"OUT": [1.0, 2, 3], "x": [100.0, 200, 300], "sex": [1.0, 2, 2]})
    pyreadstat.write_sav(frame, tmp_path / "rows.sav", variable_value_labels={"sex": {1: "Male", 2: "Female"}})
    layout = {"columns": {"y": "OUT"}, "derive": {"m": "x / 100", "x": "m * m"}}
    for where in ("y > 1 and x < 9", "sex = 'female' and out < 3", "sex = 2 and m = 2"):
        assert read(tmp_path / "rows.sav", where=where, **layout).values["x"].tolist() == [4]
    assert Table({}, **layout).layout.behind("x") == ("x",)
    assert Table({}, columns={"y": "z"}, derive={"z": "a - b"}).layout.behind("y") == ("a", "b")


def test_a_category_and_an_id_can_be_derived():
    keys = {"name": "s", "id": "who", "outcome": {"column": "y"}, "linear": {"x": {"levels": ["low", "High"]}}}
    cells = {"a": [1, 5, None], "y": [1, 2, 3], "ward": ["A", "B", "A"], "no": [1, 1, 2]}
    derive = {"x": "case when a > 2 then 'high' when a <= 2 then 'low' end", "who": "ward || '-' || no"}
    rows = read(cells, Study.from_dict(keys), derive=derive)
    np.testing.assert_equal(rows.values["x"], [0, 1, np.nan])
    assert rows.labels["who"].to_list() == ["A-1", "B-1", "A-2"]


def test_for_a_private_release_no_row_changes_another_or_raises():
    awkward = ["1e308", "-1e308", "inf", "abc", "2020-01-01", "0", "", "1,234", "20200101", "9999-12-31", "3"]
    cells = {"a": [a for a in awkward for _ in awkward], "b": awkward * len(awkward)}
    cells["y"] = list(range(100, 100 + len(cells["a"])))
    layout = {"derive": {"x": "(a - b) * 10 / b + year(a + 0) % 7 + exp(b)"}, "where": "a > b or a is null or b < 1"}
    for each in (layout, {"derive": {"x": "a - b"}}):
        together = read(cells, lenient=True, **each).values
        alone = [
            (rows.values["y"][0], rows.values["x"][0])
            for at in range(0, len(cells["y"]))
            for rows in read_rows(Table({k: v[at : at + 1] for k, v in cells.items()}, **each), STUDY, lenient=True)
        ]
        np.testing.assert_equal(np.column_stack([together["y"], together["x"]]), alone)


def test_chunks_and_dask_give_the_rows_that_memory_gives():
    import dask.dataframe as dd

    a = np.random.default_rng(1).uniform(0, 1, CHUNK_ROWS + 500)
    frame = pd.DataFrame({"a": a, "y": -a, "late": np.arange(len(a)) >= CHUNK_ROWS})
    for source in (frame, dd.from_pandas(frame, 3)):
        data = load_dataset(STUDY, Table(source, derive={"x": "a * 2"}, where="late and a > 0.5"))
        np.testing.assert_equal(data.collect(np.ones(data.n, bool)).values["x"], 2 * a[frame.late & (a > 0.5)])
        assert data.incomplete == 0


def test_a_saved_model_derives_only_predictors_and_gives_no_prediction_outside_where(tmp_path):
    random = np.random.default_rng(2)
    raw = {"umol": random.uniform(50, 200, 80), "ALDER": random.uniform(10, 90, 80), "ok": np.ones(80)}
    raw["cents"] = 1000 + raw["umol"] + random.normal(0, 9, 80)
    keys = {"name": "s", "outcome": {"column": "y"}, "linear": {"x": {}, "age": {}}}
    derive = {"z": "umol / 2", "y": "cents / 100", "x": "z / 44.2"}
    table = Table(raw, columns={"age": "ALDER"}, derive=derive, where="age >= 18 and y > 0 and ok = 1")
    transsmap.fit(Study.from_dict(keys), table, []).save(tmp_path / "model.json")
    model = transsmap.Model.load(tmp_path / "model.json")
    assert model.rows == (raw["ALDER"] >= 18).sum()

    found = model.predict_details({"umol": [88.4, 88.4], "ALDER": [40, 17], "cents": [-1, None]})
    assert found.reasons == {1: "the model is only for rows where age >= 18 and y > 0 and ok = 1"}
    with pytest.warns(TranssmapWarning, match="only for rows where"):
        np.testing.assert_allclose(model.predict({"x": [1, 1], "age": [40, 17]}), found.values)
    form = Table({"x": [1, 1], "age": [40, 17]}, **model.layout.in_study_terms(model.study).model_dump())
    assert [*next(read_to_predict(form, model.study)).faults] == [1]
    assert "x = z / 44.2" in model.layout.expects(model.study)[0]


def test_a_column_derived_from_its_own_name_is_never_converted_twice():
    for cells in ({"x": [88.4]}, {"x_derived": [1.0]}):
        batch = next(read_to_predict(Table(cells, derive={"x": "x / 88.4"}, where="x < 2"), STUDY))
        assert batch.rows.values["x"].tolist() == [1] and not batch.faults


def test_an_identifier_that_repeats_only_outside_where_does_not_repeat():
    cells = {"patient_id": np.arange(120) // 2, "visit": np.arange(120) % 2, "x": np.ones(120), "y": np.ones(120)}
    assert repeating_identifier(Table(cells), STUDY) == "patient_id"
    assert repeating_identifier(Table(cells, where="visit = 0"), STUDY) is None


def test_durations_are_days_and_a_missing_column_of_where_is_named():
    assert derived({"a": [dt.timedelta(hours=36)], "b": [1]}, "a - b").tolist() == [0.5]
    with pytest.raises(TableError, match="where = 'z > 1': there is no column 'z'"):
        read({"x": [1], "y": [1]}, where="z > 1")


def test_a_cast_that_fails_gives_a_gap():
    cells = {"a": ["1,5", "abc", "7"], "code": ["I21", "Ixx", "C05"]}
    np.testing.assert_equal(derived(cells, "cast(a as double)"), [1.5, np.nan, 7])
    np.testing.assert_equal(derived(cells, "cast(substr(code, 2, 2) as int)"), [21, np.nan, 5])


@pytest.mark.parametrize("where", ["sex <> 'male'", "sex in ('Female')", "kjonn = 2", "sex = '2'"])
def test_a_recoded_category_answers_to_the_studys_levels_and_to_its_own_codes(where):
    study = Study.from_dict(
        {"name": "s", "outcome": {"column": "y"}, "linear": {"sex": {"levels": ["male", "female"]}}}
    )
    layout = {"columns": {"sex": "kjonn"}, "levels": {"sex": {"male": 1, "female": 2}}, "where": where}
    assert read({"y": [1, 2, 3], "kjonn": [1, 2, 2]}, study, **layout).values["y"].tolist() == [2, 3]


def test_a_condition_on_a_column_that_new_rows_have_twice_is_not_skipped():
    with pytest.raises(TableError, match="where = 'age > 17': the header has a duplicate"):
        read_to_predict(Table({"x": [1], "age": [5], "AGE": [5]}, where="age > 17"), STUDY)
