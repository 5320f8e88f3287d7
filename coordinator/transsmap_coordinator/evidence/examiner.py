"""Working out a fit's evidence, by nested cross-validation on the target's rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Self

import numpy as np
from scipy.special import ndtri

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.findings import Evidence, TimeToEvent
from transsmap_coordinator.evidence.intervals import Intervals
from transsmap_coordinator.evidence.metrics import Scored, Timed
from transsmap_coordinator.evidence.scores import Scores, round_times, survival_curves
from transsmap_coordinator.evidence.shares import is_unique, stability
from transsmap_coordinator.evidence.spans import Span, inner_span
from transsmap_coordinator.evidence.survival import centred, drift
from transsmap_coordinator.evidence.uncertainty import People
from transsmap_coordinator.evidence.units import odd_units
from transsmap_coordinator.evidence.verdict import Verdict
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.cell_counts import small_cells
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.digests import row_digests, table_digest
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import offset_of
from transsmap_shared.study.outcomes import COMPETING

OUTER_FOLDS = 5
_INNER_FOLDS = 20
"""In place of leaving one out, within each outer part."""
_FALSE_ALARMS = 0.05


def stamp_of(data: Dataset) -> str:
    """By which a model knows its training rows again."""
    return table_digest(data.map(partial(row_digests, data.study, tuple(data.study.variables))))


@dataclass(frozen=True)
class Examiner:
    """A fit and what it was made from, kept in memory until its evidence is asked for."""

    given: Dataset
    """The target's rows, before any wild value was bounded."""
    target: Target
    panel: Panel
    """The sources before the method screened them."""
    fit: WeightedFit
    unchecked: frozenset[str] = frozenset()
    """The sources that might be the target itself, for all that is known."""

    def evidence(self, competing: Self | None = None) -> Evidence:
        """With the examiner of the `competing` causes' hazard, the figures are those of the cumulative incidence."""
        hazards = {"": self} | ({COMPETING: competing} if competing else {})
        basis, counts = self.target.folded.basis, Counts.of(self.target.data)
        y = basis.outcome.response(self.target.sample.rows.values)
        borrows = any(each._borrows for each in hazards.values())
        held_out = np.stack([each._held_out() for each in hazards.values()], axis=1)
        alone = Scored.of(basis.outcome, y, held_out[1], self._person)
        ours = Scored.of(basis.outcome, y, held_out[0], self._person) if borrows else alone
        if counts.events is None and ours.event is not None:  # a number with only two values
            counts = counts.model_copy(update={"events": round(ours.count(ours.event) * counts.rows / len(ours.eta))})
        own = {p + name: value for p, each in hazards.items() for name, value in each._own_coefficients().items()}
        small = {p + name: why for p, each in hazards.items() for name, why in small_cells(each.target.data).items()}
        checked = all(self.unchecked.isdisjoint(each.fit.shortlist.panel.sites) for each in hazards.values())
        return Evidence(
            verdict=Verdict.of(ours, alone, counts.event_words, sources=borrows, checked=checked),
            counts=counts,
            with_sources=(scores := Scores.of(ours)),
            alone=scores if alone is ours else Scores.of(alone),
            intervals=None if ours.known else Intervals.of(ours.outcome, ours.y, ours.eta, ours.count()),
            stability=stability(self.fit),
            weights_unique=is_unique(self.fit),
            own_coefficients=own,
            small=small,
            spans=self._spans(),
            odd_units=self._odd_units(),
            survival=self._survival(ours, small) if isinstance(ours, Timed) and counts.events else None,
            stamp=stamp_of(self.given),
        )

    @property
    def _borrows(self) -> bool:
        return len(self.fit.shortlist.panel) > 0

    @cached_property
    def _alone(self) -> WeightedFit:
        return self.fit.alone()

    @property
    def _person(self) -> People:
        data = self.target.data
        return None if data.person is None else data.person[data.sampled]

    def _part(self, block: Ints) -> Ints:
        """Each block's outer part. Folds stay whole where there are enough, since a fold column may mark clusters."""
        return block % max(self.target.folds, OUTER_FOLDS) % OUTER_FOLDS

    def _own_coefficients(self) -> dict[str, float]:
        basis = self.target.folded.basis
        own = self._alone.theta[basis.slots] * basis.y_scale / basis.scales
        return dict(zip((each.name for each in basis.linear), own.tolist(), strict=True))

    def _held_out(self) -> Floats:
        """With and without the sources, each sampled row's η as predicted by a fit that never saw its part."""
        target, table, basis = self.target, self.target.folded.table, self.target.folded.basis
        folds = min(target.folds, _INNER_FOLDS) if target.folds == target.data.people else target.folds

        def fitted(outer: int) -> list[Floats]:
            progress(f"Checking whether borrowing helped: part {outer + 1} of {OUTER_FOLDS}")
            fit = self.fit.again(target.folded.take(self._part(table.block) != outer, folds), self.panel, target.method)
            return [fit.theta, fit.alone().theta]

        thetas = [fitted(outer) for outer in range(OUTER_FOLDS)]
        target.folded.free()
        part = self._part(target.block[target.data.sampled])
        etas = (np.array(thetas) @ target.sample.design.matrix.T)[part, :, np.arange(len(part))].T
        return np.asarray(basis.y_centre + basis.y_scale * etas + offset_of(basis.study, target.sample.rows))

    def _spans(self) -> dict[str, Span]:
        basis, values = self.target.folded.basis, self.target.sample.rows.values
        return {
            name: span
            for name in [*basis.study.curves, *basis.splines]
            if (span := inner_span(values[name], self._person, logged=basis.study.variables[name].log))
        }

    def _odd_units(self) -> dict[str, tuple[str, ...]]:
        names = [each.name for each in self.target.data.study.coefficients]
        panel = self.panel.withholding(np.isnan(self.fit.shortlist.panel.beta).all(axis=0) & self._borrows)
        odd = zip(panel.sites, odd_units(self.target.folded, panel), strict=True)
        return {site: tuple(compress(names, flags)) for site, flags in odd if flags.any()}

    def _survival(self, scored: Timed, small: dict[str, str]) -> TimeToEvent:
        """Each term with enough events is tested for proportional hazards, at a level that allows for their number."""
        basis, matrix, theta = self.target.folded.basis, self.target.sample.design.matrix, self._alone.theta
        slots = zip(basis.linear, basis.slots, strict=True)
        columns = {each.name: matrix[:, slot] for each, slot in slots if each.name not in small}
        columns |= {name: matrix[:, at] @ theta[at] for name, at in basis.spans.items() if name in basis.study.smooth}
        eta = centred(matrix @ theta)
        bar = ndtri(1 - _FALSE_ALARMS / 2 / max(len(columns), 1))
        found = {name: drift(scored.sets, x, eta, scored.person) for name, x in columns.items() if not scored.lacking}
        return TimeToEvent(
            horizon=scored.horizon,
            curves=survival_curves(scored),
            times=round_times(scored),
            drifts={n: "rises" if d.value > 0 else "falls" for n, d in found.items() if abs(d.value) > bar * d.error},
        )
