"""Arithmetic on one row, in the few operations that SQL, R, Python and a spreadsheet all have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Union

Operand = Union["Expression", float]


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
    """Besides arithmetic: a cell's trimmed lower-case `text`, whether it `is_number`, its `number`, and `nothing`.

    `flag` is `number` for a column that a database may hold as true and false.
    """

    operation: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Lookup(Expression):
    """The number that a text stands for, whatever its letter case."""

    text: Expression
    numbers: Mapping[str, float]
    otherwise: Operand


def call(operation: str, *operands: Operand) -> Call:
    return Call(operation, operands)


def steps_in(operand: Operand) -> Iterator[str]:
    if isinstance(operand, Step):
        yield operand.name
    elif isinstance(operand, Call | Lookup):
        for each in operand.operands if isinstance(operand, Call) else (operand.text, operand.otherwise):
            yield from steps_in(each)


_ARITHMETIC = {symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/<"}


@dataclass(frozen=True)
class Language:
    """How one language spells an expression. A user's text reaches it through `cell` and `lookup` alone."""

    operations: Mapping[str, str]
    cell: Callable[[str], str]
    lookup: Callable[[str, Mapping[str, float], str], str]
    step: Callable[[str], str] = str

    def write(self, operand: Operand) -> str:
        match operand:
            case Cell(column):
                return self.cell(column)
            case Step(name):
                return self.step(name)
            case Call(operation, operands):
                return (self.operations.get(operation) or _ARITHMETIC[operation]).format(*map(self.write, operands))
            case Lookup(text, numbers, otherwise):
                return self.lookup(self.write(text), numbers, self.write(otherwise))
        assert not isinstance(operand, Expression)
        return literal(operand)


def literal(number: float) -> str:
    """Always with a point or an exponent, so that no language divides whole numbers."""
    return f"({float(number)!r})" if number < 0 else repr(float(number) + 0.0)
