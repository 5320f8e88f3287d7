"""How noisy a private release would be, from the row count and the study alone."""

from bisect import bisect_left
from math import sqrt

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.columns import AUTOMATIC_DF, Columns
from transsmap_agent.privacy.plan import signal
from transsmap_shared.study import Study

USEFUL_ROWS = 150.0
"""A release is of use once it is worth as many rows as a small target has of its own."""


def forecast(study: Study, rows: int, budget: Budget) -> str:
    """For the owner's eyes, as it gives the row count. Raises StudyError if no private release is possible."""
    columns = Columns.of(study)
    worth = rows_worth(columns, rows, budget)
    lead = f"With {rows:,} usable rows at epsilon = {budget.epsilon:g}, the coefficients would"
    if worth < columns.design_size(AUTOMATIC_DF[0]):
        noise = f"{lead} be mostly noise."
    else:
        noise = (
            f"{lead} have about {sqrt(rows / worth):.1f} times the error of an exact release, "
            f"as if from {_roughly(worth)} rows."
        )
    if worth >= USEFUL_ROWS:
        return (
            f"{noise}\nThat is likely to be of use to a small target. "
            "Loose ranges, rare levels and closely related\ncolumns add to the error, and an outcome that "
            "is nearly always one value gets coefficients near zero."
        )
    needed = bisect_left(range(1 << 40), USEFUL_ROWS, key=lambda count: rows_worth(columns, count, budget))
    return (
        f"{noise}\nThat is unlikely to be of use, and would still spend the budget. "
        f"It takes about {_roughly(needed)} rows, or a larger epsilon or fewer columns."
    )


def rows_worth(columns: Columns, rows: int, budget: Budget) -> float:
    """How many rows would give an exact release the same squared error.

    Clipping costs a little. The noise of the steps adds variance in proportion to size / (ρ · rows).
    Below a signal of about 24, the columns' spreads are too blurred for the descent to arrive.
    The constants follow the errors that benchmarks/privacy_accuracy.py measures.
    """
    if not rows:
        return 0
    df = AUTOMATIC_DF[0]
    noise = columns.design_size(df) / (budget.rho * rows)
    return rows / (1.2 + 3 * noise + (24 / signal(columns, df, rows, budget.rho)) ** 4)


def _roughly(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"
