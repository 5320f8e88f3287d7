"""Made-up patients with the model's own answers, by which a user can test an export where it runs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from transsmap_coordinator.exports.spellings import Spellings
from transsmap_coordinator.model.fitted import At, FittedModel, Kind
from transsmap_shared.rounding import roughly

_WHOLE = 4


@dataclass(frozen=True)
class Example:
    cells: list[str | float | None]
    answers: list[float | None]


def examples(
    model: FittedModel, spellings: Mapping[str, Spellings], *, at: At, kind: Kind, impute: bool
) -> list[Example]:
    """A few patients spread over the training range, then one who lacks a value and one who lacks all."""
    columns = {}
    for place, (name, each) in enumerate(spellings.items()):
        cells = [_cell(model, name, each, (row + place) % _WHOLE) for row in range(_WHOLE + 1)]
        if name == model.study.outcome.entry:
            cells = [None, *(roughly(share * np.max(at or 0), np.max(at or 0) / 50) for share in (0, 0.5, 0.9, 0.2))]
        columns[each.column] = [*cells[:-1], None if place == len(model.study.predictors) - 1 else cells[-1], None]
    found = model.predict_details(columns, kind=kind, impute=impute, at=at).values.reshape(_WHOLE + 2, -1)
    return [
        Example(list(cells), [None if np.isnan(answer) else answer for answer in answers])
        for cells, answers in zip(zip(*columns.values(), strict=True), found.tolist(), strict=True)
    ]


def _cell(model: FittedModel, name: str, spellings: Spellings, turn: int) -> str | float | None:
    variable = model.study.inputs[name]
    if variable.levels:
        unseen = model.record.scope.unseen.get(name, ())
        seen = [index for index in range(len(variable.levels)) if index not in unseen]
        return spellings.level(seen[turn % len(seen)])
    if name not in model.record.ranges:  # an exposure
        return turn + 1.0
    if name in model.yes_no:
        return model.record.ranges[name][turn % 2]
    typical = model.record.typical[name]
    away = (model.record.ranges[name][turn % 2] - typical) * (0.2 if turn < 2 else 0.6)
    return roughly(typical + away, abs(away) / 5)
