"""What a network with a shared baseline would give every site, however small, and a newcomer with no rows."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from transsmap.research.evaluating.sites import horizon_for, losses_of
from transsmap.research.evaluating.splits import training_rows
from transsmap.research.methods.trial import Member, quietly
from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.fitting import fit_model, network_model
from transsmap_coordinator.model.record import Record
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.errors import FitError
from transsmap_shared.progress import progress
from transsmap_shared.regression.design import offset_of
from transsmap_shared.study import Study

MOST_GROUPS = 20
"""Of newcomers. Beyond that many sites, several are left out of the network model at a time."""


def score_everyone(members: Sequence[Member], at: float | None, seed: int) -> tuple[pl.DataFrame, float | None]:
    """Each site's people, and its summed loss with `no_model`, as a `newcomer` and as a `member`; and the horizon.

    A newcomer gets the network model of the other sites. A member also has half of its people, and predicts the rest.
    """
    sources = {site.name: Borrowed.of(site.release) for site in members if not site.refusal}
    group = {name: place % MOST_GROUPS for place, name in enumerate(sources)}
    horizon, newcomers, as_member = _horizon(members, at), [], np.zeros(len(members))

    @cache
    def network(left_out: int | None, absent: tuple[str, ...]) -> Record:
        study = next(site.data.study for site in members if site.data.study.absent == absent)
        return network_model(study, [each for name, each in sources.items() if group[name] != left_out]).record

    for place, site in enumerate(members):
        progress(f"The whole network: site {place + 1} of {len(members)}")
        data, others = site.data, [each for name, each in sources.items() if name != site.name]
        with quietly():
            new, half = network(group.get(site.name), data.study.absent), training_rows(data, None, seed)
            for train in (half, ~half):
                fit = fit_model(data.compact(train), others, seed=seed).record if train.any() else new
                as_member[place] += losses_of(_scored(site, fit, horizon))[~train].sum()
        newcomers.append(_scored(site, new, horizon))
    losses = {"no_model": _without_model(members, newcomers), "newcomer": [losses_of(each).sum() for each in newcomers]}
    return pl.DataFrame({"people": [site.data.people for site in members], **losses, "member": as_member}), horizon


def sharing(study: Study) -> Study:
    """The study as a network with one model would have it."""
    return Study.from_dict(study.model_dump(exclude_defaults=True) | {"baseline": "shared"})


def _horizon(members: Sequence[Member], at: float | None) -> float | None:
    """One for all the sites, within the times that their releases cover."""
    last = max(members[0].data.study.outcome.times or [np.inf])
    if at is not None and at > last:
        raise FitError(f"The last of the study's 'times' comes before {at:g}.")
    horizon = horizon_for(members, at)
    return horizon_for(members, last) if horizon and horizon > last else horizon


def _scored(site: Member, fit: Record, horizon: float | None) -> Scored:
    etas = fit.predictor.etas(fit.study, site.rows)
    risks = None if horizon is None else fit.predictor.risks(etas, np.zeros(site.data.n), np.array([horizon]))[0]
    return Scored.of(site.data.study.outcome, site.y, etas, site.data.person, horizon, risks)


def _without_model(members: Sequence[Member], scored: Sequence[Scored]) -> list[float]:
    """Each site's summed loss where everyone is given the mean outcome, rate or risk of the whole table."""
    outcome = scored[0].outcome
    if outcome.time:
        cases, controls = np.hstack([each.known for each in scored if each.known]).sum(axis=1)
        return [each.brier_losses(cases / (cases + controls)).sum() for each in scored]
    offsets = [offset_of(site.data.study, site.rows) for site in members]
    level = outcome.link(np.array(sum(each.y.sum() for each in scored) / np.exp(np.concatenate(offsets)).sum()))
    return [outcome.deviance(each.y, level + offset).sum() for each, offset in zip(scored, offsets, strict=True)]
