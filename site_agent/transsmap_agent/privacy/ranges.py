"""A private release of a study that has ranges in place of figures: the figures are then guessed from the ranges."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import log
from typing import TypeVar

import numpy as np

from transsmap_shared.errors import StudyError
from transsmap_shared.study import Study
from transsmap_shared.study.columns import Column
from transsmap_shared.table.rows import Rows

SPREAD = 0.3
"""The guess at a column's standard deviation, as a share of half its range."""

_LARGEST = 1e100
_TIMES, _RISKS = (0.125, 0.25, 0.5, 1.0), (0.05, 0.1, 0.2, 0.3)  # as shares of the longest follow-up

Declared = TypeVar("Declared", bound=Column)


def with_guesses(study: Study) -> Study:
    """The study with figures for every column of its fit, or a StudyError that names what it lacks."""
    if study.penalty:
        raise StudyError(
            f"Differential privacy does not cover the lasso, which study {study.name!r} asks for. "
            "Remove the study's penalty, or remove epsilon to make a blurred release instead."
        )
    if not (lacking := study.lacks_figures):
        return study
    if unusable := [repr(name) for name in lacking if not _figures(study, name)]:
        raise StudyError(
            f"A private release of study {study.name!r} needs figures for {', '.join(unusable)}, which "
            "`transsmap init DATA --complete study.toml --out study.toml` adds. A public range = [low, high] will do "
            'in their place, if it is wider than a point, and starts above 0 where transform = "log".'
        )

    def guessed(name: str, declared: Declared) -> Declared:
        return declared.model_copy(update=_figures(study, name)) if name in lacking else declared

    parts = {
        part: {n: guessed(n, c) for n, c in getattr(study, part).items()} for part in ("linear", "local", "smooth")
    }
    return study.with_keys(**parts, outcome=guessed(study.outcome.column, study.outcome))


def has_ranges(study: Study) -> bool:
    """Whether the study bounds every number that its fit reads, so that a table needs no checks."""
    return all(each.levels or each.range or each.role == "exposure" for each in study.variables.values())


def clamped(study: Study, runs: Iterable[Rows]) -> Iterator[Rows]:
    ranges = {name: each.range for name, each in study.variables.items() if each.range}
    for rows in runs:
        yield replace(
            rows, values={**rows.values, **{name: np.clip(rows.values[name], *ranges[name]) for name in ranges}}
        )


def _figures(study: Study, name: str) -> dict[str, object]:
    """Empty where there is nothing to guess from."""
    declared, variable, outcome = study.declared[name], study.variables[name], study.outcome
    if variable.levels and (declared is not outcome or outcome.separable):
        return {"shares": (1.0,) * len(variable.levels)}
    if not declared.range or (variable.log and declared.range[0] <= 0):
        return {}
    low, high = map(log, declared.range) if variable.log else declared.range
    if not -_LARGEST < low < high - 1 / _LARGEST < _LARGEST:
        return {}
    if declared is outcome and not outcome.quadratic and high <= 0:
        return {}
    if declared is outcome and not outcome.separable:
        times = tuple(share * high for share in _TIMES)
        return {"times": times, "risks": _RISKS, "competing_risks": _RISKS if len(outcome.hazards) > 1 else None}
    if variable.count:
        return {"mean": high / 10, "sd": (high / 10 + (high / 20) ** 2) ** 0.5}
    return {"mean": (low + high) / 2, "sd": SPREAD * (high - low) / 2}
