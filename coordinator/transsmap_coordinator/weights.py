"""The weights on the simplex with the least cross-validated loss."""

import numpy as np

from transsmap_coordinator.simplex import solve_simplex
from transsmap_shared.arrays import Floats
from transsmap_shared.design import Design

_STEPS = 50


def solve_weights(design: Design, held_out: Floats) -> Floats:
    """One weight for each row of `held_out`.

    Squared error is one QP. A deviance is a short sequence of them, each the squared error that matches
    it near the current weights.
    """
    family, y = design.family, design.y
    if family.quadratic:
        return solve_simplex((y - held_out).T)
    losses = family.deviance(y, held_out).sum(axis=1)
    weights, loss = np.eye(1, len(held_out), int(losses.argmin()))[0], losses.min()
    for _ in range(_STEPS):
        eta = weights @ held_out
        root, residual = family.linearise(y, eta)
        step = solve_simplex((residual - root * (held_out - eta)).T) - weights
        if np.abs(step @ held_out).max() < 1e-5:
            return weights + step
        for _ in range(30):
            if (lower := family.deviance(y, (weights + step) @ held_out).sum()) <= loss:
                break
            step /= 2
        else:
            break
        weights, loss = weights + step, lower
    return weights
