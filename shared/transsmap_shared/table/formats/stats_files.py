"""SAS, SPSS and Stata files, with their value labels. Their own missing codes are read as missing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from transsmap_shared.errors import TableError, require_extra
from transsmap_shared.table.formats.frames import in_pieces
from transsmap_shared.table.sheet import CHUNK_ROWS, Sheet, narrowed
from transsmap_shared.text import NAME_THE_ENCODING

READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
}


def open_stats_file(path: Path, encoding: str | None) -> Sheet:
    require_extra("stats-files", "pyreadstat", f"Reading {path.name}")
    reader = READERS[path.suffix.lower()]
    _, meta = _read(reader, path, encoding, metadataonly=True)
    names: list[str] = meta.column_names
    labels = meta.variable_value_labels or _catalogue_labels(path, encoding, meta.variable_to_label)

    def pieces(places: Sequence[int]) -> Iterator[list[pl.Series]]:
        used = [names[place] for place in places]
        for start in count(step=CHUNK_ROWS):
            frame, _ = _read(reader, path, encoding, usecols=used, row_offset=start, row_limit=CHUNK_ROWS)
            if frame.height:
                yield [narrowed(c.fill_nan(None)) if c.dtype.is_float() else c for c in map(frame.get_column, used)]
            if frame.height < CHUNK_ROWS:
                return

    return replace(
        in_pieces(names, pieces),
        value_labels={names.index(name): labels[name] for name in labels},
        column_labels={place: label for place, label in enumerate(meta.column_labels) if label},
    )


def _catalogue_labels(path: Path, encoding: str | None, formats: dict[str, str]) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a catalogue beside the table."""
    for catalogue in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if formats and catalogue.is_file():
            labels = _read("read_sas7bcat", catalogue, encoding)[1].value_labels
            return {name: labels[used] for name, used in formats.items() if used in labels}
    return {}


def _read(reader: str, path: Path, encoding: str | None, **options: Any) -> Any:
    import pyreadstat

    if encoding and reader != "read_por":  # which takes none
        options["encoding"] = encoding.removesuffix("-sig")
    read = partial(getattr(pyreadstat, reader), path, output_format="polars", **options)
    try:
        try:
            return read()
        except (OverflowError, pl.exceptions.InvalidOperationError):  # a number too large for any calendar
            return read(disable_datetime_conversion=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, pl.exceptions.PolarsError) as cause:
        if isinstance(cause, UnicodeError) or re.search("encoding|character set", str(cause)):
            raise TableError(f"{path} has text that is not in the expected encoding. {NAME_THE_ENCODING}") from None
        raise TableError(f"Cannot read {path}: {cause}. Export it again, or as CSV.") from None
