"""A first study file from a site's table.

The file goes to other sites, so it holds names, common levels, round knots and rough figures only.
All else is in the notes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transsmap.drafting.curves import curved_columns, round_knots
from transsmap.drafting.figures import rough_figures, sample_of
from transsmap.drafting.hindsight import entry_readings, why_hindsight
from transsmap.drafting.identifiers import find_person, is_follow_up, why_no_predictor
from transsmap.drafting.kinds import is_category, may_be_category
from transsmap.drafting.outcome import Readings, combined, outcome_readings, response
from transsmap.drafting.survey import MAX_LEVELS, Column, Survey
from transsmap.drafting.toml_text import Choice
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.table.checks.shape import SEPARATE_ROWS
from transsmap_shared.text import fold, words
from transsmap_shared.thresholds import FEW_PEOPLE

MAX_INCOMPLETE = 0.05  # of the rows that have the outcome, beyond which the draft imputes
PEOPLE_A_COEFFICIENT = 4

_FIGURES = ("mean", "sd", "times", "risks", "competing_risks")
_USUAL_CODES = {-9, -99, -999, -9999, 999, 9999, 99999}


@dataclass(frozen=True)
class Draft:
    content: dict[str, Any]  # the keys of a study file
    notes: list[str]  # for the owner alone: they may quote a cell


@dataclass(frozen=True)
class _Cohort:
    """The surveyed rows, as the model would see them."""

    y: Floats  # NaN in a row without the outcome
    people: Ints
    events: Floats | None  # of an outcome with two values

    def having(self, known: Flags) -> Flags:
        return known & ~np.isnan(self.y)

    def count(self, known: Flags) -> int:
        return len(np.unique(self.people[self.having(known)]))


def draft_study(
    table: Table,
    outcome_name: str,
    family: str | None = None,
    missing: Sequence[str] = (),
    time_name: str | None = None,
    *,
    event: str | None = None,
    entry_name: str | None = None,
) -> Draft:
    """Draft a study of one column of a table. The parameters are the options of `transsmap init`.

    Returns
    -------
    Draft
        Where the table can be read in several ways, a `Choice` stands in place of the keys.

    Examples
    --------
    >>> print(study_text(draft_study(Table("rows.csv"), "died", time_name="days").content))  # doctest: +SKIP
    """
    names = [outcome_name, *filter(None, [time_name, entry_name])]
    survey = Survey(table, names, missing)
    given = survey.find(names)
    outcome, time = given[0], given[1] if time_name else None
    if len(set(given)) < len(given):
        raise ConfigError("--time names the outcome, or --entry one of the two. Give each option its own column.")
    person, kept, left_out = _by_their_names(table, survey.columns, given)
    survey.tally([*given, *kept], person, outcome if time else None)

    readings = outcome_readings(table.name, outcome, family, time, event)
    likeliest = next(keys for keys in readings.values() if set(outcome.doubts) <= set(keys.get("missing", ())))
    if time:
        time.as_time(response(outcome, likeliest, None))
    cohort = _cohort(outcome, likeliest, time, person)
    if time:
        entries = {"": {"entry": given[2].name}} if entry_name else entry_readings(kept, time, cohort.people)
        kept = [column for column in kept if {"entry": column.name} not in entries.values()]
        ends = {meaning: keys for meaning, keys in time.readings.items() if "missing" not in keys}
        readings = combined(combined(readings, entries), ends)
    left_out |= {c: why for c in kept if (why := _why_unfit(c) or _why_uninformative(c, cohort, (outcome, time)))}
    left_out |= _beyond_the_rows([column for column in kept if column not in left_out], cohort)
    kept = [column for column in kept if column not in left_out]
    notes = [*_notes(readings, person, given, kept), *_left_out_notes(left_out)]
    if not kept:
        raise TableError("\n".join([f"{table.name} has no column that could be a predictor.", *notes]))

    top: dict[str, Any] = {"name": _name(outcome.name), "missing": list(missing), "id": person and person.name}
    parts = {outcome: readings, **_linear(kept, cohort)}
    notes += _measure(table, top, parts)
    for column, each in parts.items():
        for keys in each.values():
            keys |= column.labels(keys.get("levels", ()) if "sd" in keys or "levels" in keys else ("0", "1"))
    linear = {column.name: _column_entry(column, parts[column]) for column in kept}
    if asked := ", ".join(repr(column.name) for column, each in parts.items() if "" not in each):
        notes.append(f"The table cannot settle how to read {asked}. The draft loads once you answer its CHOOSE lines.")
    return Draft(top | {"outcome": _outcome_entry(outcome, readings), "linear": linear}, notes)


def _by_their_names(
    table: Table, columns: list[Column], given: list[Column]
) -> tuple[Column | None, list[Column], dict[Column, str]]:
    """At a glance: the column that tells people apart, those that may be predictors, and why the rest are not."""
    others = [column for column in columns if column not in given]
    behind = {fold(name) for column in given for name in table.layout.behind(column.name)}
    left_out = {column: "the outcome is derived from it" for column in others if fold(column.name) in behind}
    left_out |= _unusable_names(others)
    person = find_person(column for column in others if column not in left_out)
    others = [column for column in others if column is not person]
    left_out = {column: why for column in others if (why := why_no_predictor(column))} | left_out
    return person, [column for column in others if column not in left_out], left_out


def _measure(table: Table, top: dict[str, Any], parts: Mapping[Column, Readings]) -> list[str]:
    """Read the table in each way that is drafted, and add the figures, `impute` and `baseline`. Returns notes.

    Reading it also shows now what would stop a fit.
    """
    notes, failures, lacking = [], [], dict[str, None]()
    for turn in range(turns := max(map(len, parts.values()))):
        chosen = {column.name: [*each.values()][min(turn, len(each) - 1)] for column, each in parts.items()}
        outcome, *_ = chosen.values()
        study = Study.from_dict(top | {"impute": True, "outcome": outcome, "linear": dict([*chosen.items()][1:])})
        try:
            rows = sample_of(study, table)
        except TableError as failure:
            failures.append(failure)
            if len(failures) == turns:
                raise failures[0] from None
            continue  # whoever chooses this reading is told why it cannot be fitted
        figures = rough_figures(study, rows)
        for name, keys in chosen.items():
            keys |= figures.get(name, {})
        share = 1 - len(rows.complete()) / max(len(rows), 1)
        lopsided = LeftOut(study.model_copy(update={"impute": False}))
        lopsided.add(rows)
        if "impute" not in top and (share > MAX_INCOMPLETE or any(lopsided.found())):
            top["impute"] = True
            notes.append(f"{share:.0%} of the rows lack a predictor, so the draft keeps them with impute = true.")
        lacking |= dict.fromkeys(name for name in chosen if name not in figures)
    if lacking:
        notes.append(f"Too few people to draft figures for {', '.join(map(repr, lacking))}. Add them by hand.")
    else:
        top["baseline"] = "shared"
    return notes + [f"One of the answers could not be fitted as the table is. {failure}" for failure in failures[:1]]


def _column_entry(column: Column, readings: Readings) -> dict[str, Any] | Choice:
    if "" in readings:
        return readings[""]
    question = f"Is {' or '.join(column.doubts)} a real value here, or a code for an unknown one?"
    if column.mixed_units:
        question = "Are its values all in one unit? If not, convert them and draft again."
    return Choice(question, {meaning: {column.name: keys} for meaning, keys in readings.items()})


def _outcome_entry(column: Column, readings: Readings) -> dict[str, Any]:
    """The keys that all the readings share, and a choice among the rest."""
    if "" in readings:
        return readings[""]
    first, *others = readings.values()
    open_keys = {"range", *_FIGURES}
    shared = {k: v for k, v in first.items() if k not in open_keys and all(each.get(k) == v for each in others)}
    answers = {meaning: {k: v for k, v in keys.items() if k not in shared} for meaning, keys in readings.items()}
    key = next(key for keys in answers.values() for key in keys)
    questions = {
        "levels": f"Which value of {column.name!r} is the event?",
        "entry": "Did follow-up begin at time 0 for everyone?",
        "range": "Are the values that lie apart from the others real?",
    }
    return shared | {key: Choice(questions.get(key, "What do the outcome's values mean?"), answers)}


def _name(outcome: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", outcome.casefold()))[:80] or "study"


def _cohort(outcome: Column, keys: dict[str, Any], time: Column | None, person: Column | None) -> _Cohort:
    y = response(outcome, keys, time)
    people = person.text.hash().to_numpy().view(np.int64) if person else np.arange(len(y))
    return _Cohort(y, people, response(outcome, keys, None) if keys["family"] in ("cox", "binomial") else None)


def _unusable_names(columns: list[Column]) -> dict[Column, str]:
    counts = Counter(fold(column.name) for column in columns)
    reasons = {}
    for column in columns:
        if not column.name:
            reasons[column] = "it has no name"
        elif counts[fold(column.name)] > 1:
            reasons[column] = "the header has that name twice"
        elif ":" in column.name:
            reasons[column] = "in a study, ':' marks an interaction. Add it under another name, mapped by 'columns'"
    return reasons


def _why_unfit(column: Column) -> str | None:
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


def _why_uninformative(column: Column, cohort: _Cohort, given: tuple[Column, Column | None]) -> str | None:
    """Why a readable column says nothing of the outcome, or says what is known only afterwards."""
    if cohort.events is not None and is_follow_up(column):
        return "it looks like follow-up time, which is known only afterwards. To model a time to the event, use --time"
    if not column.known.any() or np.isnan(cohort.y).all():  # its values lie past the surveyed rows
        return None
    if not (with_outcome := cohort.having(column.known)).any():
        return f"no row that has the outcome has a value for it. {SEPARATE_ROWS.rstrip('.')}"
    if cohort.count(column.known) < min(FEW_PEOPLE, cohort.count(np.ones_like(with_outcome)) / 2):
        return f"fewer than {FEW_PEOPLE} people have both it and the outcome"
    if why := why_hindsight(column, *given):
        return why
    if cohort.events is not None and np.ptp(cohort.events[with_outcome]) == 0:
        alike = np.mean(cohort.events[~np.isnan(cohort.y)] == cohort.events[with_outcome][0])
        if alike ** cohort.count(column.known) < 1e-3:
            return "it has a value under one outcome only, so it gives the outcome away"
    return None


def _width(column: Column) -> int:
    return len(column.levels) - 1 if is_category(column) else 1


def _room(cohort: _Cohort) -> int:
    """How many coefficients the rows can bear."""
    return cohort.count(np.ones(len(cohort.y), bool)) // PEOPLE_A_COEFFICIENT


def _beyond_the_rows(columns: list[Column], cohort: _Cohort) -> dict[Column, str]:
    size, room, reasons = 0, _room(cohort), {}
    for column in sorted(columns, key=lambda column: -column.known.sum()):
        if size and size + _width(column) > room:
            reasons[column] = 'there are too few rows for more coefficients. For many, see penalty = "lasso"'
        else:
            size += _width(column)
    return reasons


def _linear(columns: list[Column], cohort: _Cohort) -> dict[Column, Readings]:
    keys: dict[Column, dict[str, Any]] = {c: {"levels": _levels(c)} if is_category(c) else {} for c in columns}
    numbers = {column.name: column for column in columns if not keys[column]}
    # Age seldom acts in a straight line, even where one site has too few rows to show it.
    ages = [name for name, column in numbers.items() if "age" in words(name).split() and not column.may_be_codes]
    bent = curved_columns(cohort.y, {name: column.numbers for name, column in numbers.items()})
    complete = cohort.having(np.logical_and.reduce([column.known for column in columns]))
    imputes = complete.sum() < (1 - MAX_INCOMPLETE) * np.count_nonzero(~np.isnan(cohort.y))
    room = _room(cohort) - sum(map(_width, columns))
    for name in dict.fromkeys([*ages[:1], *bent]):
        column = numbers[name]
        used = cohort.having(column.known) if imputes else complete
        if knots := round_knots(column.numbers[used], cohort.people[used], most=max(room, 1)):
            keys[column]["knots"] = knots
            room -= len(knots)
    return {column: _readings(column, keys[column]) for column in columns}


def _readings(column: Column, keys: dict[str, Any]) -> Readings:
    found = {meaning: keys | codes for meaning, codes in column.readings.items()}
    for each in found.values():
        if "range" in each:
            each.pop("levels", None)
    if "levels" in keys and column.doubts and not any(level.rare for level in column.doubtful_levels.values()):
        own = {"levels": [*keys["levels"], *column.doubts]} | ({"missing": column.codes} if column.codes else {})
        found[f"{' and '.join(column.doubts)} is a level of its own"] = own
    return found


def _levels(column: Column) -> list[str]:
    """The commonest first, as the reference: a site where that is small releases nothing for the column."""
    spellings = [column.levels[key].spelling for key in sorted(column.levels)]
    if spellings == ["0", "1"]:
        return spellings
    reference = max(spellings, key=lambda spelling: column.levels[fold(spelling)].rows)
    return [reference, *(spelling for spelling in spellings if spelling != reference)]


def _notes(readings: Readings, person: Column | None, given: list[Column], kept: list[Column]) -> Iterator[str]:
    outcome = readings.get("", {})
    if pair := outcome.get("levels"):
        yield f"The event is drafted as {pair[1]!r}. If it is {pair[0]!r}, draft again with --event."
    if entry := outcome.get("entry"):
        yield f"{entry!r} is drafted as the time at which each row's follow-up began."
    if person:
        yield f"{person.name!r} repeats, so it is drafted as the id of people with several rows."
    for column in (*given, *kept):
        if column.codes:
            yield (
                f"{column.name!r} has {' and '.join(column.codes)}, which is drafted as a code for a missing value. "
                "If it is real, replace 'missing' with a 'range' that covers it."
            )
        elif column.mixed_units:
            yield f"{column.name!r} {column.mixed_units}"
        elif column is not given[0] and column in given:
            if column.doubts:
                yield f"{column.name!r} has {' and '.join(column.doubts)}. If that is no real time, fix those cells."
        elif code := _lone_code(column):
            yield f"{column.name!r} has the value {code:g}. If that means missing, add --missing={code:g}."
    coded = [column for column in kept if column.may_be_codes and len(column.levels) > 2]
    if names := ", ".join(repr(column.name) for column in coded if is_category(column)):
        yield f"Drafted as categories, though they hold numbers: {names}. For a count or a score, remove 'levels'."
    if names := ", ".join(repr(c.name) for c in coded if not is_category(c) and may_be_category(c)):
        yield f"Drafted as numbers, though they have few values: {names}. If one is a category, give it 'levels'."


def _lone_code(column: Column) -> float | None:
    """A usual code at either end, where too few rows have it to be sure."""
    for code in _USUAL_CODES.intersection([column.low, column.high]):
        rest = column.numbers[(column.numbers != code) & column.known]
        if len(rest) and (rest.min() >= 0 if code < 0 else rest.max() < code / 2):
            return code
    return None


def _left_out_notes(left_out: dict[Column, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for column, why in sorted(left_out.items(), key=lambda each: each[0].place):
        if column.name or len(column.glance):
            names.setdefault(why, []).append(repr(column.name) if column.name else f"column {column.place + 1}")
    return [f"Left out {', '.join(columns)}: {why}." for why, columns in names.items()]
