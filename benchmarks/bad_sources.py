"""What bad sources cost.

    python benchmarks/bad_sources.py

Needs the 'bench' extra. Every draw is seeded.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from real_tables import TABLES, Split, changed, print_table
from scipy.special import expit
from threadpoolctl import threadpool_limits

import transsmap
from transsmap import Release
from transsmap.studies import additive
from transsmap_agent.release import new_release
from transsmap_shared.arrays import Floats

DRAWS = 40
FAMILIES = ("gaussian", "binomial", "poisson")

SPOIL: Mapping[str, Callable[[float, np.random.Generator], float]] = {
    "noise": lambda value, rng: rng.normal() * value,
    "flipped": lambda value, rng: -value,
    "× 1.5": lambda value, rng: value * 1.5,
    "× 1,000": lambda value, rng: value * 1000,
    "÷ 1,000": lambda value, rng: value / 1000,
    "1e12": lambda value, rng: 1e12,
}


class Simulated(Split):
    """Its test rows hold their true mean in place of an outcome, so the loss is the excess over the truth's."""

    def loss_of(self, mean: Floats) -> float:
        return super().loss_of(mean) - super().loss_of(self.test["y"].to_numpy())


def spoiled(split: Split, kind: str, count: int) -> list[Release]:
    """They claim a tenth of the honest standard errors."""
    rng, made = np.random.default_rng(split.seed), []
    for m in range(count):
        honest = split.sources[m % len(split.sources)]
        errors = {name: error and error / 10 for name, error in (honest.errors or {}).items()}
        values = {name: value and SPOIL[kind](value, rng) for name, value in honest.coefficients.items()}
        made.append(new_release(split.study, f"bad{m}", values, errors=errors))
    return made


def simulated(family: str, n0: int) -> Iterator[Split]:
    """The paper's design. A yes/no or count outcome takes a third of its mean as the linear predictor."""
    scenario = replace(additive(n0=n0), new_rows=1000)
    for seed in range(DRAWS):
        network, rng, tables = scenario.draw(seed), np.random.default_rng(seed), []
        study = changed(network.target.study, outcome={"column": "y", "family": family})
        for site in (network.target, network.new, *network.sources):
            eta = site.mean / 3 - 0.4
            drawn = {"binomial": rng.binomial(1, expit(eta)), "poisson": rng.poisson(np.exp(eta))}
            tables.append(site.table.with_columns(y=drawn[family]) if family in drawn else site.table)
        sources = [transsmap.release(study, table, f"site{m}") for m, table in enumerate(tables[2:])]
        truth = network.new.mean if study.outcome.quadratic else study.outcome.inverse_link(network.new.mean / 3 - 0.4)
        yield Simulated(study, tables[0], tables[1].with_columns(y=truth, drawn="y"), sources, seed)


def cases() -> Iterator[tuple[str, list[Split]]]:
    for n0, count in {40: 2, 150: 4}.items():
        yield f"houses, {n0} rows", [split for _, split in TABLES["houses"]().splits(count, n0)]
        for family in FAMILIES:
            yield f"simulated {family}, {n0} rows", list(simulated(family, n0))


def hostile() -> Iterator[list[str]]:
    """Five bad sources against none, and the worst that one bad source adds to the good ones."""
    yield ["Target", *SPOIL, "one among good ones"]
    for name, made in cases():
        alone, good = (sum(split.loss(split.fit(split.sources[:m])) for split in made) for m in (0, None))
        five = [sum(split.loss(split.fit(spoiled(split, kind, 5))) for split in made) / alone for kind in SPOIL]
        one = max(sum(s.loss(s.fit([*s.sources, *spoiled(s, kind, 1)])) for s in made) / good for kind in SPOIL)
        yield [name, *(f"{ratio:.2f}" for ratio in (*five, one))]


if __name__ == "__main__":
    warnings.simplefilter("ignore", transsmap.TranssmapWarning)
    with threadpool_limits(1):
        print_table(hostile())
