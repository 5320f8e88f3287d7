"""Reading a table for a private release. Where a study has ranges in place of figures, those are guessed from them."""

from dataclasses import replace
from math import log

from transsmap_agent.privacy.budget import Budget
from transsmap_shared.data.dataset import Dataset, load_dataset
from transsmap_shared.errors import StudyError
from transsmap_shared.study import Study
from transsmap_shared.table import TableLike, as_table, for_proof, read_rows

SPREAD = 0.3
"""The guess at a column's standard deviation, as a share of half its range."""

_LARGEST = 1e100
_TIMES, _RISKS = (0.125, 0.25, 0.5, 1.0), (0.05, 0.1, 0.2, 0.3)  # as shares of the longest follow-up


def load(study: Study, table: TableLike, budget: Budget) -> Dataset:
    """Make every check and read the table. Nothing is drawn, so an error here costs no budget.

    Where the owner sets ε and every number has a range, no row is checked: a value outside its range is clamped, and a
    row with a bad cell is left out. Either way the study stays whole, even if a column turns out to be empty.
    """
    with_guesses(study)
    if budget.thrifty or not all(v.levels or v.range or v.role == "exposure" for v in study.variables.values()):
        return replace(load_dataset(study, for_proof(table)), study=study)
    ranges = {name: each.range for name, each in study.variables.items() if each.range}
    clamped = (
        replace(rows, values={**rows.values, **{name: rows.values[name].clip(*ranges[name]) for name in ranges}})
        for rows in read_rows(table, study, lenient=True)
    )
    return replace(Dataset.from_rows(study, clamped), study=study, layout=as_table(table).layout)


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
    guessed = {name: study.declared[name].model_copy(update=_figures(study, name)) for name in lacking}
    parts = {
        part: {n: guessed.get(n, c) for n, c in getattr(study, part).items()} for part in ("linear", "local", "smooth")
    }
    return study.with_keys(**parts, outcome=guessed.get(study.outcome.column, study.outcome))


def _figures(study: Study, name: str) -> dict[str, object]:
    """Empty where there is nothing to guess from."""
    declared, variable, outcome = study.declared[name], study.variables[name], study.outcome
    if declared is outcome and outcome.binary:
        return {"mean": 0.5}
    if variable.levels and declared is not outcome:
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
