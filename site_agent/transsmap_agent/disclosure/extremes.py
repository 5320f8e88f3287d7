"""Finding a row, or a person, extreme enough to be read off an exact release, which has no noise.

With A the penalised Gram matrix and R the released terms, uᵢ = (A⁻¹_RR)^(−1/2) (A⁻¹xᵢ)_R is row i with all
other columns projected out, whitened. Its partial leverage is ‖uᵢ‖², and its partial Cook's distance is
‖uᵢ‖² eᵢ² / ((1 − hᵢ)² p σ²), where hᵢ = xᵢᵀA⁻¹xᵢ. Rows of a yes/no or count outcome are weighted as in the fit.
For a person's rows U and e, the leverage is ‖U‖², and ‖Ue‖² takes the place of ‖uᵢ‖² eᵢ².
"""

from dataclasses import dataclass

import numpy as np

from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.learners import LocalFit

_LEAST_SLACK = 1e-8  # a row with a column to itself has h = 1, and no influence on the others


@dataclass(frozen=True)
class _Gauge:
    """Scores influence as a multiple of what the rules allow."""

    theta: Floats
    inverse: Floats
    whiten: Floats
    leverage_limit: float
    cook_limit: float
    """Times p σ²."""

    def worst(self, design: Design, person: Ints | None = None) -> list[tuple[float, int]]:
        """The highest score of a row, and then of a person, in a chunk of `by_person`, each with its place."""
        root, residual = design.outcome.linearise(design.y, design.eta(self.theta))
        u = self.whiten @ design.matrix.T * root
        leverage = np.einsum("ji,ji->i", u, u)
        hat = np.einsum("ji,ji->i", self.inverse @ design.matrix.T, design.matrix.T) * root**2
        scores = np.append(self._score(leverage, leverage * residual**2, hat), 0.0)
        found = [(float(scores.max()), int(scores.argmax())), (0.0, 0)]
        if person is not None and len(person):
            total, squares, visits = each_person(np.array([leverage, residual**2, np.ones(len(person))]), person)
            suspects = self._score(total, total * squares / visits, total) > 1  # cheap bounds on the two below
            for suspect in np.unique(person)[suspects]:
                rows = person == suspect
                own, shift = np.linalg.norm(u[:, rows], 2) ** 2, u[:, rows] @ residual[rows]
                # A person's visits are alike, so their Cook's distance is taken for each visit.
                score = float(self._score(own, shift @ shift / rows.sum(), own))
                found[1] = max(found[1], (score, int(suspect)))
        return found

    def _score(self, leverage: Floats, shift: Floats, hat: Floats) -> Floats:
        cook = shift / np.maximum(1 - hat, _LEAST_SLACK) ** 2
        return np.asarray(np.maximum(leverage / self.leverage_limit, cook / self.cook_limit))


def most_influential(data: Dataset, local: LocalFit, released: Flags, rules: Rules) -> Flags | None:
    """The worst row, or all the worst person's rows, if any breaks the rules."""
    fit = local.fit
    terms = np.flatnonzero(released & ~fit.prior.held[: len(released)])
    if not len(terms):
        return None
    inverse = fit.inverse.matrix
    values, vectors = np.linalg.eigh(inverse[terms[:, None], terms])
    whiten = (vectors / np.sqrt(np.maximum(values, 1e-16 * values[-1]))).T @ inverse[terms]
    cook_limit = rules.max_cook * len(terms) * max(fit.dispersion, 1e-12)
    gauge = _Gauge(fit.theta, inverse, whiten, rules.max_leverage, cook_limit)
    rows, people = zip(*local.designs.map(gauge.worst, *repeated(data)), strict=True)
    chunk = max(range(len(rows)), key=lambda index: rows[index][0])
    if rows[chunk][0] > 1:
        return np.asarray(np.arange(data.n) == sum(data.chunks.sizes[:chunk]) + rows[chunk][1])
    return np.asarray(data.person == max(people)[1]) if max(people)[0] > 1 else None
