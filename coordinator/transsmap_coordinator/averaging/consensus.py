"""What the sources agree on: a random-effects meta-analysis with heavy tails, which needs no target.

Source m gives θₘ ~ N(Kₘβₘ, Vₘ), and its true effects are βₘ ~ N(μ, T). All are in effects per standard deviation, and
any baseline comes after the slopes. docs/method.md gives every step as a formula.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtri

from transsmap_shared.arrays import Flags, Floats

BLOCK = 100
"""The coefficients that are taken together, so that the cost grows with their number and not with its cube."""

SPREADS = np.array([0.02, 0.14, 0.3, 0.15])
"""The prior medians of τ and ρ, by which slopes differ between sites, and of σ and ς, by which baselines do."""
_WIDEST = np.array([0.16, 0.3, 1.5, 1.0])
_DOUBT = np.array([1.8, 1.0, 1.4, 1.2])  # the prior standard deviation of each log variance
OMEGAS = (0.1, 0.2, 0.4, 0.8, 1.6)
_SIGNAL, _SIGNAL_DOUBT = 0.9, 0.45
"""On a study's scale, the prior median of ω√p, about the spread of η, and the standard deviation of its log."""
_LEVEL_SD, _PIECE_SD = 1.0, 0.5  # how far the network's baseline may lie from the study's figures
_STEPS, _ROUNDS = 4, 2
_FALSE_ALARMS = 1e-4
_FACTOR_SD, _FAR_SHORT = 0.2, 3.7  # of one factor on all a site's effects, and the shortfall that leaves it out
_CROWD = 10
_FEW_MISTAKEN = 3


@dataclass(frozen=True)
class Likelihoods:
    """θₘ ~ N(Kₘβₘ, Vₘ), for a stack of sources. What a source lacks has a row of zeros in K, and θ = 0."""

    theta: Floats
    response: Floats
    variance: Floats

    @classmethod
    def of_estimates(cls, beta: Floats, errors: Floats, correlation: Floats) -> Self:
        """Unbiased estimates, with NaN where withheld: K = I and V = diag(s) `correlation` diag(s)."""
        given, unit = ~np.isnan(beta), np.eye(len(correlation))
        errors = np.where(given, np.minimum(errors, 1e3), 0.0)
        variance = errors[:, :, None] * correlation * errors[:, None, :] + ~given[:, :, None] * unit
        return cls(np.nan_to_num(beta), given[:, :, None] * unit, variance)

    def take(self, which: Flags) -> Self:
        return type(self)(self.theta[which], self.response[which], self.variance[which])

    @property
    def ranks(self) -> Floats:
        return np.asarray(self.response.any(axis=2).sum(axis=1), float)


@dataclass(frozen=True)
class Consensus:
    mean: Floats
    covariance: Floats
    """Of that mean."""
    between: Floats
    """T."""
    votes: Floats
    """Each source's share in each coefficient. A column sums to 1, or to 0 where none released it."""
    standing: Floats
    """What each source's precision is multiplied by. It is 0 for one that lies too far from the others to be right."""
    slopes: int
    """How many of the coefficients come before the baseline."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Of slopes alone, which are independent in the prior, from blocks of them in their order."""
        return cls(
            np.hstack([part.mean for part in parts]),
            block_diag(*(part.covariance for part in parts)),
            block_diag(*(part.between for part in parts)),
            np.hstack([part.votes for part in parts]),
            np.min([part.standing for part in parts], axis=0),
            sum(part.slopes for part in parts),
        )

    @classmethod
    def roughly(cls, sources: Likelihoods, shape: Floats) -> Floats:
        """A quick estimate of μ."""
        return cls._pooled(sources, shape, 1)[0].mean

    def times(self, matrix: Floats) -> Self:
        """The consensus on `matrix` times the coefficients. A vector stands for a diagonal matrix."""
        if matrix.ndim == 1:
            both = np.outer(matrix, matrix)
            return replace(
                self, mean=matrix * self.mean, covariance=both * self.covariance, between=both * self.between
            )
        covariance, between = (matrix @ each @ matrix.T for each in (self.covariance, self.between))
        return replace(self, mean=matrix @ self.mean, covariance=covariance, between=between)

    @classmethod
    def of(cls, sources: Likelihoods, shape: Floats) -> Self:
        """Pool all the sources, and then again without those whose distance from the others is beyond belief.

        `shape` is the prior covariance of the slopes, up to a factor. Any coefficients after them are a baseline.
        """
        found, kept = cls._pooled(sources, shape)
        if kept.all():
            return found
        found, votes, standing = cls._pooled(sources.take(kept), shape)[0], 0 * found.votes, 0 * found.standing
        votes[kept], standing[kept] = found.votes, found.standing
        return replace(found, votes=votes, standing=standing)

    @classmethod
    def _pooled(cls, sources: Likelihoods, shape: Floats, steps: int = _STEPS) -> tuple[Self, Flags]:
        """The consensus, and which sources are credible.

        A fixed number of steps defines it. Each weighs the sources for a given T, and then moves T.
        """
        count, _, size = sources.response.shape
        p, limit = len(shape), chdtri(np.maximum(sources.ranks, 1), 0.05)
        logs, mean = 2 * np.log(SPREADS), np.zeros(size)
        weighed = _Weighed.of(sources, np.eye(size), np.zeros((count, size)))
        standing = limit / np.maximum(weighed.distances(mean), limit)
        shortfall = np.zeros(count)
        for step in range(steps + 1):
            for _ in range(_ROUNDS):
                precisions = standing[:, None, None] * weighed.precisions
                information, score = precisions.sum(axis=0), standing @ weighed.scores
                prior = _prior(information, score, shape) if step else np.eye(size)
                covariance = np.linalg.inv(information + prior)
                mean, used = covariance @ score, standing
                slopes = weighed.scores - weighed.precisions @ mean
                others = np.linalg.solve(information + prior - precisions, slopes[..., None])[..., 0]
                distances = weighed.distances(mean) + standing * np.vecdot(slopes, others)
                standing = limit / np.maximum(distances, limit)
            shapes = _shapes(mean, p)
            if step:
                logs, doubt = _scored(logs, shapes, precisions, used[:, None] * slopes, covariance, standing)
            votes = np.diagonal(precisions, axis1=1, axis2=2)
            if step == 1:  # before any site is held to its share, which would hide how far short it falls
                shortfall = weighed.shortfall(mean - used[:, None] * others, information + prior - precisions, p)
            if step == steps - 1:
                excess = weighed.over_the_limit(distances)
            if step < steps:  # one that falls short gets a smaller share still, but not in the step that judges it
                harsher = np.clip(shortfall, 1, _FAR_SHORT)[:, None] ** 2 if 0 < step != steps - 2 else float(step > 0)
                crowding = _crowding(votes) * harsher
                weighed = _Weighed.of(sources, np.tensordot(np.exp(logs), shapes, 1), crowding)
        between = np.tensordot(np.exp(logs + doubt / 2), shapes, 1)
        found = cls(mean, covariance, between, votes / np.maximum(votes.sum(axis=0), 1e-300), used, p)
        return found, _credible(np.maximum(excess, shortfall / _FAR_SHORT))


@dataclass(frozen=True)
class _Weighed:
    """The sources for a given T, where θₘ ~ N(Kₘμ, Cₘ) with Cₘ = Vₘ + KₘTKₘᵀ."""

    sources: Likelihoods
    inverses: Floats
    precisions: Floats
    """Wₘ = KₘᵀCₘ⁻¹Kₘ."""
    scores: Floats
    """KₘᵀCₘ⁻¹θₘ."""

    @classmethod
    def of(cls, sources: Likelihoods, between: Floats, crowding: Floats) -> Self:
        response, across = sources.response, np.swapaxes(sources.response, 1, 2)
        inverses = np.linalg.inv(sources.variance + (response @ between + response * crowding[:, None, :]) @ across)
        weighted = across @ inverses
        return cls(sources, np.asarray(inverses), weighted @ response, _times(weighted, sources.theta))

    def distances(self, mean: Floats) -> Floats:
        away = self.sources.theta - self.sources.response @ mean
        return np.asarray(np.vecdot(away, _times(self.inverses, away)))

    def over_the_limit(self, distances: Floats) -> Floats:
        """Each χ² distance over the largest honest one. V counts thrice: an unusual site's is larger than it says."""
        ranks = np.maximum(self.sources.ranks, 1)
        stated = np.einsum("mij,mij->m", self.inverses, self.sources.variance) - (self.inverses.shape[1] - ranks)
        limit = np.maximum(chdtri(ranks, _FALSE_ALARMS), 2 * chdtri(ranks, 0.05))
        return np.asarray(distances / limit / (1 + 2 * stated / ranks))

    def shortfall(self, others: Floats, their_precisions: Floats, p: int) -> Floats:
        """In standard errors, how far below 1 each source's slopes lie as a multiple of the mean of the `others`."""
        effects = others * (np.arange(others.shape[1]) < p)
        weighted = _times(self.precisions, effects)
        precision = np.vecdot(weighted, effects)
        theirs = np.vecdot(weighted, np.linalg.solve(their_precisions, weighted[..., None])[..., 0])
        excess = np.vecdot(effects, self.scores) - np.vecdot(weighted, others)
        return np.asarray(-excess / np.sqrt(precision + theirs + (_FACTOR_SD * precision) ** 2 + 1e-300))


def _credible(excess: Floats) -> Flags:
    """Those within the limit, which is 1 beside nine others. Fewer show less well how far honest sites differ.

    Where more than a few pass the limit, the model is at fault, and the limit rises.
    """
    excess = excess * np.clip((len(excess) - 1) / (_CROWD - 1), 1 / 3, 1)
    few = max(_FEW_MISTAKEN, len(excess) // 20)
    crowd = np.sort(excess)[-1 - few] if len(excess) > 2 * few else 0.0
    return np.asarray(excess < (2 * crowd if crowd > 1 else 1))


def _shapes(mean: Floats, p: int) -> Floats:
    """The matrices of which T is the sum, each times its variance: τ², ρ², σ² and ς²."""
    slopes = np.arange(len(mean)) < p
    pieces = ~slopes * (len(mean) - p > 1)
    return np.array([np.diag(slopes), np.diag(slopes * mean**2), np.outer(~slopes, ~slopes), np.diag(pieces)], float)


def _prior(information: Floats, score: Floats, shape: Floats) -> Floats:
    """The prior precision of μ. The slopes have the variance ω² `shape`, with ω the geometric mean of OMEGAS.

    Each ω is weighted by the evidence for it. Thin releases say little of ω, so on a study's scale it has a prior too.
    """
    p, omegas, priors = len(shape), np.array(OMEGAS), np.zeros((len(OMEGAS) + 1, *information.shape))
    pattern, levels = np.linalg.inv(shape), len(score) - p
    priors[:, p:, p:] = np.linalg.inv(_LEVEL_SD**2 + _PIECE_SD**2 * (levels > 1) * np.eye(levels))
    priors[:-1, :p, :p] = pattern / omegas[:, None, None] ** 2
    posteriors = information + priors[:-1]
    logs = (np.linalg.solve(posteriors, score) @ score - np.linalg.slogdet(posteriors)[1]) / 2 - p * np.log(omegas)
    logs -= (levels > 0) * (np.log(omegas * p**0.5 / _SIGNAL) / _SIGNAL_DOUBT) ** 2 / 2
    weights = np.exp(logs - logs.max())
    priors[-1, :p, :p] = pattern / np.exp(2 * weights @ np.log(omegas) / weights.sum())
    return np.asarray(priors[-1])


def _scored(
    logs: Floats, shapes: Floats, precisions: Floats, slopes: Floats, covariance: Floats, standing: Floats
) -> tuple[Floats, Floats]:
    """One step of Fisher scoring for the log variances, by REML under their priors, and the variance of each."""
    parts = np.exp(logs)[:, None, None] * shapes
    left = precisions - precisions @ covariance @ precisions
    excess = (slopes.T * standing) @ slopes - np.tensordot(standing, left, 1)
    gradient = np.tensordot(parts, excess) / 2 - (logs - 2 * np.log(SPREADS)) / _DOUBT**2
    diagonals, level = np.diagonal(parts, axis1=1, axis2=2).copy(), np.sqrt(parts[2].diagonal())
    diagonals[2] = 0.0  # σ²'s part is the only one that is not diagonal: it is `level` times itself
    curvature, moved = diagonals @ np.tensordot(standing, left**2, 1) @ diagonals.T / 2, left @ level
    curvature[2] = curvature[:, 2] = diagonals @ (standing @ moved**2) / 2
    curvature[2, 2] = standing @ (moved @ level) ** 2 / 2
    doubt = np.linalg.inv(curvature + np.diag(1 / _DOUBT**2))
    return np.minimum(logs + np.clip(doubt @ gradient, -1.5, 1.5), 2 * np.log(_WIDEST)), doubt.diagonal()


def _crowding(votes: Floats) -> Floats:
    """What is added to each source's variances, so that beside nine others none outweighs them all together."""
    voters = np.count_nonzero(votes, axis=0)
    others = np.maximum(votes.sum(axis=0) - votes, 1e-6)
    return np.asarray(np.clip((voters - 2) / (_CROWD - 2), 0, 1) ** 4 / others)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])
