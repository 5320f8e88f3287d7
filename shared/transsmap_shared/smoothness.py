"""How smooth each curve is: one parameter a term, by restricted maximum likelihood (REML)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.basis import Basis
from transsmap_shared.regression import Expansion, Prior, invert, maximise, solve

_STEPS = 200
_SETTLED_DF = 1e-4


@dataclass(frozen=True)
class SmoothFit:
    """A site's own fit, and the penalty that it chose."""

    prior: Prior
    theta: Floats
    gram: Floats
    """Of the loss near θ."""
    dispersion: float
    edf: float
    """Effective degrees of freedom."""

    @classmethod
    def at(cls, theta: Floats, prior: Prior, gram: Floats, n: float) -> Self:
        edf = float(np.vdot(invert(gram, prior).matrix, gram[:-1, :-1]))
        residual = np.append(-theta, 1.0)
        least, most = prior.basis.family.dispersion
        return cls(prior, theta, gram, min(max(residual @ gram @ residual / max(n - edf, 1), least), most), edf)


def fit_smooth(basis: Basis, expand: Expansion, n: float, start: Floats | None = None) -> SmoothFit:
    """Fit, choosing the smoothness too. For a yes/no or count outcome the two take turns, as in mgcv's bam."""
    family = basis.family
    plain = prior = Prior.smooth(basis, np.zeros(basis.size))
    gram = expand(start)[0]
    if family.quadratic:
        prior = choose_smoothness(gram, plain, n)
        theta = solve(gram, prior)[0]
    elif not len(basis.roughness):
        theta = maximise(expand, plain, start)
        gram = expand(theta)[0]
    else:
        theta = maximise(expand, _stiff(plain, gram).weakened()) if start is None else start
        for _ in range(12):
            gram = gram if theta is start else expand(theta)[0]
            prior = choose_smoothness(gram, plain.weakened(), n)
            theta, before = solve(gram, prior)[0], theta
            if np.abs(theta - before).max() < 1e-4:
                break
        else:
            theta = maximise(expand, prior)
            gram = expand(theta)[0]
    return SmoothFit.at(theta, prior, gram, n)


def _stiff(plain: Prior, gram: Floats) -> Prior:
    p = plain.basis.p
    return replace(plain, penalty=np.diag(plain.basis.roughness.sum(axis=0) * gram[p, p]))


def choose_smoothness(gram: Floats, base: Prior, n: float) -> Prior:
    """`base` with each penalised spline's penalty λⱼSⱼ added, by Fellner–Schall steps.

    A step sets λⱼ = φ dfⱼ / θᵀSⱼθ, where dfⱼ is what the term's penalised columns take of the degrees of
    freedom and φ is the dispersion. The unpenalised columns are projected out first.
    """
    basis = base.basis
    rough = basis.roughness.any(axis=0)
    if not rough.any():
        return base
    others = invert(gram, replace(base, held=base.held | rough))
    used = np.vdot(others.matrix, gram[:-1, :-1])
    ends = np.append(np.flatnonzero(rough), -1)
    full = gram.copy()
    full[:-1, :-1] += base.penalty
    reduced = full[ends[:, None], ends] - full[ends, :-1] @ others.matrix @ full[:-1, ends]
    system, slope, total = reduced[:-1, :-1], reduced[-1, :-1], reduced[-1, -1]
    roughness, size = basis.roughness[:, rough], gram[basis.p, basis.p]
    member, identity = (roughness > 0).astype(float), np.eye(len(slope))
    least, most = basis.family.dispersion
    strength, df = np.full(len(roughness), 0.01 * size), np.zeros(len(roughness))
    for _ in range(_STEPS):
        diagonal = strength @ roughness
        inverse = np.linalg.inv(system + identity * diagonal)
        theta = inverse @ slope
        df, before = member @ (1 - inverse.diagonal() * diagonal), df
        if np.abs(df - before).max() < _SETTLED_DF:
            break
        dispersion = min(max((total - theta @ slope) / max(n - used, 1), least), most)
        wanted = dispersion * np.maximum(df, 1e-12) / (roughness @ theta**2 + 1e-100)
        strength = np.minimum(np.maximum(wanted, 1e-10 * size), 1e8 * size)
    return replace(base, penalty=base.penalty + np.diag(strength @ basis.roughness))
