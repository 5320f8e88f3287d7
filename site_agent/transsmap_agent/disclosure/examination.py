"""One fit under the rules: whether it may be released at all, and which of its coefficients."""

import numpy as np

from transsmap_agent.disclosure.people import require_size
from transsmap_shared.arrays import Floats
from transsmap_shared.data.cell_counts import Cells, counted
from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.regression.learners import LocalFit

_ALIASED = "the rows cannot tell it apart from other columns (aliased)"


class Examination:
    """The ordinary fit of one outcome or hazard.

    Attributes
    ----------
    barred
        The coefficients that rest on a small cell or are aliased, each with the reason.
    names, places, zeros
        The other coefficients, in an order that is not the study's; where they are in θ; and which of them the lasso
        leaves out.
    released
        The places of those that it keeps.
    """

    def __init__(self, data: Dataset, cells: Cells) -> None:
        local, who, most = LocalFit.of(data), counted(data.study), cells.rules.max_df_ratio * data.people
        if local.fit.edf > most + 1e-6:
            raise DisclosureError(
                f"The model has {local.fit.edf:.1f} degrees of freedom, and {data.people} {who} allow {most:.1f}. "
                f"Wait for more {who}, or use fewer smooth terms or a lower 'df'."
            )
        self.data, self.cells, self.basis, self.designs, self.fit = data, cells, local.basis, local.designs, local.fit
        names = [each.name for each in data.study.coefficients]
        pairs = zip(names, local.aliased, strict=True)
        reasons = {name: cells.small.get(name, _ALIASED * bool(aliased)) for name, aliased in pairs}
        self.barred = {name: reason for name, reason in reasons.items() if reason}
        place = {name: index for index, name in enumerate(names) if name not in self.barred}
        self.names = sorted(place)
        self.places = np.array([place[name] for name in self.names], np.intp)
        self.zeros = local.fit.prior.held[self.places]
        self.released = self.places[~self.zeros]

    def whitener(self, inverse: Floats) -> Floats:
        """(H⁻¹_RR)^(−1/2), from the inverse of a penalised curvature H, where R stands for the released terms."""
        values, vectors = np.linalg.eigh(inverse[np.ix_(self.released, self.released)])
        return np.asarray(vectors / np.sqrt(np.maximum(values, 1e-16 * values.max(initial=0))) @ vectors.T)

    def lens(self, inverse: Floats) -> Floats:
        """From a row x to u = (H⁻¹_RR)^(−1/2) (H⁻¹x)_R: its released terms with all others projected out, whitened."""
        return self.whitener(inverse) @ inverse[self.released]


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
