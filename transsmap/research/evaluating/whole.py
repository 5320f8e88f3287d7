"""What a network with a shared baseline would give every site, however small, and a newcomer with no rows."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from transsmap.research.evaluating.sites import Part
from transsmap.research.evaluating.splits import training_rows
from transsmap.research.methods.trial import quietly
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.survival import brier_losses, horizon_of
from transsmap_coordinator.fitting import fit_model, network_model
from transsmap_coordinator.model.record import Record
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import offset_of
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes import RiskSets

MOST_GROUPS = 20
"""Of newcomers. Beyond that many sites, several are left out of the network model at a time."""


def score_everyone(parts: Sequence[Part], at: float | None, seed: int) -> tuple[pl.DataFrame, float | None]:
    """Each site's people, and its summed loss with `no_model`, as a `newcomer` and as a `member`; and the horizon.

    A newcomer gets the network model of the other sites. A member also has half of its people, and predicts the rest.
    """
    parts = [part for part in parts if part.member.data.n]
    sources = {part.name: Borrowed.of(part.member.release) for part in parts if not part.refusal}
    group = {name: place % MOST_GROUPS for place, name in enumerate(sources)}
    horizon, scored = _horizon(parts, at), []

    @cache
    def network(left_out: int | None, absent: tuple[str, ...]) -> Record:
        study = next(part.member.data.study for part in parts if part.member.data.study.absent == absent)
        others = [each for name, each in sources.items() if group[name] != left_out]
        return network_model(study, others).record

    for number, part in enumerate(parts, 1):
        progress(f"The whole network: site {number} of {len(parts)}")
        data, others = part.member.data, [each for name, each in sources.items() if name != part.name]
        with quietly():
            new, half = network(group.get(part.name), data.study.absent), training_rows(data, None, seed)
            models = (fit_model(data.compact(r), others, seed=seed) if r.any() else None for r in (half, ~half))
            fits = [model.record if model else new for model in models]
        scored.append([_scored(part, [new, new], half, horizon), _scored(part, fits, half, horizon)])
    plain = _without_model(parts, [each[0] for each in scored])
    return pl.DataFrame(
        {"site": part.name, "people": part.member.data.people, "no_model": float(none.sum())}
        | {name: float(_losses(each).sum()) for name, each in zip(("newcomer", "member"), both, strict=True)}
        for part, both, none in zip(parts, scored, plain, strict=True)
    ), horizon


def sharing(study: Study) -> Study:
    """The study as a network with one model would have it."""
    return Study.from_dict(study.model_dump(exclude_defaults=True) | {"baseline": "shared"})


def _horizon(parts: Sequence[Part], at: float | None) -> float | None:
    """One for all the sites, within the times that their releases cover."""
    outcome = parts[0].member.data.study.outcome
    if not outcome.time:
        return None
    y = np.vstack([part.member.data.study.outcome.response(part.member.rows.values)[:, :2] for part in parts])
    last = min(y[:, 0].max(), max(outcome.times or [np.inf]))
    if at is not None and at > last:
        raise FitError(f"The follow-up, or the last of the study's 'times', ends before {at:g}.")
    return min(horizon_of(RiskSets.of(y)), float(last)) if at is None else at


def _scored(part: Part, fits: Sequence[Record], half: Flags, horizon: float | None) -> Scored:
    """The first fit predicts the rows outside `half`, and the second those in it."""
    study, rows = part.member.data.study, part.member.rows
    etas = [fit.predictor.etas(fit.study, rows) for fit in fits]
    if horizon is None:
        means = [study.outcome.inverse_link(eta[0]) for eta in etas]
    else:
        span = np.zeros(len(rows)), np.array([horizon])
        means = [fit.predictor.risks(eta, *span)[0] for fit, eta in zip(fits, etas, strict=True)]
    eta, mean = (np.where(half, each[1], each[0]) for each in (etas, means))
    y = study.outcome.response(rows.values)
    return Scored.given(study.outcome, y, eta, mean, part.member.data.person, horizon or 0.0)


def _losses(scored: Scored) -> Floats:
    return brier_losses(*scored.known, scored.predicted) if scored.known and scored.outcome.time else scored.losses


def _without_model(parts: Sequence[Part], scored: Sequence[Scored]) -> list[Floats]:
    """Each site's losses where everyone is given the mean outcome, rate or risk of the whole table."""
    outcome = scored[0].outcome
    if outcome.time:
        known = [each.known for each in scored if each.known]
        cases, controls = np.hstack(known).sum(axis=1)
        return [brier_losses(*each, np.array(cases / (cases + controls))) for each in known]
    offsets = [offset_of(part.member.data.study, part.member.rows) for part in parts]
    level = outcome.link(np.array(sum(each.y.sum() for each in scored) / np.exp(np.concatenate(offsets)).sum()))
    return [outcome.deviance(each.y, level + offset) for each, offset in zip(scored, offsets, strict=True)]
