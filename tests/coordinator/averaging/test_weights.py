import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, nnls

from support.simulated import study
from transsmap import FitError
from transsmap_coordinator.averaging import simplex
from transsmap_coordinator.averaging.simplex import solve_simplex
from transsmap_coordinator.averaging.weights import solve_weights
from transsmap_shared.regression.design import Design
from transsmap_shared.study.outcomes import FAMILIES


def exact(errors):
    stacked = np.vstack([errors / np.linalg.norm(errors, axis=0).min(), np.ones(errors.shape[1])])
    weights = nnls(stacked, np.append(np.zeros(len(errors)), 1), maxiter=100_000)[0]
    return weights / weights.sum()


def collinear(seed, count, p, closeness):
    """Candidates' errors: a common noise, and small differences of coefficients."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(80, 1)) + rng.normal(size=(80, p)) @ rng.normal(size=(p, count)) * closeness


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 45), st.floats(-3, 1), st.floats(-50, 50))
def test_the_weights_agree_with_an_exact_solver(seed, count, p, closeness, scale):
    errors = collinear(seed, count, p, 10**closeness)
    weights = solve_simplex(errors * 10**scale)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert errors @ weights == pytest.approx(errors @ exact(errors), abs=1e-6)
    if count <= p:
        assert weights == pytest.approx(exact(errors), abs=1e-5)


def test_a_thousand_candidates_and_some_wild_ones():
    errors = collinear(0, 1000, 30, 0.3)
    errors[:, :3] *= [1e3, 1e6, -1e12]
    assert errors @ solve_simplex(errors) == pytest.approx(errors @ exact(errors), abs=1e-6)


def test_twins_share_their_weight():
    errors = collinear(1, 3, 6, 0.3)
    weights = exact(errors)
    assert solve_simplex(errors[:, [0, 1, 2, 0, 1, 2]]) == pytest.approx(np.tile(weights, 2) / 2)


def test_an_unsolved_problem_is_an_error_and_never_a_guess(monkeypatch):
    monkeypatch.setitem(simplex._SETTINGS, "max_iter", 1)
    with pytest.raises(FitError, match="OSQP did not find"):
        solve_simplex(collinear(1, 5, 6, 0.3))


@pytest.mark.parametrize("pull", [0, 10])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_weights_minimise_the_documented_cost(name, pull):
    rng, family = np.random.default_rng(0), study(name).outcome
    eta = rng.normal(size=200)
    y = (
        (rng.random(200) < family.inverse_link(eta)).astype(float)
        if name == "binomial"
        else rng.poisson(np.exp(eta)) * 1.0
    )
    if name == "cox":
        y = np.column_stack([np.ceil(20 * rng.exponential(np.exp(-eta))), rng.random(200) < 0.7])
    held_out = eta + rng.normal(size=(4, 200)) * [[0.5], [0.3], [0.4], [1.0]]
    excess = family.deviance(y, held_out).sum(axis=1)
    excess -= excess.min()

    def cost(w):
        prices = pull * np.sum((w - [1, 0, 0, 0]) ** 2) + w**2 @ excess
        return (family.deviance(y, w @ held_out).sum() + bool(pull) * prices) / 200

    on_simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    expected = minimize(cost, np.full(4, 0.25), method="SLSQP", tol=1e-14, **on_simplex).x
    design = Design(family, np.zeros((200, 0)), y, np.zeros(200), np.ones(200))
    assert solve_weights(design, held_out, pull) == pytest.approx(expected, abs=1e-5)
