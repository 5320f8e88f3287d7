"""How many people each coefficient rests on, and its variance.

With H the penalised curvature, a residual of one spread in row i moves θ by dᵢ = H⁻¹xᵢ × spread. A person with v rows,
whose residuals have the correlation r, has the part c = Σdᵢ² + r (v − 1)/v (Σdᵢ)² in each coefficient. The coefficient
then rests on (Σc)² / Σc² effective people.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.learners import LocalFit

MIN_EFFECTIVE = 8

Spreads = Callable[[Design], tuple[Floats, Floats, Floats]]
"""From a chunk to each row's residual, the size that it might have had, and its weight in the curvature."""


@dataclass(frozen=True)
class Influence:
    effective: Floats
    sandwich: Floats
    """Each coefficient's variance, from each person's actual residuals."""
    correlation: float

    @classmethod
    def of(cls, data: Dataset, local: LocalFit, moves: Floats, spreads: Spreads) -> Self:
        """`data` comes from `by_person`, and `moves` holds the coefficients' rows of H⁻¹."""
        designs, correlation = local.designs, 0.0
        if person := repeated(data):
            together, apart, pairs = np.sum(designs.map(partial(_likeness, spreads), *person), axis=0)
            correlation = float(np.clip((together / (apart + 1e-300) - 1) / (pairs / data.n), 0, 1))
        total, squares, sandwich = np.sum(designs.map(partial(_parts, spreads, moves, correlation), *person), axis=0)
        return cls(total**2 / (squares + 1e-300), sandwich, correlation)


def unclipped(data: Dataset, local: LocalFit, *, two_valued: bool) -> Spreads:
    """For an exact release. A row's spread is √(dispersion × variance), and for a count at least that of a count of 1.

    An outcome with two values has the distance to the farther one instead, and a time to an event has 1.
    """
    outcome, theta, dispersion, floor, ends = data.study.outcome, local.fit.theta, local.fit.dispersion, 0.0, None
    if two_valued:
        found = np.array(
            local.designs.map(lambda design: (design.y.min(initial=np.inf), design.y.max(initial=-np.inf)))
        )
        ends = found[:, 0].min(), found[:, 1].max()
    elif not outcome.separable:
        dispersion, floor = 0.0, 1.0
    elif data.events is not None:
        squares = sum(local.designs.map(partial(_squares_above_zero, theta))) / np.count_nonzero(data.events)
        floor = max(1.0, np.sqrt(squares) * (data.events.mean() < 0.5))  # where most are zero, the others set it
    return partial(_unclipped, theta, dispersion, floor, ends)


def _unclipped(
    theta: Floats, dispersion: float, floor: float, ends: tuple[float, float] | None, design: Design
) -> tuple[Floats, Floats, Floats]:
    root, pearson = design.outcome.linearise(design.y, design.eta(theta))
    residual, spread = pearson * root, np.maximum(np.sqrt(dispersion) * root, floor)
    if ends:
        spread = np.maximum(ends[1] - design.y + residual, design.y - residual - ends[0])
    return residual, spread, root**2


def _squares_above_zero(theta: Floats, design: Design) -> float:
    return float(np.sum((design.y - design.outcome.inverse_link(design.eta(theta))) ** 2, where=design.y > 0))


def _likeness(spreads: Spreads, design: Design, person: Ints) -> Floats:
    residual, spread, _ = spreads(design)
    sizes = residual / spread
    totals, visits = each_person(np.array([sizes, np.ones(len(sizes))]), person)
    return np.array([totals @ totals, sizes @ sizes, visits @ (visits - 1)])


def _parts(spreads: Spreads, moves: Floats, correlation: float, design: Design, person: Ints | None = None) -> Floats:
    """Σc, Σc² and the sum of the squared scores, for each coefficient."""
    (residual, spread, weight), shifts = spreads(design), moves @ design.matrix.T
    if not design.outcome.separable:  # the baseline hazard takes up the mean of the rows at risk
        shifts -= (shifts @ weight / weight.sum())[:, None]
    scores = each_person(shifts * residual, person)
    shifts *= spread
    parts = each_person(shifts**2, person)
    if person is not None:
        parts += correlation * (1 - 1 / each_person(np.ones(len(person)), person)) * each_person(shifts, person) ** 2
    return np.array([parts.sum(axis=1), np.vecdot(parts, parts), np.vecdot(scores, scores)])
