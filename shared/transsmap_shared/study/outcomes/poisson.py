"""A count, over an exposure if there is one."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from transsmap_shared.arrays import Floats
from transsmap_shared.study.columns import PositiveFigure, Variable
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.wording import plain

_LARGEST_LOG_MEAN = 100.0  # keeps a wild candidate's counts finite


class Poisson(Glm):
    typical_exposure: PositiveFigure | None = None
    """The rough exposure over which a row has the count `mean`. The default is 1."""

    own_keys = frozenset({"exposure", "typical_exposure"})
    dispersion = (1.0, np.inf)
    ratio = "Rate ratio"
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

    @property
    def effect(self) -> str:
        return f"log rate of {plain(self.column)}"

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, _LARGEST_LOG_MEAN))

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (xlogy(y, y) - y * np.minimum(eta, _LARGEST_LOG_MEAN) - y + self.inverse_link(eta))

    def start(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def steadied(self, mean: Floats) -> Floats:
        return np.sqrt(mean)

    def unsteadied(self, steadied: Floats) -> Floats:
        return np.maximum(steadied, 0) ** 2
