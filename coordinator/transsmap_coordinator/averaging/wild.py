"""Finding a lone wild value, such as a slipped decimal, without mistaking an honest long tail for one.

Take distances d₁ ≥ d₂ ≥ … from the median, or from the fit. In a tail of index γ, log(d₁/d₂) has a mean of about γ,
and Hill's estimate of γ comes from the distances below d₁. The largest is wild if log(d₁/d₂) > max(0.8, 3γ(1 + γ)).
That is about 7 standard deviations among normal values, and next to never among lognormal ones.
A long tail is no excuse for a value that spells a missing code, so there γ is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.design import Design, modelled
from transsmap_shared.regression.smoothness import Penalties
from transsmap_shared.regression.solvers import Prior, invert, maximise
from transsmap_shared.study import Study
from transsmap_shared.table.checks.missing_codes import is_long_code
from transsmap_shared.table.rows import Rows

_TAIL = 20
_LEAST_GAP = 0.8
_HARMLESS_SHARE = 0.05  # of a predictor's sum of squares
_USUAL_INDEX = 0.4  # counted as two more spacings, since a short tail says little
_GLANCE = 2048
_FARTHEST = 1e140


@dataclass(frozen=True)
class Wild:
    position: int
    column: str


def wild_predictors(data: Dataset) -> list[Wild]:
    names = [name for name, each in data.study.predictors.items() if not each.levels]
    return [
        Wild(tail.position, name)
        for name, tail in zip(names, _tails(data, names), strict=True)
        if tail.share > _HARMLESS_SHARE and tail.wildness() > 1
    ]


def wild_outcome(data: Dataset, basis: Basis) -> list[Wild]:
    """A row that lies wildly far from the fit to the others. The blame goes to its least usual value."""
    study, outcome = data.study, data.study.outcome
    if study.variables[outcome.column].levels:
        return []
    (tail,) = _tails(data, [outcome.column])
    if len(tail.distances) <= _TAIL // 2 or tail.distances[0] == tail.distances[-1]:  # nearly all one value
        return []
    if data.n > SAMPLE_ROWS:  # only what stands out by itself can matter among so many
        return [Wild(tail.position, outcome.column)] if tail.wildness() > 1 and tail.share > _HARMLESS_SHARE else []
    suspects = [tail.position] if tail.wildness() > 1 / 2 else []
    if not (suspects or outcome.quadratic):
        return []
    # Only the outcome's own long tail can excuse a long tail of residuals, and a logarithm has removed that.
    rows, index = data.collect(data.sampled), 0.0 if outcome.transform else tail.index
    design = basis.design(rows)
    if outcome.quadratic and (misfit := _Tail.of(_surprises(basis, design, None))).wildness(index) > 1 / 3:
        suspects.append(misfit.position)
    for position in dict.fromkeys(suspects):
        misfit = _Tail.of(_surprises(basis, design, position))
        if misfit.position == position and misfit.wildness(index) > 1:
            return [Wild(position, _least_usual(study, rows, position))]
    return []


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

    @classmethod
    def of(cls, distances: Floats) -> "_Tail":
        largest = np.sort(np.partition(distances, -min(_TAIL + 2, len(distances)))[-_TAIL - 2 :])[::-1]
        whole = bool((largest % 1 == 0).all())
        return cls(largest[largest > 0], int(distances.argmax()), float(distances @ distances), len(distances), whole)

    @classmethod
    def join(cls, parts: Sequence["_Tail"]) -> "_Tail":
        first = int(np.argmax([part.distances[:1].sum() for part in parts]))
        return cls(
            np.sort(np.concatenate([part.distances for part in parts]))[::-1][: _TAIL + 2],
            sum(part.rows for part in parts[:first]) + parts[first].position,
            sum(part.squares for part in parts),
            sum(part.rows for part in parts),
            all(part.whole for part in parts),
            parts[first].coded,
        )

    @property
    def share(self) -> float:
        return float(self.distances[0] ** 2 / self.squares) if self.squares else 0.0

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
    glance = data.collect(np.arange(data.n) % (1 + data.n // _GLANCE) == 0)
    columns = (np.sort(modelled(data.study, glance, name)) for name in names)  # NaN sorts last
    medians = [float(column[np.count_nonzero(~np.isnan(column)) // 2]) for column in columns]
    parts = data.map(partial(_tails_of, data.study, dict(zip(names, medians, strict=True))))
    return [_Tail.join(each) for each in zip(*filter(None, parts), strict=True)]


def _tails_of(study: Study, medians: dict[str, float], rows: Rows) -> list[_Tail]:
    def tail_of(name: str) -> _Tail:
        tail = _Tail.of(np.minimum(np.fmax(np.abs(modelled(study, rows, name) - medians[name]), 0), _FARTHEST))
        return replace(tail, coded=is_long_code(float(rows.values[name][tail.position])))

    return [tail_of(name) for name in medians] if len(rows) else []


def _surprises(basis: Basis, design: Design, without: int | None) -> Floats:
    """Each row's standardised residual, from a lightly penalised fit to all the rows but one."""
    used = np.arange(len(design.y)) != without
    training = design if without is None else design.take(used)
    prior = Penalties.curvature(basis).start(Prior.flat(basis), design.n)
    prior = replace(prior, penalty=prior.penalty + basis.effects / 4 + 1e-3 * np.eye(basis.size))
    theta = maximise(training.expand, prior, tolerance=0.01)
    residuals = design.y - design.outcome.inverse_link(design.eta(theta))
    if not design.outcome.quadratic:
        return np.asarray(np.abs(residuals) / np.sqrt(design.y - residuals + 1))
    leverage = np.vecdot(design.matrix @ invert(training.gram(), prior).matrix, design.matrix)
    return np.asarray(np.abs(residuals) / np.sqrt(np.maximum(np.where(used, 1 - leverage, 1 + leverage), 1e-6)))


def _least_usual(study: Study, rows: Rows, position: int) -> str:
    def score(name: str) -> float:
        values = modelled(study, rows, name)
        others = np.delete(values, position)
        others = others[~np.isnan(others)]
        plain = len(np.unique(others)) <= 2 or np.isnan(values[position])
        return 0.0 if plain else float(np.abs(values[position] - np.median(others)) / others.std())

    return max((name for name, each in study.variables.items() if not each.levels), key=score)
