"""The weights on the simplex with the least cross-validated loss."""

import numpy as np

from transsmap_coordinator.averaging.simplex import solve_simplex
from transsmap_shared.arrays import Floats
from transsmap_shared.errors import warn
from transsmap_shared.regression.design import Design

_STEPS = 50


def solve_weights(design: Design, held_out: Floats, penalty: float = 0.0) -> Floats:
    """The w, one for each row of `held_out`, with the least loss.

    With a `penalty`, two prices are added against chasing noise: penalty × ‖w − (1, 0, …, 0)‖², and Σ wₖ² Δₖ, where
    Δₖ is how far candidate k's own loss is above the best one's.

    Squared error is one QP. A deviance is a short sequence of them, each the squared error that matches
    it near the current weights.
    """
    outcome, y, count = design.outcome, design.y, len(held_out)
    if count == 1:
        return np.ones(1)
    losses, away = outcome.deviance(y, held_out).sum(axis=1), np.zeros((0, count))
    if penalty:
        # As the weights sum to 1, both prices are more rows of errors: one for each candidate.
        prices = penalty + losses - losses.min()
        away = np.diag(np.sqrt(prices))
        away[0] -= penalty / np.sqrt(prices[0])
    if outcome.quadratic:
        return solve_simplex(np.vstack([(y - held_out).T, away]))

    def cost(weights: Floats) -> float:
        return float(outcome.deviance(y, weights @ held_out).sum() + np.sum((away @ weights) ** 2))

    weights: Floats = np.eye(1, count, int(losses.argmin()))[0]
    for _ in range(_STEPS):
        eta, before = weights @ held_out, cost(weights)
        root, residual = outcome.linearise(y, eta)
        step = solve_simplex(np.vstack([(residual - root * (held_out - eta)).T, away])) - weights
        if np.abs(step @ held_out).max() < 1e-5:
            return weights + step
        fraction = next((0.5**halvings for halvings in range(30) if cost(weights + 0.5**halvings * step) < before), 0)
        if not fraction:
            return weights  # no step lowers the loss, to the precision of the arithmetic
        weights = weights + fraction * step
    warn(f"The weights had not settled after {_STEPS} steps. They are the best found, so validate the model.")
    return weights
