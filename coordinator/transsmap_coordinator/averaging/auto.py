"""The default method. docs/method.md gives it as formulas."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from transsmap_coordinator.averaging.candidates import Shortlist, borrowed, own, refit
from transsmap_coordinator.averaging.crossval import Candidates, Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.priors import Pilot
from transsmap_coordinator.averaging.screening import ill_fitting, screened
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.smoothness import SmoothFit
from transsmap_shared.regression.solvers import Prior, maximise
from transsmap_shared.thresholds import ROWS_FOR_FOLDS

WEIGHT_PENALTY = 10.0
"""The price of moving the weights off the lead candidate, in rows' worth of error."""
_NETWORK_LOG_ODDS = 4.0  # before its rows are seen, that a site is like the network whose baseline it shares


def auto(target: Folded, panel: Panel) -> Shortlist:
    """A lead that mixes the fits under both priors by their evidence, the target alone, and `refit` for each source."""
    if target.learner.sparse:
        return _with_the_lasso(target, panel)
    if len(panel) and (network := panel.network):
        pilot = Pilot.beside(target.table, panel.consensus_on(target.basis), network.dispersion)
    else:
        pilot = Pilot.of(target.table)
    if len(panel) and target.count > 1:
        panel = screened(panel, target.basis, pilot.plain)
    return _with_sources(target, pilot, panel) if len(panel) else _without_sources(target, pilot, panel)


def _without_sources(target: Folded, pilot: Pilot, panel: Panel) -> Shortlist:
    alone = _fit(target, pilot.near_zero().prior, pilot.fit)
    working = target.near(alone.theta)
    ours = own(working, np.hstack([_by_fold(working, alone), working.fit(pilot.unshrunk)]), panel)
    return Shortlist(working, panel, ours, [], penalty=WEIGHT_PENALTY * pilot.fit.dispersion, posteriors=[(1.0, alone)])


def _with_sources(target: Folded, pilot: Pilot, panel: Panel) -> Shortlist:
    near_zero, consensus = pilot.near_zero(), pilot.consensus(panel)
    near_sources = pilot.near(consensus)
    alone, together = _fit(target, near_zero.prior, pilot.fit), _fit(target, near_sources.prior, pilot.fit)
    odds = near_sources.log_evidence - near_zero.log_evidence + (_NETWORK_LOG_ODDS if panel.network else 0.0)
    trust, only_target = float(expit(odds)), panel.credit(np.array([-1]))
    theta, posteriors = trust * together.theta + (1 - trust) * alone.theta, [(trust, together), (1 - trust, alone)]
    credit = trust * _credit(together, consensus.votes) + (1 - trust) * only_target
    if target.count == 1:  # too few rows for folds, so the lead is the model
        lead = Candidates(theta[None], target.design.eta(theta)[None], credit)
        return Shortlist(target, panel, lead, [], posteriors=posteriors)

    working = target.near(theta)
    thetas = _by_fold(working, alone)
    ours = own(working, np.hstack([thetas, working.fit(pilot.unshrunk)]), panel)
    lead = working.candidates(trust * _by_fold(working, together) + (1 - trust) * thetas, credit)
    filled = np.where(np.isnan(panel.beta), together.prior.centre[0, : target.basis.p], panel.beta)
    others = borrowed(working, working.refit(together.prior, filled), panel)
    noisy = sum(bool(source.scheduled) for source in panel.sources)  # each is one more chance to fit the folds by luck
    penalty = WEIGHT_PENALTY * (1 + noisy) * pilot.fit.dispersion
    if panel.network:  # the weights come loose by degrees, so that the first rows with folds make no jump
        penalty *= pilot.fit.rows / max(pilot.fit.rows - ROWS_FOR_FOLDS + 1, 1)
    return Shortlist(working, panel, ours, others, [lead], penalty, posteriors)


def _by_fold(working: Folded, fit: SmoothFit) -> Floats:
    return np.concatenate([working.fit(fit.prior)[:-1], fit.theta[None, None]])


def _fit(target: Folded, prior: Prior, pilot: SmoothFit) -> SmoothFit:
    if target.design.outcome.quadratic:
        return replace(SmoothFit.at(None, prior, pilot.gram, pilot.rows), dispersion=pilot.dispersion)
    theta = maximise(target.design.expand, prior, pilot.theta, tolerance=0.01)
    return replace(SmoothFit.at(theta, prior, target.design.expand(theta)[0], pilot.rows), dispersion=pilot.dispersion)


def _credit(fit: SmoothFit, votes: Floats) -> Floats:
    """The target's share of each coefficient is its degrees of freedom. The rest goes by the sources' votes."""
    p = votes.shape[1]
    own_share = np.clip(np.vecdot(fit.inverse.matrix[:p], fit.gram[:p, :-1]), 0, 1)
    lent = votes @ (1 - own_share) / p
    return np.append(max(1 - lent.sum(), 0.0), lent)[None]


def _with_the_lasso(target: Folded, panel: Panel) -> Shortlist:
    """`refit` for the plausible sources, and each one's β cut down to the terms that the target's lasso keeps.

    A source can be right about those, and have strong effects that the target lacks.
    """
    prior, ours = target.own_prior, target.own_thetas[..., : target.basis.p]
    panel = screened(panel, target.basis)
    beta = np.where(np.isnan(panel.beta), ours[-1], panel.beta)
    whole, cut = (
        ill_fitting(target.design.gram(), prior, each, panel.errors) for each in (beta, beta * (ours[-1] != 0))
    )
    panel = panel.without({index: reason for index, reason in whole.items() if index in cut or not ours[-1].any()})
    plain = refit(target, panel)
    cut_down = target.completed(np.where(np.isnan(panel.beta), ours, panel.beta) * (ours != 0))
    more = target.candidates(cut_down, panel.credit(np.arange(len(panel))))
    one_row = float(np.sum((target.design.y - plain.own.held_out) ** 2)) / target.design.n
    return replace(plain, borrowed=[*plain.borrowed, more], penalty=one_row)
