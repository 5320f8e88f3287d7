"""What every page shares: the check of the session and of a form's origin, and how a page or an error is shown."""

import hmac
import re
import secrets
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from transsmap_coordinator.report.page import templates
from transsmap_coordinator.server.roles import ANALYSTS, PREDICTORS, require
from transsmap_coordinator.server.service import Service, service_of
from transsmap_coordinator.server.sessions import Session
from transsmap_shared.service.app import failure, refusal
from transsmap_shared.service.guard import admit
from transsmap_shared.service.logs import log_failure
from transsmap_shared.service.tokens import Token

MAX_FIELDS = 10_000

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'nonce-{}'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_OWN_PAGE = re.compile(r"(ward|analyst)(/[\w-]{1,32}){0,3}(\?[\w=&%+.-]{0,150})?", re.ASCII)
_FOREIGN_FORM = "That form is out of date, or came from another site. Open the page again, and repeat the step."


def page(request: Request, template: str, status: int = 200, **context: object) -> Response:
    nonce, session = secrets.token_urlsafe(16), getattr(request.state, "session", None)
    content = (
        templates(__package__)
        .get_template(template)
        .render(
            root=_root(request), session=session, study=session and service_of(request).study, nonce=nonce, **context
        )
    )
    return HTMLResponse(
        content, status, {"Content-Security-Policy": _POLICY.format(nonce), "Referrer-Policy": "same-origin"}
    )


def go_to(request: Request, path: str) -> Response:
    return RedirectResponse(_root(request) + path, 303)


def _root(request: Request) -> str:
    """The way back to the first page, whatever prefix a proxy has put before it."""
    return "../" * (request.scope["path"].count("/") - 1) or "./"


def cookie_name(request: Request) -> str:
    """A browser shares cookies between a host's ports, where another study's coordinator may listen."""
    return f"transsmap_{service_of(request).config.address[1]}"


async def session_of(request: Request) -> Session:
    """The token is checked afresh, so that a session ends with it."""
    service = service_of(request)
    session = service.sessions.find(request.cookies.get(cookie_name(request), ""))
    token = await service.store.tokens.refreshed(session.token) if session else None
    if session is None or token is None:
        raise refusal(401, "Sign in to go on.")
    if token.why_ended:
        raise refusal(401, token.why_ended)
    admit(request.scope, token)
    request.state.session = session
    return session


def refuse_other_sites(request: Request, *, trusted: bool) -> None:
    """By what the browser says of where a form came from. A program says nothing, and has no victim's cookie.

    An old browser gives only its origin, which behind a proxy need not be the host that this service is told of.
    `trusted` says that the origin is known in another way to be ours.
    """
    relation, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if relation:
        is_ours = relation in ("same-origin", "none")
    else:
        is_ours = trusted or origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise refusal(403, _FOREIGN_FORM)


def sign_in_page(request: Request, status: int = 200, problem: str | None = None) -> Response:
    """Its form repeats a cookie, which another site cannot read, and remembers the page that was asked for."""
    name, path = f"{cookie_name(request)}_form", request.scope["path"]
    if request.method != "GET" and path.startswith("/analyst/"):
        path = path.rpartition("/")[0]  # the page that holds the button
    asked = quote(path[1:]) + f"?{request.url.query}" * bool(request.url.query)
    proof = request.cookies.get(name, "")
    proof = proof if re.fullmatch(r"[\w-]{22}", proof, re.ASCII) else secrets.token_urlsafe(16)
    next = page_to_return_to(getattr(request.state, "next", asked))
    reply = page(request, "sign_in.html", status, problem=problem, proof=proof, next=next)
    reply.set_cookie(name, proof, httponly=True, samesite="lax")
    return reply


def page_to_return_to(given: str) -> str:
    """One of this service's own pages, or nothing."""
    return given if _OWN_PAGE.fullmatch(given) else ""


@dataclass(frozen=True)
class Visit:
    request: Request
    token: Token
    form: FormData

    @property
    def service(self) -> Service:
        return service_of(self.request)

    def field(self, name: str) -> str:
        given = self.form.get(name)
        return given.strip() if isinstance(given, str) else ""

    def page(self, template: str, status: int = 200, **context: object) -> Response:
        return page(self.request, template, status, **context)

    def go_to(self, path: str) -> Response:
        return go_to(self.request, path)


def _visit_by(roles: Collection[str]) -> Any:
    async def visit(request: Request) -> Visit:
        session = await session_of(request)
        token = require(session.token, roles)
        if request.method == "GET":
            return Visit(request, token, FormData())
        refuse_other_sites(request, trusted=request.headers.get("origin") == session.origin)
        sent = Visit(request, token, await request.form(max_files=1, max_fields=MAX_FIELDS))
        if not hmac.compare_digest(sent.field("_csrf").encode(errors="replace"), session.csrf.encode()):
            raise refusal(403, _FOREIGN_FORM)
        return sent

    return Depends(visit)


AnyVisit = Annotated[Visit, _visit_by(PREDICTORS)]
AnalystVisit = Annotated[Visit, _visit_by(ANALYSTS)]


class PageRoute(APIRoute):
    """A route whose errors are pages too."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        usual = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await usual(request)
            except HTTPException as error:
                refused = error
            except RequestValidationError as error:
                refused = refusal(422, " ".join(each["msg"] for each in error.errors()[:3]))
            except Exception as error:
                log_failure(error)
                refused = failure(error)
            finally:
                await request.close()
            if hasattr(request.state, "session"):
                return page(request, "problem.html", refused.status_code, problem=refused.detail)
            return sign_in_page(request, refused.status_code, refused.detail)

        return handle
