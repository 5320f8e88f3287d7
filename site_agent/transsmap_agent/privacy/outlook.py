"""How precise a private release would be, from the number of people and the study alone."""

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.design import size_of
from transsmap_agent.privacy.plan import Plan
from transsmap_agent.privacy.ranges import with_guesses
from transsmap_shared.study import Study


def rows_worth(study: Study, people: int, budget: Budget) -> float:
    """How many people would give an exact release the same squared error, once a reader has allowed for shrinkage.

    Bounding the scores costs a little, and the noise adds variance in proportion to the plan's burden. With figures
    that are guessed from ranges, a weak signal also leaves the columns' spreads too blurred for the descent to arrive.
    The constants follow the errors that benchmarks/privacy_accuracy.py measures.
    """
    if not people:
        return 0.0
    plan = Plan.of(with_guesses(study), people, budget, guessed := bool(study.lacks_figures))
    strength = people / plan.noise / size_of(study, 3)
    return people / (1.15 + 2.5 * plan.burden + guessed * (24 / strength) ** 4)
