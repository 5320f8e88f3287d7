"""Made-up files in the shapes that people report trouble with. Most are twins of one clean table."""

import tomllib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import transsmap
from support.commands import invoke
from support.tables import read, write_csv
from transsmap_shared.errors import TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table

INPUTS = Path(__file__).parents[2] / "inputs"
CLEAN = pl.read_csv(INPUTS / "clean.csv")


def study(missing=(), **columns):
    keys = tomllib.loads((INPUTS / "study.toml").read_text())
    return Study.from_dict(keys | {"missing": missing, "linear": keys["linear"] | columns})


def assert_is_clean(table, declared=None, but=None):
    """`but` is the column that has gaps where the clean table has none, and their number."""
    values = read(table, declared or study()).values
    for name in ("weight", "crp", "age", "sbp"):
        known = ~np.isnan(values[name])
        assert (~known).sum() == (but[1] if but and but[0] == name else 0), name
        np.testing.assert_allclose(values[name][known], CLEAN[name].to_numpy()[known], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("file", ["rows.dta", "rows.parquet"])
def test_a_code_is_matched_in_four_byte_floats(file):
    assert_is_clean(INPUTS / "float32-missing-code" / file, study(["999.9"]), but=("weight", 10))
    with pytest.raises(TableError, match=r'missing = \["999.9"\]'):
        read(INPUTS / "float32-missing-code" / file, study())


def test_a_bound_and_a_level_are_matched_in_four_byte_floats():
    assert read(INPUTS / "float32-missing-code/range.dta", study(crp={"range": [0.7, 300]})).values["crp"].min() < 0.7
    doses = CLEAN.with_columns(crp=pl.Series([0.1, 0.3] * 40, dtype=pl.Float32))
    assert read(doses, study(crp={"levels": ["0.1", "0.3"]})).values["crp"].tolist() == [0, 1] * 40


@pytest.mark.parametrize(("file", "code"), [("rows.csv", "999"), ("minus1.csv", "-1"), ("labelled.dta", "888")])
def test_an_undeclared_code_stops_a_check_until_it_is_declared(file, code):
    path = INPUTS / "missing-code-unnoticed" / file
    done = invoke("check", INPUTS / "study.toml", path)
    assert done.code == 1 and f"'weight' has {code}, " in done.err and f'missing = ["{code}"]' in done.err
    assert_is_clean(path, study(weight={"missing": [code]}), but=("weight", 10))


def test_a_columns_own_code_spares_the_other_columns():
    values = read(INPUTS / "missing-code-hits-all-columns/rows.csv", study(crp={"missing": ["99"]})).values
    assert (values["weight"] == 99).sum() == 6 and np.nanmax(values["crp"]) < 99


def test_an_xls_saved_by_excel_is_read():
    assert_is_clean(INPUTS / "xls-saved-by-excel/rows.xls")


def test_a_stray_byte_is_named_and_the_encoding_serves():
    path = INPUTS / "stray-byte-in-label/rows.sav"
    with pytest.raises(TableError, match='encoding = "cp1252"'):
        read(path, study())
    assert_is_clean(Table(path, encoding="windows-1252"))


def test_a_windows_transport_file_is_read_with_its_encoding(tmp_path):
    pyreadstat.write_xport(
        pd.DataFrame(CLEAN.to_dict(as_series=False) | {"town": "Z#rich"}), path := tmp_path / "a.xpt"
    )
    path.write_bytes(path.read_bytes().replace(b"Z#rich", "Zürich".encode("cp1252")))
    assert read(Table(path, encoding="cp1252"), study(), labels=["town"]).labels["town"][0] == "Zürich"
    with pytest.raises(TableError, match="--encoding"):
        read(path, study(), labels=["town"])


def far_date(stored, folder):
    frame = pd.DataFrame(CLEAN.to_dict(as_series=False) | {"end_date": [23000.0] * 79 + [stored]})
    pyreadstat.write_dta(frame, folder / "rows.dta", variable_format={"end_date": "%td"})
    return folder / "rows.dta"


def far_parquet(folder):
    days = pl.Series([19347] * 79 + [2**31 - 1], dtype=pl.Int32).cast(pl.Date)
    moments = pl.Series([0] * 79 + [2**63 - 1]).cast(pl.Datetime("us", "UTC"))
    CLEAN.with_columns(end_date=days, until=moments).write_parquet(folder / "rows.parquet")
    return folder / "rows.parquet"


@pytest.mark.parametrize(
    ("write", "first"),
    [
        (lambda _: INPUTS / "date-out-of-range/rows.dta", "2022-12-21"),
        (lambda folder: far_date(-1e9, folder), "2022-12-21"),
        (lambda folder: far_date(1e15, folder), "23000"),
        (far_parquet, "2022-12-21"),
    ],
)
def test_an_impossible_date_in_an_unused_column_stops_nothing(write, first, tmp_path):
    path = write(tmp_path)
    assert invoke("check", INPUTS / "study.toml", path).code == 0
    assert invoke("init", path, "--outcome", "sbp").code == 0
    transsmap.fit(study(), path).save(tmp_path / "model.json")
    for out in ("out.xlsx", "out.parquet", "out.csv"):
        assert invoke("predict", tmp_path / "model.json", path, "--out", tmp_path / out).code == 0
    written = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert written["end_date"][0] == first and written["prediction"].count() == written["end_date"].count() == 80


def test_a_stats_files_column_may_begin_with_many_gaps(tmp_path):
    late = {"y": np.arange(300.0), "x": [None] * 299 + [2.5], "seen": [None] * 299 + [1.39e10]}
    pyreadstat.write_sav(pd.DataFrame(late), tmp_path / "a.sav", variable_format={"seen": "DATE11"})
    rows = read(
        tmp_path / "a.sav",
        Study.from_dict({"name": "s", "outcome": {"column": "y"}, "linear": {"x": {}}}),
        labels=["seen"],
    )
    assert rows.values["x"][-1] == 2.5 and rows.labels["seen"][-1].startswith("2023-")


def with_formulas(path, result, column="weight"):
    """As xlsxwriter saves them: on a second sheet, away from A1, with `result` as each one's stored value."""
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("notes").write("F1", "=1+1")
        sheet, frame = book.add_worksheet("rows"), CLEAN.with_columns(spare=0)
        for at, row in enumerate([frame.columns, *frame.rows()]):
            sheet.write_row(at + 1, 2, row)
        for at, value in enumerate(frame[column]):
            sheet.write_formula(at + 2, 2 + frame.columns.index(column), f"={value}", None, result(value))
    return path


def test_formulas_without_results_are_named(tmp_path):
    book = openpyxl.Workbook()
    for row in [CLEAN.columns, *CLEAN.rows()]:
        book.active.append(row)
    book.active["D9"] = "=70+2"
    book.save(one_cell := tmp_path / "one.xlsx")
    for path in (
        INPUTS / "formulas-not-calculated/rows.xlsx",
        one_cell,
        with_formulas(tmp_path / "a.xlsx", lambda _: 0),
    ):
        with pytest.raises(TableError, match=r"'weight' holds formulas .* Open the workbook in Excel and save it\.$"):
            read(path, study())


def test_formulas_with_results_or_in_unused_columns_pass(tmp_path):
    assert_is_clean(with_formulas(tmp_path / "a.xlsx", float))
    assert_is_clean(with_formulas(tmp_path / "b.xlsx", lambda _: 0, "spare"))


def test_a_second_header_row_is_one_error(tmp_path):
    units = write_csv(tmp_path / "units.csv", [CLEAN.columns, ["", "", "", "kg", "mg/L", "", ""], *CLEAN.rows()])
    for path in (INPUTS / "second-header-row/rows.csv", units):
        for command in (["check", INPUTS / "study.toml", path], ["init", path, "--outcome", "sbp"]):
            (line,) = invoke(*command).err.split("\nNext")[0].splitlines()
            assert "row 2: this looks like a second header row" in line


@pytest.mark.parametrize("impute", [False, True])
def test_fields_on_separate_rows_are_named(impute):
    declared = Study.from_dict(tomllib.loads((INPUTS / "study.toml").read_text()) | {"impute": impute})
    with pytest.raises(TableError, match=r"has a value for 'sex', 'ward', 'age'\. A person's fields .* separate rows"):
        read(INPUTS / "redcap-repeating/rows.csv", declared)
