"""All that differs between kinds of outcome."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.release.wire import COMPETING as COMPETING
from transsmap_shared.study.columns import Levelled, PositiveFigure, Variable
from transsmap_shared.study.outcomes.risk_sets import RiskSets
from transsmap_shared.wording import plain

Values = Mapping[str, Floats]
"""Typed columns, by name."""

Expand = Callable[[Floats | None, Flags | None], tuple[Floats, Floats]]
Residuals = Callable[[Floats, float, float], tuple[Floats, Floats, Floats]]

LEAST_WEIGHT = 1e-12


class Outcome(Levelled):
    """The [outcome] table. In its methods y is the `response`, and η the linear predictor or a stack of them."""

    column: str
    family: str = "gaussian"
    exposure: str | None = None
    typical_exposure: PositiveFigure | None = None
    """The rough exposure over which a row has the count `mean`."""
    time: str | None = None
    entry: str | None = None
    times: tuple[float, ...] | None = None

    own_keys: ClassVar[frozenset[str]]
    """The keys that not every family takes."""
    quadratic: ClassVar[bool] = False
    """Whether the loss is a sum of squares, so that one Newton step ends at its minimum."""
    separable: ClassVar[bool] = True
    """Whether the loss is a sum over the rows, so that they can be taken a chunk at a time."""
    binary: ClassVar[bool] = False
    """Whether each row is an event or a non-event, and the prediction a probability."""
    risk: ClassVar[bool] = False
    """Whether the prediction is a risk: a probability, or the risk by a time."""
    has_intercept: ClassVar[bool] = True
    """If not, a baseline hazard sets the level of the predictions."""
    dispersion: ClassVar[tuple[float, float]] = (1.0, 1.0)
    """The bounds of an estimate of var(y) / variance(mean)."""
    spread: ClassVar[float] = 1.0
    """How much the outcome varies on the scale of η. A gaussian one is standardised."""
    ratio: ClassVar[str | None] = None
    """What exp(coefficient) is called."""
    link_name: ClassVar[str] = "log"
    event_name: ClassVar[str] = "the event"
    of_hazard: ClassVar[str] = ""
    """For one of two `hazards`, the words that tell a message about it from one about the other."""

    @property
    def variables(self) -> dict[str, Variable]:
        """The columns that it reads."""
        return {self.column: self.variable("outcome")}

    @property
    @abstractmethod
    def predicted(self) -> str:
        """What a model of it predicts, in words."""

    @property
    def effect(self) -> str:
        """What coefficients and curves add to, in words."""
        return f"{self.link_name} of {plain(self.column)}"

    @property
    def hazards(self) -> dict[str, "Outcome"]:
        """The outcome of each regression that a model of it needs, by the prefix of that one's coefficients."""
        return {"": self}

    @property
    def observed(self) -> str:
        """What a group's observed outcome is, in words."""
        return "geometric mean" if self.transform else "mean"

    @property
    def caveat(self) -> str:
        """What a reader of its observed and predicted figures must know, in sentences, if anything."""
        return ""

    def risk_sets(self, y: Floats) -> RiskSets | None:
        """Who is at risk when, for a time to an event."""
        return RiskSets.of(y) if self.time else None

    @property
    def metric(self) -> str:
        return "mean deviance"

    @property
    def meaning(self) -> list[object]:
        """What the sites must agree on."""
        return [self.column, self.family, self.unit, self.transform, self.variables[self.column].levels, self.exposure]

    def response(self, values: Values) -> Floats:
        return np.log(values[self.column]) if self.transform else values[self.column]

    def offset(self, values: Values) -> Floats | float:
        return np.log(values[self.exposure]) if self.exposure else 0.0

    def events(self, values: Values) -> Flags:
        """The rows that folds spread evenly and the disclosure rules count, unless the loss is quadratic."""
        return values[self.column] > 0

    def standard_scale(self, n: int, mean: float, deviation: float) -> tuple[float, float]:
        """Where η is centred and what its unit is, from the moments of n rows' outcome."""
        return float(self.link(np.array((n * mean + 0.5) / (n + 1)))), 1.0

    @abstractmethod
    def inverse_link(self, eta: Floats) -> Floats:
        """The mean at η."""

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    @abstractmethod
    def deviance(self, y: Floats, eta: Floats) -> Floats:
        """Each row's loss."""

    def steadied(self, mean: Floats) -> Floats:
        """On a scale where the spread does not grow with the mean, for prediction intervals."""
        return mean

    def unsteadied(self, steadied: Floats) -> Floats:
        return steadied

    @abstractmethod
    def linearise(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """r = √variance and the Pearson residual e: near η, the loss at η + δ is (e − rδ)² and a constant."""

    @abstractmethod
    def expansion(self, x: Floats, y: Floats, offset: Floats) -> Expand:
        """See `Design.expand`."""

    # What a private release needs. `levels` is the baseline: one intercept, or a log hazard for each piece of time.
    # η leaves it out. `clip` is where a residual is cut, in the standard deviations that the figures give the outcome.

    @property
    def typical_levels(self) -> Floats:
        """The baseline that the figures imply."""
        return self.link(np.array(self.moments[:1]))

    @abstractmethod
    def bounded_score(self, y: Floats, eta: Floats, levels: Floats, clip: float) -> tuple[Floats, Floats]:
        """Each row's residual within ±1, whose mean is zero under the model, and how fast it falls as η rises.

        Each must come from its own row alone, to the last bit.
        """

    @abstractmethod
    def expected_score(self, shift: Floats, levels: Floats, clip: float, explained: float | None = None) -> Floats:
        """The mean of a typical person's bounded score at η = 0, when their true η is `shift`.

        `explained` is the variance of the true η between people, if that is known.
        """

    @abstractmethod
    def information(self, levels: Floats) -> float:
        """What a typical person's outcome tells of their η: one over the variance of its estimate."""

    def level_weights(self, levels: Floats) -> Floats:
        """Each level's part in what the rows tell."""
        return np.ones(1)

    @abstractmethod
    def own_residuals(self, y: Floats, weights: Floats) -> Residuals:
        """For a blurred release: from η, the intercept and the clip to each row's residual, reach and variance.

        The bounded score is the residual over its reach, cut at ±1. It uses no figures. `weights` say how much each
        row counts in a baseline that is estimated from all of them.
        """

    @property
    def skewed_clip(self) -> float:
        """The least clip that a long upper tail would need, where the figures hint at one that the score ignores."""
        return 0.0

    def clip_for(self, width: float) -> float:
        """Its clip, where normal residuals would be cut at `width` standard deviations."""
        return width
