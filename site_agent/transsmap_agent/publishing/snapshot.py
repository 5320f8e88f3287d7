"""What the state remembers of the rows behind a release: counts and keyed digests, and no value."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from transsmap_agent.privacy.noise import recipe, typed_columns
from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.study import Study
from transsmap_shared.table import Layout
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import fold

DIGEST = np.dtype("<u8")
MANY_VALUES = 11

_FIGURES = {"mean", "sd", "shares", "typical_exposure", "times", "risks", "competing_risks"}


@dataclass(frozen=True)
class Snapshot:
    marks: list[str]
    """Ways to recognise the outcome. Two releases are of the same outcome if they share one."""
    recipe: str
    """A digest of everything but the rows that decides the coefficients."""
    content: str
    """A digest of the rows, in any order."""
    rows: int
    person_digests: bytes
    """With an `id`: a digest of each id, sorted. Older formats repeat it for each of the person's rows."""
    figures: str = ""
    """A digest of the study's figures, where it has them all."""

    @classmethod
    def of(cls, data: Dataset, layout: Layout, question: object, key: bytes) -> Self:
        """`question` is the rules, the budget or the model to be validated, as JSON can hold them."""
        study = data.study
        figures = {name: each.model_dump(include=_FIGURES) for name, each in study.declared.items()}
        return cls(
            marks=[*name_marks(study, layout), f"values:{_digest(key, _telling(data).data)}"],
            recipe=_digest(key, [recipe(study), question]),
            content=_digest(key, _digests(data, key, partial(_whole_rows, study)).data),
            rows=data.n,
            person_digests=np.unique(_digests(data, key, partial(_ids, study.id))).tobytes() if study.id else b"",
            figures="" if study.lacks_figures else _digest(key, figures),
        )

    def new_since(self, then: Self) -> int:
        """How many people are new. Where no ids carry over, as with new pseudonyms, it is the growth in their count."""
        ours, theirs = (np.unique(np.frombuffer(each.person_digests, DIGEST)) for each in (self, then))
        both = len(np.intersect1d(ours, theirs, assume_unique=True))
        if 2 * both > min(len(ours), len(theirs)):
            return len(ours) - both
        return max((len(ours) or self.rows) - (len(theirs) or then.rows), 0)


def name_marks(study: Study, layout: Layout) -> list[str]:
    """The outcome's name in the study, and the table's columns that it comes from, however any of them is spelled."""
    own = [column for name in (study.outcome.column, study.outcome.time) if name for column in layout.behind(name)]
    return [f"name:{name}" for name in dict.fromkeys(map(_bare, [study.outcome.column, *own]))]


def _whole_rows(study: Study, rows: Rows) -> Iterable[bytes]:
    table = np.ascontiguousarray(np.column_stack(typed_columns(study, rows)), "<f8")
    yield from table.view(f"V{table.itemsize * table.shape[1]}").ravel().tolist()


def _ids(column: str, rows: Rows) -> Iterable[bytes]:
    return (each.encode() for each in rows.labels[column].to_list())


def _digest(key: bytes, what: object) -> str:
    content = what if isinstance(what, memoryview) else json.dumps(what, sort_keys=True).encode()
    return hashlib.blake2b(content, key=key, digest_size=16).hexdigest()


def _digests(data: Dataset, key: bytes, items_of: Callable[[Rows], Iterable[bytes]]) -> NDArray[np.uint64]:
    """A keyed digest of each row's item, sorted."""

    def of_chunk(rows: Rows) -> bytes:
        keyed, digests = hashlib.blake2s(key=key, digest_size=DIGEST.itemsize), bytearray()
        for item in items_of(rows):
            one = keyed.copy()
            one.update(item)
            digests += one.digest()
        return bytes(digests)

    digests = np.frombuffer(bytearray().join(data.map(of_chunk)), DIGEST)
    digests.sort()  # in place: each copy takes 8 bytes a row
    return digests


def _bare(name: str) -> str:
    return re.sub(r"[\s_.]", "", fold(name))


def _telling(data: Dataset) -> Floats:
    """The outcome's values, sorted; but two yes/no outcomes with one total differ only in their order."""
    name = data.study.outcome.column
    runs = data.map(lambda rows: rows.values[name])
    outcome = np.concatenate([np.empty(0), *runs], dtype="<f8")
    outcome += 0.0
    if len({value for run in runs for value in np.unique(run)[:MANY_VALUES]}) >= MANY_VALUES:
        outcome.sort()
    return outcome
