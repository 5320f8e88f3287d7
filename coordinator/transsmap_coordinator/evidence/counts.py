"""How many rows, people and events a page rests on."""

from typing import Self

import numpy as np

from transsmap_shared.data.dataset import Dataset
from transsmap_shared.settings import Settings
from transsmap_shared.wording import counted


class Counts(Settings):
    rows: int
    people: int | None = None
    """None where the study has no `id`."""
    events: int | None = None
    """The people who have one, so that many events of one person count once. None for a continuous outcome."""
    filled: int = 0
    """Rows that lack a predictor, and were kept."""
    incomplete: int = 0
    """Rows that lack a value, and were left out."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        events, gaps = data.events, [name for name, count in data.gaps.items() if count]
        filled = data.map(lambda rows: np.isnan([rows.values[n] for n in gaps]).any(axis=0).sum()) if gaps else []
        who = np.arange(data.n) if data.person is None else data.person
        return cls(
            rows=data.n,
            people=data.people if data.study.id else None,
            events=None if events is None else int(np.count_nonzero(np.bincount(who[events]))),
            filled=int(sum(filled)),
            incomplete=data.incomplete,
        )

    @property
    def event_words(self) -> str:
        return "" if self.events is None else counted(self.events, "event")

    @property
    def words(self) -> str:
        """Such as "120 rows of 40 people, with 15 events"."""
        people = "" if self.people is None else f" of {counted(self.people, 'person', 'people')}"
        return counted(self.rows, "row") + people + (self.event_words and f", with {self.event_words}")
