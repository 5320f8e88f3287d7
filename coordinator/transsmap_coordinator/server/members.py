"""The other sites as the service meets them: what each last gave, what it pushes, and the network that it fetches."""

from contextlib import suppress
from typing import Annotated

from anyio import to_thread
from fastapi import Depends, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.hub import with_members
from transsmap_coordinator.server.bodies import may_give
from transsmap_coordinator.server.models import get_file, load
from transsmap_coordinator.server.service import ANALYSTS, Call, Roles, api_router
from transsmap_coordinator.sources.store import SourceStore
from transsmap_coordinator.sources.trust import Memory, ReplayError, same_site, take
from transsmap_coordinator.store import CURRENT, Store
from transsmap_shared.errors import ReleaseError, StudyError
from transsmap_shared.release.validation import read_message
from transsmap_shared.release.wire import MAX_RELEASE_BYTES, Release, Withdrawal
from transsmap_shared.service.hub import HOLDER, Membership
from transsmap_shared.service.logs import log
from transsmap_shared.study import Study
from transsmap_shared.text import fold

PUSHED, WITHDREW, REFUSED = "pushed a release", "withdrew a release", "had a push refused"
_SOURCE, _MEMBER, _ANALYST = Depends(Roles("source")), Depends(Roles("source", "analyst")), Depends(ANALYSTS)

router = api_router()


class NotPushingError(ReleaseError):
    """No source of that name may push here."""


class Member(BaseModel):
    name: str
    kind: str
    place: str
    public_key: str | None
    release_id: str | None
    release_date: str | None
    tried: str | None
    problem: str | None
    joined: Annotated[str | None, Field(description="When it first used its token, or last gave a release.")]
    validated: Annotated[list[str], Field(description="The ids of the network models that it has validated.")]
    refused: Annotated[str | None, Field(description="Which push was refused and why, if it was the latest.")]
    refused_at: str | None


class SourceList(BaseModel):
    sources: list[Member]


class Receipt(BaseModel):
    """A release, a validation release or a withdrawal was taken."""

    site: str
    release: str
    withdrawn: bool
    validates: str | None = None  # the id of the network model, for a validation release


@router.get("/v1/sources", tags=["sources"], dependencies=[_ANALYST])
def list_sources(call: Call) -> SourceList:
    """What each source last gave. It asks no source anything."""
    return SourceList(sources=members_of(call.config, call.store, call.service.study))


@router.get(f"/v1/sources/{HOLDER}", tags=["sources"], dependencies=[_SOURCE])
def get_membership(call: Call) -> Membership:
    """What is known here of the site that holds the token. From its first call, the site shows as having joined."""
    study, site = _study(call.config), call.token.holder
    if not any(same_site(entry["holder"], site) for entry in call.store.contacts()):
        call.store.note(call.token, "joined")
    may_push = with_members(call.config, study.name, call.store.sources).pusher(site) is not None
    return Membership(site=site, study=study.name, fingerprint=study.fingerprint, may_push=may_push)


@router.get("/v1/network", tags=["sources"], dependencies=[_MEMBER], responses=may_give(404))
async def get_network(call: Call) -> Response:
    """A hub's current network.json. It holds each site's signed release, so it is for the members only."""
    if not call.config.is_hub:
        raise HTTPException(404, "This coordinator has rows of its own, so it is no hub and has no network model.")
    id, model = await load(CURRENT, call)
    if model.rows or call.token.study not in (None, model.study.name):  # a model of rows is as confidential as they
        raise HTTPException(404, "The current model is not this study's network model. An analyst has to fit one.")
    return await get_file(id, call)


@router.put(
    "/v1/sources/{site:path}/release",
    tags=["sources"],
    dependencies=[_SOURCE],
    responses=may_give(409, 413, 422),
)
async def push(site: str, call: Call) -> Receipt:
    """A source's signed release or withdrawal, as `transsmap agent push` sends it. `-` is the token's holder."""
    holder, body = call.token.holder, await call.body()
    if fold(site) not in (HOLDER, fold(holder)):
        raise HTTPException(403, f"This token can push only the release of {holder!r}.")
    try:
        receipt = await to_thread.run_sync(receive_push, call.config, call.store.sources, holder, body)
    except ReleaseError as error:
        log("push refused", site=holder, kind=type(error).__name__)
        await call.note(REFUSED, None, f"{await to_thread.run_sync(_named, body)}{error}")
        raise HTTPException({NotPushingError: 403, ReplayError: 409}.get(type(error), 422), str(error)) from None
    action = WITHDREW if receipt.withdrawn else "pushed a validation release" if receipt.validates else PUSHED
    await call.note(action, None, receipt.release)
    return receipt


@router.get("/metrics", dependencies=[_ANALYST], response_class=PlainTextResponse)
def get_metrics(call: Call) -> Response:
    """In Prometheus's text format."""
    for source in list_sources(call).sources:
        if source.tried:
            call.service.monitor.source_up.labels(source.name).set(source.problem is None)
    return Response(generate_latest(call.service.monitor.registry), media_type=CONTENT_TYPE_LATEST)


def members_of(config: CoordinatorConfig, store: Store, study: str) -> list[Member]:
    """Each source as the last fit or push left it, with what the record says of its contacts."""
    contacts = [(fold(entry["holder"]), entry) for entry in store.contacts()]
    joined = {site: entry["time"] for site, entry in reversed(contacts)}
    pushes = {site: entry for site, entry in contacts if entry["action"] in (PUSHED, WITHDREW, REFUSED)}
    refusals = {site: entry for site, entry in pushes.items() if entry["action"] == REFUSED}
    config, memories = with_members(config, study, store.sources), store.sources.memories(study)

    def member(name: str) -> Member:
        source, memory, refusal = config.source(name), memories.get(fold(name), Memory()), refusals.get(fold(name))
        return Member(
            name=name,
            kind=source.kind,
            place=source.place,
            public_key=source.public_key or memory.public_key,
            release_id=memory.release and memory.release.id,
            release_date=memory.release and memory.release.date,
            tried=memory.tried,
            problem=memory.problem,
            joined=joined.get(fold(name)) or (memory.release and memory.tried),
            validated=sorted(each.validates for each in memory.validations),
            refused=refusal and refusal["detail"],
            refused_at=refusal and refusal["time"],
        )

    return [member(name) for name in config.sources]


def receive_push(config: CoordinatorConfig, store: SourceStore, site: str, body: bytes) -> Receipt:
    """Keep what the source `site` sent, for every later fit. What is refused changes nothing."""
    study = _study(config)
    config = with_members(config, study.name, store)
    if (name := config.pusher(site)) is None:
        raise NotPushingError("No source of that name may push here. It needs an invitation, or push = true.")
    if len(body) > MAX_RELEASE_BYTES:
        raise ReleaseError(f"It is larger than the limit of {MAX_RELEASE_BYTES:,} bytes for a release.")
    message = read_message(body)
    with store.revising(study.name, only=fold(name)) as memories:
        memories[fold(name)] = take(study, config.source(name), message, memories.get(fold(name), Memory()))
    if isinstance(message, Withdrawal):
        return Receipt(site=name, release=message.withdrawn, withdrawn=True)
    return Receipt(site=name, release=message.id, withdrawn=False, validates=getattr(message, "validates", None))


def _study(config: CoordinatorConfig) -> Study:
    try:
        return config.load_study()
    except StudyError:
        unread = "The coordinator cannot read its own study file. Its operator should run `transsmap doctor`."
        raise HTTPException(503, unread) from None


def _named(body: bytes) -> str:
    """Which release was refused, if it can be read that far."""
    with suppress(ReleaseError):
        if isinstance(message := read_message(body), Withdrawal):
            return f"The withdrawal of {message.withdrawn}: "
        return f"{'Release' if isinstance(message, Release) else 'Validation release'} {message.id} of {message.date}: "
    return ""
