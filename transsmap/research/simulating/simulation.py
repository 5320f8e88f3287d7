"""Run one of the paper's experiments."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import polars as pl

from transsmap.research.methods.catalogue import LASSOS, METHODS, borrowing, pick
from transsmap.research.methods.trial import Estimate, Member, Trial, quietly
from transsmap.research.simulating.experiments import OTHER_FOLDS, Experiment, Kind, experiment
from transsmap.research.simulating.generator import Population, Scenario, Site
from transsmap.research.simulating.parallel import cores, in_order
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import ConfigError, require_extra, warn
from transsmap_shared.progress import progress
from transsmap_shared.table.rows import Rows

LASSO_REPLICATIONS = 20
MAX_REPLICATIONS = 100_000

_RUN: Mapping[str, Callable[[Trial], Estimate]] = {
    **METHODS,
    "trans-smap": METHODS["paper"],
    "trans-hmap": METHODS["paper"],
    **{name: partial(borrowing, method="paper", folds=folds) for name, folds in OTHER_FOLDS.items()},
}


@dataclass(frozen=True)
class Simulation:
    """One of the paper's tables or figures, as `simulate` rebuilt it.

    Attributes
    ----------
    kind, number
        "table" or "figure", and its number in the paper.
    replications : dict
        How many were run, by method.
    results : polars.DataFrame
        The `mean` and `sd` of each `metric`, for each `method` in each of the design's cells.

    Examples
    --------
    >>> means = simulate(table=11, replications=2, methods="trans-smap").results["mean"]
    """

    kind: Kind
    number: int
    replications: Mapping[str, int]
    results: pl.DataFrame


def simulate(
    *,
    table: int | None = None,
    figure: int | None = None,
    replications: int | None = None,
    lasso_replications: int | None = None,
    seed: int = 0,
    methods: str | Iterable[str] | None = None,
    jobs: int | None = 1,
) -> Simulation:
    """Rebuild one table or one figure of Hu and Zhang (2023).

    Parameters
    ----------
    table, figure
        Its number in the paper. Give one of the two.
    replications
        How many draws to average. By default it is the paper's number.
    lasso_replications
        The same for the slow Trans-Lasso and Trans-GLM. By default it is `replications`, or else 20.
    seed
        A method's numbers depend on this and on its replications alone.
    methods
        Names in a list or with commas between them. By default, all that the experiment has.
    jobs
        The number of processes, or None for one on each core. With more than one, a script needs a `__main__` guard.

    Returns
    -------
    Simulation
        Its `results` are a polars frame.

    Examples
    --------
    >>> simulate(table=11, replications=2, methods="trans-smap").replications
    {'trans-smap': 2}
    """
    kind: Kind = "figure" if table is None else "table"
    number = figure if table is None else table
    if number is None or None not in (table, figure):
        raise ConfigError("Choose one table or one figure, such as --table 1 or --figure 2.")
    plan = experiment(kind, number)
    for name, count in {"replications": replications, "lasso replications": lasso_replications, "jobs": jobs}.items():
        if count is not None and not 1 <= count <= MAX_REPLICATIONS:
            raise ConfigError(f"The number of {name} must be from 1 to {MAX_REPLICATIONS:,}, not {count}.")
    if seed < 0:
        raise ConfigError(f"'seed' must be a whole number from 0 up, not {seed}.")
    usual, slow = replications or plan.replications, lasso_replications or replications or LASSO_REPLICATIONS
    counts = {name: slow if name in LASSOS else usual for name in _methods(plan, methods, kind)}
    values: dict[tuple[int, str, str], list[float]] = defaultdict(list)
    total, work = max(counts.values()), partial(_replicate, kind, number, counts, seed)
    for done, found in enumerate(in_order(work, total, jobs or cores()), 1):
        progress(f"{kind.title()} {number}: {done} of {total} replications")
        for key, value in found.items():
            values[key].append(value)
    rows = [
        {kind: number, **plan.cells[cell].labels, "metric": metric, "method": method}
        | {"mean": np.mean(draws), "sd": np.std(draws, ddof=1) if len(draws) > 1 else None}
        for (cell, method, metric), draws in values.items()
    ]
    return Simulation(kind, number, counts, pl.DataFrame(rows, schema_overrides={"sd": pl.Float64}))


def _methods(plan: Experiment, wanted: str | Iterable[str] | None, kind: Kind) -> list[str]:
    papers = plan.methods[0]
    if plan.cells[0].scenario.target.study.penalty:
        require_extra("sklearn", "sklearn", "The high-dimensional design")
    if wanted is None:
        if find_spec("sklearn") or LASSOS[0] not in plan.methods:
            return list(plan.methods)
        warn("Trans-Lasso and Trans-GLM are left out. They need the 'sklearn' extra: pip install \".[sklearn]\"")
        return [name for name in plan.methods if name not in LASSOS]
    chosen = pick(wanted, [*plan.methods, "refit"], dict.fromkeys(("paper", "trans-smap", "trans-hmap"), papers))
    scaled = kind == "figure" and plan.metrics == ("mse",)  # Figures 4 and 5 divide by the paper's method
    return [papers, *chosen] if scaled and papers not in chosen else chosen


@quietly()
def _replicate(
    kind: Kind, number: int, counts: Mapping[str, int], seed: int, index: int
) -> dict[tuple[int, str, str], float]:
    """One draw of every cell. Cells that have a site in common share its rows and its fit."""

    @cache
    def member(population: Population, paper: bool) -> Member:
        site = population.draw((seed, index))
        return Member(site.name, Dataset.from_rows(site.study, [_rows(site)]), paper)

    plan = experiment(kind, number)
    found: dict[tuple[int, str, str], float] = {}
    for at, cell in enumerate(plan.cells):
        scenario, trials = cell.scenario, {}
        new = scenario.target.draw((seed, index), scenario.new_rows)
        for method in (name for name, count in counts.items() if index < count):
            paper = method not in ("auto", "refit")
            if paper not in trials:
                target, *sources = (member(site, paper) for site in (scenario.target, *scenario.sources))
                # The paper's tables with unequal smooth terms leave the splines out of AIC and BIC.
                equal = cell.labels["dimensions"] != "heterogeneous"
                trials[paper] = Trial(target, sources, sources, _rows(new), count_splines=equal)
            if "seconds" in plan.metrics:
                _ = [source.release for source in trials[paper].sources]  # only the target's step is timed
            start = time.process_time()
            estimate = _RUN[method](trials[paper])
            measures = _measures(plan.metrics, estimate, scenario, new, time.process_time() - start)
            found |= {(at, method, metric): value for metric, value in measures}
    return found


def _rows(site: Site) -> Rows:
    return Rows(site.columns, np.arange(len(site.mean)))


def _measures(
    metrics: Iterable[str], estimate: Estimate, scenario: Scenario, new: Site, seconds: float
) -> Iterator[tuple[str, float]]:
    for metric in metrics:
        match metric:
            case "mse" | "mspe":
                yield metric, float(np.mean((estimate.eta - new.mean) ** 2))
            case "sse":
                yield metric, float(np.sum((estimate.beta - new.beta) ** 2))
            case "weights":
                for site in (scenario.target, *scenario.sources):
                    yield f"weight-{site.name}", estimate.weights.get(site.name, 0.0)
            case "informative":
                yield "weight-informative", sum(estimate.weights.get(site.name, 0.0) for site in scenario.informative)
            case "seconds" if estimate.weights:
                yield metric, seconds
