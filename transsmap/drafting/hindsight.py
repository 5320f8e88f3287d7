"""Columns that belong to the outcome or to follow-up, told by their values. None of them is known beforehand."""

import math
import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from transsmap.drafting.identifiers import is_follow_up
from transsmap.drafting.kinds import is_category
from transsmap.drafting.outcome import MAX_STATUSES, Cohort, Readings
from transsmap.drafting.survey import Column
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.table.checks.shape import SEPARATE_ROWS
from transsmap_shared.text import words
from transsmap_shared.thresholds import FEW_PEOPLE

_SAME_ORDER = 0.995  # a rank correlation
_SAME_EVENTS = 0.985  # an area under the ROC curve
_OFTEN = 0.2  # of the rows
_BY_CHANCE = 5  # rows on which a rule would fail if it held by chance
_NAMES_AN_ENTRY = re.compile(r"\b(t?start|entry|enter(ed)?|begin|from|left|trunc\w*|t0|time ?[01]|age)\b|entry|start")
_NAMES_AN_OUTCOME = re.compile(
    r"(.+ )?(cnsr|cens|censor\w*)|(vital |[a-z])?stat(us)?|event|(death|died|dead|alive|relapsed?|recur(rence)?"
    r"|progress(ion|ed)|os|pfs|dfs|rfs|efs)( (status|event|flag|ind))?|cause of death"
)
_NAMES_AN_AGE = re.compile(r"\bage|age\b")


def entry_readings(columns: Iterable[Column], time: Column, people: Ints) -> Readings:
    """The columns that may say when each row's follow-up began. Such a column is below the time in every row."""
    found: Readings = {}
    for column in filter(lambda each: each.numeric and not each.constant, columns):
        known = ~np.isnan(column.numbers + time.numbers)
        begins, ends = column.numbers[known], time.numbers[known]
        name, on_age = words(column.name), bool(_NAMES_AN_AGE.search(words(time.name)))
        named = bool(_NAMES_AN_ENTRY.search(name)) and (on_age or not _NAMES_AN_AGE.search(name))
        # Where the name says entry, a few rows that end before they begin are slips, which the reader will name.
        if known.mean() < 0.5 or begins.min() < 0 or np.mean(begins > ends) > 0.02 * named:
            continue
        if np.mean(begins == ends) > _OFTEN:
            continue
        order = np.lexsort((ends, people[known]))
        later = people[known][order][1:] == people[known][order][:-1]
        chained = later.any() and np.mean((begins[order][1:] == ends[order][:-1])[later]) > 0.5
        crossings = np.searchsorted(np.sort(ends), begins).mean()  # of the rows, were they paired at random
        if chained or (named and crossings >= _BY_CHANCE + 3 * np.sum(begins > ends)):
            return {"": {"entry": column.name}}
        unexplained = crossings >= _BY_CHANCE and not (is_follow_up(column) or _restates(column, time))
        if unexplained or (named and (begins <= ends).all() and not is_category(column)):
            found[f"{column.name!r} is when follow-up began, on the scale of {time.name!r}"] = {"entry": column.name}
    return found | {"everyone is followed from time 0" * bool(found): {}}


def why_uninformative(column: Column, cohort: Cohort) -> str | None:
    """Why a readable column says nothing of the outcome, or seems to be known only once the outcome is."""
    time, events, both = cohort.time, cohort.events, cohort.usable & column.known
    if events is not None and is_follow_up(column):
        return "it looks like follow-up time, which is known only afterwards. To model a time to the event, use --time"
    if not (column.known.any() and cohort.usable.any()):  # its values lie past the surveyed rows
        return None
    if not both.any():
        return f"no row that has the outcome has a value for it. {SEPARATE_ROWS.rstrip('.')}"
    if cohort.count(both) < min(FEW_PEOPLE, cohort.count(cohort.usable) / 2):
        return f"fewer than {FEW_PEOPLE} people have both it and the outcome"
    if twin := next((each for each in (cohort.outcome, time) if each and _restates(column, each)), None):
        return f"it gives {twin.name!r} away, as if it were the same thing in other words"
    if time and column.numeric and not column.may_be_codes and np.mean(column.numbers == time.numbers) > _OFTEN:
        return f"it often equals {time.name!r}, as the time to another event does"
    if time and len(column.levels) <= MAX_STATUSES and _NAMES_AN_OUTCOME.fullmatch(words(column.name)):
        return "it is named like another outcome, which is known only afterwards"
    if events is not None and np.ptp(events[both]) == 0:
        alike = np.mean(events[cohort.usable] == events[both][0])
        if alike ** cohort.count(both) < 1e-3:
            return "it has a value under one outcome only, so it gives the outcome away"
    return None


def _restates(column: Column, outcome: Column) -> bool:
    """Whether a column is the outcome, or its time, in other words: a flag for censoring, or months beside days."""
    known = column.known & outcome.known
    if is_category(column) and len(column.levels) * _BY_CHANCE > known.sum():
        return False
    if outcome.numeric and not 0 < len(outcome.levels) <= MAX_STATUSES:
        if not column.numeric or known.sum() < 2 * _BY_CHANCE:
            return False
        ranks = pl.DataFrame({"x": column.numbers[known], "y": outcome.numbers[known]})
        return bool(abs(ranks.select(pl.corr("x", "y", method="spearman")).item()) >= _SAME_ORDER)
    rows = pl.DataFrame({"x": column.text, "y": outcome.text.str.to_lowercase()}).filter(known)
    for level in rows["y"].unique():
        rate = rows.select((pl.col("y") == level).mean().over("x")).to_series().to_numpy()
        if _separates(rate if is_category(column) else column.numbers[known], (rows["y"] == level).to_numpy()):
            return True
    return False


def _separates(score: Floats, events: Flags) -> bool:
    count, others = int(events.sum()), int(len(events) - events.sum())
    if math.comb(count + others, min(count, others, 20)) < 10_000:  # among so few, it may well be chance
        return False
    area = (pl.Series(score).rank().to_numpy()[events].sum() - count * (count + 1) / 2) / (count * others)
    return bool(abs(area - 0.5) >= _SAME_EVENTS - 0.5)
