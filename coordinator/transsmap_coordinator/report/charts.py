"""The geometry of a chart. Positions are percentages, so a chart fits any width and its text keeps its size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from math import ceil, floor, isnan, log10
from typing import Self


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    shares: bool = False
    """Label the ticks as percentages."""

    @classmethod
    def over(cls, values: Iterable[float], title: str = "", *, shares: bool = False) -> Self:
        """An axis that holds `values`, with a margin."""
        low, *_, high = sorted(2 * list(values))
        margin = max(0.06 * (high - low), 1e-9 * abs(high)) if high - low > 1e-100 else abs(high) / 10 or 1.0
        return cls(low - margin, high + margin, title, shares)

    def at(self, value: float, beyond: float = 0.0) -> float:
        """From 0 at the low end to 100 at the high end. A value goes at most `beyond` axis lengths past an end."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0 - beyond), 1 + beyond), 2)

    def ticks(self, most: int = 5) -> list[tuple[float, str]]:
        """The position and label of round values: at most `most`, and fewer if their labels are long."""
        least = floor(log10((self.high - self.low) / most))
        for power, digit in product(range(least, least + 3), (1, 2, 5)):  # the last steps are wider than the axis
            step = digit * 10.0**power
            multiples = range(ceil(self.low / step), floor(self.high / step) + 1)
            ticks = [(self.at(k * step), self._label(k * step, power)) for k in multiples]
            if len(ticks) <= 2 or (len(ticks) <= most and sum(len(label) + 2 for _, label in ticks) <= 7 * most):
                break
        return ticks

    def _label(self, value: float, power: int) -> str:
        if self.shares:
            return f"{value:.{max(-power - 2, 0)}%}"
        largest = floor(log10(max(abs(self.low), abs(self.high))))
        if value and not -5 < largest < 7:
            return f"{value:.{max(largest - power, 0)}e}"
        return f"{value:{',' if largest > 3 else ''}.{max(-power, 0) if value else 0}f}"  # a year takes no comma


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float
    high: float


Corners = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Line:
    corners: Corners
    """A NaN breaks the line."""
    tone: str = "ours"
    """Its class in the stylesheet."""
    label: str = ""
    """For the key, where lines with one label count once."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    reference: Corners
    """A dashed line to compare with."""
    lines: Sequence[Line] = ()
    points: Sequence[Point] = ()
    at_risk: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    """For each line's label, the number at risk at some positions along x."""

    @property
    def key(self) -> dict[str, str]:
        return {line.label: line.tone for line in reversed(self.lines) if line.label}

    def paths(self, corners: Corners) -> list[str]:
        """The unbroken pieces. They may run past the plot, which cuts them off."""
        pieces = (list(piece) for broken, piece in groupby(corners, lambda corner: isnan(corner[1])) if not broken)
        return [
            " ".join(f"{self.x.at(x):g},{100 - self.y.at(y, beyond=10):g}" for x, y in piece)
            for piece in pieces
            if len(piece) > 1
        ]
