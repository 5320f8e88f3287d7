"""A model's life in the service, for the routes and the pages alike."""

from functools import partial

from anyio import to_thread
from fastapi import HTTPException, Response
from fastapi.responses import HTMLResponse

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.consortium.building import with_roll
from transsmap_coordinator.consortium.report import render_report
from transsmap_coordinator.hub import roll_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.server.bodies import Entry, Listed, Standing
from transsmap_coordinator.store import CURRENT, Store
from transsmap_shared.errors import StorageError
from transsmap_shared.service.tokens import Token

MODELS_IN_MEMORY = 16

_UNKNOWN = "No model has that id."
_NONE_CURRENT = "No model is current. An analyst has to approve one."


class Models:
    def __init__(self, config: CoordinatorConfig, store: Store) -> None:
        self._config, self._store = config, store
        self._loaded: dict[str, FittedModel] = {}  # the most recently used is last

    async def find(self, id: str, token: Token) -> Standing:
        """Looked up afresh for each request, so that an approval or its end holds at once."""
        found = await self._store.standing(id)
        if found is None:
            raise HTTPException(404, _NONE_CURRENT if id == CURRENT else _UNKNOWN)
        standing = Standing(id=found[0], status=found[1])
        if token.role != "analyst" and standing.status not in ("approved", "current"):
            raise HTTPException(403, f"That model is not approved. Ask an analyst to approve it, or use {CURRENT!r}.")
        return standing

    async def load(self, id: str) -> FittedModel:
        model = self._loaded.pop(id, None) or await to_thread.run_sync(self._read, id)
        self._loaded[id] = model
        if len(self._loaded) > MODELS_IN_MEMORY:
            del self._loaded[next(iter(self._loaded))]
        return model

    async def current(self) -> str | None:
        found = await self._store.standing(CURRENT)
        return found[0] if found else None

    async def describe(self, id: str, by: Token) -> Listed:
        found = await self.find(id, by)
        return Listed.of(found.id, await self.summary(found.id, by), found.status)

    async def approval(self, id: str) -> Entry | None:
        """The latest."""
        rows = await to_thread.run_sync(partial(self._store.record, 1, 0, model=id, action="approved"))
        return Entry(**rows[0]) if rows else None

    async def summary(self, id: str, by: Token) -> str:
        return _found(await to_thread.run_sync(self._store.summary, (await self.find(id, by)).id))

    async def report(self, id: str, by: Token) -> Response:
        model = await self.load((await self.find(id, by)).id)
        return report_reply(await to_thread.run_sync(lambda: render_report(self._with_validations(model))))

    async def file(self, id: str, by: Token) -> Response:
        """It is as confidential as the rows, so it is handed out only once that is on record."""
        id = (await self.find(id, by)).id
        document = _found(await to_thread.run_sync(self._store.document, id))
        if self._config.is_hub:
            model = await self.load(id)
            document = await to_thread.run_sync(lambda: self._with_validations(model).to_json())
        await to_thread.run_sync(self._store.note, by, "fetched the file", id)
        saving = {"Content-Disposition": f'attachment; filename="model-{id}.json"'}
        return Response(document, headers=saving, media_type="application/json")

    async def listed(self, limit: int, offset: int = 0) -> list[Listed]:
        """The newest first."""
        rows = await to_thread.run_sync(self._store.models, limit, offset)
        return [Listed.of(**row) for row in rows]

    async def record(self, limit: int, offset: int = 0, model: str | None = None) -> list[Entry]:
        return [Entry(**row) for row in await to_thread.run_sync(self._store.record, limit, offset, model)]

    async def approve(self, id: str, by: Token) -> Standing:
        id = (await self.find(id, by)).id
        await to_thread.run_sync(self._read, id)  # a damaged model must not replace one that works
        if not await to_thread.run_sync(self._store.approve, id, by):
            raise HTTPException(404, _UNKNOWN)
        return Standing(id=id, status="current")

    async def retire(self, id: str, by: Token) -> Standing:
        id = (await self.find(id, by)).id
        if not await to_thread.run_sync(self._store.retire, id, by):
            raise HTTPException(409, "That model is not approved, so there is no approval to take back.")
        return Standing(id=id, status="retired")

    async def delete(self, id: str, by: Token) -> None:
        id = (await self.find(id, by)).id
        if not await to_thread.run_sync(self._store.delete, id, by):
            raise HTTPException(409, "The current model cannot be deleted. Approve another one first, or retire it.")
        self._loaded.pop(id, None)

    def _with_validations(self, model: FittedModel) -> FittedModel:
        """A network model with the validation releases that have come by now, which is after it was fitted."""
        return model if model.rows else with_roll(model, roll_of(self._config, model.study, self._store.sources))

    def _read(self, id: str) -> FittedModel:
        document = _found(self._store.document(id))
        try:
            return FittedModel.from_json(document)
        except StorageError:
            damaged = "That model is damaged. Use another one, or have the operator restore the state from a backup."
            raise HTTPException(503, damaged) from None


def report_reply(page: str) -> Response:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


def _found(stored: str | None) -> str:
    if stored is None:
        raise HTTPException(404, _UNKNOWN)
    return stored
