"""What the checks find, and the checks of a study's rows that both kinds of config need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.figures import compare, refusal
from transsmap_shared.errors import TranssmapError
from transsmap_shared.table import TableSettings


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


class Checkup(list[Finding]):
    def ok(self, subject: str, text: str) -> None:
        self.append(Finding("ok", subject, text))

    def warn(self, subject: str, text: str) -> None:
        self.append(Finding("warn", subject, text))

    def fail(self, subject: str, text: str) -> None:
        self.append(Finding("FAIL", subject, text))

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """An error ends the block as a fault of `subject`, and the other checks go on."""
        try:
            yield
        except TranssmapError as error:
            self.fail(subject, str(error))


def check_figures(found: Checkup, data: Dataset, settings: TableSettings, *, releases: bool) -> None:
    compared = [each for each in compare(data.study, data.map) if each.in_study]
    far = [each for each in compared if each.doubt and each.column not in settings.confirmed]
    if stops := [each for each in far if each.stops and releases]:
        found.fail("figures", refusal(stops, settings))
    found.extend(Finding("warn", "figures", each.message(settings)) for each in far if each not in stops)
    if compared and not far:
        found.ok("figures", "No column lies far from the study's figures, unless it is confirmed.")
