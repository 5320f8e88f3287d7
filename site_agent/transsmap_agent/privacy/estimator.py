"""The regression, from the curator's noisy answers alone.

Noise is set by the most that one row could add, so the fit first learns enough of the columns to make
every row about that long, and then descends on clipped residuals. Nothing here can weaken the
guarantee, as long as each question treats every row by itself. The constants affect accuracy only.
"""

from functools import partial
from math import erf, exp, pi, sqrt

import numpy as np

from transsmap_agent.privacy.columns import Columns
from transsmap_agent.privacy.curator import Curator, add_in_order, into_ball
from transsmap_agent.privacy.design import Design
from transsmap_agent.privacy.plan import COUNT_SHARES, WARM_UP, Plan
from transsmap_shared.arrays import Floats
from transsmap_shared.progress import progress

RATE, MOMENTUM = 0.5, 0.4  # stable while the whitened design has no variance above 5.6
SPREAD_PART = 0.2  # how much of a row's unit length reports the size of its residual
SLOPE_PART = sqrt(1 - SPREAD_PART**2)


def estimate(columns: Columns, curator: Curator) -> dict[str, float]:
    """The shared coefficients, for the curator's whole budget."""
    count = float(curator.ask(_count, COUNT_SHARES)[0, 0])
    plan = Plan.of(columns, max(count, 2 * curator.noise(COUNT_SHARES), 1), curator.rho)
    design = Design.of(columns, *_locate(columns, curator, plan), plan.automatic_df)
    whitener = _whiten(design, curator, plan)
    return design.coefficients(whitener.T @ _descend(design, whitener, curator, plan))


def _locate(columns: Columns, curator: Curator, plan: Plan) -> tuple[Floats, Floats]:
    """Each column's centre and scale, by moving and narrowing a window that starts as its range.

    A round measures the mean distances above and below the window's centre. Their difference moves the
    centre, and twice their geometric mean is about the mean deviation from the new centre.
    A dummy keeps its window, so that the two means give its level's frequency.
    """
    dummies, size = columns.dummies, len(columns.parts)
    centres, windows = np.where(dummies, 0.5, 0.0), np.where(dummies, 0.5, 1.0)
    frequencies, scales = np.full(size, 0.5), np.full(size, 0.3)
    for shares in plan.locating:
        progress("Finding each column's centre and spread")
        unit = sqrt(size) / plan.rows
        noise = curator.noise(shares) * unit
        seen = curator.ask(partial(_distances, centres, windows), shares).reshape(2, size) * unit
        width = _between(3, 0.5 / sqrt(noise), 20)  # of the window, in mean deviations
        settled = np.where(dummies, 0.5, 0.5 / width)
        above, below = settled + _trust(noise / 0.15) * (np.clip(seen, min(noise, 1) / 2, 1) - settled)
        # Rows that are nearly all on one side may lie beyond the window, so then it must not narrow.
        deviations = windows * np.maximum(2 * np.sqrt(above * below), abs(above - below) / width)
        frequencies, scales = above / (above + below), sqrt(pi / 2) * deviations
        centres = np.where(dummies, 0.5, np.clip(centres + (above - below) * windows, -1, 1))
        windows = np.where(dummies, 0.5, np.clip(width * deviations, 1e-9, 2))
    dummy_scales = np.sqrt(frequencies * (1 - frequencies))
    return np.where(dummies, frequencies, centres), np.where(dummies, dummy_scales, scales)


def _whiten(design: Design, curator: Curator, plan: Plan) -> Floats:
    """A matrix that leaves the design's columns roughly uncorrelated, with variance 1."""
    size = design.size
    whitener = np.eye(size)
    for shares in plan.whitening:
        progress("Finding how the columns vary together")
        unit_blur = curator.noise(shares) * sqrt(size / 2) / plan.rows
        reach = size * _between(1, 1 / sqrt(2 * size * unit_blur), 30)  # the squared length that is clipped
        blur = unit_blur * reach  # how far noise can move an eigenvalue
        sums = curator.ask(partial(_squares, design, whitener / sqrt(reach)), shares)
        seen, axes = np.linalg.eigh((sums + sums.T) / 2 * reach / plan.rows)
        variances = 1 + _trust(blur / 1.2) * (np.maximum(seen, 0.55 * min(blur, 1)) - 1)
        whitener = (axes / np.sqrt(variances)).T @ whitener
    return whitener


def _descend(design: Design, whitener: Floats, curator: Curator, plan: Plan) -> Floats:
    """Huber's regression by noisy gradient steps, averaged so that their noise cancels.

    Residuals are clipped at `width` times their own running spread, and rows at length `radius`. Both
    grow as noise matters less, which takes the fit toward least squares.
    """
    size = design.size
    cost = size * curator.noise(sum(plan.descending[WARM_UP:])) ** 2 / plan.rows  # noise over sampling variance
    width = _between(0.7, min(cost**-0.25, 1.65 * cost**-0.11), 10)  # past 2.4, more width mostly adds noise
    radius = sqrt(size) * _between(0.7, 0.95 * cost**-0.1, 3)
    inside = erf(width / sqrt(2))  # for normal residuals: the part not clipped, and the clipped mean square
    square = (inside - width * sqrt(2 / pi) * exp(-(width**2) / 2)) / width**2 + 1 - inside
    gain = radius / (SLOPE_PART * inside)
    solution, step, limit, path = np.zeros(size), np.zeros(size), width, []
    for number, shares in enumerate(plan.descending, 1):
        progress(f"Fitting: step {number} of {len(plan.descending)}")
        noise = curator.noise(shares) / plan.rows
        question = partial(_pulls, design, whitener / radius, solution * radius, limit)
        means = curator.ask(question, shares)[:, 0] / plan.rows
        step = MOMENTUM * step + RATE * _trust(noise * gain * width * sqrt(size)) * gain * limit * means[:-1]
        solution = solution + step
        excess = _between(0.1, means[-1] / (SPREAD_PART * square), 4)
        limit = min(limit * excess ** (_trust(2 * noise / (SPREAD_PART * square)) / 2), 2 * width)
        path.append(solution)
    average: Floats = np.mean(path[WARM_UP:], axis=0)
    return average


def _trust(noise_to_signal: float) -> float:
    """The weight that a noisy measurement deserves against what was expected."""
    return 1 / (1 + noise_to_signal**2)


def _between(low: float, value: float, high: float) -> float:
    return min(max(low, value), high)


# The questions. Each must compute a row's vectors from that row alone, to the last bit.


def _count(block: Floats) -> tuple[Floats, Floats]:
    return _ones(block), _ones(block)


def _distances(centres: Floats, windows: Floats, block: Floats) -> tuple[Floats, Floats]:
    offsets = (block - centres[:, None]) / windows[:, None]
    return np.clip(np.vstack([offsets, -offsets]), 0, 1) / sqrt(len(centres)), _ones(block)


def _squares(design: Design, whitener: Floats, block: Floats) -> tuple[Floats, Floats]:
    vectors = _times(whitener, design.vectors(block))
    return vectors, vectors


def _pulls(design: Design, whitener: Floats, solution: Floats, limit: float, block: Floats) -> tuple[Floats, Floats]:
    vectors = _times(whitener, design.vectors(block))
    residuals = np.clip((design.outcome(block) - _times(solution[None], vectors)) / limit, -1, 1)
    return np.vstack([SLOPE_PART * into_ball(vectors) * residuals, SPREAD_PART * residuals**2]), _ones(block)


def _times(matrix: Floats, vectors: Floats) -> Floats:
    return add_in_order(np.outer(weights, line) for weights, line in zip(matrix.T, vectors, strict=True))


def _ones(block: Floats) -> Floats:
    return np.ones((1, block.shape[1]))
