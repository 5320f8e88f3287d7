"""A study's rough figures, drafted from rows.

The figures are public and outside the privacy proof. So they are coarsely rounded, the few most extreme people are
drawn in first, and a group of fewer than FEW_PEOPLE gets the same figure whatever its size.
"""

from typing import Any

import numpy as np

from transsmap_shared.arrays import Floats, Ints
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.rounding import roughly, round_below, round_step
from transsmap_shared.study import Study
from transsmap_shared.study.columns import Column
from transsmap_shared.study.outcomes import RiskSets
from transsmap_shared.table import TableLike
from transsmap_shared.table.checks.missing_codes import people_of
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE

Figures = dict[str, Any]
"""The keys that give one column its figures, as a study file has them."""

MAX_PIECES = 4
_SMALL_GROUP = FEW_PEOPLE / 2  # what a group of fewer than FEW_PEOPLE counts as
_FENCE = 1.5  # times the distance from the median to the third most extreme person


def rough_figures(study: Study, rows: Rows) -> dict[str, Figures]:
    """Round figures for the outcome and for each predictor, from some rows.

    Parameters
    ----------
    study
        Says what each column is. Any figures that it has are ignored.
    rows
        As `read_rows` gives them, with NaN in the gaps.

    Returns
    -------
    dict
        For each column that at least 11 people have a value for, the keys to add to it in a study file.

    Examples
    --------
    >>> rough_figures(study, Rows.join(list(read_rows("rows.csv", study))))  # doctest: +SKIP
    {'died': {'mean': 0.25}, 'age': {'mean': 72, 'sd': 12}, 'sex': {'shares': [0.55, 0.45]}}
    """
    found = {study.outcome.column: _outcome_figures(study, rows)}
    people = _people(study, rows)
    for name in study.fillable:
        known = ~np.isnan(rows.values[name])
        found[name] = _column_figures(study.declared[name], rows.values[name][known], people[known])
    return {name: figures for name, figures in found.items() if figures}


def with_figures(study: Study, table: TableLike | Rows) -> Study:
    """The study, with rough figures for each column that lacks them. Its fingerprint stays.

    Parameters
    ----------
    study
        The figures that it has are kept.
    table
        A table, or rows that are already read.

    Returns
    -------
    Study
        A column that fewer than 11 people have a value for stays in its `lacks_figures`.

    Examples
    --------
    >>> with_figures(Study.load("study.toml"), "rows.csv").lacks_figures  # doctest: +SKIP
    ()
    """
    found = rough_figures(study, table if isinstance(table, Rows) else sample_of(study, table))
    content = study.model_dump(exclude_unset=True)
    for name in found.keys() & study.lacks_figures:
        parts = (content.get(part, {}) for part in ("linear", "local", "smooth"))
        next((part[name] for part in parts if name in part), content["outcome"]).update(found[name])
    return Study.from_dict(content)


def sample_of(study: Study, table: TableLike) -> Rows:
    """The rows that a fit would use, or 100,000 of them."""
    data = load_dataset(study, table)
    if not data.n:
        return Rows({name: np.zeros(0) for name in study.variables}, np.zeros(0, int))
    return data.collect(data.sampled)


def _outcome_figures(study: Study, rows: Rows) -> Figures:
    outcome = study.outcome
    known = ~np.isnan(sum(rows.values[name] for name in outcome.variables if name in rows.values))
    rows = rows.take(known)
    people, y = _people(study, rows), rows.values[outcome.column]
    if _count(people) < FEW_PEOPLE:
        return {}
    if sets := outcome.risk_sets(outcome.response(rows.values)):
        return _risks(sets, people, competing=len(outcome.hazards) > 1)
    if outcome.binary:
        return {"mean": _shares(y, people, 2)[1]}
    if not outcome.variables[outcome.column].count:
        return _moments(outcome.response(rows.values), people)
    if _count(people[y > 0]) < FEW_PEOPLE:
        mean = _shares(np.sign(y), people, 2)[1]
        figures = {"mean": mean, "sd": _roughly(mean**0.5)}
    else:
        figures = _moments(y, people) | {"mean": _roughly(_drawn_in(y, people).mean())}
    if outcome.exposure:
        figures["typical_exposure"] = _roughly(_drawn_in(rows.values[outcome.exposure], people).mean())
    return figures


def _column_figures(column: Column, values: Floats, people: Ints) -> Figures:
    if _count(people) < FEW_PEOPLE:
        return {}
    if levels := getattr(column, "levels", None):
        return {"shares": _shares(values, people, len(levels))}
    if not column.transform and np.isin(values, (0, 1)).all():
        return {"mean": _shares(values, people, 2)[1]}
    return _moments(np.log(values) if column.transform else values, people)


def _moments(values: Floats, people: Ints) -> Figures:
    values = _drawn_in(values, people)
    usual = float(np.median(values))
    if _count(people[values != usual]) < FEW_EVENTS:  # any spread would be that of one or two people
        size = round_step(abs(usual) or 1)
        return {"mean": roughly(usual, size / 2), "sd": size}
    deviation = float(values.std())
    return {"mean": roughly(values.mean(), deviation / 3), "sd": _roughly(deviation)}


def _drawn_in(values: Floats, people: Ints) -> Floats:
    """The values, none much further from the median than those of the third highest and the third lowest person."""
    low, middle, high = _third(values, people), float(np.median(values)), -_third(-values, people)
    return np.clip(values, middle + _FENCE * min(low - middle, 0), middle + _FENCE * max(high - middle, 0))


def _third(values: Floats, people: Ints) -> float:
    """The value at which the third person appears, from the lowest up."""
    order = np.argsort(values)
    return float(values[order][np.sort(np.unique(people[order], return_index=True)[1])[FEW_EVENTS - 1]])


def _shares(levels: Floats, people: Ints, size: int) -> list[float]:
    """Each level's share. The common levels divide what the small ones leave, so no share tells a small count."""
    rows = np.bincount(levels.astype(int), minlength=size)
    common = np.array([_count(people[levels == level]) >= FEW_PEOPLE for level in range(size)])
    shares = np.full(size, min(_SMALL_GROUP / _count(people), 1 / size))
    if common.any():
        shares[common] = (1 - shares[~common].sum()) * rows[common] / rows[common].sum()
    return [_share(share) if share <= 0.5 else round(1 - _share(1 - share), 12) for share in shares.tolist()]


def _share(share: float) -> float:
    return roughly(share, min(0.05, share / 2))


def _risks(sets: RiskSets, people: Ints, *, competing: bool) -> Figures:
    """Round times, and the risks by then under hazards that are constant between them, as a private release has."""
    causes = {"risks": sets.event} | ({"competing_risks": sets.competing} if competing else {})
    first = _third(sets.entry.clip(0), people)
    ends = np.array(_times(first, sets, people), float)
    # Before late entry begins next to nobody is at risk, and the hazard there is taken as slight.
    entered, piece = ends > first, np.searchsorted(ends, sets.time)
    at_risk = sets.exposure(ends, np.ones(len(people)))[1] * entered
    hazards = np.array([_rates(piece[cause], people[cause], at_risk) for cause in causes.values()])
    steps = np.where(entered, np.minimum(hazards, 1e100) * np.diff([0, *ends]), 1e-3).clip(1e-9, 3)
    leaving = -np.diff(np.exp(-np.cumsum([0, *steps.sum(axis=0)])))
    risks = np.cumsum(leaving * steps / steps.sum(axis=0), axis=1)
    risks *= min(1, 0.95 / risks[:, -1].sum())
    return {"times": ends.tolist()} | {key: _rising(each) for key, each in zip(causes, risks, strict=True)}


def _times(first: float, sets: RiskSets, people: Ints) -> list[float]:
    """Round times up to near the end of follow-up, which part the events evenly, with FEW_PEOPLE in each piece."""
    time, events = sets.time, sets.event
    last = min(float(np.quantile(time, 0.97)), -_third(-time, people))
    if last <= first:
        return [round_step(2 * first or 1)]
    ends = [roughly(last, (last - first) / 5)]
    for pieces in range(min(MAX_PIECES, _count(people[events]) // FEW_PEOPLE), 0, -1):
        *cuts, nearly_all = np.quantile(time[events], [*np.arange(1, pieces) / pieces, 0.9]).tolist()
        cuts += [nearly_all] * (last - first > 2 * (nearly_all - first))  # a long, quiet stretch is a piece of its own
        cuts = [cut for cut in cuts if first < cut < first + (ends[0] - first) / 1.2]
        tried = sorted({roughly(cut, (cut - first) / 5) for cut in cuts})
        piece = np.searchsorted(tried, time[events])
        if all(_count(people[events][piece == at]) >= FEW_PEOPLE for at in range(len(tried))):
            ends = [*tried, *ends]
            break
    start = round_below(first, round_step(min(first, last - first) / 5)) if first > 0 else 0
    return [start, *ends] if 0 < start < ends[0] else ends


def _rates(piece: Ints, people: Ints, at_risk: Floats) -> Floats:
    """Events for each unit of time at risk. The pieces that have few share one rate, no higher than the rest."""
    counts = np.bincount(piece, minlength=len(at_risk))[: len(at_risk)]
    few = np.array([_count(people[piece == at]) < FEW_PEOPLE for at in range(len(at_risk))])
    pooled = counts[few].sum() if _count(people[np.isin(piece, np.flatnonzero(few))]) >= FEW_PEOPLE else _SMALL_GROUP
    rates = counts / np.maximum(at_risk, 1e-300)
    return np.where(few, rates[~few].min(initial=pooled / max(at_risk[few].sum(), 1e-300)), rates)


def _rising(risks: Floats) -> list[float]:
    """Rounded piece by piece, so that none is flattened."""
    steps = [roughly(step, min(0.02, step / 2)) for step in np.diff([0, *risks]).clip(1e-6).tolist()]
    return [round(total, 9) for total in np.cumsum(steps).tolist()]


def _roughly(size: float) -> float:
    """A size above zero, to within an eighth of itself."""
    return roughly(size, size / 4)


def _people(study: Study, rows: Rows) -> Ints:
    return people_of(np.arange(len(rows)), rows.labels.get(study.id or ""))


def _count(people: Ints) -> int:
    return len(np.unique(people))
