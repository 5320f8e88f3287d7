"""The default method. docs/method.md gives it as formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax

from transsmap_coordinator.averaging.candidates import Posterior, Shortlist, borrowed, own, refit
from transsmap_coordinator.averaging.crossval import Candidates, Folded
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.priors import Pilot, Weighed
from transsmap_coordinator.averaging.screening import ill_fitting, screened
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.solvers import Prior, invert
from transsmap_shared.thresholds import ROWS_FOR_FOLDS

WEIGHT_PENALTY = 10.0
"""The price of moving the weights off the lead candidate, in rows' worth of error."""
_NETWORK_LOG_ODDS = 4.0  # before its rows are seen, that a site is like the network whose baseline it shares


def auto(target: Folded, panel: Panel) -> Shortlist:
    """A lead that mixes the fits under both priors by their evidence, the target alone, and `refit` for each source."""
    if target.learner.sparse:
        return _with_the_lasso(target, panel)
    choice = _Choice.of(target, panel)
    posteriors = choice.posteriors(target, choice.priors)
    credit = _credit(posteriors[0], choice.votes)
    shortlist = choice.shortlist(target, posteriors, credit)
    return replace(shortlist, posteriors=posteriors, again=partial(choice.again, credit=credit))


@dataclass(frozen=True)
class _Choice:
    """What is chosen once, from all the rows, before any fold is fitted."""

    panel: Panel
    priors: Sequence[Weighed]
    """That near the sources, if there are any, and that near zero."""
    votes: Floats
    unshrunk: Prior
    start: Floats
    dispersion: float
    rows: float

    @classmethod
    def of(cls, target: Folded, panel: Panel) -> Self:
        if len(panel) and (network := panel.network):
            pilot = Pilot.beside(target.table, panel.consensus_on(target.basis), network.dispersion)
        else:
            pilot = Pilot.of(target.table)
        if len(panel) and target.count > 1:
            panel = screened(panel, target.basis, pilot.plain)
        priors, votes, fit = [], np.zeros((0, target.basis.p)), pilot.fit
        if len(panel):
            consensus = pilot.consensus(panel)
            priors, votes = [pilot.near(consensus)], consensus.votes
        return cls(panel, [*priors, pilot.near_zero()], votes, pilot.unshrunk, fit.theta, fit.dispersion, fit.rows)

    def posteriors(self, target: Folded, priors: Sequence[Weighed]) -> list[Posterior]:
        logs, expand = np.array([each.log_evidence for each in priors]), target.design.expand
        logs[0] += _NETWORK_LOG_ODDS if self.panel.network else 0.0
        found = []
        for share, each in zip(softmax(logs), priors, strict=True):
            theta = target.whole(each.prior, self.start)
            found.append(Posterior(share, each.prior, theta, expand(theta)[0], self.dispersion))
        return found

    def shortlist(self, target: Folded, posteriors: Sequence[Posterior], credit: Floats) -> Shortlist:
        shares, panel, first = np.array([each.share for each in posteriors]), self.panel, posteriors[0].prior
        theta = shares @ [each.theta for each in posteriors]
        if target.count == 1:  # too few rows for folds, so the lead is the model
            return Shortlist(target, panel, Candidates(theta[None], target.design.eta(theta)[None], credit), [])
        working = target.near(theta)
        by_fold = [np.concatenate([working.fit(each.prior)[:-1], each.theta[None, None]]) for each in posteriors]
        ours = own(working, np.hstack([by_fold[-1], working.fit(self.unshrunk)]), panel)
        noisy = sum(bool(source.scheduled) for source in panel.sources)  # each may fit the folds by luck
        penalty = WEIGHT_PENALTY * (1 + noisy) * self.dispersion
        if not len(panel):
            return Shortlist(working, panel, ours, [], penalty=penalty)
        if panel.network:  # the weights come loose by degrees, so that the first rows with folds make no jump
            penalty *= self.rows / max(self.rows - ROWS_FOR_FOLDS + 1, 1)
        lead = working.candidates(np.tensordot(shares, by_fold, 1), credit)
        filled = np.where(np.isnan(panel.beta), first.centre[0, : target.basis.p], panel.beta)
        return Shortlist(working, panel, ours, borrowed(working, working.refit(first, filled), panel), [lead], penalty)

    def again(self, part: Folded, credit: Floats) -> Shortlist:
        """For a part of the rows, which weighs the same priors afresh."""
        gram = part.design.expand(self.start)[0]
        priors = [each.on(gram, self.dispersion) for each in self.priors]
        return self.shortlist(part, self.posteriors(part, priors), credit)


def _credit(fit: Posterior, votes: Floats) -> Floats:
    """The target's share of each coefficient is its degrees of freedom. The rest goes by the sources' votes."""
    p, lent = votes.shape[1], np.zeros(0)
    if len(votes):
        own_share = np.clip(np.vecdot(invert(fit.gram, fit.prior).matrix[:p], fit.gram[:p, :-1]), 0, 1)
        lent = fit.share * votes @ (1 - own_share) / p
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
