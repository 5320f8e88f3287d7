"""Trading a token for a session, which is kept in memory. Nothing here says anything of the study."""

import secrets
import time

from fastapi import APIRouter, HTTPException, Response

from transsmap_coordinator.server.pages.visits import PageRoute, Visit, letting_in
from transsmap_coordinator.server.service import ANALYSTS, PREDICTORS, Session

LONGEST_SECONDS = 12 * 3600
MOST_FOR_A_TOKEN = 200  # a ward's devices may share one

_UNKNOWN = "That is not a token of this service. Paste the whole of it, from tsm_ on."

router = APIRouter(route_class=PageRoute)


@router.get("/")
@router.get("/sign-in")
async def first_page(visit: Visit) -> Response:
    try:
        await visit.resume()
    except HTTPException:
        return visit.sign_in_page()
    return _home(visit)


@router.post("/sign-in")
async def sign_in(visit: Visit) -> Response:
    visit.sent, proof = await visit.form(max_files=0), f"{visit.cookie}_form"
    visit.refuse_other_sites(trusted=proof in visit.cookies and visit.field("_csrf") == visit.cookies[proof])
    await visit.service.sign_ins.check(visit.scope, visit.field("token"), _UNKNOWN)
    await PREDICTORS(visit)
    cookie, seconds = _open_session(visit)
    reply, encrypted = _home(visit), bool(visit.config.tls) or visit.config.behind_tls_proxy
    reply.delete_cookie(proof)
    reply.set_cookie(
        visit.cookie,
        cookie,
        max_age=seconds,
        path=None,  # the browser then takes this page's folder, which is a proxy's prefix
        secure=encrypted or visit.headers.get("origin", "").startswith("https://"),
        httponly=True,
        samesite="lax",
    )
    return reply


@router.post("/sign-out", dependencies=[letting_in(PREDICTORS)])
async def sign_out(visit: Visit) -> Response:
    visit.service.sessions.pop(visit.cookies[visit.cookie], None)
    reply = visit.go_to("")
    reply.set_cookie(visit.cookie, max_age=0, path=None)
    return reply


def _open_session(visit: Visit) -> tuple[str, int]:
    """Its cookie, and the seconds that it lasts. Sessions that have ended make way, and so do the token's oldest."""
    sessions, token, now = visit.service.sessions, visit.token, time.time()
    same = [cookie for cookie, each in sessions.items() if each.token.id == token.id]
    for cookie in {*same[:-MOST_FOR_A_TOKEN], *(cookie for cookie, each in sessions.items() if each.ends <= now)}:
        del sessions[cookie]
    seconds = min(LONGEST_SECONDS, token.expires.timestamp() - now) if token.expires else LONGEST_SECONDS
    cookie = secrets.token_urlsafe()
    sessions[cookie] = Session(token, now + seconds, visit.headers.get("origin"), secrets.token_urlsafe())
    return cookie, int(seconds)


def _home(visit: Visit) -> Response:
    if visit.token.role in ANALYSTS.roles:
        return visit.go_to(visit.wanted or "analyst")
    return visit.go_to(visit.wanted if visit.wanted.startswith("ward") else "ward")
