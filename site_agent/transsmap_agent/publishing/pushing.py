"""Sending what the site publishes out to coordinators, for a site that opens no port."""

from dataclasses import dataclass, replace

from transsmap_agent.config import PushSettings, SiteConfig
from transsmap_agent.publishing.state import State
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
    """One study's release, withdrawal or validation, sent to one coordinator."""

    study: str
    url: str
    what: str = "release"
    id: str = ""
    problem: TranssmapError | None = None

    def __str__(self) -> str:
        if self.problem:
            return f"{self.study}: the {self.what} was not delivered to {self.url}. {self.problem}"
        return f"{self.study}: the {self.what} was delivered to {self.url}."

    def enter(self, state: State, event: str) -> None:
        state.record(event, study=self.study, release=self.id, sent=self.what, to=self.url)


def push(config: SiteConfig, state: State, only: str | None = None) -> list[Push]:
    """Send each study's standing release and newest validation, or its withdrawal, to each of its coordinators.

    The audit entry is on disk before anything is sent, since a call that fails may still have arrived.
    """
    routes = [(study.name, to.peer()) for study, settings in config.load_studies(only) for to in settings.push]
    if not routes:
        raise ConfigError('There is nowhere to push to. In [[studies]], add push = [{ url = "…", token_file = "…" }].')
    pushes, calls, idle = [], [], []
    with state.releasing():  # so that a withdrawal is numbered before any release that follows it
        for study, peer in routes:
            if not (outgoing := state.outgoing(study)):
                problem = ConfigError("There is none yet. Run `transsmap agent release` first.")
                idle.append(Push(study, str(peer.url), problem=problem))
            for what, id, body in outgoing:
                pushes.append(Push(study, str(peer.url), what, id))
                pushes[-1].enter(state, "push")
                calls.append(Call(peer, f"/v1/sources/{HOLDER}/release", _REFUSALS, body))
    replies = call_all(calls, config.deadline, config.retries)
    done = [replace(each, problem=_problem(reply)) for each, reply in zip(pushes, replies, strict=True)]
    for each in done:
        each.enter(state, "push failed" if each.problem else "push delivered")
    return done + idle


def obstacle(config: SiteConfig, to: PushSettings) -> str | None:
    """Why a coordinator would take no push from this site. Sends no release."""
    try:
        known = greet(to.peer(), deadline=config.deadline)
    except TranssmapError as error:
        return str(error)
    if fold(known.site) != fold(config.site):
        return f"Its token is for the site {known.site!r}. Set 'site' to that, or ask for another."
    return None if known.may_push else REFUSALS[403]


def _problem(reply: bytes | TranssmapError) -> TranssmapError | None:
    if isinstance(reply, TranssmapError):
        return reply
    try:
        fields_of(reply)
    except ReleaseError:
        return SourceError("Its reply is not a coordinator's. Check 'url'.")
    return None
