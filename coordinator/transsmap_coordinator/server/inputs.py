"""What a model asks for, as a client may see it and must spell it. Figures of the target's rows are rounded."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.server.bodies import may_give
from transsmap_coordinator.server.models import Id, load
from transsmap_coordinator.server.service import PREDICTORS, Call, api_router
from transsmap_shared.rounding import round_step, rounded
from transsmap_shared.study import Study
from transsmap_shared.table import Layout
from transsmap_shared.table.cells import BadCell, level_rule
from transsmap_shared.text import fold

Span = tuple[float, float]

_STEPS_IN_A_RANGE = 50

router = api_router(PREDICTORS)


class Input(BaseModel):
    name: Annotated[str, Field(description="The key to send.")]
    column: Annotated[str, Field(description="The study's name for it, which `effects` and `reasons` use.")]
    label: str
    help: str | None
    unit: str | None
    levels: Annotated[tuple[str, ...] | None, Field(description="The values to send. Null for a number.")]
    level_labels: Annotated[dict[str, str], Field(description="What each of those means, or what 0 and 1 mean.")]
    level_help: dict[str, str]
    range: Annotated[Span | None, Field(description="The study's. A value outside it gets no prediction.")]
    fitted_range: Annotated[Span | None, Field(description="Roughly that of the training rows.")]
    required: Annotated[bool, Field(description="If not, a typical value stands in, or time zero for an entry.")]


class Inputs(BaseModel):
    model: str
    study: str
    predicts: str
    label: Annotated[str, Field(description="The outcome's.")]
    help: str | None
    inputs: list[Input]
    notes: Annotated[list[str], Field(description="How the site derives a column, and which rows the model is for.")]
    follow_up: Annotated[float | None, Field(description="For a time to an event, the largest `at`.")]
    example: Annotated[dict[str, Any], Field(description="A body for `predictions`, with a made-up patient.")]


@router.get("/v1/models/{id}/inputs", tags=["predict"], responses=may_give(404))
async def get_inputs(id: Id, call: Call) -> Inputs:
    """The columns that a prediction reads, and a body to try."""
    return inputs_of(*await load(id, call))


def inputs_of(id: str, model: FittedModel) -> Inputs:
    """As the API reads them, which is through the site's own names and codes."""
    study, layout = model.study, model.layout
    inputs = [input_of(model, name, layout) for name in study.inputs]
    patient = {each.name: _typical(model, each) for each in inputs if each.column in study.predictors}
    example: dict[str, Any] = {"rows": [patient]}
    if model.follow_up is not None:
        example["at"] = round_step(model.follow_up / 2)
    return Inputs(
        model=id,
        study=study.name,
        predicts=study.outcome.predicted,
        label=study.label(study.outcome.column),
        help=study.outcome.help,
        inputs=inputs,
        notes=layout.expects(study),
        follow_up=model.follow_up,
        example=example,
    )


def input_of(model: FittedModel, column: str, layout: Layout) -> Input:
    study, variable, declared = model.study, model.study.inputs[column], model.study.declared.get(column)
    spellings = spellings_of(study, column, layout)
    codes = {"0": "0", "1": "1"} if _is_yes_no(model, column) else spellings
    helps = getattr(declared, "level_help", {})
    return Input(
        name=_key(study, column, layout),
        column=column,
        label=study.label(column),
        help=declared and declared.help,
        unit=variable.unit,
        levels=tuple(spellings.values()) if variable.levels else None,
        level_labels={code: study.label(column, level) for level, code in codes.items()},
        level_help={code: helps[level] for level, code in codes.items() if level in helps},
        range=variable.range,
        fitted_range=_fitted_range(model, column),
        required=column in study.predictors and not (study.impute and column in model.record.typical),
    )


def spellings_of(study: Study, column: str, layout: Layout) -> dict[str, str]:
    """For each level, a value that is read as that level: its own name, unless the site's codes give it another use."""
    variable, codes = study.inputs[column], layout.codes(column)
    rule, levels = level_rule(column, variable, codes, ()), variable.levels or ()

    def means(text: str, level: str) -> bool:
        with suppress(BadCell):
            return rule.read(text) == levels.index(level)
        return False

    own = {level: level for level in levels if means(level, level)}
    chosen = own if len(own) == len(levels) else own | {level: code for code, level in reversed(codes)}
    return {level: chosen[level] for level in levels if level in chosen}


def _key(study: Study, column: str, layout: Layout) -> str:
    """The study's name, unless the site derives the column, or uses that name for another."""
    others = (each for name in study.variables if name != column for each in layout.behind(name))
    return layout.prepared(column) if layout.formula(column) or fold(column) in map(fold, others) else column


def _is_yes_no(model: FittedModel, name: str) -> bool:
    """A ward whose patients all score 0 has a column of 0 and 1 too, so the study has the last word."""
    declared = model.study.declared.get(name)
    return name in model.yes_no and not (declared and (declared.sd or declared.range not in (None, (0, 1))))


def _fitted_range(model: FittedModel, name: str) -> Span | None:
    if _is_yes_no(model, name):
        return 0, 1
    if name not in model.record.ranges:
        return None
    variable, (low, high) = model.study.variables[name], model.record.scope.limits(model.study, name)
    return (max(low, variable.range[0]), min(high, variable.range[1])) if variable.range else (low, high)


def _typical(model: FittedModel, input: Input) -> str | float:
    typical = model.record.typical.get(input.column, 1.0)  # an exposure has none
    if levels := model.study.inputs[input.column].levels:
        spellings = spellings_of(model.study, input.column, model.layout)
        return spellings.get(levels[int(typical)]) or next(iter(spellings.values()))
    if _is_yes_no(model, input.column):
        return round(typical)
    low, high = input.fitted_range or (typical, typical)
    if low == high:
        return typical
    step = round_step((high - low) / _STEPS_IN_A_RANGE)
    return rounded(min(max(typical, low + step), high - step), step)
