"""Plain lassos on raw rows, and the two transfer methods that are built from them.

A lasso minimises RSS/2n + λ‖β‖₁ on standardised columns, with an intercept. Coefficients come with the intercept last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, minimize

from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.regression.lasso import lasso_path

BLOCKS = 30
"""Rows are dealt into this many blocks, so that splits into 2, 3 and 5 by remainder cut across each other."""

_STEPS = 20


@dataclass(frozen=True)
class Sample:
    x: Floats
    y: Floats
    block: Ints

    @classmethod
    def join(cls, samples: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(sample, name) for sample in samples]) for name in ("x", "y", "block")))

    def take(self, which: Flags) -> Self:
        return type(self)(self.x[which], self.y[which], self.block[which])

    def splits(self, count: int) -> list[tuple[Self, Self]]:
        """Each fold's training and test rows."""
        fold = self.block % count
        return [(self.take(fold != j), self.take(fold == j)) for j in np.unique(fold)]

    def errors(self, coefficients: Floats) -> Floats:
        """For one fit, or a stack of them."""
        return self.y - coefficients[..., :-1] @ self.x.T - coefficients[..., -1:]

    def less(self, coefficients: Floats) -> Self:
        return type(self)(self.x, self.errors(coefficients), self.block)

    @property
    def rate(self) -> float:
        """√(2 log p / n), the size of λ that theory gives for noise of size 1."""
        return float(np.sqrt(2 * np.log(max(self.x.shape[1], 2)) / len(self.y)))

    def standardised(self) -> tuple[Floats, Floats, Floats]:
        """The columns, and the centre and scale that were taken out."""
        centre = self.x.mean(axis=0)
        x = np.subtract(self.x, centre, order="F")
        scale = np.sqrt(np.vecdot(x.T, x.T) / len(x))
        scale[scale <= 1e-12 * np.abs(centre)] = np.inf
        return x / scale, centre, scale

    def path(self, lambdas: Floats) -> Floats:
        """The lasso at each of the falling λ."""
        x, centre, scale = self.standardised()
        y = self.y - self.y.mean()
        known = {"precompute": x.T @ x, "Xy": y @ x} if len(x) > x.shape[1] else {"precompute": False}
        beta = lasso_path(x, y, lambdas, **known) / scale
        return np.column_stack([beta, self.y.mean() - beta @ centre])

    def at(self, lam: float) -> Floats:
        return np.asarray(self.path(np.array([lam]))[0])

    def tune(self, lambdas: Floats | None = None, *, one_se: bool = False) -> float:
        """The λ with the least five-fold error or, with `one_se`, the largest within a standard error of that."""
        if lambdas is None:
            top = max(np.abs((self.y - self.y.mean()) @ self.standardised()[0]).max() / len(self.y), 1e-12)
            lambdas = top * np.geomspace(1, 0.001 if len(self.y) > 2 * self.x.shape[1] else 0.04, _STEPS)
        errors = np.array([(test.errors(train.path(lambdas)) ** 2).mean(axis=1) for train, test in self.splits(5)])
        means = errors.mean(axis=0)
        slack = one_se * errors[:, means.argmin()].std(ddof=1) / np.sqrt(len(errors))
        return float(lambdas[np.argmax(means <= means.min() + slack)])

    def tuned(self, lambdas: Floats | None = None, *, one_se: bool = False) -> Floats:
        return self.at(self.tune(lambdas, one_se=one_se))


def trans_lasso(target: Sample, sources: Sequence[Sample]) -> Floats:
    """Li, Cai and Li (2022). One half of the target makes the candidates and the other weights them, both ways."""
    halves = [_aggregated(_ranked_fits(half, sources), other) for half, other in target.splits(2)]
    return np.asarray(np.mean(halves, axis=0))


def _ranked_fits(target: Sample, sources: Sequence[Sample]) -> Floats:
    """The target's lasso and, for each k, the pooled lasso with the k nearest sources, corrected on the target."""
    lam, moments = target.tune(), target.y @ target.x / len(target.y)

    def distance(source: Sample) -> float:
        gaps = np.sort((source.y @ source.x / len(source.y) - moments) ** 2)
        return float(gaps[-max(len(target.y) // 3, 1) :].sum())

    fits, pooled = [target.at(lam)], target
    for source in sorted(sources, key=distance):
        pooled = Sample.join([pooled, source])
        common = pooled.at(lam * pooled.rate / target.rate)
        fits.append(common + target.less(common).at(lam))
    return np.array(fits)


def _aggregated(fits: Floats, held_out: Sample) -> Floats:
    """Q-aggregation: the weights on the simplex with the least RSS(w) + Σ wₖ RSSₖ."""
    errors = held_out.errors(fits)
    gram = errors @ errors.T
    gram /= gram.diagonal().min() or 1.0

    def loss(weights: Floats) -> tuple[float, Floats]:
        return float(weights @ (gram @ weights + gram.diagonal())), 2 * gram @ weights + gram.diagonal()

    start, total = np.eye(len(fits))[gram.diagonal().argmin()], LinearConstraint(np.ones(len(fits)), 1.0, 1.0)
    best = minimize(loss, start, jac=True, method="SLSQP", bounds=Bounds(0.0, 1.0), constraints=total)
    return np.asarray(best.x @ fits)


def trans_glm(target: Sample, sources: Sequence[Sample]) -> Floats:
    """Tian and Feng (2022). Pool the sources that do the target's lasso no clear harm, then correct on the target."""
    splits = target.splits(3)

    def held_out(*added: Sample) -> Floats:
        return np.array([(test.errors(Sample.join([train, *added]).tuned()) ** 2).mean() for train, test in splits])

    alone = held_out()
    limit = alone.mean() + 2 * max(alone.std(ddof=1), 0.01)
    kept = [source for source in sources if held_out(source).mean() <= limit]
    if not kept:  # nothing to transfer, and the first step's heavier penalty would only add bias
        return target.tuned()
    common = Sample.join([target, *kept]).tuned(one_se=True)
    return common + target.less(common).tuned()
