"""One patient's prediction in words."""

import re
from collections.abc import Mapping
from math import exp, isfinite
from typing import NamedTuple

from transsmap_coordinator.model.prediction import Prediction
from transsmap_coordinator.report.summary import event_of, predicted
from transsmap_coordinator.server.pages.fields import TIME
from transsmap_shared.study import Study
from transsmap_shared.wording import number, plain

LEVEL = 0.9
MOST_DRIVERS = 5
_NEGLIGIBLE = 0.02  # of the largest effect


class Driver(NamedTuple):
    label: str
    value: str
    direction: str
    size: str
    share: float
    """Its effect over the largest one's size."""


class Result:
    def __init__(self, study: Study, found: Prediction, entered: Mapping[str, str]) -> None:
        """`found` has one row. `entered` has the fields that were filled in, as they are to be shown."""
        outcome, risk, value = study.outcome, study.outcome.risk, float(found.values[0])
        times = {" by": entered.get(TIME), ", counting from": entered.get(outcome.entry or "")}
        span = "".join(f"{word} {time}" for word, time in times.items() if time)
        self.what = f"Risk {event_of(study)}{span}" if risk else f"Predicted: {predicted(study)}"

        written = _percent if risk else number
        self.figure, self.unit = written(value), None if risk else outcome.unit
        self.sentences = [_in_a_hundred(value)] if risk else []
        if found.lower is not None and found.upper is not None:
            between = f"{written(found.lower[0])} to {written(found.upper[0])}"
            self.sentences.append(
                f"The risk itself is uncertain: its {LEVEL:.0%} interval is {between}."
                if risk
                else f"About 9 in 10 such patients have a value from {between}: the {LEVEL:.0%} interval."
            )
        if causes := [plain(study.label(outcome.column, cause)) for cause in outcome.codes[2:]]:
            self.sentences.append(f"This allows for the patients in whom {' or '.join(causes)} comes first.")

        self.warnings = [_sentence(in_labels(study, each)) for each in found.warnings.values()]
        if found.imputed[0]:
            unknown = [plain(study.label(name)) for name in study.predictors if name not in entered]
            self.warnings.append(f"It was predicted without {', '.join(unknown)}.")

        measure = "ratio of −log(1 − risk)" if causes else (outcome.ratio or "difference").lower()
        self.drivers = _drivers(study, found, entered)
        self.scale = f"Each figure is the {measure} against a typical patient."


def in_labels(study: Study, message: str) -> str:
    """A message that quotes the names of columns, with their labels in their place."""
    labels = {repr(name): plain(each.label) for name, each in study.declared.items() if each.label}
    return re.sub("|".join(map(re.escape, labels)), lambda name: labels[name[0]], message) if labels else message


def _percent(risk: float) -> str:
    """Never 0% or 100%, which no model can know."""
    if not 0.001 <= risk <= 0.99:
        return "under 0.1%" if risk < 0.5 else "over 99%"
    return f"{risk:.1%}" if risk < 0.0995 else f"{risk:.0%}"


def _in_a_hundred(risk: float) -> str:
    among = 100 if risk >= 0.01 else 1000
    if not 0.001 <= risk <= 0.99:
        return "Fewer than 1 in 1,000 such patients." if risk < 0.5 else "More than 99 in 100 such patients."
    return f"About {round(risk * among)} in {among:,} such patients."


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def _drivers(study: Study, found: Prediction, entered: Mapping[str, str]) -> list[Driver]:
    parts = {column: float(found.effects.get(f"effect_{column}", [0])[0]) for column in study.predictors}
    effects = {column: effect for column, effect in parts.items() if isfinite(effect)}
    largest = max(map(abs, effects.values()), default=0.0)
    return [
        Driver(
            study.label(column),
            entered.get(column, "not known"),
            "raises" if effect > 0 else "lowers",
            f"× {number(exp(min(effect, 700)))}"
            if study.outcome.ratio
            else f"{'+' if effect > 0 else '−'}{number(abs(effect))}",
            effect / largest,
        )
        for column, effect in sorted(effects.items(), key=lambda each: -abs(each[1]))[:MOST_DRIVERS]
        if abs(effect) > _NEGLIGIBLE * largest
    ]
