"""An exact release has no noise, so it does without any row, or person, extreme enough to be read off it.

With uᵢ from `Examination.lens`, a row's partial leverage is ‖uᵢ‖², and its partial Cook's distance is
‖uᵢ‖² eᵢ² / ((1 − hᵢ)² p σ²), where hᵢ = xᵢᵀH⁻¹xᵢ. Rows of a yes/no or count outcome are weighted as in the fit.
For a person's rows U and e, the leverage is ‖U‖², and ‖Ue‖² takes the place of ‖uᵢ‖² eᵢ².
"""

from functools import partial

import numpy as np

from transsmap_agent.disclosure.examination import Examination, count_cells
from transsmap_agent.disclosure.influence import Influence, Spreads
from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import Design

_LEAST_SLACK = 1e-8  # a row with a column to itself has h = 1, and no influence on the others


def without_extremes(data: Dataset, rules: Rules) -> tuple[dict[str, Influence], list[int]]:
    """Each hazard's fit, and the lines that were dropped, the most influential first, until none broke the rules."""
    kept, keep, dropped = data, np.ones(data.n, bool), list[int]()
    while data.people - kept.people <= rules.max_dropped * data.people:
        fits = {prefix: Examination(view, count_cells(view, rules)) for prefix, view in kept.hazards.items()}
        worst = next((rows for rows in map(_most_influential, fits.values()) if rows is not None), None)
        if worst is None:
            return {prefix: _influence(found) for prefix, found in fits.items()}, sorted(dropped)
        dropped += np.concatenate(kept.map(lambda rows, out: rows.lines[out], worst)).tolist()
        keep[np.flatnonzero(keep)[worst]] = False
        kept = data.where(keep)
        progress(f"Dropped {len(dropped):,} influential rows; fitting again")
    raise DisclosureError(
        f"More than {rules.max_dropped:.0%} of the {counted(data.study)} are extreme enough to be read "
        "off exact coefficients. Look for wrong values, take the log of skewed columns, or share fewer terms."
    )


def _most_influential(found: Examination) -> Flags | None:
    """The worst row, or else all the worst person's rows, if any breaks the limits on leverage and Cook's distance."""
    if not len(found.released):
        return None
    data, rules, theta, inverse = found.data, found.cells.rules, found.fit.theta, found.fit.inverse.matrix
    lens, most_shift = found.lens(inverse), rules.max_cook * len(found.released) * max(found.fit.dispersion, 1e-12)

    def excess(leverage: Floats, shift: Floats, hat: Floats) -> Floats:
        """As a multiple of what the rules allow."""
        cook = shift / np.maximum(1 - hat, _LEAST_SLACK) ** 2 / most_shift
        return np.asarray(np.maximum(leverage / rules.max_leverage, cook))

    def worst(design: Design, person: Ints | None = None) -> list[tuple[float, int]]:
        """The largest excess of a row, with its place in the chunk, and then that of a person, with their number."""
        root, residual = design.outcome.linearise(design.y, design.eta(theta))
        u = lens @ design.matrix.T * root
        leverage = np.einsum("ji,ji->i", u, u)
        hat = np.einsum("ji,ji->i", inverse @ design.matrix.T, design.matrix.T) * root**2
        rows, people = np.append(excess(leverage, leverage * residual**2, hat), 0.0), [(0.0, 0)]
        if person is not None and len(person):
            total, squares, visits = each_person(np.array([leverage, residual**2, np.ones(len(person))]), person)
            for suspect in np.unique(person)[excess(total, total * squares / visits, total) > 1]:  # a cheap bound
                theirs = person == suspect
                own, shift = np.linalg.norm(u[:, theirs], 2) ** 2, u[:, theirs] @ residual[theirs]
                # A person's visits are alike, so their Cook's distance is taken for each visit.
                people.append((float(excess(own, shift @ shift / theirs.sum(), own)), int(suspect)))
        return [(float(rows.max()), int(rows.argmax())), max(people)]

    rows, people = zip(*found.designs.map(worst, *repeated(data)), strict=True)
    chunk = max(range(len(rows)), key=lambda index: rows[index][0])
    if rows[chunk][0] > 1:
        return np.asarray(np.arange(data.n) == sum(data.chunks.sizes[:chunk]) + rows[chunk][1])
    return np.asarray(data.person == max(people)[1]) if max(people)[0] > 1 else None


def _influence(found: Examination) -> Influence:
    """A row's spread is √(dispersion × variance), and for a count at least that of a count of 1.

    An outcome with two values has the distance to the farther one instead, and a time to an event has 1.
    """
    outcome, events, theta = found.basis.outcome, found.data.events, found.fit.theta
    dispersion, floor, ends = found.fit.dispersion, 0.0, None
    if found.cells.two_valued:
        seen = np.concatenate(found.designs.map(lambda design: np.unique(design.y)))
        ends = seen.min(), seen.max()
    elif not outcome.separable:
        dispersion, floor = 0.0, 1.0
    elif events is not None:
        squares = sum(found.designs.map(partial(_squares_above_zero, theta))) / np.count_nonzero(events)
        floor = max(1.0, np.sqrt(squares) * (events.mean() < 0.5))  # where most are zero, the others set it

    def spreads(design: Design) -> Spreads:
        root, pearson = outcome.linearise(design.y, design.eta(theta))
        residual, spread = pearson * root, np.maximum(np.sqrt(dispersion) * root, floor)
        if ends:
            spread = np.maximum(ends[1] - design.y + residual, design.y - residual - ends[0])
        return design, residual, spread, root**2

    return Influence(found, found.fit, found.designs.then(spreads))


def _squares_above_zero(theta: Floats, design: Design) -> float:
    return float(np.sum((design.y - design.outcome.inverse_link(design.eta(theta))) ** 2, where=design.y > 0))
