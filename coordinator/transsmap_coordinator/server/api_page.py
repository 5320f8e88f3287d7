"""The schema, and Swagger UI from local files. Without a token they say nothing of the study."""

import asyncio
from contextlib import suppress
from copy import deepcopy
from functools import cache
from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.types import Receive, Scope, Send

from transsmap_coordinator.server.inputs import inputs_of
from transsmap_coordinator.server.models import current_id, in_memory
from transsmap_coordinator.server.predictions import PREDICTIONS
from transsmap_coordinator.server.service import PREDICTORS, Call, CallRoute
from transsmap_shared.service.guard import bearer_of

PATHS = r"/openapi\.json|/docs(/.*)?"

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>transsmap coordinator</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>
const authorize = (usual, system) => async (given) => {
  usual(given);
  const reply = await fetch("openapi.json", {headers: {Authorization: `Bearer ${given.token.value}`}});
  system.specActions.updateSpec(await reply.text());
};
SwaggerUIBundle({
  url: "openapi.json", dom_id: "#api", validatorUrl: null,
  plugins: [() => ({statePlugins: {auth: {wrapActions: {authorize}}}})],
});
</script>
"""

_PIECE_BYTES = 8192

router = APIRouter(include_in_schema=False, route_class=CallRoute)


class _InPieces(Response):
    """Written only as fast as it is read, so a client that does not read holds no copy in memory."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), _PIECE_BYTES):
            await send(
                {"type": "http.response.body", "body": self.body[start : start + _PIECE_BYTES], "more_body": True}
            )
            await asyncio.sleep(0)
        await send({"type": "http.response.body"})


@cache
def _content(name: str) -> bytes:
    return (files("fastapi_offline") / "static" / name).read_bytes()


@router.get("/docs")
async def page() -> Response:
    return HTMLResponse(_PAGE)


@router.get("/docs/{name}")
async def asset(name: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> Response:
    return _InPieces(_content(name), media_type="text/css" if name.endswith(".css") else "text/javascript")


@router.get("/openapi.json")
async def schema(call: Call) -> Response:
    """For a token that may predict, the example of a question is one that the current model can answer."""
    described, token = call.app.openapi(), await call.store.tokens.identify(bearer_of(call.scope))
    if token and token.status == "valid" and token.role in PREDICTORS.roles and (id := await current_id(call)):
        with suppress(HTTPException):  # the model is damaged
            example, described = inputs_of(id, await in_memory(id, call)).example, deepcopy(described)
            described["paths"][PREDICTIONS]["post"]["requestBody"]["content"]["application/json"]["example"] = example
    return JSONResponse(described)
