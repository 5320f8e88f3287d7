"""A drafted study as a file to edit, one column a line."""

from collections.abc import Iterator, Mapping
from typing import Any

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


def study_text(content: Mapping[str, Any]) -> str:
    """From the keys of a study file, of which any in [outcome] and [linear] may be a `Choice`."""
    top = {key: value for key, value in content.items() if value and not isinstance(value, dict)}
    lines = [_HEAD, *_lines(top, _COMMENTS), "", "[outcome]", *_lines(content["outcome"], _COMMENTS)]
    lines += ["", "[linear]  # shared; the first level is the reference; knots make a curve; give each number a unit"]
    return "\n".join([*lines, *_lines(content["linear"], {})]) + "\n"


def _lines(keys: Mapping[str, Any], comments: Mapping[str, str]) -> Iterator[str]:
    for key, value in keys.items():
        yield from value.lines(key) if isinstance(value, Choice) else [pair(key, value, comments.get(key, ""))]
