"""Telling a number from other text with nothing but replacements, since SQLite and spreadsheets have no patterns.

A text is rewritten to its *shape*, of which a few dozen are numbers: "-1,234.50" becomes "791.9". Every digit is first
made a 9, which frees the other digits to serve as marks that no cell can forge: 7 is the start, 8 a start that no
thousands separator may follow, 6 the end, and 1, 2 and 3 are a comma, a point and a space before three digits.
"""

from functools import reduce
from itertools import product

from transsmap_coordinator.exports.expressions import Swaps
from transsmap_shared.table.layout import Mark
from transsmap_shared.table.numbers import readings

PLAIN = Swaps("PLAIN", (("−", "-"), *((gap, " ") for gap in "'’\xa0\u2009\u202f")))
SQUEEZED = Swaps("SQUEEZED", tuple((gap, "") for gap in " \t\xa0\u2009\u202f"))
NINES = Swaps("NINES", (*((digit, "9") for digit in "12345678"), ("+", "-")))
_ENDS = (("7-", "7"), ("70", "89"), ("e-", "e"), ("e00", "e0"), ("0", "9"), ("e996", "e96"), ("e96", "6"), ("6", ""))
_GROUPS = (("79999", "89"), (",999", "1"), (".999", "2"), (" 999", "3"), (",991", "11"), ("19", ",9"), ("29", ".9"))
SHAPE = (
    Swaps("ENDS", _ENDS),
    Swaps("GROUPS", _GROUPS),
    Swaps("RUNS", (*[("9999", "9")] * 2, *[("99", "9")] * 3, *((mark * 3, mark * 2) for mark in "123"))),
)
"""Applied in turn to a text of NINES between 7 and 6. A run of over 60 digits or an exponent over 99 is no number."""
WITH_POINT = Swaps("WITH_POINT", ((" ", ""), (",", "")))
WITH_COMMA = Swaps("WITH_COMMA", ((" ", ""), (".", ""), (",", ".")))

POINT, COMMA, EITHER, NO_NUMBER = 1.0, 2.0, 3.0, 0.0


def shapes(declared: Mark | None) -> dict[str, float]:
    """The decimal mark under which `predict` reads each shape, given the site's own.

    EITHER is a point before three digits at a site with decimal commas. In a database it may be a stored number.
    """
    wholes = ["", "0", "1", *(f"1{f'{gap}234' * count}" for gap in ",. " for count in (1, 2))]
    found = {}
    for whole, fraction in product(wholes, ["", *map("".join, product(".,", ["", "5", "567"]))]):
        marks, text = readings(whole + fraction), whole + fraction
        shape = reduce(lambda text, swaps: swaps(text), SHAPE, f"7{NINES(text)}6")
        if len(set(marks.values())) == 1:
            found[shape] = POINT if "." in marks else COMMA
        elif marks and (declared or "." in text):
            found[shape] = POINT if declared != "," else EITHER if "." in text else COMMA
    return found
