"""The numeric columns, each judged as a whole: for missing codes, for a second unit, and for dates given as times."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.table.cells import NOT_A_DATE
from transsmap_shared.table.checks.missing_codes import CodeFinder, people_of, spelt
from transsmap_shared.table.checks.units import other_unit
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_EVENTS

_YEAR_MONTH_DAY = (1900_01_01, 2100_12_31)
_YEARS = (1950, 2100)
_DAY_NUMBERS = 10_000  # R counts days from 1970, SAS and Stata from 1960, and a spreadsheet from 1900


class Measures:
    """Follows the columns that are the keys of `finders`. Within a declared range, any value is real."""

    def __init__(self, study: Study, finders: Mapping[str, CodeFinder]) -> None:
        self._study, self._events = study, 0
        self._finders = {name: each for name, each in finders.items() if study.variables[name].range is None}

    def add(self, rows: Rows) -> None:
        """Take a chunk."""
        outcome, people = self._study.outcome, people_of(rows.lines, rows.labels.get(self._study.id or ""))
        for name, finder in self._finders.items():
            values = rows.values[name]
            if name == outcome.time and (status := rows.values.get(outcome.column)) is not None:
                values = before_the_end(values, status)
                self._events += int(np.count_nonzero(status > 0))
            finder.add(values, people, rows.lines)

    def found(self, title: Callable[[str], str], derived: Collection[str]) -> Iterator[str]:
        """The problems. The codes in the columns behind a `derived` one were looked for there."""
        for name, finder in self._finders.items():
            timed = self._study.variables[name].role == "time"
            why = self._dates(finder.kept[0]) if name == self._study.outcome.time else None
            if name not in derived and (codes := finder.found()):
                why = why or self._undeclared(name, codes)
            if why := why or (None if timed else other_unit(finder)):
                yield f"the column {title(name)} {why}"

    def _undeclared(self, name: str, codes: list[float]) -> str:
        role, listed = self._study.variables[name].role, ", ".join(f'"{spelt(code)}"' for code in codes)
        fix = f"add missing = [{listed}] to that column in the study, or " * (role != "exposure")
        fix += f"write missing_in.{name} = [{listed}] in the site's config"
        fix = "put each row's time in its place" if role == "time" else fix
        return (
            f"has {' and '.join(map(spelt, codes))}, which lies apart from its other values, as a code for an unknown "
            f"value does. Is it real? Then give the {'outcome' if role == 'time' else 'column'} a 'range' that covers "
            f"it. If it is a code, {fix}."
        )

    def _dates(self, times: Floats) -> str | None:
        """Times since entry reach down towards zero, and dates do not. With late entry, they may be the scale."""
        low, high = np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)
        counted = _YEARS[0] <= low < high <= _YEARS[1] or max(_DAY_NUMBERS, 2 * (high - low)) <= low < high
        counted = counted and self._events >= FEW_EVENTS and self._study.outcome.entry not in self._study.variables
        if counted or _YEAR_MONTH_DAY[0] <= low <= high <= _YEAR_MONTH_DAY[1]:
            return (
                f"runs from {low:.0f} to {high:.0f}, so it seems to hold dates. {NOT_A_DATE} "
                "If these are such times, give the outcome a 'range' that covers them."
            )
        return None


def before_the_end(time: Floats, status: Floats) -> Floats:
    """The times, without the day on which follow-up ends. Many censored rows share that, and it may well be day 99."""
    longest = np.fmax.reduce(time, initial=0)
    last = time == longest
    censored = np.count_nonzero(last & (status == 0))
    ends = 4 * censored >= np.count_nonzero(status == 0) and 2 * censored > np.count_nonzero(last)
    return np.where(last, np.nan, time) if ends and longest <= 30 * np.fmax.reduce(time[~last], initial=0) else time
