"""How a release's budget is shared out, and how wide its bounds are, given a noisy count of people.

The constants were chosen on simulated and public tables. They affect accuracy, never privacy.
"""

from math import sqrt

from transsmap_agent.privacy.budget import Budget
from transsmap_agent.privacy.design import size_of
from transsmap_agent.privacy.ranges import with_guesses
from transsmap_shared.study import Study
from transsmap_shared.thresholds import FEW_PEOPLE

COUNT = 0.03
"""The share of the budget that the count takes."""

MOST_WHITENED = 300  # columns
_GRAM = 0.1  # the share of a small site's one Gram matrix
_MOST_POOLED = 60  # columns whose moments a small site gives to the network
_LEAST_RHO = Budget.of(1).rho
_AMPLE = 1e-3  # the burden below which a site would rather spend less
_MANY = 200_000  # people, from whom passes over the rows cost more than noise does


class Plan:
    """Each share is a part of `part`, and what the others leave goes to the descent.

    Attributes
    ----------
    part, noise
        The part of the whole budget that is to be spent after the count, and the standard deviation of an answer that
        would cost all of it.
    guessed
        Whether the figures come from ranges, and may be far off.
    burden
        About the variance that noise adds to a coefficient, over its sampling variance, with the bounds at 1.
    width
        Where normal residuals are clipped, in standard deviations. Past 2.4, more width mostly adds noise.
    radius
        The length to which rows are shortened, over their typical length.
    locating, whitening
        The share of each round of these two. With figures, the rounds end once they find little to change.
    """

    locating: tuple[float, ...]
    whitening: tuple[float, ...]

    def __init__(self, study: Study, count: float, budget: Budget) -> None:
        people, rho = max(count, FEW_PEOPLE, 1 / sqrt(2 * budget.rho * COUNT)), budget.rho * (1 - COUNT)
        outcomes = with_guesses(study).outcome.hazards.values()
        informed = people * min(1.0, *(4 * each.information(each.typical_levels) for each in outcomes))
        if budget.thrifty:
            rho = min(rho, max(size_of(study, 6) / (_AMPLE * informed), _LEAST_RHO - budget.rho * COUNT))
        self.people, self.huge, self.guessed = people, people > _MANY, bool(study.lacks_figures)
        self.part, self.noise = rho / budget.rho, (noise := 1 / sqrt(2 * rho))
        affordable = (df for df in range(3, 7) if people / noise / size_of(study, df) > (15 * df if df > 3 else 4))
        self.automatic_df = max(affordable, default=1)
        size = size_of(study, self.automatic_df)
        self.burden = size / (rho * max(informed, 1e-9))
        self.width = between(0.7, min(self.burden**-0.25, 1.65 * self.burden**-0.11), 10)
        self.radius = between(0.6, 0.62 * self.burden**-0.17, 3)
        strength, blur = people / noise / size, noise / sqrt(_GRAM) * sqrt(size / 2) * size / people
        if self.guessed and strength >= 7:  # below that, noisy spreads would be worse than the guess
            self.locating, self.whitening = (
                ((0.025,) * 6, (0.07,) * 3) if strength < 100 else ((0.01,) * 6, (0.03,) * 3)
            )
        else:
            self.locating = (min(0.025, 2.5 / strength),) * 4 * (noise / sqrt(0.05) * sqrt(size) / people < 0.03)
            asked = blur < 0.2 * sqrt(size) or (study.baseline == "shared" and size <= _MOST_POOLED)
            self.whitening = (_GRAM,) * asked if blur > 0.3 else (between(0.02, blur / 2, 0.07),) * 3
        self.whitening *= size <= MOST_WHITENED

    def steps(self, reach: float) -> tuple[int, int]:
        """How many steps to take, and to average, where noise lets their rates sum to `reach`."""
        if reach <= 3 or self.people < 50 * self.noise:  # too few people to measure their residuals as they go
            return 8, 3
        return (18, 4) if self.huge and reach > 100 else (30, 20)


def rows_worth(study: Study, people: int, budget: Budget) -> float:
    """How many people would give an exact release the same squared error, once a reader has allowed for shrinkage.

    Bounding the scores costs a little, and the noise adds variance in proportion to the plan's burden. With figures
    that are guessed from ranges, a weak signal also leaves the columns' spreads too blurred for the descent to arrive.
    The constants follow the errors that benchmarks/privacy_accuracy.py measures.
    """
    if not people:
        return 0.0
    plan = Plan(study, people, budget)
    strength = people / plan.noise / size_of(study, 3)
    return people / (1.15 + 2.5 * plan.burden + plan.guessed * (24 / strength) ** 4)


def trust(noise_to_signal: float) -> float:
    """The weight that a noisy measurement deserves against what was expected."""
    return 1 / (1 + noise_to_signal**2)


def between(low: float, value: float, high: float) -> float:
    return float(min(max(low, value), high))
