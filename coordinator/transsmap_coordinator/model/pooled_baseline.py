"""The network's baseline hazard, and what a site's own rows make of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.model.baseline import Baseline
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.errors import FitError
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.thresholds import FEW_PEOPLE

_SHAPE_EVENTS = 10.0
"""With this many events expected in a piece, the site's own hazard within it counts as much as a constant one."""


@dataclass(frozen=True)
class Pieces:
    """A site's log hazard in each piece of time, as a normal distribution."""

    ends: Floats
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, pool: Pool, shift: float) -> Self:
        """For a site of which nothing is known, and a patient whose η is `shift` above the average patient's."""
        scale, consensus = pool.scale, pool.consensus
        covariance = (consensus.covariance + consensus.between)[scale.p :, scale.p :]
        return cls(np.array(scale.times), scale.baseline(consensus.mean) + shift, covariance)

    def given(self, events: Floats, exposure: Floats) -> Self:
        """The posterior mode and its curvature, when each piece's events are Poisson about hazard × exposure."""
        root = np.linalg.cholesky(self.covariance)

        def expected(z: Floats) -> Floats:
            return np.asarray(exposure * np.exp(np.minimum(self.mean + root @ z, 300)))

        def cost(z: Floats) -> tuple[float, Floats]:
            return expected(z).sum() - events @ root @ z + z @ z / 2, (expected(z) - events) @ root + z

        def curvature(z: Floats) -> Floats:
            return np.asarray(root.T * expected(z) @ root + np.eye(len(z)))

        z = minimize(cost, np.zeros(len(root)), jac=True, hess=curvature, method="trust-exact").x
        if not np.abs(np.linalg.solve(curvature(z), cost(z)[1])).max() < 1e-3:
            raise FitError("The target's follow-up does not fit the network's baseline hazard. Check its unit of time.")
        return type(self)(self.ends, self.mean + root @ z, root @ np.linalg.solve(curvature(z), root.T))

    @property
    def baseline(self) -> Baseline:
        added = np.exp(self.mean) * np.diff(self.ends, prepend=0)
        hazards, variances = added.cumsum(), (np.outer(added, added) * self.covariance).cumsum(0).cumsum(1).diagonal()
        jumps = (variances / np.maximum(hazards, 1e-300) + 1e-300).tolist()
        return Baseline(
            times=[0, *self.ends.tolist()], hazards=[0, *hazards.tolist()], jumps=[jumps[0], *jumps], stepped=False
        )

    def updated(self, sets: RiskSets, eta: Floats, person: Ints | None) -> Baseline:
        """Each piece moved by a site's rows. The more events they have, the more their own shape within it counts.

        Past the study's last time only the rows can speak, and they do so where there are enough people.
        """
        events, exposure = sets.exposure(self.ends, np.exp(np.clip(eta, -100, 100)))
        moved = self.given(events, exposure)
        pieces, people = moved.baseline, len(eta) if person is None else person.max() + 1
        if people < FEW_PEOPLE:
            return pieces
        own, expected = Baseline.fitted(sets, eta, person), exposure * np.exp(moved.mean)
        times = np.union1d(pieces.times, own.times)
        shares = np.append(expected**2 / (expected**2 + _SHAPE_EVENTS**2), 1.0)[np.searchsorted(self.ends, times)]
        shares *= times <= own.times[-1]
        theirs, ours = (np.diff(each.hazard(times), prepend=0) for each in (pieces, own))
        hazards = np.cumsum(shares * ours + (1 - shares) * theirs)
        later = np.interp(times, own.times, own.jumps) * np.cumsum(ours * (times > self.ends[-1]))
        jumps = np.interp(times, pieces.times, pieces.jumps)
        jumps = np.divide(jumps * pieces.hazard(times) + later, hazards, out=jumps, where=(hazards > 0) & (times > 0))
        return Baseline(times=times.tolist(), hazards=hazards.tolist(), jumps=jumps.tolist(), stepped=False)
