"""Trading a token for a session. Nothing here says anything of the study."""

from fastapi import APIRouter, HTTPException, Request, Response

from transsmap_coordinator.server.pages.visits import (
    AnyVisit,
    PageRoute,
    cookie_name,
    go_to,
    page_to_return_to,
    refuse_other_sites,
    session_of,
    sign_in_page,
)
from transsmap_coordinator.server.roles import ANALYSTS, PREDICTORS, require
from transsmap_coordinator.server.service import service_of
from transsmap_shared.service.app import refusal
from transsmap_shared.service.guard import admit, client_of
from transsmap_shared.service.refusals import Refusal
from transsmap_shared.service.tokens import Token

_UNKNOWN = "That is not a token of this service. Paste the whole of it, from tsm_ on."

router = APIRouter(route_class=PageRoute)


@router.get("/")
@router.get("/sign-in")
async def first_page(request: Request) -> Response:
    try:
        return _home(request, (await session_of(request)).token)
    except HTTPException:
        return sign_in_page(request)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    service, form, proof = service_of(request), await request.form(max_files=0), f"{cookie_name(request)}_form"
    request.state.next = page_to_return_to(str(form.get("next", "")))
    refuse_other_sites(request, trusted=proof in request.cookies and form.get("_csrf") == request.cookies[proof])
    token = await service.store.tokens.identify(str(form.get("token", "")).strip())
    if token is None or token.status != "valid":
        reason = f"{token.status if token else 'unknown'} token"
        status = await service.failed_sign_ins.refuse(Refusal(reason, client_of(request.scope), token))
        raise refusal(status, token.why_ended if token else _UNKNOWN if status == 401 else None)
    admit(request.scope, token)
    session = service.sessions.open(require(token, PREDICTORS), request.headers.get("origin"))
    reply = _home(request, token, request.state.next)
    reply.delete_cookie(proof)
    encrypted = bool(service.config.tls) or service.config.behind_tls_proxy
    reply.set_cookie(
        cookie_name(request),
        session.cookie,
        max_age=session.seconds_left,
        path=None,  # the browser then takes this page's folder, which is a proxy's prefix
        secure=encrypted or request.headers.get("origin", "").startswith("https://"),
        httponly=True,
        samesite="lax",
    )
    return reply


@router.post("/sign-out")
async def sign_out(visit: AnyVisit) -> Response:
    name, reply = cookie_name(visit.request), visit.go_to("")
    visit.service.sessions.close(visit.request.cookies[name])
    reply.set_cookie(name, max_age=0, path=None)
    return reply


def _home(request: Request, token: Token, asked: str = "") -> Response:
    if token.role in ANALYSTS:
        return go_to(request, asked or "analyst")
    return go_to(request, asked if asked.startswith("ward") else "ward")
