"""A site's usable rows: those that have every value the study needs, or that `impute` can fill."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from transsmap_shared.arrays import Flags, Ints
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.cluster import distribute
from transsmap_shared.data.follow_up import check_spans, spans_of
from transsmap_shared.errors import warn
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, TableLike, as_table, read_rows
from transsmap_shared.table.layout import PLAIN
from transsmap_shared.table.rows import Rows

SAMPLE_ROWS = 100_000
"""Above this many rows, knots and evidence come from a seeded sample of this size."""

MANY_GAPS = 0.05

_CACHE_ROWS = 1 << 15  # a chunk's columns stay in the processor's cache

R = TypeVar("R")


@dataclass(frozen=True)
class Dataset:
    study: Study
    chunks: Chunks[Rows]
    incomplete: int = 0
    """How many rows were left out for a missing value."""
    layout: Layout = PLAIN

    @classmethod
    def from_rows(cls, study: Study, runs: Iterable[Rows], layout: Layout = PLAIN) -> Self:
        read = 0

        def usable() -> Iterator[Rows]:
            nonlocal read
            for run in runs:
                read += len(run)
                for start in range(0, len(run), _CACHE_ROWS):
                    yield run.take(slice(start, start + _CACHE_ROWS)).usable(study)

        chunks = Chunks.stored(filter(len, usable()))
        return cls(study, chunks, read - sum(chunks.sizes), layout).settled()

    def settled(self) -> Self:
        """In one chunk if the outcome's loss needs that, and without the columns that `impute` has no value for."""
        data = self
        if not self.study.outcome.separable and (len(self.chunks.sizes) > 1 or self.chunks.remote) and self.n:
            data = replace(self, chunks=Chunks.of([self.collect(np.ones(self.n, bool))]))
        supplied = self.study.linear if self.study.baseline == "shared" else {}  # by the network model
        empty = [name for name, count in data.gaps.items() if count == self.n and name not in supplied]
        if not empty or all(term.columns.keys() & {*empty, *self.study.absent} for term in self.study.terms):
            return data
        warn(f"No usable row has a value for {', '.join(map(repr, empty))}, so the model does without.")
        return replace(data, study=self.study.without(empty))

    @property
    def hazards(self) -> dict[str, Self]:
        """These rows under each of `Study.hazards`."""
        views = self.study.hazards
        return {prefix: self if view is self.study else replace(self, study=view) for prefix, view in views.items()}

    @property
    def n(self) -> int:
        return sum(self.chunks.sizes)

    @property
    def shortfall(self) -> str:
        return f"{self.incomplete:,} of {self.n + self.incomplete:,} rows lack a value that the study uses"

    @property
    def remedy(self) -> str:
        """A sentence, with a leading space, where many rows are lost that `impute` might keep."""
        many = self.incomplete > MANY_GAPS * (self.n + self.incomplete) and not self.study.impute
        return " Set impute = true in the study to keep them, or declare a mostly empty column 'absent'." * many

    @cached_property
    def gaps(self) -> dict[str, int]:
        """With `impute`, how many of the rows lack each predictor."""
        if not (self.study.impute and self.n):
            return {}
        counts = self.map(lambda rows: {name: int(gap.sum()) for name, gap in rows.gaps().items()})
        return {name: sum(each.get(name, 0) for each in counts) for name in self.study.fillable}

    @cached_property
    def person(self) -> Ints | None:
        """Each row's person, numbered in order of appearance; None if the study has no `id`."""
        return self.numbered(self.study.id) if self.study.id and self.n else None

    @cached_property
    def people(self) -> int:
        return self.n if self.person is None else int(self.person.max()) + 1

    @cached_property
    def events(self) -> Flags | None:
        """Which rows have the event; None for a continuous outcome."""
        outcome = self.study.outcome
        parts = [] if outcome.quadratic else self.map(lambda rows: outcome.events(rows.values))
        return np.concatenate(parts) if parts else None

    @cached_property
    def sampled(self) -> Flags:
        """Which rows are in the sample. It depends on their number alone, not on how they are chunked."""
        flags = np.full(self.n, self.n <= SAMPLE_ROWS)
        if self.n > SAMPLE_ROWS:
            flags[np.random.default_rng(0).choice(self.n, SAMPLE_ROWS, replace=False, shuffle=False)] = True
        return flags

    def map(self, work: Callable[..., R], *per_row: NDArray[Any]) -> list[R]:
        """One pass over the rows: see `Chunks.map`."""
        return self.chunks.map(work, *per_row)

    def where(self, keep: Flags) -> Self:
        if keep.all():
            return self
        sizes = tuple(int(np.count_nonzero(part)) for part in self.chunks.cut(keep))
        return replace(self, chunks=replace(self.chunks.then(Rows.take, keep), sizes=sizes))

    def compact(self, keep: Flags) -> Self:
        """Like `where`, for many passes over a few rows: it joins them, unless they would leave a cluster."""
        return self.where(keep) if self.chunks.remote else self.from_rows(self.study, [self.collect(keep)])

    def collect(self, keep: Flags) -> Rows:
        """The chosen rows, in one piece. They may be the table's own arrays, so they are not to be changed."""
        return Rows.join(self.where(keep).map(lambda rows: rows))

    def numbered(self, label: str) -> Ints:
        """A label column as numbers from 0, in order of first appearance."""
        hashes = np.concatenate(self.map(lambda rows: rows.labels[label].hash().to_numpy()))
        first = pl.Series(hashes).arg_unique().to_numpy()  # these steps hold fewer copies than np.unique would
        order = np.argsort(hashes[first])
        return order[np.searchsorted(hashes[first[order]], hashes)]


def load_dataset(study: Study, table: TableLike, *, labels: Sequence[str] = ()) -> Dataset:
    source = as_table(table)
    if source.remote:
        chunks, read = distribute(study, source, labels)
        data = Dataset(study, chunks, read - sum(chunks.sizes), source.layout).settled()
    else:
        runs = read_rows(source, study, labels=labels)  # which opens the table, and so learns its header
        data = Dataset.from_rows(study, runs, source.layout_as_read(study))
    if study.outcome.time and data.n:
        check_spans(study, np.concatenate(data.map(partial(spans_of, study))), data.person, source)
    return data
