"""From a client's rows to its answer. The answer repeats no cell, since replies end up in logs."""

import math
from collections.abc import Collection
from dataclasses import replace
from textwrap import shorten
from typing import Annotated, Any

import numpy as np
from anyio import to_thread
from fastapi import Response
from pydantic import BaseModel, Field, FiniteFloat

from transsmap_coordinator.model.fitted import FittedModel, Kind
from transsmap_coordinator.model.prediction import Prediction, suffixes
from transsmap_coordinator.server import bodies
from transsmap_coordinator.server.bodies import SMALL_BODY_BYTES, Row, invalid, json_reply, may_give, takes
from transsmap_coordinator.server.inputs import spellings_of
from transsmap_coordinator.server.models import Id, load
from transsmap_coordinator.server.service import PREDICTORS, Call, api_router
from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, as_table, read_to_predict
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

PREDICTIONS = "/v1/models/{id}/predictions"

Times = FiniteFloat | Annotated[list[FiniteFloat], Field(min_length=1, max_length=50, fail_fast=True)]
Numbers = list[float | None] | list[list[float | None]]

_OUTSIDE = "the model is only for"

router = api_router(PREDICTORS)


class Question(bodies.Rows):
    """Rows to predict. The model's `inputs` give an example."""

    kind: Annotated[Kind, Field(description="For a log outcome.")] = "median"
    interval: Annotated[float | None, Field(gt=0, lt=1, description="A level, such as 0.9.")] = None
    impute: Annotated[bool, Field(description="Fill a missing predictor from the training rows.")] = False
    at: Annotated[Times | None, Field(description="For a time to an event: the time of the risk, or several.")] = None
    explain: Annotated[bool, Field(description="Give each column's part in each prediction.")] = False


class Answer(BaseModel):
    predictions: Annotated[Numbers, Field(description="One a row, or a list for a list of times; null for none.")]
    lower: Numbers | None = None
    upper: Numbers | None = None
    baseline: Numbers | None = None
    effects: Annotated[
        dict[str, Numbers] | None, Field(description="By column. With `baseline` they sum to the link-scale value.")
    ] = None
    warnings: Annotated[dict[int, str], Field(description="Why a prediction should not be trusted, by position.")]
    reasons: Annotated[dict[int, str], Field(description="Why a row has null, by its position from 0.")]
    imputed: Annotated[list[int], Field(description="The positions of rows with a filled predictor.")]
    outside: Annotated[list[int], Field(description="The positions of rows beyond the training range.")]
    model: Annotated[str, Field(description="The id of the model that answered.")]


@router.post(
    PREDICTIONS,
    tags=["predict"],
    response_model=Answer,
    responses=may_give(404, 413, 422),
    openapi_extra=takes(Question, {"rows": []}),
)
async def predict(id: Id, call: Call) -> Response:
    """A row that cannot be predicted gets null and a reason, and the others are still predicted."""
    body = await call.body()
    id, model = await load(id, call)

    def reply() -> Response:
        found = answer(id, model, Question.read(body, call.config.limits.rows))
        call.service.monitor.count_rows(len(found.predictions), failed=len(found.reasons))
        return json_reply(found.model_dump_json(exclude_unset=True))

    return reply() if len(body) <= SMALL_BODY_BYTES else await to_thread.run_sync(reply, limiter=call.service.parsing)


def answer(id: str, model: FittedModel, question: Question) -> Answer:
    found = prediction_for(model, question, model.layout)
    arrays = {"predictions": found.values, "lower": found.lower, "upper": found.upper}
    numbers = {key: _numbers(values) for key, values in arrays.items() if values is not None}
    if question.explain:
        numbers["baseline"] = _part(found, "baseline")
        parts = {name: _part(found, f"effect_{name}") for name in model.study.predictors}
        numbers["effects"] = {name: part for name, part in parts.items() if part is not None}
    return Answer(
        model=id,
        **numbers,
        warnings=found.warnings,
        reasons=dict(sorted(found.reasons.items())),
        imputed=found.imputed.nonzero()[0].tolist(),
        outside=found.outside.nonzero()[0].tolist(),
    )


def _part(found: Prediction, key: str) -> Any:
    """A number for each row or, if it depends on the time and a list of times was asked for, a list."""
    timed = [found.effects.get(key + suffix) for suffix in suffixes(found.times)]
    if found.values.ndim > 1 and (key == "baseline" or key not in found.effects) and timed[0] is not None:
        return _numbers(np.array(timed).T)
    return _numbers(found.effects[key]) if key in found.effects else None


def prediction_for(model: FittedModel, question: Question, layout: Layout) -> Prediction:
    """`layout` says how the rows spell the study."""
    options = question.model_dump(include={"kind", "impute", "at", "explain"})
    options["level"] = question.interval
    study, parts, start = model.study, [], 0
    try:
        columns = columns_of(question.rows, study.inputs, layout)
        for batch in read_to_predict(as_table(columns, layout), study, yes_no=model.yes_no):
            faults = {
                at: why if why.startswith(_OUTSIDE) else _fault(study, layout, batch.rows, at, columns, start + at)
                for at, why in batch.faults.items()
            }
            parts.append(model.predict_batch(replace(batch, faults=faults), **options))
            start += len(batch.rows)
        return Prediction.join(parts or [model.predict_batch(model.no_rows, **options)])
    except ConfigError as error:  # a time or an interval that this model cannot give, or rows of two kinds
        raise invalid(str(error)) from None


def columns_of(rows: list[Row], wanted: Collection[str], layout: Layout) -> dict[str, list[object]]:
    """Each wanted column's cells, under the site's name for it. A row may use the study's, or lack it.

    A column that only an expression reads is there if some row has it. Without it, the derived column itself is read.
    """
    own = {name: layout.prepared(name) for name in wanted}
    raw = [column for name in wanted for column in layout.behind(name)]
    raw += [column for condition in layout.conditions() for column in condition.columns]
    needed = dict.fromkeys([*own.values(), *raw])
    if not all(needed.keys() <= row.keys() for row in rows):
        names = {fold(name): local for name, local in own.items()} | {fold(local): local for local in needed}
        rows = [{names.get(fold(key), key): cell for key, cell in row.items()} | row for row in rows]
    given = [local for local in needed if local in own.values() or any(local in row for row in rows)]
    for name in filter(layout.formula, wanted):
        behind = set(layout.behind(name))
        if behind <= {*given} and any(row.get(own[name]) is not None and not behind <= row.keys() for row in rows):
            raise ConfigError(f"Some rows give {own[name]!r}, and others what it is derived from. Send one kind.")
    return {local: [row.get(local) for row in rows] for local in given}


def _fault(study: Study, layout: Layout, rows: Rows, at: int, columns: dict[str, list[object]], position: int) -> str:
    """The reader's reason quotes the bad cell, so say instead what it should have been."""
    faults = [
        f"{name!r} must be {_expected(study, name, layout)}"
        for name in rows.values
        if math.isnan(rows.values[name][at])
        and any(
            columns[each][position] is not None
            for each in (layout.prepared(name), *layout.behind(name))
            if each in columns
        )
    ]
    return "; ".join(faults) or "a value that the site's 'derive' or 'where' needs is not a number or a date"


def _expected(study: Study, name: str, layout: Layout) -> str:
    variable = study.inputs[name]
    if variable.levels:
        levels = ", ".join(spellings_of(study, name, layout).values())
        return f"one of the study's levels ({shorten(levels, 200, placeholder=' …')})"
    span = " from {:g} to {:g}".format(*variable.range) if variable.range else ""
    return f"a {'positive ' if variable.log else ''}number{span or ' from zero up' * (variable.role == 'time')}"


def _numbers(values: Floats) -> Any:
    """As lists, with None in place of what JSON cannot hold."""
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
