"""What the target's own rows say about the model."""

from typing import Literal, Self

from pydantic import Field

from transsmap_coordinator.evidence.counts import Counts
from transsmap_coordinator.evidence.intervals import Intervals
from transsmap_coordinator.evidence.scores import Scores, Survival
from transsmap_coordinator.evidence.spans import Span
from transsmap_coordinator.evidence.verdict import Verdict
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study

Drift = Literal["rises", "falls"]


class TimeToEvent(Settings):
    horizon: float
    """The round time that the Brier score and the calibration are for."""
    curves: tuple[Survival, ...]
    times: tuple[float, ...] = ()
    """A few round times at which the equation gives the baseline, unless others are asked for."""
    drifts: dict[str, Drift]
    """The terms whose hazard ratio plainly changes over time."""


class Evidence(Settings):
    """The figures that every page, and the terminal, shows for a model. A model without folds has few of them."""

    verdict: Verdict
    counts: Counts
    with_sources: Scores = Scores()
    alone: Scores = Scores()
    intervals: Intervals | None = None
    """None where a risk is predicted."""
    stability: dict[str, Span] = Field(default_factory=dict)
    """Each site's weight at the 10th and 90th percentile, over resamples of the rows."""
    weights_unique: bool = True
    """False if other weights would give the same predictions."""
    own_coefficients: dict[str, float] = Field(default_factory=dict)
    """The target's, without any source."""
    small: dict[str, str] = Field(default_factory=dict)
    """The coefficients that the target has too few people or events to judge, each with the reason."""
    spans: dict[str, Span] = Field(default_factory=dict)
    """For each curve, round values that leave a group of people beyond each end."""
    odd_units: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By source, the coefficients that look as if their column is in other units."""
    survival: TimeToEvent | None = None
    stamp: str | None = None
    """The `table_digest` of the rows that were given to the fit."""
    blurred: bool = False
    """Whether the figures come from a file of format 2, which holds them only with noise."""

    @classmethod
    def without_folds(cls, study: Study, counts: Counts, intervals: Intervals | None = None) -> Self:
        """For a model with no rows, or with too few to hold any out."""
        verdict = Verdict(
            word="too few to judge" if counts.rows else "no rows", metric=study.outcome.metric, lacking="rows"
        )
        return cls(verdict=verdict, counts=counts, intervals=intervals)
