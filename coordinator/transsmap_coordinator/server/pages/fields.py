"""The fields of the ward's form, and how what a clinician types into one is read."""

from dataclasses import dataclass, replace
from functools import partial
from math import exp, inf, isfinite
from typing import Self

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.server.inputs import Span, input_of
from transsmap_shared.table.cells import Missing
from transsmap_shared.table.layout import PLAIN
from transsmap_shared.table.numbers import readings

TIME = "_at"
KNOWN_DEVIATIONS = 3
NETWORK_DEVIATIONS = 5
MOST_DEVIATIONS = 10  # so that one typo among the training rows does not make another unit look known

_YES_NO = {"0": "no (0)", "1": "yes (1)"}


@dataclass(frozen=True)
class Field:
    """With a `problem` in what was typed there is no prediction, and with a `doubt` no headline figure."""

    name: str
    label: str
    unit: str | None = None
    help: str | None = None
    choices: dict[str, str] | None = None
    """What is sent, and how it is shown."""
    range: Span | None = None
    positive: bool = False
    fitted: Span | None = None
    known: Span | None = None
    """The values that the model has met, at the target or, to judge by the study's figures, at a source."""
    missing: frozenset[float] = frozenset()
    required: bool = True
    text: str = ""
    value: float | str | None = None
    problem: str | None = None
    doubt: str | None = None

    @classmethod
    def of(cls, model: FittedModel, name: str) -> Self:
        study, input = model.study, input_of(model, name, PLAIN)
        variable, labels = study.inputs[name], input.level_labels
        meanings = [f"{labels[level]}: {text}" for level, text in input.level_help.items()]
        return cls(
            name,
            input.label,
            input.unit,
            " ".join(filter(None, [input.help, *meanings])),
            _YES_NO if labels == {"0": "0", "1": "1"} and not variable.levels else labels,
            input.range,
            variable.log,
            None if model.network else input.fitted_range,
            _known(model, name, input.fitted_range),
            Missing((*study.missing, *variable.missing)).numbers,
            input.required,
        )

    @property
    def hint(self) -> str:
        spans = {"Allowed": self.range, "Fitted on": self.fitted != self.range and self.fitted}
        return "" if self.choices else " ".join(f"{what} {_spelt(span)}." for what, span in spans.items() if span)

    @property
    def meaning(self) -> tuple[object, ...]:
        """Two fields that agree on this read a value in the same way."""
        return self.name, self.unit, self.choices

    @property
    def may_be_negative(self) -> bool:
        """A phone's keypad for numbers may have no minus sign."""
        return not self.positive and (self.range or self.known or (0,))[0] < 0

    @property
    def shown(self) -> str:
        """The value as it was read."""
        if isinstance(self.value, float):
            return f"{self.value:.10g} {self.unit or ''}".strip()
        return (self.choices or {}).get(str(self.value), "not known")

    def read(self, text: str) -> Self:
        """The field with this typed into it."""
        typed = partial(replace, self, text=text)
        if not text:
            return typed(problem="The model needs this value." if self.required else None)
        if self.choices:
            level = next((level for level in self.choices if level.strip() == text), None)
            return typed(value=level, problem=None if level else "Choose one from the list.")
        try:
            value = typed_number(text, self.known or self.range)
        except ValueError as why:
            return typed(problem=str(why))
        unit = f"Is it in {self.unit}?" if self.unit else "Is it in the study's unit?"
        if value in self.missing:
            return typed(problem=f"In this study {value:.10g} is a code for a missing value, not a measurement.")
        if self.range and not self.range[0] <= value <= self.range[1]:
            return typed(problem=f"It must be from {_spelt(self.range)}. {unit}")
        if self.positive and value <= 0:
            return typed(problem="It must be above zero.")
        if self.known and _is_far(value, self.known):
            return typed(value=value, doubt=f"This is far outside what the model knows. {unit}")
        return typed(value=value)


def fields_of(model: FittedModel) -> list[Field]:
    """One for each column that the model reads and, for a time to an event, one for the time of the risk."""
    outcome, fields = model.study.outcome, {name: Field.of(model, name) for name in model.study.inputs}
    if model.follow_up is not None:
        time = Field(TIME, "Risk by", outcome.unit or outcome.time, range=(0, model.follow_up))
        if outcome.entry in fields:  # left empty, it would give an old patient the risk of a whole life
            now = "How far the patient has come without an event. The risk runs from then."
            fields[outcome.entry] = replace(time, name=outcome.entry, label="Risk from", help=now)
        fields[TIME] = time
    return list(fields.values())


def typed_number(text: str, known: Span | None = None) -> float:
    """A number with a decimal point or comma, or a ValueError that says what to type.

    A comma before three digits can always be read in two ways. So can a point, where the thousands are `known`.
    """
    found = readings(text)
    if not found or not all(map(isfinite, found.values())):
        raise ValueError("That is not a number. Type the number alone, such as 1.2 or 1,2.")
    small, large = min(found.values(), key=abs), max(found.values(), key=abs)
    if small != large and ("." not in text or (known and not _is_far(large, known))):
        clear = text.rstrip("0").rstrip(".,") if text.endswith("0") else f"{text}0"
        raise ValueError(f"That can be read in two ways. Type {clear} or {large:.0f}.")
    return small


def _known(model: FittedModel, name: str, fitted: Span | None) -> Span | None:
    declared = model.study.declared.get(name)
    if declared is None or declared.mean is None or fitted is None:
        return fitted
    mean, deviation = declared.moments

    def at(deviations: float) -> float:
        value = mean + deviations * deviation
        return exp(min(value, 700)) if declared.transform else value

    lowest, highest = max(fitted[0], at(-MOST_DEVIATIONS)), min(fitted[1], at(MOST_DEVIATIONS))
    if model.network:  # its limits come from the figures, negative ages and all, unless its rows lie further out
        lowest = lowest if lowest < at(-NETWORK_DEVIATIONS) else inf
        highest = highest if highest > at(NETWORK_DEVIATIONS) else -inf
    never_negative = fitted[0] >= 0 or (model.network and mean >= deviation)
    return min(max(at(-KNOWN_DEVIATIONS), 0 if never_negative else -inf), lowest), max(at(KNOWN_DEVIATIONS), highest)


def _is_far(value: float, known: Span) -> bool:
    """Beyond the known values by half their width, or below zero or half the least where none comes near that."""
    low, high = known
    width = high - low
    floor = -inf if low < 0 else low / 2 if low > width / 10 else 0
    return not max(low - width / 2, floor) <= value <= high + width / 2


def _spelt(span: Span) -> str:
    return "{:.10g} to {:.10g}".format(*span)
