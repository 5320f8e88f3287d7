"""The people behind each publication, remembered as keyed digests.

One publication gives away what any paper does. Two from nearly the same rows give away the people who differ.
"""

import hashlib
import secrets
import sqlite3
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.evidence.examiner import stamp_of
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.data.digests import Digests, digests_of, in_both
from transsmap_shared.errors import TranssmapError, TranssmapWarning
from transsmap_shared.study import Study
from transsmap_shared.table import Table
from transsmap_shared.text import fold


@dataclass(frozen=True)
class Cohort:
    """The rows that a publication's figures come from: those that were fitted, or those of a validation."""

    table: Table
    data: Dataset

    @classmethod
    def read(cls, study: Study, table: Table, labels: tuple[str, ...] = ()) -> Self:
        return cls(table, load_dataset(study, table, labels=labels))

    @cached_property
    def people(self) -> Digests:
        """A digest of each person's rows."""
        rows = digests_of(self.data, self.data.study.variables)
        if self.data.person is None:
            return rows
        np.add.at(people := np.zeros(self.data.people, np.uint64), self.data.person, rows)
        return people

    def others(self, than: Self) -> int:
        """How many of these people are not among those, by their rows and by their ids."""
        new = self.data.people - in_both(self.people, than.people)
        return min(new, len(self._ids - than._ids)) if self.data.study.id else new

    def entry(self, model: str) -> dict[str, object]:
        """What the state keeps, under a key of its own. `model` is a digest of the model."""
        key, study = secrets.token_bytes(16), self.data.study
        digests = {"people": self._people(key).tobytes(), "ids": self._keyed_ids(key).tobytes()}
        marks = {"content": self._content(key, model), "outcomes": self._outcomes(key)}
        return {"key": key, "study": study.model_dump_json(), "outcome": self._names[-1], **digests, **marks}

    def is_in(self, entry: sqlite3.Row, model: str) -> bool:
        """Whether these very rows were published before, with this very model."""
        return bool(entry["content"] == self._content(entry["key"], model))

    def differing(self, entry: sqlite3.Row) -> int | None:
        """At least how many people differ from an earlier publication's. None if that was of another outcome."""
        study, key = Study.model_validate_json(entry["study"]), entry["key"]
        if {entry["outcome"], fold(study.outcome.column)}.isdisjoint(self._names):
            return None
        people, ids = (np.frombuffer(entry[name], np.uint64) for name in ("people", "ids"))
        by_count = abs(self.data.people - len(people))
        # Other columns would make every row look new, so the table is read as that publication read its own.
        if entry["outcomes"] == self._outcomes(key) or (now := self._under(study)) is None:
            return by_count
        both = in_both(people, now._people(key))
        if not study.id:  # a corrected row is one person, though it looks like one who left and one who came
            return max(by_count, max(len(people), now.data.people) - both)
        everyone = len(people) + now.data.people
        return max(by_count, everyone - 2 * max(both, in_both(ids, now._keyed_ids(key))))

    def _under(self, study: Study) -> Self | None:
        if study == self.data.study:
            return self
        try:
            with warnings.catch_warnings(action="ignore", category=TranssmapWarning):
                return self.read(study, self.table)
        except TranssmapError:
            return None

    @property
    def _names(self) -> list[str]:
        """The outcome's name in the study, and in the site's table."""
        name = self.data.study.outcome.column
        return [fold(name), fold(self.table.layout.columns.get(name, name))]

    @cached_property
    def _ids(self) -> set[str]:
        id = self.data.study.id
        return set().union(*self.data.map(lambda rows: set(rows.labels[id]))) if id else set()

    def _people(self, key: bytes) -> Digests:
        return np.frombuffer(b"".join(sorted(_keyed(key, each.tobytes()) for each in self.people)), np.uint64)

    def _keyed_ids(self, key: bytes) -> Digests:
        return np.frombuffer(b"".join(sorted(_keyed(key, each.encode()) for each in self._ids)), np.uint64)

    def _content(self, key: bytes, model: str) -> bytes:
        return _keyed(key, f"{model} {stamp_of(self.data)}".encode())

    def _outcomes(self, key: bytes) -> bytes:
        """The same outcomes in the same order are the same people, even if a predictor was recoded for them all."""
        return _keyed(key, digests_of(self.data, [self.data.study.outcome.column]).tobytes())


def _keyed(key: bytes, content: bytes) -> bytes:
    return hashlib.blake2s(content, key=key, digest_size=8).digest()
