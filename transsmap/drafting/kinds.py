"""What kind of predictor a column makes: a category, a number, or none."""

import re
from collections.abc import Iterable, Iterator

from transsmap.drafting.survey import MAX_LEVELS, Column
from transsmap_shared.text import words
from transsmap_shared.thresholds import FEW_PEOPLE

MAX_CODES = 8
"""With more values than this, a column holds codes only if its name says so."""

_NAMES_A_CATEGORY = re.compile(
    r"\b(race|ethnic\w*|sex|gender|marital|religion|language|occupation|insurance|region|ward|unit|arm|group|type"
    r"|cat|category|code|status|diagnosis|histology|cause|mode|source|method|location)$"
)
_NAMES_A_QUANTITY = re.compile(
    r"^(n|no|nr|num|number)\b|\b(num|number|count|total|sum|score|index|scale|age|year|dose|size|parity|children)\b"
    r"|\w{2}[^\Wsui]s$"  # a plural, such as visits or days
)


def is_category(column: Column) -> bool:
    """Judged after `Survey.tally`. Levels can follow any line, so in doubt they are the safer draft."""
    if not column.numeric or column.levels.keys() == {"0", "1"}:
        return True
    if not column.may_be_codes or column.is_scale or len(column.levels) > MAX_LEVELS:
        return False
    name = words(column.name)
    if _NAMES_A_CATEGORY.search(name):
        return True
    few_and_common = len(column.levels) <= MAX_CODES and not any(level.rare for level in column.levels.values())
    return few_and_common and not _NAMES_A_QUANTITY.search(name)


def width(column: Column) -> int:
    """How many coefficients it takes."""
    return len(column.levels) - 1 if is_category(column) else 1


def levels_of(column: Column) -> list[str]:
    """The commonest first, as the reference: a site where that is small releases nothing for the column."""
    levels = [column.levels[key] for key in sorted(column.levels)]
    reference = levels[0] if column.levels.keys() == {"0", "1"} else max(levels, key=lambda level: level.rows)
    return [reference.spelling, *(level.spelling for level in levels if level is not reference)]


def why_unfit(column: Column) -> str | None:
    """Why it can be neither a category nor a number."""
    if not column.filled:
        return "it is empty"
    if column.fault:
        return column.fault.rstrip(".")
    if column.constant:
        return "it has one value only"
    if not is_category(column) or column.levels.keys() == {"0", "1"}:
        return None
    if len(column.levels) > MAX_LEVELS:
        return f"it has more than {MAX_LEVELS} different texts, as identifiers and free text do"
    if rare := [level.spelling for level in column.levels.values() if level.rare]:
        return (
            f"fewer than {FEW_PEOPLE} people have {', '.join(map(repr, rare))}, which the study file would reveal. "
            "To use it, add it with levels that all sites know, and map rare codes to those under 'levels'"
        )
    return None


def second_looks(columns: Iterable[Column]) -> Iterator[str]:
    """Notes on the columns of a few whole numbers, whose kind is a guess."""
    coded = [column for column in columns if column.may_be_codes and len(column.levels) > 2]
    if names := ", ".join(repr(column.name) for column in coded if is_category(column)):
        yield f"Drafted as categories, though they hold numbers: {names}. For a count or a score, remove 'levels'."
    few = [
        column for column in coded if len(column.levels) <= MAX_CODES and not (is_category(column) or column.is_scale)
    ]
    if names := ", ".join(repr(column.name) for column in few if not _NAMES_A_QUANTITY.search(words(column.name))):
        yield f"Drafted as numbers, though they have few values: {names}. If one is a category, give it 'levels'."
