"""The coefficients that cannot be right for this target, and whether a source or the target is to blame.

Cross-validation alone is not enough: a tiny weight on a huge coefficient can look harmless on the rows at
hand, and says nothing of a level that they lack.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from transsmap_coordinator.averaging.panel import Panel, by_pattern
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.regression.basis import Basis
from transsmap_shared.regression.smoothness import SmoothFit
from transsmap_shared.regression.solvers import Prior, solve, squared_error

LARGEST_EFFECT = 5.0
"""Times the outcome's spread."""
LARGEST_LOSS = 1.5
"""Times the loss of β = 0."""
_COMPUTABLE = 1e60
_FAR = 4.0  # in standard errors
_UNLIKE = 8.0  # the ratio of two effects that suggests other units


def unusable(panel: Panel) -> dict[int, str]:
    """The screen that every method has."""
    empty, wild = np.isnan(panel.beta).all(axis=1), (np.abs(panel.beta) > _COMPUTABLE).any(axis=1)
    return _each(empty, "It withholds every coefficient that this target can use.") | _each(
        wild, "A coefficient is too large to compute with. Check the source's units."
    )


def screened(panel: Panel, basis: Basis, own: SmoothFit | None = None) -> Panel:
    """Without the columns in which the target stands apart, and then without each source that has an absurd effect.

    An effect, over one standard deviation or between two levels, is absurd far beyond the outcome's spread. Collinear
    columns have large coefficients by right, so the limit grows with the variance inflation in the target's `own` fit.
    A source that has few people for a coefficient can be far out by chance, and loses only that coefficient.
    """
    reaches, terms = basis.reaches[: basis.p] / np.where(basis.dummies, 1, 2), basis.study.coefficients
    seen = np.maximum(2 * basis.scale, (basis.highs - basis.lows)[: basis.p])  # a sparse count's reach is far wider
    reaches = np.where([bool(each.stretch) for each in terms], reaches, np.minimum(reaches, seen))
    limit = LARGEST_EFFECT * basis.outcome.spread * basis.scale / reaches
    if own:
        limit *= np.sqrt(np.maximum(own.gram.diagonal()[:-1] * own.inverse.matrix.diagonal(), 1))[: basis.p]
    apart = _apart(panel, basis, limit, own)
    panel = panel.withholding(np.array([not apart.isdisjoint(dict(each.parts)) for each in terms]))
    stretches, large = np.array([bool(each.stretch) for each in terms]), np.abs(panel.beta) > limit
    absurd = large & np.where(np.isnan(panel.errors), ~stretches, np.abs(panel.beta) > _FAR * panel.errors)
    reasons = {
        index: f"Its coefficient for {terms[absurd[index].argmax()].name!r} is implausibly large for this outcome. "
        "Check that the source and the target record the column and the outcome in the same units."
        for index in np.flatnonzero(absurd.any(axis=1)).tolist()
    }
    panel = panel.withholding(large).without(reasons)
    return replace(panel, apart=tuple(sorted(apart))) if len(panel) else panel


def stands_apart(column: str) -> str:
    return (
        f"It is the target that stands apart in {column!r}: the sources agree on its effect, and the target's rows do "
        "not. Nothing is borrowed for that column. Check the units in which the target records it."
    )


def _apart(panel: Panel, basis: Basis, limit: Floats, own: SmoothFit | None) -> set[str]:
    """The numeric columns whose effect the sources agree on, and that is absurd here or unlike the target's own.

    Where that is true of most of the effects, the fault lies with the outcome or with the sources.
    """
    voters, terms = np.count_nonzero(~np.isnan(panel.beta), axis=0), basis.study.coefficients
    beta = np.where(voters > 1, panel.beta, 0.0)
    if not beta.any():
        return set()
    usual = np.nanmedian(beta, axis=0)
    spread = 1.5 * np.nanmedian(np.abs(beta - usual), axis=0)
    doubt = np.hypot(spread, np.median(np.nan_to_num(np.minimum(panel.errors, _COMPUTABLE)), axis=0))
    if panel.pool:  # private releases are shrunk, so their median would not do
        pooled = panel.consensus_on(basis)
        usual = pooled.mean[: basis.p]
        doubt = spread = np.sqrt((pooled.covariance + pooled.between).diagonal()[: basis.p])
    flagged = (np.abs(usual) > limit) & (np.abs(usual) > spread)
    if own:
        ours, error = own.theta[: basis.p], np.sqrt(own.dispersion * np.abs(own.inverse.matrix.diagonal()[: basis.p]))
        sizes = np.sort(np.abs([ours, usual]), axis=0)
        scaled = (sizes[1] > _UNLIKE * sizes[0]) & (ours * usual > 0)
        flagged |= scaled & (sizes[1] - sizes[0] > _FAR * np.hypot(error, doubt)) & (error > 0)
    found = {each.parts[0][0] for each in compress(terms, flagged & (voters > 1)) if len(each.parts) == 1}
    numbers = {each.parts[0][0] for each in compress(terms, basis.reaches != 1) if len(each.parts) == 1}
    return found & numbers if 2 * len(found) <= len(basis.study.terms) else set()


def ill_fitting(gram: Floats, prior: Prior, beta: Floats, errors: Floats) -> dict[int, str]:
    """Sources whose β fits the target's rows much worse than β = 0 does, beyond what their `errors` explain.

    Only the lasso needs this, since it has no consensus to outweigh them.
    """
    worse, excuse = (
        np.zeros(len(beta), bool),
        np.nan_to_num(np.minimum(errors, _COMPUTABLE)) ** 2 @ gram.diagonal()[: prior.basis.p],
    )
    for alike in by_pattern(beta):
        losses = squared_error(gram, solve(gram, prior.holding(np.vstack([beta[alike[0]] * 0, beta[alike]]))))
        worse[alike] = ~(losses[1:] <= LARGEST_LOSS * losses[0] + excuse[alike] + 1e-12)
    return _each(
        worse,
        "Its coefficients fit the target's rows much worse than no coefficients at all. "
        "Its patients may differ from the target's, or the way that it records a column.",
    )


def _each(flagged: Flags | np.bool_, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(flagged).tolist(), reason)
