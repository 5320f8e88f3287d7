"""From a site's rows to what may leave it without a proof: withhold, and then blur unless the release is exact."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from transsmap_agent.disclosure.blur import Equation
from transsmap_agent.disclosure.examination import Examination, count_cells
from transsmap_agent.disclosure.extremes import most_influential
from transsmap_agent.disclosure.fences import fenced
from transsmap_agent.disclosure.influence import Influence, unclipped
from transsmap_agent.disclosure.people import by_person
from transsmap_agent.privacy import DEFAULT_BUDGET
from transsmap_agent.privacy.noise import Noise, row_hashes
from transsmap_agent.release import new_release
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.data.cell_counts import counted
from transsmap_shared.data.dataset import SAMPLE_ROWS, Dataset
from transsmap_shared.data.rules import DEFAULT_RULES, Rules
from transsmap_shared.errors import DisclosureError
from transsmap_shared.progress import progress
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
    equations: dict[str, Equation] | None
    """Of a blurred release: one for each hazard, under the prefix of its names."""

    @property
    def exact(self) -> bool:
        return self.equations is None

    @property
    def worth(self) -> float:
        """About how many people would give an exact release of the same precision."""
        return self.data.people * min((each.efficiency for each in (self.equations or {}).values()), default=1.0)

    def release(self, site: str, secret: bytes = b"") -> Release:
        """Draw the noise, if there is any. It is fresh on every call, unless a simulation keys it with a `secret`."""
        if self.equations is None:
            return new_release(self.data.study, site, self.unblurred, errors=self.errors, exact=True)
        noise, values = Noise.of(self.data, self.rules.model_dump(), secret), dict(self.unblurred)
        for prefix, equation in self.equations.items():
            theta = equation.with_noise(noise.normal(len(equation.released)))
            if self.data.study.penalty:  # a term that one person brings into the lasso must look as if it were not
                theta[equation.released] *= np.abs(theta[equation.released]) > 2 * equation.noise_errors
            values |= _named(equation.found, prefix, theta[equation.found.places] + 0.0, self.withheld)
        people = self.data.people + noise.normal(1)[0] / np.sqrt(2 * COUNT_SHARE * DEFAULT_BUDGET.rho)
        return new_release(self.data.study, site, values, people=max(round(people), MANY_PEOPLE))


def disclose(data: Dataset, rules: Rules = DEFAULT_RULES, *, exact: bool = False) -> Disclosure:
    """Fit and apply the rules on cells, or raise DisclosureError.

    Args:
        data: A site's usable rows.
        rules: The owner's thresholds.
        exact: Whether the release is to have no noise. Only then may rows be dropped.

    Returns:
        The coefficients before any noise, and the reason for each that is withheld.

    Example:
        >>> disclose(load_dataset(study, "rows.csv")).release("Leeds").kind
        'blurred'
    """
    data = by_person(data if exact else _in_fixed_order(data))
    fits, keep = _without_outliers(data, rules) if exact else (_fenced_fits(data, rules), np.ones(data.n, bool))
    values, errors, reasons, equations = dict[str, float](), dict[str, float](), dict[str, str](), {}
    for prefix, found in fits.items():
        if exact:
            spreads = unclipped(found.data, found.local, two_valued=found.cells.two_valued)
        else:
            equations[prefix] = equation = Equation.of(found, DEFAULT_BUDGET.rho * (1 - COUNT_SHARE) / len(fits))
            found = replace(found, local=replace(equation.found.local, fit=equation.fit))
            spreads = partial(equation.scales.spreads, equation.fit.theta)
        influence = Influence.of(found.data, found.local, found.moves, spreads)
        reasons |= {prefix + name: reason for name, reason in found.withheld(influence).items()}
        values |= _named(found, prefix, found.local.fit.theta[found.places], reasons)
        errors |= _named(found, prefix, _errors(found, influence), reasons) if exact else {}
    if not values:
        name, reason = next(iter(reasons.items()))
        raise DisclosureError(
            f"Every coefficient would be withheld, so there is nothing to release ({name}: {reason}). "
            f"Wait for more {counted(data.study)}."
        )
    withheld = {name: reasons.get(name, _ABSENT) for name in data.study.released_names if name not in values}
    dropped = [] if keep.all() else sorted(np.concatenate(data.map(lambda rows, out: rows.lines[out], ~keep)).tolist())
    errors = {name: float(coarse(np.array(error))) for name, error in errors.items()}
    return Disclosure(data, rules, values, withheld, errors, dropped, None if exact else equations)


def coarse(errors: Floats) -> Floats:
    """The nearest powers of two, which is how an exact release gives its standard errors."""
    return np.asarray(np.exp2(np.round(np.log2(np.maximum(errors, 1e-300)))))


def _in_fixed_order(data: Dataset) -> Dataset:
    """The lasso deals rows into folds by their order. Under one secret, two orders must not give two fits."""
    if not data.study.penalty or data.chunks.store.remote or not 0 < data.n <= SAMPLE_ROWS:
        return data
    rows = data.collect(np.ones(data.n, bool)).take(np.argsort(row_hashes(data)))
    return replace(data, chunks=Dataset.from_rows(data.study, [rows]).chunks)


def _fenced_fits(data: Dataset, rules: Rules) -> dict[str, Examination]:
    cells = {prefix: count_cells(view, rules) for prefix, view in data.hazards.items()}
    return {prefix: Examination.of(view, cells[prefix]) for prefix, view in fenced(data).hazards.items()}


def _without_outliers(data: Dataset, rules: Rules) -> tuple[dict[str, Examination], Flags]:
    """For an exact release: drop the most influential person while any breaks the limits on leverage and Cook."""
    keep = np.ones(data.n, bool)
    while True:
        kept = data.where(keep)
        if data.people - kept.people > rules.max_dropped * data.people:
            raise DisclosureError(
                f"More than {rules.max_dropped:.0%} of the {counted(data.study)} are extreme enough to be read "
                "off exact coefficients. Look for wrong values, take the log of skewed columns, or share fewer terms."
            )
        fits = {prefix: Examination.of(view, count_cells(view, rules)) for prefix, view in kept.hazards.items()}
        for found in fits.values():
            unbarred = np.array([each.name not in found.barred for each in data.study.coefficients])
            if (worst := most_influential(found.data, found.local, unbarred, rules)) is not None:
                break
        else:
            return fits, keep
        keep = keep.copy()
        keep[np.flatnonzero(keep)[worst]] = False
        progress(f"Dropped {np.count_nonzero(~keep):,} influential rows; fitting again")


def _errors(found: Examination, influence: Influence) -> Floats:
    """The sandwich estimate, by person. It is noisy where few people count, so the model's is a floor."""
    fit, n = found.local.fit, found.data.people
    modelled = fit.dispersion * (1 - influence.correlation) * found.own_moves
    return np.asarray(np.sqrt(np.maximum(influence.sandwich * n / (n - fit.edf), modelled)))


def _named(found: Examination, prefix: str, scaled: Floats, withheld: dict[str, str]) -> dict[str, float]:
    """A number for each of `found.names` that is not withheld, in the table's units."""
    pairs = zip(found.names, (scaled * found.local.basis.units[found.places]).tolist(), strict=True)
    return {prefix + name: value for name, value in pairs if prefix + name not in withheld}
