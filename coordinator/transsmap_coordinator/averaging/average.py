"""Trans-SMAP: average the candidates with the weights that cross-validate best on the target's rows."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.averaging.candidates import Shortlist
from transsmap_coordinator.averaging.crossval import Candidates, Folded
from transsmap_coordinator.averaging.methods import Method
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.weights import solve_weights
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Floats
from transsmap_shared.threads import one_blas_thread

_WIDE = 1000  # columns, from which a factorisation is long enough for threads to pay


@dataclass(frozen=True)
class WeightedFit:
    shortlist: Shortlist
    candidates: Candidates
    weights: Floats

    @classmethod
    def of(cls, target: Folded, panel: Panel, method: Method) -> Self:
        with one_blas_thread() if target.basis.size < _WIDE else nullcontext():
            shortlist = method.shortlist(target, panel)
        return cls._among(shortlist, Candidates.join([*shortlist.lead, shortlist.own, *shortlist.borrowed]))

    @classmethod
    def _among(cls, shortlist: Shortlist, candidates: Candidates) -> Self:
        return cls(
            shortlist, candidates, solve_weights(shortlist.target.design, candidates.held_out, shortlist.penalty)
        )

    @property
    def target(self) -> Folded:
        return self.shortlist.target

    @cached_property
    def theta(self) -> Floats:
        return self.weights @ self.candidates.theta

    @cached_property
    def site_weights(self) -> dict[str, float]:
        shares = (self.weights @ self.candidates.credit).tolist()
        return dict(zip([TARGET, *self.shortlist.panel.sites], shares, strict=True))

    @property
    def dispersion(self) -> float:
        return (self.shortlist.posteriors[0][1] if self.shortlist.posteriors else self.target.own_fit).dispersion

    @property
    def covariance(self) -> Floats:
        """Of θ: the posterior's where the method has one, and else that of the target's own fit, which is wider."""
        if not self.shortlist.posteriors:
            fit = self.target.own_fit
            return fit.dispersion * fit.inverse.matrix
        total = np.zeros(())
        for share, fit in self.shortlist.posteriors:
            away = fit.theta - self.theta
            total = total + share * (fit.dispersion * fit.inverse.matrix + np.outer(away, away))
        return total

    def alone(self) -> Self:
        """What the same method gives without sources."""
        return self._among(
            replace(self.shortlist, posteriors=[(1.0, fit) for _, fit in self.shortlist.posteriors[-1:]]),
            self.shortlist.own,
        )
