"""The standard scale: a study's columns, centred and scaled by its public figures and by no row.

A private release is fitted on it, and the network model is built on it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.design import linear_columns
from transsmap_shared.release.schedule import Figures
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.study.columns import Levelled
from transsmap_shared.table.rows import Rows

INDICATOR_SCALE = 0.5
"""Of a level or a column of 0 and 1. Its own small spread would make a rare level's rows very long."""

_NORMAL = ndtri((np.arange(400) + 0.5) / 400)
_NORMAL /= _NORMAL.std()


@dataclass(frozen=True)
class StandardScale:
    """For one outcome or hazard, β holds the slopes of `terms` and then the baseline, and zero is the figures' model.

    A number is centred on its mean and divided by its standard deviation. A stretch of a curve takes the mean and the
    spread that a normal column would give it, an indicator is centred on its share and divided by 0.5, an interaction
    is the product of its two standard columns, and a gap is 0. The baseline is the typical patient's intercept, or
    their log hazard in each piece of time, less `levels`. A gaussian outcome is divided by its standard deviation.

    Examples
    --------
    >>> scale = StandardScale.of(study)
    >>> eta = scale.columns(rows) @ beta[: scale.p] * scale.unit + scale.baseline(beta)
    """

    study: Study
    terms: tuple[Coefficient, ...]
    """The study's shared coefficients, and at a source its other columns after them."""
    centres: Floats
    scales: Floats
    """For each of `terms`. An interaction has 0 and 1."""
    moments: Floats
    """The mean products of the columns, were each of the study's independent of the others, and numbers normal."""
    unit: float
    levels: Floats
    """The baseline that the figures imply, in the study's units."""
    times: tuple[float, ...] | None

    @classmethod
    def of(cls, study: Study, others: Sequence[Coefficient] = ()) -> Self:
        """From the figures of a study with one hazard. `others` are further columns, to follow the shared ones."""
        terms, outcome = (*study.coefficients, *others), study.outcome
        centres, scales, moments = np.zeros(len(terms)), np.ones(len(terms)), np.zeros((len(terms),) * 2)
        by_column: dict[str, list[int]] = {}
        for at, each in enumerate(terms):
            if len(each.parts) == 1:
                by_column.setdefault(each.parts[0][0], []).append(at)
        for name, places in by_column.items():
            centres[places], scales[places], block = _expected(study, name, [terms[at] for at in places])
            moments[np.ix_(places, places)] = block
        unit, times = outcome.moments[1] if outcome.quadratic else 1.0, outcome.times
        scale = cls(study, terms, centres, scales, moments, unit, outcome.typical_levels, times)
        if scale.products:
            at, a, b = np.array(scale.products).T
            straight, crossed = moments[np.ix_(a, a)] * moments[np.ix_(b, b)], moments[np.ix_(a, b)]
            moments[np.ix_(at, at)] = straight + crossed * crossed.T
        return scale

    @classmethod
    def used_by(cls, release: Release, study: Study) -> Self:
        """For a study without figures: the scale of a private release, with uncorrelated columns and no baseline."""
        assert release.figures
        size = len(study.coefficients)
        blank = cls(study, study.coefficients, np.zeros(size), np.ones(size), np.eye(size), 1.0, np.zeros(1), None)
        return blank.with_figures(release.figures)

    def with_figures(self, figures: Figures) -> Self:
        """With a release's centres, scales and unit in place of these, wherever it has them."""
        centres = [figures.centres.get(name, own) for name, own in zip(self.names, self.centres, strict=True)]
        scales = [figures.scales.get(name, own) for name, own in zip(self.names, self.scales, strict=True)]
        return replace(self, centres=np.array(centres), scales=np.array(scales), unit=figures.unit)

    @property
    def figures(self) -> Figures:
        """What a release says of its scale."""
        plain = [at for at in range(self.p) if len(self.terms[at].parts) == 1]
        centres, scales = ({self.names[at]: float(each[at]) for at in plain} for each in (self.centres, self.scales))
        return Figures(centres=centres, scales=scales, unit=self.unit, times=list(self.times) if self.times else None)

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.terms]

    @property
    def p(self) -> int:
        """The number of shared slopes."""
        return len(self.study.coefficients)

    @property
    def size(self) -> int:
        return self.p + len(self.levels)

    @cached_property
    def products(self) -> list[tuple[int, int, int]]:
        """The place of each interaction among the `terms`, and those of its two parts."""
        place = {each.parts: at for at, each in enumerate(self.terms)}
        pairs = ((at, each.parts) for at, each in enumerate(self.terms) if len(each.parts) == 2)
        return [(at, place[parts[:1]], place[parts[1:]]) for at, parts in pairs]

    @cached_property
    def indicators(self) -> Flags:
        declared = self.study.declared
        return np.array([len(t.parts) == 1 and (t.dummy or declared[t.parts[0][0]].zero_or_one) for t in self.terms])

    def columns(self, rows: Rows) -> Floats:
        """A line for each row, and a column for each of `terms`."""
        return self.standardised(linear_columns(self.study, rows, self.terms))

    def standardised(self, columns: Iterable[Floats]) -> Floats:
        """The same, from the values of each of `terms` in the study's units."""
        lines = np.array(list(columns))
        lines -= self.centres[:, None]
        lines /= self.scales[:, None]
        np.copyto(lines, 0.0, where=np.isnan(lines))
        for at, a, b in self.products:
            np.multiply(lines[a], lines[b], out=lines[at])
        return lines.T

    @cached_property
    def to_units(self) -> Floats:
        """The matrix from the shared slopes to the coefficients in the study's units.

        An interaction is fitted as β(a − ā)(b − b̄), so it gives −βb̄ to a and −βā to b.
        """
        matrix = np.diag(self.unit / self.scales[: self.p])
        for at, a, b in self.products:
            matrix[at, at] = size = self.unit / self.scales[a] / self.scales[b]
            matrix[a, at], matrix[b, at] = -size * self.centres[b], -size * self.centres[a]
        return matrix

    @cached_property
    def from_units(self) -> Floats:
        matrix = np.diag(self.scales[: self.p] / self.unit)
        for at, a, b in self.products:
            matrix[at, at] = self.scales[a] * self.scales[b] / self.unit
            matrix[a, at], matrix[b, at] = matrix[a, a] * self.centres[b], matrix[b, b] * self.centres[a]
        return matrix

    def baseline(self, beta: Floats) -> Floats:
        """The typical patient's linear predictor, or their log hazard in each piece, in the study's units."""
        return self.levels + self.unit * beta[self.p :]


def baseline_names(times: Sequence[float] | None) -> list[str]:
    """What a release calls the parts of its baseline."""
    return [f"log hazard[to {repr(float(time)).removesuffix('.0')}]" for time in times or ()] or ["intercept"]


def _expected(study: Study, column: str, terms: Sequence[Coefficient]) -> tuple[Floats, Floats, Floats]:
    """The centres and scales of one column's terms, and the mean products of their standard columns."""
    declared = study.declared[column]
    if isinstance(declared, Levelled) and declared.levels:
        shares = np.array(declared.proportions[1:])
    elif declared.zero_or_one:
        shares = np.array(declared.moments[:1])
    else:
        (mean, deviation), ends = declared.moments, np.array([each.stretch or (-np.inf, np.inf) for each in terms])
        if declared.transform:
            ends = np.log(ends, out=np.full(ends.shape, -np.inf), where=ends > 0)
        values = np.clip(_NORMAL, *((ends.T - mean) / deviation)[:, :, None])
        middles, spreads = values.mean(axis=1), np.maximum(values.std(axis=1), 1 / 3)
        standard = (values - middles[:, None]) / spreads[:, None]
        centres = mean + deviation * middles if len(terms) > 1 else np.array([mean])
        return centres, deviation * spreads, standard @ standard.T / len(_NORMAL)
    covariance = np.diag(shares) - np.outer(shares, shares)
    return shares, np.full(len(shares), INDICATOR_SCALE), covariance / INDICATOR_SCALE**2
