"""The regression: noisy gradient steps on each person's bounded score, from the figures' model toward the site's.

Nothing here can weaken the guarantee, as long as each question treats every person by themselves: whatever takes a
`Block` must compute a row's value from that person's rows alone, to the last bit.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import sqrt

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
from transsmap_shared.study.outcomes import Cox, Glm, Outcome
from transsmap_shared.table.rows import Rows

RATE = 0.5  # with the momentum, stable while the whitened columns have no variance above 5.6
WANDER = {"local": 0.9, "shared": 1.6}
"""The standard deviation that noise may give η. Steps are shortened to keep to it, where the score is near linear.

The further a descent goes, the less its reader must know of the columns' correlations, and a network has no rows.
"""

_CHECKS = (0, 4, 9)  # the steps before which a long descent measures its residuals and its slope
_SKEWED = 0.75  # if most residuals are within this much of what the figures say, a tail holds the rest
_PIECES_DIFFER = 0.5  # from the figures, in their log hazards


class Block:
    """Rows as the descent's questions see them.

    `vectors` are the whitened columns over the radius, shortened to length 1, and `lengths` are from before that.
    """

    def __init__(self, design: Design, whitener: Floats, radius: float, rows: Rows) -> None:
        study, vectors = design.scale.study, design.whitened(whitener, rows) / radius
        self.vectors, self.lengths, self.offset = Bounded.of(vectors), lengths(vectors), offset_of(study, rows)
        self.responses = [each.response(rows.values) / design.scale.unit for each in study.outcome.hazards.values()]
        if study.id and study.outcome.entry:  # start-stop rows: each also needs the time at which its person entered
            _, person = np.unique(rows.labels[study.id].hash().to_numpy(), return_inverse=True)
            np.minimum.at(first := np.full(len(rows), np.inf), person, self.responses[0][:, 2])
            self.responses = [np.column_stack([y, first[person]]) for y in self.responses]


class Track:
    """What is known of one outcome or hazard, as the descent goes on. θ is on the whitened columns.

    Attributes
    ----------
    shape, weights, kept, doubts
        For each piece of a hazard: how far it has moved from the others, its part of the expected events, the part of a
        true difference that `shape` shows, and the variance of the noise in that.
    spread, spread_doubt
        Of the residuals, and the variance of its logarithm.
    ratio, first_ratio
        The scores' slope, over what the model expects of a typical person. The first is as measured, its noise, and as
        believed.
    curvature
        h, such that the summed scores fall by h S θ, where S holds the whitened columns' mean products.
    noise
        The covariance that noise in the slopes has so far given η and its velocity.
    bend
        The expected score's second derivative in the fit's η, over its first.
    flattening
        How much each unit of η's variance adds to the reciprocal of the scores' slope, in proportion.
    """

    def __init__(self, outcome: Outcome, place: int, start: Floats, clip: float, means: Floats, radius: float) -> None:
        self.outcome, self.place, self.start, self.clip = outcome, place, start, clip
        self.means, self.radius, (self.theta, self.velocity) = means, radius, np.zeros((2, len(means)))
        self.weights, (self.shape, self.kept, self.doubts) = outcome.level_weights(start), np.zeros((3, len(start)))
        self.spread, self.spread_doubt = 1.0, 0.3**2
        self.dispersion: float | None = None
        self.ratio, self.curvature, self.variance, self.noise = 1.0, 1.0, 1.0, np.zeros((2, 2))
        self.first_ratio: tuple[float, ...] = ()
        self.path, self.rates, self.noises = list[Floats](), list[float](), list[float]()
        up, down = (outcome.expected_score(np.array([-d]), start + d, clip)[0] for d in (0.5, -0.5))
        self.bend = between(-1, 4 * (up + down) / min(up - down, -1e-300), 1)
        self.flattening = 2 * self.slope(0) / (self.slope(1, -1) + self.slope(-1, 1)) - 1

    @property
    def level(self) -> float:
        """How far the fit has moved the site's mean η."""
        return between(-10, float(self.means @ self.theta), 10)

    def slope(self, level: float, shift: float = 0.0) -> float:
        """Of a typical person's expected score, when the fit has moved by `level` and the truth is `shift` from it."""
        ends = self.outcome.expected_score(np.array([-0.01, 0.01]) + shift, self.start + level, self.clip / self.spread)
        return max(float(ends[1] - ends[0]) / 0.02 / self.spread, 1e-12)

    def eta(self, block: Block) -> Floats:
        shortened = short(self.theta * self.radius / GRID, GRID.bit_length()) @ block.vectors.whole
        return np.asarray(shortened * np.maximum(block.lengths, 1) + block.offset)

    def score(self, block: Block, shift: float = 0.0) -> tuple[Floats, Floats]:
        """See `Outcome.bounded_score`. The baseline is raised by `shift`."""
        levels = self.start + self.shape + shift
        return self.outcome.bounded_score(block.responses[self.place], self.eta(block), levels, self.clip)

    def unbent_score(self, block: Block) -> Floats:
        """Noise in η would move the mean score wherever that is bent, so the level allows for it."""
        return self.score(block, -self.bend * min(self.noise[0, 0], 2) / 2)[0]

    def squared_score(self, block: Block) -> Floats:
        return (self.score(block)[0] * np.minimum(block.lengths, 1)) ** 2

    def piece_scores(self, block: Block) -> tuple[Floats, Floats]:
        assert isinstance(self.outcome, Cox)
        return self.outcome.piece_scores(
            block.responses[self.place], self.eta(block), self.start + self.shape, self.clip
        )

    def residuals(self, block: Block) -> Floats:
        assert isinstance(self.outcome, Glm)
        mean = self.outcome.inverse_link(self.eta(block) + self.start[0])
        return (block.responses[0] - mean) / self.outcome.reach(mean, self.clip) * self.clip


Measure = tuple[Callable[[float], None], float]
"""A question beside the steps, with its share of the budget."""


class Descent:
    """Spends what is left of a plan. Afterwards, `tracks` hold the result for each hazard."""

    def __init__(self, design: Design, moments: Moments, starts: list[Floats], curator: Curator, plan: Plan) -> None:
        study, self.plan, self.curator = design.scale.study, plan, curator
        self.whitener, self.shared, self.wander = moments.whitener, study.baseline == "shared", WANDER[study.baseline]
        self.summed = bool(study.id and study.outcome.entry)
        means, products = self.whitener @ moments.matrix[0] / moments.matrix[0, 0], self.whitener @ moments.matrix
        self.trace = float(np.vdot(products, self.whitener))
        self.radius = plan.radius * sqrt(self.trace)
        self.shortening = shortened(products @ self.whitener.T, self.radius**2, 1)[1]
        self.figure = study.outcome.moments[1] / design.scale.unit if study.outcome.quadratic else 1.0
        self.skewed_clip = study.outcome.skewed_clip * self.figure * (not plan.guessed)
        clip, outcomes = max(study.outcome.clip_for(plan.width), self.skewed_clip * self.shared), study.outcome.hazards
        self.tracks = [
            Track(each, at, starts[at], clip, means, self.radius) for at, each in enumerate(outcomes.values())
        ]
        for track in self.tracks:
            track.curvature = plan.people * self.shortening * track.slope(0)
        self.steps, self.averaged = plan.steps(self._reach(self.tracks[0], 0.7))
        self.counted = float(influences(np.zeros(self.steps), self.averaged, np.ones(1)).sum())
        self.long = self.steps > _CHECKS[-1]
        curator.look_through(partial(Block, design, self.whitener, self.radius), 8 * (len(means) + 3))

    def run(self) -> None:
        agenda = [list(self._measures(step)) for step in range(self.steps + 1)]
        left = 1 - (self.curator.spent - COUNT) / self.plan.part - sum(share for each in agenda for _, share in each)
        for step, share in enumerate(left * self._shares(min(self._rate(track, left) for track in self.tracks))):
            progress(f"Fitting: step {step + 1} of {self.steps}")
            for measure, its_share in agenda[step]:
                measure(its_share)
            self._step(share, left)
        for track in self.tracks:
            track.theta = np.mean(track.path[-self.averaged :], axis=0)
        for measure, its_share in agenda[-1]:
            measure(its_share)

    def _measures(self, step: int) -> Iterator[Measure]:
        """What is asked before a step, or after the last."""
        plan, outcome, checks = self.plan, self.tracks[0].outcome, _CHECKS if self.long else _CHECKS[:1]
        size, small = plan.people / plan.noise, between(0.003, 60 * plan.noise / plan.people, 0.02)
        shaping = max(small, 0.01 * self.shared) if self.long else 0.08 * self.shared
        pieces, following = len(self.tracks[0].start) > 1 and shaping, outcome.quadratic and self.long and not plan.huge
        if step == self.steps:
            yield from [(self._shape_pieces, shaping)] if pieces else []
            yield self._measure_variances, self.long * small / 2
            return
        sized: tuple[int, ...] = checks[1:] if plan.huge and self.long else checks
        if following:  # then a histogram need only look for a heavy tail, where one is likely or could be seen
            sized = (0,) * bool(self.skewed_clip) + checks[-1:] * (size > 300)
        if step in sized and outcome.dispersion[1] > 1 and (self.long or size > 100):
            yield self._size_residuals, max(small, 0.015)
        elif following:
            yield self._follow_residuals, small / 8
        if step in checks and pieces and self.long:
            yield from [(self._weigh_pieces, shaping), (self._shape_pieces, shaping)]
        if step in checks:
            yield self._measure_slopes, small / 2 if self.long else 0.03

    def _reach(self, track: Track, share: float) -> float:
        """The sum of the rates at which noise would move η by WANDER, if the steps get this share of the budget."""
        noise = self.plan.noise / sqrt(share) * self.radius / track.curvature
        return self.wander * track.spread / (noise * sqrt(self.trace))

    def _rate(self, track: Track, share: float) -> float:
        reach = self._reach(track, share)
        reach *= 1 + reach / 4  # a descent that arrives undoes its own noise
        return 1 / (1 / RATE + self.counted / reach)

    def _shares(self, rate: float) -> Floats:
        """The noise is least when each step's share is as its influence on the result. The early ones need some too."""
        left = influences(np.full(self.steps, rate), self.averaged, np.array([0.3, 1.0]))
        shares = np.sqrt(np.mean(left**2, axis=0))
        shares = np.maximum(shares, shares.max() / 2)
        return np.asarray(shares / shares.sum())

    def _ask(
        self, lines: Callable[[Track, Block], Floats], share: float, *, along: bool = False
    ) -> tuple[Floats, float]:
        """The sums of each track's lines, or of its line `along` the rows' vectors, and their noise's deviation."""
        tracks, share = self.tracks, share * self.plan.part

        def question(block: Block) -> Floats | tuple[Bounded, Floats]:
            found = np.vstack([lines(track, block) for track in tracks])
            return (block.vectors, found) if along else found

        return self.curator.ask(question, share, summed=self.summed).T.reshape(len(tracks), -1), self.curator.sd(share)

    def _step(self, share: float, all_steps: float) -> None:
        sums, noise = self._ask(Track.unbent_score, share, along=True)
        for track, gradient in zip(self.tracks, sums, strict=True):
            rate = self._rate(track, all_steps)
            gain = rate * self.radius / track.curvature
            track.velocity = MOMENTUM * track.velocity + gain * gradient
            track.theta = track.theta + track.velocity
            if not self.long:  # a long descent measures its slope again instead
                rate /= 1 + track.flattening * track.noise[0, 0] / track.spread**2
            moves = np.array([[1 - rate, MOMENTUM], [-rate, MOMENTUM]])
            track.noise = moves @ track.noise @ moves.T + (self.trace - track.means @ track.means) * (gain * noise) ** 2
            track.path.append(track.theta)
            track.rates.append(rate)
            track.noises.append(gain * noise)

    def _size_residuals(self, share: float) -> None:
        """A strong signal leaves small residuals, which narrows the clip. A heavy tail widens it."""
        track = self.tracks[0]
        sizes = Sizes(track.residuals, track.spread, self.curator, self.plan, share)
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
        total, noise = self._ask(lambda track, block: track.score(block)[0] ** 2, share)
        width, before = track.clip / track.spread, track.slope(0)
        if not self.skewed_clip and width < 1.01 * track.outcome.clip_for(self.plan.width):
            usual = self.plan.people * (chdtr(3, width**2) / width**2 + chdtrc(1, width**2))  # were they normal
            # A Kalman filter on the spread's logarithm, which drifts while the fit is still on its way.
            gained = 2 * self.plan.people * float(chdtr(3, width**2)) / width**2  # by the total, for each unit of that
            track.spread_doubt += 0.2**2 if len(track.path) <= 2 * _CHECKS[-1] else 0.07**2
            believed = trust(noise / gained / sqrt(track.spread_doubt))
            change = float(np.exp(between(-0.7, believed * (total.item() - usual) / gained, 0.7)))
            track.spread_doubt *= 1 - believed
            track.spread, track.clip = (max(each * change, 1e-9) for each in (track.spread, track.clip))
            track.curvature *= track.slope(0) / before
            track.dispersion = track.spread**2

    def _measure_slopes(self, share: float) -> None:
        """Short follow-up, gaps and wrong figures all make the scores' slope differ from what was expected."""
        typical = [self.shortening * each.slope(each.level) for each in self.tracks]
        room = between(2.5, 0.5 * sqrt(self.plan.people * sqrt(share) / self.plan.noise), 30) * sqrt(len(self.tracks))
        limits = room * np.array([max(each.ratio, 0.1) for each in self.tracks])
        most = limits * typical * self.trace / self.radius**2

        def slopes(track: Track, block: Block) -> Floats:
            return np.asarray(track.score(block)[1] * block.lengths * np.minimum(block.lengths, 1) / most[track.place])

        sums, noise = self._ask(slopes, share)
        for track, expected, (total,), unit in zip(self.tracks, typical, sums, limits / self.plan.people, strict=True):
            seen, believed = total * unit, trust(noise * unit / (SLOPE_DOUBT * track.ratio))
            track.ratio = max(track.ratio + believed * (seen - track.ratio), min(track.ratio / 2, 2 * noise * unit))
            track.first_ratio = track.first_ratio or (seen, noise * unit, track.ratio)
            track.curvature = self.plan.people * expected * track.ratio

    def _weigh_pieces(self, share: float) -> None:
        """Each piece's part of the expected events."""
        most = [2 * each.slope(each.level) for each in self.tracks]
        sums, noise = self._ask(lambda track, block: track.piece_scores(block)[1] / most[track.place], share)
        for track, seen in zip(self.tracks, sums, strict=True):
            weights = np.maximum(seen + 2 * noise * len(seen) * track.weights, noise / 2)
            track.weights = weights / weights.sum()

    def _shape_pieces(self, share: float) -> None:
        """Move each piece's hazard toward its own events, as far as they stand out of the noise."""
        sums, noise = self._ask(lambda track, block: track.piece_scores(block)[0], share)
        for track, scores in zip(self.tracks, sums, strict=True):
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
        sums, noise = self._ask(Track.squared_score, share) if share else (np.zeros((len(self.tracks), 1)), np.inf)
        for track, (total,) in zip(self.tracks, sums, strict=True):
            information = track.outcome.information(track.start + track.level)
            expected = 1.1 * track.spread**2 / max(self.plan.people * information * min(track.ratio, 1), 1e-12)
            unit = self.radius**2 / self.trace / track.curvature**2
            believed = trust(noise * unit / (0.3 * expected))
            track.variance = max(expected + believed * (total * unit - expected), expected / 10)
