"""Telling identifiers, dates and free text from predictors, by a column's name and the shape of its values."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from transsmap.drafting.survey import Column
from transsmap_shared.table.cells import Missing
from transsmap_shared.table.people import KEY, NAMES_A_KEY, NAMES_A_PERSON, keys_of, likeness_to_person, repeats
from transsmap_shared.text import fold, words

LONG_TEXT = 60

_NAMES_A_CONTACT = re.compile(
    r"(.+ )?(sur|first|last)?name|(e ?mail|(tele)?phone|mobile|address|zip|post ?code|postal)( ?(code|no|number))?"
)
_NAMES_A_NOTE = re.compile(r"(.+ )?(notes?|comments?|remarks?|description|free text)")
_NAMES_A_DATE = re.compile(r"\b(date|dob|datetime|timestamp|birthdate|birthday)\b")
_NAMES_A_SITE = re.compile(
    r"((study|trial|clinical|recruit\w*|enrol\w*|treat\w*) ?)?"
    r"(site|cent(er|re)|ctr|zentrum|hosp(ital)?|clinic|inst(itution)?|facility|practice|fold)"
    rf"( ?({KEY}|cd|name))?|redcap data access group"
)
_NAMES_A_FORM = re.compile(r".+ complete|redcap (event name|repeat instrument|repeat instance)")
_SPAN = r"(time|days?|weeks?|months?|years?|yrs?)"
_NAMES_A_FOLLOW_UP = re.compile(
    rf"(time|days|weeks|months|years|duration|t|[a-z] ?time|tte|stop|os|pfs|dfs|rfs|efs|fu|lenfol)( ?(in )?{_SPAN})?"
    r"|.*\b(follow ?up|fup|futime|surv|survival|survtime|person (time|years))\b.*"
    rf"|(obs\w*|event|death|censor\w*) ?{_SPAN}"
    rf"|({_SPAN}|t) ?(to|2|until|of) ?(death|event|censor\w*|last|relapse|recurrence|progression|readmission)\w*( .+)?"
    rf"|{_SPAN} (fu|os|pfs|dfs|rfs|efs|alive|survived|observed|followed|at risk|death|event)"
)

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(?i)^(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}|{_MONTH}[-/. ]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d{{1,2}},|\d{{1,2}}:\d\d|(19|20)\d\d-[01]\d$|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d$)"
)


def unusable_names(columns: Sequence[Column], behind_outcome: Iterable[str]) -> dict[Column, str]:
    """The columns that a study cannot name, or from which the outcome is derived, with the reason."""
    counts, behind, reasons = Counter(fold(column.name) for column in columns), set(map(fold, behind_outcome)), {}
    for column in columns:
        if not column.name:
            reasons[column] = "it has no name"
        elif counts[fold(column.name)] > 1:
            reasons[column] = "the header has that name twice"
        elif ":" in column.name:
            reasons[column] = "in a study, ':' marks an interaction. Add it under another name, mapped by 'columns'"
        elif fold(column.name) in behind:
            reasons[column] = "the outcome is derived from it"
    return reasons


def why_no_predictor(column: Column) -> str | None:
    """What the column is instead, if it should not be in a study."""
    name = words(column.name)
    if _NAMES_A_SITE.fullmatch(name) and not _counts_events(column):
        return "it names the site or the fold"
    if _NAMES_A_FORM.fullmatch(name) and (name.startswith("redcap") or _is_form_status(column)):
        return "it is REDCap's record of a form, and not of the person"
    if _is_date(column):
        return "it holds dates or times"
    person = NAMES_A_PERSON.fullmatch(name) and column.glance.n_unique() > 2  # not student: yes or no
    named = person or NAMES_A_KEY.fullmatch(name) or _NAMES_A_CONTACT.fullmatch(name)
    if named or _counts_rows(column):
        return "it looks like an identifier"
    if not column.numeric and (_NAMES_A_NOTE.fullmatch(name) or (column.glance.str.len_chars() > LONG_TEXT).any()):
        return "it looks like free text"
    return None


def is_follow_up(column: Column) -> bool:
    """Whether it seems to hold how long each person was followed, which for the dead is when they died."""
    return column.numeric and bool(_NAMES_A_FOLLOW_UP.fullmatch(words(column.name)))


def find_person(columns: Iterable[Column]) -> Column | None:
    """The column most likely to identify people who have several rows."""
    ranks = {column: likeness_to_person(column.name, column.glance) for column in columns if not _is_date(column)}
    likely = sorted(filter(ranks.get, ranks), key=lambda column: -ranks[column])
    return next((c for c in likely if repeats(ranks[c], c.glance, [keys_of(c.text, Missing(()))])), None)


def _is_date(column: Column) -> bool:
    dated = column.glance.str.contains(_DATE).sum() > 0.8 * len(column.glance)
    return dated or bool(_NAMES_A_DATE.search(words(column.name)))


def _is_form_status(column: Column) -> bool:
    return column.glance.str.to_lowercase().is_in(["0", "1", "2", "incomplete", "unverified", "complete"]).all()


def _counts_events(column: Column) -> bool:
    """Whether it is mostly 0 and has several other values, as a number of stays in hospital does."""
    return column.numeric and column.glance.n_unique() > 3 and 2 * (column.glance == "0").sum() > len(column.glance)


def _counts_rows(column: Column) -> bool:
    """Whether it holds whole numbers that never repeat, and are too dense or too alike to be measured."""
    if not column.numeric:
        return False
    values = column.numbers[~np.isnan(column.numbers)]
    if len(values) < 20 or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    # Among n measurements spread over a range R, about n²/2R pairs would be equal.
    dense = len(values) ** 2 > 16 * np.ptp(values)
    one_length = values.min() >= 1e5 and np.ptp(np.floor(np.log10(values))) == 0 and (values % 10).any()
    return bool(dense or one_length)
