"""The regression, from the curator's noisy answers alone.

Nothing here can weaken the guarantee, as long as a question treats each row by itself. The constants
affect accuracy only.
"""

from functools import partial
from math import erf, sqrt

import numpy as np

from transsmap_agent.privacy.columns import AUTOMATIC_DF, Columns
from transsmap_agent.privacy.curator import Curator, add_in_order, into_ball
from transsmap_agent.privacy.design import Design
from transsmap_shared.arrays import Floats
from transsmap_shared.progress import progress

COUNT_SHARES = 10
SCALE_SHARES = (20,) * 5
GRAM_SHARES = (80, 90)
EARLY_SHARES = (15,) * 8
LATE_SHARES = (50,) * 12
T = dict(win=0.6, tau=0.1, rg=1.2, fl=0.7, k=1.1, r=1.1, mom=0.5, lr=0.6, eta=0.25, gt=1.0, damp=1.0, sp=1.0)


def estimate(columns: Columns, curator: Curator) -> dict[str, float]:
    """The shared coefficients. Spends the whole budget, in the same shares whatever the answers are."""
    count = float(curator.ask(lambda block: (_ones(block), _ones(block)), COUNT_SHARES)[0, 0])
    rows = max(count, 2 * curator.noise(COUNT_SHARES), 1)
    centres, scales = _locate(columns, curator, rows)
    df = automatic_df(rows / curator.noise(sum(LATE_SHARES)), columns)
    design = Design.of(columns, centres, scales, df)
    whitener = _whiten(design, curator, rows)
    return design.coefficients(whitener.T @ _descend(design, whitener, curator, rows))


def automatic_df(signal: float, columns: Columns) -> int:
    fewest, most = AUTOMATIC_DF
    return max(
        (df for df in range(fewest, most + 1) if signal > 10 * df * columns.design_size(df)), default=fewest
    )


def _locate(columns: Columns, curator: Curator, rows: float) -> tuple[Floats, Floats]:
    dummies = columns.dummies
    size = len(dummies)
    centres, windows = np.where(dummies, 0.5, 0.0), np.where(dummies, 0.5, 1.0)
    for shares in SCALE_SHARES:
        progress("Finding the centre and spread of each column")
        sums = curator.ask(partial(_deviations, centres, windows), shares)
        noise = curator.noise(shares) * sqrt(size) / rows
        width = float(np.clip(T["win"] / sqrt(noise), 3, 20))
        trust = 1 / (1 + (noise / T["tau"]) ** 2)
        expected = np.where(dummies, 0.5, 0.5 / width)
        seen = np.clip(sums.reshape(2, size) * sqrt(size) / rows, min(noise, 1) / 2, 1)
        above, below = expected + trust * (seen - expected)
        deviation = np.maximum(2 * np.sqrt(above * below), abs(above - below) / width) * windows
        moved = np.clip(centres + (above - below) * windows, -1, 1)
        share = above / (above + below)
        centres = np.where(dummies, 0.5, moved)
        windows = np.where(dummies, 0.5, np.minimum(width * deviation, 2))
    return np.where(dummies, share, centres), np.where(
        dummies, np.sqrt(share * (1 - share)), 1.25 * deviation
    )


def _deviations(centres: Floats, windows: Floats, block: Floats) -> tuple[Floats, Floats]:
    offsets = (block - centres[:, None]) / windows[:, None]
    return np.clip(np.vstack([offsets, -offsets]), 0, 1) / sqrt(len(block)), _ones(block)


def _whiten(design: Design, curator: Curator, rows: float) -> Floats:
    size = design.size
    whitener = np.eye(size)
    for shares in GRAM_SHARES:
        progress("Finding how the columns vary together")
        blur = curator.noise(shares) * sqrt(2 * size) * size / rows
        reach = size * float(np.clip(T["rg"] / sqrt(blur), T["rg"], 30))
        sums = curator.ask(partial(_squares, design, whitener / sqrt(reach)), shares)
        variances, axes = np.linalg.eigh((sums + sums.T) / 2 * reach / rows)
        blur *= reach / size
        trust = 1 / (1 + (blur / 2 / T["gt"]) ** 2)
        variances = 1 + trust * (np.maximum(variances, T["fl"] * min(blur / 2, 1)) - 1)
        whitener = (axes / np.sqrt(variances)).T @ whitener
    return whitener


def _squares(design: Design, whitener: Floats, block: Floats) -> tuple[Floats, Floats]:
    vectors = _times(whitener, design.vectors(block))
    return vectors, vectors


def _descend(design: Design, whitener: Floats, curator: Curator, rows: float) -> Floats:
    size = design.size
    cost = size * curator.noise(sum(LATE_SHARES)) ** 2 / rows
    width = float(np.clip(T["k"] * cost**-0.25, 1.2, 10))
    radius = sqrt(size) * float(np.clip(T["r"] * cost**-0.1, 0.9, 3))
    inside = erf(width / sqrt(2))
    target = (inside - width * sqrt(2 / np.pi) * np.exp(-(width**2) / 2)) / width**2 + 1 - inside
    eta = T["eta"]
    solution, step, limit, path = np.zeros(size), np.zeros(size), width, []
    for shares in EARLY_SHARES + LATE_SHARES:
        progress("Fitting")
        question = partial(_pull, design, whitener / radius, solution * radius, limit)
        sums = curator.ask(question, shares)[:, 0] / rows
        noise = curator.noise(shares) / rows
        gain = radius / sqrt(1 - eta**2) / inside
        trust = 1 / (1 + T["damp"] * size * (noise * gain * width) ** 2)
        step = T["mom"] * step + T["lr"] * trust * gain * limit * sums[:-1]
        solution = solution + step
        ratio = np.clip(sums[-1] / eta / target, 0.1, 4)
        limit *= float(ratio ** (0.5 / (1 + (2 * noise / eta / target) ** 2)))
        limit = min(limit, 2 * width)
        path.append(solution)
    return np.mean(path[len(EARLY_SHARES) :], axis=0)


def _pull(
    design: Design, whitener: Floats, solution: Floats, limit: float, block: Floats
) -> tuple[Floats, Floats]:
    vectors = _times(whitener, design.vectors(block))
    residuals = np.clip((design.outcome(block) - _times(solution[None], vectors)) / limit, -1, 1)
    eta = T["eta"]
    return np.vstack([sqrt(1 - eta**2) * into_ball(vectors) * residuals, eta * residuals**2]), _ones(block)


def _times(matrix: Floats, vectors: Floats) -> Floats:
    return add_in_order(np.outer(weights, line) for weights, line in zip(matrix.T, vectors, strict=True))


def _ones(block: Floats) -> Floats:
    return np.ones((1, block.shape[1]))
