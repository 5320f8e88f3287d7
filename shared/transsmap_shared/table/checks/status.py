"""An outcome with levels, judged as a whole column: one cell cannot show which coding a site uses."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tomlkit

from transsmap_shared.arrays import Floats
from transsmap_shared.study import Study
from transsmap_shared.table.cells import Missing, as_text
from transsmap_shared.table.checks.missing_codes import means_missing
from transsmap_shared.table.columns import Fault, read_labels
from transsmap_shared.table.layout import Layout
from transsmap_shared.table.sheet import Cells
from transsmap_shared.text import words
from transsmap_shared.thresholds import FEW_EVENTS

_FLAGS_CENSORING = re.compile(r"(.+ )?cnsr|(is )?censored")
_MOST_SPELLINGS = 10
_LEAST_SHARE = 0.02


class Status:
    """Follows the outcome's column through its chunks."""

    def __init__(self, study: Study, layout: Layout, value_labels: Mapping[Any, str] | None) -> None:
        self._outcome, self._layout = study.outcome, layout
        self._labels = {as_text(code): label for code, label in (value_labels or {}).items()}
        self._levels = study.variables[study.outcome.column].levels or ()
        self._seen: set[str] = set()
        self._unknown: set[str] = set()
        self._called_missing: Counter[str] = Counter()
        self._rows = 0

    def add(self, cells: Cells, values: Floats, faults: Mapping[int, Fault]) -> None:
        """Take a chunk's cells as stored, as typed, and those that are no level."""
        self._rows += len(values)
        self._seen.update(level for at, level in enumerate(self._levels) if (values == at).any())
        if self._levels and len(self._unknown) < _MOST_SPELLINGS:
            self._unknown.update(as_text(fault.cell) for fault in faults.values())
        if self._outcome.time and not faults and (gaps := np.isnan(values)).any():
            self._called_missing.update(read_labels(cells, Missing(())).filter(gaps).drop_nulls())

    def found(self, title: str) -> Iterator[str]:
        """The problems of a time to an event's status, in which each cell can be read."""
        outcome, name = self._outcome, self._outcome.column
        for code, rows in self._called_missing.items():
            if rows >= max(FEW_EVENTS, _LEAST_SHARE * self._rows) and not means_missing(self._labels.get(code, code)):
                yield (
                    f'{title} is "{code}" in {rows:,} rows, which would be left out as unknown. They all ended in '
                    "one way, so without them every risk is wrong. Take that code off the list of missing values. "
                    f"{self._further_value()} If it does mean unknown, pick the other rows with 'where'."
                )
        own = self._layout.columns.get(name)
        declared = name in self._layout.levels or (outcome.levels and not own)
        if outcome.time and not declared and self._levels[0] == "0" and _FLAGS_CENSORING.fullmatch(words(own or name)):
            yield (
                f"{title} is named as a flag for censoring, where 0 is the event, and would be read the other way. "
                f"If 0 is the event, write {as_map(name, {'0': '1', '1': '0'})} in the site's config. "
                "If 1 is, write it with each code for itself."
            )

    def advice(self) -> str:
        """What to do about the cells that are no level, if there are any."""
        name, values = self._outcome.column, self._seen | self._unknown
        if not self._unknown or name in self._layout.levels or len(values) > 2:
            return self._further_value() * bool(self._unknown)
        none, event = self._levels[:2]
        if values <= {"1", "2"} and self._outcome.time:
            return (
                "The column has no value but 1 and 2. In R's coding, 1 is censored and 2 is the event. If that is "
                f"yours, write {as_map(name, {none: '1', event: '2'})} in the site's config or, if all the sites "
                """code it so, levels = ["1", "2"] in the study's [outcome]."""
            )
        return (
            f"The column has no value but {' and '.join(map(repr, sorted(values)))}. Say which is the event in the "
            f"site's config: {as_map(name, {none: 'your code for no event', event: 'your code for the event'})}."
        )

    def _further_value(self) -> str:
        if not self._outcome.time:
            return "An event either happened or did not. Map each of your codes to one of the two under 'levels'."
        return (
            "If it ends follow-up for another cause, such as a death, the study lists it under 'competing'. If the "
            "person was only lost or still well, map it to the non-event under 'levels' in the site's config."
        )


def as_map(column: str, codes: Mapping[str, str]) -> str:
    """The line of a site's config that gives these levels their codes."""
    pairs = (tomlkit.dumps({level: code}).strip() for level, code in codes.items())
    return f"levels.{tomlkit.key(column).as_string()} = {{ {', '.join(pairs)} }}"
