"""The agent's web service. It answers no question: it hands out documents that its operator made."""

import sqlite3
import sys
import warnings
from collections.abc import Collection
from functools import partial
from importlib.metadata import version

from fastapi import Depends, Request, Response
from fastapi.security import HTTPBearer

from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.publishing import audit
from transsmap_agent.publishing.draws import Subject, plan_release
from transsmap_agent.publishing.state import State, all_published
from transsmap_shared.errors import ConfigError, DisclosureError, FitError, TableError, TranssmapError
from transsmap_shared.release.wire import Release
from transsmap_shared.service.app import new_app, refusal
from transsmap_shared.service.gate import Gate, Refusal, client_of, token_of
from transsmap_shared.service.guard import Guard
from transsmap_shared.service.listener import listening
from transsmap_shared.service.logs import log
from transsmap_shared.service.tokens import Token
from transsmap_shared.study import Study

MAX_BODY_BYTES = 1024  # no route reads one
ROUTE = "/v1/studies/{name}/release"

_PRIVATE_CAUSES = {
    TableError: "the table is missing, or cannot be read as the study describes it",
    DisclosureError: "a disclosure rule refuses it (too few rows, say, or an earlier release of the outcome)",
    FitError: "its rows cannot support the model",
}
_NOT_SERVED = {404: "This site has no release of that study.", 410: "This site has withdrawn its release."}


def serve(config: SiteConfig) -> None:
    """Make any first release, then serve until stopped. One study's fault does not hold up the others."""
    studies = config.load_studies()
    with listening(config) as listener:
        state = State(config.state)
        for study, settings in studies:
            try:
                with warnings.catch_warnings(action="ignore"):  # they count rows
                    _release_if_first(config, state, study, settings)
            except TranssmapError as error:
                if len(studies) == 1:
                    raise _for_the_log(error, study.name, settings) from None
                log("not released", study=study.name, cause=str(_for_the_log(error, study.name, settings)))
        names = {study.name for study, _ in studies}
        if not names & set(state.published()):
            raise ConfigError("No study could be released. Run `transsmap agent release` to see why.")
        listener.serve(create_app(state, names))


def _release_if_first(config: SiteConfig, state: State, study: Study, settings: StudySettings) -> None:
    """A restart must never make a second release, or a second draw."""
    if study.name in state.published():
        return
    with state.releasing():
        if study.name in state.published():  # another command was making it
            return
        if (draw := plan_release(Subject.read(config, study, settings), state)).account.draws:
            raise DisclosureError(
                "This site has released this outcome before, or spent budget on it, and only "
                "`transsmap agent release` makes a further release."
            )
        draw.release(state)


def _for_the_log(error: TranssmapError, study: str, settings: StudySettings) -> TranssmapError:
    """Some errors quote a cell or a count, and what a service prints is usually kept and passed on."""
    cause = next((cause for kind, cause in _PRIVATE_CAUSES.items() if isinstance(error, kind)), None)
    if cause is None or sys.stderr.isatty():
        return error
    return type(error)(
        f"No release of {study!r} was made from {settings.table().name}: {cause}. Run "
        "`transsmap agent release` on this config for the details, which do not belong in a log."
    )


def create_app(state: State, studies: Collection[str]) -> Guard:
    """Serves the releases of `studies`, and any that the operator publishes while it runs."""
    app = new_app("transsmap agent", version=version("transsmap"))
    with state.database.read() as db:
        started, _ = audit.end(db)

    @app.get(
        ROUTE,
        response_model=Release,
        responses={status: {"description": why} for status, why in _NOT_SERVED.items()},
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the schema: the guard does the checking
    )
    def release(name: str, request: Request) -> Response:
        """The stored release, byte for byte. It is sent only once its audit entry is on disk."""
        token = token_of(request.scope)

        def answer(db: sqlite3.Connection) -> tuple[bytes | int, audit.Entry]:
            note = partial(audit.append, db, reader=token.holder, token=token.id, client=client_of(request.scope))
            found = all_published(db).get(name)
            if found and found.withdrawn:
                return 410, note("refusal", reason="withdrawn", study=found.study)
            if found and (found.study in studies or found.since > started):
                return found.document, note("fetch", study=found.study, release=found.id)
            return 404, note("refusal", reason="unknown study")

        reply, entry = state.database.write_in_company(answer)
        log("audit", entry=entry.number, hash=entry.hash)  # an anchor, for a log that is kept elsewhere
        if isinstance(reply, int):
            raise refusal(reply, _NOT_SERVED[reply])
        return Response(reply, media_type="application/json")

    return Guard(app, Gate(state.tokens, reaches=_reaches, on_refusal=partial(_audit, state)), max_body=MAX_BODY_BYTES)


def _reaches(token: Token, path: str) -> bool:
    return token.study is None or path in (ROUTE.format(name=token.study), "/openapi.json")


def _audit(state: State, refused: Refusal) -> None:
    who = {"reader": refused.token.holder, "token": refused.token.id} if refused.token else {}
    state.record("refusal", reason=refused.reason, client=refused.client, count=refused.count, **who)
