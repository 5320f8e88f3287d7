"""Fitting on all folds but one, for each fold, and predicting the fold that was left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from transsmap_coordinator.averaging.panel import by_pattern
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.progress import progress
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.blocks import Blocked
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.lasso import Profile
from transsmap_shared.regression.learners import Learner
from transsmap_shared.regression.smoothness import SmoothFit
from transsmap_shared.regression.solvers import Prior, invert, maximise, settle, solve

_CELLS = 4_000_000  # the most numbers in one stack of fits
_FEW_FITS = 32  # applying so many to every row is quicker than gathering each fold's rows


@dataclass(frozen=True)
class Candidates:
    """Fitted candidates, one a row."""

    theta: Floats
    """From all the target's rows."""
    held_out: Floats
    """η at each of the target's rows, from the fit that did not see it."""
    credit: Floats
    """The share of each candidate's weight that goes to the target (column 0) and to each source."""

    @classmethod
    def join(cls, groups: Sequence[Self]) -> Self:
        return cls(*(np.vstack([getattr(g, name) for g in groups]) for name in ("theta", "held_out", "credit")))


@dataclass(frozen=True)
class _Sums:
    """The Gram matrices of a table and of its folds. The fit without some of the folds is made once for each prior."""

    whole: Floats
    folds: Sequence[Floats]
    fits: WeakKeyDictionary[Prior, dict[frozenset[int], Floats]] = field(default_factory=WeakKeyDictionary)

    def without(self, left_out: Sequence[frozenset[int]]) -> Floats:
        stack = self.whole[None].repeat(len(left_out), axis=0)
        for gram, folds in zip(stack, left_out, strict=True):
            for j in folds:
                gram -= self.folds[j]
        return stack

    def fit(self, prior: Prior, left_out: Sequence[frozenset[int]]) -> Floats:
        known = self.fits.setdefault(prior, {})
        wanted = [each for each in left_out if each not in known]
        step = max(_CELLS // 16 // self.whole.size, 1)  # so that a stack stays in the processor's cache
        for batch in (wanted[at : at + step] for at in range(0, len(wanted), step)):
            known.update(zip(batch, solve(self.without(batch), prior), strict=True))
        return np.array([known[each] for each in left_out])


@dataclass(frozen=True)
class Folded:
    """The target's rows, each in one of `count` folds."""

    table: Blocked
    fold: Ints
    count: int
    learner: Learner
    parent: "Folded | None" = None
    """If these rows are a larger table less its `absent` fold, that table. It keeps their columns and their sums."""
    absent: frozenset[int] = frozenset()

    @classmethod
    def of(cls, table: Blocked, folds: int, learner: Learner) -> Self:
        """Block b is in fold b mod `folds`."""
        used, fold = np.unique(table.block % folds, return_inverse=True)
        return cls(table, fold, len(used), learner)

    def take(self, rows: Flags, folds: int) -> Self:
        """Some of the rows, in `folds` folds. If they are all but one of the present folds, no row is summed again."""
        bare = replace(self.table, design=replace(self.design, matrix=self.design.matrix[:, :0]))
        part, out = self.of(bare.take(rows), folds, self.learner), int(self.fold[rows.argmin()])
        same = np.array_equal(rows, self.fold != out) and np.array_equal(
            part.fold + (part.fold >= out), self.fold[rows]
        )
        if not same or self.parent or not self.design.outcome.quadratic or self.learner.sparse or self._one_each:
            return replace(part, table=self.table.take(rows))
        part.design.remember(self._sums.without([frozenset({out})])[0])
        return replace(part, parent=self, absent=frozenset({out}))

    def free(self) -> None:
        """Let go of the folds' Gram matrices, which are most of a wide fit's memory. They come back if needed."""
        vars(self).pop("_sums", None)

    @property
    def _one_each(self) -> bool:
        return self.count == len(self.fold)

    @property
    def design(self) -> Design:
        return self.table.design

    @property
    def basis(self) -> Basis:
        return self.table.basis

    @cached_property
    def members(self) -> list[Ints]:
        return np.split(np.argsort(self.fold, kind="stable"), np.cumsum(np.bincount(self.fold))[:-1])

    @cached_property
    def own_fit(self) -> SmoothFit:
        """The learner's, to all the rows and without any source."""
        return self.learner.tune(self.table)

    @property
    def own_prior(self) -> Prior:
        return replace(Prior.flat(self.basis), penalty=self.own_fit.prior.penalty)

    @cached_property
    def own_thetas(self) -> Floats:
        """The same fit by training set: the rows without each fold, and last, all of them."""
        if not self.learner.sparse:
            return self.fit(self.own_prior)
        fits = []
        for j in range(self.count):
            progress(f"Fitting the lasso: fold {j + 1} of {self.count}")
            fits.append(self.learner.fit(self.table.take(self.fold != j), self.own_prior))
        return np.array([*fits, self.own_fit.theta])[:, None]

    def refit(self, prior: Prior, beta: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Rows of `beta`, a batch at a time, and θ by training set with β held at each.

        A withheld coefficient is fitted again. Under the lasso there may be too many, so it keeps the target's.
        """
        for alike in [np.arange(len(beta))] if self.learner.sparse else by_pattern(beta):
            for batch in self.batches(alike):
                if self.learner.sparse:
                    own = self.own_thetas[..., : self.basis.p]
                    yield batch, self.completed(np.where(np.isnan(beta[batch]), own, beta[batch]))
                else:
                    yield batch, self.fit(prior.holding(beta[batch]))

    def completed(self, beta: Floats) -> Floats:
        """θ, where each training set has its own rows of β. For squared error."""
        return np.array([profile.complete(each) for profile, each in zip(self._profiles, beta, strict=True)])

    @cached_property
    def _profiles(self) -> list[Profile]:
        return [Profile(self.design.take(self.fold != j), self.own_prior) for j in range(self.count + 1)]

    def fit(self, prior: Prior) -> Floats:
        """θ by training set and row of the prior's centre."""
        if not self.design.outcome.quadratic:
            fits = [self._by_newton(replace(prior, centre=centre[None])) for centre in prior.centre]
            return np.stack(fits, axis=1)
        if self._one_each:
            return self._leaving_one_out(prior)
        training = [self.absent | {j} for j in range(len(self._sums.folds)) if j not in self.absent]
        return self._sums.fit(prior, [*training, self.absent])

    def whole(self, prior: Prior, start: Floats) -> Floats:
        """θ from all the rows, under a prior with one centre."""
        if self.design.outcome.quadratic and 1 < self.count < len(self.fold):
            return np.asarray(self._sums.fit(prior, [self.absent])[0, 0])
        return maximise(self.design.expand, prior, start, tolerance=0.01)

    def near(self, theta: Floats) -> Self:
        """With the squared error that matches the loss near θ, on which each fold's fit is one Newton step."""
        working = self.design.working(theta)
        return self if working is self.design else replace(self, table=replace(self.table, design=working))

    def candidates(self, thetas: Floats, credit: Floats) -> Candidates:
        """From θ by training set and candidate."""
        if self.parent:
            (out,) = self.absent
            found = self.parent.candidates(np.insert(thetas, out, 0.0, axis=0), credit)
            return replace(found, held_out=found.held_out[:, self.parent.fold != out])
        if self._one_each:
            eta = np.einsum("id,ikd->ki", self.design.matrix, thetas[self.fold])
        elif self.count * thetas.shape[1] <= _FEW_FITS:
            every = np.tensordot(thetas[:-1], self.design.matrix.T, 1)
            eta = every[self.fold, :, np.arange(len(self.fold))].T
        else:
            eta = np.empty((thetas.shape[1], len(self.fold)))
            for theta, rows in zip(thetas, self.members, strict=False):
                eta[:, rows] = theta @ self.design.matrix[rows].T
        return Candidates(thetas[-1].copy(), eta + self.design.offset, credit)

    def batches(self, which: Ints) -> list[Ints]:
        """Split many candidates into groups whose fits can be held at once."""
        cells = len(which) * (self.count + 1) * self.basis.size
        return np.array_split(which, min(1 + cells // _CELLS, len(which))) if cells else []

    @cached_property
    def _sums(self) -> _Sums:
        if self.parent:
            return self.parent._sums
        return _Sums(self.design.gram(), [self.design.take(rows).gram() for rows in self.members])

    def _leaving_one_out(self, prior: Prior) -> Floats:
        """Without row i, θ moves by −A⁻¹xᵢeᵢ/(1 − hᵢ). A row with hᵢ near 1 gets a fit of its own."""
        design = self.design.take(np.argsort(self.fold))
        inverse = invert(self.design.gram(), prior)
        theta = solve(self.design.gram(), prior, inverse)
        influence = design.matrix @ inverse.matrix
        slack = 1 - np.vecdot(influence, design.matrix)
        alone = slack < 1e-6
        errors = (design.y - design.eta(theta)) / np.where(alone, 1, slack)
        thetas = settle(theta - errors.T[:, :, None] * influence[:, None, :], inverse, prior.basis)
        for i in np.flatnonzero(alone):
            thetas[i] = solve(self.design.gram() - design.take(slice(i, i + 1)).gram(), prior)
        return np.concatenate([thetas, theta[None]])

    def _by_newton(self, prior: Prior) -> Floats:
        sets = np.arange(self.count + 1)
        stacks = np.array_split(sets, min(1 + len(sets) * self.design.matrix.size // _CELLS, len(sets)))
        expansions = (partial(self.design.expand, weights=self.fold != left[:, None]) for left in stacks)
        return np.vstack([maximise(expand, prior) for expand in expansions])
