"""The parts of a running service, which the routes and the pages share."""

from contextlib import suppress

from anyio import CapacityLimiter
from fastapi import HTTPException, Request, Response

from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.hub import with_members
from transsmap_coordinator.run import Receipt, SourceState, receive_push, source_states
from transsmap_coordinator.server.fits import Fitter
from transsmap_coordinator.server.models import Models
from transsmap_coordinator.server.monitor import Monitor
from transsmap_coordinator.server.sessions import Sessions
from transsmap_coordinator.server.validations import Validator
from transsmap_coordinator.sources.trust import NotPushingError, ReplayError, same_site
from transsmap_coordinator.store import CURRENT, Store
from transsmap_shared.errors import ReleaseError, StudyError
from transsmap_shared.release.wire import Release
from transsmap_shared.service.hub import Membership
from transsmap_shared.service.logs import log
from transsmap_shared.service.refusals import Refusals
from transsmap_shared.service.tokens import Token
from transsmap_shared.study import Study

REFUSED = "had a push refused"

_BAD_STUDY = "The coordinator cannot read its own study file. Its operator should run `transsmap doctor`."


class Service:
    def __init__(self, config: CoordinatorConfig) -> None:
        self.config, self.study = config, config.load_study().name
        self.store, self.monitor = Store(config.state), Monitor()
        self.models = Models(self.store)
        self.fitter = Fitter(config, self.store, self.monitor)
        self.validator = Validator(config, self.store, self.models)
        self.sessions, self.failed_sign_ins = Sessions(), Refusals(None)
        self.parsing = CapacityLimiter(2)  # parsed rows take many times their size in memory

    def sources(self) -> list[SourceState]:
        return source_states(self.config, self.store.sources, self.study)

    def greet(self, token: Token) -> Membership:
        study = self._study()
        if not any(same_site(entry["holder"], token.holder) for entry in self.store.contacts()):
            self.store.note(token, "joined")
        may_push = with_members(self.config, study.name).pusher(token.holder) is not None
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
        self.store.note(token, "withdrew a release" if receipt.withdrawn else "pushed a release", None, receipt.release)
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
        release = Release.from_json(document)
        return f"Release {release.id} of {release.date}: "
    return ""


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
