"""Tables in memory, labels, and the readings for prediction and for a private release."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from support.tables import STUDY, assert_reads_as_clean, clean, grid, read, write_csv
from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table, read_rows, read_to_predict
from transsmap_shared.table.sheet import CHUNK_ROWS

NAN = np.nan


def study(outcome=None, **x):
    return Study.from_dict({"name": "s", "outcome": {"column": "y", **(outcome or {})}, "linear": {"x": x}})


def pandas():
    return pd.DataFrame(clean().to_dict(as_series=False))


FRAMES = {
    "polars": clean,
    "lazy": lambda: clean().lazy(),
    "polars text": lambda: clean().cast(pl.String),
    "polars types": lambda: clean().cast(
        {"city": pl.Categorical, "ward": pl.Enum(["01", "001"]), "smoker": pl.Boolean, "steps": pl.Decimal(9, 2)}
    ),
    "lists": lambda: clean().to_dict(as_series=False),
    "arrays": lambda: {name: np.array(column.to_list()) for name, column in clean().to_dict().items()},
    "pandas": pandas,
    "nullable": lambda: pandas().convert_dtypes().astype({"smoker": "boolean"}),
    "arrow": lambda: pandas().convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda: pandas().astype("category"),
    "objects": lambda: pandas().astype(object),
    "floats for codes": lambda: pandas().astype({"grade": float, "smoker": bool}),
    "another index": lambda: pandas().set_axis(range(120, 0, -1)),
    "a column as the index": lambda: pandas().set_index(["city", "age"]),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_reads_as_the_clean_table(kind):
    assert_reads_as_clean(FRAMES[kind]())


def test_pandas_is_not_imported_and_needs_no_pyarrow():
    script = f"""
import sys
sys.modules["pyarrow"] = None
from transsmap_shared.study import Study
from transsmap_shared.table import read_rows
assert "pandas" not in sys.modules
import pandas
study = Study.from_dict({study(levels=["a", "b"]).model_dump(exclude_none=True)!r})
frame = pandas.DataFrame(dict(y=pandas.array([1, None]), x=["b", None], who=pandas.Categorical(["p", "q"])))
(rows,) = read_rows(frame, study, labels=["who"])
print(rows.values["y"], rows.values["x"], rows.labels["who"].to_list())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[ 1. nan] [ 1. nan] ['p', 'q']\n", done.stderr


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pd.DataFrame])
def test_a_long_frame_comes_in_chunks_without_a_copy(kind):
    y = np.arange(CHUNK_ROWS + 5.0)
    frame = kind({"y": y, "x": np.where(y % 3, "a", "B")})
    first, second = read_rows(frame, study(levels=["a", "b"]))
    assert (len(first), second.lines.tolist()) == (CHUNK_ROWS, (y[-5:] + 2).tolist())
    assert np.shares_memory(first.values["y"], np.asarray(frame["y"]))
    np.testing.assert_array_equal(first.values["x"], y[:-5] % 3 == 0)


def test_a_missing_code_leaves_the_callers_array_alone():
    columns = clean().fill_null(-9).to_dict(as_series=False) | {"dose": clean()["dose"].fill_null(-9).to_numpy().copy()}
    assert_reads_as_clean(columns)
    assert columns["dose"][3] == -9


@pytest.mark.parametrize(
    ("declared", "bad", "message"),
    [
        (study(), np.inf, "finite"),
        (study({"transform": "log"}), 0.0, "above zero"),
        (study({"family": "poisson"}), -1.0, "a count is a whole number"),
        (study({"family": "poisson"}), 1.5, "a count is a whole number"),
        (study({"family": "binomial"}), 2.0, "the study lists 0, 1"),
    ],
)
@pytest.mark.parametrize("kind", [np.array, list, lambda cells: pl.Series(cells).cast(pl.String)])
def test_an_impossible_value_is_a_bad_cell(declared, bad, message, kind):
    with pytest.raises(TableError, match=f"row 3: 'y' is .*({message}|not a number)"):
        read({"y": kind([1.0, bad, 1.0]), "x": [1, 2, 3]}, declared)


@pytest.mark.parametrize(
    ("column", "bad", "message"), [("t", -3, "cannot be negative"), ("y", 2, "lists it under .competing.")]
)
def test_an_impossible_time_or_event_is_named(column, bad, message):
    table, declared = {"y": [0, 1] * 10, "t": list(range(20)), "x": [1] * 20}, study({"family": "cox", "time": "t"})
    assert read(table, declared).values["t"][0] == 0
    with pytest.raises(TableError, match=f"(?s)row 21: '{column}' is .*{message}"):
        read(table | {column: np.array([*table[column][:-1], bad])}, declared)


def test_with_impute_a_predictor_may_be_empty_but_the_outcome_may_not():
    declared = Study.from_dict(study().model_dump() | {"impute": True})
    assert len(read({"y": [1, 2], "x": [None, None]}, declared)) == 2
    with pytest.raises(TableError, match="'y' is empty"):
        read({"x": [1, 2], "y": [None, None]}, declared)


def test_a_yes_no_outcome_takes_true_and_false():
    table = {"y": ["TRUE", "false", True, 0, "1.0"], "x": [1] * 5}
    assert read(table, study({"family": "binomial"})).values["y"].tolist() == [1, 0, 1, 0, 1]


def test_a_declared_level_wins_over_a_missing_code():
    table = {"y": [1] * 4, "x": ["NA", "none", "N/A", None]}
    np.testing.assert_array_equal(read(table, study(levels=["None", "NA"])).values["x"], [1, 0, NAN, NAN])


def test_a_stored_number_matches_a_padded_level_only_if_one_fits():
    assert read({"y": [1], "x": [2]}, study(levels=["001", "002"])).values["x"] == [1]
    with pytest.raises(TableError, match="lists 001, 01"):
        read({"y": [1], "x": [1]}, study(levels=["001", "01"]))


@pytest.mark.parametrize("kind", [list, pl.Series, pd.Series])
def test_labels_are_trimmed_text_and_may_be_study_columns(kind):
    declared = Study.from_dict(study().model_dump() | {"id": "who", "missing": ["-9", "99"]})
    who = kind(["1.0", " 1", "001", "NA", "-9", "99", None, "Ann Lee "])
    rows = read({"y": np.ones(8), "x": np.arange(8.0), "who": who}, declared, labels=["x"])
    assert rows.labels["who"].to_list() == ["1", "1", "001", None, None, "99", None, "Ann Lee"]
    assert rows.labels["x"].to_list() == list("01234567")


@pytest.mark.parametrize("table", [[1, 2], np.ones((2, 2)), {"y": 1, "x": 2}, {"y": [1], "x": [1, 2]}, None])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(TableError, match=r"not a table|same length"):
        read(table, study())


def test_a_part_may_be_empty_or_have_an_empty_column():
    assert not list(read_rows(clean().clear(), STUDY, part=True))
    assert len(read(clean()[3], part=True)) == 1


@pytest.mark.parametrize("kind", [pl.Int128, pl.Decimal(9, 2), pl.UInt8])
@pytest.mark.parametrize(("derive", "expected"), [({}, [5, NAN, 9]), ({"x": "x - y"}, [4, NAN, 6])])
def test_numbers_of_any_width_are_read_and_subtracted(kind, derive, expected):
    frame = pl.DataFrame({"x": [5, None, 9], "y": [1, 2, 3]}).cast(kind)
    np.testing.assert_equal(read(Table(frame, derive=derive), study()).values["x"], expected)


def test_a_bad_cell_to_predict_spoils_its_own_row_only():
    cells = [1, "2.5", "1,5", Decimal("0.5"), None, "NA", True, "1,234", "<5", 10**400, [1], {"a": 1}, 11]
    (batch,) = read_to_predict({"x": cells}, study(range=[0, 10]))
    np.testing.assert_array_equal(batch.rows.values["x"], [1, 2.5, 1.5, 0.5, *[NAN] * 9])
    assert sorted(batch.faults) == [6, 7, 8, 9, 10, 11, 12]


@pytest.mark.parametrize("kind", [list, np.array, pl.Series, pd.Series, lambda cells: list(map(str, cells))])
def test_true_is_a_number_only_in_a_column_of_zeros_and_ones(kind):
    table = {"x": kind([True, False] * 10)}
    (as_age,) = read_to_predict(table, study())
    assert len(as_age.faults) == 20 and "only a column of 0 and 1" in as_age.faults[0]
    for (batch,) in (read_to_predict(table, study(range=[0, 1])), read_to_predict(table, study(), yes_no=["x"])):
        assert batch.rows.values["x"].tolist() == [1, 0] * 10
    assert read(table | {"y": np.arange(20)}, study()).values["x"].tolist() == [1, 0] * 10


def test_in_a_lenient_reading_the_range_alone_says_whether_true_is_a_number():
    table = {"y": [1, 2], "x": [True, 0]}
    assert read(table, study(range=[0, 1]), lenient=True).values["x"][0] == 1
    assert np.isnan(read(table, study(range=[0, 99]), lenient=True).values["x"][0])


def test_rows_to_predict_may_use_the_sites_names_or_the_studys():
    layout = {"columns": {"x": "sex"}, "levels": {"x": {"F": 2, "M": 1}}}
    for table in ({"sex": [1]}, {"x": ["M"]}):
        (batch,) = read_to_predict(Table(table, **layout), study(levels=["F", "M"]))
        assert batch.rows.values["x"] == [1]
    with pytest.raises(TableError, match=r"no column 'sex' \(for 'x'\)"):
        read_to_predict(Table({"y": [1]}, **layout), study(levels=["F", "M"]))


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("cell", ["1,234", "1.234"])
@pytest.mark.parametrize("others", [[], ["0,5"], ["0.5"], ["1.234,5", "999"], ["1,234.5", "999"]])
def test_other_rows_never_give_a_cell_to_predict_a_second_value(separator, cell, others, tmp_path):
    rows = [["x", "note"], *([each, "a"] for each in (cell, *others))]
    (batch,) = read_to_predict(write_csv(tmp_path / "new.csv", rows, separator=separator), study())
    assert batch.rows.values["x"][0] == 1.234 or "--decimal" in batch.faults[0]


def test_a_point_to_predict_is_doubted_in_a_file_with_decimal_commas(tmp_path):
    (batch,) = read_to_predict(write_csv(tmp_path / "new.csv", [["x"], ["13.891"], ["0,5"]]), study())
    assert "13.891 or 13891" in batch.faults[0]


def test_a_lenient_reading_reports_nothing_and_checks_no_range(tmp_path):
    rows = grid()
    rows[1][1], rows[2][1], rows[3][3], rows[5] = "500", "<5", "Bern", rows[5][:2]
    found = read(write_csv(tmp_path / "rows.csv", rows), lenient=True)
    assert found.values["dose"][0] == 500
    assert np.isnan([found.values["dose"][1], found.values["city"][2], found.values["cost"][4]]).all()
    assert not list(read_rows(clean().clear(), STUDY, lenient=True))


def test_in_a_lenient_reading_no_row_settles_anothers_decimal_mark(tmp_path):
    path = write_csv(tmp_path / "rows.csv", [["y", "x"], ["0,5", "1,234"]], separator=";")
    with pytest.raises(TableError, match="Set decimal"):
        read(path, study(), lenient=True)
    assert read(Table(path, decimal=","), study(), lenient=True).values["x"] == [1.234]
