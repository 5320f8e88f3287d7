"""Who is let in, and a record of the refused that a flood cannot blow up."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from starlette.types import Scope

from transsmap_shared.errors import StorageError
from transsmap_shared.service.allowance import Allowance
from transsmap_shared.service.app import refusal
from transsmap_shared.service.logs import log, log_failure
from transsmap_shared.service.tokens import Token, Tokens

FAILURES_A_MINUTE = 50  # from one address, before 401 turns to 429
RECORDS_AN_HOUR = 120  # for each known token, and for all strangers together
SUMMARY_SECONDS = 60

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


@dataclass(frozen=True)
class Refusal:
    reason: str
    client: str | None = None  # the address
    token: Token | None = None
    count: int = 1


class Gate:
    """Checks tokens. Records each refusal singly, up to an allowance, and counts the rest into one record a minute."""

    def __init__(
        self,
        tokens: Tokens,
        *,
        reaches: Callable[[Token, str], bool] = lambda token, path: True,
        on_refusal: Callable[[Refusal], None] = lambda refused: None,  # runs in a worker thread
    ) -> None:
        self._tokens, self._reaches, self._on_refusal = tokens, reaches, on_refusal
        self._failures = Allowance(FAILURES_A_MINUTE, 60)
        self._records = Allowance(RECORDS_AN_HOUR, 3600)
        self._unrecorded = 0
        self._summary: asyncio.Task[None] | None = None

    async def check(self, scope: Scope, secret: str, if_unknown: str | None = None) -> None:
        """Admit the request, or raise its refusal. `if_unknown` is what to tell a caller whose secret is no token.

        The token is looked at before any rate limit, so that no flood can lock its holder out, or keep from them
        that it is dead.
        """
        token = await self._tokens.identify(secret)
        if token is None:
            reason = "unknown token" if secret else "no token"
        elif token.status != "valid":
            reason = f"{token.status} token"
        elif not self._reaches(token, scope["path"]):
            reason = "token for another study"
        else:
            return admit(scope, token)
        tolerated = token is not None or self._failures.take(client_of(scope) or "")
        if tolerated and self._records.take(token.id if token else ""):
            await self._record(Refusal(reason, client_of(scope), token))
        else:
            self._unrecorded += 1
            if self._unrecorded == 1:
                self._summary = asyncio.create_task(self._summarise())
        raise refusal(401, token.why_ended if token else if_unknown) if tolerated else refusal(429)

    async def _summarise(self) -> None:
        try:
            await asyncio.sleep(SUMMARY_SECONDS)
        finally:  # a service that stops cancels the wait
            count, self._unrecorded = self._unrecorded, 0
            await self._record(Refusal("too many to list", count=count))

    async def _record(self, refused: Refusal) -> None:
        holder = refused.token.holder if refused.token else None
        log("refusal", reason=refused.reason, client=refused.client, holder=holder, count=refused.count)
        try:
            await asyncio.to_thread(self._on_refusal, refused)
        except StorageError as error:
            log_failure(error)
