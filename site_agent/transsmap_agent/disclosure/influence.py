"""How many people each coefficient rests on, and its variance.

With H the penalised curvature, a residual of one spread in row i moves θ by dᵢ = H⁻¹xᵢ × spread. A person with v rows,
whose residuals have the correlation r, has the part c = Σdᵢ² + r (v − 1)/v (Σdᵢ)² in each coefficient. The coefficient
then rests on (Σc)² / Σc² effective people.
"""

from functools import partial

import numpy as np

from transsmap_agent.disclosure.examination import Examination
from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.smoothness import SmoothFit

MIN_EFFECTIVE = 8

Spreads = tuple[Design, Floats, Floats, Floats]
"""A chunk with each row's residual, the size that it might have had, and its weight in the curvature."""


class Influence:
    """Of the people on a `fit` to the examined rows. Each array has an entry for each of the examination's `names`."""

    def __init__(self, found: Examination, fit: SmoothFit, spreads: Chunks[Spreads]) -> None:
        self.found, self.fit, self.correlation = found, fit, 0.0
        if person := repeated(found.data):
            together, apart, pairs = np.sum(spreads.map(_likeness, *person), axis=0)
            self.correlation = float(np.clip((together / (apart + 1e-300) - 1) / (pairs / found.data.n), 0, 1))
        moves = _moves(found, fit)
        total, squares, self.sandwich = np.sum(spreads.map(partial(_parts, moves, self.correlation), *person), axis=0)
        self.effective, self.covariance = total**2 / (squares + 1e-300), moves[:, found.places]

    @property
    def withheld(self) -> dict[str, str]:
        """The coefficients that are barred, and those that rest on too few effective people, each with the reason.

        Which of two near twins the lasso keeps would tell as much as both their values. So where one that it leaves
        out rests on too few, so does any whose variance that one would double.
        """
        found, thin, own = self.found, self.effective < MIN_EFFECTIVE, self.covariance.diagonal()
        thin |= found.zeros & (own * found.data.n > 1e8)  # the same column as those kept
        lost = thin & found.zeros
        thin |= ~found.zeros & (self.covariance[lost] ** 2 / own[lost, None] > own).any(axis=0)
        reason = f"it rests on fewer than {MIN_EFFECTIVE} {counted(found.data.study)} in effect"
        return found.barred | {found.names[index]: reason for index in np.flatnonzero(thin)}

    @property
    def errors(self) -> Floats:
        """The sandwich estimate, by person. It is noisy where few people count, so the model's is a floor."""
        n, modelled = self.found.data.people, self.fit.dispersion * (1 - self.correlation) * self.covariance.diagonal()
        return np.asarray(np.sqrt(np.maximum(self.sandwich * n / (n - self.fit.edf), modelled)))


def _moves(found: Examination, fit: SmoothFit) -> Floats:
    """The coefficients' rows of H⁻¹. One that the lasso leaves out gets the row that it would have if it were added."""
    out = found.places[found.zeros]
    moves, gram = fit.inverse.matrix[found.places], fit.gram[out, : found.basis.size]
    added = -gram @ fit.inverse.matrix
    added[np.arange(len(out)), out] = 1.0
    moves[found.zeros] = added / np.maximum(np.vecdot(added, gram), 1e-9 * found.data.n)[:, None]
    return moves


def _likeness(spreads: Spreads, person: Ints) -> Floats:
    _, residual, spread, _ = spreads
    sizes = residual / spread
    totals, visits = each_person(np.array([sizes, np.ones(len(sizes))]), person)
    return np.array([totals @ totals, sizes @ sizes, visits @ (visits - 1)])


def _parts(moves: Floats, correlation: float, spreads: Spreads, person: Ints | None = None) -> Floats:
    """Σc, Σc² and the sum of the squared scores, for each coefficient."""
    design, residual, spread, weight = spreads
    shifts = moves @ design.matrix.T
    if not design.outcome.separable:  # the baseline hazard takes up the mean of the rows at risk
        shifts -= (shifts @ weight / weight.sum())[:, None]
    scores = each_person(shifts * residual, person)
    shifts *= spread
    parts = each_person(shifts**2, person)
    if person is not None:
        parts += correlation * (1 - 1 / each_person(np.ones(len(person)), person)) * each_person(shifts, person) ** 2
    return np.array([parts.sum(axis=1), np.vecdot(parts, parts), np.vecdot(scores, scores)])
