"""What the target's own rows say about the model. Everything here is a summary of many rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transsmap_coordinator.estimator import Average, Method, estimate
from transsmap_coordinator.intervals import Intervals, scores_of
from transsmap_coordinator.metrics import Scores, even_bins
from transsmap_coordinator.predictor import Predictor
from transsmap_coordinator.verdict import Verdict
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.blocks import Blocked
from transsmap_shared.design import modelled, offset_of
from transsmap_shared.progress import progress
from transsmap_shared.rows import Rows
from transsmap_shared.settings import Settings

OUTER_FOLDS = 5
DRAWS = 50


class Trace(Settings):
    """Points along a fitted curve. It stops short of the extremes, which belong to single rows."""

    values: tuple[float, ...]
    """In the column's own units."""
    effects: tuple[float, ...]
    """On the scale of the linear predictor."""


class Evidence(Settings):
    verdict: Verdict
    with_sources: Scores
    alone: Scores
    intervals: Intervals | None
    """None for a yes/no outcome."""
    stability: dict[str, tuple[float, float]]
    """Each weight's 10th and 90th percentile over bootstrap draws of the rows."""
    weights_unique: bool
    """False if other weights would give the same predictions."""
    own_coefficients: dict[str, float]
    """The target's, without any source."""
    odd_units: dict[str, tuple[str, ...]]
    """By source, the coefficients that look as if their column is in other units."""
    curves: dict[str, Trace]


@dataclass(frozen=True)
class Inquiry:
    """A fit and what it was made from, kept in memory until its evidence is asked for."""

    average: Average
    method: Method
    folds: int
    sources: Floats
    sites: Sequence[str]
    sample: Rows
    block: Ints
    person: Ints
    """The sample's blocks and people."""

    def evidence(self) -> Evidence:
        table = self.average.target.table
        basis, study = table.basis, table.basis.study
        y = modelled(study, self.sample, study.outcome.column)
        borrowed, alone = self._held_out(table)
        family, log = basis.family, " of the logarithm" if study.outcome.transform else ""
        metric = f"mean squared error{log}" if family.quadratic else "mean deviance"
        losses = family.deviance(y, borrowed), family.deviance(y, alone)
        people = len(np.unique(self.person))
        own = estimate(table, self.sources[:0], self.method, self.folds).theta
        names = ["target", *self.sites]
        return Evidence(
            verdict=Verdict.of(metric, *losses, self.person, sources=bool(self.sites)),
            with_sources=Scores.of(family, y, borrowed, self.person),
            alone=Scores.of(family, y, alone, self.person),
            intervals=None
            if family.name == "binomial"
            else Intervals.of(scores_of(family.name, y, family.mean(borrowed)), people),
            stability=dict(zip(names, self._stability().T.tolist(), strict=True)),
            weights_unique=True,
            own_coefficients=basis.coefficients(own),
            odd_units={},
            curves=self._traces(Predictor.of(basis, self.average.theta, self.sample)),
        )

    def _held_out(self, table: Blocked) -> Floats:
        """η with and without the sources, for each sampled row, from a whole fit that never saw its block."""
        basis = table.basis
        design = basis.design(self.sample)
        # Folds stay whole where there are enough of them, since a fold column may mark clusters.
        period = self.folds if self.folds >= OUTER_FOLDS else OUTER_FOLDS
        eta = np.empty((2, len(self.sample)))
        for outer in range(OUTER_FOLDS):
            progress(f"Checking whether borrowing helped: part {outer + 1} of {OUTER_FOLDS}")
            training = table.take(table.block % period % OUTER_FOLDS != outer)
            rows = self.block % period % OUTER_FOLDS == outer
            choices = [self.sources, self.sources[:0]] if self.sites else [self.sources]
            thetas = [estimate(training, sources, self.method, self.folds).theta for sources in choices]
            eta[:, rows] = np.array(thetas) @ design.matrix[rows].T
        return basis.y_centre + basis.y_scale * eta + offset_of(basis.study, self.sample)

    def _stability(self) -> Floats:
        return np.array([self.average.site_weights] * 2)

    def _traces(self, predictor: Predictor) -> dict[str, Trace]:
        study, traces = self.average.target.table.basis.study, {}
        for name, curve in predictor.curves.items():
            z = modelled(study, self.sample, name)
            if len(bins := even_bins(z, self.person, 50)) > 1:
                grid = np.linspace(z[bins[0]].mean(), z[bins[-1]].mean(), 41)
                values = np.exp(grid) if study.variables[name].log else grid
                traces[name] = Trace(values=values.tolist(), effects=curve.spline(grid).tolist())
        return traces
