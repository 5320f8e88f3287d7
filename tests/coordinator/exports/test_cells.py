"""An export reads a cell as `predict` does: each row here has one generated cell among ordinary ones."""

import re
import shutil
import unicodedata
from itertools import product

import numpy as np
import openpyxl
import polars as pl
import pytest

import transsmap
from support.exported import TABLE, calculate, database, filled_workbook, in_python, in_r, load, numbers, postgresql
from transsmap_coordinator.exports.formula import Formula
from transsmap_coordinator.exports.programs import as_sql
from transsmap_shared.study import Study

__all__ = ["database", "postgresql"]

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")

LEVELS = {"city": ["Zürich", "São Paulo", "ΟΔΟΣ"], "dose": ["0.125", "1", "2"], "ward": ["01", "02"], "sex": ["F", "M"]}
USUAL = {"x": "1.5", "age": "50", "flag": "0"} | {name: levels[0] for name, levels in LEVELS.items()}
NUMERALS = ["90+", "17+1", "1e", "e1", "1e5e5", "1e+2", "1E-2", "1e+002", "+-1", "--1", "1-", ".", ",", "-", "1..2"]
NUMERALS += ["1_000", "0x1A", "1d3", "inf", "-Infinity", "1e999", "10²", "½", "5%", "−5", "+.5", "5.", ",5", "007"]
NUMERALS += [
    "1,234",
    "1.234",
    "0,123",
    "1 234",
    "1\xa0234,5",
    "1'234.5",
    "1,234.5",
    "1.234,5",
    "1,234,567",
    "12,34,567",
]
NUMERALS += ["1,23,4", "1234,567", "1 23", "1\t234", "0 123", "1.234.5", "1,234 567", "0." + "3" * 40, "true", "n/a"]
NUMERALS += ["999.9", "999,90", "-8.0", ">90", "> 90", ">  90", ">9 0", "<90", "2024-01-02", "n / a", "", None]
NUMERALS += [">999.9", "> 999.9"]  # a limit whose number is also the column's missing code


def disguises(text):
    forms = [text.upper(), text.lower(), unicodedata.normalize("NFD", text), text.replace(" ", "\xa0")]
    return [
        *forms,
        f"{text}\t",
        f" {text}\r\n",
        f"\xa0{text}",
        text.replace(" ", "  "),
        f"{text}x",
        f"{text[0]}\t{text[1:]}",
    ]


def generated(count):
    random = np.random.default_rng(0)
    pieces = ["0", "1", "7", "25", "234", "234", ",", ".", ",", ".", " ", "-", "+", "e"]
    cells = ("".join(random.choice(pieces, random.integers(1, 6))) for _ in range(count))
    return [cell for cell in cells if not re.search(r"e[-+]?\d{3}", cell)]  # past the exports' stated limit


def text_rows(count):
    cells = {
        "x": [*NUMERALS, *disguises("2.5"), *generated(count)],
        "age": ["17", "17.9", "18", "18,5", "89", "90", "", "-8"],
        "flag": ["TRUE", " false", "tr ue", "1.0", "yes", "t"],
        "city": [each for level in LEVELS["city"] for each in disguises(level)] + ["Zurich", "-8.00", "NA"],
        "dose": ["0.1250", ".125", "0,125", "1.000", "1,000", "2,0", "+2", "2e0", "02", "true", "false", "3", "1+1"],
        "ward": ["1", "2", "01.0", "001", " 02"],
        "sex": ["f", "m\t", "false", "0"],
    }
    return pl.DataFrame([USUAL | {name: cell} for name, each in cells.items() for cell in dict.fromkeys(each)])


STORED = pl.DataFrame(
    {"x": [1.234, 1234.5, 999.9, -8, 1e-7, None], "age": [50, 17, 18, 90, 60, 50], "flag": [True, False] * 3}
    | {"city": ["Zürich"] * 6, "dose": [0.125, 1, 2, 0.125, 2, 3], "ward": [1, 2] * 3, "sex": ["F"] * 6},
    strict=False,
)


@pytest.fixture(scope="module")
def models():
    random = np.random.default_rng(0)
    rows = {name: random.choice(levels, 200) for name, levels in LEVELS.items()}
    rows |= {"x": random.normal(size=200), "age": random.uniform(18, 89, 200), "flag": random.integers(0, 2, 200)}
    linear = {name: {"levels": levels} for name, levels in LEVELS.items()}
    linear |= {"x": {"missing": ["999.9"]}, "age": {}, "flag": {}}
    keys = {"name": "s", "missing": ["-8"], "impute": True, "outcome": {"column": "y"}, "linear": linear}
    layout = {"numbers": {"x": {">90": 100, ">999.9": 999.9}}, "where": "age >= 18 and age < 90"}
    rows = {name.upper(): cells for name, cells in rows.items()} | {"y": random.normal(size=200)}
    tables = {decimal: transsmap.Table(rows, decimal=decimal, **layout) for decimal in (None, ",", ".")}
    return {decimal: transsmap.fit(Study.from_dict(keys), table, method="refit") for decimal, table in tables.items()}


def agree(model, table, found):
    expected, found = model.predict_details(table.to_dict(as_series=False)).values, numbers(found)[:, 0]
    wrong = ~np.isclose(found, expected, rtol=1e-9, atol=1e-9, equal_nan=True)
    assert 0 < np.isnan(expected).sum() < len(expected)
    assert [(row, a, b) for row, a, b, bad in zip(table.rows(), found, expected, wrong, strict=True) if bad] == []


def upper(table):
    return table.rename(str.upper)


def test_sql_on_a_table_with_the_header_that_was_fitted(models, database):
    kinds = {"X": "real", "AGE": "integer", "FLAG": "boolean", "DOSE": "numeric(4,3)", "WARD": "integer"}
    for model, (table, types) in product(models.values(), [(text_rows(300), {}), (STORED, kinds)]):
        load(database, upper(table), types)
        agree(model, table, [row[-2:-1] for row in database.execute(as_sql(Formula(model), TABLE))])


def test_sql_can_name_the_columns_as_postgresql_folds_them(models, database):
    load(database, table := text_rows(0), {})
    query = as_sql(Formula(models[None]), TABLE, lowercase=True)
    agree(models[None], table, [row[-2:-1] for row in database.execute(query)])


def test_python_under_any_case_of_the_header(models):
    wide = pl.DataFrame([USUAL | {"x": "１２.５", "sex": "Ｍ"}])
    for model, table in product(models.values(), [pl.concat([text_rows(3000), wide]), STORED]):
        agree(model, table, in_python(Formula(model), table.rows(named=True)))


@needs_r
@pytest.mark.parametrize("decimal", [None, ","])
def test_r_on_text(models, decimal, tmp_path):
    table = text_rows(1000)
    agree(models[decimal], table, in_r(Formula(models[decimal]), table, tmp_path, "colClasses = 'character'"))


@needs_r
def test_r_where_read_csv_has_made_f_false_and_01_a_number(models, tmp_path):
    typed = STORED.with_columns(pl.col("ward").cast(pl.String).str.zfill(2))
    agree(models[","], STORED, in_r(Formula(models[","]), typed, tmp_path))


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_a_workbook(models, tmp_path):
    tables = [text_rows(0), STORED]
    for name, decimal in {"point": None, "comma": ","}.items():
        rows = [row for table in tables for row in upper(table).rows(named=True)]
        filled_workbook(Formula(models[decimal]), rows).save(tmp_path / f"{name}.xlsx")
    calculate(tmp_path)
    for name, decimal in {"point": None, "comma": ","}.items():
        sheet = openpyxl.load_workbook(tmp_path / "done" / f"{name}.xlsx", data_only=True)["Patients"]
        found = [row[len(USUAL) :][:1] for row in sheet.values][1:]
        agree(models[decimal], tables[0], found[: len(tables[0])])
        agree(models[decimal], STORED, found[len(tables[0]) :][: len(STORED)])


def test_the_notes_say_what_a_site_must_work_out_first():
    rows = {"y": np.arange(40) % 7, "umol": np.arange(40) * 3.0 + 50}
    study = Study.from_dict({"name": "s", "outcome": {"column": "y"}, "linear": {"creatinine": {}}})
    model = transsmap.fit(study, transsmap.Table(rows, derive={"creatinine": "umol / 88.4"}))
    formula = Formula(model)
    assert formula.columns == ["creatinine"] and "creatinine = umol / 88.4" in formula.notes[-1]
    assert in_python(formula, [{"creatinine": 1}])[0] == pytest.approx(model.predict({"umol": [88.4]}))
