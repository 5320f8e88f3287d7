"""How far can the worst person move a release, for a reader who knows every other row?

    python benchmarks/privacy_audit.py [--kind private|blurred] [--draws 200] [FAMILY...]

Each figure is a shift in standard deviations of the noise: when the person joins, and when their outcome changes. It is
the largest over four planted people. The limits are √(2ρ) = 0.61, and twice that.

"release" is what a reader gets from every number in the release: the best linear test is found on half of the draws,
and measured on the other half. "answers" is for a reader who also sees every noisy answer inside a private fit, whom no
test can beat. It replays one table's answers to its neighbour, and adds up how far each exact sum moved. The two
releases must then be the same, or the rows reached one of them by another way.

Exits 1 if a private release is over a limit by three standard errors, or if one with a tenth of the noise is not.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from math import sqrt
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from transsmap import Study, TranssmapError
from transsmap_agent.kinds import Protection
from transsmap_agent.privacy import DEFAULT_BUDGET
from transsmap_agent.privacy.noise import Keyed, Noise, Sums
from transsmap_shared.arrays import Floats
from transsmap_shared.release.message import Message

JOINS = sqrt(2 * DEFAULT_BUDGET.rho)
VISITS = 40
_HAZARD = {"family": "cox", "time": "t", "times": [1, 3, 8], "risks": [0.1, 0.25, 0.5]}
OUTCOMES: dict[str, dict[str, Any]] = {
    "gaussian": {"mean": 0, "sd": 1.3},
    "binomial": {"family": "binomial", "mean": 0.4},
    "poisson": {"family": "poisson", "mean": 2, "sd": 2.5},
    "cox": _HAZARD,
    "competing": _HAZARD | {"competing": [2], "competing_risks": [0.05, 0.15, 0.3]},
    "late entry": _HAZARD | {"entry": "t0"},
}
ENDINGS: dict[str, list[dict[str, float]]] = {
    "gaussian": [{"y": -40}, {"y": 40}],
    "binomial": [{"y": 0}, {"y": 1}],
    "poisson": [{"y": 0}, {"y": 400}],
    "cox": [{"y": 0, "t": 10}, {"y": 1, "t": 0.01}],
    "competing": [{"y": 2, "t": 7.9}, {"y": 1, "t": 0.01}],
    "late entry": [{"y": 0, "t": 10}, {"y": 1, "t": 0.01}],
}
PLANTED: dict[str, dict[str, Any]] = {
    "an absurd row": {"x": 1e6, "w": -1e6},
    "a lone level": {"ward": "rare"},
    "a high risk": {"x": 4.0, "w": 3.0},
    "forty visits": {"x": 2.5, "w": 2.5},
}

Prepare = Callable[[Study, pl.DataFrame], Callable[[], Message]]
"""From a study and a table to a function that draws what leaves the site."""


def released(study: Study, table: pl.DataFrame) -> Callable[[], Message]:
    prepared = Protection().prepare(Protection().load(study, table))
    return lambda: prepared.release("site")


def study_of(family: str, figures: bool = True) -> Study:
    linear = {"x": {"mean": 0, "sd": 1}, "w": {"mean": 0, "sd": 1}}
    linear |= {"ward": {"levels": ["a", "b", "rare"], "shares": [10, 10, 1]}}  # type: ignore[dict-item]
    keys = {"name": "audit", "id": "person", "outcome": {"column": "y"} | OUTCOMES[family], "linear": linear}
    if figures:
        return Study.from_dict(keys | {"baseline": "shared"})
    return Study.from_dict(keys | {"linear": linear | {"x": {}}})


def others(family: str, people: int) -> pl.DataFrame:
    random = np.random.default_rng(people)
    x, w = random.normal(size=(2, people))
    eta, entry = 0.7 * x + 0.3 * w, random.uniform(0, 1, people) * (family == "late entry")
    event, other, lost = random.exponential([10 * np.exp(-eta), np.full(people, 20.0), np.full(people, 15.0)])
    time = np.minimum(np.minimum(event, lost), other if family == "competing" else 9)
    outcomes = {
        "gaussian": eta + random.normal(size=people),
        "binomial": random.logistic(eta - 0.4) > 0,
        "poisson": random.poisson(1.5 * np.exp(eta)),
    }
    y = outcomes.get(family, (time == event) + 2 * (time == other))
    ward, person = np.resize(["a", "b"], people), np.arange(people)
    return pl.DataFrame({"person": person, "y": 1.0 * y, "x": x, "w": w, "ward": ward, "t0": entry, "t": entry + time})


def with_person(table: pl.DataFrame, family: str, who: str, ending: dict[str, float]) -> pl.DataFrame:
    row: dict[str, Any] = {"person": -1, "x": 0.0, "w": 0.0, "ward": "a", "t0": 0.0, "t": 1.0} | PLANTED[who] | ending
    rows = [dict(row) for _ in range(VISITS if who == "forty visits" else 1)]
    if family == "late entry":  # start-stop rows, of which the last has the ending
        for at, each in enumerate(rows, 1):
            each |= {
                "t0": row["t"] * (at - 1) / len(rows),
                "t": row["t"] * at / len(rows),
                "y": row["y"] * (at == len(rows)),
            }
    return pl.concat([table, pl.DataFrame(rows, schema=table.schema)])


class Watched(Keyed):
    """Seeded noise, times `fraction`, that keeps what it saw. Given another's `answers`, it gives those instead."""

    def __init__(self, seed: int, fraction: float, answers: list[Floats] | None = None) -> None:
        super().__init__(seed)
        self.fraction, self.replayed = fraction, None if answers is None else iter(answers)
        self.sums: list[Floats] = []
        self.answers: list[Floats] = []

    def add(self, sums: Sums, scale: float) -> Floats:
        self.sums.append(sums.ravel() / (scale * self.fraction))
        self.answers.append(next(self.replayed) if self.replayed else super().add(sums, scale * self.fraction))
        return self.answers[-1]

    def numbers(self, draw: Callable[[], Message]) -> dict[str, float]:
        """Every number of what is drawn with this noise, but for its place in the site's sequence."""
        with patch.object(Noise, "of", lambda *_: self):
            return dict(_leaves(draw().model_dump(exclude={"sequence"})))


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, f"{path}/{key}")
    elif isinstance(value, int | float):
        yield path, float(value)


def shift_of_answers(first: Callable[[], Message], second: Callable[[], Message], fraction: float, seed: int) -> float:
    numbers = (noise := Watched(seed, fraction)).numbers(first)
    if (replay := Watched(seed, fraction, noise.answers)).numbers(second) != numbers:
        return np.inf
    return float(np.linalg.norm(np.concatenate(noise.sums) - np.concatenate(replay.sums)))


def shift_of_releases(first: list[dict[str, float]], second: list[dict[str, float]]) -> tuple[float, float]:
    """With its standard error. Each pair of draws had the same noise, so that little but the person parts them."""
    names = sorted({name for each in first + second for name in each})
    a, b = (np.array([[each.get(name, 0.0) for name in names] for each in draws]) for draws in (first, second))
    spreads = np.sqrt((a.var(axis=0) + b.var(axis=0)) / 2) + 1e-9 * (1 + np.abs(a).max(axis=0))
    a, b, odd, moves = a / spreads, b / spreads, np.arange(len(a)) % 2 == 1, []
    for learn in (odd, ~odd):
        covariance = (np.cov(a[learn].T) + np.cov(b[learn].T)) / 2 + len(names) / len(a) * np.eye(len(names))
        test = np.linalg.solve(covariance, (b - a)[learn].mean(axis=0))
        spread = sqrt(((a[~learn] @ test).var(ddof=1) + (b[~learn] @ test).var(ddof=1)) / 2)
        moves.append((b - a)[~learn] @ test / max(spread, 1e-12))
    moved = np.concatenate(moves)
    return float(moved.mean()), sqrt((moved.var() + moved.mean() ** 2 / 2) / len(moved))


@dataclass(frozen=True, order=True)
class Worst:
    shift: float = 0.0
    error: float = 0.0
    who: str = "nobody"

    def __str__(self) -> str:
        return f"{self.shift:.2f}" + f" ± {self.error:.2f}" * bool(self.error) + f" ({self.who})"

    def within(self, limit: float) -> bool:
        return self.shift - 3 * self.error <= limit


def audit(prepare: Prepare, study: Study, family: str, people: int, draws: int, fraction: float = 1.0) -> list[Worst]:
    """The worst shifts on joining and on a change of outcome: of the release or, with no `draws`, of the answers."""
    table, worst = others(family, people), [Worst(), Worst()]

    def drawn(draw: Callable[[], Message]) -> list[dict[str, float]]:
        return [Watched(seed, fraction).numbers(draw) for seed in range(draws)]

    without = prepare(study, table)
    before = drawn(without)
    for who in PLANTED:
        try:
            low, high = (prepare(study, with_person(table, family, who, ending)) for ending in ENDINGS[family])
            lows, highs = drawn(low), drawn(high)
        except TranssmapError as refusal:
            print(f"{family}, {people}, {who}: refused: {refusal}", file=sys.stderr)
            continue
        pairs = [(0, without, low, before, lows), (0, without, high, before, highs), (1, low, high, lows, highs)]
        for change, first, second, firsts, seconds in pairs:
            if draws:
                found = shift_of_releases(firsts, seconds)
            else:
                found = max(shift_of_answers(first, second, fraction, seed) for seed in range(2)), 0.0
            worst[change] = max(worst[change], Worst(*found, who))
    return worst


def holds(found: list[Worst], joins: float = JOINS) -> bool:
    return found[0].within(joins) and found[1].within(2 * joins)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=list(OUTCOMES))
    parser.add_argument("--kind", choices=["private", "blurred"], default="private")
    parser.add_argument("--draws", type=int, default=200)
    options, passed = parser.parse_args(), True
    private = options.kind == "private"
    print("| Outcome | People | Reader sees | Noise | Joins | Outcome changes |\n|---|--:|---|---|---|---|")
    for family, people in product(options.families, (15, 150) if private else (60, 150)):
        runs = [(0, 1.0), (0, 0.1)] * private + [(options.draws, 1.0)] + [(options.draws, 0.1)] * (not private)
        for draws, fraction in runs:
            found = audit(released, study_of(family, private), family, people, draws, fraction)
            passed &= holds(found) == (fraction == 1) or not private
            cells = family, people, "release" if draws else "answers", "full" if fraction == 1 else "a tenth", *found
            print("|", " | ".join(map(str, cells)), "|" if holds(found) else "**over** |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        sys.exit(main())
