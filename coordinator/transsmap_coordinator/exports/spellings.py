"""What `predict` makes of the cells that a column may hold, found by asking its own reader."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_shared.table import as_table
from transsmap_shared.table.cells import USUAL_MISSING, Missing
from transsmap_shared.table.read import Reading, batches
from transsmap_shared.text import fold

MISSING, BAD = -1.0, -2.0
"""The states of a cell that has no value. Any other cell's state is 0, or its level's index."""

_COMPARING = {"Column", "Literal", "Lt", "LtEq", "Gt", "GtEq", "Eq", "IsIn", "IsNull", "IsNotNull", "And", "Or", "Not"}


@dataclass(frozen=True)
class Spellings:
    column: str
    """The site's own name for it."""
    values: dict[str, float]
    """The texts that stand for a level's index or for a number, with the site's own codes first."""
    missing: list[str]
    numbers: dict[float, float]
    """The state of each number that is a code, however it is spelt."""
    stored: dict[float, float]
    """The same for a number that is not text, and so cannot keep the zeros of a level such as 01."""
    excluded: list[tuple[float, float]]
    """The open intervals that the site's `where` leaves out."""

    @classmethod
    def of(cls, model: FittedModel, name: str) -> Self:
        layout, levels = model.layout, model.study.inputs[name].levels
        column = layout.prepared(name)
        known = [*(code for code, _ in layout.codes(name)), *(levels or ()), *layout.numbers.get(name, ())]
        known += layout.missing_of(model.study, name)
        texts = [*known, *(form for text in known for form in _forms(text)), "true", "false", *sorted(USUAL_MISSING)]
        texts = [text.strip() for text in texts if "\0" not in text]
        found: dict[bytes, tuple[str, float]] = {}
        for text, value in zip(texts, _read(model, name, texts), strict=True):
            if value is not None:
                found.setdefault(text.encode().lower(), (text, value))  # some languages have only ASCII's cases
        limits = _limits(model, name)
        codes = sorted({*Missing([*known, *["0", "1"] * bool(levels)]).numbers, *limits})

        def states(cells: Sequence[object]) -> dict[float, float]:
            answers = zip(codes, _read(model, name, cells), strict=True)
            each = {code: BAD if v is None else MISSING if math.isnan(v) else v * bool(levels) for code, v in answers}
            return {code: state for code, state in each.items() if state != (BAD if levels else 0)}

        numbers = states([f"{code:.17e}" for code in codes])
        between = [*pairwise([-math.inf, *limits, math.inf])] if limits else []
        inside = _read(model, name, [math.nextafter(*ends[:: -1 if math.isinf(ends[0]) else 1]) for ends in between])
        return cls(
            column,
            {text: value for text, value in found.values() if not math.isnan(value)},
            [text for text, value in found.values() if math.isnan(value)],
            numbers,
            {code: state for code, state in states(codes).items() if code not in numbers},
            [ends for ends, value in zip(between, inside, strict=True) if value is None],
        )

    def level(self, index: int) -> str | None:
        return next((text for text, value in self.values.items() if value == index), None)


def _read(model: FittedModel, name: str, cells: Sequence[Any]) -> list[float | None]:
    """Each cell's value: NaN if it is missing, and None if its row is refused."""
    table = as_table({model.layout.prepared(name): list(cells)}, model.layout)
    reading = Reading(table, model.study, {name: model.study.inputs[name]}, purpose="predict", yes_no=model.yes_no)
    values = ((batch, batch.rows.values[name].tolist()) for _, batch in batches(reading))
    return [None if at in batch.faults else value for batch, each in values for at, value in enumerate(each)]


def _forms(text: str) -> Iterator[str]:
    """Other ways to type a text that a language's own lower case would not match."""
    for cased in (text, text.lower(), text.upper(), text.title(), text.capitalize()):
        for form in ("NFC", "NFD", "NFKC"):
            yield from (each := unicodedata.normalize(form, cased), each.replace(" ", "\xa0"))


def _limits(model: FittedModel, name: str) -> list[float]:
    """The numbers with which the site's `where` compares this column alone."""
    column = model.layout.prepared(name)
    own = [each for each in model.layout.conditions({name: column}) if [*map(fold, each.columns)] == [fold(column)]]
    nodes = [node for each in own for node in each.walk()]
    if model.study.inputs[name].levels or any(node.does not in _COMPARING for node in nodes):
        return []
    return sorted({float(node.value) for node in nodes if isinstance(node.value, int | float)})
