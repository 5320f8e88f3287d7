"""The parts of a running service, which the routes and the pages share."""

from collections import defaultdict
from contextlib import suppress

from anyio import CapacityLimiter
from fastapi import HTTPException, Request, Response

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.hub import invite, with_members
from transsmap_coordinator.run import Receipt, receive_push, source_states
from transsmap_coordinator.server.bodies import Member
from transsmap_coordinator.server.fits import Fitter
from transsmap_coordinator.server.models import Models
from transsmap_coordinator.server.monitor import Monitor
from transsmap_coordinator.server.sessions import Sessions
from transsmap_coordinator.server.validations import Validator
from transsmap_coordinator.sources.trust import NotPushingError, ReplayError, same_site
from transsmap_coordinator.store import CURRENT, Store
from transsmap_shared.errors import ConfigError, ReleaseError, StudyError
from transsmap_shared.release.validation import read_message
from transsmap_shared.release.wire import Release, Withdrawal
from transsmap_shared.service.hub import Invitation, Membership
from transsmap_shared.service.logs import log
from transsmap_shared.service.refusals import Refusals
from transsmap_shared.service.tokens import Token
from transsmap_shared.study import Study
from transsmap_shared.text import fold

PUSHED, WITHDREW, REFUSED = "pushed a release", "withdrew a release", "had a push refused"

_BAD_STUDY = "The coordinator cannot read its own study file. Its operator should run `transsmap doctor`."


class Service:
    def __init__(self, config: CoordinatorConfig) -> None:
        self.config, self.study = config, config.load_study().name
        self.store, self.monitor = Store(config.state), Monitor()
        self.models = Models(config, self.store)
        self.fitter = Fitter(config, self.store, self.monitor)
        self.validator = Validator(config, self.store, self.models)
        self.sessions, self.failed_sign_ins = Sessions(), Refusals(None)
        self.parsing = CapacityLimiter(2)  # parsed rows take many times their size in memory

    def sources(self) -> list[Member]:
        """Each source as it stands, with what the record says of its pushes."""
        joined: dict[str, str] = {}
        pushed, validated = {}, defaultdict(list)
        for entry in self.store.contacts():
            joined.setdefault(fold(entry["holder"]), entry["time"])
            if entry["action"] in (PUSHED, WITHDREW, REFUSED):
                pushed[fold(entry["holder"])] = entry if entry["action"] == REFUSED else None
        for each in self.store.sources.validations(self.study):
            validated[fold(each.site)].append(each.validates)
        return [
            Member(
                **dict(source),
                joined=joined.get(name := fold(source.name)) or (source.release_id and source.tried),
                validated=validated[name],
                refused=(refusal := pushed.get(name)) and refusal["detail"],
                refused_at=refusal and refusal["time"],
            )
            for source in source_states(self.config, self.store.sources, self.study)
        ]

    def invite(self, site: str, url: str, by: Token) -> Invitation:
        made: list[Invitation] = []
        try:
            invite(self.config.model_copy(update={"url": url or self.config.url}), site, made.append, by=by)
        except (ConfigError, StudyError) as error:
            raise HTTPException(422, str(error)) from None
        return made[0]

    def remove(self, site: str, by: Token) -> None:
        """Revoke the site's tokens. The next fit leaves out what it has pushed."""
        for token in self.store.tokens.all():
            if token.role == "source" and same_site(token.holder, site):
                self.store.tokens_by(by).revoke(token.id)

    def greet(self, token: Token) -> Membership:
        study = self._study()
        if not any(same_site(entry["holder"], token.holder) for entry in self.store.contacts()):
            self.store.note(token, "joined")
        may_push = with_members(self.config, study.name, self.store.sources).pusher(token.holder) is not None
        return Membership(site=token.holder, study=study.name, fingerprint=study.fingerprint, may_push=may_push)

    def receive(self, token: Token, document: bytes) -> Receipt:
        """Keep what the token's holder pushes, or say why not. The record tells of both."""
        try:
            receipt = receive_push(self.config, self.store.sources, token.holder, document)
        except StudyError:
            raise HTTPException(503, _BAD_STUDY) from None
        except (NotPushingError, ReleaseError) as error:
            log("push refused", site=token.holder, kind=type(error).__name__)
            self.store.note(token, REFUSED, None, f"{_named(document)}{error}")
            status = 403 if isinstance(error, NotPushingError) else 409 if isinstance(error, ReplayError) else 422
            raise HTTPException(status, str(error)) from None
        action = WITHDREW if receipt.withdrawn else "pushed a validation release" if receipt.validates else PUSHED
        self.store.note(token, action, None, receipt.release)
        return receipt

    async def network(self, token: Token) -> Response:
        """The current model's file, if it rests on releases alone: any other is as confidential as the rows."""
        if not self.config.is_hub:
            raise HTTPException(404, "This coordinator has rows of its own, so it is no hub and has no network model.")
        model = await self.models.load(id := (await self.models.find(CURRENT, token)).id)
        if model.rows or token.study not in (None, model.study.name):
            raise HTTPException(404, "The current model is not this study's network model. An analyst has to fit one.")
        return await self.models.file(id, token)

    def _study(self) -> Study:
        try:
            return self.config.load_study()
        except StudyError:
            raise HTTPException(503, _BAD_STUDY) from None


def _named(document: bytes) -> str:
    """Which release was refused, if it can be read that far."""
    with suppress(ReleaseError):
        if isinstance(message := read_message(document), Withdrawal):
            return f"The withdrawal of {message.withdrawn}: "
        return f"{'Release' if isinstance(message, Release) else 'Validation release'} {message.id} of {message.date}: "
    return ""


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
