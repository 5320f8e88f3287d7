"""A table whose chunks stay on a Dask cluster. Dask schedules each pass, and reads a lost part again."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.gaps import usable
from transsmap_shared.errors import ConfigError, TableError, TranssmapError, require_extra
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, Table, as_table, read_rows
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.table.formats.frames import is_dask
from transsmap_shared.table.formats.parquet import open_parquet, parquet_files
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import Sheet

CONNECT_SECONDS = 10

R = TypeVar("R")


def is_distributed(table: Table) -> bool:
    return table.scheduler is not None or is_dask(table.source)


@dataclass(frozen=True)
class _Part:
    """What a worker read. A failure is a value, since Dask would log an exception and the cell it quotes."""

    rows: Rows | None = None
    read: int = 0
    failure: TranssmapError | None = None
    left_out: LeftOut | None = None


@dataclass(frozen=True)
class _ClusterStore:
    parts: Sequence[Any]
    client: Any
    """None where Dask's own threads do the work."""
    remote = True

    def apply(self, jobs: Sequence[Callable[[Any], R]]) -> list[R]:
        import dask

        tasks = [dask.delayed(_Job(job), pure=False)(part) for job, part in zip(jobs, self.parts, strict=True)]
        return list(dask.compute(*tasks, scheduler=self.client))


class _Job:
    """Hides a job's arrays from Dask, which would look through them for collections."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __call__(self, part: Any) -> Any:
        return self._work(part)


class _FileInFolder(Table):
    def __init__(self, folder: Path, file: Path, layout: Layout) -> None:
        super().__init__(file)
        self.layout, self._open = layout, partial(open_parquet, folder, [file])

    def open(self, columns: Iterable[str]) -> Sheet:
        return self._open()


def distribute(study: Study, table: Table, labels: Sequence[str]) -> tuple[Chunks[Rows], int]:
    """The usable rows, read where they are, and how many rows were read."""
    require_extra("dask", "distributed", "A table on a cluster")
    import dask

    client = _client(table.scheduler)
    read = dask.delayed(_Job(partial(_read, study, table.layout, tuple(labels))), pure=False)
    parts = [read(piece) for piece in _pieces(table)]
    if client:
        parts = client.persist(parts)
    counts = _ClusterStore(parts, client).apply([_count] * len(parts))
    left_out = LeftOut(study)
    for number, (_, part) in enumerate(counts, 1):
        if failure := part.failure:
            raise type(failure)(f"In part {number} of {len(parts)}, with rows counted from its start: {failure}")
        left_out.merge(part.left_out or LeftOut(study))
    if problems := [f"{table.name}: {problem}" for problem in left_out.found()]:
        raise TableError("\n".join(problems))
    starts = list(accumulate((part.read for _, part in counts), initial=0))
    used = [index for index, (size, _) in enumerate(counts) if size]
    store = _ClusterStore([parts[index] for index in used], client)
    if table.scheduler:
        weakref.finalize(store, client.close)
    views = tuple(partial(_rows_from, starts[index]) for index in used)
    return Chunks(store, tuple(counts[index][0] for index in used), views), starts[-1]


def _client(address: str | None) -> Any:
    from distributed import Client

    if address is None:
        try:
            return Client.current()
        except ValueError:
            return None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ConfigError(f"No Dask scheduler answers at {address}. Check 'scheduler', and that it runs.") from None


def _pieces(table: Table) -> list[Any]:
    source: Any = table.source
    if is_dask(source):
        return list(source.to_delayed())
    if not (isinstance(source, Path) and source.is_dir()):
        raise TableError(f"With 'scheduler', the rows are a folder of Parquet files, and {table.name} is not one.")
    folder = source.absolute()
    return [_FileInFolder(folder, file, table.layout) for file in parquet_files(folder)]


def _read(study: Study, layout: Layout, labels: Sequence[str], piece: Any) -> _Part:
    try:
        runs = list(read_rows(as_table(piece, layout), study, labels=labels, part=True))
    except TranssmapError as failure:
        return _Part(failure=failure)
    if not runs:
        return _Part()
    left_out = LeftOut(study)
    for run in runs:
        left_out.add(run)
    return _Part(Rows.join([usable(study, run) for run in runs]), sum(map(len, runs)), left_out=left_out)


def _count(part: _Part) -> tuple[int, _Part]:
    return len(part.rows or ()), replace(part, rows=None)


def _rows_from(start: int, part: _Part) -> Rows:
    assert part.rows is not None
    return replace(part.rows, lines=part.rows.lines + start)
