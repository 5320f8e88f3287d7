"""A study's results as files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from transsmap.predicting.writers import kept_as_text
from transsmap_shared.errors import ConfigError
from transsmap_shared.files import PathLike, write_atomically


def check_places(paths: Sequence[Path]) -> None:
    """Fail before a long run, not after it."""
    for at, path in enumerate(paths):
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ConfigError(f"Cannot write {path}. Give a file's name, in a folder that exists.")
        if path.resolve() in map(Path.resolve, paths[:at]):
            raise ConfigError(f"{path} is given twice. Give each output its own name.")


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
