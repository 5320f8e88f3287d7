"""A table held as chunks: in memory, in a scratch file or on a cluster. Every pass over rows is a `map`."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from operator import call
from typing import IO, Any, Generic, TypeVar

from numpy.typing import NDArray

from transsmap_shared.errors import StorageError
from transsmap_shared.progress import progress
from transsmap_shared.table.rows import Rows
from transsmap_shared.threads import one_blas_thread

MEMORY_BYTES = 256 << 20
"""How much of a table stays in memory between passes."""

_THREADS = 4

T = TypeVar("T")
R = TypeVar("R")
Jobs = Sequence[Callable[[Any], R]]


def _on_threads(jobs: Jobs[R], parts: Sequence[Any]) -> list[R]:
    """The result of each job on the part at its position."""
    if len(jobs) < 2:
        return list(map(call, jobs, parts))
    results: list[R] = []
    # A chunk a thread keeps the cores busier than threads inside each small matrix product.
    with one_blas_thread(), ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as pool:
        for result in pool.map(call, jobs, parts):
            results.append(result)
            progress(f"Passing over the rows: {len(results) / len(jobs):.0%}")
    return results


@dataclass(frozen=True)
class Chunks(Generic[T]):
    """Each chunk is a view of a part, which may be the chunk itself, a place in a file or a task on a cluster."""

    parts: Sequence[Any]
    sizes: Sequence[int]
    views: Jobs[T]
    run: Callable[[Jobs[Any], Sequence[Any]], list[Any]] = _on_threads

    @staticmethod
    def of(chunks: Sequence[Rows]) -> "Chunks[Rows]":
        """In memory."""
        return Chunks(chunks, list(map(len, chunks)), [_same] * len(chunks))

    @staticmethod
    def stored(chunks: Iterable[Rows], *, on_disk: bool = False) -> "Chunks[Rows]":
        """Those past MEMORY_BYTES, or all if `on_disk`, wait in a scratch file."""
        scratch, room = _Scratch(), 0 if on_disk else MEMORY_BYTES
        parts, sizes, views = [], [], []
        for rows in chunks:
            room -= 8 * len(rows) * (1 + len(rows.values) + 2 * len(rows.labels))
            parts.append(rows if room >= 0 else scratch.put(rows))
            views.append(_same if room >= 0 else scratch.get)
            sizes.append(len(rows))
        return Chunks(parts, sizes, views)

    @property
    def remote(self) -> bool:
        return self.run is not _on_threads

    def map(self, work: Callable[..., R], *per_row: NDArray[Any]) -> list[R]:
        """`work(chunk, *arrays)` for each chunk, with each array cut to that chunk's rows."""
        return self.run(self.then(work, *per_row).views, self.parts)

    def then(self, work: Callable[..., R], *per_row: NDArray[Any]) -> "Chunks[R]":
        """Like `map`, but done again on each later pass, where the chunk is."""
        pieces = zip(self.views, *map(self.cut, per_row), strict=True)
        views = [partial(_through, work, view, arrays) for view, *arrays in pieces]
        return Chunks(self.parts, self.sizes, views, self.run)

    def kept(self, row_bytes: int) -> "Chunks[T]":
        """The same chunks, worked out once if they are local and fit in memory, as a single one must."""
        if self.remote or (len(self.sizes) > 1 and sum(self.sizes) * row_bytes > MEMORY_BYTES):
            return self
        return replace(self, parts=self.map(_same), views=[_same] * len(self.parts))

    def cut(self, per_row: NDArray[Any]) -> list[NDArray[Any]]:
        return [per_row[start:end] for start, end in pairwise(accumulate(self.sizes, initial=0))]


class _Scratch:
    """A file that has no name. It is made when first needed."""

    def __init__(self) -> None:
        self._reading = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the last chunk that needs it
        weakref.finalize(self, file.close)
        return file

    def put(self, rows: Rows) -> int:
        try:
            position = self._file.tell()
            pickle.dump(rows, self._file, protocol=5)
            self._file.flush()
        except OSError as cause:
            raise StorageError(
                f"A table this large needs scratch space in {tempfile.gettempdir()}: {cause.strerror}. "
                "Free some, or set TMPDIR to another folder."
            ) from None
        return position

    def get(self, position: Any) -> Any:
        with self._reading:
            self._file.seek(position)
            return pickle.load(self._file)


def _same(chunk: Any) -> Any:
    return chunk


def _through(work: Callable[..., R], view: Callable[[Any], Any], arrays: list[NDArray[Any]], chunk: Any) -> R:
    return work(view(chunk), *arrays)
