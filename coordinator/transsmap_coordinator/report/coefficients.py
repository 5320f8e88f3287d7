"""Each coefficient of the model, beside the target's own and the sources'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.report.charts import Axis
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.provenance import Lender
from transsmap_coordinator.report.summary import LEVEL, MOST_SITES
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.study.outcomes import COMPETING
from transsmap_shared.wording import plain, with_unit

_COLUMNS = 4
"""The sources that fit across a printed page."""


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    meaning: str
    local: bool
    small: bool
    """Whether the target has too few people or events to judge it by."""
    model: Estimate | None
    own: float | None
    """Either is None where the edition leaves it out."""
    axis: Axis
    dots: list[int]
    """Where the sources fall on the axis."""


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    groups: list[list[Lender]]
    """The sources that get a column, a table at a time: the heaviest, then those with a fault to see."""
    unlisted: int

    @classmethod
    def of(cls, edition: Edition, lenders: Sequence[Lender]) -> Self:
        lenders = () if edition.public else lenders
        used, spans = [lender for lender in lenders if lender.used], edition.model.coefficient_intervals(LEVEL)
        rows = [_row(edition, term, spans.get(term.name), used) for term in edition.terms]
        faulty = [lender for at, lender in enumerate(lenders) if not lender.used or (at >= MOST_SITES and lender.odd)]
        listed = used[:MOST_SITES] + faulty[:MOST_SITES]
        tables = -(-len(listed) // _COLUMNS)
        groups = [listed[at * len(listed) // tables : (at + 1) * len(listed) // tables] for at in range(tables)]
        return cls(rows, groups, len(lenders) - len(listed))


def term_label(study: Study, term: Coefficient) -> str:
    """In the study's labels, such as "Stage: advanced". A term whose columns have none keeps its name."""
    parts = []
    for (column, level), name in zip(term.parts, term.labels, strict=True):
        levels, within = study.variables[column].levels, name.removeprefix(column)[1:-1]
        words = study.label(column), study.label(column, levels[level]) if levels and level is not None else within
        parts.append(name if words == (column, within) else ": ".join(filter(None, words)))
    return term.name if tuple(parts) == term.labels else " × ".join(parts)


def _row(edition: Edition, term: Coefficient, span: tuple[float, float] | None, used: Sequence[Lender]) -> Row:
    name, model, own = term.name, edition.model, edition.own(term.name)
    low, high = span or (model.coefficients[name],) * 2
    ours = None if name in edition.hidden else Estimate(value=model.coefficients[name], low=low, high=high)
    given = [(value, name in each.odd) for each in used if (value := each.coefficients.get(name)) is not None]
    # One source in other units would squeeze all the rest into a dot.
    usual = [value for value, odd in given if not odd]
    reach = 1.08 * max(map(abs, [own or 0, *((low, high) if ours else ()), *usual])) or 1.0
    axis, study = Axis(-reach, reach), model.study
    dots = sorted({round(axis.at(value)) for value, _ in given})
    local, small = term.parts[0][0] in study.local, name in model.evidence.small
    label = term_label(study, term)
    if edition.is_competing(name):
        plain_term = replace(term, labels=(term.labels[0].removeprefix(COMPETING), *term.labels[1:]))
        label = f"Competing hazard: {term_label(study, plain_term)}"
    return Row(name, label, _meaning(study, term), local, small, ours, own, axis, dots)


def _meaning(study: Study, term: Coefficient) -> str:
    if len(term.parts) > 1:
        return "interaction"
    variable = study.variables[column := term.parts[0][0]]
    if variable.levels:
        return f"against {plain(study.label(column, variable.levels[0]))}"
    return with_unit("per unit of its log" if variable.log else "per unit", variable.unit)
