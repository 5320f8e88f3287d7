"""The two priors of `auto`: β near zero, and β near the sources' consensus. The target's rows weigh them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from transsmap_coordinator.averaging.consensus import BLOCK, OMEGAS, Consensus, Likelihoods
from transsmap_coordinator.averaging.panel import Panel
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.blocks import Blocked
from transsmap_shared.regression.factors import Cholesky, factorise
from transsmap_shared.regression.smoothness import Penalties, SmoothFit, fit_smooth
from transsmap_shared.regression.solvers import WEAK_PRIOR_SD, Prior, invert, maximise, squared_error
from transsmap_shared.thresholds import FEW_PEOPLE, ROWS_FOR_FOLDS

CAUTION = 1.4
KAPPAS = (0.5, 1.0, 3.0)
"""How far the target may lie from the consensus, as multiples of the variance between sources."""
COMMON_FACTOR, NETWORK_FACTOR = 0.3, 0.15
"""The standard deviation of one factor by which all the target's effects may differ from the consensus.

A member of a network with a shared baseline has the second.
"""
DEPARTURES = (0.02, 0.1, 0.4)
"""The size of the target's own spline on a shared curve."""
_OWN_SD = 0.3
"""Beside a network, the largest prior standard deviation of a local effect or a spline's line, for a few rows."""
_DISPERSION_ROWS = 8  # what the network's dispersion is worth at a site


@dataclass(frozen=True)
class Weighed:
    prior: Prior
    volume: float
    """The log determinant of the part of its penalty in which priors differ."""
    log_evidence: float = np.nan

    def on(self, gram: Floats, dispersion: float) -> Self:
        """With the evidence of the rows behind `gram`."""
        basis, centre, system = self.prior.basis, self.prior.centre[0], gram[:-1, :-1].copy()
        system.flat[:: basis.size + 1] += 1e-9 * basis.weight(gram)
        factor = factorise(system, self.prior.penalty, np.ones(basis.size, bool), basis.levels(gram))
        slope = gram[-1, :-1] - centre @ gram[:-1, :-1]
        least = (float(squared_error(gram, centre)) - slope @ factor.solve(slope)) / dispersion
        return replace(self, log_evidence=(self.volume - least - np.log(factor.pivots).sum()) / 2)


@dataclass(frozen=True)
class Pilot:
    """The target alone, with each penalty chosen by REML. It gives the dispersion and the smooth terms' penalties."""

    basis: Basis
    fit: SmoothFit
    borrowed: int
    """How many of θ the priors are for: the slopes and, where it is shared, the intercept."""
    factor: float = COMMON_FACTOR

    @classmethod
    def of(cls, table: Blocked) -> Self:
        """Each automatic curve's curvature and its slope, and all linear effects together, shrink towards zero."""
        basis = table.basis
        plain = replace(Prior.flat(basis), held=np.zeros(basis.size, bool))
        automatic = (name for name, term in basis.study.smooth.items() if term.df is None and name in basis.spans)
        slopes = [np.arange(basis.size) == basis.spans[name].stop - 1 for name in automatic]
        departure = [_departure(basis)] if basis.departures.any() else []
        diagonals = np.array([*basis.roughness, *slopes, *departure]).reshape(-1, basis.size)
        penalties = Penalties(diagonals, basis.linear_effects, len(basis.linear), CAUTION)
        return cls(basis, fit_smooth(plain, table.design.expand, table.design.n, penalties), basis.p)

    @classmethod
    def beside(cls, table: Blocked, consensus: Consensus, dispersion: float) -> Self:
        """With a shared baseline: the target under the network's prior, which holds however few its rows are."""
        basis, n, given = table.basis, table.design.n, len(consensus.mean)
        own = np.arange(basis.size) > basis.p
        chosen = (own & ~basis.departures).sum() > len(basis.gaps) and n >= FEW_PEOPLE
        penalty = (cls.of(table).fit.prior if chosen else Prior.flat(basis)).penalty.copy()
        own[basis.flags], roughness = False, basis.roughness.sum(axis=0)
        least = own * dispersion * (1 + roughness) / _OWN_SD**2 * min(ROWS_FOR_FOLDS / n, 1)
        np.fill_diagonal(penalty, np.maximum(penalty.diagonal(), least))
        penalty[:given, :given] = dispersion * _variance(consensus, 1.0, NETWORK_FACTOR).inverse()
        prior = Prior(basis, penalty, basis.departures, np.pad(consensus.mean, (0, basis.size - given))[None])
        theta = maximise(table.design.expand, prior, prior.centre[0], tolerance=0.01)
        fit = SmoothFit.at(theta, prior, table.design.expand(theta)[0], n)
        spare = max(n - fit.edf, 0)
        blend = (spare * fit.dispersion + _DISPERSION_ROWS * dispersion) / (spare + _DISPERSION_ROWS)
        return cls(basis, replace(fit, dispersion=blend), given, NETWORK_FACTOR)

    @cached_property
    def unit(self) -> Floats:
        """The θ of an effect of 1 per standard deviation, where a level counts as two."""
        return 2 * self.basis.scale / self.basis.reaches[: self.basis.p]

    @property
    def row(self) -> float:
        """The weight of an average row."""
        return float(self.basis.weight(self.fit.gram)) / self.fit.rows

    def prior(self, on_beta: Floats, departure: float | None = None) -> Prior:
        """The pilot's, with another penalty on β, and departures of this size or else none.

        A shared intercept that `on_beta` does not cover is drawn to the study's figure, as if by one row.
        """
        penalty, basis = self.fit.prior.penalty.copy(), self.basis
        penalty[: self.borrowed, : self.borrowed] = 0.0
        np.fill_diagonal(penalty[: self.borrowed, : self.borrowed], 1.0)
        penalty[: len(on_beta), : len(on_beta)] = on_beta
        free = basis.departures
        penalty[free, free] = self.fit.dispersion * _departure(basis)[free] / (departure or 1.0) ** 2
        return Prior(basis, penalty, free & (departure is None), np.zeros((1, basis.size)))

    @cached_property
    def unshrunk(self) -> Prior:
        """With no more on β than keeps a short stretch, or an estimate under separation, from running wild."""
        basis, p = self.basis, self.basis.p
        stretches = np.array([each.stretch is not None for each in basis.study.coefficients])
        penalty = np.diag(stretches * self.fit.dispersion / (np.median(OMEGAS) * self.unit) ** 2)
        return self.prior(penalty + (not basis.outcome.quadratic) * basis.effects[:p, :p] / WEAK_PRIOR_SD**2)

    @property
    def plain(self) -> SmoothFit:
        """The `unshrunk` fit, by one Newton step from the pilot."""
        return SmoothFit.at(None, self.unshrunk, self.fit.gram, self.fit.rows)

    def consensus(self, panel: Panel) -> Consensus:
        """On the scale of θ. Without a pool, each source's errors are correlated as those of the target's own β."""
        if panel.pool:
            return panel.consensus_on(self.basis)
        one_row = self.prior(np.diag(self.row / self.unit**2))
        own = self.fit.dispersion * invert(self.fit.gram, one_row).matrix[: self.basis.p, : self.basis.p]
        errors = np.sqrt(own.diagonal())
        correlation = own / np.outer(errors, errors)
        worth = np.array([[source.worth] for source in panel.sources])
        errors = np.where(np.isnan(panel.errors), errors * np.sqrt(self.fit.rows / worth), panel.errors)
        beta, errors = panel.beta / self.unit, errors / self.unit
        parts = []
        for at in np.array_split(np.arange(self.basis.p), -(-self.basis.p // BLOCK)):
            sources = Likelihoods.of_estimates(beta[:, at], errors[:, at], correlation[np.ix_(at, at)])
            parts.append(Consensus.of(sources, np.eye(len(at))).times(self.unit[at]))
        return Consensus.join(parts)

    def near_zero(self) -> Weighed:
        """Each effect has the standard deviation ω."""
        p = self.basis.p
        unit = self.fit.dispersion * self.basis.effects[:p, :p] / 4
        volume = np.log(Cholesky.of(unit.copy()).pivots).sum()
        return self._weigh(np.zeros(p), lambda omega: (unit / omega**2, volume - 2 * p * np.log(omega)), OMEGAS)

    def near(self, consensus: Consensus) -> Weighed:
        """β ~ N(μ̂, about Var μ̂ + κT)."""

        def penalty(kappa: float) -> tuple[Floats, float]:
            variance = _variance(consensus, kappa, self.factor)
            return self.fit.dispersion * variance.inverse(), np.log(self.fit.dispersion / variance.pivots).sum()

        return self._weigh(consensus.mean, penalty, KAPPAS)

    def _weigh(self, mean: Floats, penalty: Callable[[float], tuple[Floats, float]], grid: Sequence[float]) -> Weighed:
        """The prior at the geometric mean of the grid and of DEPARTURES, each point weighted by its evidence.

        `penalty` gives the penalty on β at a point of the grid, and its log determinant.
        """
        basis, centre = self.basis, np.pad(mean, (0, self.basis.size - len(mean)))[None]

        def at(on_beta: Floats, volume: float, size: float) -> Weighed:
            prior = replace(self.prior(on_beta, size), centre=centre)
            return Weighed(prior, volume + np.log(prior.penalty.diagonal()[basis.departures]).sum())

        sizes = DEPARTURES if basis.departures.any() else DEPARTURES[:1]

        def logs_at(on_beta: Floats, volume: float) -> list[float]:
            return [at(on_beta, volume, size).on(self.fit.gram, self.fit.dispersion).log_evidence for size in sizes]

        logs = [log for value in grid for log in logs_at(*penalty(value))]
        value, size = np.exp(softmax(logs) @ np.log(list(product(grid, sizes))))
        return replace(at(*penalty(value), size), log_evidence=float(logsumexp(logs) - np.log(len(logs))))


def _variance(consensus: Consensus, kappa: float, factor: float) -> Cholesky:
    """Var μ̂ + κ (T + γ² μ̂μ̂ᵀ), where the common factor is on the slopes alone."""
    slopes = consensus.mean * (np.arange(len(consensus.mean)) < consensus.slopes)
    return Cholesky.of(consensus.covariance + kappa * (consensus.between + np.outer(factor**2 * slopes, slopes)))


def _departure(basis: Basis) -> Floats:
    """The penalty on a departure of size 1: its line has variance 1, and each rougher shape less."""
    penalty = np.zeros(basis.size)
    for name, span in basis.spans.items():
        penalty[span] = 1 + basis.splines[name].roughness
    return penalty * basis.departures
