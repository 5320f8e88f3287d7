"""A model's answer for some rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import accumulate, islice
from typing import Any, Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats

_LISTED = 3


@dataclass(frozen=True)
class Prediction:
    """One entry for each row that was asked about. Where several times were asked, each has a column."""

    values: Floats
    """NaN for a row that cannot be predicted."""
    lower: Floats | None
    upper: Floats | None
    reasons: dict[int, str]
    """Why, for each NaN, by the row's position."""
    imputed: Flags
    """Predicted although it lacks a value."""
    cautions: dict[str, Flags]
    """Each reason to trust a prediction less, which names a column and quotes no cell, and its rows."""
    effects: dict[str, Floats]
    """If asked for, `baseline` and each `effect_COLUMN`, which sum to the prediction on the link's scale."""
    times: tuple[float, ...]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            return None if getattr(parts[0], name) is None else np.concatenate([getattr(p, name) for p in parts])

        starts = accumulate((len(part.values) for part in parts), initial=0)
        reasons = {s + at: why for part, s in zip(parts, starts, strict=False) for at, why in part.reasons.items()}
        cautions = {
            why: np.concatenate([part.cautions.get(why, np.zeros_like(part.imputed)) for part in parts])
            for why in sorted({why for part in parts for why in part.cautions})
        }
        effects = {name: np.concatenate([part.effects[name] for part in parts]) for name in parts[0].effects}
        arrays = joined("values"), joined("lower"), joined("upper")
        return cls(*arrays, reasons, joined("imputed"), cautions, effects, parts[0].times)

    @property
    def outside(self) -> Flags:
        """Has a value beyond the training range, or a level that the model never saw."""
        return np.asarray(np.any([np.zeros_like(self.imputed), *self.cautions.values()], axis=0))

    @property
    def warnings(self) -> dict[int, str]:
        """Why each row that is `outside` is so, by its position."""
        found: dict[int, str] = {}
        for why, flags in sorted(self.cautions.items()):
            for at in np.flatnonzero(flags).tolist():
                found[at] = f"{found[at]}; {why}" if at in found else why
        return dict(sorted(found.items()))

    @property
    def columns(self) -> dict[str, Floats]:
        """The numbers, as a table names them."""
        given = {"prediction": self.values, "lower": self.lower, "upper": self.upper}
        columns: dict[str, Floats] = {}
        for at, suffix in enumerate(suffixes(self.times)):
            columns |= {
                name + suffix: values[:, at] if values.ndim > 1 else values
                for name, values in given.items()
                if values is not None
            }
        return columns | self.effects

    def summary(self) -> Iterator[str]:
        """What a caller who takes only the numbers should know."""
        total = len(self.values)
        if self.reasons:
            first = "; ".join(
                f"position {at}: {self.reasons[at].rstrip('.')}" for at in nsmallest(_LISTED, self.reasons)
            )
            yield f"{len(self.reasons):,} of {total:,} rows have no prediction ({first})."
        if imputed := np.count_nonzero(self.imputed):
            yield filled_rows(int(imputed), total)
        if self.cautions:
            yield doubtful_rows(int(self.outside.sum()), total, self.cautions)


def suffixes(times: Sequence[float]) -> list[str]:
    """What tells one time's column from another's."""
    names = [f"_{time:.15g}" for time in times] if len(times) > 1 else [""]
    return [name + f"_{at + 1}" * (name in names[:at]) for at, name in enumerate(names)]


def filled_rows(count: int, total: int) -> str:
    return f"{count:,} of {total:,} rows lack a predictor, and were predicted with the gap filled in."


def doubtful_rows(count: int, total: int, cautions: Iterable[str]) -> str:
    causes = list(islice(cautions, _LISTED + 1))
    listed = "; ".join(causes[:_LISTED]) + "; …" * (len(causes) > _LISTED)
    return f"{count:,} of {total:,} rows lie outside what the model was fitted on, so trust them less ({listed})."
