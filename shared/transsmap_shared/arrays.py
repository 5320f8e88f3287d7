"""Names for the array types, and the Gram matrix that every fit works on."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

_RUN = 2048


def gram_of(matrix: Floats, y: Floats) -> Floats:
    """[matrix, y]ᵀ[matrix, y], for one of each or for stacks."""
    d = matrix.shape[-1]
    gram = np.empty((*matrix.shape[:-2], d + 1, d + 1))
    gram[..., :d, :d] = np.swapaxes(matrix, -1, -2) @ matrix
    gram[..., :d, d] = gram[..., d, :d] = (y[..., None, :] @ matrix)[..., 0, :]
    gram[..., d, d] = np.vecdot(y, y)
    return gram


def weighted_gram(matrix: Floats, weights: Floats) -> Floats:
    """matrixᵀ diag(weights) matrix, from a few thousand rows at a time, which stay in the processor's cache."""
    gram = np.zeros((matrix.shape[1],) * 2)
    for start in range(0, len(matrix), _RUN):
        scaled = matrix[start : start + _RUN] * np.sqrt(weights[start : start + _RUN, None])
        gram += scaled.T @ scaled
    return gram
