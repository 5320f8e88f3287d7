"""The paper's tables and figures: the scenarios, methods and measures of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Literal

from transsmap.research.methods.catalogue import LASSOS
from transsmap.research.simulating.designs import additive, high_dimensional, one_misspecified, real_like
from transsmap.research.simulating.generator import Scenario
from transsmap_shared.errors import ConfigError

Kind = Literal["table", "figure"]

NUMBERS: Mapping[Kind, tuple[int, ...]] = {"table": (1, 3, 4, 5, 6, 7, 8, 9, 11, 12), "figure": (1, 2, 4, 5, 6)}
OTHER_FOLDS: Mapping[str, int | str] = {"trans-smap-2-fold": 2, "trans-smap-10-fold": 10, "trans-smap-loo": "loo"}

_BASELINES = ("simple-average", "smoothed-bic", "smoothed-aic", "target-only", "pooled")
_SIZES = (150, 300, 500)
_R2 = tuple(step / 10 for step in range(1, 10))


@dataclass(frozen=True)
class Cell:
    labels: Mapping[str, str | int | float | None]
    """Its place in the table: the columns of tables.csv."""
    scenario: Scenario


@dataclass(frozen=True)
class Experiment:
    cells: tuple[Cell, ...]
    methods: tuple[str, ...]
    """The paper's method, then `auto`, then those that the paper compares with."""
    metrics: tuple[str, ...] = ("mse",)
    replications: int = 500


@cache
def experiment(kind: Kind, number: int) -> Experiment:
    ours = ("trans-smap", "auto")
    unequal = number in ((3, 4, 5, 8) if kind == "table" else (5,))
    compared = (*ours, *_BASELINES, *(() if unequal else LASSOS))
    match kind, number:
        case "table", 1 | 3 | 8 | 9:
            return Experiment(tuple(_grid(unequal, heteroscedastic=number >= 8)), compared)
        case "table", 4 | 5 | 6 | 7:
            sources = 6 if number % 2 else 3
            return Experiment(tuple(_grid(unequal, (sources,), deltas=(0.1, 0.3, 0.5, 0.7, 0.9))), compared)
        case "table", 11:
            cells = [
                _cell(real_like(domain, sigma=sigma), "real-like", sigma=sigma, domain=domain)
                for sigma, domain in product((0.5, 1.5), range(1, 6))
            ]
            return Experiment(tuple(cells), compared)
        case "table", 12:
            cells = [_cell(high_dimensional(misspecified=wrong), "high", sigma=1) for wrong in (False, True)]
            return Experiment(tuple(cells), ("trans-hmap", *compared[1:]), ("sse", "mspe"), 200)
        case "figure", 1:
            return Experiment(tuple(filter(_correct, _grid(r2s=_R2))), ours, ("weights",))
        case "figure", 2:
            sizes = product((3, 6), (100, 300, 600, 1000))
            cells = [_cell(one_misspecified(sources, n), "homogeneous", sigma=0.5) for sources, n in sizes]
            return Experiment(tuple(cells), ours, ("informative",))
        case "figure", 4 | 5:
            return Experiment(tuple(_grid(unequal, r2s=_R2)), compared)
        case "figure", 6:
            methods = (*ours, *OTHER_FOLDS, *compared[2:])
            return Experiment(tuple(filter(_correct, _grid(counts=(3,)))), methods, ("mse", "seconds"))
    raise ConfigError(
        f"The paper's simulated {kind}s are {', '.join(map(str, NUMBERS[kind]))}, not {number}. "
        "For its study of real rows (Table 2, Figures 3 and 13), run `transsmap evaluate` on a table of yours."
    )


def _grid(
    unequal: bool = False,
    counts: tuple[int, ...] = (3, 6),
    *,
    heteroscedastic: bool = False,
    deltas: tuple[float, ...] = (0.3,),
    r2s: tuple[float | None, ...] = (None,),
) -> Iterator[Cell]:
    for sources, wrong, n0, delta, r2 in product(counts, (False, True), _SIZES, deltas, r2s):
        scenario = additive(
            sources, n0, misspecified=wrong, heterogeneous=unequal, heteroscedastic=heteroscedastic, delta=delta, r2=r2
        )
        noise = {"r2": r2} if r2 else {"sigma": None if heteroscedastic else 0.5}
        yield _cell(scenario, "heterogeneous" if unequal else "homogeneous", delta=delta, **noise)


def _cell(scenario: Scenario, dimensions: str, **settings: float | None) -> Cell:
    target = scenario.target
    labels: dict[str, str | int | float | None] = {
        "dimensions": dimensions,
        "errors": "heteroscedastic" if target.heteroscedastic else "homoscedastic",
        "sources": len(scenario.sources),
        "target": "misspecified" if target.omitted else "correct",
        "n0": target.rows,
    }
    return Cell(labels | dict.fromkeys(("delta", "sigma", "domain")) | settings, scenario)


def _correct(cell: Cell) -> bool:
    return not cell.scenario.target.omitted
