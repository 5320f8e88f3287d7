"""A site's rows beside the study's rough figures. One column in other units can ruin a network's model.

All of this is for the owner's terminal. Like the reader's other checks, it is outside the privacy proof.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import tomlkit

from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes.cox import Cox
from transsmap_shared.table.dates import DAYS_IN
from transsmap_shared.table.layout import PLAIN, Layout
from transsmap_shared.table.rows import Rows
from transsmap_shared.text import words
from transsmap_shared.wording import aligned, number

STOP_DEVIATIONS = 2
"""A mean that is further from the study's than this many of its standard deviations stops a release."""
FAR_RATIO = 4
FAR_SHARE = 0.25

_USUAL_FACTORS = {
    "crea|krea": (88.4,),
    "bili": (17.1,),
    "gluc|gluk|sugar": (18.016,),
    "chol|kol|ldl|hdl": (38.67,),
    "trig": (88.57,),
    "urea|bun": (2.8, 6.006),
    "uric|urate": (59.48,),
    "ha?emoglobin|hg?b": (1.611,),
    "calcium": (4.008,),
    "pressure|mmhg|kpa|pa?c?o2": (7.5,),
    "weight|mass|kg|lb": (2.2046,),
    "height|length|waist|cm|inch": (2.54, 39.37),
}
"""Between the units in common use, by how a word in a column's name, label or unit begins."""

Pass = Callable[[Callable[[Rows], dict[str, Floats]]], Sequence[dict[str, Floats]]]
"""One pass over a table's chunks, as `Dataset.map` makes."""


@dataclass(frozen=True)
class Comparison:
    """One column, `here` and `in_study`. If it lies far from the figures, `doubt` says so."""

    column: str
    here: str
    in_study: str
    doubt: str = ""
    stops: bool = False
    conversion: str = ""  # SQL that would bring it into the study's unit, with {} for the column

    def sql(self, layout: Layout) -> str:
        """The expression that would derive it in the study's unit at a site with this layout, if there is one."""
        derived = layout.derive.get(self.column)
        return self.conversion.format(
            f"({derived})" if derived else in_sql(layout.columns.get(self.column, self.column))
        )

    def message(self, layout: Layout = PLAIN) -> str:
        """The doubt and its fix."""
        fix = "Check its unit, its codes and its extreme values."
        if sql := self.sql(layout):
            fix = f"It may be in another unit. If so, convert it with derive.{tomlkit.dumps({self.column: sql})[:-1]}."
        return f"{self.column!r} {self.doubt}. {fix}"


def in_sql(column: str) -> str:
    """A column's name as an expression must spell it."""
    reserved = ("case", "end", "not", "null", "true", "false", "interval", "user", "date", "time", "left", "right")
    bare = column.isidentifier() and column.lower() not in reserved
    return column if bare else "`{}`".format(column.replace("`", "``"))


def compare(study: Study, over_rows: Pass) -> list[Comparison]:
    """Each column's mean and spread, or its shares, beside the study's figures.

    Parameters
    ----------
    study
        A column without figures is described, and never doubted.
    over_rows
        Makes one pass over the rows. They may lack some of the study's columns, and have others.

    Returns
    -------
    list of Comparison
        One for each column that has a value.

    Examples
    --------
    >>> [each.message() for each in compare(data.study, data.map) if each.doubt]  # doctest: +SKIP
    """
    parts = over_rows(partial(_sums, study))
    sums = {name: np.sum([part[name] for part in parts], axis=0) for name in (parts[0] if parts else ())}
    return [
        _compared(study, name, found)
        for name in study.variables
        if (found := sums.get(name)) is not None and found.any()
    ]


def stopping(study: Study, over_rows: Pass, confirmed: Collection[str] = ()) -> list[Comparison]:
    """The columns that stop a release, but for those that the owner has `confirmed`."""
    if not any(column.has_figures for column in study.declared.values()):
        return []
    return [each for each in compare(study, over_rows) if each.stops and each.column not in confirmed]


def refusal(far: Sequence[Comparison], layout: Layout) -> str:
    """Why no release is made, and the two ways on."""
    names = ", ".join(tomlkit.string(each.column).as_string() for each in far)
    return "\n".join(
        [
            *(each.message(layout) for each in far),
            "One column in another unit can ruin the network's model, so nothing is released. If the values are right "
            f"as they are, confirm that with confirmed = [{names}] under [[studies]] in the site's config.",
        ]
    )


def beside(found: Sequence[Comparison]) -> str:
    """The comparisons as a table for the terminal."""
    rows = [(each.column, each.here, each.in_study, "far from the study" * bool(each.doubt)) for each in found]
    return aligned([("Column", "Here", "The study's figures", ""), *rows], 0)


def _sums(study: Study, rows: Rows) -> dict[str, Floats]:
    """A category's counts; a number's count, sum, squares, and count of values that are neither 0 nor 1."""
    found, outcome = {}, study.outcome
    for name in study.variables.keys() & rows.values.keys():
        variable, known = study.variables[name], rows.values[name][~np.isnan(rows.values[name])]
        if variable.levels:
            found[name] = np.bincount(known.astype(int), minlength=len(variable.levels)).astype(float)
        elif variable.role != "time":
            known = np.clip(np.log(known) if variable.log and name in study.declared else known, -1e100, 1e100)
            found[name] = np.array([len(known), known.sum(), known @ known, np.count_nonzero(known * (known - 1))])
    if isinstance(outcome, Cox) and outcome.times and {outcome.column, outcome.time} <= rows.values.keys():
        found[outcome.time] = _events(outcome, rows, _time_sizes(_about(study, outcome.time)))
    return found


def _events(outcome: Cox, rows: Rows, sizes: Sequence[float]) -> Floats:
    """The events seen, and those that the figures expect if the times are multiplied by each of `sizes`."""
    status, time = rows.values[outcome.column], rows.values[outcome.time]
    entry = rows.values.get(outcome.entry or "", 0 * time)
    known, knots = ~np.isnan(status + time + entry), np.array([0, *(outcome.times or ())])
    hazard = np.cumsum([0, *(outcome.rates * np.diff(knots))])

    def by(times: Floats) -> float:
        return float(np.sum(np.interp(times, knots, hazard) + outcome.rates[-1] * (times - knots[-1]).clip(0, 1e100)))

    return np.array([np.sum(status[known] == 1), *(by(size * time[known]) - by(size * entry[known]) for size in sizes)])


def _compared(study: Study, name: str, sums: Floats) -> Comparison:
    variable = study.variables[name]
    if variable.role == "time":
        return _time(study, name, sums[0], sums[1:])
    return _category(study, name, sums) if variable.levels else _number(study, name, *sums.tolist())


def _time(study: Study, name: str, seen: float, expected: Floats) -> Comparison:
    here, in_study = f"{seen:,.0f} events", f"{number(expected[0], 2)} in this follow-up"
    off = np.abs(np.log((seen + 2) / (expected + 2)))
    if off[0] < math.log(FAR_RATIO):
        return Comparison(name, here, in_study)
    size = _time_sizes(_about(study, name))[off.argmin()]
    doubt = f"has {here}, where the study's figures expect {in_study}"
    return Comparison(name, here, in_study, doubt, conversion=_by(size) if off.min() < math.log(2) else "")


def _category(study: Study, name: str, counts: Floats) -> Comparison:
    declared, levels, shares = study.declared[name], study.variables[name].levels or (), counts / counts.sum()

    def listed(some: Sequence[float] | Floats) -> str:
        return ", ".join(f"{level} {share:.0%}" for level, share in zip(levels[:4], some, strict=False))

    if getattr(declared, "shares", None):
        usual = np.array(getattr(declared, "proportions"))  # noqa: B009 (only a category has them)
    elif declared.mean is not None:
        usual = np.array([1 - declared.mean, declared.mean])
    else:
        return Comparison(name, listed(shares), "")
    deviation, apart = np.sqrt(usual * (1 - usual)), np.abs(shares - usual)
    stops = name == study.outcome.column and apart[1] > STOP_DEVIATIONS * deviation[1]
    at = int(np.argmax(excess := apart - 2 * deviation / np.sqrt(counts.sum())))
    doubt = f"is {levels[at]!r} in {shares[at]:.0%} of the rows, and the study's figures say {usual[at]:.0%}"
    return Comparison(name, listed(shares), listed(usual), doubt * bool(stops or excess[at] > FAR_SHARE), bool(stops))


def _number(study: Study, name: str, count: float, total: float, squares: float, others: float) -> Comparison:
    declared, mean = study.declared.get(name), total / count
    spread, logged = math.sqrt(max(squares / count - mean * mean, 0)), bool(declared and declared.transform)

    def shown(centre: float, deviation: float) -> str:
        if logged:
            return f"geometric mean {number(math.exp(min(centre, 700)))} (sd of log {number(deviation, 2)})"
        return f"mean {number(centre)} (sd {number(deviation, 2)})"

    if declared is None and (typical := study.outcome.typical_exposure):
        usual, deviation = typical, typical
    elif declared is not None and declared.mean is not None:
        usual, deviation = declared.moments
    else:
        return Comparison(name, shown(mean, spread), "")
    here, in_study, distance = shown(mean, spread), shown(usual, deviation), abs(mean - usual) / deviation
    if declared is not None and declared.zero_or_one and others:
        return Comparison(name, here, in_study, "has values other than 0 and 1, the only two in the study", stops=True)
    # A skewed column in a larger unit shrinks towards zero, which may be less than one standard deviation away.
    shrunk = not logged and others and 0 < FAR_RATIO * math.hypot(mean, spread) < math.hypot(usual, deviation)
    if not (distance > min(1 + 2 / math.sqrt(count), STOP_DEVIATIONS) or shrunk or spread > FAR_RATIO * deviation):
        return Comparison(name, here, in_study)
    doubt = f"has {here}, and the study's figures say {in_study}: {number(distance, 2)} standard deviations apart"
    misfits = {
        sql: math.hypot((centre - usual) / deviation, math.log(max(scaled / deviation, 1e-9)) / 2 * (spread > 0))
        for sql, centre, scaled in _conversions(study, name, mean, spread, logged)
    }
    best = min(misfits, key=misfits.__getitem__)
    # One value says nothing of its unit. Nor does a small mean where most rows are 0, as they are in any unit.
    fits = misfits[best] < 1 and spread > 1e-6 * abs(mean) and not (shrunk and others < count / 2)
    return Comparison(name, here, in_study, doubt, distance > STOP_DEVIATIONS, best if fits else "")


def _conversions(study: Study, name: str, mean: float, spread: float, log: bool) -> Iterator[tuple[str, float, float]]:
    """Each usual conversion with the mean and spread that it would give. Near 88.4, 100 is not offered."""
    about = _about(study, name)
    own = [factor for start, some in _USUAL_FACTORS.items() if re.search(rf"\b({start})", about) for factor in some]
    tens = [factor for factor in (10, 100, 1000, 1e6) if not any(0.5 < factor / each < 2 for each in own)]
    sizes = [size for factor in (*own, *tens) for size in (factor, 1 / factor)]
    for size in _time_sizes(about)[1:] if re.search(rf"\b(age|{'|'.join(DAYS_IN)})s?\b", about) else sizes:
        yield (_by(size), mean + math.log(size), spread) if log else (_by(size), mean * size, spread * size)
    if "temp" in about and not log:
        yield "({} - 32) / 1.8", (mean - 32) / 1.8, spread / 1.8
        yield "{} * 1.8 + 32", mean * 1.8 + 32, spread * 1.8


def _about(study: Study, name: str) -> str:
    """The words of a column's unit, name and label. "Per minute" does not make it a time."""
    return words(re.sub(r"(/|\bper )\w+", "", f"{study.variables[name].unit or ''} {name} {study.label(name)}"))


def _time_sizes(about: str) -> list[float]:
    """1, and what turns each other unit of time into the one that `about` names, or else into days, months or years."""
    named = re.search("|".join(DAYS_IN), re.sub(r"\bage\b", "year", about))
    ours = [named[0]] if named else ["day", "month", "year"]
    return [1, *(days / DAYS_IN[unit] for unit in ours for days in DAYS_IN.values() if days != DAYS_IN[unit])]


def _by(size: float) -> str:
    return f"{{}} * {size:.7g}" if size > 1 else f"{{}} / {1 / size:.7g}"
