"""The pages for people. They are rendered here, ask nothing of another host, and link by relative addresses."""

from fastapi import APIRouter, HTTPException, Response

from transsmap_coordinator.server.pages import analyst, signing_in, uploads, ward
from transsmap_coordinator.server.pages.visits import PageRoute, Visit

_FIRST_PARTS = ("sign-in", "sign-out", "ward", "analyst")
PATHS = f"/|/({'|'.join(_FIRST_PARTS)})(/.*)?"


async def _stray(visit: Visit) -> Response:
    """A slash at the end leads to the page itself, and any other wrong address to a page that says so."""
    if visit.scope["path"].endswith("/"):
        return visit.go_to(visit.address_of(visit.scope["path"].strip("/")))
    await visit.resume()
    raise HTTPException(404, "There is no page at this address.")


router = APIRouter(include_in_schema=False, route_class=PageRoute)
for _part in (signing_in, ward, analyst, uploads):
    router.include_router(_part.router)
for _path in ("/docs/", *(f"/{first}{rest}" for first in _FIRST_PARTS for rest in ("", "/{rest:path}"))):
    router.add_api_route(_path, _stray)
