"""How far a fit may be from the truth, for the intervals of coefficients and risks."""

from dataclasses import replace

import numpy as np

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.candidates import Posterior
from transsmap_shared.arrays import Floats
from transsmap_shared.regression.solvers import invert, solve

_WIDER_NEAR_SOURCES, _WIDER_NEAR_ZERO = 1.5, 6.0
_LEAST_CURVE = 0.15
"""On the scale of θ, the least prior standard deviation of a spline's line. Rougher shapes get less."""


def error_of(fit: WeightedFit) -> Floats:
    """The expected product of θ's errors.

    The rows chose the priors of `auto`, so its posteriors are too sure, most where they shrink towards zero. Each is
    taken under a prior of larger variance, and about the model's θ.
    """
    if not (posteriors := fit.shortlist.posteriors):
        return fit.target.own_fit.dispersion * fit.target.own_fit.inverse.matrix
    widenings = [*[_WIDER_NEAR_SOURCES] * (len(posteriors) - 1), _WIDER_NEAR_ZERO]
    parts = (each.share * _error(each, wider, fit.theta) for each, wider in zip(posteriors, widenings, strict=True))
    return np.asarray(sum(parts))


def _error(fit: Posterior, wider: float, theta: Floats) -> Floats:
    basis, gram = fit.prior.basis, fit.gram
    penalty = fit.prior.penalty.copy()
    for name, span in basis.spans.items():
        most = fit.dispersion * (1 + basis.splines[name].roughness) / _LEAST_CURVE**2
        np.fill_diagonal(penalty[span, span], np.minimum(penalty.diagonal()[span], most))
    penalty /= wider
    inverse = invert(gram, prior := replace(fit.prior, penalty=penalty))
    away = solve(gram, prior, inverse)[0] - theta
    return np.asarray(fit.dispersion * inverse.matrix + np.outer(away, away))
