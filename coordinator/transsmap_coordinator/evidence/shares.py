"""Each site's weight, and how far other rows could have moved it."""

import numpy as np

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.weights import solve_weights
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.regression.design import Design
from transsmap_shared.study.outcomes import SQUARED_ERROR

_DRAWS = 50


def stability(fit: WeightedFit) -> dict[str, tuple[float, float]]:
    """Each site's weight at the 10th and 90th percentile, over bootstrap draws of the blocks' errors."""
    draws = fit.weights[None]
    if len(fit.shortlist.panel):
        errors, block = _errors(fit)
        count, zeros = int(block.max()) + 1, np.zeros(len(block))
        design = Design(SQUARED_ERROR, zeros[:, None], zeros, zeros, zeros + 1)
        times = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
        draws = np.array(
            [solve_weights(design, errors * np.sqrt(each)[block], fit.shortlist.penalty) for each in times]
        )
    ends = np.clip(np.quantile(draws @ fit.candidates.credit, [0.1, 0.9], axis=0), 0, 1).T.tolist()
    return {site: (low, high) for site, (low, high) in zip(fit.site_weights, ends, strict=True)}


def is_unique(fit: WeightedFit) -> bool:
    """Whether no other weights would give the same predictions."""
    shortlist = fit.shortlist
    held_out = np.vstack([shortlist.own.held_out[:1], *(group.held_out for group in shortlist.borrowed)])
    differences = held_out[1:] - held_out[0]
    lengths = np.linalg.norm(differences, axis=1, keepdims=True) + 1e-300
    return not len(differences) or bool(np.linalg.matrix_rank(differences / lengths, 1e-8) == len(differences))


def _errors(fit: WeightedFit) -> tuple[Floats, Ints]:
    """Each candidate's errors, whose squares match the loss near the fit, and their blocks. A few stand in for many."""
    design, held_out, block = fit.target.design, fit.candidates.held_out, fit.target.table.numbered
    root, residual = design.outcome.linearise(design.y, eta := fit.weights @ held_out)
    errors, sizes = residual - root * (held_out - eta), np.bincount(block)
    if len(block) <= 2 * len(sizes) * len(errors):
        return errors, block
    parts = np.split(errors.T[np.argsort(block, kind="stable")], sizes.cumsum()[:-1])
    roots = [np.linalg.qr(part, "r") for part in parts]
    return np.vstack(roots).T, np.repeat(np.arange(len(roots)), [len(each) for each in roots])
