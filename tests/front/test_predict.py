import csv
import datetime
import io
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import transsmap
from support import simulated
from support.commands import invoke
from support.processes import COMMAND
from support.tables import STUDY, clean, grid, typed, write_csv, write_workbook
from transsmap_shared.table.formats import lines

NEW = clean().drop_nulls().head(6)
NOTES = ["=1+1", "007", ' a, "b"\nc ', "1.50", "<r>&</r>", "@x"]
TYPED = [[*row, note] for row, note in zip(grid(NEW, city=str.upper), ["note", *NOTES], strict=True)]
IN_CSV = [[*row[:-1], "'" * row[-1].startswith(("=", "@")) + row[-1]] for row in TYPED]


@pytest.fixture(scope="module")
def model():
    return transsmap.fit(STUDY, clean())


@pytest.fixture(autouse=True)
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    write_csv(tmp_path / "new.csv", TYPED)
    return tmp_path


def predict(data="new.csv", *options):
    done = invoke("predict", "model.json", data, *options)
    assert done.code == 0, done.err
    return list(csv.reader(io.StringIO(done.out))), done.err


def test_rows_come_back_as_typed_with_the_models_numbers(model):
    rows, told = predict("new.csv", "--interval", 0.8)
    assert [row[:-3] for row in rows] == IN_CSV and rows[0][-3:] == ["prediction", "lower", "upper"]
    expected = [model.predict(NEW), *model.predict_interval(NEW, 0.8)]
    np.testing.assert_array_equal(np.array([row[-3:] for row in rows[1:]], float).T, expected)
    assert told == ""


def test_a_row_without_a_prediction_keeps_its_place_and_gets_a_reason(model, folder):
    rows = [list(row) for row in TYPED]
    rows[1][1], rows[2][3], rows[3][2], rows[4] = "", "Bern", "99999", [*rows[4], "more"]
    (header, *found), told = predict(write_csv(folder / "new.csv", rows))
    assert header[-3:] == ["prediction", "warning", "no_prediction_because"]
    assert [bool(row[-3]) for row in found] == [False, False, True, False, True, True]
    assert [row[-2] for row in found] == ["", "", "'steps' is outside the training range", "", "", ""]
    assert "'dose'" in found[0][-1] and "Bern" in found[1][-1] and found[3][-4] == "1.50,more"
    assert float(found[5][-3]) == model.predict(NEW)[5]
    assert told.count("Warning") == 1 and "3 of 6 rows have no" in told and "1 of 6 rows lie outside" in told

    (header, *found), _ = predict("new.csv", "--impute")
    assert [row[header.index("imputed")] for row in found] == ["true"] + ["false"] * 5
    assert found[0][header.index("prediction")] and not found[1][header.index("prediction")]


def test_no_input_column_is_clobbered(folder):
    rows = [[*TYPED[0], "Prediction", "note", ""], *([*row, "old", "b", "c"] for row in TYPED[1:])]
    found, told = predict(write_csv(folder / "new.csv", rows))
    assert [row[:-4] for row in found] == IN_CSV and [row[-4:-1] for row in found] == [row[-3:] for row in rows]
    assert found[0][-1] == "prediction_2" and "_2" in told
    predict("new.csv", "--out", "out.parquet")
    assert pl.read_parquet("out.parquet").row(0)[:-1] == tuple(rows[1])


def test_a_file_of_many_blocks_keeps_its_order(model, folder, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 512)
    clean().reverse().write_csv("new.csv")
    predict("new.csv", "--out", "out.parquet")
    np.testing.assert_array_equal(pl.read_parquet("out.parquet")["prediction"], model.predict(clean())[::-1])


def test_parquet_keeps_its_types(folder):
    frame = NEW.with_columns(seen=datetime.date(2024, 1, 2), tags=[1, 2], city=pl.col("city").cast(pl.Categorical))
    frame.write_parquet("new.parquet")
    predict("new.parquet", "--out", "out.parquet")
    found = pl.read_parquet("out.parquet").drop("prediction")
    assert found.schema == frame.schema and found.equals(frame)
    assert predict("new.parquet")[0][1][-3:-1] == ["2024-01-02", "[1, 2]"]


def test_a_name_that_looks_like_a_pattern_is_a_name():
    clean().hstack([clean()["age"].alias("^a.*$")]).write_parquet("new.parquet")
    assert predict("new.parquet")[0][0][8] == "^a.*$"
    assert '"^a.*$" = { mean = ' in invoke("init", "new.parquet", "--outcome", "cost").out


def test_in_excel_text_stays_text(model):
    predict("new.csv", "--out", "out.xlsx")
    rows = list(openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2))
    assert [(row[8].value, row[8].data_type) for row in rows] == [(note, "s") for note in NOTES]
    assert [[str(cell.value) for cell in row[:-1]] for row in rows] == TYPED[1:]
    assert rows[0][2].data_type == "n" and rows[0][9].value == pytest.approx(model.predict(NEW)[0])


def test_a_workbooks_text_does_not_become_a_formula_in_csv(folder):
    notes = ["note", "=1+1", "-2e3", "+cmd|x", "-", "@x", "a=b"]
    rows = [[*row, note] for row, note in zip(typed(NEW), notes, strict=True)]
    found, _ = predict(write_workbook(folder / "new.xlsx", rows=rows))
    assert [row[8] for row in found[1:]] == ["'=1+1", "-2e3", "'+cmd|x", "'-", "'@x", "a=b"]


def test_the_models_layout_reads_the_sites_own_export(model, folder):
    local = clean().rename({"dose": "Dosis"})
    transsmap.fit(STUDY, transsmap.Table(local, columns={"dose": "Dosis"}, decimal=",")).save("model.json")
    rows = grid(local.drop_nulls().head(1), Dosis=lambda dose: f"{dose:.3f}".replace(".", ","))
    found, _ = predict(write_csv(folder / "new.csv", rows, separator=";"))
    assert float(found[1][-1]) == pytest.approx(model.predict(NEW)[0])


@pytest.mark.parametrize("out", ["new.csv", "./sub/../new.csv", "soft.csv", "hard.csv", "model.json"])
def test_an_input_is_never_overwritten(out, folder):
    Path("sub").mkdir()
    Path("soft.csv").symlink_to("new.csv")
    Path("hard.csv").hardlink_to("new.csv")
    before = Path(out).read_bytes()
    done = invoke("predict", "model.json", "new.csv", "--out", out)
    assert done.code == 1 and "would overwrite" in done.err and Path(out).read_bytes() == before


def test_nothing_is_written_into_an_input_folder():
    Path("parts").mkdir()
    NEW.write_parquet("parts/a.parquet")
    assert "would overwrite" in invoke("predict", "model.json", "parts", "--out", "parts/a.parquet").err


def test_a_failure_leaves_the_old_output(folder):
    Path("out.xlsx").write_text("old")
    write_csv(folder / "new.csv", [*TYPED, [*TYPED[1][:-1], "x" * 40_000]])
    done = invoke("predict", "model.json", "new.csv", "--out", "out.xlsx")
    assert "32,767 characters" in done.err and Path("out.xlsx").read_text() == "old"
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.xlsx"])
def test_a_table_of_no_rows_gives_one(out, folder):
    predict(write_csv(folder / "new.csv", TYPED[:1]), "--out", out)
    assert transsmap.Table(out).open(["note"]).header == (*TYPED[0], "prediction")


def test_a_closed_pipe_ends_it_quietly():
    clean(5000).drop_nulls().write_csv("new.csv")
    command = [*COMMAND, "predict", "model.json", "new.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().endswith(b"prediction\n")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_risks_by_several_times_come_with_their_explanation():
    table = simulated.with_cell(simulated.rows(family="cox"), "x1", [0, 1], None)
    transsmap.fit(simulated.study("cox", impute=True), table).save("model.json")
    table.select("x1", "x2", "ward", "z").write_csv("new.csv")
    assert "--at" in invoke("predict", "model.json", "new.csv").err
    assert "commas" in invoke("predict", "model.json", "new.csv", "--at", "a year").err
    assert predict("new.csv", "--at", 90)[0][0][4:] == ["prediction", "imputed"]
    predict("new.csv", "--at", "90,365.5", "--explain", "--out", "out.parquet")
    found = pl.read_parquet("out.parquet")
    for at in ("90", "365.5"):
        link = found.select(pl.sum_horizontal(f"baseline_{at}", "^effect_.*$")).to_series().to_numpy()
        assert 1 - np.exp(-np.exp(link)) == pytest.approx(found[f"prediction_{at}"].to_numpy())
    assert found["imputed"].arg_true().to_list() == [0, 1]


def test_a_level_that_nobody_has_is_marked_in_the_file():
    transsmap.fit(STUDY, clean().filter(pl.col("city") != NEW["city"][0])).save("model.json")
    (header, *found), told = predict()
    marked = ["'city' has a level" in row[header.index("warning")] for row in found]
    assert marked == (NEW["city"] == NEW["city"][0]).to_list() and "'city'" in told


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx"])
def test_being_stopped_while_writing_leaves_no_file_of_rows(out, folder):
    stop_midway = (
        "import os, signal; from transsmap import cli; from transsmap.predicting import writers; "
        "writers.progress = lambda _: os.kill(os.getpid(), signal.SIGTERM); cli.main()"
    )
    command = [sys.executable, "-c", stop_midway, "predict", "model.json", "new.csv", "--out", out]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(folder)}).returncode == -signal.SIGTERM
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "new.csv"]
    predict("new.csv", "--out", out)
    assert stat.S_IMODE(Path(out).stat().st_mode) == 0o600
