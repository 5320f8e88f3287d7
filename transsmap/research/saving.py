"""A study's results as files."""

import csv
import io
from collections.abc import Iterable, Sequence

import polars as pl

from transsmap.predicting.writers import kept_as_text
from transsmap_shared.files import PathLike, write_atomically


def save_rows(rows: Iterable[Sequence[object]], path: PathLike) -> None:
    """As CSV that only its owner can read, with text that a spreadsheet would run as a formula marked as text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    write_atomically(path, text.getvalue().encode())


def save_frame(frame: pl.DataFrame, path: PathLike) -> None:
    save_rows([frame.columns, *frame.iter_rows()], path)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return kept_as_text(value)
    return f"{value:.8g}" if isinstance(value, float) else value
