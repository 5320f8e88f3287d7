"""The sources' coefficients, lined up with the target's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_coordinator.averaging.consensus import Consensus
from transsmap_coordinator.averaging.pool import Pool
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.regression.basis import Basis


@dataclass(frozen=True)
class Panel:
    sources: tuple[Borrowed, ...]
    beta: Floats
    """One row a site, on the basis's scale, with NaN where withheld."""
    errors: Floats
    """The same for their standard errors, with NaN where there is none."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    apart: tuple[str, ...] = ()
    """The columns in which the target differs so far from all the sources that it borrows nothing for them."""
    pool: Pool | None = None
    """Their consensus, where it does not depend on the target's outcomes."""

    @classmethod
    def of(cls, sources: Sequence[Borrowed], basis: Basis) -> Self:
        """In order of name, so that where several weightings tie, the order of the list does not choose."""
        ordered = tuple(sorted(sources, key=lambda source: source.site))
        beta = basis.standardised([source.coefficients for source in ordered])
        return cls(ordered, beta, basis.standardised([source.errors or {} for source in ordered]))

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def sites(self) -> tuple[str, ...]:
        return tuple(source.site for source in self.sources)

    @property
    def network(self) -> Pool | None:
        """The pool, if the baseline is shared too."""
        return self.pool if self.pool and self.pool.shared else None

    def without(self, reasons: Mapping[int, str]) -> Self:
        kept = [index for index in range(len(self)) if index not in reasons]
        left_out = {**self.left_out, **{self.sites[index]: reason for index, reason in reasons.items()}}
        sources = tuple(self.sources[index] for index in kept)
        return replace(self, sources=sources, beta=self.beta[kept], errors=self.errors[kept], left_out=left_out)

    def withholding(self, flagged: Flags | np.bool_) -> Self:
        """As if the sources had withheld these coefficients."""
        return replace(self, beta=np.where(flagged, np.nan, self.beta), errors=np.where(flagged, np.nan, self.errors))

    def consensus_on(self, basis: Basis) -> Consensus:
        """The pool's on the scale of θ, knowing nothing of the columns in which the target stands apart."""
        assert self.pool
        found = self.pool.on(basis, self.sites)
        known = np.append(~np.isnan(self.beta).all(axis=0), True)[: len(found.mean)]
        found = found.times(known * 1.0)
        return replace(found, covariance=found.covariance + np.diag(~known * 1.0), votes=found.votes * known)

    def credit(self, which: Ints) -> Floats:
        """A row of `Candidates.credit` for each of these sources, where −1 is the target."""
        return np.equal.outer(which + 1, np.arange(1 + len(self))).astype(float)


def by_pattern(beta: Floats) -> list[Ints]:
    """The sources, grouped by which coefficients they withhold. A group shares its factorisations."""
    groups: dict[bytes, list[int]] = {}
    for index, withheld in enumerate(np.isnan(beta)):
        groups.setdefault(withheld.tobytes(), []).append(index)
    return [np.array(group) for group in groups.values()]
