"""A code for a missing value that nobody declared, such as 999, would be fitted as a measurement."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.table.cells import USUAL_MISSING, Missing, as_number, limits_among
from transsmap_shared.text import fold

MAX_STRAYS = 20
"""How many other values, such as slipped decimals, may lie as far out as a code without hiding it."""

_SPELLINGS = [
    "9",
    *(digit * width for digit in "789" for width in range(2, 10)),
    *("9" * width + last for width in range(1, 7) for last in "78"),
    *(f"{digit * width}.{digit * decimals}" for digit in "789" for width in range(2, 6) for decimals in (1, 2)),
    *("9.9", "9.99", "666", "6666"),
]
_CODES = Missing([*_SPELLINGS, *(f"-{each}" for each in (*_SPELLINGS, *"12345678"))]).numbers
_CODE_LIKE = _CODES | {7.0, 8.0}  # codes beside a 9, but alone as often a dose or a number of days
_IN_ORDER = np.array(sorted(_CODE_LIKE))
_MEANS_MISSING = re.compile(
    r"\b(missing|unknown|refus\w+|declined|do(n.?t| not) know|no (answer|response|data)"
    r"|not (known|applicable|available|done|measured|recorded|asked|answered|stated|assessed))\b"
)

_PEOPLE_A_STRAY = 4
_WALL_ROWS = 10
_LONGEST_SCHEDULE = 12
_KEPT_ROWS = 2048
_END_ROWS = 64


class CodeFinder:
    """Follows one numeric column through its chunks, in a few thousand values that keep both its ends.

    `numbers` are the site's own for the column. If they read ">9" as 9, that is a real value, however many have it.
    """

    def __init__(self, value_labels: Mapping[Any, str] | None = None, numbers: Mapping[str, float] = {}) -> None:
        self._limits = set(limits_among(numbers).values())
        self._values: Floats = np.zeros(0)
        self._rows: Ints = np.zeros((2, 0), int)  # each value's person, and its row's number
        self.first: Floats = np.zeros(0)  # unlike the kept values, these do not favour the ends
        self._inner = (math.inf, -math.inf)  # a value between these says nothing new
        self._labelled = [
            value
            for code, label in (value_labels or {}).items()
            if (value := as_number(code)) is not None and says_missing(label)
        ]
        self.labelled: set[float] = set()

    def add(self, values: Floats, people: Ints, lines: Ints | None = None) -> None:
        """Take a chunk, with a number for each row's person, and the rows' own numbers if those differ."""
        lines = people if lines is None else lines
        self.labelled.update(code for code in self._labelled if (values == code).any())
        if not len(self._values):
            self._values, self._rows = values[:_KEPT_ROWS], np.array([people[:_KEPT_ROWS], lines[:_KEPT_ROWS]])
            self.first = self._values
            values, people, lines = values[_KEPT_ROWS:], people[_KEPT_ROWS:], lines[_KEPT_ROWS:]
        if len(values):
            if len(self._values) >= (_KEPT_ROWS if math.isinf(self._inner[0]) else 4 * _KEPT_ROWS):
                self._thin()
            outer = np.flatnonzero((values < self._inner[0]) | (values > self._inner[1]))
            self._values = np.concatenate([self._values, values[outer]])
            self._rows = np.hstack([self._rows, [people[outer], lines[outer]]])

    @property
    def kept(self) -> tuple[Floats, Ints, Ints]:
        """The values that it has kept, with their people and their rows' numbers."""
        return self._values, self._rows[0], self._rows[1]

    def found(self) -> list[float]:
        """The values that are labelled as missing, or that look like codes and lie apart from the rest."""
        ordered, codes = np.sort(self._values), set(self.labelled)
        if (ordered.searchsorted(_IN_ORDER, "right") - ordered.searchsorted(_IN_ORDER)).max() > 1:
            ordered = ordered[: ordered.searchsorted(math.inf)]
            starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
            edges = np.concatenate(([0], starts, [len(ordered)]))
            values, rows = ordered[edges[:-1]], edges[1:] - edges[:-1]
            if len(values) > 2:
                finest = float((values[1:] / 2 - values[:-1] / 2).min()) * 2
                codes.update(self._apart(values[::-1], rows[::-1], finest, 1), self._apart(-values, rows, finest, -1))
            codes -= {code for code in codes - self.labelled if _ends_like_the_rest(code, values)}
        return sorted(codes - self._limits)

    def _apart(self, falling: Floats, rows: Ints, finest: float, sign: int) -> list[float]:
        """The codes at one end. The distinct values are multiplied by `sign`, so that this end is the high one."""
        codes, strays, values = [], 0, falling.tolist()
        end = len(values)
        while end and sign * values[end - 1] in _CODE_LIKE:  # the other end may have codes too
            end -= 1
        for cut, count in enumerate(rows[: max(end - 2, 0)].tolist(), 1):
            if count > 1 and sign * values[cut - 1] in _CODE_LIKE:
                codes.append(sign * values[cut - 1])
            elif (strays := strays + count) > MAX_STRAYS:
                break
            if codes and values[cut - 1] - values[cut] > 1.5 * finest:
                people = max((len(set(self._rows[0, self._values == code])) for code in _CODES & {*codes}), default=0)
                if people > _PEOPLE_A_STRAY * strays:
                    share, allowed = _odds(falling[:cut], falling[cut:end], rows[cut], sign)
                    if math.comb(people + strays, strays) * share**people < allowed:
                        return codes
        return []

    def _thin(self) -> None:
        """Keep the ends, some people with each code, and an even choice of the values in between."""
        order = np.argsort(self._values)
        order = order[~np.isnan(self._values[order])]
        values, people = self._values[order], self._rows[0, order]
        ordinary, kept = np.ones(len(values), bool), []
        spans = np.column_stack([values.searchsorted(_IN_ORDER), values.searchsorted(_IN_ORDER, "right")])
        for start, end in spans[spans[:, 0] < spans[:, 1]]:
            ordinary[start:end] = False
            different = np.unique(people[start:end], return_index=True)[1][:_END_ROWS]
            kept += [start + different, np.arange(start, end)[:2]]
        at = np.flatnonzero(ordinary)
        if len(at) >= _END_ROWS:
            self._inner = (values[at[_END_ROWS - 1]], values[at[-_END_ROWS]])
        distinct = at[np.diff(values[at], prepend=-math.inf) > 0]
        kept += [at[:_END_ROWS], at[-_END_ROWS:], distinct[:: 1 + 2 * len(distinct) // _KEPT_ROWS]]
        chosen = np.unique(np.concatenate(kept))
        self._values, self._rows = values[chosen], self._rows[:, order[chosen]]


def _odds(beyond: Floats, rest: Floats, last_rows: int, sign: int) -> tuple[float, float]:
    """How likely an honest value beyond the rest is to land on a code, and how unlikely a tie there must be.

    With g steps across the gap, no geometric tail gives the far side more than (1 - 1/g)^(g-1) / g.
    The less the codes stand out, the more people must share one.
    """
    gap, spread, steps = float(beyond[-1] - rest[0]), float(rest[0] - rest[-1]), -np.diff(rest)
    below_zero = sign < 0 and rest[0] <= 0 < beyond[-1] and -rest[-1] > 2 * beyond[0]
    # A few values whose steps widen are a schedule, such as visits in months 0, 1, 2, 3, 6 and 9.
    schedule = not below_zero and len(rest) <= _LONGEST_SCHEDULE and steps.max() > 1.5 * steps.min()
    across = gap / float(steps.min() if below_zero else steps.max() if schedule else np.median(steps))
    if across < (1.5 if below_zero else 3.5 if schedule else 2.5):
        return 1, 0
    share = (1 - 1 / across) ** (across - 1) / across
    far = across >= 8 and (gap >= spread or below_zero)
    if sign < 0 and beyond[0] < 0:  # a 9 among larger numbers is seldom a code
        return share, 1e-3 if far else 0
    if gap < spread / 2 and not below_zero:
        return share, 1e-9 if gap >= spread / 8 and across >= 10 else 0
    # A scale ends in a wall, and a measurement above zero. A column that rests on zero may well dip below it.
    ends = last_rows >= _WALL_ROWS
    if below_zero:
        ends = rest[0] != 0 and (ends or steps.min() < 1 or beyond[-1] >= 7)
    return share, 0.1 if ends else 1e-3 if far else 1e-6


def _ends_like_the_rest(code: float, values: Floats) -> bool:
    """Whether most of the other values end in its last digit too, as prices such as 19.99 and 99.99 do."""
    endings = [spelt(value)[-1] for value in values[:: 1 + len(values) // 50].tolist() if value not in _CODES]
    return len(endings) >= 3 and endings.count(spelt(code)[-1]) > 0.6 * len(endings)


def says_missing(text: str) -> bool:
    """Whether a label says in words that a value is unknown."""
    return fold(text) in USUAL_MISSING - {""} or bool(_MEANS_MISSING.search(fold(text)))


def means_missing(text: str) -> bool:
    """Whether a code or a label is a usual way to say that a value is unknown."""
    return says_missing(text) or not any(map(str.isalnum, text)) or not Missing([text]).numbers.isdisjoint(_CODES)


def is_long_code(value: float) -> bool:
    """Whether it is a usual code of two digits or more, which an honest value seldom lands on."""
    return value in _CODES and abs(value) > 10


def people_of(lines: Ints, person: pl.Series | None) -> Ints:
    """A number for each row's person. One person's value, copied to each of their visits, is no tie."""
    return lines if person is None else person.hash().to_numpy().view(np.int64)


def spelt(code: float) -> str:
    """A code as a study would declare it, also where a 4-byte float has turned 999.9 into 999.900024."""
    return f"{code:.0f}" if code.is_integer() else f"{code:.7g}"
