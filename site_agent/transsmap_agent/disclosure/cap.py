"""The cap: pull each residual in to four spreads, fit again, and repeat until that settles.

A round is one pass over the rows, and a Newton step with the curvature of the last whole fit. The fit is made afresh,
with its penalties, only when the cap has moved it far. Most tables settle in the first round.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from transsmap_agent.disclosure.residuals import CAP, Residuals, is_count, repeated, standardised
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.chunks import Chunks
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.learners import LocalFit
from transsmap_shared.study import Outcome
from transsmap_shared.table.rows import Rows

_ROUNDS = 200
_SETTLED = 0.02  # of a standard error, and of a spread
_FEW = 11
_FINAL_FITS = 2  # the lasso's choice of λ may swing between two values


@dataclass(frozen=True)
class Capped:
    """A fit to the capped outcomes."""

    local: LocalFit
    """The last whole fit. `residuals.theta` is a little further on."""
    designs: Chunks[Design]
    """With the outcomes as they were observed."""
    residuals: Residuals
    rows: int = 0
    """How many are pulled in."""

    @classmethod
    def of(cls, data: Dataset, *, two_valued: bool, exact: bool) -> Self:
        """An exact release, an outcome with two values and a time to an event are not capped."""
        graded = not (two_valued or data.study.outcome.time)
        start = _tamed(data) if graded and not exact and is_count(data.study) else data
        local, usual = LocalFit.of(start), _usual(data) if graded else None
        residuals = Residuals.of(local, _ends(data) if two_valued else None)
        if usual is not None:
            residuals = replace(residuals, floor=1e100)  # until the first round has measured it
        fit = cls(local, local.designs if start is data else _designs(data, local), residuals, int(start is not data))
        if graded and not exact:
            return replace(fit, residuals=replace(residuals, cap=CAP))._settle(data, usual)
        return fit if usual is None and not repeated(data) else fit._round(data, usual)

    def _settle(self, data: Dataset, usual: Floats | None) -> Self:
        """The steps change neither the terms that the lasso keeps nor a count's curvature, so those end on a fit."""
        fit, final_fits = self, _FINAL_FITS if data.study.penalty or is_count(data.study) else 0
        for number in range(_ROUNDS):
            before, fit = fit.residuals, fit._round(data, usual)
            settled, now, whole = fit._is_near(before), fit.residuals, fit.local.fit
            if settled and (not final_fits or fit._errors_from(whole.theta) < 10 * _SETTLED):
                break
            progress(f"Capping extreme outcomes: round {number + 1}")
            curved = not data.study.outcome.quadratic and np.abs(now.theta - whole.theta).max() > 0.1
            if settled or curved or now.dispersion < whole.dispersion / 2:
                fit, final_fits = fit._refit(data, replace(now, theta=before.theta)), final_fits - settled
        return fit

    def _round(self, data: Dataset, usual: Floats | None) -> Self:
        local, old, person, whole = self.local, self.residuals, repeated(data), self.local.fit
        heaviest = max(float(local.basis.weight(whole.gram)) / (2 * CAP**2), 1)
        work = partial(_sums, old, None if usual is None else standardised(local, usual), heaviest)
        sums, scores, sizes = zip(*self.designs.map(work, *person), strict=True)
        squares, variances, unusual_squares, unusual, rows = np.sum(sums, axis=0)
        least = float(is_count(data.study))
        new = replace(old, floor=max(least, np.sqrt(unusual_squares / max(unusual, 1))))
        if not (old.ends or data.study.outcome.time):
            dispersion = squares / variances * data.n / max(data.n - whole.edf, 1)
            new = replace(new, dispersion=max(dispersion, data.study.outcome.dispersion[0]))
        if rows or self.rows:
            pull = whole.gram[-1, :-1] - whole.gram[:-1, :-1] @ whole.theta  # of the penalties, the lasso's too
            slope = np.sum(scores, axis=0) - pull - whole.prior.penalty @ (old.theta - whole.theta)
            new = replace(new, theta=old.theta + whole.inverse.matrix @ slope)
        if person:
            new = _by_person(new, data.people, zip(self.designs.cut(*person), sizes, strict=True))
        return replace(self, residuals=new, rows=int(rows))

    def _is_near(self, before: Residuals) -> bool:
        """Whether another round would change nothing that matters."""
        now = self.residuals
        spreads = np.array([[np.sqrt(each.dispersion), each.floor] for each in (before, now)])
        anyone = np.append(before.shifted, now.shifted)
        moves = [self._errors_from(before.theta), *np.abs(now.shift_of(anyone) - before.shift_of(anyone))]
        steady = bool((spreads[1] >= spreads[0] * (1 - _SETTLED)).all())
        return (steady or not (self.rows or before.floor > now.floor)) and max(moves) < _SETTLED

    def _errors_from(self, theta: Floats) -> float:
        """How many standard errors the fit is from θ, at most."""
        variances = self.residuals.dispersion * self.local.fit.inverse.matrix.diagonal()
        return float(np.max(np.abs(self.residuals.theta - theta) / np.sqrt(np.abs(variances) + 1e-300)))

    def _refit(self, data: Dataset, residuals: Residuals) -> Self:
        basis, outcome = self.local.basis, data.study.outcome
        values = np.concatenate(self.designs.map(partial(_capped, residuals), *repeated(data)))
        values = values * basis.y_scale + basis.y_centre if outcome.quadratic else np.maximum(values, 0)
        chunks = data.chunks.then(partial(_with, outcome.column), np.exp(values) if outcome.transform else values)
        local = LocalFit.of(replace(data, chunks=chunks))
        ratio = basis.y_scale / local.basis.y_scale
        residuals = replace(
            residuals, theta=local.fit.theta, dispersion=residuals.dispersion * ratio**2, floor=residuals.floor * ratio
        )
        fit = replace(local.fit, dispersion=residuals.dispersion)
        return replace(self, local=replace(local, fit=fit), designs=_designs(data, local), residuals=residuals)


def _sums(
    residuals: Residuals, usual: Floats | None, heaviest: float, design: Design, person: Ints | None = None
) -> tuple[Floats, Floats, Floats | None]:
    """No row's variance counts as more than `heaviest`, or its cap and the dispersion could raise each other."""
    root, spread, residual, capped = residuals.at(design, person)
    weighed = capped
    if not design.outcome.quadratic:
        share = np.minimum(1, np.sqrt(heaviest) / root)
        weighed, root = capped * share, root * share
    unusual = capped[:0] if usual is None else capped[np.abs(design.y - usual) > 1e-12]
    sums = [weighed @ weighed, root @ root, unusual @ unusual, len(unusual), np.count_nonzero(capped != residual)]
    sizes = None if person is None else np.clip(residual / spread, -residuals.cap, residuals.cap, dtype=np.float32)
    return np.array(sums), capped @ design.matrix, sizes


def _by_person(residuals: Residuals, people: int, chunks: Iterable[tuple[Ints, Floats]]) -> Residuals:
    """Cap each person's total as well. For v visits its variance is v + ρ v(v − 1), in squared spreads."""
    visits, totals, squares = np.zeros(people), np.zeros(people), 0.0
    for person, sizes in chunks:
        np.add.at(visits, person, 1.0)
        np.add.at(totals, person, sizes.astype(float))
        squares += np.sum((sizes - residuals.shift_of(person)) ** 2)
    before = totals[residuals.shifted]
    together = totals @ totals - before @ before + np.sum((before - residuals.shifts * visits[residuals.shifted]) ** 2)
    pairs_a_row = visits @ visits / visits.sum() - 1
    correlation = float(np.clip((together / (squares + 1e-300) - 1) / pairs_a_row, 0, 1))
    far = np.flatnonzero(np.abs(totals) > residuals.cap)
    visits, totals = visits[far], totals[far]
    excess = np.abs(totals) - residuals.cap * np.sqrt(visits * (1 + correlation * (visits - 1)))
    shifts = (np.copysign(excess, totals) / visits)[excess > 0]
    return replace(residuals, correlation=correlation, shifted=far[excess > 0], shifts=shifts)


def _capped(residuals: Residuals, design: Design, person: Ints | None = None) -> Floats:
    return design.outcome.inverse_link(design.eta(residuals.theta)) + residuals.at(design, person)[-1]


def _designs(data: Dataset, local: LocalFit) -> Chunks[Design]:
    return data.chunks.then(local.basis.design).kept(8 * (local.basis.size + 2))


def _tamed(data: Dataset) -> Dataset:
    """Counts for a first fit. One far above the rest would raise its own mean, and so its cap, out of reach."""
    column = data.study.outcome.column
    largest = np.sort(np.concatenate(data.map(lambda rows: np.sort(rows.values[column])[-_FEW:])))[-_FEW:]
    if largest[-1] <= (bound := CAP * largest[0]):
        return data
    return replace(data, chunks=data.chunks.then(lambda rows: _with(column, rows, rows.values[column].clip(0, bound))))


def _with(column: str, rows: Rows, values: Floats) -> Rows:
    return replace(rows, values={**rows.values, column: values})


def _ends(data: Dataset) -> Floats:
    outcome = data.study.outcome
    found = data.map(lambda rows: [(y := outcome.response(rows.values)).min(initial=np.inf), y.max(initial=-np.inf)])
    return np.array([min(low for low, _ in found), max(high for _, high in found)])


def _usual(data: Dataset) -> Floats | None:
    """The outcome's value in most of the rows, if it has one, as a cost is mostly zero. It has it in some chunk too."""
    outcome = data.study.outcome
    for value in set(data.map(lambda rows: _majority(outcome.response(rows.values)))) - {None}:
        if 2 * sum(data.map(partial(_count, outcome, value))) > data.n:
            return np.array([value])
    return None


def _majority(y: Floats) -> float | None:
    middle = float(np.partition(y, len(y) // 2)[len(y) // 2]) if len(y) else None
    return middle if 2 * np.count_nonzero(y == middle) > len(y) else None


def _count(outcome: Outcome, value: float | None, rows: Rows) -> int:
    return int(np.count_nonzero(outcome.response(rows.values) == value))
