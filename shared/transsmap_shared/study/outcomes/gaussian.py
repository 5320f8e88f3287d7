"""A continuous outcome, or its logarithm."""

import numpy as np
from scipy.special import ndtr

from transsmap_shared.arrays import Floats
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.wording import plain, with_unit


class Gaussian(Glm):
    own_keys = frozenset({"transform"})
    quadratic = True
    dispersion = (1e-16, np.inf)

    @property
    def predicted(self) -> str:
        return plain(self.column) + (", modelled as its logarithm" if self.transform else "")

    @property
    def effect(self) -> str:
        return f"log {plain(self.column)}" if self.transform else with_unit(plain(self.column), self.unit)

    @property
    def metric(self) -> str:
        return "mean squared error" + (" of the logarithm" if self.transform else "")

    def standard_scale(self, n: int, mean: float, deviation: float) -> tuple[float, float]:
        return mean, deviation

    def inverse_link(self, eta: Floats) -> Floats:
        return eta

    def link(self, mean: Floats) -> Floats:
        return mean

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2

    def reach(self, mean: Floats, clip: float) -> Floats:
        return np.array(clip)

    def expected_score(self, shift: Floats, levels: Floats, clip: float, explained: float | None = None) -> Floats:
        low, high = (
            each * ndtr(each) + np.exp(-(each**2) / 2) / np.sqrt(2 * np.pi) for each in (shift + clip, shift - clip)
        )
        return np.asarray((low - high) / clip - 1)

    def information(self, levels: Floats) -> float:
        return 1.0

    @property
    def skewed_clip(self) -> float:
        """A mean that is small beside the spread may be a cost's. A narrow clip would then find nearer its median."""
        mean, deviation = self.moments
        skewed = not self.transform and 0 < mean < 2 * deviation and (not self.range or self.range[0] >= 0)
        return min(2 * deviation / mean, 2.5) if skewed else 0.0

    def clip_for(self, width: float) -> float:
        """Where noise matters most, a narrower clip loses nothing, and suffers less from a misjudged spread."""
        return min(width, max(0.6, 0.6 * float(width**1.3)))
