"""The 90% intervals that the report and a validation put around a figure."""

from math import exp
from typing import Self

from scipy.special import stdtrit

from transsmap_shared.settings import Settings

_LARGEST_LOG_FACTOR = 50.0


class Estimate(Settings):
    """A figure and its 90% interval, from its standard error over `count` independent people or rows."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, error: float, count: int) -> Self:
        margin = _quantile(count) * error
        return cls(value=value, low=value - margin, high=value + margin)

    @classmethod
    def positive(cls, value: float, error: float, count: int) -> Self:
        """Even on the log scale, which suits a mean of losses: they are skewed, and never below zero."""
        factor = exp(min(_quantile(count) * error / value, _LARGEST_LOG_FACTOR)) if value > 0 else 1.0
        return cls(value=value, low=value / factor, high=value * factor)

    @classmethod
    def share(cls, value: float, error: float, count: int) -> Self:
        """Wilson's interval, which stays within 0 and 1 and keeps a width at either of them."""
        variance = value * (1 - value)
        pull = _quantile(count) ** 2 * (error**2 / variance if error and variance else 1 / count)
        centre, half = value + pull / 2, (pull * variance + pull**2 / 4) ** 0.5
        return cls(value=value, low=max(centre - half, 0) / (1 + pull), high=min((centre + half) / (1 + pull), 1))


def _quantile(count: int) -> float:
    return float(stdtrit(count - 1, 0.95))
