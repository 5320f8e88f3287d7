"""What the target's own rows say about the model. Everything here is blurred, so that it tells of no one person."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
from scipy.special import ndtri

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence import format_1
from transsmap_coordinator.evidence.blur import RULES, STRENGTH, Blur
from transsmap_coordinator.evidence.capping import pulled_in, thinned
from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.equation import Equation, Fitted
from transsmap_coordinator.evidence.intervals import Intervals
from transsmap_coordinator.evidence.metrics import Scored, events_in
from transsmap_coordinator.evidence.posterior import error_of
from transsmap_coordinator.evidence.scores import Scores, Survival, scores_of, survival_curves
from transsmap_coordinator.evidence.shares import Resampled, Share, bootstrap, is_unique
from transsmap_coordinator.evidence.survival import Timeline, drift, horizon_of, risks_by, tamed
from transsmap_coordinator.evidence.training import stamp_of, tally
from transsmap_coordinator.evidence.uncertainty import People
from transsmap_coordinator.evidence.units import odd_units
from transsmap_coordinator.evidence.verdict import Verdict
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.cell_counts import small_cells
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import Design, offset_of
from transsmap_shared.settings import Settings

OUTER_FOLDS = 5
_INNER_FOLDS = 20
"""In place of leaving one out, within each outer part."""
_FALSE_ALARMS = 0.05

Drift = Literal["rises", "falls"]


class TimeToEvent(Settings):
    horizon: float
    """The round time that the Brier score and the calibration are for."""
    curves: tuple[Survival, ...]
    drifts: dict[str, Drift]
    """The terms whose hazard ratio plainly changes over time."""


class Evidence(Settings):
    verdict: Verdict
    counts: Counts
    with_sources: Scores
    alone: Scores
    intervals: Intervals | None
    """None where a risk is predicted."""
    weights: dict[str, Share]
    weights_unique: bool
    """False if other weights would give the same predictions."""
    equation: Equation
    own: Equation
    """The target's, without any source."""
    odd_units: dict[str, tuple[str, ...]]
    """By source, the coefficients that look as if their column is in other units."""
    survival: TimeToEvent | None = None
    stamp: str | None = None
    """Of the training rows."""

    @property
    def stability(self) -> dict[str, tuple[float, float]]:
        """Each weight's range over resamples of the rows."""
        return {site: (share.low, share.high) for site, share in self.weights.items()}

    @property
    def own_coefficients(self) -> dict[str, float]:
        """The target's without any source, as the report shows them, with NaN where it withholds one."""
        return {name: found.value if found else np.nan for name, found in self.own.coefficients.items()}

    @classmethod
    def from_format_1(cls, file: dict[str, Any]) -> Self:
        return cls(**format_1.evidence_in(file))


@dataclass(frozen=True)
class Examiner:
    """A fit and what it was made from, kept in memory until its evidence is asked for."""

    target: Target
    panel: Panel
    """The sources before the method screened them."""
    fit: WeightedFit

    def evidence(self) -> Evidence:
        exact = self._held_out()
        ours, alone = self._calmed(*exact)
        # Any change to a row, the study or a source moves the fits, and so draws fresh noise.
        key = self.fit.theta, self._alone.theta, np.sort(self._design.y, axis=None)
        blur = Blur.keyed(STRENGTH * ours.caution, *key)
        counts = self._counts(exact[0], blur)
        verdict = Verdict.of(ours, alone, blur, counts.events, sources=self._borrows)
        losses = verdict.with_sources * _over(exact[0], ours), verdict.alone * _over(exact[1], alone)
        scores = scores_of(ours, alone, losses, blur)
        resampled = Resampled.of(bootstrap(self.fit, blur.random), exact[0].informative, blur, exact[0].heaviest)
        equation, own = self._equations(exact[0], resampled, blur)
        return Evidence(
            verdict=verdict,
            counts=counts,
            with_sources=scores[0],
            alone=scores[1],
            intervals=None if ours.known else Intervals.of(ours.outcome, exact[0].y, exact[0].eta, ours.count()),
            weights=resampled.through(self.fit.candidates.credit).shares(self.fit.site_weights),
            weights_unique=is_unique(self.fit),
            equation=equation,
            own=own,
            odd_units=self._odd_units(),
            survival=self._survival(exact[0], ours, own, blur) if ours.outcome.time and not ours.lacking else None,
            stamp=stamp_of(self.target.data.map(tally)),
        )

    @property
    def _borrows(self) -> bool:
        return len(self.fit.shortlist.panel) > 0

    @cached_property
    def _alone(self) -> WeightedFit:
        return self.fit.alone()

    @cached_property
    def _design(self) -> Design:
        return self.target.folded.basis.design(self.target.sample)

    @property
    def _person(self) -> People:
        return None if self.target.data.person is None else self.target.sample_people

    def _part(self, block: Ints) -> Ints:
        """Each block's outer part. Folds stay whole where there are enough, since a fold column may mark clusters."""
        return block % max(self.target.folds, OUTER_FOLDS) % OUTER_FOLDS

    def _held_out(self) -> tuple[Scored, Scored]:
        """With and without the sources, each sampled row as predicted by a fit that never saw its part."""
        target, table, basis = self.target, self.target.folded.table, self.target.folded.basis
        folds = min(target.folds, _INNER_FOLDS) if target.folds == target.data.people else target.folds
        thetas = []
        for outer in range(OUTER_FOLDS):
            progress(f"Checking whether borrowing helped: part {outer + 1} of {OUTER_FOLDS}")
            training = Folded.of(table.take(self._part(table.block) != outer), folds, target.folded.learner)
            fit = WeightedFit.of(training, self.panel, target.method)
            thetas.append([fit.theta, fit.alone().theta])
        part, y = self._part(target.block[target.data.sampled]), basis.outcome.response(target.sample.values)
        etas = (np.array(thetas) @ self._design.matrix.T)[part, :, np.arange(len(part))].T
        etas = basis.y_centre + basis.y_scale * etas + offset_of(basis.study, target.sample)
        event, horizon = events_in(basis.outcome, y), horizon_of(y[:, 0]) if basis.outcome.time else 0.0
        ours, alone = (_predicting(Scored(basis.outcome, y, event, e, e, self._person, horizon), e) for e in etas)
        return ours if self._borrows else alone, alone

    def _calmed(self, *exact: Scored) -> tuple[Scored, Scored]:
        """Capped and thinned. What that takes out has also swayed the other parts' predictions, so one Newton step
        takes it out of those. The loss keeps the sway of a heavy tail, as the model does."""
        rows = thinned(exact[0])
        calm = pulled_in(exact[0], exact[1], rows)
        if calm[0] is exact[0]:
            return calm
        matrix, part = self._design.matrix, self._part(self.target.block[self.target.data.sampled])
        others = (part != np.arange(OUTER_FOLDS)[:, None]) * OUTER_FOLDS / (OUTER_FOLDS - 1)
        found = []
        for whole, left, fit in zip(exact, calm, (self.fit, self._alone), strict=True):
            excess = np.multiply(*whole.outcome.linearise(whole.y, whole.eta))
            excess[rows] -= np.multiply(*left.outcome.linearise(left.y, left.eta))
            moves = others * excess @ matrix @ fit.covariance / fit.dispersion
            eta = left.eta - (matrix @ moves.T)[rows, part[rows]]
            found.append(_predicting(replace(left, eta=eta) if len(rows) < len(part) else left, eta))
        return found[0] if self._borrows else found[1], found[1]

    def _counts(self, scored: Scored, blur: Blur) -> Counts:
        data, values = self.target.data, self.target.sample.values
        whole = data.n / len(scored.eta)
        events: int | None
        if data.events is not None:
            events = int(data.events.sum()) if data.person is None else len(np.unique(data.person[data.events]))
        else:
            events = None if scored.event is None else round(scored.count(scored.event) * whole)
        gaps = np.any([np.isnan(values[name]) for name, count in data.gaps.items() if count], axis=0)
        filled = 1 if gaps.any() and scored.count(gaps) < RULES.min_cell else round(gaps.sum() * whole)
        return Counts.of(data.study, blur, data.n, data.people, events, filled, data.incomplete)

    def _equations(self, scored: Scored, resampled: Resampled, blur: Blur) -> tuple[Equation, Equation]:
        """The model's, and the target's alone. The model's matters most, so it bears less of the extra caution."""
        target, basis, small = self.target, self.target.folded.basis, small_cells(self.target.data)
        rows = target.sample, self._design, scored, len(target.sample) / target.data.n
        alone, fit = self._alone, self.fit
        variances = np.zeros(basis.size) if basis.study.penalty else error_of(fit).diagonal()
        own = Fitted(basis, alone.theta, alone.covariance, alone.dispersion, *rows).equation(
            small, (), variances * (not self._borrows), blur
        )
        if not self._borrows:
            return own, own
        given = np.isfinite(fit.shortlist.panel.beta).sum(axis=0)
        borrowed = {each.name for each in compress(basis.study.coefficients, given)}
        # A term that only the sources' lassos keep has no variance of its own, and would give the exact weights.
        covariance = fit.covariance
        theta = fit.theta + (covariance.diagonal() == 0) * (resampled.noise @ fit.candidates.theta)
        return Fitted(basis, theta, covariance, fit.dispersion, *rows).equation(
            small, borrowed, variances, blur.times(scored.caution**-0.5)
        ), own

    def _odd_units(self) -> dict[str, tuple[str, ...]]:
        names = [each.name for each in self.target.data.study.coefficients]
        odd = zip(self.panel.sites, odd_units(self.target.folded, self.panel), strict=True)
        return {site: tuple(compress(names, flags)) for site, flags in odd if flags.any()}

    def _survival(self, scored: Scored, calm: Scored, own: Equation, blur: Blur) -> TimeToEvent:
        """Each term is tested for proportional hazards, at a level that allows for their number."""
        basis, matrix, theta = self.target.folded.basis, self._design.matrix, self._alone.theta
        slots = zip(basis.linear, basis.slots, strict=True)
        columns = {each.name: matrix[:, slot] for each, slot in slots if own.coefficients[each.name]}
        columns |= {name: matrix[:, at] @ theta[at] for name, at in basis.spans.items() if name in basis.study.smooth}
        line, eta = Timeline.of(*scored.follow_up), tamed(matrix @ theta)
        bar = ndtri(1 - _FALSE_ALARMS / 2 / max(len(columns), 1))
        found = {name: blur.times(0.5)(drift(line, x, eta, scored.person)) for name, x in columns.items()}
        return TimeToEvent(
            horizon=scored.horizon,
            curves=survival_curves(calm, blur),
            drifts={n: "rises" if d.value > 0 else "falls" for n, d in found.items() if abs(d.value) > bar * d.error},
        )


def _over(whole: Scored, capped: Scored) -> float:
    """How many times its capped loss the whole loss is."""
    return float((whole.losses.mean() + 1e-300) / (capped.losses.mean() + 1e-300))


def _predicting(scored: Scored, eta: Floats) -> Scored:
    """With the predictions that this η gives."""
    timed = scored.outcome.time
    return replace(
        scored,
        predicted=risks_by(*scored.follow_up, eta, scored.horizon) if timed else scored.outcome.inverse_link(eta),
    )
