"""The [outcome] of a drafted study: each way in which its columns can be read. With several, the user chooses."""

import re
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np

from transsmap.drafting.survey import Column, Level
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.table.checks.missing_codes import people_of
from transsmap_shared.text import did_you_mean, fold, words
from transsmap_shared.thresholds import FEW_PEOPLE

Readings = dict[str, dict[str, Any]]
"""For each reading in words, the keys that give it. A lone reading needs no words."""

MAX_STATUSES = 6
PEOPLE_A_COEFFICIENT = 4

_NON_EVENT = re.compile(
    r"0|n|f|no|non|nein|nee|none|never|false|neg|negative|absent|alive|living|control|healthy|benign|normal|unchecked"
    r"|(surviv|censor)\w*|.*\bfree|(0|no|not|non|without)\W.*"
)
_EVENT = re.compile(r"y|t|yes|ja|oui|true|pos|positive|present|checked|dead|died|death|deceased|expired|case|event")
_YES_OR_NO = re.compile(r"0|1|n|y|f|t|no|yes|non|oui|nein|nee|ja|false|true|(un)?checked")
_NAMES_CENSORING = re.compile(r"\b(cnsr|cens\w*|alive|living|survived|survivor|free)\b")


def outcome_readings(
    table: str, column: Column, family: str | None, time: Column | None, event: str | None = None
) -> Readings:
    """The ways to read an outcome's column, the likeliest first.

    Parameters
    ----------
    table
        What a message calls the table.
    column, time
        The outcome, and for a time to an event its time, after `Survey.tally`.
    family, event
        What the user has said, if anything: the family, and the value that is the event.

    Returns
    -------
    Readings
        For a status of "Relapse" and "Remission", one reading with each as the event.
    """
    about = f"{table}: the outcome {column.name!r}"
    if not column.filled:
        raise TableError(f"{about} is empty. Choose another.")
    found: Readings = {}
    for meaning, keys in column.readings.items():
        levels = column.levels | column.doubtful_levels if "range" in keys else column.levels
        kind = "cox" if time else family or ("binomial" if len(levels) == 2 else "gaussian")
        own: dict[str, Any] = {"column": column.name, "family": kind} | ({"time": time.name} if time else {})
        if kind in ("cox", "binomial"):
            if kind == "binomial" and len(levels) > len(column.levels) == 2:
                continue  # --family has said that the third value is no outcome
            keys.pop("range", None)
            parts = _event_readings(about, column.name, levels, event, timed=bool(time))
        else:
            _check_number(about, column, event)
            parts = {"": {}}
        found |= combined({meaning: own | keys}, parts)
    return found


def combined(first: Readings, second: Readings) -> Readings:
    """Each reading of one thing with each reading of another."""
    return {"; ".join(filter(None, [a, b])): first[a] | second[b] for a in first for b in second}


def _check_number(about: str, column: Column, event: str | None) -> None:
    if column.constant:
        raise TableError(f"{about} has one value only. Choose another.")
    if not column.numeric:
        raise TableError(
            f"{about} holds text, such as {column.glance[0][:40]!r}. An outcome is a number, or one of two values."
        )
    if column.fault:
        raise TableError(f"{about} cannot be read: {column.fault}")
    if event:
        raise ConfigError(f"{about} has more than two values, so none is the event. Drop --event, or give --time.")


def _event_readings(about: str, name: str, levels: Mapping[str, Level], event: str | None, *, timed: bool) -> Readings:
    spellings = {key: levels[key].spelling for key in sorted(levels)}
    if timed and len(levels) == 1:  # nobody is censored
        (only,) = levels
        spellings = {"0": "0", "1": "1"} if only in ("0", "1") else {"censored": "censored"} | spellings
    if len(levels) > (MAX_STATUSES if timed else 2) or not levels:
        fix = "With --time, it says how follow-up ended." if timed else "It is not binomial, so drop --family."
        raise ConfigError(f"{about} has more than {MAX_STATUSES if timed else 'two'} values. {fix}")
    if event and fold(event) not in spellings:
        raise ConfigError(f"{about} has no value {event!r}.{did_you_mean(event, spellings.values())} Check --event.")
    pairs = [pair for pair in permutations(spellings, 2) if not event or pair[1] == fold(event)]
    pairs = [pair for pair in list(_likely(name, pairs, [*spellings], timed=timed)) or pairs if pair[1] in levels]
    if not pairs:
        raise TableError(f"{about} has one value only{', and no event' * timed}. Choose another.")
    everyday = (_NON_EVENT, _EVENT, re.compile(r"[-\d]+"))
    if not event and any(levels[key].rare and not any(each.fullmatch(key) for each in everyday) for key in levels):
        raise TableError(
            f"{about} has a value that fewer than {FEW_PEOPLE} people have, which the study file would reveal. "
            "If all sites know its values, name the event with --event."
        )
    found: Readings = {}
    for none, happened in pairs:
        keys = {"levels": [spellings[none], spellings[happened]]}
        if (none, happened) == ("0", "1") and len(pairs) == 1 and not _NAMES_CENSORING.search(words(name)):
            keys = {}
        meaning = f"{spellings[happened]!r} is the event"
        if competing := [spelling for key, spelling in spellings.items() if key not in (none, happened)]:
            keys["competing"] = competing
            meaning += f", {spellings[none]!r} is censored, and {' or '.join(map(repr, competing))} is another cause"
        found[meaning * (len(pairs) > 1)] = keys
    return found


def _likely(name: str, pairs: list[tuple[str, str]], values: list[str], *, timed: bool) -> Iterator[tuple[str, str]]:
    """Of the pairs of a non-event and an event, those that the words leave open."""
    if timed and all(map(_YES_OR_NO.fullmatch, values)) and _NAMES_CENSORING.search(words(name)):
        # CDISC defines CNSR. Under any other such name, 1 is the event in some well-known tables and not in others.
        yield from (pair for pair in pairs if "cnsr" not in words(name).split() or _NON_EVENT.fullmatch(pair[1]))
        return
    for none, event in pairs:
        negated = re.fullmatch(rf"(un|in|non|not)\W?{re.escape(event)}", none)
        plain = not timed and _EVENT.fullmatch(event) and not _EVENT.fullmatch(none)  # "dead" may be a competing cause
        if negated or plain or (_NON_EVENT.fullmatch(none) and not _NON_EVENT.fullmatch(event)):
            yield none, event


class Cohort:
    """The surveyed rows as the model would see them, under the likeliest of the outcome's `readings`."""

    def __init__(self, readings: Readings, outcome: Column, time: Column | None, person: Column | None) -> None:
        keys = next(keys for keys in readings.values() if set(outcome.doubts) <= set(keys.get("missing", ())))
        values = outcome.numbers
        if levels := keys.get("levels"):
            is_event = (outcome.text.str.to_lowercase() == levels[1].lower()).fill_null(False)
            values = np.where(outcome.known, is_event, np.nan)
        if time:
            time.as_time(values)
        self.outcome, self.time = outcome, time
        self.events = values if keys["family"] in ("cox", "binomial") else None
        self.y = _excess(values, time.numbers) if time else values  # a number in which to look for bends
        self.usable = ~np.isnan(self.y)
        self.people = people_of(np.arange(len(values)), person.text if person else None)
        self.room = self.count(self.usable) // PEOPLE_A_COEFFICIENT  # how many coefficients the rows can bear

    def count(self, rows: Flags) -> int:
        return len(np.unique(self.people[rows]))


def _excess(events: Floats, time: Floats) -> Floats:
    """Each row's events less those expected, by the Nelson–Aalen hazard."""
    known, excess = ~np.isnan(events + time), np.full(len(time), np.nan)
    _, moment, leaving = np.unique(time[known], return_inverse=True, return_counts=True)
    hazard = np.cumsum(np.bincount(moment, events[known]) / np.cumsum(leaving[::-1])[::-1])
    excess[known] = events[known] - hazard[moment]
    return excess
