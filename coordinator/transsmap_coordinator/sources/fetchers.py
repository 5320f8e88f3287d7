"""How each kind of source arrives. Nothing is checked here: `trust` does that."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.trust import Delivery
from transsmap_shared.errors import TranssmapError
from transsmap_shared.progress import progress
from transsmap_shared.release.wire import Release


def fetch(sources: Sequence[Source], study: str, deadline: float, retries: int) -> list[Delivery]:
    """What each source gives. The agents among them are all asked at once."""
    replies = _pull([source for source in sources if source.url], study, deadline, retries)
    return [_read(source, next(replies) if source.url else None) for source in sources]


def _pull(agents: Sequence[Source], study: str, deadline: float, retries: int) -> Iterator[bytes | TranssmapError]:
    from transsmap_shared.service.client import Call, call_all  # httpx is slow to import

    progress(f"Pulling {len(agents)} release(s)")
    token = (
        "It refused the token: missing, wrong, expired, revoked or for another study. "
        "Ask its owner for a new one from `transsmap agent token`."
    )
    unknown = f"It serves no study named {study!r} (404). Check 'url', and 'name' in both study files."
    withdrawn = "It has withdrawn its release (410). Ask its owner, or remove the source."
    refusals = {401: token, 403: token, 404: unknown, 410: withdrawn}
    calls = [Call(agent, f"/v1/studies/{quote(study, safe='')}/release", refusals) for agent in agents]
    yield from call_all(calls, deadline, retries)


def _read(source: Source, reply: bytes | TranssmapError | None) -> Delivery:
    try:
        if isinstance(reply, bytes):
            return Release.from_json(reply)
        if source.file:
            return Release.load(source.file)
        return Published.load(source.published) if source.published else reply or source.given
    except TranssmapError as error:
        return error
