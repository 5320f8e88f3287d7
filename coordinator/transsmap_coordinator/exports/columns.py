"""The steps that read one column as `predict` does. What its cells may hold is found by asking that very reader."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from transsmap_coordinator.exports.expressions import Expression, Operand, Steps, call
from transsmap_coordinator.exports.numerals import numeral, swapped
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_shared.rounding import roughly
from transsmap_shared.table import as_table
from transsmap_shared.table.cells import USUAL_MISSING, Missing, in_four_bytes
from transsmap_shared.table.reading import Reading
from transsmap_shared.text import fold
from transsmap_shared.wording import plain

MISSING, BAD = -1.0, -2.0

_COMPARING = {"Column", "Literal", "Lt", "LtEq", "Gt", "GtEq", "Eq", "IsIn", "IsNull", "IsNotNull", "And", "Or", "Not"}


class Column:
    """One of a model's inputs, which adds to `steps` those that read its cell.

    Attributes
    ----------
    header
        The site's own name for it.
    state
        MISSING, BAD, or else 0 for a number and the index for a level.
    value, modelled
        A level's index, or a number in its own units and on the model's scale. Wherever the state is below 0 they are
        the typical patient's, so that no language's own rules for missing values come into the arithmetic.
    """

    def __init__(self, model: FittedModel, name: str, steps: Steps) -> None:
        self._model, self._name, self._steps, layout = model, name, steps, model.layout
        self._variable, self.header = model.study.inputs[name], layout.prepared(name)
        self._codes = [*(code for code, _ in layout.codes(name)), *(self._variable.levels or ())]
        self._codes += [*layout.numbers.get(name, ()), *layout.missing_of(model.study, name)]
        self._texts, self._cell = self._spellings(), call("cell", self.header)
        self._text = self._step("text", call("text", self._cell))
        self.state, value = self._as_level() if self._variable.levels else self._as_number()
        typical = model.record.typical.get(name, float(self._variable.role == "exposure"))
        self.value = self._step("value", (self.state < 0).then(typical, value))
        self.modelled = self._step("log", call("log", self.value)) if self._variable.log else self.value

    @property
    def description(self) -> str:
        name, scope = self._name, self._model.record.scope
        if name == self._model.study.outcome.entry:
            return (
                "optional, the time from which the risk runs. Empty means time zero; past the last time, no prediction"
            )
        if self._variable.levels:
            unseen = dict.fromkeys(scope.unseen.get(name, ()), " (never seen in training)")
            return "one of " + ", ".join(plain(code) + unseen.get(at, "") for at, code in self._levels().items())
        unit = f" in {plain(self._variable.unit)}" if self._variable.unit else ""
        trained = ", trained on {:.6g} to {:.6g}".format(*scope.ranges[name]) if name in scope.ranges else ""
        return f"a number{unit}{trained}"

    def made_up(self, turn: int) -> str | float | None:
        """A cell within the training range, and another for each of four turns."""
        name, record = self._name, self._model.record
        if levels := self._variable.levels:
            seen = [at for at in range(len(levels)) if at not in record.scope.unseen.get(name, ())]
            return self._levels().get(seen[turn % len(seen)])
        if name not in record.ranges:  # an exposure
            return turn + 1.0
        end, typical = record.ranges[name][turn % 2], record.typical[name]
        away = (end - typical) * (0.2 if turn < 2 else 0.6)
        return end if name in record.scope.yes_no else roughly(typical + away, abs(away) / 5)

    def _as_level(self) -> tuple[Expression, Expression]:
        known = {text: self._state(value) for text, value in self._texts.items()}
        codes = sorted(Missing([*self._codes, "0", "1"]).numbers)
        typed = self._states(codes, [f"{code:.17e}" for code in codes])
        # A number that is not text cannot keep the zeros of a level such as 01.
        stored = {code: state for code, state in self._states(codes, codes).items() if code not in typed}
        otherwise: Operand = BAD
        if typed or stored:
            numeric, value = self._number("flag")
            other = call("stored", self._cell).then(self._coded(value, stored, BAD), BAD) if stored else BAD
            otherwise = numeric.then(self._coded(value, typed, other), BAD)
        if letters := {text: state for text, state in known.items() if text.lower() in ("f", "t")}:
            otherwise = call("initial", self._cell, self._text).looked_up(letters, otherwise)
        state = self._step("state", self._text.looked_up(known, otherwise))
        return state, state

    def _as_number(self) -> tuple[Expression, Expression]:
        numeric, value = self._number("flag" if "true" in self._texts else "number")
        allowed: Operand = (value > 0).then(0.0, BAD) if self._variable.log else 0.0
        limits = self._limits()
        for low, high in self._excluded(limits):
            below = (value < high).then(BAD) if high < math.inf else BAD
            within = (value > low).then(below) if low > -math.inf else below
            allowed = (self._step("outside", within) < 0).then(BAD, allowed)
        codes = sorted({*Missing(self._codes).numbers, *limits})
        allowed = numeric.then(self._coded(value, self._states(codes, [f"{c:.17e}" for c in codes]), allowed), BAD)
        if given := {"".join(text.split()): number for text, number in self._texts.items() if not math.isnan(number)}:
            # In a text such as "> 90", as the site's `numbers` lists it, the spaces do not count.
            squeezed = self._step("squeezed", swapped(self._text, [(gap, "") for gap in " \t\xa0\u2009\u202f"]))
            value = self._step("given", squeezed.looked_up(given, value))
            if listed := {text: 0.0 for text in given if text not in ("true", "false")}:
                allowed = squeezed.looked_up(listed, allowed)
        known = {text: self._state(number) for text, number in self._texts.items()}
        return self._step("state", self._text.looked_up(known, allowed)), value

    def _number(self, operation: str) -> tuple[Expression, Expression]:
        """Whether the cell is a number, and that number or else 0."""
        decimal, level = self._model.layout.decimal, bool(self._variable.levels)
        numeric, written = numeral(self._step, self._cell, self._text, decimal, level)
        return numeric, self._step("number", numeric.then(call(operation, self._cell, written)))

    def _coded(self, value: Expression, states: Mapping[float, float], otherwise: Operand) -> Operand:
        """The state of the code that the value equals, if there is one. Each is shifted, so that a sum finds it."""
        if not states:
            return otherwise
        found = self._steps.total(f"coded {self._name}", [value.equals(c).then(3 + s) for c, s in states.items()])
        return (found > 0).then(found - 3.0, otherwise)

    def _step(self, label: str, value: Operand) -> Expression:
        return self._steps.add(f"{label} {self._name}", value)

    def _read(self, cells: Sequence[object]) -> list[float | None]:
        """What `predict` makes of each cell: NaN if it is missing, and None if its row is refused."""
        model, name = self._model, self._name
        table = as_table({self.header: list(cells)}, model.layout)
        reading = Reading(table, model.study, {name: self._variable}, purpose="predict", yes_no=model.yes_no)
        values = ((batch, batch.rows.values[name].tolist()) for _, batch in reading.batches())
        return [None if at in batch.faults else value for batch, each in values for at, value in enumerate(each)]

    def _state(self, value: float | None) -> float:
        return BAD if value is None else MISSING if math.isnan(value) else value * bool(self._variable.levels)

    def _states(self, codes: Sequence[float], cells: Sequence[object]) -> dict[float, float]:
        """Of the numbers that these cells spell, where it is not the state of any other number."""
        states = zip(codes, map(self._state, self._read(cells)), strict=True)
        return {code: state for code, state in states if state != (BAD if self._variable.levels else 0)}

    def _spellings(self) -> dict[str, float]:
        """The texts that stand for a level's index, a number or no value, with the site's own codes first."""
        texts = [*self._codes, *(form for text in self._codes for form in _forms(text)), "true", "false"]
        texts = [text.strip() for text in [*texts, *sorted(USUAL_MISSING)] if "\0" not in text]
        found: dict[bytes, tuple[str, float]] = {}
        for text, value in zip(texts, self._read(texts), strict=True):
            if value is not None:
                found.setdefault(text.encode().lower(), (text, value))  # some languages have only ASCII's cases
        return dict(found.values())

    def _levels(self) -> dict[int, str]:
        """The first spelling of each."""
        first = {int(value): text for text, value in reversed(self._texts.items()) if not math.isnan(value)}
        return dict(sorted(first.items()))

    def _limits(self) -> list[float]:
        """The numbers with which the site's `where` compares this column alone."""
        conditions = self._model.layout.conditions({self._name: self.header})
        nodes = [n for each in conditions if [*map(fold, each.columns)] == [fold(self.header)] for n in each.walk()]
        if any(node.does not in _COMPARING for node in nodes):
            return []
        return sorted({float(node.value) for node in nodes if isinstance(node.value, int | float)})

    def _excluded(self, limits: Sequence[float]) -> Iterator[tuple[float, float]]:
        """The open intervals that the site's `where` or the study leaves out."""
        between = [*pairwise([-math.inf, *limits, math.inf])] if limits else []
        inside = self._read([math.nextafter(*ends[:: -1 if math.isinf(ends[0]) else 1]) for ends in between])
        yield from (ends for ends, value in zip(between, inside, strict=True) if value is None)
        if self._variable.role == "time":
            yield -math.inf, 0.0
        if self._variable.range:
            low, high = self._variable.range
            yield from [(-math.inf, min(low, in_four_bytes(low))), (max(high, in_four_bytes(high)), math.inf)]


def _forms(text: str) -> Iterator[str]:
    """Other ways to type a text that a language's own lower case would not match."""
    for cased in (text, text.lower(), text.upper(), text.title(), text.capitalize()):
        for form in ("NFC", "NFD", "NFKC"):
            yield from (each := unicodedata.normalize(form, cased), each.replace(" ", "\xa0"))
