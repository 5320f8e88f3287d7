"""The error of private releases, beside exact ones and the forecast that `check` gives.

    python benchmarks/privacy_accuracy.py [--draws 150] [--part paper|others]

Each draw has fresh rows and fresh noise. Exits 1 if an error is above its goal by more than two
standard errors, or if the forecast of the error is off by more than a factor of three where the release
is of use or is said to be.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt

import numpy as np
from threadpoolctl import threadpool_limits

import transsmap
from transsmap.studies import additive
from transsmap_agent.privacy import Budget, draw, load, rows_worth
from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study

USEFUL_ROWS = 150  # as many as a small target has of its own

# By rows, then ε: the errors of one noisy Gram matrix and three Newton steps on the ranges' own scale.
GOALS = {
    200: {1: 4.2, 4: 1.4, 8: 0.37},
    2_000: {1: 0.017, 4: 0.0021, 8: 0.0015},  # but for 0.017, which is a 150-row target's own error
    20_000: {1: 0.00021, 4: 0.00012, 8: 0.00013},
}


@dataclass(frozen=True)
class Sample:
    study: Study
    table: Mapping[str, Floats]
    beta: Floats
    units: Floats  # each coefficient's error is multiplied by this

    def error(self, coefficients: Mapping[str, float | None]) -> float:
        found = np.array([coefficients[term.name] or 0 for term in self.study.coefficients])
        return float(np.sum(((found - self.beta) * self.units) ** 2))


def paper(
    rows: int, seed: int, *, top: float = 4, correlation: float = 0.5, df: int | None = 3, shift: float = 0
) -> Sample:
    """The paper's target. Ranges run from 4 standard deviations below the mean to `top` above."""
    population = replace(additive().target, rows=rows, correlation=correlation)
    site = population.draw(seed)
    mean, spread = 2 / np.pi + 0.5, sqrt(population.signal + population.sigma**2)
    study = {
        "name": "paper",
        "outcome": {"column": "y", "range": [mean - 4 * spread, mean + top * spread]},
        "linear": {name: {"range": [shift - 4, shift + top]} for name in site.study.linear},
        "smooth": {name: {"range": [0, 1], "df": df} for name in site.study.smooth},
    }
    table = {name: values + shift * (name in site.study.linear) for name, values in site.columns.items()}
    return Sample(Study.from_dict(study), table, site.beta, np.ones(6))


def clinic(rows: int, seed: int) -> Sample:
    """Skewed columns and errors, loose ranges, a rare level, a column of mostly zeros and an interaction."""
    random = np.random.default_rng(seed)
    age = random.normal(58, 13, rows).clip(18, 100)
    weight, income = random.lognormal(4.45 - 0.002 * age, 0.2), random.lognormal(10.4, 0.7, rows)
    arm, ward = random.integers(2, size=rows), random.choice(4, rows, p=[0.5, 0.3, 0.15, 0.05])
    packs = (random.random(rows) < 0.2) * random.gamma(3, 5, rows)
    terms = np.c_[weight, income, arm, ward == 1, ward == 2, ward == 3, packs, arm * weight]
    beta = np.array([0.3, -5e-5, -6, 3, -4, 6, 0.4, 0.1])
    pressure = 84 + terms @ beta + 0.006 * (age - 30) ** 2 + random.gamma(4, 4, rows)
    linear = {
        "weight": {"range": [30, 250]},
        "income": {"range": [0, 1e6]},
        "arm": {"levels": [0, 1]},
        "ward": {"levels": [0, 1, 2, 3]},
        "packs": {"range": [0, 100]},
        "arm:weight": {},
    }
    outcome, smooth = {"column": "pressure", "range": [50, 300]}, {"age": {"range": [0, 120]}}
    study = Study.from_dict({"name": "clinic", "outcome": outcome, "linear": linear, "smooth": smooth})
    table = dict(zip(study.variables, np.c_[pressure, weight, income, arm, ward, packs, age].T, strict=True))
    return Sample(study, table, beta, terms.std(axis=0) / 8)


Maker = Callable[[int, int], Sample]
OTHERS: dict[str, Maker] = {
    "automatic smooths": partial(paper, df=None),
    "loose ranges": partial(paper, top=100, shift=1000),
    "correlation 0.9": partial(paper, correlation=0.9),
    "clinic": clinic,
}


def within_range(sample: Sample) -> dict[str, Floats]:
    """An exact release refuses a value outside its range, where a private one clamps it."""
    ranges = {name: variable.range for name, variable in sample.study.variables.items()}
    return {name: sample.table[name].clip(*limits) if limits else sample.table[name] for name, limits in ranges.items()}


def measure(name: str, make: Maker, rows: int, goals: Mapping[int, float], draws: int) -> bool:
    """Prints a line for each ε, and says whether all met their goals."""
    budgets = [Budget.of(epsilon) for epsilon in goals]
    exact, private = np.empty(draws), np.empty((len(budgets), draws))
    for seed in range(draws):
        sample = make(rows, seed)
        data = load(sample.study, sample.table, budgets[0])
        exact[seed] = sample.error(
            transsmap.release(sample.study, within_range(sample), "exact", exact=True).coefficients
        )
        private[:, seed] = [sample.error(draw(data, budget, "private").coefficients) for budget in budgets]
    passed = True
    for budget, goal, errors in zip(budgets, goals.values(), private, strict=True):
        margin = errors.std(ddof=1) / sqrt(draws)
        worth, expected = rows * exact.mean() / errors.mean(), rows_worth(sample.study, rows, budget)
        foreseen = max(worth, expected) < USEFUL_ROWS or 1 / 3 < sqrt(worth / expected) < 3
        met = errors.mean() - 2 * margin <= goal and foreseen
        passed &= met
        print(
            f"{name:18}{rows:>7,}{budget.epsilon:>4g}{errors.mean():>10.3g}{margin:>9.1g}{goal:>9g}"
            f"{exact.mean():>10.3g}{worth:>8,.0f}{expected:>10,.0f}{'' if met else '  MISSED'}",
            flush=True,
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=150)
    parser.add_argument("--part", choices=["paper", "others"])
    options = parser.parse_args()
    print("design               rows   ε     error        ±     goal     exact   worth  forecast")
    results = []
    if options.part != "others":
        results += [measure("paper", paper, rows, goals, options.draws) for rows, goals in GOALS.items()]
    if options.part != "paper":
        for name, make in OTHERS.items():
            results += [measure(name, make, rows, {1: inf}, options.draws) for rows in (500, 1_000, 2_000)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
