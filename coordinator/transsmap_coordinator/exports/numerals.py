"""Telling a number from other text with nothing but replacements, since SQLite and spreadsheets have no patterns.

A text is rewritten to its *shape*, of which a few dozen are numbers: "-1,234.50" becomes "791.9". Every digit is first
made a 9, which frees the other digits to serve as marks that no cell can forge: 7 is the start, 8 a start that no
thousands separator may follow, 6 the end, and 1, 2 and 3 are a comma, a point and a space before three digits.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import chain, product

from transsmap_coordinator.exports.expressions import Expression, call
from transsmap_shared.table.numbers import Mark, readings

_PLAIN = ("−", "-"), *((gap, " ") for gap in "'’\xa0\u2009\u202f")
_NINES = *((digit, "9") for digit in "12345678"), ("+", "-")
_PADDED = tuple((start, "name") for start in ("700", "709", "7-00", "7-09"))
_ENDS = ("7-", "7"), ("70", "89"), ("e-", "e"), ("e00", "e0"), ("0", "9"), ("e996", "e96"), ("e96", "6"), ("6", "")
_GROUPS = ("79999", "89"), (",999", "1"), (".999", "2"), (" 999", "3"), (",991", "11"), ("19", ",9"), ("29", ".9")
_RUNS = *[("9999", "9")] * 2, *[("99", "9")] * 3, *((mark * 3, mark * 2) for mark in "123")
"""A run of over 60 digits is too long for these, and so is no number. Nor is one with an exponent over 99."""
_WITH_POINT = (" ", ""), (",", "")
_WITH_COMMA = (" ", ""), (".", ""), (",", ".")
_POINT, _COMMA, _EITHER, _NO_NUMBER = 1.0, 2.0, 3.0, 0.0


def swapped(text: Expression, pairs: Iterable[tuple[str, str]]) -> Expression:
    return reduce(lambda text, pair: call("replace", text, *pair), pairs, text)


def numeral(
    step: Callable[[str, Expression], Expression], cell: Expression, text: Expression, decimal: Mark | None, level: bool
) -> tuple[Expression, Expression]:
    """Whether a cell is a number, and its text as a plain numeral. A `level` such as 007 is a name, and no number."""
    plain, shapes = step("plain", swapped(text, _PLAIN)), _shapes("." if level else decimal)
    shape = swapped(call("marked", swapped(plain, _NINES)), _PADDED if level else ())
    for pairs in (_ENDS, _GROUPS, _RUNS):
        shape = swapped(step("shape", shape), pairs)
    mark = step("mark", step("shape", shape).looked_up(shapes, _NO_NUMBER))
    if _EITHER in shapes.values():
        mark = step("mark", mark.equals(_EITHER).then(call("stored", cell).then(_POINT, _COMMA), mark))
    written = mark.equals(_COMMA).then(swapped(plain, _WITH_COMMA), swapped(plain, _WITH_POINT))
    return call("is number", cell, mark), written


def _shapes(declared: Mark | None) -> dict[str, float]:
    """The decimal mark under which `predict` reads each shape, given the site's own.

    A point before three digits, at a site with decimal commas, may be either: in a database it may be a stored number.
    """

    def replaced(text: str, *swaps: Iterable[tuple[str, str]]) -> str:
        return reduce(lambda text, pair: text.replace(*pair), chain(*swaps), text)

    wholes = ["", "0", "1", *(f"1{f'{gap}234' * count}" for gap in ",. " for count in (1, 2))]
    found = {}
    for text in map("".join, product(wholes, ["", *map("".join, product(".,", ["", "5", "567"]))])):
        marks, shape = readings(text), replaced(f"7{replaced(text, _NINES)}6", _ENDS, _GROUPS, _RUNS)
        if len(set(marks.values())) == 1:
            found[shape] = _POINT if "." in marks else _COMMA
        elif marks and (declared or "." in text):
            found[shape] = _POINT if declared != "," else _EITHER if "." in text else _COMMA
    return found
