"""A look at a table's columns before there is a study to read them by."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import TableError
from transsmap_shared.progress import progress
from transsmap_shared.table import Table
from transsmap_shared.table.cells import LIMITS, as_text
from transsmap_shared.table.checks.measures import before_the_end
from transsmap_shared.table.checks.missing_codes import CodeFinder, people_of, says_missing, spelt
from transsmap_shared.table.checks.problems import Problems
from transsmap_shared.table.checks.shape import Shape
from transsmap_shared.table.checks.units import other_unit
from transsmap_shared.table.columns import ColumnReader, Typed
from transsmap_shared.table.header import Header
from transsmap_shared.table.marks import Marks
from transsmap_shared.table.numbers import readings
from transsmap_shared.table.read import open_derived
from transsmap_shared.table.sheet import Cells, Chunk
from transsmap_shared.text import fold
from transsmap_shared.thresholds import FEW_PEOPLE

MAX_LEVELS = 25
MAX_LABEL = 80
"""A file's label that is longer is drafted as help."""

_GLANCE_CELLS = 2000
_MAX_NUMBERED_LEVELS = 14
_FAR_CODE = 5  # times the largest other value
_USUAL_GAPS = 0.2  # of the rows


@dataclass
class Level:
    spelling: str
    rows: int = 0
    people: set[object] = field(default_factory=set)  # no more are kept once it is common

    @property
    def rare(self) -> bool:
        return len(self.people) < FEW_PEOPLE


class Column:
    """One column: its first chunk, to judge it by, and after `Survey.tally` its counts over all the rows."""

    def __init__(self, name: str, cells: Cells, reader: ColumnReader, label: str) -> None:
        self.name, self.place, self._cells, self._reader = name.strip(), reader.place, cells, reader
        label = " ".join(label.split()) * (fold(label) != fold(name))
        self.label, self._help = (label, "") if len(label) <= MAX_LABEL else ("", label[:1000])
        self.levels: dict[str, Level] = {}
        self.filled = False
        self.low, self.high = np.inf, -np.inf
        self.fault: str | None = None  # the first cell that is not a number
        self.codes: list[str] = []  # those that are surely codes for a missing value
        self.doubts: list[str] = []  # those that may be codes, or may be real
        self.doubtful_levels: dict[str, Level] = {}
        self.mixed_units: str | None = None  # what to say if some rows seem to be in another unit
        self._finder = CodeFinder(reader.value_labels)

    @cached_property
    def text(self) -> pl.Series:
        return self._reader.text(self._cells)

    @cached_property
    def numbers(self) -> Floats:
        return self._reader.read(self._cells)[0]

    @property
    def known(self) -> Flags:
        return ~np.isnan(self.numbers) if self.numeric else self.text.is_not_null().to_numpy()

    @cached_property
    def glance(self) -> pl.Series:
        """Some of the values, from all over the first chunk."""
        cells = self._cells
        if isinstance(cells, pl.Series | list):
            cells = cells[:: max(1, len(cells) // _GLANCE_CELLS)]
        return self._reader.text(cells).drop_nulls()

    @cached_property
    def numeric(self) -> bool:
        """Whether it is meant to hold numbers. Codes such as 001 or 1,2, or with value labels, are not."""
        numbers = sum(bool(readings(cell.lstrip(LIMITS + "= "))) for cell in self.glance)
        if self.glance.str.contains(r"^0[0-9]+$").any() or self._lists_choices:
            return False
        return numbers >= 0.8 * len(self.glance) or self.is_scale

    @cached_property
    def is_scale(self) -> bool:
        """Whether it has value labels for some of its numbers only, such as the two ends."""
        return bool(self._reader.value_labels) and sum(bool(readings(cell)) for cell in self.glance.unique()) >= 2

    @cached_property
    def may_be_codes(self) -> bool:
        """Whether it holds a few different whole numbers."""
        whole = self.numeric and self.glance.str.contains(r"^-?[0-9]+$").all()
        return whole and self.glance.n_unique() <= _MAX_NUMBERED_LEVELS

    @property
    def constant(self) -> bool:
        return len(self.levels) == 1 or (self.low == self.high and not self.levels)

    @property
    def _lists_choices(self) -> bool:
        """Whether cells such as 1,2 list a few codes that also stand alone, and are no decimals."""
        if not self.glance.str.contains(r"^[0-9]{1,2}(,[0-9]{1,2})*$").all():
            return False
        choices = [tuple(map(int, cell.split(","))) for cell in self.glance.unique()]
        alone, several = {each[0] for each in choices if len(each) == 1}, [each for each in choices if len(each) > 1]
        listed = all(list(each) == sorted(set(each)) and alone.issuperset(each) for each in several)
        halves = all(each[1:] == (5,) for each in several)
        return listed and not halves and len(alone) <= _MAX_NUMBERED_LEVELS

    @property
    def readings(self) -> dict[str, dict[str, Any]]:
        """The keys that settle its codes: one set, or where the values cannot tell, one for each answer in words."""
        sure: dict[str, Any] = {"missing": self.codes} if self.codes else {}
        if not (self.doubts or self.mixed_units):
            return {"": sure}
        # Round limits with room for other sites' values, which tell no more than the size of this site's.
        sizes = (max(-self.low, 0), max(self.high, 0))
        low, high = (size and 2 * 10 ** math.ceil(math.log10(min(size, 1e300))) for size in sizes)
        real, unknown = {"range": [-low, high]} | sure, {"missing": [*self.codes, *self.doubts]}
        if doubts := " and ".join(self.doubts):
            return {f"{doubts} is a real value": real, f"{doubts} means unknown": unknown}
        return {"its values are all in one unit": real}

    def labels(self, levels: Collection[str]) -> dict[str, Any]:
        """What the file itself says of the column and its values, as the keys of a column with these levels."""
        named = {as_text(code): label.strip()[:200] for code, label in (self._reader.value_labels or {}).items()}
        named = {code: label for code, label in named.items() if label and label != code}
        scale = [f"{code} is {label}" for code, label in named.items() if not levels and not says_missing(label)]
        keys = {"label": self.label, "help": f"{self._help} {'; '.join(scale)[:900]}".strip()}
        own = {level: named[level] for level in levels if level in named}
        return {key: value for key, value in (keys | {"level_labels": own}).items() if value}

    def count_numbers(self, chunk: Chunk, people: pl.Series) -> Typed:
        values, faults = self._reader.read(chunk.cells[self.place])
        self._finder.add(values, people_of(chunk.lines, people), chunk.lines)
        self.filled |= bool(faults) or not np.isnan(values).all()
        self.low, self.high = np.fmin.reduce(values, initial=self.low), np.fmax.reduce(values, initial=self.high)
        if self.fault is None and faults:
            self.fault = faults[min(faults)].describe(f"in row {chunk.lines[min(faults)]} it")
        return values, faults

    def count_levels(self, chunk: Chunk, people: pl.Series) -> None:
        if len(self.levels) > MAX_LEVELS:
            return
        cells = pl.DataFrame({"text": self.text_in(chunk), "who": people})
        groups = cells.drop_nulls("text").group_by("text", maintain_order=True)
        for text, rows, who in groups.agg(pl.len(), pl.col("who").drop_nulls().unique().head(FEW_PEOPLE)).iter_rows():
            level = self.levels.setdefault(fold(text), Level(unicodedata.normalize("NFC", text)))
            level.rows += rows
            self.filled = True
            if level.rare:
                level.people.update(who)
            if len(self.levels) > MAX_LEVELS:
                break

    def set_codes_aside(self, *, status: bool) -> None:
        """After the counting: a missing code, given or found, is neither a number nor a level.

        A code is sure if it is labelled as one, or is in few rows and below zero or far above all else. In the
        `status` of a time to an event, only words are sure: a 9 may be another cause.
        """
        found, values = self._finder.found(), self._finder.kept[0]
        rest = values[~np.isin(values, found) & ~np.isnan(values)]
        for code in found:
            apart = len(rest) and (code < 0 < rest.min() or abs(code) >= _FAR_CODE * np.abs(rest).max())
            usual = np.mean(self.numbers == code) <= _USUAL_GAPS
            sure = code in self._finder.labelled or (apart and usual and not status)
            (self.codes if sure else self.doubts).append(spelt(code))
        if status:
            self.codes += [self.levels.pop(key).spelling for key in [*self.levels] if says_missing(key)]
        self.mixed_units = None if found else other_unit(self._finder)
        if found:
            self.numbers = np.where(np.isin(self.numbers, found), np.nan, self.numbers)
        self.doubtful_levels = {code: self.levels[code] for code in self.doubts if code in self.levels}
        for code in (*found, *self._reader.rule.missing.numbers):
            self.levels.pop(spelt(code), None)

    def as_time(self, status: Floats) -> None:
        """Judge its codes again as a time to an event, where a day that many share may be the end of follow-up."""
        self.numbers, finder = self._reader.read(self._cells)[0], CodeFinder(self._reader.value_labels)
        finder.add(before_the_end(self.numbers, status), np.arange(len(status)))
        self.codes, self.doubts, self.mixed_units = [], list(map(spelt, finder.found())), None

    def text_in(self, chunk: Chunk) -> pl.Series:
        return self._reader.text(chunk.cells[self.place])


class Survey:
    """The header is the row that has the names `known`."""

    def __init__(self, table: Table, known: Iterable[str], missing: Sequence[str] = ()) -> None:
        self._sheet = sheet = open_derived(table, known, missing)
        places = range(len(sheet.header))
        self.marks = marks = Marks(table.layout.decimal, sheet, places)
        first = next(marks.chunks(), None) if places else None
        if first is None:
            raise TableError(f"{table.name}: there are no rows below the header. Export the table again.")
        self._name = table.name
        self.columns = [
            Column(name, first.cells[at], reader, sheet.column_labels.get(at, ""))
            for at, name in enumerate(sheet.header)
            for reader in [ColumnReader.of_numbers(sheet, at, marks, missing)]
        ]

    def find(self, names: Sequence[str]) -> list[Column]:
        header = Header(self._sheet)
        places = header.find({name: name for name in names})
        if header.problems:
            raise TableError(f"{self._name}: {header.problems[0]}")
        return [self.columns[places[name]] for name in names]

    def tally(self, columns: Sequence[Column], person: Column | None, status: Column | None = None) -> None:
        """Count these columns over the whole table, by `person` if given. `status` is a time to an event's."""
        for column in columns:
            if why := self._sheet.unreadable.get(column.place):
                raise TableError(f"{self._name}: the column {column.name!r} {why}")
        levelled = {c for c in columns if not c.numeric or c.may_be_codes or c.glance.n_unique() <= 2}
        shape = Shape(problems := Problems(self._name), self._sheet)
        for chunk in self._sheet.chunks(sorted({0, *(c.place for c in (*columns, person) if c)})):
            progress(f"Looking at {self._name}, row {chunk.lines[0]:,}")
            people = person.text_in(chunk) if person else pl.Series(chunk.lines)
            typed = {column.name: column.count_numbers(chunk, people) for column in columns if column.numeric}
            for column in levelled:
                column.count_levels(chunk, people)
            numbers = {name: values for name, (values, _) in typed.items()}
            shape.add(chunk, numbers, {name: faults for name, (_, faults) in typed.items() if faults})
        shape.finish()
        if problems:
            raise problems.error()
        for column in columns:
            column.set_codes_aside(status=column is status)
