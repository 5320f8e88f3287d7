"""The analyst's pages: sources, fits, models and the record."""

import re
from contextlib import suppress
from typing import Annotated, get_args
from urllib.parse import quote

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Query, Response
from starlette.datastructures import UploadFile

from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.config import FitOptions
from transsmap_coordinator.model.audience import notice_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.publication.writing import GIVES_AWAY, RISK, refusal
from transsmap_coordinator.report.coefficients import term_label
from transsmap_coordinator.report.edition import BLURRED, Edition
from transsmap_coordinator.report.summary import predicted
from transsmap_coordinator.server.bodies import Checks, invalid
from transsmap_coordinator.server.models import report_reply
from transsmap_coordinator.server.pages.fields import typed_number
from transsmap_coordinator.server.pages.visits import AnalystVisit, PageRoute
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.release.signing import key_fingerprint
from transsmap_shared.text import fold

MODELS_A_PAGE = 20
ENTRIES_A_PAGE = 50
MOST_COMPARED = 4

Skip = Annotated[int, Query(ge=0, le=10**9)]

router = APIRouter(prefix="/analyst", route_class=PageRoute)


@router.get("")
async def overview(visit: AnalystVisit, skip: Skip = 0) -> Response:
    service, current, record = visit.service, await visit.service.models.current(), None
    with suppress(HTTPException):  # the page must still list a damaged model
        record = (await service.models.load(current)).record if current else None
    return visit.page(
        "overview.html",
        current=current,
        in_use={fold(each.site): each.id for each in record.releases} if record else {},
        left_out={each.site: record.left_out.get(each.site) for each in record.screened} if record else {},
        fold=fold,
        fingerprint=key_fingerprint,
        models=await service.models.listed(MODELS_A_PAGE + 1, skip),
        skip=skip,
        size=MODELS_A_PAGE,
        fits=[each for each in service.fitter.recent() if not each.has_ended],
        sources=await to_thread.run_sync(service.sources),
        config=service.config,
        methods=get_args(MethodName),
    )


@router.post("/invitations")
async def invite(visit: AnalystVisit) -> Response:
    invitation = await to_thread.run_sync(visit.service.invite, visit.field("site"), visit.field("url"), visit.token)
    name = re.sub(r"\W+", "-", invitation.site).strip("-") or "site"
    saving = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.invitation.json"}
    return Response(invitation.to_json(), headers=saving, media_type="application/json")


@router.post("/removals")
async def remove(visit: AnalystVisit) -> Response:
    await to_thread.run_sync(visit.service.remove, visit.field("site"), visit.token)
    return visit.go_to("analyst")


@router.get("/record")
async def record(visit: AnalystVisit, skip: Skip = 0) -> Response:
    entries = await visit.service.models.record(ENTRIES_A_PAGE + 1, skip)
    return visit.page("record.html", entries=entries, skip=skip, size=ENTRIES_A_PAGE)


@router.post("/fits")
async def start_fit(visit: AnalystVisit) -> Response:
    given = {key: text for key in FitOptions.model_fields if (text := visit.field(key))}
    try:
        options = FitOptions.model_validate({k: int(text) if text.isdecimal() else text for k, text in given.items()})
    except ValueError:
        raise invalid('Give "loo" or a count of at least 2 for the folds, and a whole number for the seed.') from None
    return visit.go_to(f"analyst/fits/{visit.service.fitter.start(options, visit.token).state.id}")


@router.get("/fits/{id}")
async def fit(id: str, visit: AnalystVisit) -> Response:
    state = visit.service.fitter.find(id).state
    return visit.go_to(f"analyst/models/{state.id}") if state.state == "stored" else visit.page("fit.html", fit=state)


@router.post("/fits/{id}/cancel")
async def cancel_fit(id: str, visit: AnalystVisit) -> Response:
    return visit.go_to(f"analyst/fits/{(await visit.service.fitter.cancel(id, visit.token)).id}")


@router.get("/compare")
async def compare(visit: AnalystVisit) -> Response:
    models, ids = visit.service.models, dict.fromkeys(visit.request.query_params.getlist("model"))
    if not 2 <= len(ids) <= MOST_COMPARED:
        raise invalid(f"Tick 2 to {MOST_COMPARED} models to compare.")
    listed = [await models.describe(id, visit.token) for id in ids]
    fitted = [await models.load(each.id) for each in listed]
    return visit.page(
        "compare.html",
        listed=listed,
        fitted=fitted,
        notice=notice_of(max(each.rows for each in fitted)),
        blurred=BLURRED * any(each.evidence.blurred for each in fitted),
        sites=dict.fromkeys(site for each in fitted for site in each.weights if each.rows or site != TARGET),
        names={name: label for each in fitted for name, label in _labels(each).items()},
    )


@router.get("/models/{id}")
async def model(id: str, visit: AnalystVisit) -> Response:
    models = visit.service.models
    listed = await models.describe(id, visit.token)
    fitted = await models.load(listed.id)
    return visit.page(
        "one_model.html",
        listed=listed,
        model=fitted,
        is_risk=fitted.study.outcome.risk,
        predicts=predicted(fitted.study),
        notice=notice_of(fitted.rows),
        blurred=BLURRED * fitted.evidence.blurred,
        current=await models.current(),
        entries=await models.record(ENTRIES_A_PAGE, model=listed.id),
        limit=visit.service.config.limits.body_bytes,
    )


@router.get("/models/{id}/report")
async def report(id: str, visit: AnalystVisit) -> Response:
    return await visit.service.models.report(id, visit.token)


@router.get("/models/{id}/file")
async def file(id: str, visit: AnalystVisit) -> Response:
    return await visit.service.models.file(id, visit.token)


@router.post("/models/{id}/approve")
async def approve(id: str, visit: AnalystVisit) -> Response:
    return visit.go_to(f"analyst/models/{(await visit.service.models.approve(id, visit.token)).id}")


@router.post("/models/{id}/retire")
async def retire(id: str, visit: AnalystVisit) -> Response:
    return visit.go_to(f"analyst/models/{(await visit.service.models.retire(id, visit.token)).id}")


@router.post("/models/{id}/delete")
async def delete(id: str, visit: AnalystVisit) -> Response:
    await visit.service.models.delete(id, visit.token)
    return visit.go_to("analyst")


@router.post("/models/{id}/validate")
async def validate(id: str, visit: AnalystVisit) -> Response:
    if not (upload := await _upload(visit)):
        raise invalid("Choose a file of new rows, with their outcomes.")
    return report_reply(await visit.service.validator.on_file(id, visit.token, *upload, _checks(visit)))


@router.get("/models/{id}/publish")
async def ask_to_publish(id: str, visit: AnalystVisit) -> Response:
    listed = await visit.service.models.describe(id, visit.token)
    edition = Edition(await visit.service.models.load(listed.id), public=True)
    words = {"refusal": refusal(edition.model), "gives_away": GIVES_AWAY, "risk": RISK}
    return visit.page("publish.html", 200, listed=listed, edition=edition, **words)


@router.post("/models/{id}/publish")
async def publish(id: str, visit: AnalystVisit) -> Response:
    at, override = _checks(visit).at, visit.field("override")[:500]
    archive = await visit.service.validator.publish(id, visit.token, await _upload(visit), at, override)
    saving = {"Content-Disposition": 'attachment; filename="publication.zip"'}
    return Response(archive, headers=saving, media_type="application/zip")


def _labels(model: FittedModel) -> dict[str, str]:
    """Each coefficient in the study's labels."""
    study = model.study
    terms = {term.name: term_label(study, term) for term in (*study.coefficients, *study.local_coefficients)}
    labels = {prefix + name: prefix + label for prefix in study.hazards for name, label in terms.items()}
    return {name: labels.get(name, name) for name in model.coefficients}


async def _upload(visit: AnalystVisit) -> tuple[str, bytes] | None:
    table = visit.form.get("table")
    return (table.filename, await table.read()) if isinstance(table, UploadFile) and table.filename else None


def _checks(visit: AnalystVisit) -> Checks:
    given = {key: text for key in Checks.model_fields if (text := visit.field(key))}
    try:
        return Checks.model_validate({key: text if key == "by" else typed_number(text) for key, text in given.items()})
    except ValueError:
        raise invalid("Give a threshold from 0 to 1 and a time in plain digits, or leave them empty.") from None
