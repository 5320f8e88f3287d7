"""Rows typed by a study: what the table reader hands to the numerics."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.study import Study


@dataclass(frozen=True)
class Rows:
    """A run of a table's rows, under the study's column names."""

    values: Mapping[str, Floats]
    """Numbers as recorded, before any logarithm; a level as its index in the study; NaN where missing."""

    lines: Ints
    """Each row's number, as a spreadsheet shows it."""

    labels: Mapping[str, pl.Series] = field(default_factory=dict)
    """Columns that only tell rows apart (person, fold, site), as text; null where missing."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, which: Flags | Ints | slice) -> Self:
        picked = which if isinstance(which, slice) or which.dtype != bool else np.flatnonzero(which)
        return type(self)(
            {name: column[picked] for name, column in self.values.items()},
            self.lines[picked],
            {name: column[picked] for name, column in self.labels.items()},
        )

    def gaps(self, but_for: Collection[str] = ()) -> dict[str, Flags]:
        """Which rows lack a value, for each column that has a gap, other than the typed columns `but_for`."""
        gaps = {name: np.isnan(column) for name, column in self.values.items() if name not in but_for}
        gaps |= {name: text.is_null().to_numpy() | gaps.get(name, False) for name, text in self.labels.items()}
        return {name: gap for name, gap in gaps.items() if np.count_nonzero(gap)}

    def complete(self, but_for: Collection[str] = ()) -> Self:
        """The rows that lack nothing."""
        gaps = list(self.gaps(but_for).values())
        return self.take(~np.any(gaps, axis=0)) if gaps else self

    def usable(self, study: Study) -> Self:
        """The rows that lack nothing or, with `impute`, nothing but predictors."""
        return self.complete(study.fillable if study.impute else ())

    @classmethod
    def join(cls, runs: list[Self]) -> Self:
        if len(runs) == 1:
            return runs[0]
        return cls(
            {name: np.concatenate([run.values[name] for run in runs]) for name in runs[0].values},
            np.concatenate([run.lines for run in runs]),
            {name: pl.concat([run.labels[name] for run in runs]) for name in runs[0].labels},
        )
