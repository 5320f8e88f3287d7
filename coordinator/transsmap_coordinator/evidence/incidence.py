"""The risk of an event by a time, from its own hazard and that of the competing causes."""

import numpy as np

from transsmap_shared.arrays import Floats

_CELLS = 2_000_000  # the most numbers in one block of rows


def incidence(hazards: Floats, ratios: Floats, entered: Floats, until: Floats) -> Floats:
    """Each row's cumulative incidence between two times, as R's survfit gives it for a multi-state Cox model.

    Over a stretch in which a row gains the cumulative hazards a and b, it has the event with probability
    a / (a + b) × (1 − exp(−a − b)), if it is still free of both when the stretch begins. That is exact where both
    hazards are constant over the stretch.

    Parameters
    ----------
    hazards
        The baseline cumulative hazards at the ends of the stretches: a line for the event, and one for the competing
        causes if there are any.
    ratios
        exp(η), with a line for each hazard and a column for each row.
    entered
        The baseline cumulative hazards at each row's entry, in the same shape.
    until
        Those at the times asked for, with a line for each hazard and a column for each time.

    Returns
    -------
    ndarray
        A line of risks for each time. The risk by a time before a row's entry is 0.
    """
    if len(hazards) == 1:
        return np.asarray(-np.expm1(-np.maximum(until.T - entered, 0) * ratios))
    ends = np.sort(np.hstack([np.zeros((2, 1)), np.minimum(hazards, until.max(axis=1)[:, None]), until]), axis=1)
    ends = ends[:, np.append(np.diff(ends).any(axis=0), True)]
    asked = np.searchsorted(ends.sum(axis=0), until.sum(axis=0))
    found, step = np.zeros((until.shape[1], ratios.shape[1])), max(_CELLS // ends.size, 1)
    for rows in (slice(at, at + step) for at in range(0, ratios.shape[1], step)):
        ours, others = np.maximum(ends[:, :, None] - entered[:, None, rows], 0) * ratios[:, None, rows]
        gains, both = np.diff(ours, axis=0, prepend=0), np.diff(ours + others, axis=0, prepend=0)
        free = np.exp(-np.vstack([np.zeros_like(both[:1]), (ours + others)[:-1]]))
        found[:, rows] = np.cumsum(free * -np.expm1(-both) * gains / np.maximum(both, 1e-300), axis=0)[asked]
    return np.minimum(found, 1)
