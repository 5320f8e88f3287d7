"""Finding a row, or a person, extreme enough to be read off an exact release, which has no noise.

With A the penalised Gram matrix and R the released terms, uᵢ = (A⁻¹_RR)^(−1/2) (A⁻¹xᵢ)_R is row i with all
other columns projected out, whitened. Its partial leverage is ‖uᵢ‖², and its partial Cook's distance is
‖uᵢ‖² eᵢ² / ((1 − hᵢ)² p σ²), where hᵢ = xᵢᵀA⁻¹xᵢ. Rows of a yes/no or count outcome are weighted as in the fit.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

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

    def parts(self, design: Design) -> tuple[Floats, Floats, Floats]:
        """u (one column a row), e, and the weights' roots."""
        root, residual = design.outcome.linearise(design.y, design.eta(self.theta))
        return self.whiten @ design.matrix.T * root, residual, root

    def worst_row(self, design: Design) -> tuple[float, int]:
        u, residual, root = self.parts(design)
        leverage = np.einsum("ji,ji->i", u, u)
        hat = np.einsum("ji,ji->i", self.inverse @ design.matrix.T, design.matrix.T) * root**2
        cook = leverage * (residual / np.maximum(1 - hat, _LEAST_SLACK)) ** 2
        scores = np.append(self._score(leverage, cook), 0.0)
        return float(scores.max()), int(scores.argmax())

    def sums(self, design: Design, person: Ints) -> tuple[Ints, Floats]:
        """The people in a chunk, and the leverage and squared residuals that each adds up to."""
        u, residual, _ = self.parts(design)
        people, at = np.unique(person, return_inverse=True)
        return people, np.array([np.bincount(at, (u**2).sum(axis=0)), np.bincount(at, residual**2)])

    def of_person(self, leverage: Floats, pull: Floats, visits: Ints) -> Floats:
        """A person's visits are alike, so their Cook's distance is taken for each visit."""
        cook = pull / visits / np.maximum(1 - leverage, _LEAST_SLACK) ** 2
        return self._score(leverage, cook)

    def _score(self, leverage: Floats, cook: Floats) -> Floats:
        return np.maximum(leverage / self.leverage_limit, cook / self.cook_limit)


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
    worst = local.designs.map(gauge.worst_row)
    chunk = max(range(len(worst)), key=lambda index: worst[index][0])
    if worst[chunk][0] > 1:
        return np.asarray(np.arange(data.n) == sum(data.chunks.sizes[:chunk]) + worst[chunk][1])
    return None if data.person is None else _worst_person(data.person, local, gauge)


def _worst_person(person: Ints, local: LocalFit, gauge: _Gauge) -> Flags | None:
    """For a person's rows U and e, leverage is ‖U‖² and the pull is ‖Ue‖². Cheap bounds pick the suspects."""
    visits = np.bincount(person)
    totals = np.zeros((2, len(visits)))
    for people, sums in local.designs.map(gauge.sums, person):
        totals[:, people] += sums
    suspects = np.flatnonzero(gauge.of_person(totals[0], totals[0] * totals[1], visits) > 1)
    if not len(suspects):
        return None
    chosen = np.isin(person, suspects)
    pieces = local.designs.map(partial(_parts_of, gauge), chosen)
    u, residual = (np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True))
    theirs = [person[chosen] == suspect for suspect in suspects]
    leverage = np.array([np.linalg.norm(u[:, rows], 2) ** 2 for rows in theirs])
    pull = np.array([np.sum((u[:, rows] @ residual[rows]) ** 2) for rows in theirs])
    scores = gauge.of_person(leverage, pull, visits[suspects])
    return np.asarray(person == suspects[scores.argmax()]) if scores.max() > 1 else None


def _parts_of(gauge: _Gauge, design: Design, chosen: Flags) -> tuple[Floats, Floats]:
    return gauge.parts(design.take(chosen))[:2]
