"""One fit under the rules: whether it may be released at all, and which of its coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from transsmap_agent.disclosure.influence import MIN_EFFECTIVE, Influence
from transsmap_agent.disclosure.people import require_size
from transsmap_shared.arrays import Flags, Floats, Ints
from transsmap_shared.data.cell_counts import Cells, counted
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.regression.learners import LocalFit

_ALIASED = "the rows cannot tell it apart from other columns (aliased)"


@dataclass(frozen=True)
class Examination:
    data: Dataset
    cells: Cells
    local: LocalFit
    barred: dict[str, str]
    """The coefficients that rest on a small cell or are aliased, each with the reason."""

    @classmethod
    def of(cls, data: Dataset, cells: Cells) -> Self:
        local, who, most = LocalFit.of(data), counted(data.study), cells.rules.max_df_ratio * data.people
        if local.fit.edf > most + 1e-6:
            raise DisclosureError(
                f"The model has {local.fit.edf:.1f} degrees of freedom, and {data.people} {who} allow {most:.1f}. "
                f"Wait for more {who}, or use fewer smooth terms or a lower 'df'."
            )
        pairs = zip(data.study.coefficients, local.aliased, strict=True)
        reasons = {each.name: cells.small.get(each.name, _ALIASED * bool(aliased)) for each, aliased in pairs}
        return cls(data, cells, local, {name: reason for name, reason in reasons.items() if reason})

    @cached_property
    def names(self) -> list[str]:
        """The other coefficients, which the arrays below follow. In this order, the study's does not count."""
        return sorted(each.name for each in self.data.study.coefficients if each.name not in self.barred)

    @cached_property
    def places(self) -> Ints:
        """Where they are in θ."""
        place = {each.name: index for index, each in enumerate(self.data.study.coefficients)}
        return np.array([place[name] for name in self.names], np.intp)

    @cached_property
    def zeros(self) -> Flags:
        """Those that the lasso leaves out."""
        return np.asarray(self.local.fit.prior.held[self.places])

    @cached_property
    def moves(self) -> Floats:
        """Their rows of H⁻¹. One that the lasso leaves out gets the row that it would have if it alone were added."""
        whole, out = self.local.fit, self.places[self.zeros]
        moves, gram = whole.inverse.matrix[self.places], whole.gram[out, : self.local.basis.size]
        added = -gram @ whole.inverse.matrix
        added[np.arange(len(out)), out] = 1.0
        moves[self.zeros] = added / np.maximum(np.vecdot(added, gram), 1e-9 * self.data.n)[:, None]
        return moves

    @property
    def own_moves(self) -> Floats:
        """Their variances by the model, over the dispersion."""
        return self.moves[np.arange(len(self.places)), self.places]

    def withheld(self, influence: Influence) -> dict[str, str]:
        """Those barred, and those that rest on too few effective people, each with the reason.

        Which of two near twins the lasso keeps would tell as much as both their values. So where one that it leaves
        out rests on too few, so does any whose variance that one would double.
        """
        thin, own = influence.effective < MIN_EFFECTIVE, self.own_moves
        thin |= self.zeros & (own * self.data.n > 1e8)  # the same column as those kept
        lost = thin & self.zeros
        rises = self.moves[lost][:, self.places] ** 2 / own[lost, None]
        thin |= ~self.zeros & (rises > own).any(axis=0)
        reason = f"it rests on fewer than {MIN_EFFECTIVE} {counted(self.data.study)} in effect"
        return self.barred | {self.names[index]: reason for index in np.flatnonzero(thin)}


def count_cells(data: Dataset, rules: Rules) -> Cells:
    """The people in each cell, or DisclosureError if too few of them have an outcome that tells anything."""
    require_size(data, rules, proven=False)
    outcome, who, cells = data.study.outcome, counted(data.study), Cells.count(data, rules)
    if cells.varying_outcome < rules.min_cell:
        what = "differ from the commonest value of the outcome" if outcome.separable else f"have {outcome.event_name}"
        raise DisclosureError(
            f"Fewer than {rules.min_cell} {who} {what} {outcome.column!r}, so the coefficients would describe "
            f"those few. Wait for more {who}."
        )
    return cells
