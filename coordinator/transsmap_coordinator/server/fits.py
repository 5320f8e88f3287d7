"""Fits for the service: one at a time, within a time limit, and stored before they are acknowledged."""

import asyncio
import re
import secrets
from functools import partial

from anyio import to_thread
from fastapi import HTTPException, Response
from pydantic import BaseModel

from transsmap_coordinator.config import CoordinatorConfig, FitOptions
from transsmap_coordinator.run import run_fit
from transsmap_coordinator.server.bodies import SMALL_BODY_BYTES, FitState, invalid, json_reply, may_give, parse, takes
from transsmap_coordinator.server.models import Stored
from transsmap_coordinator.server.service import ANALYSTS, Call, Fit, api_router
from transsmap_shared.clock import now
from transsmap_shared.errors import SourceError, StorageError, TableError, TranssmapError
from transsmap_shared.service.app import as_refusal, refusal
from transsmap_shared.service.logs import log
from transsmap_shared.text import fold

MAX_FITS = 16  # running or waiting
REMEMBERED_FITS = 50

_PLAIN_CAUSES = ("there are no rows", "every value is missing", "no row meets where", "a code for a missing value")
_DOCTOR = "The service's operator can run `transsmap doctor`, which gives the details."

router = api_router(ANALYSTS)


class FitList(BaseModel):
    fits: list[FitState]


@router.post(
    "/v1/fits",
    tags=["fits"],
    response_model=Stored,
    responses={202: {"model": FitState}} | may_give(409, 413, 422, 424, 504),
    openapi_extra=takes(FitOptions, {}, required=False),
)
async def fit(call: Call, wait: bool = True) -> Response:
    """Pull every source, fit, and store the model, unapproved. The config fills in what the body leaves out.

    The fit is cancelled if its caller leaves. With `wait=false` the reply comes at once, and the fit goes on.
    """
    body = await call.body() or b"{}"
    if len(body) > SMALL_BODY_BYTES:
        raise HTTPException(413, f"A fit's body is larger than the limit of {SMALL_BODY_BYTES:,} bytes.")
    started = start(parse(FitOptions, body), call)
    if not wait:
        return json_reply(started.state.model_dump_json(), 202)
    leaving = asyncio.ensure_future(call.receive())
    try:
        await asyncio.wait([started.end, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        started.fitting.cancel()
    if isinstance(end := await started.end, Exception):
        raise end
    return json_reply(end)


@router.get("/v1/fits", tags=["fits"])
async def list_fits(call: Call) -> FitList:
    """The latest since the service started, the newest first."""
    return FitList(fits=[each.state for each in reversed(call.service.fits.values())])


@router.get("/v1/fits/{id}", tags=["fits"], responses=may_give(404))
async def get_fit(id: str, call: Call) -> FitState:
    if id not in call.service.fits:
        raise HTTPException(404, "No recent fit has that id. If it gave a model, that has the same id.")
    return call.service.fits[id].state


@router.delete("/v1/fits/{id}", tags=["fits"], responses=may_give(404))
async def cancel_fit(id: str, call: Call) -> FitState:
    """A fit that has ended stays as it is."""
    state, found = await get_fit(id, call), call.service.fits[id]
    if found.fitting.cancel():
        await call.note("cancelled a fit", id)
    await asyncio.wait([found.end])
    return state


def start(options: FitOptions, call: Call) -> Fit:
    if isinstance(options.folds, str) and options.folds not in ("loo", call.config.folds):
        raise invalid('Give a count or "loo". A column of folds can be named in the config only.', "folds")
    fits = call.service.fits
    ended = [id for id, each in fits.items() if each.end.done()]
    if len(fits) - len(ended) >= MAX_FITS:
        raise refusal(429, f"{MAX_FITS} fits are already running or waiting. Try again later, or cancel one.")
    for id in ended[:-REMEMBERED_FITS]:
        del fits[id]
    state = FitState(id=secrets.token_hex(8), holder=call.token.holder, asked=now())
    job = partial(_fitted, call.config, options, state.id)
    fitting = asyncio.create_task(call.service.fitter.run(job, state.advance))
    fits[state.id] = Fit(state, fitting, asyncio.create_task(_finish(state, fitting, call)))
    return fits[state.id]


async def _finish(state: FitState, fitting: asyncio.Task[tuple[str, str]], call: Call) -> str | Exception:
    try:
        with call.service.monitor.fitting.track_inprogress():
            summary, document = await fitting
            await to_thread.run_sync(call.store.add_model, state.id, summary, document, call.token)
        state.state = "stored"
        return summary
    except asyncio.CancelledError:
        state.state = "cancelled"
        return HTTPException(409, "The fit was cancelled.")
    except Exception as error:
        refused = as_refusal(error)
        state.state, state.problem = "failed", refused.detail
        return refused
    finally:
        state.step = None
        call.service.monitor.fits.labels(state.state).inc()
        log("fit", model=state.id, holder=state.holder, outcome=state.state)


def _fitted(config: CoordinatorConfig, options: FitOptions, id: str) -> tuple[str, str]:
    """A new model's summary and its file. This runs in the worker."""
    try:
        model = run_fit(config, options)
        summary = Stored.of(model, id=id, created=now())
    except StorageError:
        raise
    except TranssmapError as error:
        log("fit failed", kind=type(error).__name__)
        detail = _without_cells(config, error) if isinstance(error, TableError) else str(error)
        raise HTTPException(424 if isinstance(error, SourceError) else 409, detail) from None
    for event, causes in {"source left out": model.left_out, "source stale": model.stale}.items():
        for site, cause in causes.items():
            log(event, model=id, site=site, cause=cause)
    return summary.model_dump_json(), model.to_json()


def _without_cells(config: CoordinatorConfig, error: TableError) -> str:
    """The message may quote a cell, so the cause is found anew and told in the study's and the config's own words."""
    study, table = config.load_study(), config.table()
    columns = list(
        dict.fromkeys(each for name in filter(None, [*study.variables, study.id]) for each in config.behind(name))
    )
    try:
        header = list(map(fold, table.open(columns).header))
    except TableError as unopened:  # no cell has been read yet, except by a database
        return f"The query failed. {_DOCTOR}" if config.query else str(unopened)
    if lacking := [repr(name) for name in columns if header.count(fold(name)) != 1]:
        return f"{table.name} lacks these columns, or has them twice: {', '.join(lacking)}. {_DOCTOR}"
    named = ", ".join(repr(name) for name in dict.fromkeys([*study.variables, *columns]) if repr(name) in str(error))
    row = re.match(rf"{re.escape(table.name)}, (row \d+)", str(error))
    causes = [cause for cause in _PLAIN_CAUSES if cause in str(error)] or [
        "a cell cannot be read as the study describes"
    ]
    return f"{row[0] if row else table.name}: {causes[0]}. {f'Look at {named}. ' * bool(named)}{_DOCTOR}"
