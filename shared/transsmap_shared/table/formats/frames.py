"""Tables in memory. pandas is never imported: its frames are used through their own methods."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from transsmap_shared.errors import TableError
from transsmap_shared.table.sheet import CHUNK_ROWS, Cells, Chunk, Coded, Sheet, legible, numbered


def open_frame(frame: Any) -> Sheet:
    if isinstance(frame, Mapping):
        return _open_mapping(frame)
    if isinstance(frame, pl.LazyFrame):
        return _open_lazy(frame)
    if isinstance(frame, pl.DataFrame):
        return _sliced(frame.columns, frame.height, frame.to_series)
    if is_dask(frame):
        return _open_dask(frame)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _open_pandas(frame)
    raise TableError(f"A {type(frame).__name__} is not a table. Give a path, a pandas or polars frame, or a dict.")


def is_dask(frame: object) -> bool:
    return hasattr(type(frame), "to_delayed") and hasattr(type(frame), "columns")


def _open_dask(frame: Any) -> Sheet:
    """One partition at a time, for work that needs every row here. A fit leaves them on the cluster."""

    def chunks(places: Sequence[int]) -> Iterator[Chunk]:
        done = 0
        for partition in frame.to_delayed():
            for chunk in _open_pandas(partition.compute()).chunks(places):
                yield Chunk(chunk.cells, numbered(done, len(chunk.lines)))
                done += len(chunk.lines)

    return Sheet(tuple(map(str, frame.columns)), chunks)


def _open_pandas(frame: Any) -> Sheet:
    names = frame.columns.tolist()
    # A named index, as set_index("patient") leaves, counts as a column.
    indexes = [name for name in frame.index.names if name is not None and name not in names]
    by_name = frame.columns.is_unique

    def column(place: int) -> Any:
        if place >= len(names):
            return frame.index.get_level_values(indexes[place - len(names)]).to_series()
        # Making a Series takes longer than reading a small column, so ask for the bare array where pandas has one.
        bare = frame._get_column_array(place) if hasattr(type(frame), "_get_column_array") else None
        if hasattr(bare, "factorize") or (type(bare) is np.ndarray and bare.dtype.kind in "fiub"):
            return bare
        return frame[names[place]] if by_name else frame.iloc[:, place]

    return _sliced([*names, *indexes], len(frame), column)


def _open_mapping(columns: Mapping[Any, Any]) -> Sheet:
    values = list(columns.values())
    try:
        heights = {-1 if isinstance(column, str | bytes | dict | set) else len(column) for column in values}
    except TypeError:
        heights = {-1}
    if len(heights) > 1 or -1 in heights:
        raise TableError("Each column of a table must be a list or an array, and all of the same length.")
    return _sliced(list(columns), max(heights, default=0), values.__getitem__)


def _open_lazy(frame: pl.LazyFrame) -> Sheet:
    names = frame.collect_schema().names()

    def chunks(places: Sequence[int]) -> Iterator[Chunk]:
        return open_frame(frame.collect()).chunks(places)

    return Sheet(tuple(names), chunks)


def _sliced(names: Sequence[Any], height: int, column_at: Callable[[int], Any]) -> Sheet:
    def chunks(places: Sequence[int]) -> Iterator[Chunk]:
        columns = {place: column_at(place) for place in places}
        for start in range(0, height, CHUNK_ROWS):
            if height > CHUNK_ROWS:
                rows = slice(start, start + CHUNK_ROWS)
                parts = {place: getattr(column, "iloc", column)[rows] for place, column in columns.items()}
            else:
                parts = columns
            cells = {place: _cells(part) for place, part in parts.items()}
            yield Chunk(cells, numbered(start, min(CHUNK_ROWS, height - start)))

    return Sheet(tuple(map(str, names)), chunks)


def _cells(column: Any) -> Cells:
    if isinstance(column, list):
        return column
    if isinstance(column, pl.Series):
        return legible(column.alias(""))  # polars takes a name such as ^a$ for a pattern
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
