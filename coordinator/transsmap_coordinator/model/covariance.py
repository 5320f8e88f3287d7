"""How sure a model is of a patient's η."""

import base64
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator
from scipy.special import betainc, nbdtrik, ndtri

from transsmap_coordinator.model.predictor import Predictor
from transsmap_shared.arrays import Floats
from transsmap_shared.settings import Settings
from transsmap_shared.study import Outcome, Study
from transsmap_shared.table.rows import Rows

_CELLS = 4_000_000  # the most numbers in one block of columns


class Covariance(Settings):
    """Of the parameters of `Predictor.columns`."""

    scales: tuple[float, ...]
    root: str
    """The lower triangle of the root, each row over its scale: 4-byte little-endian floats, in Base64."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(base64.b64decode(self.root)) != 2 * len(self.scales) * (len(self.scales) + 1):
            raise ValueError("this is not the root of a covariance.")
        return self

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        scales = np.sqrt(np.maximum(matrix.diagonal(), 1e-200))
        values, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
        root = np.linalg.qr((vectors * np.sqrt(np.maximum(values, 0))).T).R.T[np.tril_indices(len(matrix))]
        return cls(scales=scales.tolist(), root=base64.b64encode(root.astype("<f4").tobytes()).decode())

    def errors(self, predictor: Predictor, study: Study, rows: Rows) -> Floats:
        """The standard error of each row's η."""
        step = _CELLS // len(self.scales)
        blocks = (predictor.columns(study, rows.take(slice(at, at + step))) for at in range(0, len(rows) or 1, step))
        return np.concatenate([np.linalg.norm(self._root.T @ block, axis=0) for block in blocks])

    @cached_property
    def _root(self) -> Floats:
        root = np.zeros((len(self.scales), len(self.scales)))
        root[np.tril_indices(len(root))] = np.frombuffer(base64.b64decode(self.root), "<f4")
        root *= np.array(self.scales)[:, None]
        return root


def outcome_bounds(
    outcome: Outcome, mean: Floats, error: Floats, dispersion: float, level: float
) -> tuple[Floats, ...]:
    """Bounds for a new row's outcome, from its variance about the `mean` and the standard `error` of η.

    A continuous outcome is taken to be normal, and a count negative binomial. A count's bounds are whole numbers, and
    whatever the lower one cannot use of the misses that `level` allows, the upper one does.
    """
    if outcome.quadratic:
        return tuple(mean + side * ndtri((1 + level) / 2) * np.sqrt(dispersion + error**2) for side in (-1, 1))
    chance = 1 / (dispersion + 1e-6 + mean * np.expm1(np.minimum(error, 3) ** 2))
    size = mean * chance / (1 - chance)
    lower = np.floor((least := nbdtrik((1 - level) / 2, size, chance)) + 1.5) * (least > 0)
    below = np.where(lower > 0, betainc(size, lower, chance), 0.0)
    return lower, np.maximum(np.floor(nbdtrik(np.minimum(level + below, (3 + level) / 4), size, chance) + 0.5), lower)
