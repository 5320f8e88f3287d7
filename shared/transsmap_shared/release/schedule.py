"""How a private release was fitted, so that a reader can allow for its shrinkage and its noise.

Every number here comes from the study or from the curator's noisy answers. `regression.likelihood` reads them.
"""

from typing import Annotated

from pydantic import Field

from transsmap_shared.release.message import Fields

MAX_STEPS = 100

Number = Annotated[float, Field(gt=-1e200, lt=1e200)]
Scale = Annotated[float, Field(gt=1e-200, lt=1e200)]
Size = Annotated[float, Field(gt=1e-30, lt=1e30)]
Steps = Annotated[list[Size], Field(min_length=1, max_length=MAX_STEPS)]


class Figures(Fields):
    """The standard scale that the release used, whatever figures the reader's study has."""

    centres: dict[str, Number]  # of each shared column that is not an interaction
    scales: dict[str, Scale]
    unit: Scale = 1.0  # of a gaussian outcome
    times: list[Scale] | None = None  # at which the pieces of a hazard end


class Schedule(Fields):
    """The noisy descent for one outcome or hazard, on the standard scale."""

    rates: Steps  # the share of the way that each step would go, were the columns as `moments` says
    noises: Steps  # the standard deviation that each step's noise adds to a coefficient
    averaged: Annotated[int, Field(ge=1, le=MAX_STEPS)]  # how many of the last steps the coefficients average
    variance: Size  # of a coefficient, from sampling alone, had the descent arrived
    start: list[Number] | None = None  # the shared baseline before the first step
    moments: list[list[Annotated[float, Field(gt=-1e30, lt=1e30)]]] | None = None  # a noisy lower triangle
    trust: Annotated[float, Field(ge=0, le=1)] = 0.0  # the weight that `moments` deserve against a guess
