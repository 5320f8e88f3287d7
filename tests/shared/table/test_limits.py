"""A file past a stated limit is refused before it is taken into memory."""

import gzip
import tracemalloc
import zipfile

import pytest
import xlsxwriter

from support.tables import as_csv, grid, read, typed, write_workbook
from transsmap_shared.errors import TableError
from transsmap_shared.table.formats import workbook_limits
from transsmap_shared.table.sheet import MAX_CELL_CHARACTERS, MAX_COLUMNS

CLEAN = as_csv(grid())
LONG = "x" * (MAX_CELL_CHARACTERS + 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "a," * MAX_COLUMNS + CLEAN, "limit of 16,384 columns"),
        (lambda: "Title\n" + "a," * 3_000_000 + CLEAN, "limit of 16,384 columns"),
        (lambda: CLEAN + f"1,2,3,{LONG},1,01,1,30\n", "row 122: a cell is longer than the limit of 131,072"),
        (lambda: LONG + "," + CLEAN, "row 1: a cell is longer"),
        (lambda: CLEAN + '1,"2\n' + CLEAN * 40, "row 122: a cell is longer.*quotation mark"),
    ],
)
def test_a_text_file_past_a_limit_is_refused(content, message, tmp_path):
    (tmp_path / "rows.csv").write_text(content(), encoding="utf-8")
    with pytest.raises(TableError, match=message):
        read(tmp_path / "rows.csv")


def test_an_endless_line_is_not_unpacked(tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"x" * (1 << 24)) * 256)  # 4 GB
    tracemalloc.start()
    try:
        with pytest.raises(TableError, match="a line longer than the limit"):
            read(tmp_path / "rows.gz")
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("claimed", "message"), [(300 << 20, "limit of 256 MB"), (10, "damaged")])
def test_a_workbook_is_measured_and_not_believed(claimed, message, tmp_path):
    path = write_workbook(tmp_path / "rows.xlsx", rows=typed())
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", " " * 100_000)
        archive.getinfo("xl/worksheets/sheet2.xml").file_size = claimed
    with pytest.raises(TableError, match=message):
        read(path)


def test_a_far_cell_is_refused_but_far_formatting_is_not(tmp_path):
    def write(far):
        with xlsxwriter.Workbook(tmp_path / "rows.xlsx") as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(typed()):
                sheet.write_row(at, 0, row)
            sheet.write("XFD5000", far, book.add_format({"bold": True}))
        return tmp_path / "rows.xlsx"

    assert len(read(write(None))) == 120
    with pytest.raises(TableError, match="5,000 rows by 16,384 columns"):
        read(write(1))


def test_shared_text_counts_once_for_each_cell_that_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook_limits, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(TableError, match="unpacks to more"):
        read(write_workbook(tmp_path / "rows.xlsx", rows=[[*row, "x" * 30_000] for row in typed()]))


def test_cells_without_addresses_are_counted_too(tmp_path):
    path = write_workbook(tmp_path / "rows.xlsx", rows=typed())
    cell = "<c><v>1</v></c>"
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", f'<row>{cell * 900}</row><row r="900000">{cell}</row>')
    with pytest.raises(TableError, match="900,000 rows by 900 columns"):
        read(path)


def rewritten(folder, old, new):
    path = write_workbook(folder / "rows.xlsx", rows=typed())
    with zipfile.ZipFile(path) as before, zipfile.ZipFile(folder / "odd.xlsx", "w") as after:
        assert any(old in before.read(name) for name in before.namelist())
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return folder / "odd.xlsx"


@pytest.mark.parametrize(("old", "new"), [(b'"UTF-8"', b'"UTF-9"'), (b'ref="A1:H121"', b'ref="A1:XFD1048576"')])
def test_what_a_workbook_wrongly_says_of_itself_does_not_count(old, new, tmp_path):
    assert len(read(rewritten(tmp_path, old, new))) == 120


def test_a_workbook_that_claims_more_texts_than_it_can_hold_is_refused(tmp_path):
    with pytest.raises(TableError, match="damaged"):
        workbook_limits.check_workbook(rewritten(tmp_path, b' uniqueCount="', b' uniqueCount="9999999999'))
