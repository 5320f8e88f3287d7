"""A group of rows in another unit, as where one laboratory reports creatinine in µmol/L, flattens a column's effect."""

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.thresholds import FEW_EVENTS
from transsmap_shared.wording import number

LEAST_GAP = 4
_LEAST_DISTINCT = 10
_SPREADS = 5  # of the interquartile range, which is twice the distance from the 5th to the 95th percentile
_LISTED_ROWS = 12


def other_unit(values: Floats, people: Ints, lines: Ints) -> str | None:
    """What to say of a column in which several people's values lie a large factor away from all the others'.

    On a logarithmic scale, the gap must be far wider than the larger group, and the smaller group no wider than the
    gap. A long tail has no such gap, and a lone value is left to the fit.
    """
    order = np.flatnonzero(values > 0)
    if len(order) < _LEAST_DISTINCT + FEW_EVENTS or (values < 0).any():
        return None
    order = order[np.argsort(values[order])]
    logs = np.log(values[order])
    for cut in np.flatnonzero(np.diff(logs) >= np.log(LEAST_GAP)) + 1:
        few, many = sorted([slice(cut), slice(cut, None)], key=lambda part: len(logs[part]))
        gap, (low, middle, high) = logs[cut] - logs[cut - 1], np.percentile(logs[many], [25, 50, 75])
        odd = order[few]
        varied = len(np.unique(logs[many])) >= _LEAST_DISTINCT and len(np.unique(logs[few])) >= FEW_EVENTS
        spread = max(_SPREADS * (high - low), np.ptp(np.percentile(logs[few], [25, 75])))
        if varied and gap >= spread and len(np.unique(people[odd])) >= FEW_EVENTS:
            rows = ", ".join(map(str, np.sort(lines[odd])[:_LISTED_ROWS])) + " and others" * (len(odd) > _LISTED_ROWS)
            return (
                f"seems to mix two units. It is about {number(np.exp(np.median(logs[few])), 2)} in rows {rows}, and "
                f"about {number(np.exp(middle), 2)} in the rest, with nothing between. Convert those rows, in the "
                "table or with 'derive'. If the values are right, give the column a 'range' that covers them."
            )
    return None
