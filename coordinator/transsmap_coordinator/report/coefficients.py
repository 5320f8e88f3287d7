"""A coefficient as the terminal, the equation and the report show it."""

from dataclasses import dataclass
from math import exp, floor, log10

from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_shared.study import Coefficient, Study
from transsmap_shared.wording import number, plain, with_unit

LEVEL = 0.95
"""Of a coefficient's interval, as journals give it."""

_LARGEST_LOG_RATIO = 13.8  # a million


@dataclass(frozen=True)
class Term:
    name: str
    """With the prefix of its `hazard`."""
    hazard: str
    coefficient: Coefficient
    local: bool
    fitted: Estimate | None
    """The model's figure. Without an interval, both ends are that figure."""
    own: float | None
    """The target's, without any source. Either is None where an edition leaves it out."""
    small: str
    """Why the target has too few people or events to judge it by, if it has."""


def term_label(study: Study, term: Coefficient) -> str:
    """In the study's labels, such as "Stage: advanced". A term whose columns have none keeps its name."""
    parts = []
    for (column, level), name in zip(term.parts, term.labels, strict=True):
        levels, within = study.variables[column].levels, name.removeprefix(column)[1:-1]
        words = study.label(column), study.label(column, levels[level]) if levels and level is not None else within
        parts.append(name if words == (column, within) else ": ".join(filter(None, words)))
    return term.name if tuple(parts) == term.labels else " × ".join(parts)


def meaning(study: Study, term: Coefficient) -> str:
    if len(term.parts) > 1:
        return "interaction"
    variable = study.variables[column := term.parts[0][0]]
    if variable.levels:
        return f"against {plain(study.label(column, variable.levels[0]))}"
    return with_unit("per unit of its log" if variable.log else "per unit", variable.unit)


def ratio(coefficient: float) -> str:
    """exp(coefficient), with enough figures to tell a ratio near 1 from 1."""
    if abs(coefficient) > _LARGEST_LOG_RATIO:
        return "> 1e6" if coefficient > 0 else "< 1e-6"
    if 1e-7 < abs(coefficient) < 0.1:
        return f"{exp(coefficient):.{1 - floor(log10(abs(coefficient)))}f}"
    return number(exp(coefficient))
