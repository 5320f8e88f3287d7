"""How a request's body is read, how a reply is sent, and how the schema tells of both."""

from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import quote

from fastapi import HTTPException, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

SMALL_BODY_BYTES = 8192  # read on the event loop, since a thread would cost more than the work

# Without fail_fast, a body of many bad cells would take gigabytes of error messages to refuse.
Row = Annotated[dict[str, int | FiniteFloat | str | bool | None], Field(fail_fast=True)]

B = TypeVar("B", bound=BaseModel)

_MEANINGS = {
    401: "The token is missing, unknown, expired or revoked.",
    403: "The token lacks the role, or the model is not approved.",
    404: "There is no such model or fit.",
    409: "It conflicts with the target's rows, the study, or what is stored.",
    413: "The body is too large, or has too many rows.",
    422: "The request is not strict JSON of the right shape, or asks for what cannot be given.",
    424: "No source gave a usable release.",
    429: "Too many fits are waiting, or too many tokens have failed.",
    504: "The work passed its time limit.",
}


class Rows(BaseModel):
    """Each row maps a column's name to its value."""

    model_config = ConfigDict(
        extra="allow",  # and refused below: "forbid" makes an error for each of a million unknown keys
        json_schema_extra={"additionalProperties": False},
    )

    rows: Annotated[list[Row], Field(fail_fast=True)]

    @classmethod
    def read(cls, body: bytes, limit: int) -> Self:
        parsed = parse(cls, body)
        if len(parsed.rows) > limit:
            raise HTTPException(413, f"The body has more rows than the limit of {limit:,}. Send them in parts.")
        return parsed

    @model_validator(mode="after")
    def _refuse_unknown_keys(self) -> Self:
        if self.model_extra:
            raise ValueError(f"the body has an unknown key. It takes {', '.join(type(self).model_fields)}.")
        return self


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


def may_give(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": _MEANINGS[status]} for status in statuses}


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


def invalid(message: str, *key: str) -> HTTPException:
    """A 422 for a body of the right shape that asks for what cannot be given."""
    return HTTPException(422, [{"loc": key, "msg": message, "type": "value_error"}])


def json_reply(content: str, status: int = 200) -> Response:
    return Response(content, status, media_type="application/json")


def report_reply(page: str) -> Response:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


def download(content: str | bytes, name: str, media_type: str = "application/json") -> Response:
    saved_as = f'filename="{name}"' if quote(name) == name else f"filename*=UTF-8''{quote(name)}"
    return Response(content, headers={"Content-Disposition": f"attachment; {saved_as}"}, media_type=media_type)
