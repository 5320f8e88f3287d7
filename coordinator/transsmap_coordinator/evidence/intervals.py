"""Conformal prediction intervals, from errors on rows that neither the fits nor the weights saw."""

from typing import Self

import numpy as np

from transsmap_coordinator.evidence.blur import RULES
from transsmap_coordinator.evidence.capping import capped
from transsmap_shared.arrays import Floats
from transsmap_shared.errors import ConfigError
from transsmap_shared.settings import Settings
from transsmap_shared.study import Outcome

LEVELS = (*(n / 100 for n in (*range(5, 75, 5), *range(75, 100))), 0.975, 0.995, 0.999)


class Intervals(Settings):
    levels: tuple[float, ...]
    widths: tuple[float, ...]
    """The score that a new row stays within, at each level that the rows can support."""

    @classmethod
    def of(cls, outcome: Outcome, y: Floats, eta: Floats, people: int) -> Self:
        """About the ⌈(m + 1) level⌉-th of m scores, where m counts people, since their rows are alike.

        That score is one person's error, so the mean of the 11 around it stands in. Where fewer than 5 lie above
        it, the width is at least that of an exponential tail through the largest 11.
        """
        scores = np.sort(np.abs(outcome.steadied(y) - outcome.steadied(outcome.inverse_link(eta))))
        scores = scores[np.ceil(np.arange(1, people + 1) * len(scores) / people - 1e-9).astype(np.intp) - 1]
        scores *= np.sqrt(capped(scores**2))
        levels = np.array([level for level in sorted(LEVELS) if (people + 1) * level <= people + 1e-9])
        ranks, half = np.ceil((people + 1) * levels - 1e-9).astype(np.intp), RULES.min_cell // 2
        sides = np.minimum(people - ranks, half)
        body = np.array([scores[max(r - 1 - side, 0) : r + side].mean() for r, side in zip(ranks, sides, strict=True)])
        top = min(RULES.min_cell, people // 2)
        start = scores[-top - 2 : -top + 1].mean()
        tail = start + (scores[-top:].mean() - start) * np.log((top + 1) / (people + 1) / (1 - levels))
        widths = np.maximum.accumulate(np.where(sides < half, np.maximum(tail, body * (sides > 0)), body))
        return cls(levels=tuple(levels.tolist()), widths=tuple(float(f"{width:.3g}") for width in widths))

    def around(self, outcome: Outcome, mean: Floats, level: float) -> tuple[Floats, Floats]:
        """A level between two stored ones gets the wider interval."""
        if not 0 < level < 1:
            raise ConfigError(f"An interval's level lies between 0 and 1, such as 0.9, and {level} does not.")
        if level > self.levels[-1] + 1e-12:
            raise ConfigError(
                f"The rows behind this model support intervals up to the level {self.levels[-1]}, not {level}. "
                "Ask for less, or fit on more rows."
            )
        width = self.widths[int(np.searchsorted(self.levels, level - 1e-12))]
        return outcome.unsteadied(outcome.steadied(mean) - width), outcome.unsteadied(outcome.steadied(mean) + width)
