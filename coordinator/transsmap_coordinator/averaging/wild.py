"""Finding a lone wild value, such as a slipped decimal, without mistaking an honest long tail for one.

Take distances d₁ ≥ d₂ ≥ … from the median, or from the fit. In a tail of index γ, log(d₁/d₂) has a mean of about γ,
and Hill's estimate of γ comes from the distances below d₁. The largest is wild if log(d₁/d₂) > max(0.8, 3γ(1 + γ)).
That is about 7 standard deviations among normal values, and next to never among lognormal ones.
A long tail is no excuse for a value that spells a missing code, so there γ is 0.

A wild value may still be real, so its row stays. The value is moved in as far as d₂, which bounds its influence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset
from transsmap_shared.errors import warn
from transsmap_shared.regression.basis import Basis, Shape
from transsmap_shared.regression.blocks import Sample
from transsmap_shared.regression.design import Design, modelled
from transsmap_shared.regression.factors import Cholesky
from transsmap_shared.regression.smoothness import Penalties
from transsmap_shared.regression.solvers import Prior, maximise
from transsmap_shared.study import Study
from transsmap_shared.table.checks.missing_codes import is_long_code
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import ROWS_FOR_FOLDS

_TAIL = 20
_LEAST_GAP = 0.8
_HARMLESS_SHARE = 0.05  # of a predictor's sum of squares
_USUAL_INDEX = 0.4  # counted as two more spacings, since a short tail says little
_GLANCE = 2048
_FARTHEST = 1e140


@dataclass(frozen=True)
class _Wild:
    position: int
    column: str
    """The one to blame."""
    bounded: Mapping[str, float]
    """The row's cells as the fit takes them, on the modelled scale."""


def bound_wild_values(data: Dataset, shape: Shape) -> tuple[Sample, tuple[str, ...]]:
    """The rows with each wild value moved in, and the columns to blame. A `range` confirms any value."""
    names = [name for name, each in data.study.predictors.items() if _in_doubt(data, name)]
    tails = zip(names, _tails(data, names), strict=True)
    wild = [_Wild(tail.position, name, {name: tail.bound}) for name, tail in tails if tail.matters]
    sample = Sample(data := _with(data, wild), Basis.of(data, shape))
    if more := _wild_outcomes(sample, wild):
        sample = Sample(data := _with(data, more), Basis.of(data, shape))
    for position, column in dict.fromkeys((each.position, each.column) for each in wild + more):
        (line,) = data.collect(np.arange(data.n) == position).lines
        warn(
            f"Row {line} has a wild value: its {column!r} lies far from what the other rows suggest, so it counts as "
            "no more extreme than they are. Correct the cell or, if it is real, confirm it with a 'range' in the study."
        )
    return sample, tuple(each.column for each in wild + more)


def _in_doubt(data: Dataset, name: str) -> bool:
    """Among a few rows, only the study's figures can tell what is wild."""
    variable, declared = data.study.variables[name], data.study.declared.get(name)
    known = data.n >= ROWS_FOR_FOLDS or bool(declared and declared.sd and not getattr(declared, "exposure", None))
    return known and not (variable.levels or variable.range)


def _with(data: Dataset, wild: list[_Wild]) -> Dataset:
    if not wild:
        return data
    return replace(data, chunks=data.chunks.then(partial(_bounded, data.study, wild), np.arange(data.n)))


def _bounded(study: Study, wild: list[_Wild], rows: Rows, positions: Ints) -> Rows:
    values = dict(rows.values)
    for each in wild:
        for name, value in each.bounded.items():
            cell = np.exp(value) if study.variables[name].log else value
            values[name] = np.where(positions == each.position, cell, values[name])
    return replace(rows, values=values)


def _wild_outcomes(sample: Sample, known: list[_Wild]) -> list[_Wild]:
    """A row that lies wildly far from the fit to the others, which is blamed on its least usual value.

    A row that is `known` for a wild predictor may lie no farther than the median row: if the predictor was real,
    moving it in has left its effect in the residual.
    """
    data, basis = sample.data, sample.basis
    study, outcome, column = data.study, data.study.outcome, data.study.outcome.column
    if study.variables[column].levels or not (known or _in_doubt(data, column)):
        return []
    if not ROWS_FOR_FOLDS <= data.n <= SAMPLE_ROWS:  # only what stands out by itself can be told, or can matter
        tails = _tails(data, [column] * _in_doubt(data, column))
        return [_Wild(tail.position, column, {column: tail.bound}) for tail in tails if tail.matters]
    (tail,) = _tails(data, [column])
    if len(tail.distances) <= _TAIL // 2 or tail.distances[0] == tail.distances[-1]:  # nearly all one value
        return []
    suspects = [tail.position] if tail.wildness() > 1 / 2 else []
    if not (suspects or known or outcome.quadratic):
        return []
    # Only the outcome's own long tail can excuse a long tail of residuals, and a logarithm has removed that.
    index = 0.0 if outcome.transform else tail.index
    design, blamed, found = sample.design, {each.position: each.column for each in known}, []
    if outcome.quadratic and (misfit := _Tail.of(_surprises(basis, design, None)[0])).wildness(index) > 1 / 3:
        suspects.append(misfit.position)
    for position in dict.fromkeys([*blamed, *suspects]):
        surprises, fitted = _surprises(basis, design, position)
        misfit, fit = _Tail.of(surprises), fitted[position]
        if position in blamed:
            blame, limit = blamed[position], float(np.median(surprises))
        elif misfit.position == position and misfit.wildness(index) > 1:
            blame, limit = _least_usual(study, sample.rows, position), misfit.distances[1]
        else:
            continue
        if surprises[position] > limit and (position in blamed or (_in_doubt(data, blame) and _in_doubt(data, column))):
            y = fit + (design.y[position] - fit) * limit / surprises[position]
            y = basis.y_centre + basis.y_scale * y if outcome.quadratic else round(y)
            found.append(_Wild(position, blame, {column: y}))
    return found


@dataclass(frozen=True)
class _Tail:
    distances: Floats
    """The largest that are above zero, falling."""
    position: int
    """Of the first."""
    squares: float
    """The sum over all the rows."""
    rows: int
    whole: bool = False
    """Whether they are whole numbers, among which 3 is not wildly more than 1."""
    coded: bool = False
    """Whether the first was recorded as 999 or the like."""
    median: float = 0.0
    side: float = 1.0
    """Whether the first lies above the median or below it."""
    farthest: float = np.inf
    """That it may count as, once it is wild."""

    @classmethod
    def of(cls, distances: Floats) -> "_Tail":
        largest = np.sort(np.partition(distances, -min(_TAIL + 2, len(distances)))[-_TAIL - 2 :])[::-1]
        whole = bool((largest % 1 == 0).all())
        return cls(largest[largest > 0], int(distances.argmax()), float(distances @ distances), len(distances), whole)

    @classmethod
    def join(cls, parts: Sequence["_Tail"]) -> "_Tail":
        first = int(np.argmax([part.distances[:1].sum() for part in parts]))
        return replace(
            parts[first],
            distances=np.sort(np.concatenate([part.distances for part in parts]))[::-1][: _TAIL + 2],
            position=sum(part.rows for part in parts[:first]) + parts[first].position,
            squares=sum(part.squares for part in parts),
            rows=sum(part.rows for part in parts),
            whole=all(part.whole for part in parts),
            farthest=min(part.farthest for part in parts),
        )

    @property
    def matters(self) -> bool:
        """Whether the first is wild, and large enough to sway a fit."""
        return self.wildness() > 1 and bool(self.distances[0] ** 2 > _HARMLESS_SHARE * self.squares)

    @property
    def bound(self) -> float:
        """The first value, moved in as far as the second."""
        return float(self.median + self.side * min(self.distances[1], self.farthest))

    @property
    def _logs(self) -> Floats:
        return np.log(self.distances[: max(self.rows // 5, _TAIL // 2) + 2] + self.whole)

    @property
    def index(self) -> float:
        """γ."""
        if self.coded:
            return 0.0
        return float((np.sum(self._logs[1:] - self._logs[-1:]) + 2 * _USUAL_INDEX) / max(len(self._logs), 2))

    def wildness(self, index: float | None = None) -> float:
        """Above 1 if the first is wild, in a tail of this index or else its own."""
        index = self.index if index is None else index
        return float(-np.diff(self._logs[:2]).sum() / max(_LEAST_GAP, 3 * index * (1 + index)))


def _tails(data: Dataset, names: list[str]) -> list[_Tail]:
    """A few rows are joined by made-up ones, from a normal column with the study's figures.

    Each of a few rows weighs much, so a wild value among them counts as one standard deviation.
    """
    if data.n < ROWS_FOR_FOLDS:
        figures = [data.study.declared[name].moments for name in names]
        normal = ndtri(np.linspace(0.5, 1, 100, endpoint=False))
        medians, made_up = (
            [mean for mean, _ in figures],
            [[replace(_Tail.of(sd * normal), farthest=sd) for _, sd in figures]],
        )
    else:
        glance = data.collect(np.arange(data.n) % (1 + data.n // _GLANCE) == 0)
        columns = (np.sort(modelled(data.study, glance, name)) for name in names)  # NaN sorts last
        medians, made_up = [float(column[np.count_nonzero(~np.isnan(column)) // 2]) for column in columns], []
    parts = data.map(partial(_tails_of, data.study, dict(zip(names, medians, strict=True))))
    return [_Tail.join(each) for each in zip(*filter(None, parts), *made_up, strict=True)]


def _tails_of(study: Study, medians: dict[str, float], rows: Rows) -> list[_Tail]:
    def tail_of(name: str) -> _Tail:
        away = modelled(study, rows, name) - medians[name]
        tail = _Tail.of(np.minimum(np.fmax(np.abs(away), 0), _FARTHEST))
        coded = is_long_code(float(rows.values[name][tail.position]))
        return replace(tail, coded=coded, median=medians[name], side=float(np.sign(away[tail.position])))

    return [tail_of(name) for name in medians] if len(rows) else []


def _surprises(basis: Basis, design: Design, without: int | None) -> tuple[Floats, Floats]:
    """Each row's standardised residual and its fitted mean, from a lightly penalised fit to all the rows but one."""
    used = np.arange(len(design.y)) != without
    training = design if without is None else design.take(used)
    prior = Penalties.curvature(basis).start(Prior.flat(basis), design.n)
    prior = replace(prior, penalty=prior.penalty + basis.effects / 4 + 1e-3 * np.eye(basis.size))
    theta = maximise(training.expand, prior, tolerance=0.01)
    residuals = design.y - (fitted := design.outcome.inverse_link(design.eta(theta)))
    if not design.outcome.quadratic:
        return np.abs(residuals) / np.sqrt(fitted + 1), fitted
    free = ~prior.held
    leverage = Cholesky.of((training.gram()[:-1, :-1] + prior.penalty)[np.ix_(free, free)], free).leverages(
        design.matrix
    )
    return np.abs(residuals) / np.sqrt(np.maximum(np.where(used, 1 - leverage, 1 + leverage), 1e-6)), fitted


def _least_usual(study: Study, rows: Rows, position: int) -> str:
    def score(name: str) -> float:
        values = modelled(study, rows, name)
        others = np.delete(values, position)
        others = others[~np.isnan(others)]
        plain = len(np.unique(others)) <= 2 or np.isnan(values[position])
        return 0.0 if plain else float(np.abs(values[position] - np.median(others)) / others.std())

    return max((name for name, each in study.variables.items() if not each.levels), key=score)
