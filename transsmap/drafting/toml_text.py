"""Lines of TOML for a person to read and edit, among them a choice that is left to that person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit

from transsmap_shared.settings import CHOOSE

Key = str | tuple[str, ...]
"""A name, or the parts of a dotted one."""


@dataclass(frozen=True)
class Choice:
    """A question that only the user can answer. A file with its lines does not load until they have.

    Parameters
    ----------
    question
        A full sentence, which the error repeats.
    answers
        For each answer in words, the keys that give it.

    Examples
    --------
    >>> print(*Choice("Which is the event?", {"It is 2": {"levels": ["1", "2"]}}).lines("levels"), sep="\\n")
    # It is 2:
    #   levels = ["1", "2"]
    levels = "CHOOSE: Which is the event?"  # take the # off one answer above, and delete this line
    """

    question: str
    answers: Mapping[str, Mapping[Any, Any]]

    def lines(self, key: Key) -> list[str]:
        """The answers as comments, and then the line that holds the place of `key`."""
        lines = []
        for meaning, keys in self.answers.items():
            lines += [comment(f"{meaning}:"), *(f"#   {pair(*each)}" for each in keys.items())]
        how = "take the # off one answer above, and delete this line" if self.answers else "write the answer here"
        return [*lines, pair(key, f"{CHOOSE} {self.question}", how)]


def pair(key: Key, value: object, remark: str = "") -> str:
    """One line that gives `key` its value, with any table written inline.

    Examples
    --------
    >>> pair(("levels", "sex"), {"F": "2"}, "by their labels")
    'levels.sex = { F = "2" }  # by their labels'
    """
    name = ".".join(tomlkit.key(part).as_string() for part in ([key] if isinstance(key, str) else key))
    return _visible(f"{name} = {_value(value)}") + (f"  {comment(remark)}" if remark else "")


def comment(text: str) -> str:
    """A remark that stays on its line, whatever names it quotes."""
    return f"# {_visible(text)}"


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(pair(*each) for each in value.items()) + " }" if value else "{}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return str(tomlkit.item(int(value) if whole else value).as_string())


def _visible(text: str) -> str:
    """With an escape for whatever a terminal would act on or hide."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
