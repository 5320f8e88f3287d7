"""From the target's rows and the sources' releases to a model."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from types import MappingProxyType
from typing import get_args

import numpy as np

from transsmap_coordinator.estimator import Method, estimate
from transsmap_coordinator.evidence import Inquiry
from transsmap_coordinator.folds import assign_blocks, fold_column
from transsmap_coordinator.model import Model, Record
from transsmap_coordinator.predictor import Predictor
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.basis import Basis
from transsmap_shared.blocks import Blocked
from transsmap_shared.dataset import SAMPLE_ROWS, Dataset, load_dataset
from transsmap_shared.design import modelled
from transsmap_shared.errors import ConfigError, FitError, warn
from transsmap_shared.local_fit import PAPER_DF, fit_passes
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike
from transsmap_shared.wire import Release

MIN_ROWS = 20
MIN_PEOPLE = 10
MIN_EVENTS = 3

_NONE: Mapping[str, str] = MappingProxyType({})


def load_target(study: Study, table: TableLike, folds: int | str) -> Dataset:
    return load_dataset(study, table, labels=fold_column(folds))


def fit_model(
    data: Dataset,
    releases: Sequence[Release],
    *,
    method: Method = "auto",
    folds: int | str = 5,
    seed: int = 0,
    left_out: Mapping[str, str] = _NONE,
    stale: Mapping[str, str] = _NONE,
    own_check: bool = True,
) -> Model:
    """Weight the candidates by their cross-validated loss on the target's rows.

    `releases` have been checked against the study, and their sites differ.
    """
    _check(data, method)
    block, count = assign_blocks(data, folds, seed)
    table = _blocked(data, block, method)
    basis = table.basis
    used = sorted(releases, key=lambda release: release.site)
    sources = _on_basis(basis, used)
    average = estimate(table, sources, method, count)
    sites = [release.site for release in used]
    weights = dict(zip(["target", *sites], average.site_weights.tolist(), strict=True))
    sample = data.collect(data.sampled)
    predictor = Predictor.of(basis, average.theta, sample)
    smearing = 1.0
    if data.study.outcome.transform:
        residuals = modelled(data.study, sample, data.study.outcome.column) - predictor.eta(data.study, sample)
        smearing = float(np.exp(residuals).mean())
    record = Record(
        version=_version(),
        study=data.study,
        layout=data.layout,
        method=method,
        folds=folds,
        seed=seed,
        rows=data.n,
        people=data.people,
        incomplete=data.incomplete,
        weights={site: weights[site] for site in ["target", *(r.site for r in releases)] if site in weights},
        releases=tuple(release for release in releases if release.site in weights),
        screened=(),
        left_out=dict(left_out),
        stale=dict(stale),
        predictor=predictor,
        smearing=smearing,
    )
    person = np.arange(len(sample)) if data.person is None else data.person[data.sampled]
    return Model(record, Inquiry(average, method, count, sources, sites, sample, block[data.sampled], person).evidence)


@cache
def _version() -> str:
    return version("transsmap")


def _check(data: Dataset, method: str) -> None:
    study, outcome = data.study, data.study.outcome
    if method not in get_args(Method):
        raise ConfigError(f"'method' is one of {', '.join(get_args(Method))}, not {method!r}.")
    if method == "paper" and outcome.family != "gaussian":
        raise ConfigError(f"The method 'paper' is for gaussian outcomes, not {outcome.family}. Use 'auto' or 'refit'.")
    if data.n < MIN_ROWS:
        cause = f" {data.shortfall}; declare a mostly empty column 'absent'." if data.incomplete else ""
        raise FitError(f"The target needs at least {MIN_ROWS} usable rows, and has {data.n}.{cause}")
    if data.people < MIN_PEOPLE:
        raise FitError(f"The target needs at least {MIN_PEOPLE} people by {study.id!r}, and has {data.people}.")
    if outcome.family != "gaussian":
        events = sum(data.map(lambda rows: int(np.count_nonzero(rows.values[outcome.column]))))
        binary = outcome.family == "binomial"
        if (fewest := min(events, data.n - events) if binary else events) < MIN_EVENTS:
            what = "of each of its two values" if binary else "above zero"
            raise FitError(
                f"The target needs at least {MIN_EVENTS} rows of {outcome.column!r} {what}, and has {fewest}."
            )
    if data.incomplete:
        warn(f"{data.shortfall}, and are left out.")


def _blocked(data: Dataset, block: Ints, method: Method) -> Blocked:
    basis = Basis.of(data, PAPER_DF if method == "paper" else None)
    if basis.family.quadratic or data.n <= SAMPLE_ROWS:
        return Blocked.of(data, basis, block)
    return Blocked.summarised(data, basis, block, fit_passes(data, basis).theta)


def _on_basis(basis: Basis, releases: Sequence[Release]) -> Floats:
    names = [term.name for term in basis.study.terms]
    given = np.array([[release.coefficients[name] for name in names] for release in releases], float)
    return given.reshape(-1, basis.p) / basis.units
