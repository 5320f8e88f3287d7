"""How noisy a private release would be, from the row count and the study alone."""

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.columns import AUTOMATIC_DF, Columns
from transsmap_shared.study import Study


def forecast(study: Study, rows: int, budget: Budget) -> str:
    """For the owner's eyes. Raises StudyError if the study cannot be released privately."""
    cost = Columns.of(study).design_size(AUTOMATIC_DF[0]) / (budget.rho * max(rows, 1))
    worth = rows / (1 + 10 * cost + 10 * cost**2)
    verdict = "likely" if worth >= 150 else "unlikely"
    return (
        f"At epsilon = {budget.epsilon:g}, the release would be about as accurate as an exact one from "
        f"{worth:,.0f} rows. It is {verdict} to be of use."
    )
