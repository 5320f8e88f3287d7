"""How a private release was fitted, so that a reader can allow for its shrinkage and its noise.

Every number here comes from the study or from the curator's noisy answers. `regression.likelihood` reads them.
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from transsmap_shared.release.message import Fields

MAX_STEPS = 100

Number = Annotated[float, Field(gt=-1e200, lt=1e200)]
Scale = Annotated[float, Field(gt=1e-200, lt=1e200)]
Size = Annotated[float, Field(gt=1e-30, lt=1e30)]
Modest = Annotated[float, Field(gt=-1e30, lt=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
Steps = Annotated[list[Size], Field(min_length=1, max_length=MAX_STEPS)]


class Figures(Fields):
    """The standard scale that the release used, whatever figures the reader's study has."""

    centres: dict[str, Number]  # of each shared column that is not an interaction
    scales: dict[str, Scale]
    unit: Scale = 1.0  # of a gaussian outcome
    times: list[Scale] | None = None  # at which the pieces of a hazard end


class Piece(Fields):
    """How one piece of a shared baseline hazard was moved from the others."""

    start: Number  # its log hazard before the first step
    weight: Share  # its part of the expected events
    kept: Share  # the part of a true difference that it would show
    variance: Size


class Schedule(Fields):
    """The noisy descent for one outcome or hazard, on the standard scale."""

    rates: Steps  # the share of the way that each step would go, were the columns whitened
    noises: Steps  # the standard deviation that each step's noise adds to a whitened coefficient
    averaged: Annotated[int, Field(ge=1, le=MAX_STEPS)]  # how many of the last steps the coefficients average
    variance: Size  # of a whitened coefficient, from sampling alone, had the descent arrived
    clip: Size
    slope: Modest  # of the scores at the start, as measured, over what the figures imply
    slope_noise: Size
    slope_used: Size | None = None  # what the rates take that to be, unless it was measured again
    ridge: Size  # the columns were whitened by their second moments, plus this on the diagonal
    columns: list[str] | None = None
    moments: list[Modest] | None = None  # noisy mean products of the constant and `columns`: the lower triangle
    moments_noise: Size = 1.0
    trust: Share = 0.0  # above 0, the site whitened by `moments`, in which the figures' have the rest of the weight
    start: Number | None = None  # a shared intercept, before the first step
    pieces: Annotated[list[Piece], Field(min_length=1, max_length=MAX_STEPS)] | None = None  # or a shared hazard
    dispersion: Size | None = None  # the residuals' mean square, over the figures' variance, if it was measured

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.averaged <= len(self.rates) == len(self.noises):
            raise ValueError("it needs a rate and a noise for each step, and cannot average more steps than it has")
        size = 1 + len(self.columns or ())
        if self.moments is not None and len(self.moments) != size * (size + 1) // 2:
            raise ValueError("its moments are not those of its columns")
        return self
