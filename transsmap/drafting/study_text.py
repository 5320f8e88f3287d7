"""A drafted study as a file to edit, one column a line."""

from collections.abc import Iterator, Mapping
from typing import Any

from transsmap.drafting.outcome import Readings
from transsmap.drafting.survey import Column
from transsmap.drafting.toml_text import Choice, pair

_HEAD = """\
# A draft. Read it over before it goes to the other sites.
# The figures (mean, sd, shares, risks) are rough and public. A wrong one costs precision, and never privacy."""
_COMMENTS = {
    "id": "one person may have several rows",
    "impute": "keep the rows that lack a predictor",
    "baseline": "the members see each site's adjusted outcome rate, with noise; a network model needs it",
    "levels": "the non-event, then the event",
    "time": "to the event, or to the end of follow-up",
    "entry": "when follow-up began, on the same scale",
    "competing": "what ends follow-up for another cause",
    "risks": "the typical risk by each of the times",
}
_QUESTIONS = {
    "levels": "Which value of {name!r} is the event?",
    "entry": "Did follow-up begin at time 0 for everyone?",
    "range": "Are the values that lie apart from the others real?",
}
_NEVER_SHARED = {"range", "mean", "sd", "times", "risks", "competing_risks"}


def study_text(top: Mapping[str, Any], parts: Mapping[Column, Readings]) -> str:
    """From the top-level keys, and the readings of the outcome and then of each predictor."""
    (outcome, readings), *predictors = parts.items()
    lines = [_HEAD, *(pair(key, value, _COMMENTS.get(key, "")) for key, value in top.items() if value)]
    lines += ["", "[outcome]", *_outcome(outcome, readings)]
    lines += ["", "[linear]  # shared; the first level is the reference; knots make a curve; give each number a unit"]
    lines += [line for column, each in predictors for line in _predictor(column, each)]
    return "\n".join(lines) + "\n"


def _outcome(column: Column, readings: Readings) -> Iterator[str]:
    """The keys that all the readings share, and a choice among the rest."""
    first, *others = readings.values()
    shared = {k: v for k, v in first.items() if k not in _NEVER_SHARED and all(each.get(k) == v for each in others)}
    yield from (pair(key, value, _COMMENTS.get(key, "")) for key, value in readings.get("", shared).items())
    if "" not in readings:
        answers = {meaning: {k: v for k, v in keys.items() if k not in shared} for meaning, keys in readings.items()}
        key = next(key for keys in answers.values() for key in keys)
        question = _QUESTIONS.get(key, "What do the outcome's values mean?").format(name=column.name)
        yield from Choice(question, answers).lines(key)


def _predictor(column: Column, readings: Readings) -> list[str]:
    if "" in readings:
        return [pair(column.name, readings[""])]
    question = f"Is {' or '.join(column.doubts)} a real value here, or a code for an unknown one?"
    if column.mixed_units:
        question = "Are its values all in one unit? If not, convert them and draft again."
    return Choice(question, {meaning: {column.name: keys} for meaning, keys in readings.items()}).lines(column.name)
