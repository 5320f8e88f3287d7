"""What every page shares: the check of the session and of a form's origin, and how a page or an error is shown."""

import hmac
import re
import secrets
import time
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.params import Depends
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData

from transsmap_coordinator.report.page import templates
from transsmap_coordinator.server.service import Call, CallRoute, Handler, Roles, Session
from transsmap_shared.service.app import as_refusal, refusal
from transsmap_shared.service.gate import admit

MAX_FIELDS = 10_000

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'nonce-{}'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_OWN_PAGE = re.compile(r"(ward|analyst)(/[\w-]{1,32}){0,3}(\?[\w=&%+.-]{0,150})?", re.ASCII)
_FOREIGN_FORM = "That form is out of date, or came from another site. Open the page again, and repeat the step."


class Visit(Call):
    """A browser's request."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.signed_in: Session | None = None
        self.sent = FormData()
        # A browser shares cookies between a host's ports, where another study's coordinator may listen.
        self.cookie = f"transsmap_{self.config.address[1]}"
        # The way back to the first page, whatever prefix a proxy has put before it.
        self.root = "../" * (self.scope["path"].count("/") - 1) or "./"

    def field(self, name: str) -> str:
        given = self.sent.get(name)
        return given.strip() if isinstance(given, str) else ""

    def page(self, template: str, status: int = 200, **context: object) -> Response:
        nonce = secrets.token_urlsafe(16)
        context |= {"root": self.root, "nonce": nonce}
        context |= {"session": self.signed_in, "study": self.signed_in and self.service.study}
        headers = {"Content-Security-Policy": _POLICY.format(nonce), "Referrer-Policy": "same-origin"}
        return HTMLResponse(templates(__package__).get_template(template).render(context), status, headers)

    def go_to(self, address: str) -> Response:
        return RedirectResponse(self.root + address, 303)

    def address_of(self, path: str) -> str:
        """With this request's query."""
        return quote(path) + f"?{self.url.query}" * bool(self.url.query)

    @property
    def wanted(self) -> str:
        """The page to go to after signing in: one of this service's own, or nothing."""
        path = self.scope["path"][1:]
        if self.method != "GET" and path.startswith("analyst/"):
            path = path.rpartition("/")[0]  # the page that holds the button
        address = self.field("next") if path == "sign-in" else self.address_of(path)
        return address if _OWN_PAGE.fullmatch(address) else ""

    def sign_in_page(self, status: int = 200, problem: str | None = None) -> Response:
        """Its form repeats a cookie, which another site cannot read."""
        proof = self.cookies.get(f"{self.cookie}_form", "")
        proof = proof if re.fullmatch(r"[\w-]{22}", proof, re.ASCII) else secrets.token_urlsafe(16)
        reply = self.page("sign_in.html", status, problem=problem, proof=proof, next=self.wanted)
        reply.set_cookie(f"{self.cookie}_form", proof, httponly=True, samesite="lax")
        return reply

    async def resume(self) -> Session:
        """The session of the browser's cookie. Its token is checked afresh, so that a session ends with it."""
        session = self.service.sessions.get(self.cookies.get(self.cookie, ""))
        token = await self.store.tokens.refreshed(session.token) if session and session.ends > time.time() else None
        if session is None or token is None:
            raise refusal(401, "Sign in to go on.")
        if token.why_ended:
            raise refusal(401, token.why_ended)
        admit(self.scope, token)
        self.signed_in = session
        return session

    def refuse_other_sites(self, *, trusted: bool) -> None:
        """By what the browser says of where a form came from. A program says nothing, and has no victim's cookie.

        An old browser gives only its origin, which behind a proxy need not be the host that this service is told of.
        `trusted` says that the origin is known in another way to be ours.
        """
        relation, origin = self.headers.get("sec-fetch-site"), self.headers.get("origin")
        if relation:
            is_ours = relation in ("same-origin", "none")
        else:
            is_ours = trusted or origin is None or origin.partition("://")[2] == self.headers.get("host")
        if not is_ours:
            raise refusal(403, _FOREIGN_FORM)


class PageRoute(CallRoute):
    """A route whose handler is given its request as a `Visit`, and whose errors are pages too."""

    async def answer(self, usual: Handler, request: Request) -> Response:
        visit = Visit(request)
        try:
            return await usual(visit)
        except RequestValidationError as error:
            status, problem = 422, " ".join(each["msg"] for each in error.errors()[:3])
        except Exception as error:
            refused = as_refusal(error)
            status, problem = refused.status_code, refused.detail
        finally:
            await visit.close()
        if not isinstance(problem, str):  # from `bodies.invalid`
            problem = problem[0]["msg"]
        if visit.signed_in:
            return visit.page("problem.html", status, problem=problem)
        return visit.sign_in_page(status, problem)


def letting_in(roles: Roles) -> Depends:
    """For pages that need a session with one of `roles`, and take only the forms that were given to that session."""

    async def let_in(visit: Visit) -> None:
        session = await visit.resume()
        await roles(visit)
        if visit.method != "GET":
            visit.refuse_other_sites(trusted=visit.headers.get("origin") == session.origin)
            visit.sent = await visit.form(max_files=1, max_fields=MAX_FIELDS)
            if not hmac.compare_digest(visit.field("_csrf").encode(errors="replace"), session.csrf.encode()):
                raise refusal(403, _FOREIGN_FORM)

    return Depends(let_in)
