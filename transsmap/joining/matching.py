"""Which of a site's columns and values are certainly the study's, and which others might be."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import permutations
from unicodedata import normalize

import numpy as np

from transsmap.drafting.survey import Column
from transsmap_shared.study import Study
from transsmap_shared.table.checks.missing_codes import says_missing
from transsmap_shared.table.dates import LIKE_A_DATE, as_days
from transsmap_shared.table.people import likeness_to_person
from transsmap_shared.text import fold, words

ZERO_ONE = ("0", "1")
BY_NAME = "by its name"

_NO_OR_YES = (("no", "n", "false", "nein", "nei", "nej", "nee", "non"), ("yes", "y", "true", "ja", "oui"))
_COMMONPLACE = re.compile(r"[\W\d]*|\w|low|medium|high|none|mild|moderate|severe|(ab)?normal|(pos|neg)\w*|left|right")
_BRACKETED = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")
_FORMS = [mark.join([*order, year]) for order in permutations(("%d", "%m")) for mark in "/-." for year in ("%Y", "%y")]
_MOST_DATES = 8


def levels_of(study: Study, name: str) -> tuple[str, ...]:
    """A category's levels, 0 and 1 for a column that the figures say has only those, and otherwise none."""
    declared, variable = study.declared.get(name), study.variables.get(name)
    return (variable and variable.levels) or (ZERO_ONE if declared and declared.zero_or_one else ())


def values_of(column: Column) -> list[str]:
    """Its different values as text, or as the file's labels for them. Letter case does not count."""
    return sorted({fold(value): value for value in column.text.drop_nulls().unique().sort()}.values())


def as_digit(word: str) -> str:
    """0 for a word that says no, 1 for one that says yes, and otherwise nothing."""
    return next((digit for digit, said in zip(ZERO_ONE, _NO_OR_YES, strict=True) if fold(word) in said), "")


def level_meant(study: Study, name: str, value: str) -> str | None:
    """The one level that a value spells: by its name, by its label, or as a word for no or yes."""
    levels = levels_of(study, name)
    tests: list[Callable[[str], bool]] = [
        lambda level: fold(level) == fold(value),
        lambda level: _spaced(value) in (_spaced(level), _spaced(study.label(name, level))),
        lambda level: as_digit(value) == (level if levels == ZERO_ONE else as_digit(level)) != "",
    ]
    found = next((some for test in tests if (some := [*filter(test, levels)])), [])
    return found[0] if len(found) == 1 else None


def certain_columns(study: Study, columns: Sequence[Column]) -> dict[str, tuple[Column, str]]:
    """Each of the study's columns that one of the site's certainly is, with the reason.

    The tests run from the strongest to the weakest, and one counts only where it pairs the two with nothing else.
    """
    names, free = [*study.variables, *filter(None, [study.id])], [column for column in columns if column.name]
    folded = {name: fold(name) for name in (*names, *(column.name for column in free))}
    tests: dict[str, Callable[[str, Column], bool]] = {
        "": lambda name, column: folded[name] == folded[column.name],
        BY_NAME: lambda name, column: _bare(name) == _named(study, name, column.name),
        "by its label": lambda name, column: (
            not {_bare(name), _bare(study.label(name))}.isdisjoint(
                _named(study, name, text) for text in (column.name, column.label)
            )
        ),
        "by its values": lambda name, column: _has_its_levels(study, name, column),
    }
    found: dict[str, tuple[Column, str]] = {}
    for reason, test in tests.items():
        pairs = [(name, column) for name in names for column in free if test(name, column)]
        paired = Counter(each for pair in pairs for each in pair)
        for name, column in pairs:
            alone = paired[name] == paired[column] == 1
            # "Gender" with male and female is `sex`, but "donor sex" need not be.
            if alone and (reason != "by its values" or len(words(normalize("NFC", column.name)).split()) == 1):
                found[name] = column, reason
        names = [name for name in names if not paired[name]]
        free = [column for column in free if not paired[column]]
    return found


def candidates(study: Study, name: str, free: Sequence[Column]) -> list[Column]:
    """The columns whose values could be this one's, the likeliest first."""
    levels, declared = levels_of(study, name), study.declared.get(name)

    def likeness(column: Column) -> float:
        ours, theirs = (_bare(name), _bare(study.label(name))), (_bare(column.name), _bare(column.label))
        score = max(SequenceMatcher(None, one, other).ratio() for other in theirs for one in ours)
        if name == study.id:
            return score + likeness_to_person(column.name, column.glance)
        if levels:
            return score + 0.5 * float(np.mean([bool(level_meant(study, name, each)) for each in values_of(column)]))
        if declared is None or declared.mean is None or not np.isfinite(column.numbers).any():
            return score
        middle, (mean, deviation) = float(np.nanmedian(column.numbers)), declared.moments
        return score + 0.3 * (abs((np.log(max(middle, 1e-300)) if declared.transform else middle) - mean) < deviation)

    def fits(column: Column) -> bool:
        if name == study.id or not len(column.glance):
            return name == study.id
        if likeness_to_person(column.name, column.glance) == 3:
            return False
        if levels:
            return column.glance.n_unique() <= 2 * len(levels) + 2
        return bool(np.isfinite(column.numbers).any()) or all(map(as_digit, column.glance))

    return sorted(filter(fits, free), key=likeness, reverse=True)


def spans(free: Sequence[Column]) -> Iterator[tuple[Column, Column, str | None]]:
    """Each start and end among the columns of dates, with each form in which the end is hardly ever the earlier."""
    dated = [column for column in free if len(column.glance) and all(map(_may_be_date, column.glance[:20]))]
    for start, end in permutations(dated[:_MOST_DATES], 2):
        pairs = [pair for pair in zip(start.text[:200], end.text[:200], strict=True) if all(pair)]
        for form in (None, *_FORMS):
            days = np.array([[as_days(cell, form) for cell in pair] for pair in pairs], dtype=float).reshape(-1, 2)
            if len(days) and np.mean(days[:, 1] >= days[:, 0]) > 0.9:
                yield start, end, form
                if form is None:
                    break


def _may_be_date(text: str) -> bool:
    return as_days(text) is not None or bool(LIKE_A_DATE.match(text))


def _has_its_levels(study: Study, name: str, column: Column) -> bool:
    """Whether it holds this predictor's levels and nothing else, and they are not words that any column might hold."""
    levels = study.predictors[name].levels if name in study.predictors else None
    if not levels or column.glance.n_unique() > 3 * len(levels):
        return False
    meant: Mapping[str, str | None] = {v: level_meant(study, name, v) for v in values_of(column) if not says_missing(v)}
    telling = [each for each in map(fold, meant) if not _COMMONPLACE.fullmatch(each) and not as_digit(each)]
    return all(meant.values()) and len({*meant.values()}) >= 2 and (len(telling) >= 2 or {*map(fold, meant)} == {*"mf"})


def _named(study: Study, name: str, text: str) -> str | None:
    """A header or label to compare, less the unit in brackets if that is the study's own."""
    unit = study.variables[name].unit if name in study.variables else None
    parts = _BRACKETED.fullmatch(text)
    return _bare(parts[1] if parts and unit and _bare(parts[2]) == _bare(unit) else text) or None


def _bare(text: str) -> str:
    """Signs such as % and + are kept: "neutrophils %" is not "neutrophils"."""
    return re.sub(r"(?<!\d)[\s_.\-]+|[\s_.\-]+(?!\d)", "", fold(text))


def _spaced(text: str) -> str:
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", fold(text))
