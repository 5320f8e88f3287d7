"""Arithmetic on one row, in the few operations that SQL, R, Python and a spreadsheet all have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Union

Operand = Union["Expression", float]

LARGEST_EXPONENT = 709.78  # beyond it, some languages raise an error


class Expression:
    def __add__(self, other: Operand) -> "Call":
        return call("+", self, other)

    def __sub__(self, other: Operand) -> "Call":
        return call("-", self, other)

    def __mul__(self, other: Operand) -> "Call":
        return call("*", self, other)

    def __lt__(self, other: Operand) -> "Call":
        return call("<", self, other)

    def __gt__(self, other: Operand) -> "Call":
        return call("<", other, self)

    def equals(self, other: Operand) -> "Call":
        return call("=", self, other)

    def then(self, chosen: Operand, otherwise: Operand) -> "Call":
        return call("if", self, chosen, otherwise)


@dataclass(frozen=True)
class Cell(Expression):
    """One of the row's cells, as it was typed."""

    column: str


@dataclass(frozen=True)
class Step(Expression):
    """The result of an earlier step. Its name is made of ASCII letters, digits and underscores."""

    name: str


@dataclass(frozen=True)
class Call(Expression):
    """Besides arithmetic and `nothing`, there are these operations on a cell.

    `text` is its trimmed lower-case text, `stored` whether it is a number that is not text, and `number` its value if
    so, or else that of its second operand, a plain numeral. `flag` is `number` where a database may hold true and
    false. `initial` is the text's first letter if the language has turned an F or a T into a truth value.
    """

    operation: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Lookup(Expression):
    """The number that a text stands for, whatever its letter case."""

    text: Expression
    numbers: Mapping[str, float]
    otherwise: Operand


@dataclass(frozen=True)
class Swaps:
    """Replacements in a text, made in turn."""

    name: str
    pairs: tuple[tuple[str, str], ...]

    def __call__(self, text: str) -> str:
        return reduce(lambda text, pair: text.replace(*pair), self.pairs, text)

    def of(self, text: Expression) -> "Swapped":
        return Swapped(text, self)


@dataclass(frozen=True)
class Swapped(Expression):
    text: Expression
    swaps: Swaps


def call(operation: str, *operands: Operand) -> Call:
    return Call(operation, operands)


def bounded_exp(power: Expression, largest: float = LARGEST_EXPONENT) -> Call:
    return call("exp", call("min", call("max", power, -largest), largest))


def parts_of(operand: Operand) -> Iterator[Operand]:
    """The operand, and all that it is made of."""
    yield operand
    match operand:
        case Call(_, operands):
            yield from (part for each in operands for part in parts_of(each))
        case Lookup(text, _, otherwise):
            yield from (*parts_of(text), *parts_of(otherwise))
        case Swapped(text, _):
            yield from parts_of(text)


def steps_in(operand: Operand) -> Iterator[str]:
    return (part.name for part in parts_of(operand) if isinstance(part, Step))


_USUAL = {symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/<="} | {"initial": "{1}"}


@dataclass(frozen=True)
class Language:
    """How one language spells an expression. A user's text reaches it through `cell` and `lookup` alone."""

    operations: Mapping[str, str]
    cell: Callable[[str], str]
    lookup: Callable[[str, Mapping[str, float], str], str]
    swap: Callable[[str, Swaps], str]
    step: Callable[[str], str] = str

    def write(self, operand: Operand) -> str:
        match operand:
            case Cell(column):
                return self.cell(column)
            case Step(name):
                return self.step(name)
            case Call(operation, operands):
                spellings = {**_USUAL, "flag": self.operations["number"], **self.operations}
                return spellings[operation].format(*map(self.write, operands))
            case Lookup(text, numbers, otherwise):
                return self.lookup(self.write(text), numbers, self.write(otherwise))
            case Swapped(text, swaps):
                return self.swap(self.write(text), swaps)
        assert not isinstance(operand, Expression)
        return literal(operand)


def literal(number: float) -> str:
    """Always with a point or an exponent, so that no language divides whole numbers."""
    return f"({float(number)!r})" if number < 0 else repr(float(number) + 0.0)
