"""What `predict` makes of the texts that a column may hold, found by asking its own reader."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_shared.table import as_table
from transsmap_shared.table.cells import USUAL_MISSING
from transsmap_shared.table.read import Reading, batches


@dataclass(frozen=True)
class Spellings:
    column: str
    """The site's own name for it."""
    values: dict[str, float]
    """The texts that stand for a level's index or for a number, with the site's own codes first."""
    missing: list[str]

    @classmethod
    def of(cls, model: FittedModel, name: str) -> Self:
        study, layout, variable = model.study, model.layout, model.study.variables[name]
        known = [*(code for code, _ in layout.codes(name)), *(variable.levels or ()), *layout.numbers.get(name, ())]
        codes = [*study.missing, *layout.missing, *variable.missing]
        tried = [*known, *codes, *_as_stored([*known, *codes] if variable.levels else []), "true", "false"]
        column, found = layout.columns.get(name, name), dict[str, tuple[str, float]]()
        texts = [text for text in (*tried, *sorted(USUAL_MISSING)) if "\0" not in text]
        reading = Reading(as_table({column: texts}, layout), study, {name: variable}, yes_no=model.yes_no)
        for _, batch in batches(reading):
            for at, value in enumerate(batch.rows.values[name].tolist()):
                text = texts[batch.rows.lines[at] - 2].strip()
                if at not in batch.faults:
                    found.setdefault(text.lower(), (text, value))
        values = {text: value for text, value in found.values() if not math.isnan(value)}
        return cls(column, values, [text for text, value in found.values() if math.isnan(value)])

    @property
    def missing_numbers(self) -> list[float]:
        return sorted(set(_numbers(self.missing)))

    def level(self, index: int) -> str | None:
        return next((text for text, value in self.values.items() if value == index), None)


def _numbers(texts: list[str]) -> Iterator[float]:
    for text in texts:
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                yield number


def _as_stored(codes: list[str]) -> list[str]:
    """How a program may print a code that it holds as a number."""
    return [form.format(number) for number in _numbers(codes) for form in ("{:.15g}", "{!r}", "{:.2f}")]
