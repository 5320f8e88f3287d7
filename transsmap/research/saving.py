"""A study's results as files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from transsmap.predicting.writers import kept_as_text
from transsmap_shared.files import PathLike, write_atomically


def save_rows(rows: Iterable[Sequence[object]], path: PathLike, notice: str = "") -> None:
    """As CSV that only its owner can read, with text that a spreadsheet would run as a formula marked as text.

    A `notice` goes in a file of its own, since a line above the header would break the CSV's readers.
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    write_atomically(path, text.getvalue().encode())
    if notice:
        write_atomically(notice_beside(path), f"{notice}\n".encode())


def notice_beside(path: PathLike) -> Path:
    return Path(f"{Path(path)}.CONFIDENTIAL.txt")


def _cell(value: object) -> object:
    if isinstance(value, str):
        return kept_as_text(value)
    return f"{value:.8g}" if isinstance(value, float) else value
