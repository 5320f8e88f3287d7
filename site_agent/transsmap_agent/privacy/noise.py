"""Where noise comes from: OpenDP, fresh on every draw, or for simulations a generator that a secret keys."""

import hmac
import json
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transsmap_shared.arrays import Floats
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.study import Study
from transsmap_shared.table.rows import Rows

Sums = NDArray[np.int64]
Hashes = NDArray[np.uint64]

_FINE = 2.0**32  # a discrete Gaussian of this scale is a normal to ten digits


class Noise:
    """OpenDP's, for which the proof holds."""

    @staticmethod
    def of(data: Dataset, settings: object, secret: bytes | None) -> "Noise":
        """OpenDP's noise, unless there is a `secret`.

        With one, the same rows, study and `settings` get the same noise, and any others get unrelated noise: two draws
        for one fit could be averaged, and one draw for two fits would cancel. `settings` is all else that shapes the
        release, as JSON can hold it.
        """
        if not secret:
            return Noise()
        study = data.study
        if data.person is not None:  # which rows belong together counts, and their pseudonyms do not
            np.add.at(people := np.zeros(data.people, np.uint64), data.person, row_hashes(data))
            parts = [_totals(_scrambled(people))]
        else:
            parts = data.map(lambda rows: _totals(_hash_rows(study, rows)))
        message = json.dumps([np.sum(parts, axis=0).tolist(), recipe(study), settings], sort_keys=True)
        return Keyed(int.from_bytes(hmac.digest(secret, message.encode(), "sha256")))

    def add(self, sums: Sums, scale: float) -> Floats:
        """The sums, each with independent Gaussian noise of that standard deviation."""
        return np.array(gaussian(scale)(sums.ravel()), dtype=float).reshape(sums.shape)

    def normal(self, size: int) -> Floats:
        """Standard normal numbers."""
        return self.add(np.zeros(size, np.int64), _FINE) / _FINE


class Keyed(Noise):
    def __init__(self, key: int) -> None:
        self._random = np.random.default_rng(key)

    def add(self, sums: Sums, scale: float) -> Floats:
        return sums + self._random.normal(0, scale, sums.shape)


@lru_cache
def gaussian(scale: float) -> Any:
    """OpenDP's discrete Gaussian mechanism. It takes no seed, and saturates instead of overflowing."""
    from opendp import domains, measurements, metrics, mod  # its prelude would import scikit-learn, which takes seconds

    mod.enable_features("contrib")
    whole_numbers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(whole_numbers, metrics.l2_distance(T="f64"), scale)


def recipe(study: Study) -> object:
    """What a study fits, whatever its name and the order of its keys. The history holds digests of this."""
    smooth = {name: [each.df, each.degree, each.transform] for name, each in study.smooth.items()}
    terms = sorted(each.name for each in study.coefficients)
    local = {name: [each.transform, sorted(each.levels or ())] for name, each in study.local.items()}
    more = [local, study.impute] if local or study.impute else []
    return [study.fingerprint, terms, smooth, sorted(study.variables), study.penalty, study.id, *more]


def typed_columns(study: Study, rows: Rows) -> list[Floats]:
    """The columns, with the same bits for the same values however the study orders its keys and levels."""
    columns = []
    for name, variable in sorted(study.variables.items()):
        values = rows.values[name] + 0.0  # -0.0 becomes 0.0
        gaps = np.isnan(values) if study.impute else slice(0)
        if variable.levels:
            values[gaps] = 0
            values = np.argsort(np.argsort(variable.levels)).astype(float)[values.astype(np.intp)]
        values[gaps] = np.nan
        columns.append(values)
    return columns


def row_hashes(data: Dataset) -> Hashes:
    return np.concatenate(data.map(partial(_hash_rows, data.study)))


def _totals(hashes: Hashes) -> Hashes:
    """128 bits that do not depend on the order."""
    return np.array([hashes.sum(), _scrambled(hashes).sum()])


def _hash_rows(study: Study, rows: Rows) -> Hashes:
    hashes = np.zeros(len(rows), np.uint64)
    for column in typed_columns(study, rows):
        hashes += column.view(np.uint64)
        _scrambled(hashes)
    return hashes


def _scrambled(bits: Hashes) -> Hashes:
    """In place, and one to one, so a change in any one cell changes its row's hash."""
    bits ^= bits >> np.uint64(31)
    bits *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
    bits += np.uint64(1)
    bits ^= bits >> np.uint64(29)
    return bits
