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
        def signal(df: int) -> float:
            """Rows for each column of the design, against the noise of one answer at the whole budget."""
            return rows * sqrt(2 * rho) / columns.design_size(df)

        fewest, most = AUTOMATIC_DF
        df = max((df for df in range(fewest, most + 1) if signal(df) > 15 * df), default=fewest)
        # With little signal, the columns' noisy spreads are worse than a guess from their ranges.
        locating, whitening = ((25,) * 6, (70,) * 3) if signal(df) > 7 else ((), ())
        left = SHARES - COUNT_SHARES - sum(locating) - sum(whitening)
        return cls(rows, df, locating, whitening, (left // STEPS,) * STEPS)
