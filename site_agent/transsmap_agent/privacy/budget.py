"""What a release costs: (ε, δ) for people, and ρ of zero-concentrated privacy, which adds up, for sums.

For every order α > 1, ρ-zCDP implies (αρ + slack(α, δ), δ)-differential privacy. Each α gives a
valid bound, so searching a grid of them can only overstate ε. The tests compare this with OpenDP's
conversion, which is not used here because it is slow to import.
"""

from dataclasses import dataclass, replace
from math import ceil
from numbers import Real
from typing import Self

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.wire import Guarantee

DEFAULT_DELTA = 1e-6
EPSILON_LIMITS = (1e-3, 1e6)
DELTA_LIMITS = (1e-30, 1e-2)

_ORDERS = 1 + np.geomspace(1e-4, 1e7, 20_001)
_ROUNDING = 1e-9  # far above the floating-point error of the conversion


@dataclass(frozen=True)
class Budget:
    """The guarantee of one release, and the ρ that it may spend."""

    epsilon: float
    delta: float
    rho: float
    thrifty: bool = False
    """Whether a large site spends less, once its noise would hardly matter. An owner's own ε is spent in full."""

    @classmethod
    def of(cls, epsilon: float, delta: float = DEFAULT_DELTA) -> Self:
        _require("epsilon", epsilon, EPSILON_LIMITS, "Smaller is more private, and 1 is usual.")
        _require("delta", delta, DELTA_LIMITS, "Keep it far below 1 / rows; 1e-6 is usual.")
        epsilon, delta = float(epsilon), float(delta)
        rho = float(np.max((epsilon - _slack(delta)) / _ORDERS))
        return cls(epsilon, delta, rho * (1 - _ROUNDING))

    def lowered(self, rho: float) -> Self:
        """The same δ for a draw that spends only `rho`, with its ε rounded up to two decimals."""
        return replace(self, rho=rho, epsilon=min(ceil(100 * epsilon_of(rho, self.delta)) / 100, self.epsilon))

    @property
    def guarantee(self) -> Guarantee:
        return Guarantee(epsilon=self.epsilon, delta=self.delta, rho=self.rho)


def epsilon_of(rho: float, delta: float = DEFAULT_DELTA) -> float:
    """The ε that spending `rho` in all amounts to."""
    return max(0.0, float(np.min(_ORDERS * rho + _slack(delta)))) if rho > 0 else 0.0


def _slack(delta: float) -> Floats:
    slack: Floats = np.log1p(-1 / _ORDERS) - np.log(delta * _ORDERS) / (_ORDERS - 1)
    return slack


def _require(name: str, value: object, limits: tuple[float, float], advice: str) -> None:
    low, high = limits
    if isinstance(value, bool) or not isinstance(value, Real) or value < low or not value <= high:
        raise ConfigError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}. {advice}")


DEFAULT_BUDGET = replace(Budget.of(3), thrifty=True)
"""The most that a release spends, unless its owner sets `epsilon`: ρ = 0.185."""
