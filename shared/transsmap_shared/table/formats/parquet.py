"""A Parquet file, or a folder of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from transsmap_shared.errors import TableError
from transsmap_shared.table.formats.frames import in_pieces
from transsmap_shared.table.sheet import CHUNK_ROWS, Sheet

SUFFIXES = (".parquet", ".pq", ".parq")
READ_ROWS = 8 * CHUNK_ROWS  # a row group is decoded whole, and writers make them of up to this size
READ_CELLS = 16 * READ_ROWS

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files under a folder, in the order in which they are read."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )
    if not files:
        raise TableError(f"{folder} is a folder with no Parquet files in it. Give the table's own file.")
    return files


def open_parquet(path: Path, only: Sequence[Path] = ()) -> Sheet:
    files = only or (parquet_files(path) if path.is_dir() else [path])

    def scan(file: Path) -> pl.LazyFrame:
        stored = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
        named = _partition(file.relative_to(path).parent) if file != path else {}
        lacking = [name for name in named if name not in stored.collect_schema()]
        return stored.with_columns(pl.lit(named[name], pl.String).alias(name) for name in lacking)

    with _reading(files[0]):
        names = scan(files[0]).collect_schema().names()

    def pieces(places: Sequence[int]) -> Iterator[list[pl.Series]]:
        step = min(READ_ROWS, READ_CELLS // len(places))
        for file in files:
            with _reading(file):
                whole = scan(file)
                own = {name: place for place, name in enumerate(whole.collect_schema())}
                if lacking := {names[place] for place in places} - own.keys():
                    raise TableError(f"{file} lacks the column {min(lacking)!r}, which {files[0].name} has.")
                picked = whole.select(pl.nth(own[names[place]]).alias(str(place)) for place in places)
                for start in range(0, whole.select(pl.len()).collect().item(), step):
                    yield picked.slice(start, step).collect().get_columns()

    return in_pieces(names, pieces)


def _partition(below_root: Path) -> dict[str, str | None]:
    """The values that folder names such as site=MN give to columns."""
    pairs = (unquote(name).split("=", 1) for name in below_root.parts if "=" in name)
    return {column: None if value == _NO_VALUE else value for column, value in pairs}


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as cause:
        reason = str(cause).partition("\n")[0]
        raise TableError(f"Cannot read {file} as Parquet ({reason}). Export it again.") from None
