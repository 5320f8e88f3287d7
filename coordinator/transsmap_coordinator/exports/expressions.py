"""Arithmetic on one row, in the few operations that SQL, R, Python and a spreadsheet all have."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Union

Operand = Union["Expression", float, None]
"""None is no value at all."""

LARGEST_EXPONENT = 709.78  # beyond it, some languages raise an error
_ADDENDS = 20  # in one step, since every language limits an expression's length or depth


@dataclass(frozen=True)
class Expression:
    """An operation on other expressions and on constants. Besides arithmetic, there are these.

    `step` is the result of an earlier step, and `cell` one of the row's cells as it was typed. `text` is a cell's
    trimmed lower-case text, `stored` whether it is a number that is not text, and `number` its value if so, or else
    that of its second operand, a plain numeral. `flag` is `number` where a database may hold true and false. `initial`
    is the text's first letter if the language has turned an F or a T into a truth value.
    """

    operation: str
    operands: tuple[Any, ...]

    def __add__(self, other: Operand) -> "Expression":
        return call("+", self, other)

    def __sub__(self, other: Operand) -> "Expression":
        return call("-", self, other)

    def __mul__(self, other: Operand) -> "Expression":
        return call("*", self, other)

    def __lt__(self, other: Operand) -> "Expression":
        return call("<", self, other)

    def __gt__(self, other: Operand) -> "Expression":
        return call("<", other, self)

    def equals(self, other: Operand) -> "Expression":
        return call("=", self, other)

    def then(self, chosen: Operand = 1.0, otherwise: Operand = 0.0) -> "Expression":
        return call("if", self, chosen, otherwise)

    def looked_up(self, numbers: Mapping[str, float], otherwise: Operand) -> "Expression":
        """The number that this text stands for, whatever its letter case."""
        return call("look up", self, list(numbers), list(numbers.values()), otherwise)

    def clipped(self, low: float = -math.inf, high: float = math.inf) -> "Expression":
        raised = call("max", self, low) if low > -math.inf else self
        return call("min", raised, high) if high < math.inf else raised

    def share_of(self, start: float, end: float) -> "Expression":
        """How much of an interval this value has passed, from 0 to 1."""
        return call("/", self.clipped(start, end) - start, end - start)

    def exp(self, largest: float = LARGEST_EXPONENT) -> "Expression":
        return call("exp", self.clipped(-largest, largest))


def call(operation: str, *operands: object) -> Expression:
    return Expression(operation, operands)


def steps_in(operand: object) -> Iterator[str]:
    if isinstance(operand, Expression):
        for each in operand.operands:
            yield from [each] if operand.operation == "step" else steps_in(each)


class Steps(dict[str, Operand]):
    """What to work out, in order, by names made of ASCII letters, digits and underscores."""

    def add(self, label: str, value: Operand) -> Expression:
        name = re.sub(r"[^a-z0-9]+", "_", label.lower())[:40].strip("_")
        name += f"__{len(self)}" if name in self else ""
        self[name] = value
        return call("step", name)

    def total(self, label: str, addends: Sequence[Operand]) -> Expression:
        if len(addends) > _ADDENDS:
            starts = range(0, len(addends), _ADDENDS)
            return self.total(label, [self.total(f"part {label}", addends[at : at + _ADDENDS]) for at in starts])
        return self.add(label, reduce(add, addends) if addends else 0.0)


Spelling = str | Callable[..., str]
_USUAL: dict[str, Spelling] = {"initial": "{1}", "step": str, **{sign: f"({{}} {sign} {{}})" for sign in "+-*/<="}}


@dataclass(frozen=True)
class Language:
    """How one language spells an expression.

    An operation is a format for its written operands, or a function, which gets a text or a list as it is. A user's
    text reaches the language through `quote` and those functions alone.
    """

    quote: Callable[[str], str]
    operations: Mapping[str, Spelling]

    def write(self, operand: object) -> str:
        match operand:
            case Expression(operation, operands):
                spelling = self.operations.get(operation) or _USUAL[operation]
                if isinstance(spelling, str):
                    return spelling.format(*map(self.write, operands))
                return spelling(*(each if isinstance(each, str | list) else self.write(each) for each in operands))
            case str():
                return self.quote(operand)
            case list():
                return str(self.operations["list"]).format(", ".join(map(self.write, operand)))
            case float() | int():  # always with a point or an exponent, so that no language divides whole numbers
                return f"({float(operand)!r})" if operand < 0 else repr(float(operand) + 0.0)
        return str(self.operations["nothing"])
