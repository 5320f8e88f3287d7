"""Trans-SMAP: average the candidates with the weights that cross-validate best on the target's rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from transsmap_coordinator.candidates import credit_to, refitted, swapped
from transsmap_coordinator.crossval import Candidates, Folded
from transsmap_coordinator.weights import solve_weights
from transsmap_shared.arrays import Floats
from transsmap_shared.blocks import Blocked
from transsmap_shared.smoothness import fit_smooth

Method = Literal["auto", "refit", "paper"]


@dataclass(frozen=True)
class Average:
    target: Folded
    candidates: Candidates
    weights: Floats

    @property
    def theta(self) -> Floats:
        return self.weights @ self.candidates.theta

    @property
    def site_weights(self) -> Floats:
        """The target's, then each source's."""
        return self.weights @ self.candidates.credit


def estimate(table: Blocked, sources: Floats, method: Method, folds: int) -> Average:
    """`sources` has one β a row, on the basis's scale, with NaN where withheld."""
    target = Folded.of(table, folds)
    prior = fit_smooth(table.basis, table.design.expand, table.design.n).prior
    own = target.fit(prior)
    others = swapped(target, own, sources) if method == "paper" else refitted(target, prior, sources)
    candidates = Candidates.join([target.candidates(own, credit_to(np.zeros(1, int), sources)), *others])
    return Average(target, candidates, solve_weights(target.design, candidates.held_out))
