"""The door of a service: the token, the body's size and the log line. Plain ASGI, to cost little."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from http import HTTPMethod

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from transsmap_shared.service.app import error_reply, refusal
from transsmap_shared.service.logs import log, log_failure
from transsmap_shared.service.refusals import Refusal, Refusals
from transsmap_shared.service.tokens import Token, Tokens

BODY_SECONDS = 60
STRANGERS_BODY_BYTES = 1024  # enough for a sign-in form
LARGE_BODY_BYTES = 64 << 10
MAX_LARGE_BODIES = 8  # held at once; the next one waits unread

_TOKEN = "transsmap.token"


def admit(scope: Scope, token: Token) -> None:
    """Note that the request has shown this valid token."""
    scope[_TOKEN] = token


def is_admitted(scope: Mapping[str, object]) -> bool:
    return _TOKEN in scope


def token_of(scope: Scope) -> Token:
    """The valid token that this request was let in with."""
    token: Token = scope[_TOKEN]
    return token


def client_of(scope: Scope) -> str | None:
    """The peer's address. It is recorded and rate-limited, and never taken for an identity."""
    return str(scope["client"][0]) if scope.get("client") else None


def bearer_of(scope: Scope) -> str:
    """What the request gives as its token, if anything."""
    scheme, _, secret = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


class Guard:
    """Lets a request through to `app` only with a valid token, unless its path matches `open_paths`.

    A body is read only after the token is checked or, on an open path, if `app` asks for it.
    """

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        *,
        max_body: int,
        open_paths: str = "/healthz",
        reaches: Callable[[Token, str], bool] = lambda token, path: True,
        on_refusal: Callable[[Refusal], None] | None = None,  # runs in a worker thread
        on_reply: Callable[[Scope, int, float], None] = lambda scope, status, seconds: None,  # a refusal too
    ) -> None:
        self._app, self._tokens, self._max_body = app, tokens, max_body
        self._open_paths, self._reaches = re.compile(open_paths), reaches
        self._refusals, self._on_reply = Refusals(on_refusal), on_reply
        self._large_bodies = asyncio.Semaphore(MAX_LARGE_BODIES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), None

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                self._on_reply(scope, status, time.perf_counter() - began)
            await send(message)

        try:
            if not self._open_paths.fullmatch(scope["path"]):
                admit(scope, await self._valid_token(scope))
            async with AsyncExitStack() as held:
                await self._app(scope, await self._body_of(scope, receive, held), send_noting_status)
        except HTTPException as refused:
            await error_reply(refused)(scope, receive, send_noting_status)
        except Exception as error:
            log_failure(error)
            if status is None:
                await error_reply(error)(scope, receive, send_noting_status)
        if is_admitted(scope):
            log(
                "request",
                method=scope["method"] if scope["method"] in HTTPMethod.__members__ else None,
                route=getattr(scope.get("route"), "path", None),
                status=status,
                holder=token_of(scope).holder,
                client=client_of(scope),
                ms=round(1000 * (time.perf_counter() - began), 1),
            )

    async def _valid_token(self, scope: Scope) -> Token:
        """The token is looked at before any rate limit, so that no flood can lock its holder out."""
        secret = bearer_of(scope)
        token = await self._tokens.identify(secret)
        if token is None:
            reason = "unknown token" if secret else "no token"
        elif token.status != "valid":
            reason = f"{token.status} token"
        elif not self._reaches(token, scope["path"]):
            reason = "token for another study"
        else:
            return token
        status = await self._refusals.refuse(Refusal(reason, client_of(scope), token))
        raise refusal(status, token.why_ended if token else None)

    async def _body_of(self, scope: Scope, receive: Receive, held: AsyncExitStack) -> Receive:
        """Hands on the body in one piece, and after it what else the peer does."""
        early, handed = await self._read(scope, receive, held) if is_admitted(scope) else None, False

        async def hand_on() -> Message:
            nonlocal handed
            if handed:
                return await receive()
            handed = True
            return early or await self._read(scope, receive, held)

        return hand_on

    async def _read(self, scope: Scope, receive: Receive, held: AsyncExitStack) -> Message:
        """The bytes are counted as they come, since a chunked body states no length."""
        limit = self._max_body if is_admitted(scope) else STRANGERS_BODY_BYTES
        stated = int(dict(scope["headers"]).get(b"content-length", 0))
        body, more, large = bytearray(), True, False
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (size := max(stated, len(body))) <= limit:
                    if not more:
                        return {"type": "http.request", "body": bytes(body)}
                    if size > LARGE_BODY_BYTES and not large:
                        large = True
                        await held.enter_async_context(self._large_bodies)
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise refusal(408)
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            raise refusal(408) from None
        raise refusal(413, f"The body is larger than the limit of {limit:,} bytes.")
