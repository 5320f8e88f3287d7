"""A group of rows in another unit, as where one laboratory reports creatinine in µmol/L, flattens a column's effect."""

import math

import numpy as np

from transsmap_shared.table.checks.missing_codes import CodeFinder
from transsmap_shared.thresholds import FEW_EVENTS
from transsmap_shared.wording import number

LEAST_GAP = 4
SURE_FACTOR = 15
"""Very ill people may have ten times the usual value, so a group that is nearer than this must stand out more."""
_FACTOR_BELOW = 35
_LEAST_DISTINCT = 10
_LISTED_ROWS = 12


def other_unit(column: CodeFinder) -> str | None:
    """What to say of a column in which several people's values lie a large factor away from all the others'.

    On a logarithmic scale, the gap must be several times the spread of the larger group, and the smaller group
    no wider than that. A long tail has no such gap, and a lone value is left to the fit.
    """
    values, people, lines = column.kept
    ordered = np.sort(values)
    zeros, known = ordered.searchsorted([0, np.inf], "right").tolist()
    if known - zeros < _LEAST_DISTINCT + FEW_EVENTS or ordered[0] < 0:
        return None
    logs = np.log(ordered := ordered[zeros:known])
    for cut in (logs[1:] - logs[:-1] >= math.log(LEAST_GAP)).nonzero()[0].tolist():
        few, many = sorted([slice(cut + 1), slice(cut + 1, None)], key=lambda part: len(logs[part]))
        if len(set(logs[few].tolist())) < FEW_EVENTS:
            continue
        least, most = ordered[many][[0, -1]]
        usual = np.log(column.first[(least <= column.first) & (column.first <= most)])
        if len(np.unique(usual)) < _LEAST_DISTINCT:
            continue
        gap, (low, middle, high) = logs[cut + 1] - logs[cut], np.percentile(usual, [10, 50, 90])
        theirs = np.percentile(logs[few], [25, 50, 75])
        factor, spread = np.exp(abs(theirs[1] - middle)), high - low
        # On a scale that reaches down to zero, a few small values are any factor away from the rest.
        if theirs[1] < middle and (factor < _FACTOR_BELOW or zeros):
            continue
        apart = gap >= (2.2 if factor >= SURE_FACTOR else 4) * spread and np.ptp(theirs) <= 1.2 * spread
        odd = np.flatnonzero((values > most) | ((values > 0) & (values < least)))
        if apart and len(np.unique(people[odd])) >= FEW_EVENTS:
            rows = ", ".join(map(str, np.sort(lines[odd])[:_LISTED_ROWS])) + " and others" * (len(odd) > _LISTED_ROWS)
            return (
                f"seems to mix two units. It is about {number(np.exp(theirs[1]), 2)} in rows {rows}, and "
                f"about {number(np.exp(middle), 2)} in the rest, with nothing between. Convert those rows, in the "
                "table or with 'derive'. If the values are right, give the column a 'range' that covers them."
            )
    return None
