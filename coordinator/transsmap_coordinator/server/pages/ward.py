"""The clinician's page: a form built from the model's study. A patient's values travel only in a request's body."""

import hashlib
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.report.summary import predicted
from transsmap_coordinator.server.bodies import Question, Row
from transsmap_coordinator.server.pages.fields import TIME, Entry, Field, fields_of
from transsmap_coordinator.server.pages.result import LEVEL, Result, in_labels, result_of
from transsmap_coordinator.server.pages.visits import AnyVisit, PageRoute, Visit
from transsmap_coordinator.server.predictions import answer
from transsmap_coordinator.store import CURRENT

router = APIRouter(route_class=PageRoute)


@router.api_route("/ward", methods=["GET", "POST"])
async def ward(visit: AnyVisit, model: str = CURRENT) -> Response:
    models = visit.service.models
    if model == CURRENT and await models.current() is None:
        return visit.page("no_model.html")
    listed = await models.describe(model, visit.token)
    fitted = await models.load(listed.id)
    fields, replaced = fields_of(fitted), visit.field("_model") not in ("", listed.id)
    if replaced:
        entries = await _carried_over(visit, fields)
    else:
        entries = {field.name: field.read(visit.field(field.name)) if visit.form else Entry() for field in fields}
    doubtful = repr([(name, entry.value) for name, entry in entries.items() if entry.doubt])
    doubts = hashlib.sha256(doubtful.encode()).hexdigest()  # so that a confirmation holds for these values only
    confirmed = visit.field("_confirmed") == doubts
    marked = [each for each in fields if entries[each.name].problem or (entries[each.name].doubt and not confirmed)]
    found = _ask(visit, listed.id, fitted, fields, entries) if visit.form and not (replaced or marked) else None
    return visit.page(
        "ward.html",
        409 if replaced else 422 if marked or isinstance(found, str) else 200,
        model=fitted,
        predicts=predicted(fitted.study),
        fields=fields,
        entries=entries,
        replaced=replaced,
        marked=marked,
        doubts=doubts,
        result=isinstance(found, Result) and found,
        problem=isinstance(found, str) and found,
        listed=listed,
        approval=await models.approval(listed.id) if listed.status in ("approved", "current") else None,
    )


async def _carried_over(visit: Visit, fields: list[Field]) -> dict[str, Entry]:
    """The form was another model's. Only a value whose field means the same in both is kept, and nothing is scored."""
    before = []
    with suppress(HTTPException):
        before = [each.meaning for each in fields_of(await visit.service.models.load(visit.field("_model")))]
    changed = Entry(problem="This field is new, or its unit or choices may have changed. Fill it in again.")
    return {each.name: Entry(visit.field(each.name)) if each.meaning in before else changed for each in fields}


def _ask(visit: Visit, id: str, model: FittedModel, fields: list[Field], entries: dict[str, Entry]) -> Result | str:
    """The result in words, or why there is none."""
    row: Row = {name: entry.value for name, entry in entries.items()}
    at, entry = row.pop(TIME, None), row.get(model.study.outcome.entry or "")
    if isinstance(at, float) and isinstance(entry, float) and at <= entry:
        return "“Risk by” is a time on the same scale as “Risk from”, and must be later."
    level = LEVEL if model.appendix.covariance or model.evidence.intervals else None  # an old model may have none
    question = Question(rows=[row], explain=True, interval=level, at=at)
    found = answer(id, model, question, model.layout.in_study_terms(model.study))
    visit.service.monitor.count_rows(1, failed=len(found.reasons))
    if found.reasons:
        return f"{in_labels(model.study, found.reasons[0]).rstrip('.')}."
    shown = {each.name: each.shown(entries[each.name]) for each in fields if entries[each.name].value is not None}
    return result_of(model, found, shown)
