"""The keys that map a site's table to a study. What is certain is applied, and the rest is asked."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from transsmap.drafting.survey import Column, Survey
from transsmap.drafting.toml_text import Choice, Key, comment, pair
from transsmap.joining import matching
from transsmap.joining.values import MOST_VALUES, UNKNOWN, Values
from transsmap_shared.data.figures import Comparison, compare, in_sql
from transsmap_shared.settings import CHOOSE
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, Table, as_table
from transsmap_shared.table.cells import LIMITS, Missing
from transsmap_shared.table.checks.missing_codes import means_missing
from transsmap_shared.table.dates import DAYS_IN
from transsmap_shared.table.numbers import readings
from transsmap_shared.table.people import likeness_to_person, repeating_identifier
from transsmap_shared.table.reading import Reading
from transsmap_shared.text import fold
from transsmap_shared.wording import with_unit

Ask = Callable[[str, Sequence[str]], str | None]
"""Puts a question with its answers to the owner. None leaves it for later."""

Answers = dict[str, dict[Key, Any]]

LISTED_COLUMNS = 5
MOST_CODES = 5
"""More different words than this, in a column of numbers, are no codes for a missing value."""


@dataclass
class Mapping:
    """The keys of one [[studies]] table, as `settle` finds them.

    Parameters
    ----------
    study, table
        The table's layout holds what the owner has said already, such as the sheet.
    ask
        A question that it does not answer is left in the config, as a line that stops a release.

    Examples
    --------
    >>> mapping = Mapping(Study.load("study.toml"), Table("export.xlsx"), lambda *_: None)  # doctest: +SKIP
    >>> comparisons = mapping.settle()  # doctest: +SKIP
    >>> print(*mapping.applied(), sep="\\n")  # doctest: +SKIP
    columns.age = "Age (years)"  # by its name
    """

    study: Study
    table: Table
    ask: Ask
    keys: dict[Key, Any] = field(default_factory=dict)
    open: dict[Key, Choice] = field(default_factory=dict)
    """The questions that are left, by the key that holds each one's place."""
    _remarks: dict[Key, str] = field(default_factory=dict)
    _unsettled: set[str] = field(default_factory=set)
    _advice: list[str] = field(default_factory=list)

    def settle(self) -> list[Comparison]:
        """Match and ask. Returns the columns that are settled, beside the study's figures."""
        study = self.study
        names = [*study.variables, *filter(None, [study.id])]
        survey = Survey(self.table, [*names, *map(study.label, names)], study.missing)
        certain = matching.certain_columns(study, survey.columns)
        found = {name: column for name, (column, _) in certain.items()}
        for name, (column, reason) in certain.items():
            if reason:
                self.keys["columns", name], self._remarks["columns", name] = column.name, reason
        for name in (name for name in names if name not in certain):
            free = [column for column in survey.columns if column.name and column not in found.values()]
            self._find(name, free)
            found |= [(name, column) for column in free if column.name == self.keys.get(("columns", name))]
        for name in (name for name, column in [*found.items()] if name in study.fillable and not len(column.glance)):
            question = f"{found.pop(name).name!r} is empty. Does this site never record it?"
            self._choose(("absent", name), question, self._absent(name))
        survey.tally([*found.values()], found.get(study.id or ""))
        if len(marks := survey.marks.to_declare) == 1:
            self.keys["decimal"], self._remarks["decimal"] = min(marks), "as the other numbers show"
        doubts = defaultdict(list)
        for name, column in found.items():
            if levels := matching.levels_of(study, name):
                how = certain[name][1] if name in certain else None
                same = how in ("", matching.BY_NAME) or (how and levels == matching.ZERO_ONE)
                self._levels(Values(study, name, column, self.layout, own_numbering=not same))
            elif name != study.id and (codes := self._numbers(name, column)):
                doubts[codes].append(name)
        for codes, holders in doubts.items():
            self._codes(codes, holders)
        self._people()
        for each in self._compared(found):
            if each.doubt:
                self._far(each)
        return self._compared(found)

    def applied(self) -> list[str]:
        """The keys that are settled, as lines of TOML."""
        keys = self.table.layout.model_dump(exclude_defaults=True) | self.keys
        if not any(key[0] == "absent" for each in self.open.values() for one in each.answers.values() for key in one):
            absent = [key[1] for key in keys if key[0] == "absent"]
            keys = {key: value for key, value in keys.items() if key[0] != "absent"} | {"absent": absent}
        return [pair(key, value, self._remarks.get(key, "")) for key, value in keys.items() if value != []]

    def undecided(self) -> list[str]:
        """The lines that leave the rest to the owner."""
        return [*self._advice, *(line for key, each in self.open.items() for line in ("", *each.lines(key)))]

    @property
    def layout(self) -> Layout:
        content: dict[str, Any] = self.table.layout.model_dump()
        for key, value in self.keys.items():
            if isinstance(key, tuple) and key[0] in content:
                content[key[0]][key[1]] = value
            elif key in content:
                content[str(key)] = value
        return Layout(**content)

    def _answered(self, question: str, answers: Answers) -> bool:
        """Ask, and apply the keys of the answer if there is one."""
        if answer := self.ask(question, [*answers]):
            self.keys |= answers[answer]
        return bool(answer)

    def _choose(self, key: Key, question: str, answers: Answers) -> None:
        if not self._answered(question, answers):
            self.open[key] = Choice(question, answers)

    def _about(self, name: str) -> str:
        """The study's column with its label and unit."""
        variable, label = self.study.variables.get(name), self.study.label(name)
        more = ", ".join(filter(None, [label * (fold(label) != fold(name)), variable.unit if variable else ""]))
        return with_unit(repr(name), more)

    def _absent(self, name: str) -> Answers:
        optional = name in self.study.fillable or name == self.study.outcome.entry
        return {"This site does not record it": {("absent", name): True}} if optional else {}

    def _find(self, name: str, free: Sequence[Column]) -> None:
        if self._absent(name) and all(likeness_to_person(column.name, column.glance) > 1 for column in free):
            self.keys["absent", name] = True  # nothing is left that it could be, or be derived from
            return
        likely = matching.candidates(self.study, name, free)
        columns = {with_unit(f"The column {column.name!r}", column.label): column for column in likely}
        picks: Answers = {said: {("columns", name): column.name} for said, column in columns.items()}
        answers = self._spans(name, free) | dict([*picks.items()][:LISTED_COLUMNS]) | self._absent(name)
        question = f"Which column is {self._about(name)}?"
        if self._answered(question, answers | picks):
            return
        for said in answers.keys() & columns.keys() if matching.levels_of(self.study, name) else ():
            values = Values(self.study, name, columns[said], self.layout, own_numbering=True)
            answers[said] |= values.follow_up()
        answers["It is worked out from other columns"] = {("derive", name): f"{CHOOSE} Write it in SQL, as in a / b."}
        self.open["columns", name] = Choice(question, answers)

    def _spans(self, name: str, free: Sequence[Column]) -> Answers:
        """The ways to work out a time from two dates, in the study's unit."""
        variable, answers = self.study.variables.get(name), Answers()
        if variable and variable.role in ("time", "exposure"):
            unit = fold(variable.unit or "").removesuffix("s")
            unit, size = (unit, DAYS_IN[unit]) if unit in DAYS_IN else ("day", 1)
            for start, end, form in matching.spans(free):
                days = f"{in_sql(end.name)} - {in_sql(start.name)}"
                said = f"The {unit}s from {start.name!r} to {end.name!r}" + (f", written as {form}" if form else "")
                answers[said] = {("derive", name): days if size == 1 else f"({days}) / {size:.7g}"}
                answers[said] |= {"dates": form} if form else {}
        return answers

    def _levels(self, values: Values) -> None:
        named, name = {values.level(level): level for level in values.levels}, values.name
        for value in values.unclear if len(values.unclear) <= MOST_VALUES else ():
            question = f"In {values.column.name!r}, for the study's {self._about(name)}, what does {value!r} mean?"
            # Leaving out the rows of one outcome would bias every prediction.
            may_be_gap = name != self.study.outcome.column or means_missing(value)
            if not (answer := self.ask(question, [*named, *[UNKNOWN] * may_be_gap])):
                break
            values.meant[value] = named.get(answer, UNKNOWN)
        if values.unclear:
            self.open["levels", name] = values.choice()
        else:
            self.keys |= values.keys()

    def _numbers(self, name: str, column: Column) -> tuple[str, ...]:
        """Settle the cells that are not numbers. Returns those that may or may not be codes for a missing value."""
        variable, known = self.study.variables[name], Missing(self.layout.missing_of(self.study, name)).texts
        unread = column.text.filter(np.isnan(column.numbers)).drop_nulls().unique().sort()
        texts = [text for text in unread if not readings(text) and fold(text) not in known]
        low, high = variable.range or (np.inf, -np.inf)  # within a range, a value is real
        sure, doubts = (
            [code for code in codes if code not in known and not low <= float(code) <= high]
            for codes in (column.codes, column.doubts)
        )
        if variable.role != "time" and (sure := [*sure, *filter(means_missing, texts)]):
            self.keys["missing_in", name] = sure
        limits = {text: bound for text in texts if (bound := _limit(text)) is not None}
        texts = [text for text in texts if text not in limits and text not in sure]
        if limits:
            halved = {text: bound / 2 if text[0] in "<≤" else bound for text, bound in limits.items()}
            ways = {"The limit itself": limits} | ({"Half of the limit, below it": halved} if halved != limits else {})
            question = f"{column.name!r} has limits such as {min(limits)!r}. Which number did the sites agree on?"
            self._choose(("numbers", name), question, {way: {("numbers", name): ways[way]} for way in ways})
        elif texts and np.isnan(column.numbers).all() and all(map(matching.as_digit, texts)):
            self.keys["numbers", name] = {text: int(matching.as_digit(text)) for text in texts}
        few = name in self.study.fillable and len(texts) <= MOST_CODES and not np.isnan(column.numbers).all()
        return (*doubts, *texts * few)

    def _codes(self, codes: tuple[str, ...], names: Sequence[str]) -> None:
        """One question for all the columns that have these cells."""
        sure: dict[Key, Any] = {("missing_in", name): self.keys.pop(("missing_in", name), []) for name in names}
        fix = "give the column a 'range' in the study" if all(map(readings, codes)) else "fix those cells"
        answers: Answers = {UNKNOWN: {key: [*sure[key], *codes] for key in sure}, f"It is real: {fix}": {**sure}}
        where = ", ".join(repr(self.layout.columns.get(name, name)) for name in names)
        question = f"In {where}, what does {' and '.join(map(repr, codes))} mean?"
        self._choose(("missing_in", names[0]), question, answers)
        if ("missing_in", names[0]) in self.open and any(map(readings, codes)):
            self._unsettled.update(names)

    def _people(self) -> None:
        if column := repeating_identifier(as_table(self.table.source, self.layout), self.study):
            question = (
                f"{column!r} looks like an identifier, and its values repeat. Is each row a different person? "
                "If not, the study needs an 'id': tell its lead."
            )
            self._choose("one_row_per_person", question, {"Yes, each is": {"one_row_per_person": True}})

    def _compared(self, found: dict[str, Column]) -> list[Comparison]:
        """Read without the study's ranges, outside which a column in another unit may well lie."""
        settled = {key[1] for key in self.keys if key[0] == "derive"} | found.keys()
        settled -= {key[1] for key in self.open if key[0] in ("columns", "levels")} | self._unsettled
        variables = {name: replace(each, range=None) for name, each in self.study.variables.items() if name in settled}
        reading = Reading(as_table(self.table.source, self.layout), self.study, variables, purpose="part")
        return compare(self.study, lambda work: [work(rows) for _, rows, _ in reading.run()])

    def _far(self, far: Comparison) -> None:
        """Nothing is converted unasked. Left open, this is no more than advice: `agent release` checks it again."""
        name, answers = far.column, Answers()
        if sql := far.sql(self.layout):
            answers[f"It is in another unit: use {sql}"] = {("derive", name): sql}
        answers["It is right: this site's patients differ"] = {("confirmed", name): True}
        if not self._answered(f"{self._about(name)} {far.doubt}. Why is that?", answers):
            self._advice += ["", comment(f"{name!r} lies far from the study's figures.")]
            self._advice += Choice("", answers).lines(name)[:-1]


def _limit(text: str) -> float | None:
    """5 for "<5"."""
    found = set(readings(text.lstrip(LIMITS + "= ")).values()) if text[0] in LIMITS else set()
    return found.pop() if len(found) == 1 else None
