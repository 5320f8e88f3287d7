"""Keeping a record of refused requests that a flood cannot blow up."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from transsmap_shared.errors import StorageError
from transsmap_shared.service.allowance import Allowance
from transsmap_shared.service.logs import log, log_failure
from transsmap_shared.service.tokens import Token

FAILURES_A_MINUTE = 50  # from one address, before 401 turns to 429
RECORDS_AN_HOUR = 120  # for each known token, and for all strangers together
SUMMARY_SECONDS = 60


@dataclass(frozen=True)
class Refusal:
    reason: str
    client: str | None = None  # the address
    token: Token | None = None
    count: int = 1


class Refusals:
    """Records each refusal singly, up to an allowance, and counts the rest into one record a minute."""

    def __init__(self, keep: Callable[[Refusal], None] | None) -> None:
        self._keep = keep
        self._failures = Allowance(FAILURES_A_MINUTE, 60)
        self._records = Allowance(RECORDS_AN_HOUR, 3600)
        self._unrecorded = 0
        self._summary: asyncio.Task[None] | None = None

    async def refuse(self, refusal: Refusal) -> int:
        """The status to answer with. A known token always gets 401, so its holder learns that it is dead."""
        tolerated = refusal.token is not None or self._failures.take(refusal.client or "")
        if tolerated and self._records.take(refusal.token.id if refusal.token else ""):
            await self._record(refusal)
        else:
            self._unrecorded += 1
            if self._unrecorded == 1:
                self._summary = asyncio.create_task(self._summarise())
        return 401 if tolerated else 429

    async def _summarise(self) -> None:
        try:
            await asyncio.sleep(SUMMARY_SECONDS)
        finally:  # a service that stops cancels the wait
            count, self._unrecorded = self._unrecorded, 0
            await self._record(Refusal("too many to list", count=count))

    async def _record(self, refusal: Refusal) -> None:
        holder = refusal.token.holder if refusal.token else None
        log("refusal", reason=refusal.reason, client=refusal.client, holder=holder, count=refusal.count)
        if self._keep:
            try:
                await asyncio.to_thread(self._keep, refusal)
            except StorageError as error:
                log_failure(error)
