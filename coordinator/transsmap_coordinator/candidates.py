"""The candidates that the weights choose between, for each method."""

from collections.abc import Iterator

import numpy as np

from transsmap_coordinator.crossval import Candidates, Folded
from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.regression import Prior


def swapped(target: Folded, own: Floats, sources: Floats) -> Iterator[Candidates]:
    """`paper`: the target's own fit, with β replaced by a source's wherever it released one."""
    basis = target.table.basis
    for batch in target.batches(np.arange(len(sources))):
        change = np.nan_to_num(sources[batch] - own[..., : basis.p])
        thetas = own.repeat(len(batch), axis=1)
        thetas[..., : basis.p] += change
        thetas[..., basis.p] += change @ (basis.centre / basis.scale)  # the intercept that stays is the one at x = 0
        yield target.candidates(thetas, credit_to(1 + batch, sources))


def refitted(target: Folded, prior: Prior, sources: Floats) -> Iterator[Candidates]:
    """`refit`: β held at a source's, and the rest fitted again. Sources that withhold alike share the work."""
    for alike in by_pattern(sources):
        for batch in target.batches(alike):
            yield target.candidates(target.fit(prior.holding(sources[batch])), credit_to(1 + batch, sources))


def by_pattern(sources: Floats) -> list[Ints]:
    """The sources, grouped by which coefficients they withhold."""
    groups: dict[bytes, list[int]] = {}
    for index, withheld in enumerate(np.isnan(sources)):
        groups.setdefault(withheld.tobytes(), []).append(index)
    return [np.array(group) for group in groups.values()]


def credit_to(sites: Ints, sources: Floats) -> Floats:
    """One candidate for each of `sites`, where 0 is the target."""
    return (sites[:, None] == np.arange(1 + len(sources))).astype(float)
