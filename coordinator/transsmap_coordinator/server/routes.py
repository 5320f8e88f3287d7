"""The routes for programs. Each names the roles that may use it."""

import asyncio
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from transsmap_coordinator.config import FitOptions
from transsmap_coordinator.run import Receipt
from transsmap_coordinator.server import bodies
from transsmap_coordinator.server.inputs import Inputs, inputs_of
from transsmap_coordinator.server.predictions import answer
from transsmap_coordinator.server.roles import Analyst, Member, Predictor, Pusher
from transsmap_coordinator.server.service import service_of
from transsmap_coordinator.store import CURRENT
from transsmap_shared.service.hub import HOLDER, Membership
from transsmap_shared.text import fold

PREDICTIONS = "/v1/models/{id}/predictions"
SMALL_BODY_BYTES = 8192  # answered on the event loop, since a thread would cost more than the work

Id = Annotated[str, Path(description=f"A model's id, or `{CURRENT}`.", openapi_examples={CURRENT: {"value": CURRENT}})]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]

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


def _may_give(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": _MEANINGS[status]} for status in statuses}


router = APIRouter(responses=_may_give(401, 403, 429))


@router.post(
    PREDICTIONS,
    tags=["predict"],
    response_model=bodies.Answer,
    responses=_may_give(404, 413, 422),
    openapi_extra=bodies.takes(bodies.Question, {"rows": []}),
)
async def predict(id: Id, request: Request, token: Predictor) -> Response:
    """A row that cannot be predicted gets null and a reason, and the others are still predicted."""
    service, body = service_of(request), await request.body()
    id = (await service.models.find(id, token)).id
    model = await service.models.load(id)

    def reply() -> Response:
        question = bodies.parse_rows(bodies.Question, body, service.config.limits.rows)
        found = answer(id, model, question, model.layout)
        service.monitor.count_rows(len(found.predictions), failed=len(found.reasons))
        return _json(found.model_dump_json(exclude_unset=True))

    return reply() if len(body) <= SMALL_BODY_BYTES else await to_thread.run_sync(reply, limiter=service.parsing)


@router.get("/v1/models/{id}/inputs", tags=["predict"], responses=_may_give(404))
async def get_inputs(id: Id, request: Request, token: Predictor) -> Inputs:
    """The columns that a prediction reads, and a body to try."""
    models = service_of(request).models
    id = (await models.find(id, token)).id
    return inputs_of(id, await models.load(id))


@router.post(
    "/v1/fits",
    tags=["fits"],
    response_model=bodies.Stored,
    responses={202: {"model": bodies.FitState}} | _may_give(409, 413, 422, 424, 504),
    openapi_extra=bodies.takes(FitOptions, {}, required=False),
)
async def fit(request: Request, token: Analyst, wait: bool = True) -> Response:
    """Pull every source, fit, and store the model, unapproved. The config fills in what the body leaves out.

    The fit is cancelled if its caller leaves. With `wait=false` the reply comes at once, and the fit goes on.
    """
    fitter, body = service_of(request).fitter, await request.body() or b"{}"
    if len(body) > SMALL_BODY_BYTES:
        raise HTTPException(413, f"A fit's body is larger than the limit of {SMALL_BODY_BYTES:,} bytes.")
    started = fitter.start(bodies.parse(FitOptions, body), token)
    if not wait:
        return _json(started.state.model_dump_json(), 202)
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([started.end, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        started.fitting.cancel()
    if isinstance(end := await started.end, HTTPException):
        raise end
    return _json(end)


@router.get("/v1/fits", tags=["fits"])
async def list_fits(request: Request, _: Analyst) -> bodies.FitList:
    """The latest since the service started, the newest first."""
    return bodies.FitList(fits=service_of(request).fitter.recent())


@router.get("/v1/fits/{id}", tags=["fits"], responses=_may_give(404))
async def get_fit(id: str, request: Request, _: Analyst) -> bodies.FitState:
    return service_of(request).fitter.find(id).state


@router.delete("/v1/fits/{id}", tags=["fits"], responses=_may_give(404))
async def cancel_fit(id: str, request: Request, token: Analyst) -> bodies.FitState:
    """A fit that has ended stays as it is."""
    return await service_of(request).fitter.cancel(id, token)


@router.get("/v1/models", tags=["models"])
async def list_models(request: Request, _: Analyst, limit: Limit = 100, offset: Offset = 0) -> bodies.ModelList:
    """The newest first."""
    return bodies.ModelList(models=await service_of(request).models.listed(limit, offset))


@router.get("/v1/models/{id}", tags=["models"], response_model=bodies.Stored, responses=_may_give(404))
async def get_model(id: Id, request: Request, token: Analyst) -> Response:
    return _json(await service_of(request).models.summary(id, token))


@router.get("/v1/models/{id}/report", tags=["models"], response_class=HTMLResponse, responses=_may_give(404))
async def get_report(id: Id, request: Request, token: Analyst) -> Response:
    """One self-contained page."""
    return await service_of(request).models.report(id, token)


@router.get("/v1/models/{id}/file", tags=["models"], responses=_may_give(404))
async def get_file(id: Id, request: Request, token: Analyst) -> Response:
    """The file that `transsmap predict` reads. It is as confidential as the target's rows."""
    return await service_of(request).models.file(id, token)


@router.post("/v1/models/{id}/approve", tags=["models"], responses=_may_give(404))
async def approve(id: Id, request: Request, token: Analyst) -> bodies.Standing:
    """Make it the current model. To go back, approve an earlier one again."""
    return await service_of(request).models.approve(id, token)


@router.post("/v1/models/{id}/retire", tags=["models"], responses=_may_give(404, 409))
async def retire(id: Id, request: Request, token: Analyst) -> bodies.Standing:
    """Take back its approval. If it was the current model, there is then none."""
    return await service_of(request).models.retire(id, token)


@router.delete("/v1/models/{id}", tags=["models"], status_code=204, responses=_may_give(404, 409))
async def delete(id: Id, request: Request, token: Analyst) -> None:
    """Erase any model but the current one."""
    await service_of(request).models.delete(id, token)


@router.post(
    "/v1/models/{id}/validate",
    tags=["models"],
    responses=_may_give(404, 413, 422, 504),
    openapi_extra=bodies.takes(bodies.Trial, {"rows": []}),
)
async def validate(id: Id, request: Request, token: Analyst) -> Response:
    """What `transsmap validate --json` prints, for new rows with their outcomes. The rows are not kept."""
    return _json(await service_of(request).validator.on_body(id, token, await request.body()))


@router.get("/v1/record", tags=["models"])
async def get_record(
    request: Request, _: Analyst, model: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> bodies.Record:
    """Who did what, the newest first."""
    return bodies.Record(entries=await service_of(request).models.record(limit, offset, model))


@router.get("/v1/sources", tags=["sources"])
def list_sources(request: Request, _: Analyst) -> bodies.SourceList:
    """What each source last gave. It asks no source anything."""
    return bodies.SourceList(sources=service_of(request).sources())


@router.get(f"/v1/sources/{HOLDER}", tags=["sources"])
def get_membership(request: Request, token: Pusher) -> Membership:
    """What is known here of the site that holds the token. From its first call, the site shows as having joined."""
    return service_of(request).greet(token)


@router.get("/v1/network", tags=["sources"], responses=_may_give(404))
async def get_network(request: Request, token: Member) -> Response:
    """A hub's current network.json. It holds each site's signed release, so it is for the members only."""
    return await service_of(request).network(token)


@router.put("/v1/sources/{site:path}/release", tags=["sources"], responses=_may_give(409, 413, 422))
async def push(site: str, request: Request, token: Pusher) -> Receipt:
    """A source's signed release or withdrawal, as `transsmap agent push` sends it. `-` is the token's holder."""
    if fold(site) not in (HOLDER, fold(token.holder)):
        raise HTTPException(403, f"This token can push only the release of {token.holder!r}.")
    return await to_thread.run_sync(service_of(request).receive, token, await request.body())


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, _: Analyst) -> Response:
    """In Prometheus's text format."""
    service = service_of(request)
    for source in service.sources():
        if source.tried:
            service.monitor.source_up.labels(source.name).set(source.problem is None)
    return Response(generate_latest(service.monitor.registry), media_type=CONTENT_TYPE_LATEST)


def _json(content: str, status: int = 200) -> Response:
    return Response(content, status, media_type="application/json")
