"""Which of a category's levels each of a site's values is. That is never guessed."""

from typing import Any

import numpy as np

from transsmap.drafting.survey import Column
from transsmap.drafting.toml_text import Choice, Key
from transsmap.joining import matching
from transsmap_shared.data.figures import in_sql
from transsmap_shared.settings import CHOOSE
from transsmap_shared.study import Study
from transsmap_shared.table import Layout
from transsmap_shared.table.cells import Missing
from transsmap_shared.table.checks.missing_codes import means_missing, says_missing
from transsmap_shared.table.numbers import readings
from transsmap_shared.text import fold

UNKNOWN = "The value is unknown"
MOST_VALUES = 30
"""A column with more values than this, which the study does not know, is probably the wrong one."""


class Values:
    """A site's `column`, for the study's category or column of 0 and 1 that is called `name`.

    With `own_numbering`, or where the site's numbers are not just the study's, no number stands for itself.
    """

    def __init__(self, study: Study, name: str, column: Column, layout: Layout, *, own_numbering: bool) -> None:
        self.study, self.name, self.column, self.levels = study, name, column, matching.levels_of(study, name)
        gaps = Missing(layout.missing_of(study, name)).texts
        meant = {value: matching.level_meant(study, name, value) for value in matching.values_of(column)}
        meant = {value: level for value, level in meant.items() if level or fold(value) not in gaps}
        meant |= {value: UNKNOWN for value, level in meant.items() if not level and says_missing(value)}
        strays = any(readings(value) and not level and not means_missing(value) for value, level in meant.items())
        none_spared = name == study.outcome.column and self.levels[0] not in meant.values()
        if own_numbering or strays or (none_spared and len(meant) > 1):
            meant |= dict.fromkeys(filter(readings, meant))
        self.meant = meant  # each value's level, or UNKNOWN for a gap, or None until the owner has said

    @property
    def unclear(self) -> list[str]:
        return [value for value, level in self.meant.items() if not level]

    def level(self, level: str) -> str:
        """A level with its label."""
        label = self.study.label(self.name, level)
        if label == level and self.levels == matching.ZERO_ONE:
            label = "yes" if level == "1" else "no"
        return repr(level) + f" ({label})" * (label != level)

    def keys(self, chosen: dict[str, str] | None = None) -> dict[Key, Any]:
        """The keys that read each value as it is meant. A level that no value is known to be gets an empty list."""
        name, meant = self.name, self.meant | (chosen or {})
        codes = {level: [value for value in meant if meant[value] == level] for level in self.levels}
        gaps = [value for value in meant if meant[value] == UNKNOWN]
        keys: dict[Key, Any] = {("missing_in", name): gaps} if gaps else {}
        if all(meant.values()) and all(fold(value) == fold(level) for level in codes for value in codes[level]):
            return keys
        if self.study.variables[name].levels:
            return keys | {("levels", name): codes}
        if np.isnan(self.column.numbers).all() and all(meant.values()):
            return keys | {("numbers", name): {value: int(level) for level in codes for value in codes[level]}}
        lists = {level: ", ".join("'{}'".format(v.replace("'", "''")) for v in codes[level] or "…") for level in codes}
        cases = " ".join(f"when {in_sql(self.column.name)} in ({lists[level]}) then {level}" for level in codes)
        return keys | {("derive", name): f"case {cases} end"}

    @property
    def question(self) -> str:
        values, levels = map(repr, self.unclear[:MOST_VALUES]), map(self.level, self.levels[:MOST_VALUES])
        more = ", …" * (len(self.unclear) > MOST_VALUES)
        return (
            f"{self.column.name!r} has {', '.join(values)}{more}. "
            f"Which is which? The study's {self.name!r} has {', '.join(levels)}."
        )

    def follow_up(self) -> dict[Key, Any]:
        """The keys for a column that is yet to be chosen, with CHOOSE in the place of what is unclear."""
        if not self.unclear:
            return self.keys()
        if not self.study.variables[self.name].levels:
            return {("derive", self.name): f"{CHOOSE} {self.question} Fill in: {self.keys()['derive', self.name]}"}
        lists = self.keys()["levels", self.name]
        ask = f"{CHOOSE} Which of {', '.join(map(repr, self.unclear[:MOST_VALUES]))}?"
        return self.keys() | {("levels", self.name): {level: lists[level] or ask for level in lists}}

    def choice(self) -> Choice:
        """Both orders where two values are left for two levels, and else the lists to fill in."""
        left, answers = [level for level in self.levels if level not in self.meant.values()], {}
        for order in (left, left[::-1]) if len(self.unclear) == len(left) <= 2 else ():
            chosen = dict(zip(self.unclear, order, strict=True))
            answers[" and ".join(f"{value!r} is {self.level(chosen[value])}" for value in chosen)] = self.keys(chosen)
        gap = ", or under 'missing_in' if it means unknown" * (self.name in self.study.fillable)
        return Choice(self.question, answers or {f"Put each value in its level's list{gap}": self.keys()})
