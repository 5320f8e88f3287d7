"""The lasso on the linear terms, beside an intercept and splines that it leaves alone (Trans-HMAP).

It minimises RSS/2n + λ‖β‖₁ on standardised columns. The intercept and splines are projected out first,
so the solver sees a plain lasso problem.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.errors import require_extra
from transsmap_shared.regression.blocks import Blocked
from transsmap_shared.regression.design import Design
from transsmap_shared.regression.smoothness import Penalties, choose_strengths
from transsmap_shared.regression.solvers import RANK_TOLERANCE, Prior

Grid = Callable[[Blocked], Floats]

FOLDS = 8
_SPARSE = 0.25  # terms a row
_STRIDE = 6  # how many values of λ are tried before checking whether the error has turned


@dataclass(frozen=True)
class Profile:
    """The rows, with the intercept and splines fitted again for whatever β is tried."""

    design: Design
    prior: Prior

    @cached_property
    def _own(self) -> Floats:
        """The intercept and spline columns, with rows below them that carry the penalty."""
        p = self.prior.basis.p
        return np.vstack([self.design.matrix[:, p:], np.diag(np.sqrt(self.prior.penalty.diagonal()[p:]))])

    @cached_property
    def _regressions(self) -> Floats:
        """Their coefficients for each linear column and for y."""
        scale = 1 / np.sqrt(self.design.n + self.prior.penalty.diagonal()[self.prior.basis.p :])
        solved = np.linalg.lstsq(self._own * scale, self._shared, rcond=np.sqrt(RANK_TOLERANCE))[0]
        regressions: Floats = solved * scale[:, None]
        return regressions

    @cached_property
    def _shared(self) -> Floats:
        p, design = self.prior.basis.p, self.design
        return np.vstack([np.column_stack([design.matrix[:, :p], design.y]), np.zeros((len(self._own.T), p + 1))])

    @cached_property
    def residualised(self) -> tuple[Floats, Floats]:
        """The linear columns and y, less what the intercept and splines explain."""
        rest = self._shared - self._own @ self._regressions
        x = np.asfortranarray(rest[:, :-1])
        x[:, np.vecdot(x.T, x.T) < RANK_TOLERANCE * self.design.n] = 0.0
        return x, np.ascontiguousarray(rest[:, -1])

    def complete(self, beta: Floats) -> Floats:
        """θ for each row of β."""
        return np.hstack([beta, self._regressions[:, -1] - beta @ self._regressions[:, :-1].T])

    def path(self, lambdas: Floats, start: Floats | None = None) -> Floats:
        """β for each of the falling λ."""
        x, y = self.residualised
        return lasso_path(x, y, lambdas * self.design.n / len(y), coef_init=start, precompute=False)


def lasso_path(x: Floats, y: Floats, lambdas: Floats, **options: object) -> Floats:
    """scikit-learn's, with one row of β for each λ."""
    require_extra("sklearn", "sklearn", 'penalty = "lasso"')
    from sklearn import config_context, exceptions, linear_model

    # Only the far end of a path, where the fit nearly interpolates, is slow to settle.
    unsettled = warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning)
    with unsettled, config_context(skip_parameter_validation=True):
        return np.array(linear_model.lasso_path(x, y, alphas=lambdas, check_input=False, **options)[1].T)


def paper_grid(table: Blocked) -> Floats:
    """20 even steps from 1 to 0.1 times √(2 log p / n), in the outcome's units, so it suits noise of size 1."""
    top = np.sqrt(2 * np.log(max(table.basis.p, 2)) / table.design.n) / table.basis.y_scale
    return np.asarray(top * np.linspace(1, 0.1, 20))


def fit_lasso(table: Blocked, prior: Prior, grid: Grid | None = None) -> Floats:
    """β at the λ with the least cross-validated error.

    Without a `grid`, λ falls from where β = 0, which suits any units; then a fit too dense to release gives
    way to a sparser one whose error is within a standard error of it.
    """
    basis, whole = table.basis, Profile(table.design, prior)
    if grid:
        lambdas = grid(table)
    else:
        x, y = whole.residualised
        lambdas = max(np.abs(y @ x).max() / table.design.n, 1e-12) * 0.85 ** np.arange(10 * _STRIDE)
    fold = table.numbered % FOLDS
    parts = [(Profile(table.design.take(fold != j), prior), table.design.take(fold == j)) for j in np.unique(fold)]
    starts: list[Floats | None] = [None] * len(parts)
    errors = np.zeros(0)
    for batch in [lambdas] if grid else np.split(lambdas, len(lambdas) // _STRIDE):
        errors = np.append(errors, np.zeros(len(batch)))
        for j, (train, test) in enumerate(parts):
            betas = train.path(batch, starts[j])
            errors[-len(batch) :] += ((test.y - test.eta(train.complete(betas))) ** 2).sum(axis=1)
            starts[j] = betas[-1].copy()
        if errors[-1] > 1.03 * errors.min() and errors.argmin() < len(errors) - 3:
            break
    betas, n = whole.path(lambdas[: errors.argmin() + 1]), table.design.n
    errors = errors[: len(betas)]
    sparse = np.count_nonzero(betas, axis=1) + basis.size - basis.p <= _SPARSE * n
    near = sparse & (errors <= errors[-1] * (1 + np.sqrt(2 / n)))
    beta: Floats = betas[-1 if grid or not near.any() else np.where(near, errors, np.inf).argmin()]
    return beta


def lasso_smoothness(table: Blocked) -> Prior:
    """The splines' penalty by REML, on what a first lasso fit with stiff curves leaves unexplained."""
    basis, design = table.basis, table.design
    plain, curvature = Prior.flat(basis), Penalties.curvature(basis)
    if not len(curvature):
        return plain
    beta = fit_lasso(table, curvature.start(plain, design.n))
    rest = replace(design, y=design.y - design.matrix[:, : basis.p] @ beta)
    without_beta = plain.holding(np.zeros((1, basis.p)))
    strengths = choose_strengths(rest.gram(), without_beta, curvature, design.n - np.count_nonzero(beta))
    return curvature.added_to(plain, strengths)
