"""The columns of a site's model, all on one scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.regression.design import Design, linear_columns, modelled, offset_of
from transsmap_shared.regression.factors import MANY_LEVELS, Levels
from transsmap_shared.regression.splines import Spline, build_spline
from transsmap_shared.regression.survey import Survey
from transsmap_shared.study import Coefficient, Outcome, Smooth, Study
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_PEOPLE

_SPARSE_SPANS = 8  # how many times the span of its values counts as one effect, for a number that few rows raise


@dataclass(frozen=True)
class Shape:
    """What a method asks of the splines."""

    df: int | None = None
    """Of a smooth term that states none. None for a penalty."""
    departures: bool = False
    """Whether each shared curve gets a spline too, for how this site differs from the others."""
    round_knots: bool = False
    """Whether the knots are round numbers, so that none is a person's value."""


@dataclass(frozen=True)
class Basis:
    """θ holds the p shared coefficients, the intercept, the local ones, the flags for gaps, and each spline's.

    Linear columns, and a gaussian outcome, are centred and scaled, so that a column near 1e9 loses nothing.
    Where a value is missing, its columns are 0, which is their mean, and its flag is raised.
    """

    study: Study
    centres: Floats
    scales: Floats
    """For each of `linear`: its standard deviation, or 1 where it is constant."""
    reaches: Floats
    """And the change in it that counts as one effect: a level, or two standard deviations."""
    lows: Floats
    highs: Floats
    y_centre: float
    y_scale: float
    """The linear predictor on the outcome's scale is y_centre + y_scale × (columns θ) + log exposure."""
    gaps: Mapping[str, float]
    """The share of rows that lack each column that any lacks. Its flag is centred by that."""
    splines: Mapping[str, Spline]

    @classmethod
    def of(cls, data: Dataset, shape: Shape | None = None) -> Self:
        study, shape, linear = data.study, shape or Shape(), data.study.coefficients + data.study.local_coefficients
        smooth = {name: each for name, each in study.smooth.items() if name in study.variables}
        curved = smooth | (dict.fromkeys(study.curves, Smooth()) if shape.departures else {})
        numbers = [*smooth, *study.curves, *filter(None, [study.outcome.exposure]), study.outcome.column]
        survey, k = Survey.of(data, numbers, list(curved)), len(linear)
        if study.outcome.entry in study.variables and data.person is not None:
            # The prior is centred on the commonest levels, which must not depend on how the follow-up was split.
            once = np.isin(np.arange(data.n), np.unique(data.person, return_index=True)[1])
            survey = replace(survey, mean=Survey.of(data.where(once), numbers, []).mean)
        scales, at = np.where(survey.deviation > 0, survey.deviation, 1.0), {n: k + i for i, n in enumerate(numbers)}
        splines = {}
        for name, term in curved.items():
            ends, spread = (survey.low[at[name]], survey.high[at[name]]), survey.deviation[at[name]]
            df = term.df or shape.df
            if spread and (spline := build_spline(survey.samples[name], ends, df, term.degree, shape.round_knots)):
                splines[name] = spline
        reaches = np.where([each.dummy for each in linear], 1.0, 2 * scales[:k])
        for index, each in enumerate(linear):
            if each.stretch:  # a site may cover little of a stretch, which makes its slope no less certain elsewhere
                reaches[index] = max(2 * survey.deviation[index], scales[at[each.parts[0][0]]])
            elif (survey.low[index], survey.high[index]) == (0, 1) and _two_valued(survey, index):
                reaches[index] = 1.0
        if shape.departures and not (study.outcome.quadratic or study.outcome.risk):
            # A number that few rows raise may go far higher in new ones, and a count's link multiplies any error.
            span, numbers_only = (survey.high - survey.low)[:k], [not (each.dummy or each.stretch) for each in linear]
            sparse = (data.n * survey.deviation[:k] ** 2 < FEW_PEOPLE * span**2) & numbers_only
            skewed = np.minimum(survey.mean - survey.low, survey.high - survey.mean)[:k] < span / 4
            reaches = np.where(sparse & skewed, _SPARSE_SPANS * span, reaches)
        y_centre, y_scale = study.outcome.standard_scale(data.n, float(survey.mean[-1]), float(scales[-1]))
        y_centre -= survey.mean[-2] if study.outcome.exposure else 0.0
        gaps = {name: count / data.n for name, count in data.gaps.items() if count}
        moments = survey.mean[:k], scales[:k], reaches, survey.low[:k], survey.high[:k]
        return cls(study, *moments, y_centre, y_scale, gaps, splines)

    @property
    def outcome(self) -> Outcome:
        return self.study.outcome

    def weight(self, gram: Floats) -> Floats:
        """The rows' total weight in a Gram matrix, which sets the size of penalties and tolerances."""
        return gram[..., self.p, self.p]

    @cached_property
    def linear(self) -> tuple[Coefficient, ...]:
        """The shared coefficients, then the local ones."""
        return self.study.coefficients + self.study.local_coefficients

    @cached_property
    def p(self) -> int:
        return len(self.study.coefficients)

    @property
    def centre(self) -> Floats:
        return self.centres[: self.p]

    @property
    def scale(self) -> Floats:
        return self.scales[: self.p]

    @cached_property
    def slots(self) -> Ints:
        """Where each of `linear` is in θ."""
        return np.delete(np.arange(len(self.linear) + 1), self.p)

    @cached_property
    def flags(self) -> slice:
        """Where the flags for `gaps` are."""
        return slice(len(self.linear) + 1, len(self.linear) + 1 + len(self.gaps))

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each spline's coefficients are."""
        spans, start = {}, self.flags.stop
        for name, spline in self.splines.items():
            spans[name] = slice(start, start := start + len(spline.roughness))
        return spans

    @cached_property
    def size(self) -> int:
        return int(self.flags.stop) + sum(len(spline.roughness) for spline in self.splines.values())

    @cached_property
    def departures(self) -> Flags:
        """The coefficients of the splines on shared curves."""
        flags = np.zeros(self.size, bool)
        for name in self.spans.keys() - self.study.smooth.keys():
            flags[self.spans[name]] = True
        return flags

    @cached_property
    def roughness(self) -> Floats:
        """One row for each penalised smooth term: its penalty on each squared coefficient of θ."""
        rows = np.zeros((len(self.splines), self.size))
        for row, (name, span) in zip(rows, self.spans.items(), strict=True):
            row[span] = self.splines[name].roughness * ~self.departures[span]
        return rows[rows.any(axis=1)]

    @cached_property
    def units(self) -> Floats:
        """β in the table's units is θ[:p] times this."""
        return self.y_scale / self.scale

    @cached_property
    def dummies(self) -> Flags:
        return np.array([each.dummy for each in self.study.coefficients])

    @cached_property
    def commonest(self) -> dict[str, int]:
        """Each category's commonest level."""
        shares: dict[str, list[float]] = {}
        for each, mean in zip(self.linear, self.centres, strict=True):
            if len(each.parts) == 1 and each.dummy:
                shares.setdefault(each.parts[0][0], []).append(mean)
        return {name: int(np.argmax(np.round([1 - sum(rest), *rest], 12))) for name, rest in shares.items()}

    def levels(self, gram: Floats) -> Levels | None:
        """The form of a Gram matrix among the levels of a local category, if one has many.

        Two levels' entry is −(cᵢgⱼ + gᵢcⱼ + w cᵢcⱼ), where c is centre / scale, g the intercept's row and w its weight.
        """
        if self.size < MANY_LEVELS or not self._indicators.any():
            return None
        shifts, weight = np.zeros(self.size), float(self.weight(gram))
        shifts[self.slots] = self.centres / self.scales
        vectors = np.column_stack([shifts, gram[self.p, : self.size] / max(weight, 1e-300)])
        return Levels(self._indicators, vectors, -weight * np.array([[1.0, 1.0], [1.0, 0.0]]))

    @cached_property
    def _indicators(self) -> Flags:
        """The levels of the widest local category, but for the commonest, to which `effects` ties all the others."""
        slots: dict[str, list[int]] = {}
        for each, slot in zip(self.linear[self.p :], self.slots[self.p :], strict=True):
            (name, level), *others = each.parts
            if not others and level not in (None, self.commonest.get(name)):
                slots.setdefault(name, []).append(slot)
        return np.isin(np.arange(self.size), max(slots.values(), key=len, default=[]))

    @property
    def effects(self) -> Floats:
        """T such that θᵀTθ sums the squared effects.

        Where the rows leave θ open, the solution with the least sum is taken: so a level that the rows lack is
        predicted as the commonest.
        """
        total, rest = self.linear_effects.copy(), np.arange(self.flags.start, self.size)
        total[rest, rest] = 4.0
        return total

    @cached_property
    def linear_effects(self) -> Floats:
        """The same for `linear` alone.

        An effect is a number's over its reach, or a level's difference from the commonest level. The commonest
        level's own coefficient stands for the reference level's difference from it.
        """
        position = {each.parts: index for index, each in enumerate(self.linear)}
        total = np.zeros((self.size, self.size))
        for index, each in enumerate(self.linear):
            parts, slot = each.parts, self.slots[index]
            categories = [column for column, level in parts if level is not None]
            if not categories:
                total[slot, slot] += (self.reaches[index] / self.scales[index]) ** 2
            for name in categories:
                usual = tuple((c, self.commonest[c] if c == name else level) for c, level in parts)
                pair = list(dict.fromkeys([index, position.get(usual, index)]))
                contrast = self.reaches[index] * np.array([1.0, -1.0])[: len(pair)] / self.scales[pair]
                total[np.ix_(self.slots[pair], self.slots[pair])] += np.outer(contrast, contrast)
        return total

    def design(self, rows: Rows) -> Design:
        study, columns = self.study, np.empty((self.size, len(rows)))
        for index, values in enumerate(linear_columns(study, rows, self.linear)):
            column = np.subtract(values, self.centres[index], out=columns[self.slots[index]])
            column *= 1 / self.scales[index]
        columns[self.p] = 1.0
        for column, (name, share) in zip(columns[self.flags], self.gaps.items(), strict=True):
            column[:] = np.isnan(rows.values[name]) - share
        for name, span in self.spans.items():
            self.splines[name].write_columns(modelled(study, rows, name), columns[span])
        if study.impute:
            np.copyto(columns, 0.0, where=np.isnan(columns))
        y, offset = self.outcome.response(rows.values), offset_of(study, rows)
        if self.outcome.quadratic:
            y = (y - self.y_centre) / self.y_scale
        else:
            offset += self.y_centre
        return Design(self.outcome, columns.T, y, offset, columns[self.p])

    def coefficients(self, theta: Floats) -> dict[str, float]:
        """β by name, in the table's units."""
        names = (each.name for each in self.study.coefficients)
        return dict(zip(names, (theta[: self.p] * self.units).tolist(), strict=True))

    def standardised(self, named: Sequence[Mapping[str, float | None]]) -> Floats:
        """The reverse: one row of θ[:p] for each set of coefficients, with NaN for None."""
        names = [each.name for each in self.study.coefficients]
        given = np.array([[each.get(name) for name in names] for each in named], float).reshape(-1, self.p)
        with np.errstate(over="ignore"):
            scaled: Floats = given / self.units
        return scaled


def _two_valued(survey: Survey, index: int) -> bool:
    """Between 0 and 1, only a column of those two values has the variance m(1 − m)."""
    mean = survey.mean[index]
    return bool(abs(survey.deviation[index] ** 2 - mean * (1 - mean)) < 1e-12)
