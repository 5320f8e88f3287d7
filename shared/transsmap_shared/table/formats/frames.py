"""Tables in memory, whole or a piece at a time. pandas is never imported: its frames are used by their methods."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from transsmap_shared.errors import TableError
from transsmap_shared.table.sheet import CHUNK_ROWS, Cells, Chunk, Coded, Sheet

_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_CALENDAR_DAYS = (-719_162, 2_932_896)  # from 1970


def open_frame(frame: Any) -> Sheet:
    if isinstance(frame, pl.LazyFrame):
        return in_pieces(frame.collect_schema(), lambda at: [_columns(frame.collect(), at)])
    if is_dask(frame):  # for work that needs every row here. A fit leaves them on the cluster.
        return in_pieces(frame.columns, lambda at: (_columns(each.compute(), at) for each in frame.to_delayed()))
    return in_pieces(_names(frame), lambda at: [_columns(frame, at)])


def is_dask(frame: object) -> bool:
    return hasattr(type(frame), "to_delayed") and hasattr(type(frame), "columns")


def in_pieces(names: Iterable[Any], pieces: Callable[[Sequence[int]], Iterable[Sequence[Any]]]) -> Sheet:
    """`pieces` gives runs of rows, each as its columns at some places. The header counts as row 1."""

    def chunks(places: Sequence[int]) -> Iterator[Chunk]:
        row = 2
        for columns in pieces(places):
            height = len(columns[0])
            for start in range(0, height, CHUNK_ROWS):
                end = min(start + CHUNK_ROWS, height)
                parts = columns if end - start == height else [getattr(c, "iloc", c)[start:end] for c in columns]
                yield Chunk(dict(zip(places, map(_cells, parts), strict=True)), np.arange(row + start, row + end))
            row += height

    return Sheet(tuple(map(str, names)), chunks)


def _names(frame: Any) -> list[Any]:
    if isinstance(frame, pl.DataFrame):
        return frame.columns
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):  # a named index, as set_index("patient") leaves, counts
        names = frame.columns.tolist()
        return [*names, *(name for name in frame.index.names if name is not None and name not in names)]
    if not isinstance(frame, Mapping):
        raise TableError(f"A {type(frame).__name__} is not a table. Give a path, a pandas or polars frame, or a dict.")
    try:
        heights = {-1 if isinstance(column, str | bytes | dict | set) else len(column) for column in frame.values()}
    except TypeError:
        heights = {-1}
    if len(heights) > 1 or -1 in heights:
        raise TableError("Each column of a table must be a list or an array, and all of the same length.")
    return list(frame)


def _columns(frame: Any, places: Sequence[int]) -> list[Any]:
    if isinstance(frame, Mapping | pl.DataFrame):
        columns = list(frame.values()) if isinstance(frame, Mapping) else frame.get_columns()
        return [columns[place] for place in places]
    return [_pandas_column(frame, place) for place in places]


def _pandas_column(frame: Any, place: int) -> Any:
    if place >= len(frame.columns):
        return frame.index.get_level_values(_names(frame)[place]).to_series()
    # Making a Series takes longer than reading a small column, so ask for the bare array where pandas has one.
    bare = frame._get_column_array(place) if hasattr(type(frame), "_get_column_array") else None
    plain = hasattr(bare, "factorize") or (type(bare) is np.ndarray and bare.dtype.kind in "fiub")
    return bare if plain else frame.iloc[:, place]


def _cells(column: Any) -> Cells:
    if isinstance(column, pl.Series):
        return _legible(column.alias(""))  # polars takes a name such as ^a$ for a pattern
    if hasattr(column, "factorize"):
        return _pandas_cells(column)
    if not isinstance(column, np.ndarray):
        return list(column)
    if column.dtype.kind in "mM":  # as a list, these would be counts of nanoseconds
        return column.astype(str) if column.dtype.kind == "M" else list(column.astype("m8[us]").tolist())
    plain = column.ndim == 1 and column.dtype.kind in "fiubU" and not np.ma.isMaskedArray(column)
    return column if plain else list(column.tolist())


def _pandas_cells(column: Any) -> Cells:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return np.asarray(column)
    if column.dtype.kind == "f":
        return np.asarray(column.to_numpy(dtype=float, na_value=np.nan))
    try:
        codes, distinct = column.factorize()
    except (TypeError, NotImplementedError):  # cells that cannot be hashed, such as lists
        return list(column.to_numpy(dtype=object, na_value=None))
    return Coded([*distinct.tolist(), None], np.where(codes < 0, len(distinct), codes))


def _legible(column: pl.Series) -> pl.Series:
    """As text, if it has a date outside the years 1 to 9999. Such a date becomes the number that stores it."""
    if not isinstance(column.dtype, pl.Date | pl.Datetime):
        return column
    stored = column.to_physical()
    days = stored // (1 if isinstance(column.dtype, pl.Date) else _A_DAY[column.dtype.time_unit])
    impossible = ~days.is_between(*_CALENDAR_DAYS).fill_null(True)
    if not impossible.any():
        return column
    possible = stored.set(impossible, None).cast(column.dtype)
    return stored.cast(pl.String).zip_with(impossible, possible.cast(pl.String))
