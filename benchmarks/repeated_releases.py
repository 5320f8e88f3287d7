"""How much of one patient's outcome a reader learns by averaging every release that the lifetime budget pays for.

    python benchmarks/repeated_releases.py [--trials 400]

The site has 150 people. The reader knows every cell but one patient's outcome, and makes the best linear guess at it
from the mean of the releases' coefficients. The worst patient lies far out on a column that has no effect, so that
their score is at its bound and a yes/no outcome is an even chance. The typical patient lies near the middle.
"""

import argparse

import numpy as np
import polars as pl
from scipy.special import expit

import transsmap
from transsmap_agent.kinds import Protection
from transsmap_agent.privacy import DEFAULT_BUDGET, Budget

PEOPLE = 150
DRAWS = int(Budget.of(6).rho / DEFAULT_BUDGET.rho)
PATIENTS = {"typical": 1.0, "worst": 4.0}


def study_of(family: str, kind: str) -> transsmap.Study:
    figures = {"mean": 0, "sd": 1} if kind == "private" else {}
    outcome = {"mean": 0.5} if figures and family == "binomial" else figures
    linear = {f"x{j}": figures for j in range(4)}
    return transsmap.Study.from_dict(
        {"name": "s", "outcome": {"column": "y", "family": family, **outcome}, "linear": linear}
    )


def recovered(family: str, kind: str, patient: str, draws: int, trials: int) -> float:
    """The share of the variance of the patient's outcome that the reader explains, adjusted for their four weights."""
    random, study = np.random.default_rng(0), study_of(family, kind)
    x = random.normal(size=(PEOPLE, 4))
    x[0] = 0, 0, 0, PATIENTS[patient]

    def outcomes(eta: np.ndarray) -> np.ndarray:
        return 1.0 * (random.random(len(eta)) < expit(eta)) if family == "binomial" else random.normal(eta)

    y, theirs, means = outcomes(0.5 * x[:, 0]), outcomes(np.zeros(trials)), []
    for trial, y[0] in enumerate(theirs):
        table = pl.DataFrame(x, schema=list(study.linear)).with_columns(y=y)
        prepared = (protection := Protection()).prepare(protection.load(study, table))
        releases = [prepared.release("site", f"{trial} {draw}".encode()) for draw in range(draws)]
        means.append(np.array([[1.0, *each.coefficients.values()] for each in releases], float).mean(axis=0))
    residuals = theirs - np.array(means) @ np.linalg.lstsq(np.array(means), theirs)[0]
    return float(1 - residuals @ residuals / (trials - 5) / theirs.var(ddof=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    print(f"| Release | Outcome | Patient | r², one release | r², all {DRAWS} |\n|---|---|---|---|---|")
    for kind in ("private", "blurred"):
        for family in ("gaussian", "binomial"):
            for patient in PATIENTS:
                one, every = (recovered(family, kind, patient, draws, trials) for draws in (1, DRAWS))
                print(f"| {kind} | {family} | {patient} | {one:.2f} | {every:.2f} |", flush=True)


if __name__ == "__main__":
    main()
