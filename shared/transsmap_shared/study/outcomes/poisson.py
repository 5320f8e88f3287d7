"""A count, over an exposure if there is one."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import betainc, xlogy

from transsmap_shared.arrays import Floats
from transsmap_shared.study.columns import Variable
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.wording import plain

_LARGEST_LOG_MEAN = 100.0  # keeps a wild candidate's counts finite
_LOG_MEANS = np.linspace(-12, 24, 73)
_UNEXPLAINED = 0.7  # the part of the figures' overdispersion that the predictors are taken to leave


class Poisson(Glm):
    own_keys = frozenset({"exposure", "typical_exposure"})
    dispersion = (1.0, np.inf)
    ratio = "Rate ratio"
    link_name = "log rate"
    event_name = "a count above zero"

    def _check_figures(self) -> None:
        if self.mean is not None and self.mean <= 0:
            raise ValueError("'mean' is the rough mean count, which is above zero.")
        if self.typical_exposure and not self.exposure:
            raise ValueError("'typical_exposure' needs 'exposure'. Add it, or remove this.")

    @property
    def moments(self) -> tuple[float, float]:
        assert self.mean is not None
        return self.mean, self.sd or self.mean**0.5

    @property
    def variables(self) -> dict[str, Variable]:
        exposure = {self.exposure: Variable("exposure", log=True)} if self.exposure else {}
        return {self.column: replace(self.variable("outcome"), count=True), **exposure}

    @property
    def predicted(self) -> str:
        return f"the count {plain(self.column)}" + (f", given {plain(self.exposure)}" if self.exposure else "")

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, _LARGEST_LOG_MEAN))

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (xlogy(y, y) - y * np.minimum(eta, _LARGEST_LOG_MEAN) - y + self.inverse_link(eta))

    def steadied(self, mean: Floats) -> Floats:
        return np.sqrt(mean)

    def unsteadied(self, steadied: Floats) -> Floats:
        return np.maximum(steadied, 0) ** 2

    @property
    def typical_levels(self) -> Floats:
        return np.full(1, np.log(self.moments[0] / (self.typical_exposure or 1)))

    def reach(self, mean: Floats, clip: float) -> Floats:
        return _reach(mean, clip, self._overdispersion[0])

    def window_centre(self, eta: Floats, clip: float) -> Floats:
        """Clipping takes only large counts, so the centre is the mean of the clipped count, which is lower."""
        return self.inverse_link(eta) * np.interp(eta, _LOG_MEANS, _kept(clip, *self._overdispersion))

    def expected_score(self, shift: Floats, levels: Floats, clip: float, explained: float | None = None) -> Floats:
        eta = levels + np.log(self.typical_exposure or 1)
        centre = self.window_centre(eta, clip)
        reach = self.reach(centre, clip)
        alpha = self._overdispersion[1]
        if explained is not None:
            alpha = max((1 + alpha / _UNEXPLAINED) * np.exp(-explained) - 1, 1e-4)
        clipped = _clipped_mean(self.inverse_link(eta + shift), centre, reach, alpha)
        return (clipped - centre) / reach

    def information(self, levels: Floats) -> float:
        mean = float(self.inverse_link(levels[0])) * (self.typical_exposure or 1)
        return mean / (1 + self._overdispersion[1] * mean)

    def clip_for(self, width: float) -> float:
        return 1.5 * width

    @property
    def _overdispersion(self) -> tuple[float, float]:
        """From the figures, φ and α such that the variance is about φμ, and that of a negative binomial μ + αμ²."""
        mean, deviation = self.moments if self.has_figures else (1.0, 1.0)
        ratio = max(deviation**2 / mean, 1.0)
        return ratio, min(max(_UNEXPLAINED * (ratio - 1) / mean, 1e-4), 100)


def _reach(mean: Floats, clip: float, ratio: float) -> Floats:
    """At least 1, so that a rare count of one is not clipped."""
    return np.sqrt(1 + clip**2 * ratio * mean)


def _clipped_mean(mean: Floats, centre: Floats, reach: Floats, alpha: float) -> Floats:
    """The mean of a negative binomial that is cut at centre ± reach."""

    def excess(limit: Floats) -> Floats:
        """E max(y − limit, 0) = μ P(y′ ≥ k) − limit P(y > k), for k = ⌊limit⌋, where y′ has one more of shape."""
        k, odds = np.floor(limit), alpha * mean / (1 + alpha * mean)
        shifted = np.where(k > 0, betainc(np.maximum(k, 1), 1 / alpha + 1, odds), 1)
        return np.asarray(mean * shifted - limit * np.where(k >= 0, betainc(np.maximum(k, 0) + 1, 1 / alpha, odds), 1))

    return centre - reach + excess(centre - reach) - excess(centre + reach)


@lru_cache(maxsize=256)
def _kept(clip: float, ratio: float, alpha: float) -> Floats:
    """For each of `_LOG_MEANS`, the centre at which the clipped count's mean is that centre, as a share of the mean.

    Each round leaves only the chance of being clipped of the last one's error, so ten are ample.
    """
    centre = mean = np.exp(_LOG_MEANS)
    for _ in range(10):
        centre = _clipped_mean(mean, centre, _reach(centre, clip, ratio), alpha)
    return np.clip(centre / mean, 0.01, 1)
