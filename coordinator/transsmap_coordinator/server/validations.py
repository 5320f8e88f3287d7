"""Validating a stored model. The new rows are read in a worker, and nothing of them is kept."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import Response
from pydantic import BaseModel, Field, FiniteFloat

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.server.bodies import Rows, invalid, json_reply, may_give, takes
from transsmap_coordinator.server.models import Id, load
from transsmap_coordinator.server.predictions import columns_of
from transsmap_coordinator.server.service import ANALYSTS, Call, api_router
from transsmap_coordinator.validation import scoring
from transsmap_coordinator.validation.results import Validation
from transsmap_shared.errors import TableError, TranssmapError
from transsmap_shared.wording import counted

_BAD_ROWS = (
    "The rows cannot be read as the study describes them, or too few are complete. Each needs the outcome and "
    "the model's inputs. `transsmap validate` on the same rows, or the model's page, says where."
)

router = api_router(ANALYSTS)


class Checks(BaseModel):
    """What a validation looks at, beyond its usual figures."""

    by: Annotated[str | None, Field(max_length=200, description="A column whose groups are scored apart.")] = None
    threshold: Annotated[float | None, Field(gt=0, lt=1, description="The risk that counts as positive.")] = None
    at: Annotated[FiniteFloat | None, Field(description="For a time to an event: the horizon.")] = None
    level: Annotated[float, Field(gt=0, lt=1, description="Of every interval.")] = 0.9


class Trial(Checks, Rows):
    """New rows with their outcomes, to validate a model on."""


@router.post(
    "/v1/models/{id}/validate",
    tags=["models"],
    responses=may_give(404, 413, 422, 504),
    openapi_extra=takes(Trial, {"rows": []}),
)
async def validate(id: Id, call: Call) -> Response:
    """What `transsmap validate --json` prints, for new rows with their outcomes. The rows are not kept."""
    trial = await to_thread.run_sync(Trial.read, await call.body(), call.config.limits.rows)
    id, model = await load(id, call)
    return json_reply((await on_record(partial(_on_rows, model, trial), id, call)).model_dump_json())


async def on_record(job: Callable[[], Validation], id: str, call: Call) -> Validation:
    """Run a validation of the model `id`, and note in a few words how it went."""
    found = await call.service.validator.run(job)
    await call.note("validated", id, f"{found.word}, on {counted(found.rows, 'row')}")
    return found


def _on_rows(model: FittedModel, trial: Trial) -> Validation:
    names = [*model.study.variables, *filter(None, [model.study.id, trial.by])]
    checks = trial.model_dump(include={*Checks.model_fields})
    try:
        return scoring.validate(model, columns_of(trial.rows, names, model.layout), **checks)
    except TranssmapError as error:
        raise invalid(_BAD_ROWS if isinstance(error, TableError) else str(error)) from None  # that one quotes cells
