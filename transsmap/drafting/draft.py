"""A first study file from a site's table.

The file goes to other sites, so it holds names, common levels, round knots and rough figures only.
All else is in the notes.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from transsmap.drafting.curves import curved_columns, round_knots
from transsmap.drafting.figures import rough_figures, sample_of
from transsmap.drafting.hindsight import entry_readings, why_uninformative
from transsmap.drafting.identifiers import find_person, unusable_names, why_no_predictor
from transsmap.drafting.kinds import is_category, levels_of, second_looks, why_unfit, width
from transsmap.drafting.outcome import Cohort, Readings, combined, outcome_readings
from transsmap.drafting.study_text import study_text
from transsmap.drafting.survey import Column, Survey
from transsmap_shared.data.dataset import MANY_GAPS
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.table.checks.left_out import LeftOut
from transsmap_shared.text import words

_USUAL_CODES = {-9, -99, -999, -9999, 999, 9999, 99999}


def draft_study(
    table: Table,
    outcome_name: str,
    family: str | None = None,
    missing: Sequence[str] = (),
    time_name: str | None = None,
    *,
    event: str | None = None,
    entry_name: str | None = None,
) -> tuple[str, list[str]]:
    """Draft a study of one column of a table. The parameters are the options of `transsmap init`.

    Returns
    -------
    tuple
        The file's text, with a line that says CHOOSE where the table can be read in several ways, and notes. The notes
        are for the owner alone, since they may quote a cell.

    Examples
    --------
    >>> text, notes = draft_study(Table("rows.csv"), "died", time_name="days")  # doctest: +SKIP
    """
    names = [outcome_name, *filter(None, [time_name, entry_name])]
    survey = Survey(table, names, missing)
    given = survey.find(names)
    outcome, time = given[0], given[1] if time_name else None
    if len(set(given)) < len(given):
        raise ConfigError("--time names the outcome, or --entry one of the two. Give each option its own column.")
    others = [column for column in survey.columns if column not in given]
    left_out = unusable_names(others, (name for column in given for name in table.layout.behind(column.name)))
    person = find_person(column for column in others if column not in left_out)
    left_out = {
        column: why for column in others if column is not person and (why := why_no_predictor(column))
    } | left_out
    kept = [column for column in others if column is not person and column not in left_out]
    survey.tally([*given, *kept], person, outcome if time else None)

    readings = outcome_readings(table.name, outcome, family, time, event)
    cohort = Cohort(readings, outcome, time, person)
    if time:
        entries = {"": {"entry": given[2].name}} if entry_name else entry_readings(kept, time, cohort.people)
        kept = [column for column in kept if {"entry": column.name} not in entries.values()]
        ends = {meaning: keys for meaning, keys in time.readings.items() if "missing" not in keys}
        readings = combined(combined(readings, entries), ends)
    left_out |= {column: why for column in kept if (why := why_unfit(column) or why_uninformative(column, cohort))}
    left_out |= _beyond_the_rows([column for column in kept if column not in left_out], cohort.room)
    kept = [column for column in kept if column not in left_out]
    notes = [*_notes(readings, person, given, kept), *second_looks(kept), *_left_out_notes(left_out)]
    if not kept:
        raise TableError("\n".join([f"{table.name} has no column that could be a predictor.", *notes]))

    name = "-".join(re.findall(r"[^\W_]+", outcome.name.casefold()))[:80] or "study"
    top: dict[str, Any] = {"name": name, "missing": list(missing), "id": person and person.name}
    knots = _knots(kept, cohort)
    parts = {outcome: readings} | {column: _readings(column, knots.get(column)) for column in kept}
    notes += _measure(table, top, parts)
    for column, each in parts.items():
        for keys in each.values():
            keys |= column.labels(keys.get("levels", ()) if "sd" in keys or "levels" in keys else ("0", "1"))
    if asked := ", ".join(repr(column.name) for column, each in parts.items() if "" not in each):
        notes.append(f"The table cannot settle how to read {asked}. The draft loads once you answer its CHOOSE lines.")
    return study_text(top, parts), notes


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
        if "impute" not in top and (share > MANY_GAPS or any(lopsided.found())):
            top["impute"] = True
            notes.append(f"{share:.0%} of the rows lack a predictor, so the draft keeps them with impute = true.")
        lacking |= dict.fromkeys(name for name in chosen if name not in figures)
    if lacking:
        notes.append(f"Too few people to draft figures for {', '.join(map(repr, lacking))}. Add them by hand.")
    else:
        top["baseline"] = "shared"
    return notes + [f"One of the answers could not be fitted as the table is. {failure}" for failure in failures[:1]]


def _beyond_the_rows(columns: list[Column], room: int) -> dict[Column, str]:
    size, reasons = 0, {}
    for column in sorted(columns, key=lambda column: -column.known.sum()):
        if size and size + width(column) > room:
            reasons[column] = 'there are too few rows for more coefficients. For many, see penalty = "lasso"'
        else:
            size += width(column)
    return reasons


def _knots(columns: list[Column], cohort: Cohort) -> dict[Column, list[float]]:
    numbers = {column: column.numbers for column in columns if not is_category(column)}
    # Age seldom acts in a straight line, even where one site has too few rows to show it.
    ages = [column for column in numbers if "age" in words(column.name).split() and not column.may_be_codes]
    complete = np.logical_and.reduce([cohort.usable, *(column.known for column in columns)])
    imputes = complete.sum() < (1 - MANY_GAPS) * cohort.usable.sum()
    room, knots = cohort.room - sum(map(width, columns)), {}
    for column in dict.fromkeys([*ages[:1], *curved_columns(cohort.y, numbers)]):
        used = cohort.usable & column.known if imputes else complete
        knots[column] = round_knots(column.numbers[used], cohort.people[used], most=max(room, 1))
        room -= len(knots[column])
    return knots


def _readings(column: Column, knots: list[float] | None) -> Readings:
    """A predictor's keys, under each answer that its codes call for."""
    curve: dict[str, Any] = {"knots": knots} if knots else {}
    kind = {"levels": levels_of(column)} if is_category(column) else curve
    found = {meaning: (curve if "range" in keys else kind) | keys for meaning, keys in column.readings.items()}
    if "levels" in kind and column.doubts and not any(level.rare for level in column.doubtful_levels.values()):
        own = {"levels": [*kind["levels"], *column.doubts]} | ({"missing": column.codes} if column.codes else {})
        found[f"{' and '.join(column.doubts)} is a level of its own"] = own
    return found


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
