"""Which numeric columns to draft as curves, and with which knots."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from scipy.special import fdtrc

from transsmap.drafting.survey import Column
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.rounding import roughly
from transsmap_shared.thresholds import FEW_PEOPLE

MAX_CURVES = 10
MIN_DISTINCT = 15
ROWS_A_CURVE = 40
MIN_GAIN = 0.003  # of the residual sum of squares
SIGNIFICANCE = 0.01
MAX_ROWS = 20_000
MAX_COLUMNS = 100

_PERCENTILES = ([20, 50, 80], [33, 67], [50])


def curved_columns(outcome: Floats, columns: Mapping[Column, Floats]) -> list[Column]:
    """The columns whose effect plainly bends, the plainest first.

    With every column in a linear fit, each in turn also gets a cubic in its ranks, and an F-test decides.
    """
    rows = np.flatnonzero(~np.isnan(outcome))[:MAX_ROWS]
    y = outcome[rows] / max(np.abs(outcome[rows]).max(initial=0), 1e-300)
    filled = {name: _standard(values[rows]) for name, values in list(columns.items())[:MAX_COLUMNS]}
    design = [np.ones(len(y)), *filled.values()]
    candidates = [name for name, values in filled.items() if len(np.unique(values)) >= MIN_DISTINCT]
    chosen: list[Column] = []
    while candidates and len(chosen) < min(MAX_CURVES, len(y) // ROWS_A_CURVE, (len(y) - len(design)) // 10):
        basis = np.linalg.qr(np.column_stack(design))[0]
        residual = y - basis @ (basis.T @ y)
        gains = {name: _gain(basis, residual, _cubic(filled[name])) for name in candidates}
        best, spare = max(gains, key=gains.__getitem__), len(y) - len(design) - 3
        statistic = gains[best] / max(1 - gains[best], 1e-12) * spare / 3
        if gains[best] < MIN_GAIN or fdtrc(3, spare, statistic) * len(gains) > SIGNIFICANCE:
            break
        chosen.append(best)
        candidates.remove(best)
        design += list(_cubic(filled[best]).T)
    return chosen


def round_knots(values: Floats, people: Ints, most: int) -> list[float]:
    """Up to `most` round numbers near percentiles, with at least FEW_PEOPLE people strictly inside each stretch.

    They are multiples of 1, 2 or 5 times a power of ten, and so coarse that none is one person's value.
    """
    if not len(values) or not (width := float(np.ptp(np.percentile(values, [20, 80])))) > 0:
        return []
    for percentiles in _PERCENTILES[-most:]:
        knots = sorted({roughly(q, width / 4) for q in np.percentile(values, percentiles).tolist()})
        knots = [knot for knot in knots if values.min() < knot < values.max()]
        stretches = ((low < values) & (values < high) for low, high in pairwise([-math.inf, *knots, math.inf]))
        if knots and all(len(np.unique(people[inside])) >= FEW_PEOPLE for inside in stretches):
            return knots
    return []


def _standard(values: Floats) -> Floats:
    known = values[~np.isnan(values)]
    if not known.any():
        return np.zeros(len(values))
    scale = np.abs(known).max()
    return np.asarray(np.nan_to_num(values / scale - (known / scale).mean()))


def _cubic(values: Floats) -> Floats:
    ranks = np.searchsorted(np.sort(values), values)
    return np.vander(2 * ranks / len(values) - 1, 4)[:, :3].astype(float)


def _gain(basis: Floats, residual: Floats, added: Floats) -> float:
    added = added - basis @ (basis.T @ added)
    fitted = added @ np.linalg.lstsq(added, residual)[0]
    return float(fitted @ fitted / max(residual @ residual, 1e-12))
