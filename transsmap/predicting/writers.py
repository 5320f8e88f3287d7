"""Predicted rows as CSV, Parquet or Excel."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl
from polars.io.plugins import register_io_source

from transsmap.predicting.predictions import Predicted
from transsmap_shared.errors import ConfigError, StorageError
from transsmap_shared.files import scratch_folder
from transsmap_shared.progress import progress
from transsmap_shared.table.numbers import WRITTEN_WITH

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767

_FORMULA = r"^(\s*[=+@-])"
_NUMBER = "|".join(WRITTEN_WITH.values())
_PLAIN_NUMBER = re.compile(r"0|-?(?:0\.[0-9]*[1-9]|[1-9][0-9]*(?:\.[0-9]*[1-9])?)")
_EXCEL_DIGITS = 15
_SHOWN_AS: dict[type, str] = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", str: "General"}

Writer = Callable[[Predicted, IO[bytes]], None]


def writer_for(path: Path) -> Writer:
    writers = {".csv": write_csv, ".txt": write_csv, "": write_csv, ".parquet": write_parquet, ".xlsx": write_excel}
    if path.suffix.lower() not in writers:
        raise ConfigError(f"Cannot write {path}: the name must end in .csv, .parquet or .xlsx.")
    return writers[path.suffix.lower()]


def kept_as_text(cell: str) -> str:
    """A CSV cell that no spreadsheet runs as a formula. A number, under either decimal mark, is unchanged."""
    return f"'{cell}" if re.match(_FORMULA, cell) and not re.match(_NUMBER, cell.strip()) else cell


def write_csv(predicted: Predicted, file: IO[bytes]) -> None:
    header = io.StringIO()
    csv.writer(header).writerow(map(kept_as_text, predicted.names))
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    for frame in _frames(predicted):
        columns = [_column_as_text(_flat(column)) for column in frame]
        file.write(pl.DataFrame(columns).write_csv(include_header=False).encode())


def _column_as_text(column: pl.Series) -> pl.Series:
    """`kept_as_text`, for a whole column at once."""
    if column.dtype != pl.String or not len(at := column.str.contains(_FORMULA).arg_true()):
        return column
    at = at.filter(~column[at].str.strip_chars().str.contains(_NUMBER))
    return column.clone().scatter(at, "'" + column[at])


def write_parquet(predicted: Predicted, file: IO[bytes]) -> None:
    names: dict[str, None] = {}
    for place, name in enumerate(predicted.names):
        while not name or name in names:  # Parquet wants every name once
            name += f"_{place + 1}"
        names[name] = None
    frames = (frame.rename(dict(zip(frame.columns, names, strict=True))) for frame in _frames(predicted))
    schema = pl.Schema(zip(names, predicted.schema.dtypes(), strict=True))
    try:
        register_io_source(lambda *_: frames, schema=schema).sink_parquet(file)
    except pl.exceptions.PolarsError as cause:
        raise StorageError(f"Cannot write the Parquet file: {cause}. Check the free space.") from None


def write_excel(predicted: Predicted, file: IO[bytes]) -> None:
    import xlsxwriter

    if predicted.rows >= EXCEL_ROWS or len(predicted.names) > EXCEL_COLUMNS:
        raise StorageError("The table is larger than an Excel sheet. Write a .csv or .parquet file.")
    with scratch_folder() as folder:  # xlsxwriter keeps the rows in named files until it packs them
        options = {"constant_memory": True, "remove_timezone": True, "use_zip64": True, "tmpdir": folder}
        book = xlsxwriter.Workbook(file, options)
        sheet = book.add_worksheet("predictions")
        sheet.freeze_panes(1, 0)
        styles = {kind: book.add_format({"num_format": form}) for kind, form in _SHOWN_AS.items()}
        rows = (cells for frame in _frames(predicted) for cells in pl.DataFrame(list(map(_flat, frame))).iter_rows())
        try:
            for row, cells in enumerate(chain([predicted.names], rows)):
                retype = row > 0 and predicted.separator == ","  # only then is 1.234 sure to be a decimal
                for column, cell in enumerate(cells):
                    _write_cell(sheet, styles, (row, column), cell, retype=retype)
            book.close()
        except xlsxwriter.exceptions.FileCreateError as cause:
            raise StorageError(f"Cannot write the workbook: {cause}. Check the free space.") from None
        finally:
            sheet.row_data_fh.close()


def _write_cell(sheet: Any, styles: dict[type, Any], at: tuple[int, int], cell: object, *, retype: bool) -> None:
    """Each cell is written by its type, so that no text becomes a formula or a link.

    With `retype`, text that Excel would show unchanged as a number becomes one; 001 stays text.
    """
    if isinstance(cell, bool):
        sheet.write_boolean(*at, cell)
    elif isinstance(cell, date) and cell.year >= 1900:
        sheet.write_datetime(*at, cell, styles[type(cell)])
    elif isinstance(cell, float) and math.isfinite(cell):
        sheet.write_number(*at, cell)
    elif len(text := str(cell)) > EXCEL_CHARACTERS:
        raise StorageError(
            f"Row {at[0] + 1} has a cell of more than Excel's {EXCEL_CHARACTERS:,} characters. "
            "Write a .csv or .parquet file."
        )
    elif (retype or isinstance(cell, int | Decimal)) and len(text) <= _EXCEL_DIGITS and _PLAIN_NUMBER.fullmatch(text):
        sheet.write_number(*at, float(text))
    elif text.startswith("<r>"):  # xlsxwriter would pass this on as markup
        sheet.write_rich_string(*at, text[:1], styles[str], text[1:])
    elif cell is not None:
        sheet.write_string(*at, text)


def _frames(predicted: Predicted) -> Iterator[pl.DataFrame]:
    done = 0
    for frame in predicted.frames():
        yield frame
        done += frame.height
        progress(f"Wrote {done:,} of {predicted.rows:,} rows")


def _flat(column: pl.Series) -> pl.Series:
    """A column of a type that only Parquet has, as text."""
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    return column
