"""What borrowing gains on real tables, beside two analysts who hold every site's rows.

    python benchmarks/accuracy.py [SPLITS]

Needs the 'bench' extra. Every draw is seeded.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
from real_tables import SURVIVAL_TABLES, TABLES, RealTable, Split, changed, print_table, response
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import transsmap
from transsmap import Model, Study
from transsmap_coordinator.evidence.survival import concordance
from transsmap_shared.arrays import Floats
from transsmap_shared.study.outcomes import RiskSets

SPLITS = 10


def unshared(study: Study, **smooth: int) -> Study:
    """The study with each shared curve as a smooth term, which every site fits alone."""
    straight = {name: term for name, term in study.linear.items() if name not in study.curves}
    return changed(study, linear=straight, smooth=dict.fromkeys(study.curves, smooth))


def all_rows(table: RealTable, site: str, split: Split) -> pl.DataFrame:
    return pl.concat([split.train, table.rows.filter(pl.col("site") != site)])


def additive(table: RealTable, site: str, split: Split) -> Model:
    """One penalised additive model of all the rows, with an intercept for each site."""
    study = changed(unshared(table.study), local={"site": {"levels": list(table.sites())}})
    return transsmap.fit(study, all_rows(table, site, split), method="refit")


def boosted(table: RealTable, site: str, split: Split) -> Floats:
    """LightGBM on all the rows, with the site as a category. A random fifth of them chooses the number of trees."""
    study, rows = table.study, all_rows(table, site, split)
    levels = {name: each.levels for name, each in study.predictors.items() if each.levels} | {"site": (*table.sites(),)}
    names = [*study.predictors, "site"]
    codes = [pl.col(name).cast(pl.Enum(each)).to_physical() for name, each in levels.items()]
    x, new = (part.with_columns(codes).select(names).cast(pl.Float64).to_numpy() for part in (rows, split.test))
    y, held = response(study, rows), np.random.default_rng(split.seed).random(len(x)) < 0.2
    objective = "l2" if study.outcome.quadratic else "binary" if study.outcome.binary else "poisson"
    settings = {"objective": objective, "learning_rate": 0.05, "num_leaves": 8, "num_threads": 1, "verbose": -1}
    whole, some, rest = (
        lightgbm.Dataset(x[used], y[used], categorical_feature=[names.index(name) for name in levels])
        for used in (held | ~held, ~held, held)
    )
    tried = lightgbm.train(settings, some, 1000, [rest], callbacks=[lightgbm.early_stopping(30, verbose=False)])
    return np.asarray(lightgbm.train(settings, whole, tried.best_iteration).predict(new))


def losses(table: RealTable, site: str, split: Split) -> dict[str, float]:
    models = {
        "plain": transsmap.fit(unshared(table.study, df=3), split.train, method="refit"),
        "alone": split.fit([]),
        "refit": transsmap.fit(table.study, split.train, split.sources, method="refit", seed=split.seed),
        "auto": split.fit(split.sources),
        "additive": additive(table, site, split),
    }
    return {name: split.loss(model) for name, model in models.items()} | {
        "LightGBM": split.loss_of(boosted(table, site, split))
    }


def concordances(table: RealTable, site: str, split: Split) -> dict[str, float]:
    time, event = split.test[str(table.study.outcome.time)].to_numpy(), response(table.study, split.test) > 0
    models = {"alone": split.fit([]), "auto": split.fit(split.sources), "additive": additive(table, site, split)}
    etas = {name: model.explain(split.test).to_numpy().sum(axis=1) for name, model in models.items()}
    return {name: concordance(RiskSets.of(np.column_stack([time, event])), eta).value for name, eta in etas.items()}


def by_site(
    table: RealTable, splits: int, score: Callable[[RealTable, str, Split], dict[str, float]]
) -> dict[str, Floats]:
    """Each method's mean score at each site."""
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for site, split in table.splits(splits):
        for method, value in score(table, site, split).items():
            totals[method][site] += value / splits
    return {method: np.array(list(sites.values())) for method, sites in totals.items()}


def errors(splits: int) -> Iterator[list[str]]:
    shown = ["alone", "refit", "no curves", "auto", "additive", "LightGBM"]
    yield ["Table", "Sites", *shown, "auto ÷ alone", "at the worst site"]
    for name, load in TABLES.items():
        found = by_site(table := load(), splits, losses)
        without = replace(table, study=unshared(table.study))
        found |= by_site(without, splits, lambda _, __, split: {"no curves": split.loss(split.fit(split.sources))})
        ratios, gain = (gmean(found[method] / found["plain"]) for method in shown), found["auto"] / found["alone"]
        yield [name, str(len(gain)), *(f"{ratio:.3f}" for ratio in (*ratios, gmean(gain), gain.max()))]


def survival(splits: int) -> Iterator[list[str]]:
    yield ["Table", "Sites", "alone", "auto", "additive"]
    for name, load in SURVIVAL_TABLES.items():
        found = by_site(load(), splits, concordances)
        yield [name, str(len(found["auto"])), *(f"{values.mean():.3f}" for values in found.values())]


if __name__ == "__main__":
    warnings.simplefilter("ignore", transsmap.TranssmapWarning)
    with threadpool_limits(1):
        for part in (errors, survival):
            print_table(part(int(sys.argv[1]) if sys.argv[1:] else SPLITS))
