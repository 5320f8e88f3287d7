"""Each export is run in its own language, on rows with every kind of fault, and must agree with `predict`."""

import csv
import io
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import warnings
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import openpyxl
import polars as pl
import pytest

import transsmap
from support.commands import invoke
from support.exported import TABLE, calculate, database, filled_workbook, in_python, in_r, load, numbers, postgresql
from support.simulated import rows, study, with_cell
from transsmap_coordinator.exports.formula import Formula
from transsmap_coordinator.exports.programs import as_python, as_r, as_sql
from transsmap_coordinator.exports.workbook import as_workbook

__all__ = ["database", "postgresql"]

NAME = "x\"; drop table t; --\n`{0}` \\ %s é'"
LEVELS = ["=1+1", 'O\'Neil\n-- "É" \\', "<r>*</r>", "*", "never"]
LINEAR = {
    "x1": {"range": [-9, 9], "missing": ["-8"]},
    "x2": {"knots": [-0.5, 0.5]},
    "dose": {"transform": "log", "knots": [1]},
    "year": {},
    "smoker": {},
    "grade": {"levels": [1, 2, 3]},
    NAME: {"levels": LEVELS},
    f"x1:{NAME}": {},
    "x1:year": {},
}
SMOOTH = {"z": {}, "age": {"df": 4, "degree": 2, "transform": "log"}}
CAUSES = {"column": "cause", "competing": [2], "entry": "began"}
CASES = {
    "gaussian": ({}, {}, {}),
    "log": ({"outcome": {"column": "cost", "transform": "log"}}, {"method": "refit"}, {"kind": "mean", "impute": True}),
    "lasso": ({"penalty": "lasso"}, {}, {}),
    "binomial": ({"family": "binomial", "impute": True}, {}, {}),
    "poisson": ({"family": "poisson", "outcome": {"exposure": "stay"}, "impute": True}, {"method": "refit"}, {}),
    "cox": ({"family": "cox", "impute": True}, {}, {"at": [0, 90, 365]}),
    "entry": ({"family": "cox", "outcome": {"entry": "began"}}, {"method": "refit"}, {"at": [10, 35]}),
    "competing": ({"family": "cox", "outcome": CAUSES}, {}, {"at": [365, 0, 90], "impute": True}),
}


def table_of(count, seed, family="gaussian"):
    rng, table = np.random.default_rng(seed), rows(count, seed, family)
    return table.with_columns(
        pl.Series(NAME, rng.choice(LEVELS[:-1], count)),
        cost=pl.col("y").clip(-5, 5).exp(),
        dose=rng.lognormal(size=count),
        year=rng.integers(2015, 2025, count),
        smoker=rng.integers(2, size=count),
        grade=rng.integers(1, 4, count),
        Alter=rng.uniform(20, 90, count),
        stay=rng.uniform(1, 3, count),
        cause=pl.col("y") * rng.integers(1, 3, count),
        began=pl.Series(rng.integers(2, size=count)) * (pl.col("days") // 3 if family == "cox" else 40 * pl.col("z")),
        ward=pl.col("ward").replace("a", "Ost"),
    )


def faulty_rows():
    """As text, the way a CSV file is loaded."""
    table = table_of(30, 9).drop("y", "cost", "cause", "eta").cast(pl.String)
    cells = [("x1", None), ("x1", "-8"), ("x1", "9.5"), ("x2", "NA"), ("x2", "many"), ("x2", "-1e3"), ("x2", "<0")]
    cells += [("dose", "0"), ("z", "7"), ("z", ""), ("Alter", "3"), (NAME, None), (NAME, "other"), (NAME, "NEVER")]
    cells += [("grade", "2.0"), ("grade", "4"), ("smoker", "TRUE"), ("year", "true"), ("stay", None), ("ward", " B ")]
    cells += [("x2", "2024-01-02"), ("ward", "a"), ("year", "1e9"), ("began", None), ("began", "-1")]
    cells += [("began", "366"), ("began", "30")]
    for at, (column, cell) in enumerate(cells):
        table = with_cell(table, column, at, cell)
    table = with_cell(with_cell(table, "x1", 27, None), NAME, 27, None)
    for column in set(table.columns) - {"x1", "z", "stay"}:
        table = with_cell(table, column, 28, None)
    return table


NEW = faulty_rows()


@dataclass
class Case:
    formula: Formula
    expected: np.ndarray
    doubtful: np.ndarray

    def check(self, found):
        np.testing.assert_allclose(numbers(found), self.expected, rtol=1e-9, atol=1e-9)


@pytest.fixture(scope="module")
def cases():
    found = {}
    for name, (keys, options, question) in CASES.items():
        declared = study(linear=LINEAR, smooth=SMOOTH, local={"ward": {"levels": ["a", "b", "c"]}}, **keys)
        table = table_of(300, 1, declared.outcome.family)
        table = with_cell(with_cell(table, "x1", range(20), None), NAME, range(15, 30), None)
        layout = {"columns": {"age": "Alter"}, "levels": {"ward": {"a": "Ost"}}, "numbers": {"x2": {"<0": -0.25}}}
        model = transsmap.fit(declared, transsmap.Table(table, **layout), **options)
        answer = model.predict_details(NEW, **question)
        assert 10 < np.isfinite(answer.values.reshape(30, -1)[:, 0]).sum() < 25
        doubtful = answer.outside | ["overflows" in answer.reasons.get(at, "") for at in range(30)]
        found[name] = Case(Formula(model, **question), answer.values.reshape(30, -1), doubtful)
    return found


@pytest.fixture(params=CASES)
def case(request, cases):
    return cases[request.param]


def test_sql(case, database):
    load(
        database,
        NEW,
        {
            "began": "numeric",
            "x1": "double precision",
            "grade": "numeric",
            "dose": "numeric",
            "stay": "double precision",
        },
    )
    found = database.execute(as_sql(case.formula, TABLE))
    assert [each[0] for each in found.description] == [*NEW.columns, *case.formula.outputs, "warning"]
    found = found.fetchall()
    case.check([row[NEW.width : -1] for row in found])
    assert [bool(row[-1]) for row in found] == case.doubtful.tolist()


def test_a_table_without_the_entry_is_followed_from_time_zero(cases, database, tmp_path):
    formula, empty = cases["competing"].formula, NEW.with_columns(began=None)
    expected = numbers(in_python(formula, empty[23:27].iter_rows(named=True)))
    load(database, lacking := NEW[23:27].drop("began"), {})
    found = [[row[lacking.width : -1] for row in database.execute(as_sql(formula, TABLE)).fetchall()]]
    found += [in_python(formula, lacking.iter_rows(named=True))]
    found += [in_r(formula, lacking, tmp_path, "check.names = FALSE")] if shutil.which("Rscript") else []
    assert np.isfinite(expected).all() and expected[0] == pytest.approx(cases["competing"].expected[23])
    for each in found:
        np.testing.assert_allclose(numbers(each), expected, atol=1e-9)


def test_the_test_patients_in_sql_run_once_their_dashes_are_removed(case, database):
    query, width = as_sql(case.formula, TABLE), len(case.formula.outputs)
    query = (
        re.sub("(?m)^-- ", "", query[query.index("-- WITH") : query.index("\nSELECT")])
        + query[query.index("\nSELECT") :]
    )
    found = np.array([row[-2 * width - 1 : -1] for row in database.execute(query).fetchall()], float)
    np.testing.assert_allclose(found[:, width:], found[:, :width], atol=1e-9)
    assert np.isfinite(found[:4]).all() and np.isnan(found[-1]).all()


def test_python(case, tmp_path):
    (tmp_path / "model.py").write_text(as_python(case.formula), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-I", "-S", tmp_path / "model.py"], capture_output=True, text=True, check=True
    )
    assert "All 6 test patients" in done.stdout
    exec(as_python(case.formula), names := {"__name__": "model"})
    with warnings.catch_warnings(record=True, action="always") as caught:
        case.check([np.atleast_1d(names["predict"](row)) for row in NEW.iter_rows(named=True)])
    assert len(caught) == case.doubtful.sum()


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r(case, tmp_path):
    (tmp_path / "model.R").write_text(as_r(case.formula), encoding="utf-8")
    NEW.write_csv(tmp_path / "new.csv")
    use = """source("model.R"); data <- read.csv("new.csv", check.names = FALSE, encoding = "UTF-8")
    write.csv(predict_model(data), row.names = FALSE)"""
    tested, used = (
        subprocess.run(["Rscript", "--vanilla", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True)
        for arguments in (["model.R"], ["-e", use])
    )
    assert "All 6 test patients" in tested.stdout and "'z' is outside the training range" in used.stderr
    case.check(list(csv.reader(io.StringIO(used.stdout)))[1:])


def as_typed(cell):
    try:
        return float(cell)
    except (TypeError, ValueError):
        return cell


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_workbooks(cases, tmp_path):
    for name, case in cases.items():
        typed = [{column: as_typed(cell) for column, cell in row.items()} for row in NEW.rows(named=True)]
        book = filled_workbook(case.formula, typed)
        working = book["Patients"][3][len(case.formula.columns) :]
        assert not any(level in str(cell.value) for cell in working for level in [NAME, *LEVELS[:3]])
        book.save(tmp_path / f"{name}.xlsx")
    (tmp_path / "untouched.xlsx").write_bytes(as_workbook(cases["cox"].formula))
    calculate(tmp_path)
    for name, case in {**cases, "untouched": cases["cox"]}.items():
        book = openpyxl.load_workbook(tmp_path / "done" / f"{name}.xlsx", data_only=True, read_only=True)
        start, width = len(case.formula.columns), len(case.formula.outputs)
        header, *tests = book["Tests"].values
        assert header[:start] == tuple(case.formula.columns) and "Confidential" in book["About"]["A1"].value
        found = np.array(
            [[cell if cell != "" else None for cell in row[start : start + 2 * width]] for row in tests], float
        )
        np.testing.assert_allclose(found[:, width:], found[:, :width], atol=1e-9)
        if name in cases:
            patients = list(book["Patients"].values)[1:31]
            case.check([row[start : start + width] for row in patients])
            assert [bool(row[start + width]) for row in patients] == case.doubtful.tolist()
        book.close()


def test_sql_reads_a_column_near_1e9_and_one_of_true_and_false(database):
    table = rows(60).with_columns(pl.col("x1", "z") + 1e9, pl.col("x2") > 0)
    model = transsmap.fit(study(), table, method="refit")
    load(database, table, {"x1": "double precision", "z": "double precision", "x2": "boolean"})
    found = [row[-2] for row in database.execute(as_sql(Formula(model), TABLE))]
    assert found == pytest.approx(model.predict(table), abs=1e-9)


def test_a_wide_model_stays_within_each_languages_limits():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({f"x{j}": rng.normal(size=400) for j in range(120)} | {"y": rng.normal(size=400)})
    table = table.with_columns(ward=rng.integers(150, size=400))
    linear = {f"x{j}": {} for j in range(120)} | {"ward": {"levels": list(range(150))}}
    model = transsmap.fit(study(linear=linear, smooth={}), table, method="refit")
    formula = Formula(model)
    with closing(sqlite3.connect(":memory:")) as database:
        load(database, table[:3], {})
        assert [row[-2] for row in database.execute(as_sql(formula, TABLE))] == pytest.approx(model.predict(table[:3]))
    assert "step30 " not in as_sql(formula, TABLE)  # PostgreSQL's planner copies the query once for each layer
    exec(as_python(formula), names := {"__name__": "model"})
    assert names["predict"](table.row(0, named=True)) == pytest.approx(model.predict(table[:1])[0])
    sheet = openpyxl.load_workbook(io.BytesIO(as_workbook(formula)), read_only=True)["Tests"]
    assert max(len(str(cell.value)) for cell in sheet[2]) < 8192


def test_the_command_writes_a_private_file_and_asks_for_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    transsmap.fit(study("cox"), rows(family="cox")).save("model.json")
    assert "--table" in invoke("export", "model.json", "--to", "sql", "--at", 90).err
    assert "--at" in invoke("export", "model.json", "--to", "r").err
    assert "overwrite" in invoke("export", "model.json", "--to", "r", "--at", 90, "--out", "model.json").err
    done = invoke("export", "model.json", "--to", "sql", "--table", "lab.visits", "--at", "90,365")
    assert done.out.startswith("-- Confidential") and done.out.endswith('"warning"\nFROM "lab"."visits" AS t\n')
    assert "Confidential" in invoke("export", "model.json", "--to", "xlsx", "--at", 90, "--out", "model.xlsx").err
    assert stat.S_IMODE((tmp_path / "model.xlsx").stat().st_mode) == 0o600
