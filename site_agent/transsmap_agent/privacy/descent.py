"""The regression: noisy gradient steps on each person's bounded score, from the figures' model toward the site's.

Nothing here can weaken the guarantee, as long as each question treats every person by themselves.
"""

from dataclasses import dataclass, field
from functools import partial
from math import sqrt
from typing import Self

import numpy as np
from scipy.special import chdtr, chdtrc

from transsmap_agent.privacy.curator import GRID, Bounded, Curator, lengths
from transsmap_agent.privacy.design import Design, short
from transsmap_agent.privacy.plan import COUNT, Plan, between, trust
from transsmap_agent.privacy.survey import Moments, Sizes, shortened
from transsmap_shared.arrays import Floats
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import offset_of
from transsmap_shared.regression.likelihood import MOMENTUM, influences
from transsmap_shared.regression.population import SLOPE_DOUBT
from transsmap_shared.study import Outcome
from transsmap_shared.study.outcomes.cox import Cox
from transsmap_shared.study.outcomes.glm import Glm
from transsmap_shared.table.rows import Rows

RATE = 0.5  # with the momentum, stable while the whitened columns have no variance above 5.6
WANDER = {"local": 0.9, "shared": 1.6}
"""The standard deviation that noise may give η. Steps are shortened to keep to it, where the score is near linear.

The further a descent goes, the less its reader must know of the columns' correlations, and a network has no rows.
"""

_CHECKS = (0, 4, 9)  # the steps before which a long descent measures its residuals and its slope
_SKEWED = 0.75  # if most residuals are within this much of what the figures say, a tail holds the rest
_PIECES_DIFFER = 0.5  # from the figures, in their log hazards


@dataclass(frozen=True)
class Block:
    """Rows as the descent's questions see them."""

    vectors: Bounded
    """The whitened columns over the radius, shortened to length 1."""
    lengths: Floats
    """Before that shortening."""
    offset: Floats
    responses: list[Floats]
    """For each hazard."""

    @classmethod
    def of(cls, design: Design, whitener: Floats, radius: float, rows: Rows) -> Self:
        study, vectors = design.scale.study, design.whitened(whitener, rows) / radius
        responses = [each.response(rows.values) / design.scale.unit for each in study.outcome.hazards.values()]
        if study.id and study.outcome.entry:  # start-stop rows: each also needs the time at which its person entered
            _, person = np.unique(rows.labels[study.id].hash().to_numpy(), return_inverse=True)
            np.minimum.at(first := np.full(len(rows), np.inf), person, responses[0][:, 2])
            responses = [np.column_stack([y, first[person]]) for y in responses]
        return cls(Bounded.of(vectors), lengths(vectors), offset_of(study, rows), responses)


@dataclass(frozen=True)
class Model:
    """One outcome or hazard's model at some step, which is all that a question needs."""

    outcome: Outcome
    place: int
    theta: Floats
    """On the whitened columns over the radius."""
    levels: Floats
    clip: float

    def eta(self, block: Block) -> Floats:
        shortened = short(self.theta / GRID, GRID.bit_length()) @ block.vectors.whole
        return np.asarray(shortened * np.maximum(block.lengths, 1) + block.offset)

    def score(self, block: Block) -> tuple[Floats, Floats]:
        return self.outcome.bounded_score(block.responses[self.place], self.eta(block), self.levels, self.clip)


@dataclass
class Track:
    """What is known of one outcome or hazard, as the descent goes on. θ is on the whitened columns."""

    outcome: Outcome
    start: Floats
    clip: float
    theta: Floats
    velocity: Floats
    shape: Floats
    """How far each piece of a hazard has moved from the others."""
    weights: Floats
    """Each piece's part of the expected events."""
    kept: Floats
    doubts: Floats
    """For each piece, the part of a true difference that `shape` shows, and the variance of its noise."""
    spread: float = 1.0
    spread_doubt: float = 0.3**2
    """The variance of its logarithm."""
    dispersion: float | None = None
    ratio: float = 1.0
    """The scores' slope, over what the model expects of a typical person."""
    first_slope: tuple[float, float, float] | None = None
    """That ratio at the start: as measured, its noise, and as believed."""
    curvature: float = 1.0
    """h, such that the summed scores fall by h S θ, where S holds the whitened columns' mean products."""
    variance: float = 1.0
    noise: Floats = field(default_factory=lambda: np.zeros((2, 2)))
    """The covariance that noise in the slopes has so far given η and its velocity."""
    flattening: float = 0.0
    """How much each unit of η's variance adds to the reciprocal of the scores' slope, in proportion."""
    path: list[Floats] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    noises: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, outcome: Outcome, start: Floats, clip: float, size: int) -> Self:
        weights, (shape, kept, doubts) = outcome.level_weights(start), np.zeros((3, len(start)))
        return cls(outcome, start, clip, np.zeros(size), np.zeros(size), shape, weights, kept, doubts)

    @property
    def wander(self) -> float:
        return float(self.noise[0, 0])

    def slope(self, level: float, shift: float = 0.0) -> float:
        """Of a typical person's expected score, when the fit has moved by `level` and the truth is `shift` from it."""
        ends = self.outcome.expected_score(np.array([-0.01, 0.01]) + shift, self.start + level, self.clip / self.spread)
        return max(float(ends[1] - ends[0]) / 0.02 / self.spread, 1e-12)

    def bend(self) -> float:
        """The expected score's second derivative in the fit's η, over its first."""
        up, down = (self.outcome.expected_score(np.array([-d]), self.start + d, self.clip)[0] for d in (0.5, -0.5))
        return between(-1, 4 * (up + down) / min(up - down, -1e-300), 1)


class Descent:
    """Spends what is left of a plan. Afterwards, `tracks` hold the result for each hazard."""

    def __init__(self, design: Design, moments: Moments, starts: list[Floats], curator: Curator, plan: Plan) -> None:
        study, self.plan, self.curator = design.scale.study, plan, curator
        self.whitener, self.shared = moments.whitener, study.baseline == "shared"
        self.wander = WANDER[study.baseline]
        self.summed = bool(study.id and study.outcome.entry)
        self.means = self.whitener @ moments.matrix[0] / moments.matrix[0, 0]
        self.trace = float(np.vdot(self.whitener @ moments.matrix, self.whitener))
        self.slopes_trace = self.trace - float(self.means @ self.means)
        self.radius = plan.radius * sqrt(self.trace)
        self.shortening = shortened(self.whitener @ moments.matrix @ self.whitener.T, self.radius**2, 1)[1]
        outcomes = study.outcome.hazards.values()
        self.figure = study.outcome.moments[1] / design.scale.unit if study.outcome.quadratic else 1.0
        self.skewed_clip = study.outcome.skewed_clip * self.figure * (not plan.guessed)
        clip = max(study.outcome.clip_for(plan.width), self.skewed_clip * self.shared)
        self.tracks = [Track.of(*each, clip, len(self.means)) for each in zip(outcomes, starts, strict=True)]
        for track in self.tracks:
            track.curvature = plan.people * self.shortening * track.slope(0)
        self.steps, self.averaged = plan.steps(self._reach(self.tracks[0], 0.7))
        self.counted = float(influences(np.zeros(self.steps), self.averaged, np.ones(1)).sum())
        self.long = self.steps > _CHECKS[-1]
        for track in () if self.long else self.tracks:  # a long descent measures its slope again instead
            track.flattening = 2 * track.slope(0) / (track.slope(1, -1) + track.slope(-1, 1)) - 1
        curator.look_through(partial(Block.of, design, self.whitener, self.radius), 8 * (len(self.means) + 3))

    def run(self) -> None:
        plan, outcome = self.plan, self.tracks[0].outcome
        checks, small = _CHECKS if self.long else (0,), between(0.003, 60 * plan.noise / plan.people, 0.02)
        sizing = max(small, 0.015) * (outcome.dispersion[1] > 1 and (self.long or plan.people > 100 * plan.noise))
        measuring = small / 2 if self.long else 0.03
        shaping = (len(self.tracks[0].start) > 1) * (
            max(small, 0.01 * self.shared) if self.long else 0.08 * self.shared
        )
        following = small / 8 * (outcome.quadratic and self.long and not plan.huge)
        sized: tuple[int, ...] = checks[1:] if plan.huge and self.long else checks
        if following:  # then a histogram need only look for a heavy tail, where one is likely or could be seen
            sized = (0,) * bool(self.skewed_clip) + checks[-1:] * (plan.people > 300 * plan.noise)
        left = 1 - (self.curator.spent - COUNT) / plan.part - len(checks) * measuring - len(sized) * sizing
        left -= (self.steps - len(sized)) * following
        left -= self.long * (2 * len(checks) * shaping + small / 2) + shaping
        rate = min(self._rate(track, left) for track in self.tracks)
        bends = [track.bend() for track in self.tracks]
        for step, share in enumerate(left * self._shares(rate)):
            progress(f"Fitting: step {step + 1} of {self.steps}")
            if sizing and step in sized:
                self._size_residuals(sizing)
            elif following:
                self._follow_residuals(following)
            if step in checks:
                if shaping and self.long:
                    self._weigh_pieces(shaping)
                    self._shape_pieces(shaping)
                self._measure_slopes(measuring)
            rates = [self._rate(track, left) for track in self.tracks]
            # Noise in η would move the mean score wherever that is bent, so the level allows for it.
            self._step(
                share, rates, [-bend * min(each.wander, 2) / 2 for bend, each in zip(bends, self.tracks, strict=True)]
            )
        for track in self.tracks:
            track.theta = np.mean(track.path[-self.averaged :], axis=0)
        if shaping:
            self._shape_pieces(shaping)
        self._measure_variances(self.long * small / 2)

    def _reach(self, track: Track, share: float) -> float:
        """The sum of the rates at which noise would move η by WANDER, if the steps get this share of the budget."""
        noise = self.plan.noise / sqrt(share) * self.radius / track.curvature
        return self.wander * track.spread / (noise * sqrt(self.trace))

    def _rate(self, track: Track, share: float) -> float:
        reach = self._reach(track, share)
        reach *= 1 + reach / 4  # a descent that arrives pulls its own noise back
        return 1 / (1 / RATE + self.counted / reach)

    def _shares(self, rate: float) -> Floats:
        """The noise is least when each step's share is as its influence on the result. The early ones need some too."""
        left = influences(np.full(self.steps, rate), self.averaged, np.array([0.3, 1.0]))
        shares = np.sqrt(np.mean(left**2, axis=0))
        shares = np.maximum(shares, shares.max() / 2)
        return np.asarray(shares / shares.sum())

    def _models(self, shifts: list[float] | None = None) -> list[Model]:
        each_one = enumerate(zip(self.tracks, shifts or [0.0] * len(self.tracks), strict=True))
        return [Model(t.outcome, at, t.theta * self.radius, t.start + t.shape + by, t.clip) for at, (t, by) in each_one]

    def _ask(self, question: partial[Floats] | partial[tuple[Bounded, Floats]], share: float) -> tuple[Floats, float]:
        """The answer, and the standard deviation of its noise."""
        share *= self.plan.part
        return self.curator.ask(question, share, summed=self.summed), self.curator.sd(share)

    def _step(self, share: float, rates: list[float], shifts: list[float]) -> None:
        sums, noise = self._ask(partial(_scores, self._models(shifts)), share)
        for track, rate, gradient in zip(self.tracks, rates, sums.T, strict=True):
            gain = rate * self.radius / track.curvature
            track.velocity = MOMENTUM * track.velocity + gain * gradient
            track.theta = track.theta + track.velocity
            track.rates.append(rate / (1 + track.flattening * track.wander / track.spread**2))
            moves = np.array([[1 - track.rates[-1], MOMENTUM], [-track.rates[-1], MOMENTUM]])
            track.noise = moves @ track.noise @ moves.T + self.slopes_trace * (gain * noise) ** 2
            track.path.append(track.theta)
            track.noises.append(gain * noise)

    def _size_residuals(self, share: float) -> None:
        """A strong signal leaves small residuals, which narrows the clip. A heavy tail widens it."""
        track, model = self.tracks[0], self._models()[0]
        sizes = Sizes.of(partial(_residuals, model), track.spread, self.curator, self.plan, share)
        spread = sizes.spread(doubt=0.7 if track.path else 0.3)
        unsure = self.shared and sizes.people < 25 * sizes.noise
        if not (track.path or unsure) and spread > _SKEWED * self.figure:
            self.skewed_clip = 0.0
        if track.outcome.quadratic:
            track.spread = max(spread, self.figure * bool(self.skewed_clip))
        usual = max(track.outcome.clip_for(self.plan.width) * track.spread, self.skewed_clip)
        track.clip = max(usual, 1.7 * sizes.beyond_normal(spread, self.plan.width))
        track.dispersion = sizes.mean_square(spread) if track.path else None

    def _follow_residuals(self, share: float) -> None:
        """Between histograms, narrow the clip as the fit improves, by the mean square of the clipped residuals."""
        track = self.tracks[0]
        (total,), noise = self._ask(partial(_squares, self._models(), False), share)
        width, before = track.clip / track.spread, track.slope(0)
        if not self.skewed_clip and width < 1.01 * track.outcome.clip_for(self.plan.width):
            usual = self.plan.people * (chdtr(3, width**2) / width**2 + chdtrc(1, width**2))  # were they normal
            # A Kalman filter on the spread's logarithm, which drifts while the fit is still on its way.
            gained = 2 * self.plan.people * float(chdtr(3, width**2)) / width**2  # by the total, for each unit of that
            track.spread_doubt += 0.2**2 if len(track.path) <= 2 * _CHECKS[-1] else 0.07**2
            believed = trust(noise / gained / sqrt(track.spread_doubt))
            change = float(np.exp(between(-0.7, believed * (total - usual) / gained, 0.7)))
            track.spread_doubt *= 1 - believed
            track.spread, track.clip = (max(each * change, 1e-9) for each in (track.spread, track.clip))
            track.curvature *= track.slope(0) / before
            track.dispersion = track.spread**2

    def _measure_slopes(self, share: float) -> None:
        """Short follow-up, gaps and wrong figures all make the scores' slope differ from what was expected."""
        typical = [self.shortening * each.slope(between(-10, self.means @ each.theta, 10)) for each in self.tracks]
        room = between(2.5, 0.5 * sqrt(self.plan.people * sqrt(share) / self.plan.noise), 30) * sqrt(len(self.tracks))
        limits = room * np.array([max(each.ratio, 0.1) for each in self.tracks])
        sums, noise = self._ask(partial(_slopes, self._models(), limits * typical * self.trace / self.radius**2), share)
        for track, expected, total, unit in zip(self.tracks, typical, sums, limits / self.plan.people, strict=True):
            seen, believed = total * unit, trust(noise * unit / (SLOPE_DOUBT * track.ratio))
            track.ratio = max(track.ratio + believed * (seen - track.ratio), min(track.ratio / 2, 2 * noise * unit))
            track.first_slope = track.first_slope or (seen, noise * unit, track.ratio)
            track.curvature = self.plan.people * expected * track.ratio

    def _weigh_pieces(self, share: float) -> None:
        """Each piece's part of the expected events."""
        units = 2 * np.array([each.slope(between(-10, self.means @ each.theta, 10)) for each in self.tracks])
        sums, noise = self._ask(partial(_pieces, self._models(), 1, units), share)
        for track, seen in zip(self.tracks, sums.reshape(len(self.tracks), -1), strict=True):
            weights = np.maximum(seen + 2 * noise * len(seen) * track.weights, noise / 2)
            track.weights = weights / weights.sum()

    def _shape_pieces(self, share: float) -> None:
        """Move each piece's hazard toward its own events, as far as they stand out of the noise."""
        sums, noise = self._ask(partial(_pieces, self._models(), 0, np.ones(len(self.tracks))), share)
        for track, scores in zip(self.tracks, sums.reshape(len(self.tracks), -1), strict=True):
            expected = track.weights * track.curvature / self.shortening
            excess = scores / expected - scores.sum() / expected.sum()
            doubt = (noise / expected) ** 2 * (1 - 2 * track.weights + len(scores) * track.weights**2)
            prior = _PIECES_DIFFER**2 * (1 - track.kept) ** 2 + track.doubts + 0.01
            damping = prior / (prior + doubt)
            track.shape = track.shape + np.log(np.clip(1 + damping * excess, 0.1, 10))
            track.shape -= track.weights @ track.shape
            track.kept = track.kept + damping * (1 - track.kept)
            track.doubts = (1 - damping) ** 2 * track.doubts + damping**2 * doubt

    def _measure_variances(self, share: float) -> None:
        """A whitened coefficient's sampling variance, by the sandwich rule where the site can afford to ask."""
        sums, noise = self._ask(partial(_squares, self._models(), True), share) if share else (np.zeros(2), np.inf)
        for track, total in zip(self.tracks, sums, strict=False):
            information = track.outcome.information(track.start + between(-10, self.means @ track.theta, 10))
            expected = 1.1 * track.spread**2 / max(self.plan.people * information * min(track.ratio, 1), 1e-12)
            unit = self.radius**2 / self.trace / track.curvature**2
            believed = trust(noise * unit / (0.3 * expected))
            track.variance = max(expected + believed * (total * unit - expected), expected / 10)


# The questions. Each must compute a row's vectors from that person's rows alone, to the last bit.


def _scores(models: list[Model], block: Block) -> tuple[Bounded, Floats]:
    return block.vectors, np.array([model.score(block)[0] for model in models])


def _slopes(models: list[Model], units: Floats, block: Block) -> Floats:
    slopes = np.array([model.score(block)[1] for model in models]) * block.lengths * np.minimum(block.lengths, 1)
    return np.asarray(slopes / units[:, None])


def _squares(models: list[Model], whole: bool, block: Block) -> Floats:
    """The squared residual, or that of the `whole` score."""
    return np.array([(model.score(block)[0] * (np.minimum(block.lengths, 1) if whole else 1)) ** 2 for model in models])


def _residuals(model: Model, block: Block) -> Floats:
    assert isinstance(model.outcome, Glm)
    mean = model.outcome.inverse_link(model.eta(block) + model.levels[0])
    return (block.responses[0] - mean) / model.outcome.reach(mean, model.clip) * model.clip


def _pieces(models: list[Model], part: int, units: Floats, block: Block) -> Floats:
    """Each piece's scores, or with `part` 1 their slopes."""
    lines = []
    for model, unit in zip(models, units, strict=True):
        assert isinstance(model.outcome, Cox)
        found = model.outcome.piece_scores(block.responses[model.place], model.eta(block), model.levels, model.clip)
        lines.append(found[part] / unit)
    return np.vstack(lines)
