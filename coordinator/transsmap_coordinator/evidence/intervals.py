"""Conformal prediction intervals, from errors on rows that neither the fits nor the weights saw."""

from typing import Self

import numpy as np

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
        """The ⌈(m + 1) level⌉-th of m scores, where m counts people, since their rows are alike."""
        scores = np.sort(np.abs(outcome.steadied(y) - outcome.steadied(outcome.inverse_link(eta))))
        levels = np.array([level for level in sorted(LEVELS) if (people + 1) * level <= people + 1e-9])
        ranks = np.ceil(np.ceil((people + 1) * levels - 1e-9) * len(scores) / people - 1e-9).astype(np.intp)
        return cls(levels=tuple(levels.tolist()), widths=tuple(scores[ranks - 1].tolist()))

    def around(self, outcome: Outcome, mean: Floats, level: float) -> tuple[Floats, Floats]:
        """A level between two stored ones gets the wider interval."""
        if level > self.levels[-1] + 1e-12:
            raise ConfigError(
                f"The rows behind this model support intervals up to the level {self.levels[-1]}, not {level}. "
                "Ask for less, or fit on more rows."
            )
        width = self.widths[int(np.searchsorted(self.levels, level - 1e-12))]
        return outcome.unsteadied(outcome.steadied(mean) - width), outcome.unsteadied(outcome.steadied(mean) + width)
