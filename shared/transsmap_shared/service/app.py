"""A FastAPI app whose errors repeat nothing of the request or of an exception."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette import exceptions

from transsmap_shared.errors import StorageError
from transsmap_shared.service.logs import log_failure

MAX_PROBLEMS = 20

_DETAILS = {
    401: "Send a valid token as 'Authorization: Bearer TOKEN'.",
    408: "The body took too long to arrive.",
    429: "Too many failed attempts. Check the token.",
    500: "The service failed. Its log says where.",
    503: "The service cannot read or write its state. Its operator should check the disk.",
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}


def refusal(status: int, detail: str | None = None) -> HTTPException:
    return HTTPException(status, detail or _DETAILS[status], _HEADERS.get(status))


def as_refusal(error: Exception) -> exceptions.HTTPException:
    """What the client is told. An error that was not meant for it goes to the log."""
    if isinstance(error, exceptions.HTTPException):
        return error
    log_failure(error)
    return refusal(503 if isinstance(error, StorageError) else 500)


def new_app(title: str, **options: Any) -> FastAPI:
    """An app with /healthz, and without telemetry, redirects or the pages that load from a CDN."""
    app = FastAPI(
        title=title,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RequestValidationError: _invalid, Exception: _failed},
        **options,
    )

    @app.get("/healthz")
    async def health() -> Mapping[str, str]:
        """Whether the service is up. Needs no token."""
        return {"status": "ok"}

    return app


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = [{key: each[key] for key in ("loc", "msg", "type")} for each in error.errors()[:MAX_PROBLEMS]]
    return JSONResponse({"detail": problems}, 422)


async def _failed(_: Request, error: Exception) -> JSONResponse:
    raise error  # for the guard to answer
