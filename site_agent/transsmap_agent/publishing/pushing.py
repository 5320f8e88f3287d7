"""Sending what the site publishes out to coordinators, for a site that opens no port."""

from dataclasses import dataclass

from transsmap_agent.config import Coordinator, SiteConfig, StudySettings
from transsmap_agent.publishing.state import Published, State
from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, TranssmapError
from transsmap_shared.release.message import fields_of
from transsmap_shared.service.client import Call, call_all
from transsmap_shared.service.hub import HOLDER, REFUSALS, greet
from transsmap_shared.text import fold

_REFUSALS = REFUSALS | {
    409: "It holds something later from this site (409).",
    422: "It refused what was sent (422).",
}


@dataclass(frozen=True)
class Push:
    """One study's release or withdrawal, sent to one coordinator."""

    study: str
    url: str
    withdrawal: bool = False
    problem: TranssmapError | None = None

    def __str__(self) -> str:
        what = "withdrawal" if self.withdrawal else "release"
        if self.problem:
            return f"{self.study}: the {what} was not delivered to {self.url}. {self.problem}"
        return f"{self.study}: the {what} was delivered to {self.url}."


def push(config: SiteConfig, state: State, only: str | None = None) -> list[Push]:
    """Send each study's standing release, or its withdrawal, to each of its coordinators. Makes no release."""
    routes = [(study.name, to.peer()) for study, settings in config.load_studies(only) for to in settings.push]
    if not routes:
        raise ConfigError('There is nowhere to push to. In [[studies]], add push = [{ url = "…", token_file = "…" }].')
    with state.releasing():  # so that a withdrawal is numbered before any release that follows it
        published = state.published()
        sent = [(published[study], peer) for study, peer in routes if study in published]
        calls = [_call(state, each, peer) for each, peer in sent]
    replies = call_all(calls, config.deadline, config.retries)
    unreleased = ConfigError("There is none yet. Run `transsmap agent release` first.")
    return [
        *(_entered(state, each, peer, reply) for (each, peer), reply in zip(sent, replies, strict=True)),
        *(Push(study, str(peer.url), problem=unreleased) for study, peer in routes if study not in published),
    ]


def reach(config: SiteConfig, settings: StudySettings) -> list[tuple[str, TranssmapError | None]]:
    """Each of a study's coordinators, with why it would take no push from this site. Sends no release."""

    def obstacle(peer: Coordinator) -> TranssmapError | None:
        try:
            known = greet(peer, deadline=config.deadline)
        except TranssmapError as error:
            return error
        if fold(known.site) != fold(config.site):
            return SourceError(f"Its token is for the site {known.site!r}. Set 'site' to that, or ask for another.")
        return None if known.may_push else SourceError(REFUSALS[403])

    return [(to.url, obstacle(to.peer())) for to in settings.push]


def _call(state: State, published: Published, peer: Coordinator) -> Call:
    """The audit entry is on disk before anything is sent, since a call that fails may still have arrived."""
    body = state.signed_withdrawal(published) if published.withdrawn else published.document
    _enter(state, "push", published, peer)
    return Call(peer, f"/v1/sources/{HOLDER}/release", _REFUSALS, body)


def _entered(state: State, published: Published, peer: Coordinator, reply: bytes | TranssmapError) -> Push:
    problem = _problem(reply)
    _enter(state, "push failed" if problem else "push delivered", published, peer)
    return Push(published.study, str(peer.url), published.withdrawn, problem)


def _enter(state: State, event: str, published: Published, peer: Coordinator) -> None:
    sent = "withdrawal" if published.withdrawn else "release"
    state.record(event, study=published.study, release=published.id, sent=sent, to=peer.url)


def _problem(reply: bytes | TranssmapError) -> TranssmapError | None:
    if isinstance(reply, TranssmapError):
        return reply
    try:
        fields_of(reply)
    except ReleaseError:
        return SourceError("Its reply is not a coordinator's. Check 'url'.")
    return None
