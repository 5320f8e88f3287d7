"""`auto` against a plain transcription of docs/method.md, for two kinds of outcome, with and without a curve."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, logit, logsumexp, softmax
from scipy.stats import chi2, multivariate_normal

import transsmap
from support.simulated import study
from transsmap_agent.release import new_release
from transsmap_shared.regression.splines import build_spline

OMEGAS, KAPPAS, SIZES = np.array([0.1, 0.2, 0.4, 0.8, 1.6]), [0.5, 1, 3], [0.02, 0.1, 0.4]
MEDIANS, DOUBTS, WIDEST = np.log([0.02**2, 0.14**2]), np.array([1.8, 1.0]), np.log([0.16**2, 0.3**2])
inv = np.linalg.inv


def geometric_mean(points, logs):
    return np.exp(softmax(logs) @ np.log(points))


def consensus(b, variances):
    """μ̂, its variance and T, for sources that are all credible and none of which falls short."""
    (count, p), logs = b.shape, MEDIANS
    unit, k = np.eye(p), chi2.ppf(0.95, p)
    W = [inv(v + unit) for v in variances]
    s = np.array([k / max(each @ w @ each, k) for each, w in zip(b, W, strict=True)])
    for step in range(5):
        for _ in range(2):
            joint = block_diag(*(inv(w) / each for w, each in zip(W, s, strict=True)))
            marginals = (multivariate_normal(cov=joint + o**2 * np.tile(unit, (count, count))) for o in OMEGAS)
            omega = geometric_mean(OMEGAS, [each.logpdf(b.ravel()) for each in marginals]) if step else 1
            P = [each * w for each, w in zip(s, W, strict=True)]
            S = inv(sum(P) + unit / omega**2)
            mean, used = S @ sum(each @ own for each, own in zip(P, b, strict=True)), s
            u = [w @ (own - mean) for w, own in zip(W, b, strict=True)]
            far = [(b[m] - mean) @ u[m] + used[m] * u[m] @ inv(inv(S) - P[m]) @ u[m] for m in range(count)]
            s = k / np.maximum(far, k)
        shapes = [unit, np.diag(mean**2)]
        if step:
            parts = [size * shape for size, shape in zip(np.exp(logs), shapes, strict=True)]
            Q = [each - each @ S @ each for each in P]
            score = [s @ [used[m] ** 2 * u[m] @ G @ u[m] - np.trace(Q[m] @ G) for m in range(count)] / 2 for G in parts]
            information = [[s @ [np.trace(q @ G @ q @ H) for q in Q] / 2 for G in parts] for H in parts]
            doubt = inv(information + np.diag(DOUBTS**-2))
            logs = np.minimum(logs + np.clip(doubt @ (score - (logs - MEDIANS) / DOUBTS**2), -1.5, 1.5), WIDEST)
        others = [np.maximum((sum(P) - each).diagonal(), 1e-6) for each in P]
        cap = (step > 0) * np.clip((count - 2) / 8, 0, 1) ** 4
        T = np.tensordot(np.exp(logs), shapes, 1)
        W = [inv(v + T + np.diag(cap / rest)) for v, rest in zip(variances, others, strict=True)]
    return mean, S, np.tensordot(np.exp(logs + doubt.diagonal() / 2), shapes, 1)


class Transcription:
    """θ holds the p effects, the intercept, and any spline by which the target departs from a shared curve."""

    def __init__(self, x, spline, roughness, y, binary):
        (self.n, self.p), self.y, self.binary, self.shape = x.shape, y, binary, 1 + roughness
        self.x = np.column_stack([x, np.ones(len(y)), spline])
        self.offset = logit((y.sum() + 0.5) / (len(y) + 1)) if binary else 0
        self.phi, self.pilot = self.fitted_pilot()

    def working(self, theta):
        """Rows whose squared error matches the loss near θ."""
        if not self.binary:
            return self.x, self.y
        mean = expit(self.offset + self.x @ theta)
        root = np.sqrt(mean * (1 - mean))
        return self.x * root[:, None], root * (self.x @ theta) + (self.y - mean) / root

    def step(self, theta, centre, penalty, rows=slice(None)):
        x, y = (each[rows] for each in self.working(theta))
        return np.linalg.solve(x.T @ x + penalty, x.T @ y + penalty @ centre)

    def fit(self, centre, penalty):
        theta = self.pilot
        for _ in range(20):
            theta = self.step(theta, centre, penalty)
        return theta

    def prior(self, centre, precision, size=1e-7):
        penalty = block_diag(precision, self.binary / 5**2, np.diag(self.phi * self.shape / size**2))
        return np.pad(centre, (0, 1 + len(self.shape))), penalty

    def fitted_pilot(self):
        p, more = self.p, len(self.shape)
        forms = np.array([np.r_[np.ones(p), 0, np.zeros(more)], np.r_[np.zeros(p + 1), self.shape]])[: 1 + bool(more)]
        weak = self.binary * np.r_[np.full(p, 4 / 2.5**2), 1 / 5**2, np.full(more, 4 / 2.5**2)]
        theta, strengths = np.zeros(p + 1 + more), np.ones(len(forms))
        for _ in range(400):
            penalty = np.diag(weak + strengths @ forms)
            theta = self.step(theta, 0 * theta, penalty)
            x, y = self.working(theta)
            inverse = inv(x.T @ x + penalty)
            df = np.count_nonzero(forms, axis=1) - strengths * (forms @ inverse.diagonal())
            phi = 1 if self.binary else (y @ y - theta @ x.T @ y) / (self.n - 1)
            strengths = np.minimum(1.4 * phi * df / (forms @ theta**2), 1e7)
        return 1 if self.binary else np.sum((y - x @ theta) ** 2) / (self.n - np.trace(inverse @ x.T @ x)), theta

    def correlation(self):
        x = self.working(self.pilot)[0]
        row = x[:, self.p] @ x[:, self.p] / self.n
        own = inv(x.T @ x + self.prior(np.zeros(self.p), row * np.eye(self.p))[1])[: self.p, : self.p]
        return own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))

    def weighed(self, centre, variance_at, values):
        """The prior at the geometric mean of its grid, and its log evidence up to a constant."""
        (x, y), grid, logs = self.working(self.pilot), list(product(values, SIZES)), []
        for value, size in grid:
            level = 5**2 if self.binary else 1e4
            variance = block_diag(variance_at(value), level, np.diag(size**2 / self.shape))
            marginal = x @ variance @ x.T + self.phi * np.eye(self.n)
            away = y - x[:, : self.p] @ centre
            logs.append(-(away @ np.linalg.solve(marginal, away) + np.linalg.slogdet(marginal)[1]) / 2)
        value, size = geometric_mean(grid, logs)
        return self.prior(centre, self.phi * inv(variance_at(value)), size), size, logsumexp(logs) - np.log(len(logs))

    def effects(self, fold, b, errors, stretches):
        p, unit = self.p, np.eye(self.p)
        mean, variance, between = consensus(b, [np.outer(s, s) * self.correlation() for s in errors])
        between += 0.3**2 * np.outer(mean, mean)
        near_zero, _, for_zero = self.weighed(np.zeros(p), lambda omega: omega**2 * unit, OMEGAS)
        near_sources, size, for_sources = self.weighed(mean, lambda kappa: variance + kappa * between, KAPPAS)
        trust, together, alone = expit(for_sources - for_zero), self.fit(*near_sources), self.fit(*near_zero)
        lead = trust * together + (1 - trust) * alone
        unshrunk = self.prior(np.zeros(p), np.diag(stretches * self.phi / 0.4**2 + self.binary * 4 / 2.5**2))
        priors = [near_sources, near_zero, unshrunk, *(self.prior(each, 1e12 * unit, size) for each in b)]

        def candidates(rows):
            first, *others = (self.step(lead, *prior, rows) for prior in priors)
            return np.array([trust * first + (1 - trust) * others[0], *others])

        (x, y), misses = self.working(lead), np.empty((self.n, len(priors)))
        for j in np.unique(fold):
            misses[fold == j] = y[fold == j, None] - x[fold == j] @ candidates(fold != j).T
        losses, first = (misses**2).sum(axis=0), np.eye(len(priors))[0]

        def cost(w):
            return np.sum((misses @ w) ** 2) + 10 * self.phi * np.sum((w - first) ** 2) + w**2 @ (losses - losses.min())

        simplex = {"bounds": [(0, 1)] * len(first), "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
        weights = minimize(cost, first, method="SLSQP", tol=1e-13, **simplex).x
        return (weights @ np.array([lead, alone, *candidates(fold >= 0)[2:]]))[:p]


@pytest.mark.parametrize(("seed", "shifts"), [(0, [0, 0, 0]), (1, [0, 0, 0, 0.3]), (2, [0.3]), (3, [-0.2, -0.2])])
@pytest.mark.parametrize("curve", [False, True], ids=["lines", "a curve"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_auto_is_what_the_docs_say(family, curve, seed, shifts):
    rng, binary, fold = np.random.default_rng(seed), family == "binomial", np.arange(90) % 5
    raw = rng.normal(size=(90, 4)) @ (np.eye(4) + 0.2) + 5
    x = np.column_stack([np.minimum(raw[:, 0], 5), np.maximum(raw[:, 0], 5), raw[:, 1:]]) if curve else raw
    truth, stretches = np.array([0.2, 1, -0.5, 0.3, 0.6])[-x.shape[1] :], curve & (np.arange(x.shape[1]) < 2)
    eta = (x - x.mean(axis=0)) @ truth + curve * np.sin(2 * raw[:, 0])
    y = rng.binomial(1, expit(eta)) * 1.0 if binary else eta + 1.5 * rng.normal(size=90)
    errors = 2.0 ** rng.integers(-5, -1, (len(shifts), len(truth)))
    b = truth + np.array(shifts)[:, None] + errors * rng.normal(size=errors.shape)
    linear = {f"x{j}": {"knots": [5] if curve and not j else None} for j in range(4)}
    the_study = study(family, linear=linear, smooth={})
    names = the_study.released_names
    releases = [
        new_release(the_study, f"s{m}", dict(zip(names, values, strict=True)), errors=dict(zip(names, s, strict=True)))
        for m, (values, s) in enumerate(zip(b.tolist(), errors.tolist(), strict=True))
    ]
    table = pl.DataFrame(raw, list(linear)).with_columns(y=y, fold=fold)
    model = transsmap.fit(the_study, table, releases, folds="fold")

    spline = build_spline(np.sort(raw[:, 0]), (raw[:, 0].min(), raw[:, 0].max()), None, 3, True)
    columns, roughness = (spline(raw[:, 0]), spline.roughness) if curve else (np.zeros((90, 0)), np.zeros(0))
    scales = np.maximum(x.std(axis=0), stretches * raw[:, 0].std() / 2)
    unit, standard = (scales, y) if binary else (scales / y.std(), (y - y.mean()) / y.std())
    plain = Transcription((x - x.mean(axis=0)) / scales, columns, roughness, standard, binary)
    assert not model.left_out
    assert np.array(list(model.coefficients.values())) * unit == pytest.approx(
        plain.effects(fold, b * unit, errors * unit, stretches), abs=2e-3 if binary or curve else 1e-4
    )
