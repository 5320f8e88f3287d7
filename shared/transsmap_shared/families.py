"""What differs between continuous, yes/no and count outcomes. Each link is the canonical one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, xlogy

from transsmap_shared.arrays import Floats

_LARGEST_LOG_MEAN = 100.0  # keeps a wild candidate's counts finite
_LEAST_WEIGHT = 1e-12


@dataclass(frozen=True)
class Family:
    name: str
    mean: Callable[[Floats], Floats]
    """The inverse link: from the linear predictor η to the mean."""
    variance: Callable[[Floats], Floats]
    deviance: Callable[[Floats, Floats], Floats]
    """Each row's loss, from y and η."""
    link: Callable[[Floats], Floats]
    start: Callable[[Floats], Floats]
    """A first η, from y."""
    dispersion: tuple[float, float]
    """The bounds of an estimate of var(y) / variance(mean)."""
    spread: float
    """How much the outcome varies on the scale of η. A gaussian one is standardised."""

    @property
    def quadratic(self) -> bool:
        """Whether the loss is a sum of squares, so that one Newton step ends at its minimum."""
        return self.name == "gaussian"

    def linearise(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """r = √variance and the Pearson residual e: near η, the loss at η + δ is (e − rδ)² and a constant."""
        mean = self.mean(eta)
        root = np.sqrt(np.maximum(self.variance(mean), _LEAST_WEIGHT))
        return root, (y - mean) / root

    def __reduce__(self) -> str:
        return self.name.upper()


def _count(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, _LARGEST_LOG_MEAN))


GAUSSIAN = Family(
    "gaussian",
    mean=lambda eta: eta,
    variance=np.ones_like,
    deviance=lambda y, eta: (y - eta) ** 2,
    link=lambda mean: mean,
    start=lambda y: y,
    dispersion=(1e-16, np.inf),
    spread=1.0,
)
BINOMIAL = Family(
    "binomial",
    mean=expit,
    variance=lambda mean: mean * (1 - mean),
    deviance=lambda y, eta: 2 * (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta),
    link=logit,
    start=lambda y: logit((y + 0.5) / 2),
    dispersion=(1.0, 1.0),
    spread=np.pi / np.sqrt(3),
)
POISSON = Family(
    "poisson",
    mean=_count,
    variance=lambda mean: mean,
    deviance=lambda y, eta: 2 * (xlogy(y, y) - y * np.minimum(eta, _LARGEST_LOG_MEAN) - y + _count(eta)),
    link=np.log,
    start=lambda y: np.log(y + 0.5),
    dispersion=(1.0, np.inf),
    spread=1.0,
)
FAMILIES = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON)}
