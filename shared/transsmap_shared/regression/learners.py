"""The two ways to fit a site's model, and a site's fit to its own rows."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset
from transsmap_shared.regression.basis import Basis, Shape
from transsmap_shared.regression.blocks import BLOCKS, Blocked, Sample, deal
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.lasso import Grid, Profile, fit_lasso, lasso_smoothness
from transsmap_shared.regression.smoothness import Penalties, SmoothFit, fit_smooth
from transsmap_shared.regression.solvers import Prior, invert, maximise
from transsmap_shared.study import Study

_WARM_UP_ROWS = 20_000


@dataclass(frozen=True)
class Learner:
    """Penalised maximum likelihood."""

    shape: Shape
    grid: Grid | None = None
    """The lasso's values of λ, where they are fixed."""
    sparse: ClassVar[bool] = False

    @staticmethod
    def of(study: Study, shape: Shape | None = None, grid: Grid | None = None) -> "Learner":
        return (Lasso if study.penalty else Learner)(shape or Shape(), grid)

    def tune(self, table: Blocked) -> SmoothFit:
        """The fit to all the rows, with the splines' penalty that they choose."""
        return fit_smooth(Prior.flat(table.basis), table.design.expand, table.design.n)

    def fit(self, table: Blocked, prior: Prior) -> Floats:
        return maximise(table.design.expand, prior)


class Lasso(Learner):
    """Its zeros count as held, so they take no degrees of freedom."""

    sparse = True

    def tune(self, table: Blocked) -> SmoothFit:
        theta = self.fit(table, prior := lasso_smoothness(table))
        zeros = np.where(theta[None, : table.basis.p] == 0, 0.0, np.nan)
        return SmoothFit.at(theta, prior.holding(zeros), table.design.gram(), table.design.n)

    def fit(self, table: Blocked, prior: Prior) -> Floats:
        return np.asarray(Profile(table.design, prior).complete(fit_lasso(table, prior, self.grid)[None])[0])


@dataclass(frozen=True)
class LocalFit:
    """A site's fit to its own rows, as passes over its chunks."""

    basis: Basis
    designs: Chunks[Design]
    fit: SmoothFit

    @classmethod
    def of(cls, data: Dataset, learner: Learner | None = None, basis: Basis | None = None) -> Self:
        """Each Newton step is a pass, so a large table starts from the fit to a few of its rows."""
        learner = learner or Learner.of(data.study)
        basis, start = basis or Basis.of(data, learner.shape), None
        designs = data.chunks.then(basis.design).kept(8 * (basis.size + 2))
        if learner.sparse:
            return cls(basis, designs, learner.tune(Blocked.of(Sample(data, basis), deal(data, BLOCKS, 0))))
        if data.n > SAMPLE_ROWS and not basis.outcome.quadratic:
            few = np.arange(data.n) % (data.n // _WARM_UP_ROWS) == 0
            start = cls.of(data.compact(few), learner, basis).fit.theta
        return cls(basis, designs, fit_smooth(Prior.flat(basis), partial(_expand, designs), data.n, start=start))

    @property
    def coefficients(self) -> dict[str, float]:
        return self.basis.coefficients(self.fit.theta)

    @property
    def aliased(self) -> Flags:
        """The linear terms that the rows cannot tell from other columns. A prior does not count as evidence."""
        basis, gram, directions = self.basis, self.fit.gram, self.fit.inverse.open
        if not basis.outcome.quadratic:
            directions = invert(gram, Penalties.curvature(basis).start(Prior.flat(basis), basis.weight(gram))).open
        if directions is None:
            return np.zeros(basis.p, bool)
        return np.asarray(np.linalg.norm(directions[: basis.p], axis=1) > 1e-5)


def _expand(designs: Chunks[Design], theta: Floats | None) -> tuple[Floats, Floats]:
    grams, losses = zip(*designs.map(partial(Design.expand, theta=theta)), strict=True)
    return np.sum(grams, axis=0), np.sum(losses, axis=0)
