"""How one site spells the study."""

import codecs
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from transsmap_shared.errors import ConfigError
from transsmap_shared.settings import Settings
from transsmap_shared.study import Code, Study
from transsmap_shared.table.expressions import Node, parse
from transsmap_shared.table.numbers import Mark
from transsmap_shared.text import did_you_mean, fold

MAX_DERIVED = 500


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding. Give one such as utf-8, cp1252 or shift_jis.") from None


def _whole_date(pattern: str) -> str:
    day = datetime(2019, 3, 21)
    try:
        if datetime.strptime(day.strftime(pattern), pattern).date() == day.date():
            return pattern
    except (ValueError, re.error):
        pass
    raise ValueError(f'{pattern!r} does not spell a whole date. Give a form such as "%d/%m/%Y" or "%m/%d/%y".')


class Layout(Settings):
    """A site's own names and codes, and what a file cannot say about itself."""

    columns: dict[str, str] = Field(default_factory=dict)  # the study's name -> the site's
    levels: dict[str, dict[Code, Code | list[Code]]] = Field(default_factory=dict)  # column -> level -> codes
    numbers: dict[str, dict[str, float]] = Field(default_factory=dict)  # column -> a text such as "<9" -> number
    missing: tuple[Code, ...] = ()  # beside the study's
    missing_in: dict[str, list[Code]] = Field(default_factory=dict)  # column -> codes for that column alone
    decimal: Mark | None = None  # settles numbers such as 1,234
    sheet: str | int | None = None  # of a workbook: its name, or its place from 1
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None  # of a text, SAS, SPSS or Stata file
    derive: Annotated[dict[str, str], Field(max_length=MAX_DERIVED)] = Field(default_factory=dict)  # name -> SQL
    where: str | None = None  # SQL that is true for the rows of the study
    dates: Annotated[str, AfterValidator(_whole_date)] | None = None  # settles dates such as 01/02/2024
    for_proof: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        self.conditions()
        return self

    @cached_property
    def _formulas(self) -> dict[str, Node]:
        """Each derived column in terms of the table's own. An expression sees the ones above it."""
        found: dict[str, Node] = {}
        for name, text in self.derive.items():
            found[fold(name)] = self._written_out(text, found, f"derive.{name}")
        return found

    def _written_out(self, text: str, derived: Mapping[str, Node], key: str) -> Node:
        own = {fold(name): local for name, local in self.columns.items()}
        own |= {fold(local): local for local in self.columns.values()}

        recoded = {fold(self.columns.get(name, name)): name for name in self.levels if not self._derived_as(name)}

        def meaning(node: Node) -> Node:
            if node.does == "Column":
                local = own.get(fold(node.value), node.value)
                return derived.get(fold(node.value)) or derived.get(fold(local)) or Node("Column", value=local)
            if node.does in ("Eq", "IsIn") and (name := recoded.get(fold(str(node.parts[0].value)))):
                # sex = 'female' also holds where the site writes that level as 2.
                codes, said = (
                    self.codes(name),
                    {fold(each.value) for each in node.parts[1:] if isinstance(each.value, str)},
                )
                said -= {fold(code) for code, _ in codes}
                return Node(
                    "IsIn", (*node.parts, *(Node("Literal", value=c) for c, level in codes if fold(level) in said))
                )
            return node

        try:
            node = parse(text).rewritten(meaning)
            return node.checked("number" if key == "where" else None)
        except ValueError as why:
            raise ValueError(f"{key} = {text[:200]!r}: {why}") from None

    def _derived_as(self, name: str) -> str | None:
        keys = {fold(key): key for key in self.derive}
        return keys.get(fold(name)) or keys.get(fold(self.columns.get(name, name)))

    def formula(self, name: str) -> Node | None:
        """How one of the study's columns is made from the table's, if it is derived."""
        return self._formulas[fold(key)] if self.derive and (key := self._derived_as(name)) else None

    def spelt(self, name: str) -> str:
        """A derived column's line of the config, for a message."""
        key = self._derived_as(name) or name
        return f"derive.{key} = {self.derive[key]!r}"

    def conditions(self, given: Mapping[str, str] = {}) -> list[Node]:
        """The parts of `where` that AND joins. `given` has the header of each derived column that a table brings."""
        derived = self._formulas | {fold(name): Node("Column", value=header) for name, header in given.items()}
        return [] if self.where is None else self._written_out(self.where, derived, "where").conditions

    def behind(self, name: str) -> tuple[str, ...]:
        """The table's own columns from which one of the study's comes, however it is renamed or derived."""
        node = self.formula(name)
        return node.columns if node else (self.columns.get(name, name),)

    def prepared(self, name: str) -> str:
        """The header under which a table brings a column ready-made, as an export needs it.

        One that is derived from a column of its own name gets another, so that the two are never confused.
        """
        if not self.formula(name):
            return self.columns.get(name, name)
        return f"{name}_derived" if fold(name) in map(fold, self.behind(name)) else name

    def study_names(self) -> dict[str, str]:
        """For the site's columns, the study's names under which new rows may bring them instead."""
        own = set(map(fold, self.columns.values()))
        return {local: name for name, local in self.columns.items() if fold(name) not in own and not self.formula(name)}

    def expects(self, study: Study) -> list[str]:
        """Sentences for whoever applies the model without this reader: what to compute first, and for which rows."""
        steps = "; ".join(f"{name} = {text}" for name, text in self.derive.items())
        derived = ", ".join(self.prepared(name) for name in study.predictors if self.formula(name))
        said = [f"Compute these columns first: {derived}. The site derives, in this order: {steps}."] if derived else []
        said += [f"The model is only for rows where {self.where}."] if self.where else []
        return [" ".join(sentence.split()) for sentence in said]

    def in_study_terms(self, study: Study) -> "Layout":
        """For values that come in the study's names, units and levels, as a form's do. Only `where` is left."""
        recoded = {column for name in self.levels for column in self.behind(name)}
        recoded |= {local for name, local in self.columns.items() if local != name and local in study.predictors}
        if self.where is None or any(recoded & {*each.columns} for each in self.conditions()):
            return PLAIN
        renamed = {local: name for name, local in self.columns.items() if name in study.predictors}
        derive = {local: '"{}"'.format(name.replace('"', '""')) for local, name in renamed.items()}
        return Layout(where=self.where, derive={k: v for k, v in derive.items() if k not in study.predictors})

    def codes(self, column: str) -> tuple[tuple[str, str], ...]:
        """Each of the site's codes for a column, with the level that it stands for."""
        return tuple(
            (code, level)
            for level, codes in self.levels.get(column, {}).items()
            for code in ([codes] if isinstance(codes, str) else codes)
        )

    def missing_of(self, study: Study, name: str = "") -> tuple[str, ...]:
        """All the codes for a missing value in one column: the study's and the site's."""
        own = study.variables[name].missing if name in study.variables else ()
        return (*study.missing, *self.missing, *own, *self.missing_in.get(name, ()))

    def check_against(self, study: Study) -> None:
        """Refuse a name that the study lacks: a misspelt one would be ignored without a word."""
        if not (self.columns or self.levels or self.numbers or self.missing_in or self.derive):
            return
        known = [*study.variables, *study.absent, *filter(None, [study.id])]
        inputs = {column for node in (*self._formulas.values(), *self.conditions()) for column in node.columns}
        problems = [
            f"{key}: {name!r} is not a column of the study, whose names go on the left." + did_you_mean(name, known)
            for key in ("columns", "levels", "numbers", "missing_in")
            for name in getattr(self, key)
            if name not in known and not (key in ("numbers", "missing_in") and name in inputs)
        ]
        used = {column for text in (*self.derive.values(), self.where) if text for column in parse(text).columns}
        used = set(map(fold, [*used, *known, *self.columns.values()]))
        problems += [
            f"derive: {name!r} is not a column of the study, and no expression uses it." + did_you_mean(name, known)
            for name in self.derive
            if fold(name) not in used and did_you_mean(name, known)
        ]
        for name in self.levels.keys() & study.variables.keys():
            levels = study.variables[name].levels or ()
            problems += [
                f"levels.{name}: {level!r} is not a level of the study, whose levels go on the left. "
                f"It lists {', '.join(levels) or 'none'}."
                for level in self.levels[name]
                if level not in levels
            ]
        problems += [
            f"numbers: {name!r} is a category. Map its codes under 'levels'."
            for name in self.numbers.keys() & study.variables.keys()
            if study.variables[name].levels
        ]
        if problems:
            raise ConfigError("\n".join(problems))


PLAIN = Layout()
"""The layout of a site that spells everything as the study does."""
