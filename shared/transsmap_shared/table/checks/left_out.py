"""Rows that lack a value are left out. Where that takes one outcome far more than the other, every risk is wrong."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import exp, lgamma

import numpy as np

from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.table.checks.missing_codes import people_of
from transsmap_shared.table.checks.status import as_map
from transsmap_shared.table.rows import Rows
from transsmap_shared.thresholds import FEW_EVENTS, FEW_PEOPLE

NEARLY_ALL = 0.9
LEAST_LOSS = 0.05
"""By how much the share lost of one outcome must exceed that of the others."""
_LEAST_ODDS_RATIO = 5
_ANY = ""  # in place of a column's name: the rows that lack any of them


class LeftOut:
    """Counts the rows by outcome, and those among them that lack each value which the fit needs."""

    def __init__(self, study: Study, labels: Iterable[str] = ()) -> None:
        self._study, self._levels = study, study.variables[study.outcome.column].levels
        self._size = len(self._levels or "01")
        self._rows, self._blank = np.zeros(self._size), 0
        self._lacking: dict[str, Floats] = defaultdict(partial(np.zeros, (2, self._size)))  # rows, then people
        self.empty = {*study.variables, *labels}  # the columns that have had no value
        self.apart = set(self.empty)  # or none on a row with the outcome

    def add(self, rows: Rows) -> None:
        """Take a chunk."""
        study, gaps = self._study, rows.gaps()
        self.empty &= {name for name, gap in gaps.items() if gap.all()}
        if not (unknown := gaps.pop(study.outcome.column, np.False_)).all():
            self.apart &= {name for name, gap in gaps.items() if (gap | unknown).all()}
        if study.outcome.quadratic or study.outcome.column not in rows.values:
            return
        outcome = rows.values[study.outcome.column]
        outcome = outcome if self._levels else np.sign(outcome)  # a count is zero or not
        groups = [outcome == value for value in range(self._size)]
        self._rows += [np.count_nonzero(group) for group in groups]
        self._blank += int(np.count_nonzero(unknown))
        gaps = rows.gaps(study.fillable) if study.impute else gaps
        gaps = {name: gaps[name] for name in sorted(gaps.keys() - {study.outcome.column})}
        if gaps:
            gaps[_ANY] = np.logical_or.reduce(list(gaps.values()))
        people = people_of(rows.lines, rows.labels.get(study.id or "") if gaps else None)
        for name, gap in gaps.items():
            lost = [people[gap & group] for group in groups]
            self._lacking[name] += [list(map(len, lost)), [len(np.unique(each) if study.id else each) for each in lost]]

    def merge(self, other: "LeftOut") -> None:
        """Take the counts of another part of the table."""
        self._rows += other._rows
        self._blank += other._blank
        for name, counts in other._lacking.items():
            self._lacking[name] += counts

    def found(self, title: Callable[[str], str] = repr) -> Iterator[str]:
        """The problems, with each column called by its `title`."""
        study, outcome = self._study, self._study.outcome
        if self._has_blank_for_a_level():
            at, name, levels = int(self._rows.argmax()), outcome.column, self._levels or ()
            seen, other = levels[at], levels[1 - at]
            yield (
                f'{title(name)} is "{seen}" in all {self._rows.sum():,.0f} rows that have it, and is missing in '
                f'{self._blank:,}. Leaving those out would leave one outcome only. If an empty cell means "{other}", '
                f"write {as_map(name, {other: ''})} in the site's config (for init, --derive \"{name} = "
                f"coalesce({name}, '{other}')\"). If their outcome is unknown, pick the other rows with 'where'."
            )
        lopsided = {name: at for name in self._lacking for at in range(self._size) if self._is_lopsided(name, at)}
        for name in [name for name in lopsided if name != _ANY] or lopsided:
            at, lost = lopsided[name], self._lacking[name][0]
            which = f"every {self._kind(at, 'row', title(outcome.column))} lacks"
            if lost[at] < self._rows[at]:
                which = f"{lost[at] / self._rows[at]:.0%} of the {self._kind(at, 'rows', title(outcome.column))} lack"
            fix = "Fill it in for them."
            if name == outcome.time:
                fix = (
                    "Each row needs a time: to its event, or else to when the person was last seen. If the table has "
                    "those in two columns, join them in the site's config, as in "
                    """derive = { days = "coalesce(first, second)" } (for init, --derive "days = coalesce(…)")."""
                )
            elif name == _ANY or name in study.fillable:
                fix = "Set impute = true in the study to keep them, or declare the column 'absent'."
            yield (
                f"{which} {title(name) if name else 'a value'} "
                f"({lost[at]:,.0f} rows, against {lost.sum() - lost[at]:,.0f} others). Leaving them out would make "
                f"every prediction wrong. {fix}"
            )

    def _kind(self, at: int, rows: str, column: str) -> str:
        if self._study.outcome.time and not at:
            return f"censored {rows}"
        value = f'"{self._levels[at]}"' if self._levels else ("zero", "above zero")[at]
        return f"{rows} where {column} is {value}"

    def _has_blank_for_a_level(self) -> bool:
        """A site may well have no event and a few unknown outcomes, so blanks beside non-events need to be many."""
        if not self._levels or np.count_nonzero(self._rows) != 1 or self._rows.argmax() > 1:
            return False
        least, share = (FEW_EVENTS, 0.1) if self._rows[1] else (FEW_PEOPLE, 0.25)
        return self._blank >= max(least, share * (self._blank + self._rows.sum()))

    def _is_lopsided(self, name: str, at: int) -> bool:
        (lost, people), rows = self._lacking[name], self._rows
        ours, theirs, others = lost[at], lost.sum() - lost[at], rows.sum() - rows[at]
        if not ours or not others:
            return False
        share, other_share = ours / rows[at], theirs / others
        stands_out = share * (1 - other_share) >= _LEAST_ODDS_RATIO * other_share * (1 - share)
        if not (stands_out and share - other_share >= LEAST_LOSS and max(ours / lost.sum(), share) >= NEARLY_ALL):
            return False
        # Fisher's exact test, on people: one person's visits go missing together.
        each = people.sum() / lost.sum()
        chance = _ways(rows[at] * each, ours * each) + _ways(others * each, theirs * each)
        chance = exp(chance - _ways(rows.sum() * each, people.sum()))
        return chance < (0.02 if name == self._study.outcome.time else 1e-4)


def _ways(among: float, chosen: float) -> float:
    """The logarithm of a binomial coefficient."""
    return lgamma(among + 1) - lgamma(chosen + 1) - lgamma(among - chosen + 1)
