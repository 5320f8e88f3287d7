"""An empirical lower bound on ε: how well can one planted row be detected?

    python benchmarks/privacy_audit.py [--draws 1000] [--epsilon 1]

The planted row is the only one with its level, and its outcome is far beyond the range, so it pulls
one coefficient at full length in every step. Two tests look for it. One sees the release. The other
sees every noisy answer inside the fit and knows all other rows, and takes the likelihood ratio, which
no test can beat. The same is done to a copy with a tenth of the noise.

Exits 1 if a bound for the product is above its claim, or if a bound for the copy is not.
"""

import argparse
import sys
from math import sqrt

import numpy as np
from scipy.stats import beta

from transsmap_agent.privacy import Budget, Prepared, prepare
from transsmap_agent.privacy.curator import SENSITIVITY, Curator, Question, Sums, exact_sums
from transsmap_agent.privacy.estimator import estimate
from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study

ROWS = 300
DOUBT = 0.01  # the chance that a bound is too high
STUDY = Study.from_dict(
    {"name": "audit", "outcome": {"column": "y", "range": [-100, 100]}, "linear": {"x": {"levels": [0, 1]}}}
)


class Watched(Curator):
    """The product's curator, with its noise multiplied by `fraction`, adding up evidence of the row."""

    def __init__(self, rows: Prepared, tables: tuple[Prepared, Prepared], rho: float, fraction: float) -> None:
        super().__init__(rows.add_up, rho)
        self.tables, self.fraction, self.evidence = tables, fraction, 0.0

    def add_noise(self, sums: Sums, scale: float) -> Floats:
        return super().add_noise(sums, scale * self.fraction)

    def ask(self, question: Question, shares: int) -> Floats:
        answer = super().ask(question, shares)
        without, planted = (exact_sums(table.add_up, question) / SENSITIVITY for table in self.tables)
        self.evidence += np.sum((answer - without) ** 2 - (answer - planted) ** 2) / self.noise(shares) ** 2
        return answer


def neighbours() -> tuple[Prepared, Prepared]:
    y, x = np.random.default_rng(0).normal(size=ROWS), np.zeros(ROWS, int)
    return prepare(STUDY, {"y": y, "x": x}), prepare(STUDY, {"y": np.append(y, 1e9), "x": np.append(x, 1)})


def scores(budget: Budget, fraction: float, draws: int) -> Floats:
    """By test, table (without the row, then with it) and draw. A high score points to the row."""
    tables, found = neighbours(), np.empty((2, 2, draws))
    for number in range(draws):
        for which, table in enumerate(tables):
            curator = Watched(table, tables, budget.rho, fraction)
            found[:, which, number] = estimate(table.columns, curator)["x[1]"], curator.evidence
    return found


def bounds(without: Floats, planted: Floats, thresholds: Floats, delta: float) -> Floats:
    """(ε, δ)-privacy needs P(alarm | row) ≤ exp(ε) P(alarm | no row) + δ. Limits are Clopper–Pearson's."""
    hits, false = ((side > thresholds[:, None]).sum(axis=1) for side in (planted, without))
    least = np.nan_to_num(beta.ppf(DOUBT / 2, hits, len(planted) - hits + 1), nan=0)
    most = np.nan_to_num(beta.ppf(1 - DOUBT / 2, false + 1, len(without) - false), nan=1)
    found: Floats = np.log(np.maximum((least - delta) / most, 1))
    return found


def lower_bound(without: Floats, planted: Floats, delta: float) -> float:
    """The threshold is chosen on a third of the draws, and judged on the others."""
    cut = len(without) // 3
    thresholds = np.quantile(without[:cut], np.linspace(0.5, 1, 51))
    best = thresholds[[bounds(without[:cut], planted[:cut], thresholds, delta).argmax()]]
    return float(bounds(without[cut:], planted[cut:], best, delta)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=1000, help="for each table and each level of noise")
    parser.add_argument("--epsilon", type=float, default=1.0)
    options = parser.parse_args()
    budget, passed = Budget.of(options.epsilon), True
    print(f"The claim is ε = {budget.epsilon:g}: a shift of {sqrt(2 * budget.rho):.2f} standard deviations.")
    print("noise    test          ε at least   shift")
    for label, fraction in {"full": 1.0, "a tenth": 0.1}.items():
        found = scores(budget, fraction, options.draws)
        for test, (without, planted) in zip(["release", "every answer"], found, strict=True):
            bound = lower_bound(without, planted, budget.delta)
            shift = (planted.mean() - without.mean()) / sqrt((planted.var() + without.var()) / 2)
            met = (bound <= budget.epsilon) == (fraction == 1)
            passed &= met
            print(f"{label:9}{test:14}{bound:>10.2f}{shift:>8.2f}{'' if met else '  MISSED'}", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
