"""The analyst's pages: sources, fits, models and the record."""

import re
from contextlib import suppress
from typing import get_args

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Response

from transsmap_coordinator import hub
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.config import FitOptions
from transsmap_coordinator.model.audience import notice_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.coefficients import term_label
from transsmap_coordinator.report.edition import BLURRED
from transsmap_coordinator.report.summary import predicted
from transsmap_coordinator.server import fits, members, models
from transsmap_coordinator.server.bodies import download, invalid
from transsmap_coordinator.server.pages.visits import PageRoute, Visit, letting_in
from transsmap_coordinator.server.service import ANALYSTS
from transsmap_coordinator.sources.trust import TARGET, same_site
from transsmap_shared.errors import ConfigError, StudyError
from transsmap_shared.release.signing import key_fingerprint
from transsmap_shared.service.hub import Invitation
from transsmap_shared.text import fold

MODELS_A_PAGE = 20
ENTRIES_A_PAGE = 50
MOST_COMPARED = 4

router = APIRouter(prefix="/analyst", route_class=PageRoute, dependencies=[letting_in(ANALYSTS)])
router.add_api_route("/models/{id}/report", models.get_report)
router.add_api_route("/models/{id}/file", models.get_file)


@router.get("")
async def overview(visit: Visit, skip: models.Offset = 0) -> Response:
    current, record = await models.current_id(visit), None
    with suppress(HTTPException):  # the page must still list a damaged model
        record = (await models.in_memory(current, visit)).record if current else None
    return visit.page(
        "overview.html",
        current=current,
        in_use={fold(each.site): each.id for each in record.releases} if record else {},
        left_out={each.site: record.left_out.get(each.site) for each in record.screened} if record else {},
        fold=fold,
        fingerprint=key_fingerprint,
        models=(await models.list_models(visit, MODELS_A_PAGE + 1, skip)).models,
        skip=skip,
        size=MODELS_A_PAGE,
        fits=[each for each in (await fits.list_fits(visit)).fits if not each.has_ended],
        sources=(await to_thread.run_sync(members.list_sources, visit)).sources,
        config=visit.config,
        methods=get_args(MethodName),
    )


@router.post("/invitations")
def invite(visit: Visit) -> Response:
    config, made = visit.config.model_copy(update={"url": visit.field("url") or visit.config.url}), list[Invitation]()
    try:
        hub.invite(config, visit.field("site"), made.append, by=visit.token)
    except (ConfigError, StudyError) as error:
        raise invalid(str(error)) from None
    name = re.sub(r"\W+", "-", made[0].site).strip("-") or "site"
    return download(made[0].to_json(), f"{name}.invitation.json")


@router.post("/removals")
def remove(visit: Visit) -> Response:
    """Revoke the site's tokens. The next fit leaves out what it has pushed."""
    for token in visit.store.tokens.all():
        if token.role == "source" and same_site(token.holder, visit.field("site")):
            visit.store.tokens_by(visit.token).revoke(token.id)
    return visit.go_to("analyst")


@router.get("/record")
def record(visit: Visit, skip: models.Offset = 0) -> Response:
    entries = visit.store.record(ENTRIES_A_PAGE + 1, skip)
    return visit.page("record.html", entries=entries, skip=skip, size=ENTRIES_A_PAGE)


@router.post("/fits")
async def start_fit(visit: Visit) -> Response:
    given = {key: text for key in FitOptions.model_fields if (text := visit.field(key))}
    try:
        options = FitOptions.model_validate({k: int(text) if text.isdecimal() else text for k, text in given.items()})
    except ValueError:
        raise invalid('Give "loo" or a count of at least 2 for the folds, and a whole number for the seed.') from None
    return visit.go_to(f"analyst/fits/{fits.start(options, visit).state.id}")


@router.get("/fits/{id}")
async def fit(id: str, visit: Visit) -> Response:
    state = await fits.get_fit(id, visit)
    return visit.go_to(f"analyst/models/{state.id}") if state.state == "stored" else visit.page("fit.html", fit=state)


@router.post("/fits/{id}/cancel")
async def cancel_fit(id: str, visit: Visit) -> Response:
    return visit.go_to(f"analyst/fits/{(await fits.cancel_fit(id, visit)).id}")


@router.get("/compare")
async def compare(visit: Visit) -> Response:
    ids = dict.fromkeys(visit.query_params.getlist("model"))
    if not 2 <= len(ids) <= MOST_COMPARED:
        raise invalid(f"Tick 2 to {MOST_COMPARED} models to compare.")
    listed, fitted = zip(*[await models.describe(id, visit) for id in ids], strict=True)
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
async def model(id: str, visit: Visit) -> Response:
    listed, fitted = await models.describe(id, visit)
    return visit.page(
        "one_model.html",
        listed=listed,
        model=fitted,
        predicts=predicted(fitted.study),
        notice=notice_of(fitted.rows),
        blurred=BLURRED * fitted.evidence.blurred,
        current=await models.current_id(visit),
        entries=(await models.get_record(visit, listed.id, ENTRIES_A_PAGE)).entries,
        limit=visit.config.limits.body_bytes,
    )


@router.post("/models/{id}/approve")
async def approve(id: str, visit: Visit) -> Response:
    return visit.go_to(f"analyst/models/{(await models.approve(id, visit)).id}")


@router.post("/models/{id}/retire")
async def retire(id: str, visit: Visit) -> Response:
    return visit.go_to(f"analyst/models/{(await models.retire(id, visit)).id}")


@router.post("/models/{id}/delete")
async def delete(id: str, visit: Visit) -> Response:
    await models.delete(id, visit)
    return visit.go_to("analyst")


def _labels(model: FittedModel) -> dict[str, str]:
    """Each coefficient in the study's labels."""
    study = model.study
    terms = {term.name: term_label(study, term) for term in (*study.coefficients, *study.local_coefficients)}
    labels = {prefix + name: prefix + label for prefix in study.hazards for name, label in terms.items()}
    return {name: labels.get(name, name) for name in model.coefficients}
