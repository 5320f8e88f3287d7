"""The sites' validation releases, pooled. Every interval allows for noise, sampling and the sites' differences.

Each measure is a smooth function of the pooled table. So its slope in each cell gives the variance that noise and
sampling add, and each site's part in it, from which the spread between the sites follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from transsmap_coordinator.consortium.measures import Grid, measure
from transsmap_coordinator.consortium.tallies import Link
from transsmap_coordinator.evidence.uncertainty import LEVEL, NORMAL_WIDTH, Estimate
from transsmap_shared.arrays import Floats
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.thresholds import FEW_PEOPLE

FEWEST_SITES = 3
"""Of those large enough to be shown alone, for a spread and a prediction interval."""
_LARGEST_ERROR = 0.075  # of a site's own discrimination, for it to be shown alone
_DIFFER = 3.84  # twice the log likelihood ratio that sites without differences exceed one time in 40
_MAY_DIFFER = 1.0  # below this the spread is taken as none, since an estimate that cannot be negative is too high
_LOOSEST_SLOPE = 10.0  # a standard error of the calibration slope
_NUDGE = 1e-5


class Spread(Settings):
    """One measure at each site that is large enough, and what they say of the next site."""

    sites: dict[str, Estimate]
    between: float
    """The standard deviation of its true value between sites."""
    new_site: Estimate


@dataclass(frozen=True)
class RandomEffects:
    """Values that are each N(mean, its own variance + `between`), by restricted maximum likelihood."""

    mean: float
    variance: float
    between: float
    evidence: float
    """That `between` is above zero: twice the log likelihood ratio."""

    @classmethod
    def of(cls, values: Floats, variances: Floats) -> Self:
        grid = np.append(0, np.geomspace(1e-2 * variances.min(), variances.min() + 4 * values.var(), 200))
        precisions = 1 / (variances + grid[:, None])
        total = precisions.sum(axis=1)
        means = precisions @ values / total
        misfit = np.vecdot(precisions, (values - means[:, None]) ** 2) - np.log(precisions).sum(axis=1) + np.log(total)
        best = int(np.argmin(np.round(misfit, 9)))
        return cls(means[best], 1 / total[best], grid[best], misfit[0] - misfit[best])


class Pool:
    """Validation releases of one model, with one plan. `values` holds each measure that applies, as a line of values.

    With `by_size`, a site's people count less where its noise outweighs them. Otherwise each person counts once.
    """

    def __init__(self, study: Study, releases: Sequence[ValidationRelease], *, by_size: bool = True) -> None:
        self._sites = [each.site for each in releases]
        self._grid = Grid(releases[0].plan, Link(study.outcome))
        self._tables = np.array([each.table for each in releases])
        self._noise = np.array([each.noise[1] ** 2 for each in releases])
        people, cells = np.array([max(each.people, FEW_PEOPLE) for each in releases]), self._tables[0].size

        # From the counts, whose noise is independent of the tables'. They leave one person in the pooled table.
        weights = 1 / (1 + by_size * cells * self._noise / people)
        self._weights = weights = weights / max(weights @ self._tables.sum(axis=(1, 2)), 0.05 * weights @ people)
        self._sizes = people / (weights @ people)  # under censoring, a table has fewer people than its site
        self._table = np.tensordot(weights, self._tables, 1)

        # The pooled table, and then a copy for each cell, nudged there.
        nudged = self._table + _NUDGE * np.eye(cells + 1, cells, -1).reshape(-1, *self._table.shape)
        noise, size = np.full(cells + 1, weights**2 @ self._noise), np.full(cells + 1, 1 / (weights**2 @ self._sizes))
        found = {name: each.reshape(cells + 1, -1) for name, each in measure(self._grid, nudged, noise, size).items()}
        self.values = {name: each[0] for name, each in found.items()}
        self._slopes = {name: (each[1:] - each[0]) / _NUDGE for name, each in found.items()}

    def _at_the_sites(self, name: str, at: int = 0) -> tuple[Floats, Floats]:
        """How far each site lies from the pooled value, to first order, and the variance of that."""
        slopes, shares = self._slopes[name][:, at], np.maximum(self._table.ravel(), 0)
        variances = self._noise * (slopes @ slopes) / self._sizes**2 + shares @ slopes**2 / self._sizes
        return self._tables.reshape(len(self._sizes), -1) @ slopes / self._sizes, variances + 1e-30

    @property
    def _adrift(self) -> bool:
        """Whether the noise has left the calibration line free to be a step.

        Discrimination is then near 0 or 1, where it has no slope in any cell, and so would look precise.
        """
        return bool((self._weights * self._sizes) ** 2 @ self._at_the_sites("calibration_slope")[1] > _LOOSEST_SLOPE**2)

    def estimate(self, name: str, at: int = 0) -> Estimate | None:
        """None where the noise leaves the measure without a value. With several values, `at` says which."""
        away, variances = self._at_the_sites(name, at)
        if not np.isfinite(variances).all():
            return None
        squares, sites = (self._weights * self._sizes) ** 2, RandomEffects.of(away, variances)
        within, between = squares @ variances, squares.sum() * sites.between * (sites.evidence > _MAY_DIFFER)
        freedom = max(1 / squares.sum() - 1, 1) * (1 + within / max(between, 1e-6 * within)) ** 2  # Satterthwaite's
        width = stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(within + between)
        if name in ("auc", "concordance") and self._adrift:
            width = 1.0
        return Estimate.around(self.values[name][at], width, self._limits(name))

    def differ(self, name: str) -> bool:
        """Whether the sites differ in a measure by more than noise and sampling explain."""
        away, variances = self._at_the_sites(name)
        return bool(np.isfinite(variances).all()) and RandomEffects.of(away, variances).evidence > _DIFFER

    def spreads(self, names: Sequence[str]) -> dict[str, Spread]:
        """Of the sites at which the first measure is precise enough. Empty if those are too few."""
        large = np.flatnonzero(self._at_the_sites(names[0])[1] <= _LARGEST_ERROR**2)
        if len(large) < FEWEST_SITES or self._adrift:
            return {}
        sizes, found = self._sizes[large], {}
        own = measure(self._grid, self._tables[large] / sizes[:, None, None], self._noise[large] / sizes**2, sizes)
        for name in names:
            variances, limits = self._at_the_sites(name)[1][large], self._limits(name)
            widths = NORMAL_WIDTH * np.sqrt(variances)
            each = [Estimate.around(value, width, limits) for value, width in zip(own[name], widths, strict=True)]
            if (known := np.isfinite(own[name] + widths)).sum() >= FEWEST_SITES:
                fit = RandomEffects.of(own[name][known], variances[known])
                width = stdtrit(known.sum() - 2, (1 + LEVEL) / 2) * np.sqrt(fit.variance + fit.between)
                sites = {self._sites[at]: one for at, one in zip(large.tolist(), each, strict=True) if one}
                new_site = Estimate.around(fit.mean, width, limits)
                found[name] = Spread(sites=sites, between=fit.between**0.5, new_site=new_site)
        return found

    def _limits(self, name: str) -> tuple[float, float]:
        share = name in ("auc", "concordance", "brier") or (name.endswith("observed") and not self._grid.plan.clips)
        return (0, 1) if share else (0 if name == "squared_error" else -np.inf, 1 if name == "r_squared" else np.inf)
