"""Winsorising absurd values before a blurred fit, so that no one person sets a column's centre or scale."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from transsmap_agent.disclosure.people import each_person, repeated
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_PEOPLE

_BEYOND = 3.0
_GLANCE = 1024


def fenced(data: Dataset) -> Dataset:
    """The rows of `by_person`, with each number held between its column's fences.

    With a and b the values of the 11th lowest and the 11th highest person, on the modelled scale, the fences are
    a − 3(b − a) and b + 3(b − a). Honest values seldom reach them. Times need none, since only their order counts.
    """
    numbers = {name: each for name, each in data.study.variables.items() if not each.levels and each.role != "time"}
    found, fences = data.map(partial(_ends, list(numbers)), *repeated(data)), {}
    for at, (name, variable) in enumerate(numbers.items()):
        lowest, highest = (largest(np.concatenate([each[at][side] for each in found])) for side in (0, 1))
        ends = np.array([-lowest.min(), highest.min()])
        if np.isfinite(ends).all() and ends[0] < ends[1]:  # or else the rules on cells withhold the column
            scaled = np.log(ends) if variable.log else ends
            scaled = scaled + _BEYOND * np.diff(scaled) * [-1, 1]
            low, high = np.exp(scaled.clip(-700, 700)) if variable.log else scaled
            if low > -lowest.max() or high < highest.max():
                fences[name] = low, high
    return replace(data, chunks=data.chunks.then(partial(_held, fences))) if fences else data


def largest(values: Floats, person: Ints | None = None) -> Floats:
    """The largest value of each of the 11 people whose values are largest. A gap counts as −∞."""
    values = each_person(values, person, np.fmax)
    if len(values) > 2 * _GLANCE:  # a glance at the first few rules out nearly all the rest
        values = values[values >= largest(values[:_GLANCE]).min()]
    values = np.fmax(values, -np.inf)
    return np.partition(values, -FEW_PEOPLE)[-FEW_PEOPLE:] if len(values) > FEW_PEOPLE else values


def _ends(names: Iterable[str], rows: Rows, person: Ints | None = None) -> list[tuple[Floats, Floats]]:
    return [(largest(-rows.values[name], person), largest(rows.values[name], person)) for name in names]


def _held(fences: dict[str, tuple[float, float]], rows: Rows) -> Rows:
    return replace(rows, values={**rows.values, **{name: rows.values[name].clip(*fences[name]) for name in fences}})
