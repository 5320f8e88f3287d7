"""What two reports, one admission apart, tell of the newcomer's outcome.

    python benchmarks/leakage_report.py [--trials 200]

The reader knows the newcomer's predictors, and sees each figure as it is stored, before the page rounds it. r² is the
best of any one figure's change and of a cross-validated regression on all of them, for the newcomer's residual or its
square. With 200 trials, chance alone gives about 0.03. The control reads the two models' exact predictions.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

import transsmap
from transsmap_agent.release import new_release
from transsmap_coordinator.evidence.equation import Equation
from transsmap_coordinator.evidence.scores import Bin
from transsmap_shared.arrays import Floats
from transsmap_shared.table.rows import Rows

BETA = {"x1": 0.6, "x2": -0.4, "x3": 0.2, "flag": 0.5}
NEWCOMERS = 4  # for each table, one at a time


@dataclass(frozen=True)
class Situation:
    rows: int = 100
    family: str = "gaussian"
    flagged: int = 0
    """If not 0, only so many people have the flag, and the newcomer has it too."""
    visits: int = 1
    """The newcomer's."""
    start: float = 0.0
    skew: float = 0.0
    keys: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def study(self) -> transsmap.Study:
        outcome = {"column": "y", "family": self.family} | ({"time": "days"} if self.family == "cox" else {})
        terms = {"linear": {name: {} for name in BETA}, "smooth": {"z": {}}, "id": "patient"}
        return transsmap.Study.from_dict({"name": "leakage", "outcome": outcome} | terms | self.keys)

    def draw(self, random: np.random.Generator, n: int, *, newcomer: bool = False) -> pl.DataFrame:
        """With `residual`, the part of the outcome that nobody could predict."""
        flag = np.arange(n) < self.flagged if self.flagged else random.random(n) < 0.5
        x = {name: random.normal(size=n) for name in BETA} | {"flag": flag * 1.0, "z": random.random(n)}
        eta = self.start + sum(slope * x[name] for name, slope in BETA.items()) + np.sin(3 * x["z"]) - 0.7
        if self.family == "cox":
            due, lost = random.exponential(200 * np.exp(-eta)), random.uniform(0, 600, n)
            x["days"], y = np.minimum(due, lost), (due <= lost) * 1.0
            mean = x["days"] / 200 * np.exp(eta)
        elif self.family == "binomial":
            mean = expit(eta)
            y = (random.random(n) < (0.5 if newcomer else mean)) * 1.0  # so that a rare event is tried as often
        elif self.family == "poisson":
            y = random.poisson(mean := np.exp(eta)) * 1.0
        else:
            noise = random.normal(size=n)
            y = (mean := eta) + (np.exp(self.skew * noise) if self.skew else noise)
        patient = np.full(n, -1) if newcomer else np.arange(n)
        return pl.DataFrame(x | {"y": y, "residual": y - mean, "patient": patient})

    def fit(self, table: pl.DataFrame) -> transsmap.Model:
        study, random = self.study, np.random.default_rng(1)
        given = [{name: slope + 0.15 * random.normal() for name, slope in BETA.items()} for _ in range(3)]
        sources = [new_release(study, f"s{at}", each) for at, each in enumerate(given)]
        return transsmap.fit(study, table, sources, **self.options)


REPORTS = {
    "A continuous outcome, 100 rows": Situation(),
    "The same, 40 rows, `refit` and leave-one-out": Situation(40, options={"method": "refit", "folds": "loo"}),
    "The same, under the lasso": Situation(keys={"penalty": "lasso"}),
    "The newcomer joins a level of 12": Situation(flagged=12, options={"method": "refit"}),
    "The newcomer is the second with a flag": Situation(flagged=1),
    "The newcomer has 20 visits": Situation(visits=20),
    "Lognormal errors, log sd 1.5": Situation(200, skew=1.5),
    "Yes/no, 150 rows": Situation(150, "binomial"),
    "Yes/no, 2% events in 1,000 rows": Situation(1000, "binomial", start=-4.4),
    "Counts, 100 rows": Situation(family="poisson"),
    "Time to an event, 150 rows": Situation(150, "cox"),
}
VALIDATIONS = {
    "A validation page, continuous": Situation(),
    "A validation page, yes/no, with subgroups and a threshold": Situation(200, "binomial"),
}

Reader = Callable[[dict[str, float]], dict[str, float]]
"""From the newcomer's row to the figures that might tell of it."""


def report_of(model: transsmap.Model) -> Reader:
    evidence = model.evidence

    def read(row: dict[str, float]) -> dict[str, float]:
        cells = Rows(
            {name: np.array([value, 0.5 * (name in ("flag", "z"))]) for name, value in row.items()}, np.arange(2)
        )
        theirs, usual = model.record.predictor.eta(model.study, cells)
        exact = theirs - usual if model.study.outcome.time else theirs
        found = {"control": exact, "gain": evidence.verdict.gain, "error": np.log(evidence.verdict.alone)}
        found["events"] = float("0" + "".join(filter(str.isdigit, evidence.counts.events)))
        lent = [(evidence.weights[each.site].weight, each.coefficients) for each in model.releases]
        found["weights"] = sum(w * ((given[name] or 0) - BETA[name]) * row[name] for w, given in lent for name in BETA)
        for fit, equation, scores in [
            ("model", evidence.equation, evidence.with_sources),
            ("own", evidence.own, evidence.alone),
        ]:
            figures = _written(equation, row) | _plotted(scores.calibration, _mean(model, row))
            figures |= {name: getattr(scores, name) for name in ("auc", "concordance", "brier")}
            found |= {f"{fit} {name}": value for name, value in figures.items()}
        curves = evidence.survival.curves if evidence.survival else ()
        return found | {
            "survival": sum(np.interp(50, each.times, each.shares) for each in curves) / max(len(curves), 1)
        }

    return read


def validation_of(model: transsmap.Model, table: pl.DataFrame) -> Reader:
    exact = model.validate(table, by="flag", threshold=0.5 if model.study.outcome.binary else None)
    page = exact.for_sharing

    def read(row: dict[str, float]) -> dict[str, float]:
        mean, found = _mean(model, row), {"control": exact.observed_mean - exact.predicted_mean}
        for part, figures in [("all", page), ("group", page.groups.get(f"{row['flag']:g}", page))]:
            values = {name: value.value for name, value in figures if hasattr(value, "low")}
            found |= {f"{part} {name}": value for name, value in values.items()}
            found[f"{part} slope, signed"] = values["calibration_slope"] * (mean - exact.predicted_mean)
        return found | _plotted(page.calibration, mean)

    return read


def trials_of(
    situation: Situation, trials: int, *, validating: bool = False
) -> Iterator[tuple[dict[str, float], float]]:
    """The change in each figure, and the newcomer's residual."""
    random = np.random.default_rng(0)
    model = situation.fit(situation.draw(random, situation.rows)) if validating else None
    for _ in range(-(-trials // NEWCOMERS)):
        table = situation.draw(random, situation.rows)
        first = validation_of(model, table) if model else report_of(situation.fit(table))
        for _ in range(NEWCOMERS):
            newcomer = situation.draw(random, 1, newcomer=True)
            later = pl.concat([table, *[newcomer] * situation.visits])
            second, row = (
                validation_of(model, later) if model else report_of(situation.fit(later)),
                newcomer.row(0, named=True),
            )
            before, after = first(row), second(row)
            both = (name for name in after if after[name] is not None and before.get(name) is not None)
            yield {name: after[name] - before[name] for name in both}, row["residual"]


def recovered(situation: Situation, trials: int, *, validating: bool = False) -> tuple[float, str, float]:
    """The best r² from the pages, the figure that gives it, and the control's r²."""
    with warnings.catch_warnings(action="ignore", category=transsmap.TranssmapWarning):
        changes, residuals = zip(*trials_of(situation, trials, validating=validating), strict=True)
    figures, residual = pl.DataFrame(changes, infer_schema_length=None).fill_null(0), np.array(residuals)
    varying = {each.name: each.to_numpy() for each in figures.drop("control") if each.n_unique() > 1}
    scores = []
    for secret, label in [(residual, ""), (residual**2, ", for the square")][: 1 + (situation.family != "binomial")]:
        guesses = varying | {"all together": _left_out_fit(np.array(list(varying.values())).T, secret)}
        fits = {name: np.corrcoef(guess, secret)[0, 1] for name, guess in guesses.items()}
        fits["all together"] = max(fits["all together"], 0)
        scores += [(float(fit**2), name + label) for name, fit in fits.items()]
    return *max(scores), float(np.corrcoef(figures["control"], residual)[0, 1] ** 2)


def lines(trials: int) -> Iterator[tuple[str, str]]:
    for name, situation in (REPORTS | VALIDATIONS).items():
        best, figure, control = recovered(situation, trials, validating=name in VALIDATIONS)
        yield name, f"r² {best:.2f} ({figure}); control {control:.2f}"


def _mean(model: transsmap.Model, row: dict[str, float]) -> float:
    """What the reader expects of the newcomer, on the scale of the calibration plot."""
    eta, outcome = (
        sum(slope * row[name] for name, slope in BETA.items()) + np.sin(3 * row["z"]) - 0.7,
        model.study.outcome,
    )
    return float(-np.expm1(-np.exp(eta) / 2) if outcome.time else outcome.inverse_link(np.array(eta)))


def _written(equation: Equation, row: dict[str, float]) -> dict[str, Any]:
    slopes = {name: each.value if each else 0.0 for name, each in equation.coefficients.items()}
    linear = sum(slope * (row[name] - 0.5 * (name == "flag")) for name, slope in slopes.items())
    curve = sum(np.interp(row[name], each.values, each.effects) for name, each in equation.curves.items())
    whole = sum(slope * (row[name] - equation.centres.get(name, 0)) for name, slope in slopes.items())
    flag, first = equation.coefficients["flag"], equation.coefficients["x1"]
    return {
        "coefficients": linear,
        "flag": flag and flag.value * (row["flag"] - 0.5),
        "equation": None if equation.intercept is None else equation.intercept + whole + curve,
        "interval": first and first.high - first.low,
    }


def _plotted(bins: Sequence[Bin], expected: float) -> dict[str, Any]:
    if not bins:
        return {}
    predicted, observed, share = np.array([[each.predicted, each.observed.value, each.share] for each in bins]).T
    nearest = np.abs(predicted - expected).argmin()
    return {
        "mean observed": share @ observed / share.sum(),
        "mean predicted": share @ predicted / share.sum(),
        "nearest point": observed[nearest] - predicted[nearest],
        "points": float(len(bins)),
    }


def _left_out_fit(x: Floats, y: Floats) -> Floats:
    """Each y as a ridge regression on the other trials predicts it."""
    x, y = (x - x.mean(axis=0)) / x.std(axis=0), y - y.mean()
    hat = x @ np.linalg.solve(x.T @ x + len(x) / 2 * np.eye(x.shape[1]), x.T)
    return np.asarray((hat @ y - hat.diagonal() * y) / (1 - hat.diagonal()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    print("| Two reports, one admission apart | Recovered |\n|---|---|")
    for name, result in lines(parser.parse_args().trials):
        print(f"| {name} | {result} |", flush=True)


if __name__ == "__main__":
    main()
