"""The door of a service: the token, the body's size and the log line. Plain ASGI, to cost little."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from http import HTTPMethod

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from transsmap_shared.service.app import as_refusal, refusal
from transsmap_shared.service.gate import Gate, client_of, is_admitted, token_of
from transsmap_shared.service.logs import log

BODY_SECONDS = 60
STRANGERS_BODY_BYTES = 1024  # enough for a sign-in form
LARGE_BODY_BYTES = 64 << 10
MAX_LARGE_BODIES = 8  # held at once; the next one waits unread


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
        gate: Gate,
        *,
        max_body: int,
        open_paths: str = "/healthz",
        on_reply: Callable[[Scope, int, float], None] = lambda scope, status, seconds: None,  # a refusal too
    ) -> None:
        self._app, self._gate, self._max_body = app, gate, max_body
        self._open_paths, self._on_reply = re.compile(open_paths), on_reply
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
                await self._gate.check(scope, bearer_of(scope))
            async with AsyncExitStack() as held:
                await self._app(scope, await self._body_of(scope, receive, held), send_noting_status)
        except Exception as error:
            refused = as_refusal(error)
            if status is None:
                reply = JSONResponse({"detail": refused.detail}, refused.status_code, refused.headers)
                await reply(scope, receive, send_noting_status)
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
