"""From typed rows to the numbers that a model is fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints, gram_of
from transsmap_shared.study import Coefficient, Outcome, Study
from transsmap_shared.study.outcomes import SQUARED_ERROR
from transsmap_shared.study.outcomes.outcome import Expand
from transsmap_shared.table.rows import Rows


def modelled(study: Study, rows: Rows, column: str) -> Floats:
    """A column on the scale that the model uses."""
    values = rows.values[column]
    return np.log(values) if study.variables[column].log else values


def linear_columns(study: Study, rows: Rows, wanted: Sequence[Coefficient] | None = None) -> Iterator[Floats]:
    """The column of each coefficient, by default the shared ones, with NaN where a value is missing."""
    for each in study.coefficients if wanted is None else wanted:
        first, *second = (_part(study, rows, column, level, each.stretch) for column, level in each.parts)
        yield first * second[0] if second else first


def _part(study: Study, rows: Rows, column: str, level: int | None, stretch: tuple[float, float] | None) -> Floats:
    values = rows.values[column]
    if level is not None:
        return np.asarray((values == level) + 0.0 * values)
    values = np.clip(values, *stretch) if stretch else values
    return np.log(values) if study.variables[column].log else values


def offset_of(study: Study, rows: Rows) -> Floats:
    return np.zeros(len(rows)) + study.outcome.offset(rows.values)


@dataclass(frozen=True)
class Design:
    """Rows ready to fit: η = matrix θ + offset. They may be stand-ins with the real rows' Gram matrix."""

    outcome: Outcome
    matrix: Floats
    y: Floats
    offset: Floats
    stands_for: Floats
    """How many real rows each one is worth."""

    @property
    def n(self) -> float:
        return float(self.stands_for.sum())

    def take(self, which: Flags | Ints | slice) -> Self:
        return replace(
            self,
            matrix=self.matrix[which],
            y=self.y[which],
            offset=self.offset[which],
            stands_for=self.stands_for[which],
        )

    def eta(self, theta: Floats) -> Floats:
        """The linear predictor, for one θ or for a stack of them."""
        return theta @ self.matrix.T + self.offset

    def gram(self) -> Floats:
        return self._gram

    def remember(self, gram: Floats) -> None:
        """Take the Gram matrix from a caller who has it already."""
        vars(self)["_gram"] = gram

    @cached_property
    def _gram(self) -> Floats:
        return gram_of(self.matrix, self.y)

    def expand(self, theta: Floats | None, weights: Flags | None = None) -> tuple[Floats, Floats]:
        """The Gram matrix of the squared error that matches the loss near θ, and the loss at θ.

        θ may be a stack, with one row of `weights` each. None stands for a start taken from y.
        """
        if self.outcome.quadratic and weights is None:
            return self.gram(), np.zeros(())
        return self._expansion(theta, weights)

    @cached_property
    def _expansion(self) -> Expand:
        return self.outcome.expansion(self.matrix, self.y, self.offset)

    def working(self, theta: Floats | None) -> Self:
        """A row for each row, whose squared error matches its loss near θ."""
        if self.outcome.quadratic or theta is None:
            return self
        eta = self.eta(theta)
        root, residual = self.outcome.linearise(self.y, eta)
        response = root * (eta - self.offset) + residual
        return type(self)(SQUARED_ERROR, (self.matrix.T * root).T, response, np.zeros(len(root)), self.stands_for)
