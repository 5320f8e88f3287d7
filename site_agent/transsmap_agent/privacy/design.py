"""The columns of the private fit: the constant, and the shared, local and smooth terms on their standard scale."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import ndtr, ndtri

from transsmap_shared.arrays import Floats
from transsmap_shared.regression.standard import StandardScale
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.table.rows import Rows

_QUANTILES = (np.arange(1000) + 0.5) / 1000
_WIDEST = 4.0  # standard deviations, beyond which a spline is flat unless its column has a range
_BITS, _FRACTION_BITS = 24, 14  # a standard column is held to ±1,024, in steps of 2⁻¹⁴


def number(name: str) -> Coefficient:
    return Coefficient(((name, None),), (name,))


def scale_of(study: Study) -> StandardScale:
    """The standard scale of all that a site fits, with each smooth column as a plain number."""
    smooth = [number(name) for name in study.smooth if name in study.variables]
    return StandardScale.of(study, [*study.local_coefficients, *smooth])


def size_of(study: Study, automatic_df: int) -> int:
    smooth = sum(term.df or automatic_df for name, term in study.smooth.items() if name in study.variables)
    return 1 + len(study.coefficients) + len(study.local_coefficients) + smooth


@dataclass(frozen=True)
class Design:
    scale: StandardScale
    splines: list[tuple[BSpline, float, float]]
    """For each of the scale's last terms, its basis and the standard values between which that is used."""

    @classmethod
    def of(cls, scale: StandardScale, automatic_df: int) -> Self:
        study, splines = scale.study, []
        for at in range(scale.p + len(study.local_coefficients), len(scale.terms)):
            term, ends = study.smooth[scale.names[at]], np.array([-_WIDEST, _WIDEST])
            if term.range and (term.range[0] > 0 or not term.transform):
                ends = ((np.log(term.range) if term.transform else term.range) - scale.centres[at]) / scale.scales[at]
            low, high = float(np.clip(ends[0], -100, -1)), float(np.clip(ends[1], 1, 100))
            df = term.df or automatic_df
            splines.append((_spline(low, high, df, min(term.degree, df)), low, high))
        return cls(scale, splines)

    @property
    def linear(self) -> int:
        return len(self.scale.terms) - len(self.splines)

    @cached_property
    def moments(self) -> Floats:
        """The mean products of the columns, as the figures have them."""
        curved = sum(spline.c.shape[1] for spline, _, _ in self.splines)
        moments = np.eye(1 + self.linear + curved)
        moments[1 : 1 + self.linear, 1 : 1 + self.linear] = self.scale.moments[: self.linear, : self.linear]
        return moments

    def whitened(self, whitener: Floats, rows: Rows) -> Floats:
        """The columns times a matrix from `as_whitener`: a line for each, with an entry for each row."""
        lines, whole, at = self.scale.columns(rows).T, np.ones((len(whitener), len(rows))), 1 + self.linear
        whole[1:at] = lines[: self.linear]
        for (spline, low, high), line in zip(self.splines, lines[self.linear :], strict=True):
            whole[at : (at := at + spline.c.shape[1])] = spline(np.clip(line, low, high)).T
        whole *= 2.0**_FRACTION_BITS
        np.rint(np.clip(whole, -(2.0**_BITS), 2.0**_BITS, out=whole), out=whole)
        return np.asarray((whitener / 2.0**_FRACTION_BITS) @ whole)


def as_whitener(matrix: Floats) -> Floats:
    return short(matrix, _BITS)


def short(factor: Floats, bits: int) -> Floats:
    """Rounded to so few bits that its product with whole numbers of `bits` bits is exact.

    BLAS may then add in any order, so a row's result cannot depend on the rows beside it.
    """
    room = 52 - bits - factor.shape[-1].bit_length()
    step = 2.0 ** (np.frexp(max(np.abs(factor).max(), 1e-100))[1] - room)
    return np.asarray(np.rint(factor / step) * step)


@lru_cache(maxsize=64)
def _spline(low: float, high: float, df: int, degree: int) -> BSpline:
    """A basis as R's bs() gives, for a standard normal cut to [low, high], and orthonormal under that law.

    The end pieces run on beyond the outer knots, so the curves span the column's whole range.
    """
    points = ndtri(ndtr(low) + _QUANTILES * (ndtr(high) - ndtr(low)))
    knots = np.pad(np.quantile(points, np.linspace(0, 1, df - degree + 2)), degree, mode="edge")
    basis = BSpline(knots, np.eye(df + 1), degree)(points)
    means = basis.mean(axis=0)
    _, sizes, axes = np.linalg.svd((basis - means) / np.sqrt(len(points)), full_matrices=False)
    whiten = axes[:df].T / sizes[:df]
    return BSpline(knots, whiten - means @ whiten, degree)  # B-splines add up to 1, so this centres them
