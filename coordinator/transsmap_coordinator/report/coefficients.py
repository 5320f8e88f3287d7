"""Each coefficient of the model, beside the target's own and the sources'."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from transsmap_coordinator.metrics import BIN_PEOPLE
from transsmap_coordinator.report.charts import Axis
from transsmap_coordinator.summary import MOST_SITES, shown_terms, sources_by_weight
from transsmap_coordinator.wording import plain
from transsmap_shared.study import Study, Term
from transsmap_shared.wire import Release

if TYPE_CHECKING:
    from transsmap_coordinator.model import Model

_COLUMNS = 5
"""The sources that fit across a printed page."""


@dataclass(frozen=True)
class Row:
    name: str
    meaning: str
    average: float | None
    own: float | None
    """Either is None where it would describe a few of the target's people."""
    axis: Axis
    dots: list[float]
    """Where the sources fall on the axis."""


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    groups: list[list[Release]]
    """The sources that get a column, a table at a time: the heaviest, then those with a fault to see."""
    unlisted: int

    @classmethod
    def of(cls, model: "Model") -> Self:
        names, rare = set(shown_terms(model)), _rare_terms(model)
        rows = [_row(model, term, term.name in rare) for term in model.study.terms if term.name in names]
        releases = {release.site: release for release in (*model.releases, *model.record.screened)}
        used = sources_by_weight(model)
        faulty = [site for site in used[MOST_SITES:] if model.evidence.odd_units.get(site)]
        faulty += [release.site for release in model.record.screened]
        listed = [releases[site] for site in (*used[:MOST_SITES], *faulty[:MOST_SITES])]
        tables = -(-len(listed) // _COLUMNS)
        groups = [listed[at * len(listed) // tables : (at + 1) * len(listed) // tables] for at in range(tables)]
        return cls(rows, groups, len(releases) - len(listed))


def _row(model: "Model", term: Term, rare: bool) -> Row:
    name = term.name
    given = {r.site: value for r in model.releases if (value := r.coefficients[name]) is not None}
    borrowed = any(model.weights[site] > 0 for site in given)
    average = model.coefficients[name] if borrowed or not rare else None
    own = None if rare else model.evidence.own_coefficients[name]
    # One source in other units would squeeze all the rest into a dot.
    usual = [value for site, value in given.items() if name not in model.evidence.odd_units.get(site, ())]
    reach = 1.08 * max(map(abs, [average or 0, own or 0, *usual])) or 1.0
    axis = Axis(-reach, reach)
    dots = sorted({round(axis.at(value)) for value in given.values()})
    return Row(name, _meaning(model.study, term), average, own, axis, [*dots])


def _meaning(study: Study, term: Term) -> str:
    if len(term.parts) > 1:
        return "interaction"
    linear = study.linear[term.parts[0][0]]
    if linear.levels:
        return f"against {plain(linear.levels[0])}"
    if linear.transform:
        return f"per unit of log {plain(linear.unit or '')}".rstrip()
    return f"per {plain(linear.unit or 'unit')}"


def _rare_terms(model: "Model") -> set[str]:
    """Terms whose level, or reference level, few of the target's people have. A dummy's centre is its share."""
    terms, centres = model.study.terms, model.record.predictor.centres
    shares = {t.parts: centres[t.name] for t in terms if all(level is not None for _, level in t.parts)}
    for ((column, _), *crossed), share in list(shares.items()):
        if not crossed:
            shares[((column, 0),)] = shares.get(((column, 0),), 1.0) - share
    few = {parts for parts, share in shares.items() if round(share * model.record.people) < BIN_PEOPLE}
    return {
        term.name
        for term in terms
        if term.parts in few or any({((column, level),), ((column, 0),)} & few for column, level in term.parts)
    }
