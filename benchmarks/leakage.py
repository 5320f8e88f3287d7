"""What releases reveal about one person, on seeded simulated rows.

    python benchmarks/leakage.py [--trials 400] [--only pairs|single|cost|membership]

The readers know the model and everyone's predictors, which flatters them. They are simple all the same, so the
figures show what is possible at least, not at most. Differential privacy's noise cannot be seeded.
"""

import argparse
from collections.abc import Iterator

import leakage_single as single
from leakage_pairs import BEYOND, PAIRS

Line = tuple[str, ...]


def pairs(trials: int) -> Iterator[Line]:
    yield "Two releases", "r² if both were exact", f"r², ± {1.4 / trials**0.5:.2f} near 0.2"
    for name, case in [*PAIRS.items(), *BEYOND.items()]:
        yield name, f"{case.r_squared(trials // 4, exact=True):.2f}", f"{case.r_squared(trials):.2f}"


def one_release(trials: int) -> Iterator[Line]:
    yield "One release", "Result"
    flags = "{:.0%} of the dearest patient's flags right".format
    yield "Lognormal costs, exact", flags(single.dearest_flags(trials // 4, exact=True))
    yield "Lognormal costs", flags(single.dearest_flags(trials))
    yield "The same, as counts", flags(single.dearest_flags(trials // 2, "poisson"))
    yield "The same, under the lasso", flags(single.dearest_flags(trials // 4, penalty="lasso"))
    twins = "r² {:.2f}; released in {:.0%}".format
    yield "Two flags differ in three people", twins(*single.twins(trials, 3))
    yield "The same, with the twin in `[smooth]`", twins(*single.twins(trials, 3, "smooth"))
    yield "The same, with the twin in `[local]`", twins(*single.twins(trials, 3, "local"))
    yield "They differ in one person, under the lasso", twins(*single.twins(trials // 2, 1, penalty="lasso"))
    yield "A 0/1 outcome without `family`, and a ward all positive", f"released in {single.all_positive_ward(40):.0%}"
    yield "One category and a whole-number outcome, exact", f"exact means in {single.level_means(40, exact=True):.0%}"
    yield "One category and a whole-number outcome", f"exact means in {single.level_means(trials):.0%}"
    yield "The lasso's zeros and signs, as one person joins", f"r² {single.lasso_zeros(trials // 2):.2f}"


def cost(trials: int) -> Iterator[Line]:
    withheld, growth, honesty = single.ordinary_table(trials)
    yield "The cost", "Result"
    yield "500 rows and five terms: coefficients withheld", f"{withheld:.0%}"
    yield "The growth in squared error", f"{growth:.0%}"
    yield "True error over released error", f"{honesty:.2f}"
    yield "A slope of 0.8 with 2% events: the mean released", f"{single.rare_slope(trials):.2f}"


def membership(trials: int) -> Iterator[Line]:
    yield "Rows", "Coefficients", "Release", "Membership AUC", "Members found at 1% false alarms"
    for n, p, epsilon in [(60, 6, None), (200, 6, None), (200, 30, None), (2000, 6, None), (200, 6, 1.0)]:
        auc, found = single.membership(trials // 4, n, p, epsilon=epsilon)
        yield f"{n:,}", str(p), f"ε = {epsilon:g}" if epsilon else "blurred", f"{auc:.2f}", f"{found:.1%}"


PARTS = {"pairs": pairs, "single": one_release, "cost": cost, "membership": membership}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else PARTS:
        for number, line in enumerate(PARTS[name](arguments.trials)):
            print(f"| {' | '.join(line)} |" + f"\n{'|---' * len(line)}|" * (not number), flush=True)
        print()


if __name__ == "__main__":
    main()
