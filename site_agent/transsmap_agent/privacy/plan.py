"""How the budget is shared out, given a noisy count of the rows.

The constants were chosen on simulated and public tables. They affect accuracy, never privacy.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Self

from transsmap_agent.privacy.columns import AUTOMATIC_DF, Columns
from transsmap_agent.privacy.curator import SHARES

COUNT_SHARES = 10
STEPS = 30
WARM_UP = 10
"""The first steps, which the final average leaves out."""


@dataclass(frozen=True)
class Plan:
    """The shares of each question after the count. Every plan spends all that the count leaves."""

    rows: float
    automatic_df: int
    locating: tuple[int, ...]
    whitening: tuple[int, ...]
    descending: tuple[int, ...]

    @classmethod
    def of(cls, columns: Columns, rows: float, rho: float) -> Self:
        fewest, most = AUTOMATIC_DF
        affordable = (df for df in range(fewest, most + 1) if signal(columns, df, rows, rho) > 15 * df)
        df = max(affordable, default=fewest)
        strength = signal(columns, df, rows, rho)
        locating: tuple[int, ...]
        whitening: tuple[int, ...]
        if strength < 7:  # the columns' noisy spreads would be worse than a guess from their ranges
            locating, whitening = (), ()
        elif strength < 100:
            locating, whitening = (25,) * 6, (70,) * 3
        else:
            locating, whitening = (10,) * 6, (30,) * 3
        left = SHARES - COUNT_SHARES - sum(locating) - sum(whitening)
        return cls(rows, df, locating, whitening, (left // STEPS,) * STEPS)


def signal(columns: Columns, automatic_df: int, rows: float, rho: float) -> float:
    """Rows for each column of the design, against the noise of one answer at the whole budget."""
    return rows * sqrt(2 * rho) / columns.design_size(automatic_df)
