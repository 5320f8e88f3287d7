"""A drafted study as a file to edit, one column a line."""

from collections.abc import Mapping
from typing import Any

from transsmap.drafting.toml_text import pair

_COMMENTS = {
    "id": "one person may have several rows",
    "impute": "keep the rows that lack a predictor",
    "levels": "the non-event, then the event",
    "time": "to the event, or to the end of follow-up",
}


def study_text(content: Mapping[str, Any]) -> str:
    """From the keys of a study file."""
    lines = ["# A draft. Read it over before it goes to the other sites."]
    lines += [
        pair(key, value, _COMMENTS.get(key, ""))
        for key, value in content.items()
        if value and not isinstance(value, dict)
    ]
    lines += ["", "[outcome]", *(pair(key, value, _COMMENTS.get(key, "")) for key, value in content["outcome"].items())]
    lines += ["", "[linear]  # shared; the first level is the reference; knots make a curve; give each number a unit"]
    lines += [pair(name, keys) for name, keys in content["linear"].items()]
    return "\n".join(lines) + "\n"
