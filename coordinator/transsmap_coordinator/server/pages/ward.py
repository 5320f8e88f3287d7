"""The clinician's page: a form built from the model's study. A patient's values travel only in a request's body."""

import hashlib
from contextlib import suppress
from dataclasses import replace

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Response

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.summary import predicted
from transsmap_coordinator.server.models import current_id, describe, in_memory
from transsmap_coordinator.server.pages.fields import TIME, Field, fields_of
from transsmap_coordinator.server.pages.result import LEVEL, Result, in_labels
from transsmap_coordinator.server.pages.visits import PageRoute, Visit, letting_in
from transsmap_coordinator.server.predictions import Question, prediction_for
from transsmap_coordinator.server.service import PREDICTORS
from transsmap_coordinator.store import CURRENT

router = APIRouter(route_class=PageRoute, dependencies=[letting_in(PREDICTORS)])


@router.api_route("/ward", methods=["GET", "POST"])
async def ward(visit: Visit, model: str = CURRENT) -> Response:
    if model == CURRENT and await current_id(visit) is None:
        return visit.page("no_model.html")
    listed, fitted = await describe(model, visit)
    fields, replaced = fields_of(fitted), visit.field("_model") not in ("", listed.id)
    if replaced:
        fields = await _carried_over(visit, fields)
    elif visit.sent:
        fields = [each.read(visit.field(each.name)) for each in fields]
    doubtful = repr([(each.name, each.value) for each in fields if each.doubt])
    doubts = hashlib.sha256(doubtful.encode()).hexdigest()  # so that a confirmation holds for these values only
    marked = [each for each in fields if each.problem or (each.doubt and visit.field("_confirmed") != doubts)]
    found = _ask(visit, fitted, fields) if visit.sent and not (replaced or marked) else None
    approvals = await to_thread.run_sync(visit.store.record, 1, 0, listed.id, "approved")
    return visit.page(
        "ward.html",
        409 if replaced else 422 if marked or isinstance(found, str) else 200,
        model=fitted,
        predicts=predicted(fitted.study),
        fields=fields,
        replaced=replaced,
        marked=marked,
        doubts=doubts,
        result=isinstance(found, Result) and found,
        problem=isinstance(found, str) and found,
        listed=listed,
        approval=approvals[0] if approvals and listed.status in ("approved", "current") else None,
    )


async def _carried_over(visit: Visit, fields: list[Field]) -> list[Field]:
    """The form was another model's. Only a value whose field means the same in both is kept, and nothing is scored."""
    before = []
    with suppress(HTTPException):
        before = [each.meaning for each in fields_of(await in_memory(visit.field("_model"), visit))]
    changed = "This field is new, or its unit or choices may have changed. Fill it in again."
    return [
        replace(each, text=visit.field(each.name)) if each.meaning in before else replace(each, problem=changed)
        for each in fields
    ]


def _ask(visit: Visit, model: FittedModel, fields: list[Field]) -> Result | str:
    """The result in words, or why there is none."""
    row = {each.name: each.value for each in fields}
    at, entry = row.pop(TIME, None), row.get(model.study.outcome.entry or "")
    if isinstance(at, float) and isinstance(entry, float) and at <= entry:
        return "“Risk by” is a time on the same scale as “Risk from”, and must be later."
    level = LEVEL if model.appendix.covariance or model.evidence.intervals else None  # an old model may have none
    question = Question(rows=[row], explain=True, interval=level, at=at)
    found = prediction_for(model, question, model.layout.in_study_terms(model.study))
    visit.service.monitor.count_rows(1, failed=len(found.reasons))
    if found.reasons:
        return f"{in_labels(model.study, found.reasons[0]).rstrip('.')}."
    return Result(model.study, found, {each.name: each.shown for each in fields if each.value is not None})
