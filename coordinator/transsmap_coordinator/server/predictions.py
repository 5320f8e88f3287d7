"""From a client's rows to its answer. The answer repeats no cell, since replies end up in logs."""

import math
from dataclasses import replace
from textwrap import shorten

from transsmap_coordinator.model import Model
from transsmap_coordinator.predictor import Prediction
from transsmap_coordinator.server.bodies import Answer, Question, Row
from transsmap_shared.arrays import Floats
from transsmap_shared.study import Variable
from transsmap_shared.table import Batch, as_table, read_to_predict
from transsmap_shared.text import fold

Columns = dict[str, list[object]]


def answer(model: Model, question: Question) -> Answer:
    columns = _columns(model, question.rows)
    table = {model.layout.columns.get(name, name): cells for name, cells in columns.items()}
    parts = [
        model.predict_batch(
            _without_cells(batch, model), kind=question.kind, level=question.interval, impute=question.impute
        )
        for batch in read_to_predict(as_table(table, model.layout), model.study)
    ]
    found = parts[0] if len(parts) == 1 else Prediction.join(parts, bounds=question.interval is not None)
    bounds = {}
    if found.lower is not None and found.upper is not None:
        bounds = {"lower": _numbers(found.lower), "upper": _numbers(found.upper)}
    return Answer(
        predictions=_numbers(found.values),
        reasons=found.reasons,
        imputed=found.imputed.nonzero()[0].tolist(),
        outside=found.outside.nonzero()[0].tolist(),
        **bounds,
    )


def _columns(model: Model, rows: list[Row]) -> Columns:
    """Each predictor's cells. Every row may spell a name its own way, or lack it."""
    own = {name: model.layout.columns.get(name, name) for name in model.study.predictors}
    needed = set(own.values())
    for row in rows:
        if not needed <= row.keys():
            names = {fold(name): local for name, local in own.items()} | {fold(n): n for n in needed}
            row |= {names[fold(key)]: row[key] for key in row if fold(key) in names} | row
    return {name: [row.get(local) for row in rows] for name, local in own.items()}


def _without_cells(batch: Batch, model: Model) -> Batch:
    """The reader's reasons quote the bad cell, so say instead what it should have been."""
    if not batch.faults:
        return batch
    wanted = {name: f"{name!r} must be {_expected(each)}" for name, each in model.study.predictors.items()}
    values = batch.rows.values
    faults = {at: "; ".join(wanted[n] for n in wanted if math.isnan(values[n][at])) for at in batch.faults}
    return replace(batch, faults=faults)


def _expected(variable: Variable) -> str:
    if variable.levels:
        return f"one of the study's levels ({shorten(', '.join(variable.levels), 200, placeholder=' …')})"
    span = " from {:g} to {:g}".format(*variable.range) if variable.range else ""
    return f"a {'positive ' if variable.log else ''}number{span}"


def _numbers(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
