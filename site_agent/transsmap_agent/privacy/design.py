"""The columns of the private fit: the constant, and the shared, local and smooth terms on their standard scale."""

from functools import lru_cache

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import ndtr, ndtri

from transsmap_shared.arrays import Floats
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.table.rows import Rows

_QUANTILES = (np.arange(1000) + 0.5) / 1000
_WIDEST = 4.0  # standard deviations, beyond which a spline is flat unless its column has a range
_STEPS = 1 << 13  # of a spline's table, which is several times quicker to read than the spline
BITS, _FRACTION_BITS = 24, 14  # a standard column is held to ±1,024, in steps of 2⁻¹⁴


def number(name: str) -> Coefficient:
    return Coefficient(((name, None),), (name,))


def scale_of(study: Study) -> StandardScale:
    """The standard scale of all that a site fits, with each smooth column as a plain number."""
    smooth = [number(name) for name in study.smooth if name in study.variables]
    return StandardScale.of(study, [*study.local_coefficients, *smooth])


def size_of(study: Study, automatic_df: int) -> int:
    smooth = sum(term.df or automatic_df for name, term in study.smooth.items() if name in study.variables)
    return 1 + len(study.coefficients) + len(study.local_coefficients) + smooth


class Design:
    """The scale's first `linear` terms, and for each of the rest a spline, with the values between which it is used.

    `moments` are the mean products of the columns, as the figures have them.
    """

    def __init__(self, scale: StandardScale, automatic_df: int) -> None:
        study, self.scale, self.splines = scale.study, scale, []
        self.linear = linear = scale.p + len(study.local_coefficients)
        for at in range(linear, len(scale.terms)):
            term, ends = study.smooth[scale.names[at]], np.array([-_WIDEST, _WIDEST])
            if term.range and (term.range[0] > 0 or not term.transform):
                ends = ((np.log(term.range) if term.transform else term.range) - scale.centres[at]) / scale.scales[at]
            low, high = float(np.clip(ends[0], -100, -1)), float(np.clip(ends[1], 1, 100))
            df = term.df or automatic_df
            self.splines.append((_spline(low, high, df, min(term.degree, df)), low, high))
        self.moments = np.eye(size_of(study, automatic_df))
        self.moments[1 : 1 + linear, 1 : 1 + linear] = scale.moments[:linear, :linear]

    def whitened(self, whitener: Floats, rows: Rows) -> Floats:
        """The columns times a matrix that is `short` for BITS: a line for each, with an entry for each row."""
        lines, whole, at = self.scale.columns(rows).T, np.ones((len(whitener), len(rows))), 1 + self.linear
        whole[1:at] = lines[: self.linear]
        for (spline, low, high), line in zip(self.splines, lines[self.linear :], strict=True):
            nearest = np.rint((np.clip(line, low, high) - low) * (_STEPS / (high - low))).astype(np.intp)
            whole[at : (at := at + len(spline))] = spline.take(nearest, axis=1)
        whole *= 2.0**_FRACTION_BITS
        np.rint(np.clip(whole, -(2.0**BITS), 2.0**BITS, out=whole), out=whole)
        return np.asarray((whitener / 2.0**_FRACTION_BITS) @ whole)


def short(factor: Floats, bits: int) -> Floats:
    """Rounded to so few bits that its product with whole numbers of `bits` bits is exact.

    BLAS may then add in any order, so a row's result cannot depend on the rows beside it.
    """
    room = 52 - bits - factor.shape[-1].bit_length()
    step = 2.0 ** (np.frexp(max(np.abs(factor).max(), 1e-100))[1] - room)
    return np.asarray(np.rint(factor / step) * step)


@lru_cache(maxsize=64)
def _spline(low: float, high: float, df: int, degree: int) -> Floats:
    """A basis as R's bs() gives, for a standard normal cut to [low, high], and orthonormal under that law.

    The end pieces run on beyond the outer knots. Each line holds a curve's values, in even steps from `low` to `high`.
    """
    points = ndtri(ndtr(low) + _QUANTILES * (ndtr(high) - ndtr(low)))
    knots = np.pad(np.quantile(points, np.linspace(0, 1, df - degree + 2)), degree, mode="edge")
    basis = BSpline(knots, np.eye(df + 1), degree)(points)
    means = basis.mean(axis=0)
    _, sizes, axes = np.linalg.svd((basis - means) / np.sqrt(len(points)), full_matrices=False)
    whiten = axes[:df].T / sizes[:df]
    curves = BSpline(knots, whiten - means @ whiten, degree)  # B-splines add up to 1, so this centres them
    return np.ascontiguousarray(curves(np.linspace(low, high, _STEPS + 1)).T)
