"""A table whose chunks stay on a Dask cluster. Dask schedules each pass, and reads a lost part again."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from operator import itemgetter
from pathlib import Path
from typing import Any

from transsmap_shared.data.chunks import Chunks, Jobs
from transsmap_shared.errors import ConfigError, TableError, TranssmapError, require_extra
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, Table, as_table, read_rows
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.table.formats.frames import is_dask
from transsmap_shared.table.formats.parquet import open_parquet, parquet_files
from transsmap_shared.table.rows import Rows
from transsmap_shared.table.sheet import Sheet

CONNECT_SECONDS = 10


@dataclass
class _Counts:
    """A worker's word on its part. A failure is a value, since Dask would log an exception and the cell it quotes."""

    left_out: LeftOut
    read: int = 0
    usable: int = 0
    failure: TranssmapError | None = None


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

    client, read = _client(table.scheduler), partial(_read, study, table.layout, labels)
    parts = [dask.delayed(read, pure=False)(piece) for piece in _pieces(table)]
    parts, run = client.persist(parts) if client else parts, partial(_on_cluster, client)
    if table.scheduler:
        weakref.finalize(run, client.close)
    counts: list[_Counts] = run([itemgetter(0)] * len(parts), parts)
    left_out = LeftOut(study)
    for number, each in enumerate(counts, 1):
        if failure := each.failure:
            raise type(failure)(f"In part {number} of {len(parts)}, with rows counted from its start: {failure}")
        left_out.merge(each.left_out)
    if problems := [f"{table.name}: {problem}" for problem in left_out.found()]:
        raise TableError("\n".join(problems))
    sizes, starts = [each.usable for each in counts], list(accumulate((each.read for each in counts), initial=0))
    views = [partial(_rows_from, start) for start in compress(starts, sizes)]
    return Chunks(list(compress(parts, sizes)), list(filter(None, sizes)), views, run), starts[-1]


def _on_cluster(client: Any, jobs: Jobs[Any], parts: Sequence[Any]) -> list[Any]:
    """Without a `client`, Dask's own threads do the work."""
    import dask

    tasks = [dask.delayed(job, pure=False, traverse=False)(part) for job, part in zip(jobs, parts, strict=True)]
    return list(dask.compute(*tasks, scheduler=client))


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


def _read(study: Study, layout: Layout, labels: Sequence[str], piece: Any) -> tuple[_Counts, Rows | None]:
    counts, kept = _Counts(LeftOut(study)), []
    try:
        for run in read_rows(as_table(piece, layout), study, labels=labels, part=True):
            kept.append(run.usable(study))
            counts.left_out.add(run)
            counts.read += len(run)
    except TranssmapError as failure:
        return replace(counts, failure=failure), None
    return replace(counts, usable=sum(map(len, kept))), Rows.join(kept) if kept else None


def _rows_from(start: int, part: tuple[_Counts, Rows]) -> Rows:
    return replace(part[1], lines=part[1].lines + start)
