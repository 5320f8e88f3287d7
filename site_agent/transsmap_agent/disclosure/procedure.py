"""From a site's rows to what may leave it without a proof: withhold, and then blur unless the release is exact."""

from dataclasses import dataclass, replace

import numpy as np

from transsmap_agent.disclosure.blur import Equation
from transsmap_agent.disclosure.exact import without_extremes
from transsmap_agent.disclosure.examination import Examination, count_cells
from transsmap_agent.disclosure.fences import fenced
from transsmap_agent.disclosure.people import by_person
from transsmap_agent.privacy import DEFAULT_BUDGET
from transsmap_agent.privacy.noise import Noise, row_hashes
from transsmap_agent.release import new_release
from transsmap_shared.arrays import Floats
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.release.wire import Release
from transsmap_shared.thresholds import MANY_PEOPLE

COUNT_SHARE = 0.04
"""The part of a blurred release's ρ that its count of people takes."""

_ABSENT = "this site does not record the column"


@dataclass(frozen=True)
class Disclosure:
    """What may be released. No noise is drawn yet, so it is for the owner's eyes only."""

    data: Dataset
    rules: Rules
    unblurred: dict[str, float]
    withheld: dict[str, str]
    """The reason for each coefficient that is not in `unblurred`."""
    errors: dict[str, float]
    dropped: list[int]
    """These two are of an exact release: its standard errors, and the rows that were too influential to use."""
    equations: dict[str, Equation]
    """Of a blurred release: one for each hazard, under the prefix of its names."""

    @property
    def exact(self) -> bool:
        return not self.equations

    @property
    def worth(self) -> float:
        """About how many people would give an exact release of the same precision."""
        return self.data.people * min((each.efficiency for each in self.equations.values()), default=1.0)

    def release(self, site: str, secret: bytes = b"") -> Release:
        """Draw the noise, if there is any. It is fresh on every call, unless a simulation keys it with a `secret`."""
        if self.exact:
            return new_release(self.data.study, site, self.unblurred, errors=self.errors, exact=True)
        noise, values = Noise.of(self.data, self.rules.model_dump(), secret), dict[str, float]()
        for prefix, equation in self.equations.items():
            theta = equation.with_noise(noise.normal(len(equation.found.released)))
            values |= _shown(equation.found, prefix, theta[equation.found.places], self.withheld)
        people = self.data.people + noise.normal(1)[0] / np.sqrt(2 * COUNT_SHARE * DEFAULT_BUDGET.rho)
        return new_release(self.data.study, site, values, people=max(round(people), MANY_PEOPLE))


def disclose(data: Dataset, rules: Rules = DEFAULT_RULES, *, exact: bool = False) -> Disclosure:
    """Fit and apply the rules on cells, or raise DisclosureError.

    Parameters
    ----------
    data
        A site's usable rows.
    rules
        The owner's thresholds.
    exact
        Whether the release is to have no noise. Only then may rows be dropped.

    Returns
    -------
    Disclosure
        The coefficients before any noise, and the reason for each that is withheld.

    Examples
    --------
    >>> disclose(load_dataset(study, "rows.csv")).release("Leeds").kind
    'blurred'
    """
    data = by_person(data if exact else _in_fixed_order(data))
    if exact:
        equations, (fits, dropped) = {}, without_extremes(data, rules)
    else:
        equations = _equations(data, rules)
        fits, dropped = {prefix: each.influence() for prefix, each in equations.items()}, []
    values, errors, reasons = dict[str, float](), dict[str, float](), dict[str, str]()
    for prefix, each in fits.items():
        reasons |= {prefix + name: reason for name, reason in each.withheld.items()}
        values |= _shown(each.found, prefix, each.fit.theta[each.found.places], reasons)
        errors |= _shown(each.found, prefix, each.errors, reasons) if exact else {}
    if not values:
        name, reason = next(iter(reasons.items()))
        raise DisclosureError(
            f"Every coefficient would be withheld, so there is nothing to release ({name}: {reason}). "
            f"Wait for more {counted(data.study)}."
        )
    withheld = {name: reasons.get(name, _ABSENT) for name in data.study.released_names if name not in values}
    errors = {name: float(coarse(np.array(error))) for name, error in errors.items()}
    return Disclosure(data, rules, values, withheld, errors, dropped, equations)


def coarse(errors: Floats) -> Floats:
    """The nearest powers of two, which is how an exact release gives its standard errors."""
    return np.asarray(np.exp2(np.round(np.log2(np.maximum(errors, 1e-300)))))


def _in_fixed_order(data: Dataset) -> Dataset:
    """The lasso deals rows into folds by their order. Under one secret, two orders must not give two fits."""
    if not data.study.penalty or data.chunks.remote or not 0 < data.n <= SAMPLE_ROWS:
        return data
    rows = data.collect(np.ones(data.n, bool)).take(np.argsort(row_hashes(data)))
    return replace(data, chunks=Dataset.from_rows(data.study, [rows]).chunks)


def _equations(data: Dataset, rules: Rules) -> dict[str, Equation]:
    """The hazards share the budget. Their cells are counted before any value is fenced."""
    cells = {prefix: count_cells(view, rules) for prefix, view in data.hazards.items()}
    rho = DEFAULT_BUDGET.rho * (1 - COUNT_SHARE) / len(cells)
    return {prefix: Equation(Examination(view, cells[prefix]), rho) for prefix, view in fenced(data).hazards.items()}


def _shown(found: Examination, prefix: str, scaled: Floats, withheld: dict[str, str]) -> dict[str, float]:
    """A number for each of `found.names` that is not withheld, in the table's units."""
    pairs = zip(found.names, (scaled * found.basis.units[found.places]).tolist(), strict=True)
    return {prefix + name: value for name, value in pairs if prefix + name not in withheld}
