"""What the target's rows cover, and so which new rows a model can be trusted with."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Self

import numpy as np

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.rounding import roughly, round_range
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.study.columns import Linear
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_PEOPLE

_DEVIATIONS = 4.0


class Scope(Settings):
    ranges: dict[str, tuple[float, float]]
    """For each numeric predictor, round limits just beyond its extremes, since whoever may predict can see them."""
    yes_no: tuple[str, ...]
    """The numeric predictors that hold only 0 and 1."""
    unseen: dict[str, tuple[int, ...]]
    """By category, the levels that the target's rows lack and no source's coefficients make up for."""
    extremes: bool = False
    """Whether `ranges` are the extremes themselves, as some files of formats 1 and 2 hold them."""

    @classmethod
    def of(cls, data: Dataset, borrowed: Collection[str]) -> Self:
        """`borrowed` names the coefficients that some source with a weight gave."""
        study, ranges, yes_no = data.study, {}, []
        numbers, seen = zip(*data.map(partial(_survey, study)), strict=True)
        lows, highs, others = np.stack(numbers, axis=1)
        ends = zip(np.fmin.reduce(lows).tolist(), np.fmax.reduce(highs).tolist(), others.any(axis=0), strict=True)
        for name, (low, high, measured) in zip(_numeric(study), ends, strict=True):
            if np.isnan(low):  # no row has a value, and the network supplies the column
                low, high = 0.0, 1.0
            if measured and data.n - data.gaps.get(name, 0) < FEW_PEOPLE:
                low, high = low - abs(low) / 3, high + abs(high) / 2
            yes_no += [] if measured else [name]
            log = study.variables[name].log
            ranges[name] = round_range(low, high, log=log) if measured else (low, high)
        present = {name: np.any([each[name] for each in seen], axis=0) for name in seen[0]}
        return cls(ranges=ranges, yes_no=tuple(yes_no), unseen=unseen_levels(study, present, borrowed))

    @classmethod
    def of_figures(cls, study: Study, borrowed: Collection[str], own: Self | None = None) -> Self:
        """What a network covers: a column's `range`, or four standard deviations about its mean, and `own` rows."""
        ranges = dict(own.ranges) if own else {}
        yes_no = [name for name in own.yes_no if name not in study.linear] if own else []
        for name in filter(study.linear.__contains__, _numeric(study)):
            declared = study.linear[name]
            (mean, deviation), log = declared.moments, bool(declared.transform)
            ends = mean + _DEVIATIONS * deviation * np.array([-1, 1])
            low, high = declared.range or round_range(*(np.exp(ends) if log else ends).tolist(), log=log)
            seen = ranges[name] if own and name not in own.yes_no else (low, high)
            ranges[name] = (0.0, 1.0) if declared.zero_or_one else (min(low, seen[0]), max(high, seen[1]))
            yes_no += [name] * declared.zero_or_one
        absent = {n: np.zeros(len(each.levels), bool) for n, each in study.predictors.items() if each.levels}
        unseen = own.unseen if own else unseen_levels(study, absent, borrowed)
        return cls(ranges=ranges, yes_no=tuple(yes_no), unseen=unseen)

    def limits(self, study: Study, name: str) -> tuple[float, float]:
        """A column's range as anyone who may predict is told it, which is never a person's own value."""
        exact = self.extremes and name not in self.yes_no
        return round_range(*self.ranges[name], log=study.variables[name].log) if exact else self.ranges[name]

    def cautions(self, rows: Rows) -> dict[str, Flags]:
        """Each reason for doubt that some row gives, and those rows. None quotes a value, the target's or the row's."""
        values = rows.values
        found = {beyond_range(n): (values[n] < low) | (values[n] > high) for n, (low, high) in self.ranges.items()}
        found |= {unseen_level(n): np.isin(values[n], levels) for n, levels in self.unseen.items()}
        return {why: flags for why, flags in found.items() if flags.any()}


def beyond_range(name: str) -> str:
    return f"{name!r} is outside the training range"


def unseen_level(name: str) -> str:
    return f"{name!r} has a level that the model saw neither at the target nor in a source"


def unseen_levels(study: Study, present: Mapping[str, Flags], borrowed: Collection[str]) -> dict[str, tuple[int, ...]]:
    """A source that gives a level's coefficient has that level and the reference level."""
    known = {name: flags.copy() for name, flags in present.items()}
    for each in study.coefficients:
        if each.dummy and len(each.parts) == 1 and each.name in borrowed:
            column, level = each.parts[0]
            known[column][0] = known[column][level] = True
    return {name: tuple(np.flatnonzero(~flags).tolist()) for name, flags in known.items() if not flags.all()}


def given_names(sources: Iterable[Mapping[str, float | None]]) -> set[str]:
    return {name for coefficients in sources for name, value in coefficients.items() if value is not None}


def typical_patient(
    study: Study, sample: Rows, commonest: Mapping[str, int], yes_no: Collection[str]
) -> dict[str, float]:
    """Each category's commonest level, and each number's mean to within a tenth of its standard deviation."""
    typical = {name: float(level) for name, level in commonest.items()}
    for name in _numeric(study):
        values, log = sample.values[name], study.variables[name].log
        values = values[~np.isnan(values)] if study.impute else values
        values, count = np.log(values) if log else values, max(len(values), 1)
        mean = float(values.sum() / count)
        spread = float(np.sqrt((values - mean) @ (values - mean) / count))
        spread = max(spread, 1.0 if log else abs(mean)) if count < FEW_PEOPLE else spread
        mean, spread = (np.exp(mean), np.exp(mean) * min(spread, 1.0)) if log else (mean, spread)
        typical[name] = roughly(mean, 1.0 if name in yes_no else max(spread / 5, abs(mean) * 1e-13))
    return typical


def typical_by_figures(study: Study) -> dict[str, float]:
    """For the shared columns: each category's commonest level, and each number's mean on the modelled scale."""

    def typical(declared: Linear) -> float:
        if declared.levels:
            return float(np.argmax(declared.proportions))
        mean, deviation = declared.moments
        if declared.transform:
            return roughly(np.exp(mean), np.exp(mean) * min(deviation, 1.0) / 20)
        return float(round(mean)) if declared.zero_or_one else mean

    return {name: typical(study.linear[name]) for name in study.fillable if name in study.linear}


def _numeric(study: Study) -> list[str]:
    return [name for name in study.fillable if not study.variables[name].levels]


def _survey(study: Study, rows: Rows) -> tuple[Floats, dict[str, Flags]]:
    """Each number's extremes and whether it is ever other than 0 and 1, and which levels occur."""
    numbers = [
        (np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan), _measured(values))
        for values in map(rows.values.__getitem__, _numeric(study))
    ]
    present = {
        name: np.bincount(np.fmin(rows.values[name], len(levels)).astype(int), minlength=len(levels))[: len(levels)] > 0
        for name in study.fillable
        if (levels := study.variables[name].levels)
    }
    return np.reshape(numbers, (-1, 3)).T, present


def _measured(values: Floats) -> bool:
    return bool(((values != 0) & (values != 1) & ~np.isnan(values)).any())
