"""What every format opens as: a header, and the cells as they are stored, a chunk at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.errors import TableError
from transsmap_shared.text import fold

CHUNK_ROWS = 131_072
MAX_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 131_072
MAX_TITLE_ROWS = 100
SHORT_SERIES = 2048  # up to here, Python is quicker than starting a polars query


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values and, for each row, an index into them."""

    distinct: list[Any]
    codes: NDArray[np.integer[Any]]


Cells = pl.Series | NDArray[Any] | list[Any] | Coded


@dataclass(frozen=True)
class Chunk:
    cells: Mapping[int, Cells]  # by the column's place in the header
    lines: Ints
    ragged: Mapping[int, str] = field(default_factory=dict)  # a row's position -> what is wrong with it

    def take(self, keep: Flags) -> "Chunk":
        at, position = np.flatnonzero(keep), np.cumsum(keep) - 1
        ragged = {int(position[each]): why for each, why in self.ragged.items() if keep[each]}
        return Chunk({place: taken(cells, at) for place, cells in self.cells.items()}, self.lines[at], ragged)


@dataclass(frozen=True)
class Sheet:
    header: tuple[str, ...]
    chunks: Callable[[Sequence[int]], Iterator[Chunk]]  # of the columns at these places; starts afresh
    separator: str | None = None  # of a text file
    hand_made: bool = False  # a text file or a workbook, which may hold a totals row
    value_labels: Mapping[int, Mapping[Any, str]] = field(default_factory=dict)
    column_labels: Mapping[int, str] = field(default_factory=dict)  # what the file says that a column is
    unreadable: Mapping[int, str] = field(default_factory=dict)  # a column's place -> why, and what to do


def narrowed(numbers: pl.Series) -> pl.Series:
    """As integers if all are whole. Some formats have floats only, and 17 must not come back as 17.0."""
    whole = numbers.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(numbers).all() else numbers


def header_score(row: Sequence[str | None], wanted: Collection[str]) -> tuple[int, int]:
    """Higher for a likelier header: by how many of the folded names `wanted` it has, then by its width."""
    names = [fold(cell) for cell in row[: MAX_COLUMNS + 1] if cell]
    matches = len(set(names).intersection(wanted))
    # With no name to go by, a full row of data must not beat a header that has an unnamed column.
    return matches, len(names) if matches else min(len(names), 3)


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TableError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns. Export fewer of them.")


def holds_numbers(cells: Cells) -> bool:
    """Whether the column is stored as numbers."""
    if isinstance(cells, np.ndarray):
        return cells.dtype.kind in "fiu"
    return isinstance(cells, pl.Series) and cells.dtype.is_numeric()


def as_floats(cells: Cells) -> Floats:
    """Of a column that `holds_numbers`. NumPy has no type for polars' decimals or its widest integers."""
    return np.asarray(cells.cast(pl.Float64) if isinstance(cells, pl.Series) else cells, float)


def taken(cells: Cells, at: Ints) -> Cells:
    if isinstance(cells, Coded):
        used, codes = np.unique(cells.codes[at], return_inverse=True)
        return Coded([cells.distinct[each] for each in used], codes)
    return [cells[each] for each in at] if isinstance(cells, list) else cells[at]


def coded(cells: Cells) -> Coded:
    """Group equal cells, so that each spelling is interpreted once."""
    if isinstance(cells, Coded):
        return cells
    if isinstance(cells, list):
        if len(kinds := set(map(type, cells)) - {NoneType}) > 1 or not kinds <= {str, int, bool}:
            return Coded(cells, np.arange(len(cells)))  # 1 equals True, and not every cell can be hashed
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        return Coded(list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells)))
    if isinstance(cells, np.ndarray):
        distinct = np.unique(cells)
        return Coded(distinct.tolist(), np.searchsorted(distinct, cells))
    if len(cells) <= SHORT_SERIES or cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Null):
        return coded(cells.to_list())
    if isinstance(cells.dtype, pl.Categorical | pl.Enum):
        cells = cells.cast(pl.String)
    found = cells.unique().drop_nulls()
    if cells.dtype == pl.String:
        codes = cells.cast(pl.Enum(found)).to_physical().cast(pl.Int64)
    else:
        codes = cells.replace_strict(found, np.arange(len(found)), default=None, return_dtype=pl.Int64)
    return Coded([*found.to_list(), None], codes.fill_null(len(found)).to_numpy())
