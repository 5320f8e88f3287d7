"""A yes/no outcome."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from transsmap_shared.arrays import Floats
from transsmap_shared.study.columns import Variable
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.wording import plain


class Binomial(Glm):
    own_keys = frozenset({"levels"})
    binary = risk = True
    spread = np.pi / np.sqrt(3)
    ratio = "Odds ratio"
    link_name = "log odds"

    def _check_figures(self) -> None:
        if self.mean is not None and (self.shares or not 0 < self.mean < 1):
            raise ValueError("'mean' is the share with the event, between 0 and 1. Give that or 'shares', not both.")

    @property
    def moments(self) -> tuple[float, float]:
        rate = self.mean or self.proportions[1]
        return rate, (rate * (1 - rate)) ** 0.5

    @property
    def variables(self) -> dict[str, Variable]:
        return {self.column: replace(self.variable("outcome"), levels=self.levels or ("0", "1"))}

    @property
    def predicted(self) -> str:
        return f"the probability that {plain(self.column)} is {plain(self.levels[1]) if self.levels else 1}"

    def inverse_link(self, eta: Floats) -> Floats:
        return expit(eta)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean) - np.log1p(-mean)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        losses: Floats = 2 * (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta)
        return losses

    def start(self, y: Floats) -> Floats:
        return self.link((y + 0.5) / 2)

    def reach(self, mean: Floats, clip: float) -> Floats:
        """No residual is larger, so nothing is clipped, and there is no bias however rare the event."""
        return np.maximum(mean, 1 - mean)

    def expected_score(self, shift: Floats, levels: Floats, clip: float, explained: float | None = None) -> Floats:
        mean = expit(levels[0])
        return np.asarray((expit(levels[0] + shift) - mean) / self.reach(mean, clip))

    def information(self, levels: Floats) -> float:
        return float(expit(levels[0]) * expit(-levels[0]))
