"""How far a curve is drawn: between round values that leave a group of people beyond each end."""

import numpy as np

from transsmap_coordinator.evidence.uncertainty import People
from transsmap_shared.arrays import Floats
from transsmap_shared.rounding import round_above, round_below, round_step
from transsmap_shared.thresholds import FEW_PEOPLE

Span = tuple[float, float]


def inner_span(values: Floats, person: People, *, logged: bool) -> Span | None:
    """None where the column has too few people or distinct values."""
    order, ends = np.argsort(values)[: np.count_nonzero(~np.isnan(values))], []
    for rows in (order, order[::-1]):
        firsts = rows if person is None else rows[np.sort(np.unique(person[rows], return_index=True)[1])]
        if len(firsts) < 2 * FEW_PEOPLE:
            return None
        ends.append(float(values[firsts[FEW_PEOPLE - 1]]))
    low, high = ends
    near, far = (round_step(end / 4 if logged and high > 4 * low else (high - low) / 12) for end in ends)
    low, high = round_above(low, near), round_below(high, far)
    return (low, high) if low < high else None
