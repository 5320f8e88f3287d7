"""Each way of saving one table gives the clean file's release, or an error that names the cause."""

import csv
import datetime
import gzip
import unicodedata
from functools import cache

import pandas as pd
import polars as pl
import pyreadstat
import pytest

import transsmap
from support.tables import (
    STUDY,
    as_csv,
    assert_reads_as_clean,
    clean,
    grid,
    read,
    typed,
    write_csv,
    write_study,
    write_workbook,
)
from transsmap_shared import errors
from transsmap_shared.errors import ConfigError, MissingExtraError, TableError
from transsmap_shared.settings import load_settings
from transsmap_shared.table import Table, TableSettings
from transsmap_shared.table.formats import lines
from transsmap_shared.text import decode

HEADER, *ROWS = GRID = grid()
TITLES = [["Costs by ward, 2024"], ["Exported by", "cost"], []]
CITIES = {1: "Oslo", 2: "São Paulo", 3: "Zürich"}


def comma(value):
    return str(value).replace(".", ",")


def grouped(gap, mark="."):
    return lambda value: f"{value:,}".translate(str.maketrans({",": gap, ".": mark}))


def text(rows=GRID, name="rows.csv", **options):
    return lambda folder: write_csv(folder / name, rows, **options)


def raw(content, name="rows.csv"):
    def write(folder):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def workbook(**sheets):
    return lambda folder: write_workbook(folder / "rows.xlsx", **sheets)


def laid_out(write, **layout):
    return lambda folder: Table(write(folder), **layout)


def with_cell(column, cell, row=7, rows=GRID):
    rows = [list(each) for each in rows]
    rows[row - 1][HEADER.index(column)] = cell
    return rows


def parquet(folder):
    clean().write_parquet(folder / "rows [1].parquet")
    return folder / "rows [1].parquet"


def parquet_folder(folder):
    clean()[:50].write_parquet(folder / "a.parquet")
    clean()[50:].select(reversed(HEADER)).write_parquet(folder / "b.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def stats_file(suffix, missing=None, **options):
    """Cities are stored as codes with value labels, and the missing dose as the format's own code."""

    def write(folder):
        frame = pd.DataFrame(clean().to_dict(as_series=False))
        if suffix == "xpt":
            pyreadstat.write_xport(frame, folder / "rows.xpt")
            return folder / "rows.xpt"
        frame["city"] = frame["city"].map({label: code for code, label in CITIES.items()})
        frame["dose"] = frame["dose"].astype(object).fillna(missing).infer_objects()
        labels = {"city": CITIES, "grade": {1: "mild", 2: "severe"}}
        path = folder / f"rows.{suffix}"
        getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels=labels, **options)
        return path

    return write


LOCAL = grid(clean().rename({"cost": "Kosten"}), city=lambda city: city[0], grade=lambda grade: str(grade + 1))
SAME = {
    "semicolons": text(separator=";"),
    "tabs": text(separator="\t"),
    "decimal commas": text(grid(cost=comma, dose=comma), separator=";"),
    "quoted decimal commas": text(grid(cost=comma, dose=comma)),
    "thousands commas": text(grid(cost=grouped(","), steps=grouped(","))),
    "thousands points": text(grid(cost=grouped(".", ","), steps=grouped("."), dose=comma), separator=";"),
    "thousands points among commas": text(grid(cost=grouped(".", ","), steps=grouped("."), dose=comma)),
    "thousands spaces": text(grid(cost=grouped("\u202f"), steps=grouped(" "))),
    "thousands apostrophes": text(grid(cost=grouped("'"), steps=grouped("’"))),
    "byte-order mark": text(encoding="utf-8-sig"),
    "UTF-16": text(encoding="utf-16", separator="\t", end="\r\n"),
    "Windows-1252": text(encoding="cp1252"),
    "a named encoding": laid_out(text(encoding="mac_roman"), encoding="macintosh"),
    "a named encoding and a byte-order mark": laid_out(text(encoding="utf-8-sig"), encoding="UTF8"),
    "UTF-16 without its mark, named": laid_out(text(encoding="utf-16-le"), encoding="utf-16-le"),
    "a text that the site gives a number": laid_out(
        text(with_cell("dose", "< LOD")), numbers={"dose": {"<lod": float(ROWS[5][1])}}
    ),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "no last line end": raw(as_csv(GRID).rstrip()),
    "spaces after commas": raw(as_csv(GRID, quoting=csv.QUOTE_ALL).replace(",", ", ")),
    "Excel's separator line": raw("sep=;\n" + as_csv(GRID, ";")),
    "title rows": text([*TITLES, *GRID]),
    "blank rows": text([HEADER, [], *ROWS[:9], [""] * 8, [" "], *ROWS[9:], [""] * 8, []]),
    "only separators in a row": text([*GRID, [""] * 8]),
    "trailing empty columns": text([[*row, "", ""] for row in GRID]),
    "trailing separator on rows": text([HEADER, *([*row, ""] for row in ROWS)]),
    "trailing separator on the header": text([[*HEADER, ""], *ROWS]),
    "R's write.csv": text([[at or "", *row] for at, row in enumerate(GRID)]),
    "R's write.table": text([HEADER, *([at, *row] for at, row in enumerate(ROWS))], quoting=csv.QUOTE_ALL),
    "rows that start as zlib data does": text([["x^2", *row] for row in GRID]),
    "a stray quote": raw("".join(f"{line},5'3\" tall\n" for line in as_csv(GRID).splitlines())),
    "a line break in a cell": text([[*row, "a\nb"] for row in GRID]),
    "gzip": raw(gzip.compress(as_csv(GRID).encode("utf-16")), "rows.csv.gz"),
    "brackets and spaces in the name": text(name="rows [final] (2) *.csv"),
    "header in capitals, with spaces": text([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "levels as typed": text(grid(city=lambda city: f" {unicodedata.normalize('NFD', city).upper()}\xa0")),
    "1.0 for the level 1": text(grid(grade=lambda grade: f"{grade:.1f}")),
    "TRUE and FALSE": text(grid(smoker=lambda flag: str(bool(flag)).upper())),
    **{f"missing as {code}": text(with_cell("dose", code, 5)) for code in ("NA", "n/a", "?", "#DIV/0!", "-9", "-9.0")},
    "a site's own missing code": laid_out(text(with_cell("dose", "999", 5)), missing=[999]),
    "unused dates and twins": text([[*HEADER, "seen", "seen"], *([*row, "01/02/24", "?"] for row in ROWS)]),
    "a category called Total": text([["hip", *HEADER], *(["Total", *row] for row in ROWS)]),
    "local names": laid_out(
        text(LOCAL),
        columns={"cost": "kosten"},
        levels={"city": {"Oslo": ["O", "X"], "São Paulo": "S", "Zürich": "Z"}, "grade": {1: 2, 2: 3}},
    ),
    "Parquet": parquet,
    "a Parquet folder": parquet_folder,
    "Excel": workbook(rows=typed()),
    "Excel, all as text": workbook(rows=GRID),
    "Excel with titles and notes": workbook(notes=[["About"]], rows=[[], *TITLES, *typed(), [" "]]),
    "Excel with mixed cells": workbook(rows=with_cell("dose", "NA", 5, typed())),
    "Excel with text commas": workbook(rows=with_cell("cost", comma(ROWS[5][0]), 7, typed())),
    "Excel by sheet name": laid_out(workbook(old=typed()[:60], new=typed()), sheet="New"),
    "Excel by sheet number": laid_out(workbook(old=typed()[:60], new=typed()), sheet=2),
    "SPSS": stats_file("sav", 777, missing_ranges={"dose": [777]}),
    "Stata": stats_file("dta", "a", missing_user_values={"dose": ["a"]}),
    "SAS transport": stats_file("xpt"),
}


@cache
def clean_release():
    return transsmap.release(STUDY, clean(), site="A").coefficients


@pytest.mark.parametrize("form", SAME)
def test_a_form_gives_the_clean_release(form, tmp_path):
    table = SAME[form](tmp_path)
    assert_reads_as_clean(table)
    assert transsmap.release(STUDY, table, site="A").coefficients == pytest.approx(clean_release(), rel=1e-8)


WHOLE = grid(cost=round, dose=round)
SUMS = [str(clean()[name].sum()) if name in ("cost", "steps", "age") else "" for name in HEADER]
WRONG = {
    "1,234 alone": (text(with_cell("steps", "1,234", rows=WHOLE)), "row 7: 'steps'.*1.234 or 1234.*decimal"),
    "1.234 among semicolons": (text(with_cell("steps", "1.234", rows=WHOLE), separator=";"), "1.234 or 1234"),
    "1,234 among small numbers": (text(with_cell("age", "1,234")), "row 7: 'age'.*1.234 or 1234"),
    "a limit": (text(with_cell("dose", "<5")), "row 7: 'dose' is \"<5\", a limit"),
    "true among measurements": (text(with_cell("age", "TRUE")), "row 7: 'age' is \"TRUE\", but only a column of 0"),
    "another encoding than the named one": (laid_out(text(encoding="cp1252"), encoding="utf-8"), "--encoding"),
    "text": (text(with_cell("dose", "5 mg")), "row 7: 'dose' is \"5 mg\", which is not a number"),
    "a superscript": (text(with_cell("steps", "10²")), "row 7: 'steps'.*not a number"),
    "infinity": (text(with_cell("steps", "1e999")), "row 7: 'steps'.*not a finite"),
    "out of range": (text(with_cell("dose", "51")), "row 7: 'dose'.*range of 0 to 50"),
    "an undeclared level": (text(with_cell("city", "Olso")), "row 7: 'city'.*Did you mean 'Oslo'"),
    "1 for the level 001": (text(with_cell("ward", "1")), "row 7: 'ward' is \"1\", but the study lists 001"),
    "01 for the level 1": (text(with_cell("grade", "01")), "row 7: 'grade'"),
    "rows counted as a spreadsheet does": (
        text([*TITLES, *([*row, "a\nb"] for row in with_cell("dose", "x")[:4]), [], [*with_cell("dose", "x")[6], ""]]),
        "row 9: 'dose'",
    ),
    "a duplicate header": (text([[*row, row[1].upper()] for row in GRID]), r"duplicate: 'dose'.*'DOSE' \(column 9"),
    "a short row": (text([*GRID[:6], GRID[6][:-1], *GRID[7:]]), "row 7: the row has 7 cells.* header has 8"),
    "a long row": (text([*GRID[:6], [*GRID[6], "5"], *GRID[7:]]), "row 7: the row has 9 cells"),
    "a short row and a long one": (text([*GRID, GRID[6][:-1], [*GRID[6], "5"]]), "(?s)row 122: .*row 123: "),
    "an open quote": (raw(as_csv(GRID) + '1,"2,3\n4\n'), "row 122: a quotation mark .* never closed"),
    "a named totals row": (
        text([*([f"p{at}", *row] for at, row in enumerate(GRID)), ["Total:", "5", *[""] * 7]]),
        'row 122: .* totals row, as it is called "Total:"',
    ),
    "an unnamed totals row": (text([*GRID, SUMS]), "row 122: .* totals row, as 'cost' is the sum"),
    "a totals row on top": (text([HEADER, SUMS, *ROWS]), "row 2: .* totals row"),
    "an empty column": (text(grid(steps=lambda _: "NA")), "the column 'steps' is empty.*'absent'"),
    "a missing column": (text([[name.replace("steps", "step") for name in HEADER], *ROWS]), "mean 'step'"),
    "no header": (text(ROWS), "no column 'cost'"),
    "no rows": (text([HEADER]), "no rows below the header"),
    "an empty file": (raw(""), "is empty"),
    "no file": (lambda folder: folder / "none.csv", "Cannot read .*none.csv"),
    "no such home": (lambda _: "~$rows.xlsx", "Cannot read"),
    "not text": (raw(bytes(range(256)) * 9), "is not text"),
    "cut gzip": (raw(gzip.compress(as_csv(GRID).encode())[:-99]), "Cannot read"),
    "damaged Parquet": (raw(b"PAR1 and no more"), "as Parquet"),
    "damaged Excel": (raw(b"PK\x03\x04 and no more"), "damaged"),
    "damaged SPSS": (raw(b"not SPSS", "rows.sav"), "Cannot read .*rows.sav"),
    "an empty folder": (lambda folder: folder, "no Parquet files"),
    "Excel's row numbers": (workbook(rows=[[], *TITLES, *with_cell("dose", "<5", 7, typed())]), "row 11: 'dose'"),
    "a date in Excel": (
        workbook(rows=with_cell("steps", datetime.date(2024, 1, 2), 7, typed())),
        "row 7: 'steps' is \"2024-01-02",
    ),
    "two likely sheets": (workbook(a=typed(), b=typed()), "several sheets.*'a', 'b'.*--sheet"),
    "no such sheet": (laid_out(workbook(visits=typed()), sheet="visit"), "Did you mean 'visits'"),
    "a study's number where the site has its own": (
        laid_out(text(), levels={"grade": {1: 2, 2: 3}}),
        "'grade' is \"1\"",
    ),
}


@pytest.mark.parametrize("form", WRONG)
def test_a_wrong_form_gets_its_message(form, tmp_path):
    write, message = WRONG[form]
    with pytest.raises(TableError, match=message):
        read(write(tmp_path))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_the_declared_mark_settles_a_number(decimal, value, tmp_path):
    path = write_csv(tmp_path / "rows.csv", with_cell("steps", "1,234", rows=WHOLE))
    assert read(Table(path, decimal=decimal)).values["steps"][5] == value


def test_a_declared_comma_does_not_make_thousands_of_a_file_with_decimal_points(tmp_path):
    with pytest.raises(TableError, match=r"'dose'.* may mean"):
        read(Table(write_csv(tmp_path / "rows.csv", GRID), decimal=","))


def test_one_error_lists_every_problem_and_stays_short(tmp_path):
    rows = with_cell("dose", "<5", 9, grid(clean(5000), city=lambda _: "Bern", steps=lambda n: f"{n} steps"))
    rows[0][-1] = "agee"
    with pytest.raises(TableError) as caught:
        read(write_csv(tmp_path / "rows.csv", [*rows, ["1"]]))
    for part in ("Did you mean 'agee'", "row 9: 'dose'", "Bern", "and 4,995 more", "row 5002: the row has 1"):
        assert part in str(caught.value)
    assert len(str(caught.value).splitlines()) == 6


def test_scores_that_add_up_by_chance_are_no_totals_row(tmp_path):
    scores = [1, -1] * 59 + [2, 2]
    frame = clean().with_columns(cost=pl.Series(scores), steps=pl.Series(scores))
    assert len(read(write_csv(tmp_path / "rows.csv", grid(frame)))) == 120


def test_excel_keeps_every_digit(tmp_path):
    path = write_workbook(tmp_path / "rows.xlsx", rows=with_cell("dose", 1.23456789012e-11, 7, typed()))
    assert read(path).values["dose"][5] == 1.23456789012e-11


def test_a_partitioned_folder_takes_a_column_from_its_names(tmp_path):
    clean().write_parquet(tmp_path / "all", partition_by="grade")
    for part in (tmp_path / "all").rglob("*.parquet"):
        pl.read_parquet(part.read_bytes()).drop("grade").write_parquet(part)
    assert (read(tmp_path / "all").values["grade"] + 1).tolist() == clean()["grade"].sort().to_list()


def test_folders_above_the_root_give_no_values(tmp_path):
    root = tmp_path / "grade=2" / "dose=1" / "export"
    for (ward,), part in clean().with_row_index().partition_by("ward", as_dict=True).items():
        (root / f"ward={ward}").mkdir(parents=True)
        part.drop("ward").write_parquet(root / f"ward={ward}" / "part.parquet")
    expected, rows = clean().sort("ward", maintain_order=True), read(root)
    assert (rows.values["grade"] + 1).tolist() == expected["grade"].to_list()
    assert [("001", "01")[int(at)] for at in rows.values["ward"]] == expected["ward"].to_list()


@pytest.mark.parametrize("symbols", ["≥5", "ÄÖÜ", "€", "±±±§§"])
@pytest.mark.parametrize("rows", [1, 300])
def test_utf8_is_never_taken_for_another_encoding(symbols, rows):
    content = f"{symbols},y\n" + f"{symbols},1\n" * rows
    assert decode(content.encode()) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("sample", range(200, 206))
def test_the_start_of_a_file_decides_its_encoding_wherever_that_ends(encoding, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "SAMPLE_BYTES", sample)
    assert_reads_as_clean(write_csv(tmp_path / "rows.csv", [["é" * 20], *[["éé"]] * 60, *GRID], encoding))


def test_a_file_is_not_read_in_two_encodings(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "SAMPLE_BYTES", 1000)
    with pytest.raises(TableError, match=r"not utf.8 text throughout.*--encoding"):
        read(raw(as_csv(GRID).encode() + as_csv(ROWS).encode("cp1252"))(tmp_path))


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"columns": {"kost": "x"}}, "'kost' is not a column of the study.*Did you mean 'cost'"),
        ({"columns": {"steps": "age"}}, "'steps' and 'age' would both be read from 'age'"),
        ({"levels": {"city": {"O": "Oslo"}}}, "'O' is not a level of the study"),
        ({"levels": {"grade": {"1": "m", "2": "M"}}}, "'M' stands for two levels"),
        ({"numbers": {"dosis": {"<1": 0.5}}}, "'dosis' is not a column of the study"),
        ({"numbers": {"city": {"x": 1}}}, "'city' is a category"),
        ({"encoding": "hex"}, "'hex' is not an encoding"),
        ({"sheets": "a"}, "Did you mean 'sheet'"),
    ],
)
def test_a_wrong_layout_is_refused(layout, message):
    with pytest.raises(ConfigError, match=message):
        read(Table(clean(), **layout))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_and_study_saved_on_windows_map_local_names(encoding, tmp_path):
    study = write_study(tmp_path / "study.toml")
    study.write_bytes(study.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    write_csv(tmp_path / "rows.csv", LOCAL)
    lines = ['study = "study.toml"', 'data = "rows.csv"', 'columns.cost = "Kosten"', "[levels]"]
    lines += ["grade = { 1 = 2, 2 = 3 }", 'city = { Oslo = "O", "São Paulo" = "S", "Zürich" = "Z" }']
    (tmp_path / "site.toml").write_bytes("\r\n".join(lines).encode(encoding))
    settings = load_settings(TableSettings, tmp_path / "site.toml")
    assert settings.load_study() == STUDY
    assert_reads_as_clean(settings.table())


@pytest.mark.parametrize(
    ("table", "extra"),
    [(raw("x", "rows.dta"), "stats-files"), (lambda _: Table("sqlite://", query="select 1"), "sql")],
)
def test_a_missing_extra_names_its_install_command(table, extra, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=rf'pip install "\.\[{extra}\]"'):
        read(table(tmp_path))
