"""The target's rows, checked and dealt into folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from transsmap_coordinator.averaging.crossval import Folded
from transsmap_coordinator.averaging.folds import assign_blocks, fold_column
from transsmap_coordinator.averaging.methods import METHODS, Method, MethodName
from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.averaging.wild import bound_wild_values
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.arrays import Ints
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset, load_dataset
from transsmap_shared.errors import ConfigError, FitError, warn
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.blocks import Blocked, Sample, worth_summarising
from transsmap_shared.regression.learners import LocalFit
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike
from transsmap_shared.thresholds import ROWS_FOR_FOLDS

MIN_PEOPLE = 10
_EVENTS_A_COEFFICIENT = 10


def load_target(study: Study, table: TableLike, folds: int | str) -> Dataset:
    return load_dataset(study, table, labels=fold_column(folds))


@dataclass(frozen=True)
class Target:
    sample: Sample
    method: Method
    folded: Folded
    block: Ints
    folds: int
    wild: tuple[str, ...]
    """The column of each wild value that is moved in, in `data`."""
    pool: Pool | None = None
    """The sources on the standard scale, where `auto` has need of that."""

    @classmethod
    def of(cls, data: Dataset, name: MethodName, folds: int | str, seed: int, sources: Sequence[Borrowed] = ()) -> Self:
        method = _method(name, data.study)
        _check(data, updates=data.study.baseline == "shared" and not method.textbook and bool(sources))
        learner = method.learner(data.study)
        if method.textbook:
            sample, wild, pool = Sample(data, Basis.of(data, learner.shape)), tuple[str, ...](), None
        else:
            sample, wild = bound_wild_values(data, learner.shape)
            if (pool := Pool.of(data.study, sources, lambda: sample.rows)) and pool.shared:
                sample = replace(sample, basis=pool.basis(sample.basis))
        data, basis = sample.data, sample.basis
        block, count = (np.zeros(data.n, np.intp), 1) if _too_few(data) else assign_blocks(data, folds, seed)
        if count > 1 and _worth_a_quadratic(data, basis, block, method):
            table = Blocked.summarised(data, basis, block, LocalFit.of(data, learner, basis).fit.theta)
        else:
            table = Blocked.of(sample, block)
        return cls(sample, method, Folded.of(table, count, learner), block, count, wild, pool)

    @property
    def data(self) -> Dataset:
        return self.sample.data


def _worth_a_quadratic(data: Dataset, basis: Basis, block: Ints, method: Method) -> bool:
    """Whether the loss near the target's own fit can stand for the loss. It can where events are plenty."""
    if data.events is None or data.n > SAMPLE_ROWS:
        return data.events is not None
    events = int(np.count_nonzero(data.events))
    plenty = (min(events, data.n - events) if basis.outcome.binary else events) >= _EVENTS_A_COEFFICIENT * basis.size
    return not method.textbook and plenty and worth_summarising(data.n, basis, block)


def _method(name: str, study: Study) -> Method:
    if name not in METHODS:
        raise ConfigError(f"'method' is one of {', '.join(METHODS)}, not {name!r}.")
    if METHODS[name].least_squares_only and not study.outcome.quadratic:
        raise ConfigError(
            f"The method {name!r} is for gaussian outcomes, not {study.outcome.family}. Use 'auto' or 'refit'."
        )
    return METHODS[name]


def _too_few(data: Dataset) -> bool:
    """For cross-validation."""
    return data.n < ROWS_FOR_FOLDS or data.people < MIN_PEOPLE


def _check(data: Dataset, *, updates: bool) -> None:
    """A target that `updates` the network model may have any rows at all."""
    study, events = data.study, data.events
    if not updates and _too_few(data):
        cause = f" {data.shortfall}.{data.remedy}" if data.incomplete else ""
        lack = f"{ROWS_FOR_FOLDS} usable rows, and has {data.n}"
        lack = lack if data.n < ROWS_FOR_FOLDS else f"{MIN_PEOPLE} people by {study.id!r}, and has {data.people}"
        raise FitError(
            f"The target needs at least {lack}.{cause} With fewer, it can have the network model, which needs "
            "baseline = \"shared\" in the study, sources, and the method 'auto'."
        )
    if not updates and events is not None and (not events.any() or (study.outcome.binary and events.all())):
        outcome = study.outcome
        why = f"No row has {outcome.event_name}" if outcome.of_hazard else f"Every row has the same {outcome.column!r}"
        warn(f"{why}, so the rows cannot test any source's coefficients{outcome.of_hazard}.")
    if data.incomplete:
        warn(f"{data.shortfall}, and are left out.{data.remedy}")
