"""From a client's rows to its answer. The answer repeats no cell, since replies end up in logs."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from textwrap import shorten
from typing import Any

import numpy as np

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.prediction import Prediction, suffixes
from transsmap_coordinator.server.bodies import Answer, Question, Row, invalid
from transsmap_coordinator.server.inputs import spellings_of
from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, as_table, read_to_predict
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

_OUTSIDE = "the model is only for"


def answer(id: str, model: FittedModel, question: Question, layout: Layout) -> Answer:
    """`layout` says how the rows spell the study."""
    try:
        found = _predict(model, question, layout)
    except ConfigError as error:  # a time or an interval that this model cannot give, or rows of two kinds
        raise invalid(str(error)) from None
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


def _predict(model: FittedModel, question: Question, layout: Layout) -> Prediction:
    predict = partial(
        model.predict_batch,
        kind=question.kind,
        level=question.interval,
        impute=question.impute,
        at=question.at,
        explain=question.explain,
    )
    study, parts, start = model.study, [], 0
    columns = columns_of(question.rows, study.inputs, layout)
    for batch in read_to_predict(as_table(columns, layout), study, yes_no=model.yes_no):
        faults = {
            at: why if why.startswith(_OUTSIDE) else _fault(study, layout, batch.rows, at, columns, start + at)
            for at, why in batch.faults.items()
        }
        parts.append(predict(replace(batch, faults=faults)))
        start += len(batch.rows)
    return Prediction.join(parts or [predict(model.no_rows)])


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
