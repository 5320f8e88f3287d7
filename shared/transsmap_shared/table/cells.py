"""What one cell means under the study. Every rule on cells is here; `columns` only applies them quickly."""

import math
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np

from transsmap_shared.errors import ConfigError
from transsmap_shared.study import Variable
from transsmap_shared.table.dates import DAY, DAYS_IN, LIKE_A_DATE, as_days
from transsmap_shared.table.numbers import Mark, readings
from transsmap_shared.text import did_you_mean, fold

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
USUAL_MISSING = frozenset({"", "na", "n/a", "null", "?", "nan", "<na>", ".", "\\n", *_SPREADSHEET_ERRORS})
LIMITS = "<>≤≥"
NOT_A_DATE = (
    "A time since entry is needed, such as the days of follow-up. Work it out from two dates in the site's config, "
    """as in derive = { days = "last_seen - admitted" } (for init, --derive "days = last_seen - admitted")."""
)
_FIXES = {  # an outcome's value is never to be called missing: leaving its rows out would bias every prediction
    "outcome": "Fix the cell.",
    "time": "Fix the cell: each row needs its time, also where there was no event.",
}
_FIX_A_LEVEL = " Fix the cell, add the level, or map your code to one under 'levels'."
_DURATION = re.compile(r"(?P<days>[0-9]+(?:\.[0-9]+)?) days?(?:,? (?P<h>[0-9]+):(?P<m>[0-9]{2}):(?P<s>[0-9.]{2,12}))?")
_TRUTH = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.|,(?!000$))0+")
_PADDED = re.compile(r"[-+]?0[0-9]")
_LISTED_LEVELS = 12


class BadCell(Exception):
    """Why a cell cannot be used, as the end of a sentence that begins "'column' is "cell", "."""


def as_number(cell: object) -> float | None:
    """A cell that is stored as a number, or as a truth value."""
    if not isinstance(cell, float | int | Real | Decimal | np.bool_):
        return None
    try:
        return float(cell)
    except OverflowError:
        return math.inf


def is_truth(cell: object) -> bool:
    return fold(cell) in _TRUTH if isinstance(cell, str) else isinstance(cell, bool | np.bool_)


def as_text(cell: object) -> str:
    """A cell as a name: trimmed, with 1.0 as 1, and 001 as it is."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    text = str(cell).rstrip("\0").strip()  # fixed-width exports pad with NUL
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _squeezed(text: str) -> str:
    return "".join(fold(text).split())


def _number(code: str) -> float | None:
    found = readings(code)
    return found.get(".", found.get(","))


def _code_value(text: str) -> float | None:
    """The number that a level stands for. 001 is a name, not a number."""
    return None if _PADDED.match(text) else _number(text)


def in_four_bytes(value: float) -> float:
    """What a fraction becomes in a column of 4-byte floats, as Stata's are by default: 999.9 is 999.900024."""
    return value if value.is_integer() or not abs(value) > 1e-30 else float(np.float32(value))


class Missing:
    """The codes for a missing value."""

    def __init__(self, codes: Iterable[str]) -> None:
        folded = set(map(fold, codes))
        self.texts = USUAL_MISSING | folded
        numbers = [value for code in folded if (value := _number(code)) is not None]
        self.numbers = frozenset([*numbers, *map(in_four_bytes, numbers)])

    def label(self, cell: object) -> str | None:
        """A person's, fold's or site's name. 99 may be one, even where it is a code for missing values."""
        text = as_text(cell)
        return None if fold(text) in self.texts and not text.isdigit() else text


def limits_among(numbers: Mapping[str, float]) -> dict[str, float]:
    """Those of a site's `numbers` that stand for a measurement, as ">9" and "9+" do. They are no codes for a gap."""
    return {text: number for text, number in numbers.items() if any(map(str.isdigit, text)) and not readings(text)}


class NumberRule:
    """`numbers` gives a number to a text such as "<9". With `yes_no`, true and false are 1 and 0."""

    def __init__(
        self, variable: Variable, numbers: Iterable[tuple[str, float]], missing: Iterable[str], yes_no: bool
    ) -> None:
        self.variable, self.missing, self.yes_no = variable, Missing(missing), yes_no
        self._fix = _FIXES.get(variable.role, "Fix the cell, or list it under 'missing'.")
        self._numbers = {_squeezed(text): number for text, number in numbers}
        self._limits = limits_among(self._numbers)
        low, high = variable.range or (-sys.float_info.max, sys.float_info.max)
        low, self.high = min(low, in_four_bytes(low)), max(high, in_four_bytes(high))
        self.low = max(low, math.ulp(0) if variable.log else 0 if variable.count or variable.role == "time" else low)

    def read(self, cell: object, settle: Callable[[Mark], Mark | None]) -> float:
        if not self.yes_no and is_truth(cell):
            raise BadCell("but only a column of 0 and 1 may say true or false. Give the number.")
        if isinstance(cell, timedelta):
            cell = self._in_its_unit(cell / DAY)
        value = cell if type(cell) is float else as_number(cell)
        if value is None:
            value = math.nan if cell is None else self._parse(str(cell), settle)
        if math.isnan(value) or (value in self.missing.numbers and _squeezed(str(cell)) not in self._limits):
            return math.nan
        if self.low <= value <= self.high and (not self.variable.count or value.is_integer()):
            return value
        raise BadCell(self._why_refused(value))

    def _parse(self, text: str, settle: Callable[[Mark], Mark | None]) -> float:
        found = readings(text)
        if not found:
            return self._from_words(text)
        if len(set(found.values())) == 1:
            return found.popitem()[1]
        if mark := settle("," if "," in text else "."):
            return found[mark]
        raise BadCell(
            f"which may mean {min(found.values(), key=abs):g} or {max(found.values(), key=abs):g}. "
            """Say which with decimal = "," or decimal = "." (on the command line, --decimal)."""
        )

    def _from_words(self, text: str) -> float:
        folded, timed = fold(text), self.variable.role == "time"
        if self._numbers and _squeezed(text) in self._numbers:
            return self._numbers[_squeezed(text)]
        if folded in self.missing.texts:
            return math.nan
        if folded in _TRUTH:
            return _TRUTH[folded]
        if timed and (duration := _DURATION.fullmatch(folded)):  # as pandas and R write one: "33 days"
            days, hours, minutes, seconds = (_number(part or "0") or 0.0 for part in duration.groups())
            return self._in_its_unit(days + (hours + (minutes + seconds / 60) / 60) / 24)
        if timed and (LIKE_A_DATE.match(folded) or as_days(folded) is not None):
            raise BadCell(f"a date. {NOT_A_DATE}")
        if not timed and folded.startswith(tuple(LIMITS)):
            raise BadCell(
                "a limit and not a number. Agree with the other sites on a number for it, "
                """and give that under 'numbers' in your config, as in numbers.crp = { "<5" = 2.5 }."""
            )
        raise BadCell(f"which is not a number. {self._fix}")

    def _in_its_unit(self, days: float) -> float:
        unit = fold(self.variable.unit or "days").removesuffix("s")
        if unit not in DAYS_IN:
            raise BadCell(f"a duration, and the study's unit is not one of {'s, '.join(DAYS_IN)}s. Give a number.")
        return days / DAYS_IN[unit]

    def _why_refused(self, value: float) -> str:
        bounds, fix = self.variable.range, self._fix
        if math.isinf(value):
            return f"which is not a finite number. {fix}"
        if value < 0 and self.variable.role == "time":
            return f"but a time to an event cannot be negative. Check the order of the dates behind it. {fix}"
        if bounds and not bounds[0] <= value <= bounds[1]:
            return f"outside the study's range of {bounds[0]:g} to {bounds[1]:g}. Check the cell and its unit."
        if self.variable.log:
            return f"but its logarithm is taken, so it must be above zero. {fix}"
        return f"but a count is a whole number from zero up. {fix}"


class LevelRule:
    """`codes` pairs each of the site's own codes with the level that it stands for."""

    def __init__(
        self, name: str, variable: Variable, codes: Collection[tuple[str, str]], missing: Iterable[str]
    ) -> None:
        levels = variable.levels or ()
        self.levels, self.missing = levels, Missing(missing)
        # What to do about an outcome's value depends on the whole column: see `checks.status`.
        self._fix = "" if variable.role == "outcome" else _FIX_A_LEVEL
        self._texts: dict[str, int] = {}
        for code, level in codes:
            if self._texts.setdefault(fold(as_text(code)), levels.index(level)) != levels.index(level):
                raise ConfigError(
                    f"levels.{name}: the code {code!r} stands for two levels (letter case does not count). "
                    "Give each level its own codes."
                )
        # Where a site numbers the levels its own way, the study's numbers mean nothing there.
        recoded = {level for code, level in codes if code and _code_value(level) is not None}
        for index, level in enumerate(levels):
            if level not in recoded:
                self._texts.setdefault(fold(level), index)
        self._numbers = self._by_value(lambda text: _TRUTH.get(text, _code_value(text)))
        self._unpadded = self._by_value(lambda text: float(text) if text.isdecimal() else None)

    def _by_value(self, value_of: Callable[[str], float | None]) -> dict[float, int]:
        found: dict[float, set[int]] = {}
        for text, index in self._texts.items():
            if (value := value_of(text)) is not None:
                for stored in (value, in_four_bytes(value)):
                    found.setdefault(stored, set()).add(index)
        return {value: min(indexes) for value, indexes in found.items() if len(indexes) == 1}

    def read(self, cell: object, label: str | None = None) -> float:
        """The level's index. `label` is the cell's value label, in a file that has them."""
        text = fold(as_text(cell))
        for spelling in (label and fold(label), isinstance(cell, str) and fold(cell), text):
            if spelling and spelling in self._texts:
                return self._texts[spelling]
        value = _TRUTH.get(text, _code_value(text))
        if value in self._numbers:
            return self._numbers[value]
        if value in self._unpadded and not isinstance(cell, str):  # a stored number cannot keep 001's zeros
            return self._unpadded[value]
        if not text and "" in self._texts:  # the site says what its empty cells stand for
            return self._texts[""]
        if text in self.missing.texts or value in self.missing.numbers or (label and fold(label) in self.missing.texts):
            return math.nan
        if text in map(fold, self.levels):
            raise BadCell(
                f"""but this site's map under 'levels' leaves out "{text}". Where a site numbers the levels its own """
                """way, the map lists each of its codes, as in { 0 = ["0", "1"], 1 = "2" }."""
            )
        listed = ", ".join(self.levels[:_LISTED_LEVELS]) + ", …" * (len(self.levels) > _LISTED_LEVELS)
        raise BadCell(
            f"{f'labelled {label!r}, ' if label else ''}but the study lists {listed}."
            f"{did_you_mean(label or text[:100], self.levels[:200])}{self._fix}"
        )


number_rule = lru_cache(maxsize=8192)(NumberRule)
level_rule = lru_cache(maxsize=8192)(LevelRule)
