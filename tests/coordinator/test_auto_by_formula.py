"""`auto` against a plain transcription of docs/method.md, for a continuous outcome and linear terms."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import transsmap
from support.simulated import study
from transsmap_agent.release import new_release
from transsmap_coordinator.averaging.consensus import Consensus, Likelihoods

OMEGAS, KAPPAS = [0.1, 0.2, 0.4, 0.8, 1.6], [0.5, 1, 3]
P = 4
UNIT = np.eye(P)
inv = np.linalg.inv


def geometric_mean(points, logs):
    return np.exp(softmax(logs) @ np.log(points))


def dispersion(x, y):
    """From the ridge whose strength λ solves λ = 1.4 φ df / ‖β‖²."""

    def ridge(strength):
        inverse = inv(x.T @ x + strength * UNIT)
        return inverse @ x.T @ y, np.trace(inverse @ x.T @ x)

    def gap(strength):
        beta, df = ridge(strength)
        return strength - 1.4 * (y @ y - beta @ x.T @ y) / (len(y) - 1) * df / (beta @ beta)

    beta, df = ridge(brentq(gap, 1e-6, 100))
    return np.sum((y - x @ beta) ** 2) / (len(y) - 1 - df)


def transcription(x, y, fold, b, errors):
    """β, for centred x and y of variance 1, and releases in those units."""
    phi = dispersion(x, y)
    own = inv(x.T @ x + UNIT)
    correlation = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
    pooled = Consensus.of_blocks([Likelihoods.of_estimates(b, errors, correlation)])
    mean, variance, between = pooled.mean, pooled.covariance, pooled.between

    def weighed(centre, variance_at, values):
        marginals = (multivariate_normal(x @ centre, x @ variance_at(v) @ x.T + phi * np.eye(len(y))) for v in values)
        logs = [marginal.logpdf(y) for marginal in marginals]
        return (centre, phi * inv(variance_at(geometric_mean(values, logs)))), logsumexp(logs) - np.log(len(logs))

    near_zero, for_zero = weighed(np.zeros(P), lambda omega: omega**2 * UNIT, OMEGAS)
    near_sources, for_sources = weighed(
        mean, lambda kappa: variance + kappa * (between + 0.3**2 * np.outer(mean, mean)), KAPPAS
    )
    trust = softmax([for_sources, for_zero])[0]

    def candidates(rows):
        u, v = x[rows] - x[rows].mean(axis=0), y[rows] - y[rows].mean()
        together, alone, unshrunk = (
            inv(u.T @ u + penalty) @ (u.T @ v + penalty @ centre)
            for centre, penalty in (near_sources, near_zero, (np.zeros(P), 0 * UNIT))
        )
        betas = np.array([trust * together + (1 - trust) * alone, alone, unshrunk, *b])
        return betas, y[rows].mean() - betas @ x[rows].mean(axis=0)

    misses = np.empty((len(y), 3 + len(b)))
    for j in np.unique(fold):
        betas, intercepts = candidates(fold != j)
        misses[fold == j] = y[fold == j, None] - intercepts - x[fold == j] @ betas.T
    losses, lead = (misses**2).sum(axis=0), np.eye(3 + len(b))[0]

    def cost(w):
        return np.sum((misses @ w) ** 2) + 10 * phi * np.sum((w - lead) ** 2) + w**2 @ (losses - losses.min())

    simplex = {"bounds": [(0, 1)] * len(lead), "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    return minimize(cost, lead, method="SLSQP", tol=1e-13, **simplex).x @ candidates(fold >= 0)[0]


@pytest.mark.parametrize(("seed", "shifts"), [(0, [0, 0, 0]), (1, [0, 0, 0, 0.5]), (2, [0.3]), (3, [-0.4, -0.4])])
def test_auto_is_what_the_docs_say(seed, shifts):
    rng, names, truth = np.random.default_rng(seed), [f"x{j}" for j in range(P)], np.array([1, -0.5, 0.3, 0.6])
    x = rng.normal(size=(60, P)) @ (UNIT + 0.2) + 5
    y, fold = x @ truth + 1.5 * rng.normal(size=60), np.arange(60) % 5
    errors = 2.0 ** rng.integers(-5, -1, (len(shifts), P))
    b = truth + np.array(shifts)[:, None] + errors * rng.normal(size=errors.shape)
    the_study = study(linear={name: {} for name in names}, smooth={})
    releases = [
        new_release(the_study, f"s{m}", dict(zip(names, values, strict=True)), errors=dict(zip(names, s, strict=True)))
        for m, (values, s) in enumerate(zip(b.tolist(), errors.tolist(), strict=True))
    ]
    model = transsmap.fit(the_study, pl.DataFrame(x, names).with_columns(y=y, fold=fold), releases, folds="fold")
    unit = x.std(axis=0) / y.std()
    expected = transcription(
        (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std(), fold, b * unit, errors * unit
    )
    assert not model.left_out
    assert list(model.coefficients.values()) == pytest.approx(expected / unit, abs=1e-4)
