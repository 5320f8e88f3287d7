"""The model written down for publication: capped, blurred and rounded, as a release is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from transsmap_coordinator.evidence.blur import RULES, Blur
from transsmap_coordinator.evidence.capping import capped, thinned
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.scores import round_times
from transsmap_coordinator.evidence.survival import Timeline
from transsmap_coordinator.evidence.uncertainty import Estimate, Figure, People, Reading
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.design import Design
from transsmap_shared.rounding import round_above, round_below, round_step, rounded
from transsmap_shared.settings import Settings
from transsmap_shared.table.rows import Rows

LEVEL = 0.95
"""Of a coefficient's interval, as journals give it."""
SHARE = 0.5625
"""Of a figure's blur, for a fit's coefficients and curves. It is sized for the furthest person, so it can be less."""
_WILDEST_ERROR = 0.25


class Trace(Settings):
    """Points along a spline. They stop short of the extremes, which belong to single people."""

    values: tuple[float, ...]
    """In the column's own units."""
    effects: tuple[float, ...]
    """On the scale of the linear predictor. On a shared curve, they add to the slopes."""


class Equation(Settings):
    """η = intercept + Σ coefficient × (its column − centre) + Σ curve(column) + log exposure."""

    coefficients: dict[str, Estimate | None]
    """None where withheld. The intercept then stands for the usual person in that term."""
    curves: dict[str, Trace] = Field(default_factory=dict)
    intercept: float | None = None
    centres: dict[str, float] = Field(default_factory=dict)
    baseline: dict[float, float] = Field(default_factory=dict)
    """For a time to an event, the cumulative hazard at η = 0 by some round times."""


@dataclass(frozen=True)
class Fitted:
    """A fit to the target's rows, with what it takes to hide them."""

    basis: Basis
    theta: Floats
    covariance: Floats
    dispersion: float
    rows: Rows
    design: Design
    scored: Scored
    sampled: float
    """The share of the target's rows that are at hand."""

    def equation(self, small: Collection[str], borrowed: Collection[str], variances: Floats, blur: Blur) -> Equation:
        """A coefficient on a `small` cell is withheld, unless it is `borrowed` and no person has much say in it.

        One whose variance is given as zero gets no interval.
        """
        basis, lacking = self.basis, self.scored.lacking
        theta, errors = self._blurred(variances, blur)
        names, units = [each.name for each in basis.linear], basis.y_scale / basis.scales
        doubtful = np.array([at for at, name in enumerate(names) if name in small or lacking], np.intp)
        hidden = set(doubtful.tolist()) - {at for at in self._well_spread(doubtful) if names[at] in borrowed}
        coefficients = {
            name: None if at in hidden else _estimate(theta[slot] * units[at], errors[slot] * units[at], self.people)
            for at, (name, slot) in enumerate(zip(names, basis.slots, strict=True))
        }
        curves, anchors = self._curves(theta * (not lacking))
        if lacking:
            return Equation(
                coefficients=coefficients, curves={n: c for n, c in curves.items() if n in basis.study.curves}
            )
        centres = [
            0.0 if each.dummy or at in hidden else rounded(basis.centres[at], round_step(basis.scales[at] / 2))
            for at, each in enumerate(basis.linear)
        ]
        slopes = np.array([each.value if each else 0.0 for each in coefficients.values()])
        start = theta[basis.p] - theta[basis.flags] @ np.array(list(basis.gaps.values())) + anchors
        intercept = float(basis.y_centre + basis.y_scale * start + slopes @ (centres - basis.centres))
        written = Equation(coefficients=coefficients, curves=curves, centres=dict(zip(names, centres, strict=True)))
        if basis.outcome.time:
            baseline = self._baseline(self.design.eta(theta) - intercept, blur)
            return written.model_copy(update={"intercept": 0.0, "baseline": baseline})
        step = round_step(basis.y_scale * max(self.covariance[basis.p, basis.p], 1e-18) ** 0.5 / 10)
        return written.model_copy(update={"intercept": rounded(intercept, step)})

    @cached_property
    def people(self) -> int:
        return self.scored.count()

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats, Floats]:
        """Each row's √variance, its Pearson residual, and the share of that which is within the cap."""
        outcome = self.basis.outcome
        root, residual = outcome.linearise(self.design.y, self.design.eta(self.theta))
        if self.scored.two_valued or outcome.time:
            return root, residual, np.ones(len(root))
        return root, residual, np.sqrt(capped(residual**2, self.scored.person, least=not outcome.quadratic))

    @cached_property
    def _surplus(self) -> Flags:
        return np.isin(np.arange(len(self.scored.eta)), thinned(self.scored), invert=True, kind="table")

    @cached_property
    def _calmed(self) -> float:
        """What the cap leaves of the residuals' spread."""
        _, residual, kept = self._residuals
        if self.scored.two_valued or self.basis.outcome.time:
            return 1.0
        left = (residual * kept)[~self._surplus]
        return float(np.sqrt(((left**2).mean() + 1e-200) / ((residual**2).mean() + 1e-200)))

    @cached_property
    def _scores(self) -> Floats:
        """For each person, Σ x r / φ at a usual residual r. One event counts in full, however rare events are."""
        size = self._residuals[0] * self.dispersion**0.5 * self._calmed
        if self.scored.event is not None:
            size = np.maximum(size, np.ptp(self.design.y) / 2 if self.basis.outcome.quadratic else 0.5)
        size = np.minimum(size, 1) if self.basis.outcome.time else size
        size = size * (1 - self._surplus / 2)  # `_excess` takes out most of their pull
        size, person, matrix = size / self.dispersion, self.scored.person, self.design.matrix
        if person is None:
            scores = matrix * size[:, None]
        else:  # a person's residuals may all be alike, or differ from visit to visit
            places = np.unique(person, return_inverse=True)[1], np.arange(len(person))
            signs = (1.0, np.random.default_rng(0).choice([-1.0, 1.0], len(person)))
            scores = np.vstack([csr_array((size * sign, places)) @ matrix for sign in signs])
        return np.asarray(scores)

    def _excess(self) -> Floats:
        """What θ owes to residuals beyond the cap and to surplus rows, by one Newton step."""
        (root, residual, kept), matrix = self._residuals, self.design.matrix
        pull = self.covariance @ (root * residual * (1 - kept * ~self._surplus) @ matrix) / self.dispersion
        if not len(gone := matrix[self._surplus] * root[self._surplus, None]):
            return pull
        # Taking rows out takes their information too. The 0.9 keeps the step finite where they are all there is.
        left = np.eye(len(pull)) - 0.9 * self.covariance @ gone.T @ gone / self.dispersion
        return np.asarray(np.linalg.solve(left, pull), float)

    def _blurred(self, variances: Floats, blur: Blur) -> tuple[Floats, Floats]:
        """θ without its excess and with noise, and its standard errors, which allow for it."""
        random = blur.random
        unseen = (1 - self.sampled) / RULES.min_cell  # a small cell may have nobody in the sample
        spread = blur.times(SHARE).coefficients(self.covariance, self._scores, unseen)
        theta = self.theta - self._excess() + spread @ random.normal(size=spread.shape[1])
        if self.basis.study.penalty:
            theta[: self.basis.p] *= self.theta[: self.basis.p] != 0
        noise = np.linalg.norm(spread, axis=1)
        errors = np.hypot(self._calmed * np.sqrt(np.maximum(variances, 0)), noise) * (variances > 0)
        # An error tells of the residuals' spread, and of the events in its cell.
        doubt = min(
            1.5 * blur.strength * max(1 / max(self.scored.informative, 1), self.scored.heaviest**2), _WILDEST_ERROR
        )
        apart = _WILDEST_ERROR / 2 * noise / np.maximum(errors, noise + 1e-300) * random.normal(size=len(errors))
        return theta, errors * np.exp(doubt * (blur.draw() + 0.5) + apart)

    def _well_spread(self, some: Ints) -> list[int]:
        """Those of the coefficients that are known as well as a full cell's, beside any one person's pull on them."""
        if not len(some):
            return []
        slots = self.basis.slots[some]
        pulls = np.abs(self._scores @ self.covariance[:, slots]).max(axis=0)
        return list(some[pulls**2 * RULES.min_cell <= self.covariance[slots, slots]])

    def _curves(self, theta: Floats) -> tuple[dict[str, Trace], float]:
        """Each is zero at its middle point, since its mean would tell of the rows. Also the sum that this takes off."""
        basis, study, curves, anchors = self.basis, self.basis.study, {}, 0.0
        knots = {term.key: term.knots for term in study.terms}
        for name in dict.fromkeys([*study.curves, *basis.splines]):
            logged = study.variables[name].log
            if not (ends := _inner_ends(self.rows.values[name], self.scored.person)):
                continue
            if len(grid := round_grid(*ends, logged, knots.get(name, ()))) < 2:
                continue
            effects = np.zeros(len(grid))
            if name in basis.splines:
                columns = np.empty((len(theta[basis.spans[name]]), len(grid)))
                basis.splines[name].write_columns(np.log(grid) if logged else grid, columns)
                effects = theta[basis.spans[name]] @ columns
            anchors += effects[len(grid) // 2]
            curves[name] = trace_of(grid, basis.y_scale * effects)
        return curves, anchors

    def _baseline(self, eta: Floats, blur: Blur) -> dict[float, float]:
        time, event = self.scored.follow_up
        line = Timeline.of(time, event)
        steps, last = event / line.at_risk(np.exp(np.clip(eta, -100, 100)))[line.at], -1.0
        found: dict[float, float] = {}
        for at in round_times(self.scored, blur):
            added = steps * ((last < time) & (time <= at))
            total = found.get(last, 0.0) + blur.positive(Figure.of(added.sum(), added, self.scored.person)).value
            found[last := at] = float(f"{total:.3g}")
        return found


def round_grid(low: float, high: float, logged: bool, knots: Collection[float] = ()) -> Floats:
    """A dozen or two round values strictly between two others, and the knots among them."""
    wide = logged and high > 4 * low
    near, far = (round_step(end / 4) if wide else round_step((high - low) / 12) for end in (low, high))
    low, high = round_above(low, near), round_below(high, far)
    if wide:
        points = [float(f"{value:.2g}") for value in np.geomspace(low, high, 17)]
    else:
        points = [rounded(low + near * count, near) for count in range(round((high - low) / near) + 1)]
    return np.unique([*points, *(knot for knot in knots if low < knot < high)])


def trace_of(grid: Floats, effects: Floats) -> Trace:
    effects = effects - effects[len(grid) // 2]
    step = round_step(float(np.ptp(effects)) / 200 or 1.0)
    return Trace(values=grid.tolist(), effects=[rounded(effect, step) for effect in effects.tolist()])


def _estimate(value: float, error: float, people: int) -> Estimate:
    found: Mapping[str, float] = dict(Reading(value, error * (value != 0), people).estimate(LEVEL))
    digits = 3 + int(np.clip(np.log10(abs(value) / error / 10), 0, 3)) if value and error else 3
    return Estimate(**{name: float(f"{each:.{digits}g}") for name, each in found.items()})


def _inner_ends(values: Floats, person: People) -> tuple[float, float] | None:
    """The values that leave a full cell of people at or beyond each end."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ends = []
    for rows in (order, order[::-1]):
        firsts = rows if person is None else rows[np.sort(np.unique(person[rows], return_index=True)[1])]
        if len(firsts) < 2 * RULES.min_cell:
            return None
        ends.append(float(values[firsts[RULES.min_cell - 1]]))
    return (ends[0], ends[1]) if ends[0] < ends[1] else None
