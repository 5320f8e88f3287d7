"""Each export, run in its own language on some rows. A result is a list of rows: the predictions, then any warning."""

import csv
import io
import sqlite3
import subprocess
import warnings
from contextlib import closing

import numpy as np
import openpyxl
import psycopg
import pytest
from openpyxl.formula.translate import Translator

from support.postgres import PASSWORD, postgres
from transsmap_coordinator.exports.programs import as_python, as_r
from transsmap_coordinator.exports.workbook import as_workbook

TABLE = 'my "rows"; --'


@pytest.fixture(scope="session")
def postgresql():
    with postgres() as address, psycopg.connect(address, password=PASSWORD, autocommit=True) as connection:
        yield connection


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    with closing(sqlite3.connect(":memory:")) as sqlite:
        yield sqlite if request.param == "sqlite" else request.getfixturevalue("postgresql")


def quoted(text, mark='"'):
    return "NULL" if text is None else mark + str(text).replace(mark, mark * 2) + mark


def load(database, table, kinds):
    database.execute(f"drop table if exists {quoted(TABLE)}")
    columns = ", ".join(f"{quoted(name)} {kinds.get(name, 'text')}" for name in table.columns)
    database.execute(f"create table {quoted(TABLE)} ({columns})")
    values = ", ".join("(" + ", ".join(quoted(cell, "'") for cell in row) + ")" for row in table.rows())
    database.execute(f"insert into {quoted(TABLE)} values {values}")


def in_python(formula, rows):
    exec(as_python(formula), names := {"__name__": "model"})
    with warnings.catch_warnings(action="ignore"):
        return [np.atleast_1d(names["predict"](row)) for row in rows]


def in_r(formula, table, folder, options=""):
    """On what read.csv makes of the table."""
    (folder / "model.R").write_text(as_r(formula), encoding="utf-8")
    table.write_csv(folder / "new.csv")
    use = f"""source("model.R"); data <- read.csv("new.csv", encoding = "UTF-8", {options})
    write.csv(predict_model(data), row.names = FALSE)"""
    done = subprocess.run(["Rscript", "--vanilla", "-e", use], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return list(csv.reader(io.StringIO(done.stdout)))[1:]


def filled_workbook(formula, rows):
    """The workbook with these rows typed into the sheet Patients, whose formulas are copied down."""
    book = openpyxl.load_workbook(io.BytesIO(as_workbook(formula)))
    sheet, start = book["Patients"], len(formula.columns)
    first = [Translator(cell.value, cell.coordinate) for cell in sheet[2][start:]]
    for row, cells in enumerate(rows, 2):
        for place, column in enumerate(formula.columns, 1):
            cell = sheet.cell(row, place)
            cell.value = cells[column]
            cell.data_type = "s" if isinstance(cells[column], str) else cell.data_type
        for place, each in enumerate(first, start + 1):
            sheet.cell(row, place).value = each.translate_formula(row_delta=row - 2)
    return book


def calculate(folder):
    """Have LibreOffice work out each workbook in the folder, and save it in the folder `done`."""
    command = ["soffice", f"-env:UserInstallation={folder.as_uri()}/profile", "--headless", "--convert-to", "xlsx"]
    subprocess.run([*command, "--outdir", "done", *folder.glob("*.xlsx")], cwd=folder, check=True, capture_output=True)


def numbers(found):
    return np.array([[None if cell in ("", "NA") else cell for cell in row] for row in found], float)
