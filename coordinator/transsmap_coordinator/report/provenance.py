"""What made a model, without the folders and addresses that a reader elsewhere has no need of."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from transsmap_coordinator.averaging.folds import LEAVE_ONE_OUT
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.trust import borrow
from transsmap_shared.release.wire import Release
from transsmap_shared.wording import plain

MOST_SITES = 20

_COLUMNS = 4  # the sources that fit across a printed page
_ADDRESS = re.compile(r"https?://\S*[^\s.,:]")
_FOLDER = re.compile(r"(?<!\S)(?:[A-Za-z]:|~|\.\.)?[/\\](?=\S)(?:[^:]*[/\\])?")


@dataclass(frozen=True)
class Lender:
    """A source whose coefficients arrived, from a release or a paper."""

    site: str
    coefficients: Mapping[str, float | None]
    used: bool
    odd: tuple[str, ...]
    """Its coefficients that look like other units."""
    down: str
    """Why a kept copy stood in, if one did."""
    release: Release | None = None
    paper: Published | None = None


def lenders_of(model: FittedModel) -> list[Lender]:
    """Those that were used, from the heaviest down, and then those that were screened out."""
    used = set(model.sources)

    def lender(
        site: str, given: Mapping[str, float | None], release: Release | None, paper: Published | None
    ) -> Lender:
        odd, down = model.evidence.odd_units.get(site, ()), without_places(model.stale.get(site, ""))
        return Lender(site, given, site in used, odd, down, release, paper)

    releases = *model.releases, *model.record.screened
    found = [lender(each.site, borrow(each, model.study).coefficients, each, None) for each in releases]
    found += [lender(each.name, each.on_scale_of(model.study)[0], None, each) for each in model.papers]
    return sorted(found, key=lambda each: -model.weights.get(each.site, 0) if each.used else 1)


def side_by_side(lenders: Sequence[Lender]) -> list[list[Lender]]:
    """The sources that get a column, a table at a time: the heaviest, then those with a fault to see."""
    faulty = [each for at, each in enumerate(lenders) if not each.used or (at >= MOST_SITES and each.odd)]
    listed = [each for each in lenders[:MOST_SITES] if each.used] + faulty[:MOST_SITES]
    tables = ceil(len(listed) / _COLUMNS)
    return [listed[at * len(listed) // tables : (at + 1) * len(listed) // tables] for at in range(tables)]


def without_places(text: str) -> str:
    """An address becomes "the agent", and a path its file's name."""
    return _FOLDER.sub("", _ADDRESS.sub("the agent", re.sub(rf"(^|\. ){_ADDRESS.pattern}", r"\1The agent", text)))


def left_out_of(model: FittedModel) -> list[tuple[str, str]]:
    """Each source that was not used, and the cause. A source with no name is known by its address or path."""
    return [
        (_FOLDER.sub("", _ADDRESS.sub("Unnamed agent", site)), without_places(cause))
        for site, cause in model.left_out.items()
        if site not in model.weights
    ]


def settings_of(model: FittedModel, count: Callable[[int, str], str]) -> dict[str, str]:
    """`count` writes a number of rows."""
    study, counts, judged = model.study, model.evidence.counts, model.evidence.verdict.alone is not None
    folds = f"by the column {plain(model.folds)}" if isinstance(model.folds, str) else f"{model.folds:,}"
    settings = {
        "Study": study.name,
        "Target": model.site or "not named",
        "Fitted on": model.date or "not recorded",
        "Fingerprint": study.fingerprint,
        "Family": study.outcome.family,
        "Rows used": counts.words * bool(counts.rows),
        "People told apart by": study.id and plain(study.id),
        "Filled in": f"{count(counts.filled, 'row')} lacked a predictor" * bool(counts.filled),
        "Not used": f"{count(counts.incomplete, 'row')} lacked a value" * bool(counts.incomplete),
        "Never recorded here": ", ".join(map(plain, study.absent)),
        "Method": model.method + (", with the lasso" if study.penalty else ""),
        "Folds": ("leave one out" if model.folds == LEAVE_ONE_OUT else folds) * judged,
        "Seed": str(model.seed) * judged,
        "Fitted with": f"transsmap {model.version}",
    }
    return {name: value for name, value in settings.items() if value}
