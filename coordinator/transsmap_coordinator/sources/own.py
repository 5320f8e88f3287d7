"""Recognising a release of the target's own rows under another name. It has seen every fold, so it would win unfairly.

Only facts count: a release that bears the target's `site` is left out when it is gathered, and one that this process
made is compared with the target row by row.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.digests import ORIGINS, Digests, digests_of, in_both
from transsmap_shared.release.wire import Release

SAME_ROWS = "It was made from the target's own rows, or nearly the same ones, and a target must not borrow from itself."
_SHARED = 0.9


def own_releases(data: Dataset, sources: Sequence[Borrowed], site: str | None) -> tuple[list[str], frozenset[str]]:
    """The sources that were made from the target's rows, and those of which that cannot be checked."""
    own, unchecked, ours = [], set(), cache(partial(digests_of, data))
    for source in sources:
        if isinstance(source.provenance, Release):
            columns, theirs = ORIGINS.get(source.provenance.id, ((), None))
            if theirs is None or not set(columns) <= data.study.variables.keys():
                unchecked.add(source.site)
            elif _SHARED <= len(theirs) / max(data.n, 1) <= 1 / _SHARED and _nearly_the_same(ours(columns), theirs):
                own.append(source.site)
    return own, frozenset(() if site else unchecked)


def _nearly_the_same(ours: Digests, theirs: Digests) -> bool:
    """Whether 90% of each table is in the other.

    Two sites with only a few categories share most of their rows by chance: a row that occurs c times at one is in
    surplus there by about √(c/π). So the smaller table must also have far fewer rows to spare than that.
    """
    both, (smaller, larger) = in_both(ours, theirs), sorted([len(ours), len(theirs)])
    by_chance = np.sqrt(np.unique(ours, return_counts=True)[1] / np.pi).sum()
    return bool(both >= _SHARED * larger and smaller - both <= by_chance / 4)
