"""What clients send and get."""

from typing import Annotated, Any, Literal, Self, TypeVar

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import AliasPath, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from transsmap_coordinator.model.fitted import Kind
from transsmap_coordinator.run import SourceState, Summary
from transsmap_coordinator.sources.trust import TARGET
from transsmap_coordinator.store import Status

# Without fail_fast, a body of many bad cells would take gigabytes of error messages to refuse.
Row = Annotated[dict[str, int | FiniteFloat | str | bool | None], Field(fail_fast=True)]

Times = FiniteFloat | Annotated[list[FiniteFloat], Field(min_length=1, max_length=50, fail_fast=True)]
Numbers = list[float | None]

B = TypeVar("B", bound=BaseModel)
R = TypeVar("R", bound="Rows")


class Rows(BaseModel):
    """Each row maps a column's name to its value."""

    model_config = ConfigDict(
        extra="allow",  # and refused below: "forbid" makes an error for each of a million unknown keys
        json_schema_extra={"additionalProperties": False},
    )

    rows: Annotated[list[Row], Field(fail_fast=True)]

    @model_validator(mode="after")
    def _refuse_unknown_keys(self) -> Self:
        if self.model_extra:
            raise ValueError(f"the body has an unknown key. It takes {', '.join(type(self).model_fields)}.")
        return self


class Question(Rows):
    """Rows to predict. The model's `inputs` give an example."""

    kind: Annotated[Kind, Field(description="For a log outcome.")] = "median"
    interval: Annotated[float | None, Field(gt=0, lt=1, description="A level, such as 0.9.")] = None
    impute: Annotated[bool, Field(description="Fill a missing predictor from the training rows.")] = False
    at: Annotated[Times | None, Field(description="For a time to an event: the time of the risk, or several.")] = None
    explain: Annotated[bool, Field(description="Give each column's part in each prediction.")] = False


class Checks(BaseModel):
    """What a validation looks at, beyond its usual figures."""

    by: Annotated[str | None, Field(max_length=200, description="A column whose groups are scored apart.")] = None
    threshold: Annotated[float | None, Field(gt=0, lt=1, description="The risk that counts as positive.")] = None
    at: Annotated[FiniteFloat | None, Field(description="For a time to an event: the horizon.")] = None
    level: Annotated[float, Field(gt=0, lt=1, description="Of every interval.")] = 0.9


class Trial(Checks, Rows):
    """New rows with their outcomes, to validate a model on."""


class Answer(BaseModel):
    predictions: Annotated[
        Numbers | list[Numbers], Field(description="One a row, or a list for a list of times; null for none.")
    ]
    lower: Numbers | list[Numbers] | None = None
    upper: Numbers | list[Numbers] | None = None
    baseline: Numbers | list[Numbers] | None = None
    effects: Annotated[
        dict[str, Numbers | list[Numbers]] | None,
        Field(description="By column. With `baseline` they sum to the link-scale value."),
    ] = None
    warnings: Annotated[dict[int, str], Field(description="Why a prediction should not be trusted, by position.")]
    reasons: Annotated[dict[int, str], Field(description="Why a row has null, by its position from 0.")]
    imputed: Annotated[list[int], Field(description="The positions of rows with a filled predictor.")]
    outside: Annotated[list[int], Field(description="The positions of rows beyond the training range.")]
    model: Annotated[str, Field(description="The id of the model that answered.")]


class _Identity(BaseModel):
    id: str
    created: str


class Stored(Summary, _Identity):  # in this order, so that `id` comes first, where shell scripts look for it
    """A model's results, and the releases, settings and version that made it. It never changes."""


class _Headline(BaseModel):
    created: str = ""
    study: str = ""
    method: str = ""
    rows: int = 0
    weights: dict[str, float] = Field(default_factory=dict)
    borrowing: Annotated[str, Field(validation_alias=AliasPath("verdict", "word"))] = "unknown"


class Listed(_Identity):
    study: str
    method: str
    rows: int
    sources: int
    status: Status
    borrowing: Annotated[str, Field(description="The verdict, in a few words.")]

    @classmethod
    def of(cls, id: str, summary: str, status: Status) -> Self:
        try:
            headline = _Headline.model_validate_json(summary)
        except ValidationError:  # a damaged model is still listed, so that it can be deleted
            headline = _Headline()
        return cls(id=id, status=status, sources=len(headline.weights.keys() - {TARGET}), **headline.model_dump())


class ModelList(BaseModel):
    models: list[Listed]


class Standing(BaseModel):
    id: str
    status: Status


class FitState(BaseModel):
    id: Annotated[str, Field(description="Also the id of the model that it gives.")]
    holder: str
    asked: str
    state: Literal["waiting", "running", "stored", "failed", "cancelled"] = "waiting"
    step: Annotated[str | None, Field(description="What a running fit is doing.")] = None
    problem: Annotated[str | None, Field(description="Why it failed.")] = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running")

    def advance(self, step: str) -> None:
        if not self.has_ended:
            self.state, self.step = "running", step


class FitList(BaseModel):
    fits: list[FitState]


class Entry(BaseModel):
    """Who did what. An entry without a holder was made at the command line."""

    time: str
    holder: str | None
    token: Annotated[str | None, Field(description="Its id, as `transsmap coordinator tokens` lists it.")]
    action: str
    model: str | None
    detail: str | None


class Record(BaseModel):
    entries: list[Entry]


class Member(SourceState):
    joined: Annotated[str | None, Field(description="When it first used its token, or last gave a release.")]
    validated: Annotated[list[str], Field(description="The ids of the network models that it has validated.")]
    refused: Annotated[str | None, Field(description="Which push was refused and why, if it was the latest.")]
    refused_at: str | None


class SourceList(BaseModel):
    sources: list[Member]


def takes(kind: type[BaseModel], example: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """The OpenAPI entry of a body that the route reads with `parse`."""
    content = {"application/json": {"schema": kind.model_json_schema(), "example": example}}
    return {"requestBody": {"required": required, "content": content}}


def parse(kind: type[B], body: bytes) -> B:
    """Strict JSON of the right shape, or a 422. FastAPI's own reader takes "5" for 5, and is slower."""
    try:
        return kind.model_validate_json(body, strict=True)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False, include_url=False)) from None


def parse_rows(kind: type[R], body: bytes, limit: int) -> R:
    parsed = parse(kind, body)
    if len(parsed.rows) > limit:
        raise HTTPException(413, f"The body has more rows than the limit of {limit:,}. Send them in parts.")
    return parsed


def invalid(message: str, *key: str) -> RequestValidationError:
    """A 422 for a body of the right shape that asks for what cannot be given."""
    return RequestValidationError([{"loc": key, "msg": message, "type": "value_error"}])
