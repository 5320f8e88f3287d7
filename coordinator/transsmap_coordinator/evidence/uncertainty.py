"""A figure from many rows, its standard error and its interval."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, inf, isfinite
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.settings import Settings
from transsmap_shared.wording import number

People = Ints | None
"""Each row's person, or None where every row is another person."""

LEVEL = 0.9
NORMAL_WIDTH = float(ndtri((1 + LEVEL) / 2))
"""How many standard errors an interval at that level reaches, where the error is known."""
_LARGEST_LOG_FACTOR = 50.0


class Estimate(Settings):
    """A figure and its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, width: float, limits: tuple[float, float] = (-inf, inf)) -> Self | None:
        """None where either is unknown."""
        if not isfinite(value + width):
            return None
        value, low, high = np.clip([value, value - width, value + width], *limits).tolist()
        return cls(value=value, low=low, high=high)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def map(self, scale: Callable[[float], float]) -> Self:
        """On another scale, which may run the other way."""
        low, high = sorted([scale(self.low), scale(self.high)])
        return type(self)(value=scale(self.value), low=low, high=high)

    def span(self, write: Callable[[float], str] = number) -> str:
        return f"{write(self.low)} to {write(self.high)}"


@dataclass(frozen=True)
class Reading:
    """A figure and its standard error over `people` independent people."""

    value: float
    error: float
    people: int

    def estimate(self, level: float = LEVEL) -> Estimate:
        margin = self._quantile(level) * self.error
        return Estimate(value=self.value, low=self.value - margin, high=self.value + margin)

    def positive(self, level: float = LEVEL) -> Estimate:
        """Even on the log scale, which suits a mean of losses: they are skewed, and never below zero."""
        value = max(self.value, 0.0)
        factor = exp(min(self._quantile(level) * self.error / value, _LARGEST_LOG_FACTOR)) if value else 1.0
        return Estimate(value=value, low=value / factor, high=value * factor)

    def share(self, level: float = LEVEL) -> Estimate:
        """Wilson's interval, which stays within 0 and 1 and keeps a width at either of them."""
        value = min(max(self.value, 0.0), 1.0)
        variance = value * (1 - value)
        k = self._quantile(level) ** 2 * (self.error**2 / variance if self.error and variance else 1 / self.people)
        centre, half = value + k / 2, (k * variance + k**2 / 4) ** 0.5
        return Estimate(value=value, low=max(centre - half, 0) / (1 + k), high=min((centre + half) / (1 + k), 1))

    def _quantile(self, level: float) -> float:
        return float(stdtrit(max(self.people - 1, 1), (1 + level) / 2))


@dataclass(frozen=True)
class Figure(Reading):
    """A reading that knows how far each person moves it, which sets its standard error."""

    influence: Floats

    @classmethod
    def of(cls, value: float, influence: Floats, person: People = None) -> Self:
        """From each row's influence. Only different people are independent, so a person's rows add up."""
        each = influence
        if person is not None:
            each = np.bincount(np.unique(person, return_inverse=True)[1], influence).astype(float)
        return cls(float(value), float(np.sqrt(each @ each * len(each) / max(len(each) - 1, 1))), len(each), each)

    @classmethod
    def mean(cls, values: Floats, person: People = None) -> Self:
        return cls.of(values.mean(), (values - values.mean()) / len(values), person)

    @classmethod
    def ratio(cls, top: Floats, bottom: Floats, person: People = None) -> Self:
        """Σ top / Σ bottom."""
        total = max(float(bottom.sum()), 1e-300)
        value = float(top.sum()) / total
        return cls.of(value, (top - value * bottom) / total, person)

    def __sub__(self, other: Self) -> Self:
        """The paired difference between two figures from the same people."""
        return self.of(self.value - other.value, self.influence - other.influence)
