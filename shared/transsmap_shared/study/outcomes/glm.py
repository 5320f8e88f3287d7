"""The outcomes of a generalised linear model, where each row has a loss of its own. Each link is the canonical one."""

from abc import abstractmethod
from functools import partial

import numpy as np

from transsmap_shared.arrays import Flags, Floats, gram_of
from transsmap_shared.study.outcomes.outcome import LEAST_WEIGHT, Expand, Outcome, Residuals


class Glm(Outcome):
    @abstractmethod
    def variance(self, mean: Floats) -> Floats: ...

    def start(self, y: Floats) -> Floats:
        """A first η."""
        return self.link(y + 0.5)

    @abstractmethod
    def reach(self, mean: Floats, clip: float) -> Floats:
        """The largest distance from the mean that counts in full in a bounded score."""

    def bounded_score(self, y: Floats, eta: Floats, levels: Floats, clip: float) -> tuple[Floats, Floats]:
        mean = self.window_centre(eta + levels[0], clip)
        reach = self.reach(mean, clip)
        scaled = (y - mean) / reach
        return np.clip(scaled, -1, 1), self.variance(mean) / reach * (np.abs(scaled) <= 1)

    def own_residuals(self, y: Floats, weights: Floats) -> Residuals:
        return partial(self.model_copy(update={"mean": None, "sd": None})._residuals, y)

    def _residuals(self, y: Floats, eta: Floats, level: float, clip: float) -> tuple[Floats, Floats, Floats]:
        mean = self.inverse_link(eta + level)
        return y - mean, self.reach(mean, clip), np.maximum(self.variance(mean), LEAST_WEIGHT)

    def window_centre(self, eta: Floats, clip: float) -> Floats:
        """What a bounded score measures from. That is the mean, unless clipping takes more from one side."""
        return self.inverse_link(eta)

    def linearise(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.inverse_link(eta)
        root = np.sqrt(np.maximum(self.variance(mean), LEAST_WEIGHT))
        return root, (y - mean) / root

    def expansion(self, x: Floats, y: Floats, offset: Floats) -> Expand:
        return partial(self._expand, x, y, offset)

    def _expand(
        self, x: Floats, y: Floats, offset: Floats, theta: Floats | None, used: Flags | None
    ) -> tuple[Floats, Floats]:
        eta = self.start(y) if theta is None else theta @ x.T + offset
        root, residual = self.linearise(y, eta)
        response, loss = root * (eta - offset) + residual, self.deviance(y, eta)
        if used is not None:
            root, response, loss = root * used, response * used, loss * used
        return gram_of(np.swapaxes(x.T * root[..., None, :], -1, -2), response), loss.sum(axis=-1)
