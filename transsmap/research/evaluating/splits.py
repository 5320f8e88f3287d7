"""One site as the target, over repeated splits of its rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from transsmap.research.evaluating.findings import Protocol, SiteNotes
from transsmap.research.evaluating.sites import horizon_for, losses_of
from transsmap.research.methods.catalogue import ALONE, METHODS
from transsmap.research.methods.trial import Member, Trial, quietly
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.survival import risks_by
from transsmap_coordinator.evidence.uncertainty import Figure
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.blocks import deal
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.thresholds import ROWS_FOR_FOLDS


def as_target(name: str, members: Mapping[str, Member], protocol: Protocol) -> SiteNotes:
    """Score every method on each split. A split counts for every method or for none."""
    target, notes = members[name], SiteNotes.of(name, members[name])
    try:
        _check_size(target)
        notes.horizon = horizon_for([target], protocol.at)
    except FitError as error:
        return replace(notes, failure=str(error))
    others = [each for each in members.values() if each is not target and each.data.n]
    sources = [each for each in others if not each.refusal]
    names = {each.name: site for site, each in members.items()} | {TARGET: name}
    totals, means = np.zeros((2, target.data.n)), []
    for split, seed in enumerate(np.random.SeedSequence(protocol.seed).generate_state(protocol.splits).tolist(), 1):
        progress(f"Site {int(target.name) + 1} of {len(members)}, split {split} of {protocol.splits}")
        train = training_rows(target.data, protocol.train_rows, seed)
        try:
            with quietly():
                trial = Trial(Member(target.name, target.data.compact(train)), sources, others, target.rows, seed)
                estimates = {method: METHODS[method](trial) for method in protocol.methods}
            scored = {method: _scored(target, each.etas, train, notes.horizon) for method, each in estimates.items()}
            compared = np.array([losses_of(scored[method])[~train] for method in (protocol.weighted, ALONE)])
            if not compared[1].mean() > 1e-28 * np.mean(estimates[ALONE].eta ** 2):
                raise FitError("The target alone predicts without error, so nothing can improve on it.")
        except FitError as error:
            notes.failure = str(error)
            continue
        weights = {names[site]: weight for site, weight in estimates[protocol.weighted].weights.items()}
        notes.add(split, {method: _figures(each, ~train) for method, each in scored.items()}, weights)
        totals[:, ~train] += compared
        means.append(compared.mean(axis=1))
    return replace(notes, doubt=_doubt(Figure.ratio(totals[0], totals[1], target.data.person), means) if means else 0.0)


def training_rows(data: Dataset, most: int | None, seed: int) -> Flags:
    """Whole people, taken evenly from an order that is random but for their events, so that both parts get some."""
    count = min(data.people // 2, round((most or data.n) * data.people / data.n))
    return np.asarray(deal(data, data.people, seed) * count % data.people < count)


def _check_size(site: Member) -> None:
    if site.data.n < 2 * ROWS_FOR_FOLDS:
        raise FitError(f"A target in the splits needs {2 * ROWS_FOR_FOLDS} usable rows, and it has {site.data.n}.")
    if not np.ptp(site.y, axis=0).any():
        raise FitError("Every row has the same outcome.")


def _scored(site: Member, etas: Floats, train: Flags, horizon: float | None) -> Scored:
    """All the site's rows. A risk by a time takes its baseline hazard from the training rows."""
    risks = None if horizon is None else risks_by(RiskSets.of(site.y), etas, horizon, train)
    return Scored.of(site.data.study.outcome, site.y, etas, site.data.person, horizon, risks)


def _figures(scored: Scored, held_out: Flags) -> dict[str, float]:
    error = {"error": float(losses_of(scored)[held_out].mean())}
    return error if scored.horizon is None else error | {"concordance": 1 - scored.take(held_out).error.value}


def _doubt(ratio: Figure, means: list[Floats]) -> float:
    """The standard error of the log ratio of the errors with and without the sources, from each split's two `means`.

    Its square is the variance from the people scored, which more splits never remove, plus that of the mean of the
    splits.
    """
    between = np.var(means / np.mean(means, axis=0) @ [1, -1], ddof=int(len(means) > 1))
    return float(np.sqrt((ratio.error / ratio.value) ** 2 + between / len(means)))
