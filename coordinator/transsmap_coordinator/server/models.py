"""A stored model's life, and the record of who did what. The pages call these routes' functions too."""

from contextlib import suppress
from typing import Annotated

from anyio import to_thread
from fastapi import HTTPException, Path, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field
from pydantic_core import from_json

from transsmap_coordinator.consortium.building import with_roll
from transsmap_coordinator.consortium.report import render_report
from transsmap_coordinator.hub import roll_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.run import Summary
from transsmap_coordinator.server.bodies import download, json_reply, may_give, report_reply
from transsmap_coordinator.server.service import ANALYSTS, Call, api_router
from transsmap_coordinator.sources.trust import TARGET
from transsmap_coordinator.store import CURRENT, Status
from transsmap_shared.errors import StorageError
from transsmap_shared.service.backup import GARBLED

MODELS_IN_MEMORY = 16

Id = Annotated[str, Path(description=f"A model's id, or `{CURRENT}`.", openapi_examples={CURRENT: {"value": CURRENT}})]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]

_UNKNOWN = "No model has that id."

router = api_router(ANALYSTS)


class _Identity(BaseModel):
    id: str
    created: str


class Stored(Summary, _Identity):  # in this order, so that `id` comes first, where shell scripts look for it
    """A model's results, and the releases, settings and version that made it. It never changes."""


class Listed(_Identity):
    study: str
    method: str
    rows: int
    sources: int
    status: Status
    borrowing: Annotated[str, Field(description="The verdict, in a few words.")]


class ModelList(BaseModel):
    models: list[Listed]


class Standing(BaseModel):
    id: str
    status: Status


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


@router.get("/v1/models", tags=["models"])
async def list_models(call: Call, limit: Limit = 100, offset: Offset = 0) -> ModelList:
    """The newest first."""
    return ModelList(models=[_listed(**row) for row in await to_thread.run_sync(call.store.models, limit, offset)])


@router.get("/v1/models/{id}", tags=["models"], response_model=Stored, responses=may_give(404))
async def get_model(id: Id, call: Call) -> Response:
    return json_reply(_found(await to_thread.run_sync(call.store.summary, (await find(id, call)).id)))


@router.get("/v1/models/{id}/report", tags=["models"], response_class=HTMLResponse, responses=may_give(404))
async def get_report(id: Id, call: Call) -> Response:
    """One self-contained page."""
    _, model = await load(id, call)
    return report_reply(await to_thread.run_sync(lambda: render_report(_with_validations(model, call))))


@router.get("/v1/models/{id}/file", tags=["models"], responses=may_give(404))
async def get_file(id: Id, call: Call) -> Response:
    """The file that `transsmap predict` reads. It is as confidential as the target's rows."""
    id = (await find(id, call)).id
    if call.config.is_hub:
        _, model = await load(id, call)
        document = await to_thread.run_sync(lambda: _with_validations(model, call).to_json())
    else:
        document = _found(await to_thread.run_sync(call.store.document, id))
    await call.note("fetched the file", id)  # so it is handed out only once that is on record
    return download(document, f"model-{id}.json")


@router.post("/v1/models/{id}/approve", tags=["models"], responses=may_give(404))
async def approve(id: Id, call: Call) -> Standing:
    """Make it the current model. To go back, approve an earlier one again."""
    id = (await find(id, call)).id
    await to_thread.run_sync(_read, id, call)  # a damaged model must not replace one that works
    if not await to_thread.run_sync(call.store.approve, id, call.token):
        raise HTTPException(404, _UNKNOWN)
    return Standing(id=id, status="current")


@router.post("/v1/models/{id}/retire", tags=["models"], responses=may_give(404, 409))
async def retire(id: Id, call: Call) -> Standing:
    """Take back its approval. If it was the current model, there is then none."""
    id = (await find(id, call)).id
    if not await to_thread.run_sync(call.store.retire, id, call.token):
        raise HTTPException(409, "That model is not approved, so there is no approval to take back.")
    return Standing(id=id, status="retired")


@router.delete("/v1/models/{id}", tags=["models"], status_code=204, responses=may_give(404, 409))
async def delete(id: Id, call: Call) -> None:
    """Erase any model but the current one."""
    id = (await find(id, call)).id
    if not await to_thread.run_sync(call.store.delete, id, call.token):
        raise HTTPException(409, "The current model cannot be deleted. Approve another one first, or retire it.")
    call.service.loaded.pop(id, None)


@router.get("/v1/record", tags=["models"])
async def get_record(call: Call, model: str | None = None, limit: Limit = 100, offset: Offset = 0) -> Record:
    """Who did what, the newest first."""
    return Record(entries=[Entry(**row) for row in await to_thread.run_sync(call.store.record, limit, offset, model)])


async def find(id: str, call: Call) -> Standing:
    """Looked up afresh for each request, so that an approval or its end holds at once."""
    found = await call.store.standing(id)
    if found is None:
        raise HTTPException(404, "No model is current. An analyst has to approve one." if id == CURRENT else _UNKNOWN)
    standing = Standing(id=found[0], status=found[1])
    if call.token.role != "analyst" and standing.status not in ("approved", "current"):
        raise HTTPException(403, f"That model is not approved. Ask an analyst to approve it, or use {CURRENT!r}.")
    return standing


async def current_id(call: Call) -> str | None:
    found = await call.store.standing(CURRENT)
    return found[0] if found else None


async def load(id: str, call: Call) -> tuple[str, FittedModel]:
    """The model's own id and the model, if the caller may use it."""
    id = (await find(id, call)).id
    return id, await in_memory(id, call)


async def describe(id: str, call: Call) -> tuple[Listed, FittedModel]:
    """As `load`, with all that the list of models says of it."""
    found = await find(id, call)
    summary = _found(await to_thread.run_sync(call.store.summary, found.id))
    return _listed(found.id, summary, found.status), await in_memory(found.id, call)


async def in_memory(id: str, call: Call) -> FittedModel:
    """Whatever its status."""
    loaded = call.service.loaded
    loaded[id] = model = loaded.pop(id, None) or await to_thread.run_sync(_read, id, call)
    if len(loaded) > MODELS_IN_MEMORY:
        del loaded[next(iter(loaded))]
    return model


def _listed(id: str, summary: str, status: Status) -> Listed:
    """A damaged model is listed with what can be read of it, so that it can be recognised and deleted."""
    fields = {"created": "", "study": "", "method": "", "rows": 0, "sources": 0, "borrowing": "unknown"}
    with suppress(*GARBLED):
        fit = from_json(summary, allow_partial=True)
        fields |= {key: fit[key] for key, blank in fields.items() if isinstance(fit.get(key), type(blank))}
        fields["sources"] = len(set(fit.get("weights", ())) - {TARGET})
        fields["borrowing"] = str(fit["verdict"]["word"])
    return Listed.model_validate(fields | {"id": id, "status": status})


def _with_validations(model: FittedModel, call: Call) -> FittedModel:
    """A network model with the validation releases that have come by now, which is after it was fitted."""
    return model if model.rows else with_roll(model, roll_of(call.config, model.study, call.store.sources))


def _read(id: str, call: Call) -> FittedModel:
    document = _found(call.store.document(id))
    try:
        return FittedModel.from_json(document)
    except StorageError:
        damaged = "That model is damaged. Use another one, or have the operator restore the state from a backup."
        raise HTTPException(503, damaged) from None


def _found(stored: str | None) -> str:
    if stored is None:
        raise HTTPException(404, _UNKNOWN)
    return stored
