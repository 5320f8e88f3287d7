"""One site as the target, over repeated splits of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from transsmap.research.evaluating.findings import Protocol
from transsmap.research.evaluating.scoring import Scorer
from transsmap.research.evaluating.sites import Part
from transsmap.research.methods.catalogue import ALONE, METHODS
from transsmap.research.methods.trial import Member, Trial, quietly
from transsmap_coordinator.evidence.uncertainty import Figure
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.blocks import deal
from transsmap_shared.thresholds import ROWS_FOR_FOLDS


@dataclass(frozen=True)
class Split:
    """It counts for every method or for none."""

    number: int
    scores: Mapping[str, Mapping[str, float]]
    """By method: the `error`, and any further figures."""
    weights: Mapping[str, float]
    errors: tuple[float, float]
    """With the sources and alone."""


@dataclass
class Run:
    target: Part
    totals: Floats
    """With the sources and alone: each row's loss, summed over the splits that held it out."""
    splits: list[Split] = field(default_factory=list)
    horizon: float | None = None
    failure: str | None = None

    @classmethod
    def of(cls, target: Part, parts: Sequence[Part], protocol: Protocol) -> Self:
        run = cls(target, np.zeros((2, target.member.data.n)))
        try:
            scorer = _scorer(target.member, protocol.at)
        except FitError as error:
            return replace(run, failure=str(error))
        run.horizon = scorer.horizon
        for number, (trial, train) in enumerate(_trials(target, parts, protocol), 1):
            progress(f"Site {int(target.member.name) + 1} of {len(parts)}, split {number} of {protocol.splits}")
            try:
                run._add(number, trial, train, scorer, protocol)
            except FitError as error:
                run.failure = str(error)
        return run

    def mean_weight(self, site: Part) -> float:
        key = TARGET if site is self.target else site.member.name
        return float(np.mean([split.weights.get(key, 0.0) for split in self.splits]))

    @property
    def doubt(self) -> float:
        """The standard error of the log ratio of the errors with and without the sources.

        Its square is the variance from the people scored, which more splits never remove, plus that of the mean of
        the splits.
        """
        if not self.splits:
            return 0.0
        people = Figure.ratio(self.totals[0], self.totals[1], self.target.member.data.person)
        errors = np.array([split.errors for split in self.splits])
        between = np.var(errors / errors.mean(axis=0) @ [1, -1], ddof=int(len(errors) > 1))
        return float(np.sqrt((people.error / people.value) ** 2 + between / len(errors)))

    @quietly()
    def _add(self, number: int, trial: Trial, train: Flags, scorer: Scorer, protocol: Protocol) -> None:
        estimates = {name: METHODS[name](trial) for name in protocol.methods}
        losses = {name: scorer.losses(each.etas, train) for name, each in estimates.items()}
        if not losses[ALONE].mean() > 1e-28 * np.mean(estimates[ALONE].eta ** 2):
            raise FitError("The target alone predicts without error, so nothing can improve on it.")
        ours, alone = losses[protocol.weighted], losses[ALONE]
        self.totals[:, ~train] += [ours, alone]
        scores = {
            name: {"error": float(losses[name].mean()), **scorer.further(each.etas, train)}
            for name, each in estimates.items()
        }
        weights = estimates[protocol.weighted].weights or {}
        self.splits.append(Split(number, scores, weights, (ours.mean(), alone.mean())))


def training_rows(data: Dataset, most: int | None, seed: int) -> Flags:
    """Whole people, taken evenly from an order that is random but for their events, so that both parts get some."""
    count = min(data.people // 2, round((most or data.n) * data.people / data.n))
    return np.asarray(deal(data, data.people, seed) * count % data.people < count)


def _scorer(site: Member, at: float | None) -> Scorer:
    if site.data.n < 2 * ROWS_FOR_FOLDS:
        raise FitError(f"A target in the splits needs {2 * ROWS_FOR_FOLDS} usable rows, and it has {site.data.n}.")
    outcome = site.data.study.outcome
    y = outcome.response(site.rows.values)
    if not np.ptp(y, axis=0).any():
        raise FitError("Every row has the same outcome.")
    return Scorer.of(outcome, y, at, site.data.person)


def _trials(target: Part, parts: Sequence[Part], protocol: Protocol) -> Iterator[tuple[Trial, Flags]]:
    site = target.member
    others = [part for part in parts if part is not target and part.member.data.n]
    sources = [part.member for part in others if not part.refusal]
    for seed in np.random.SeedSequence(protocol.seed).generate_state(protocol.splits).tolist():
        train = training_rows(site.data, protocol.train_rows, seed)
        with quietly():
            member = Member(site.name, site.data.compact(train))
        yield Trial(member, sources, [part.member for part in others], site.rows, seed), train
