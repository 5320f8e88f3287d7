"""From a list of sources to what a fit may borrow, with a cause for each one left out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count

from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.fetchers import fetch
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.store import SourceStore
from transsmap_coordinator.sources.trust import OWN_RELEASE, Ruling, rule_on, same_site
from transsmap_shared.errors import ConfigError, SourceError, warn
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Release
from transsmap_shared.service.outbound import DEADLINE, RETRIES
from transsmap_shared.study import Study
from transsmap_shared.text import fold

__all__ = ["DEADLINE", "Source", "SourceLike", "gather"]

SourceLike = Release | Published | PathLike | Source


@dataclass(frozen=True)
class Gathered:
    sources: list[Borrowed]  # with distinct names, in the order given
    left_out: dict[str, str]  # site -> cause
    stale: dict[str, str]  # site -> why its kept release stands in


def gather(
    study: Study,
    sources: Iterable[SourceLike],
    *,
    network: Sequence[SourceLike] = (),
    site: str | None = None,
    deadline: float = DEADLINE,
    retries: int = RETRIES,
    store: SourceStore | None = None,
) -> Gathered:
    """Fetch and check every source, and warn of each one that cannot be used.

    `site` is the target's own name. With a `store`, the keys of `sources` are pinned and their last good releases kept.
    `network` is what a network's file holds: none of that is remembered, and the target's own release is expected.
    """
    if isinstance(sources, Release | Published | Source | str | os.PathLike | Mapping):
        raise ConfigError("'sources' must be a list of releases, release files and Source objects.")
    listed = [_as_source(each) for each in sources]
    asked = [source for source in listed if not same_site(source.name, site)]
    unasked = [(source, None) for source in listed if same_site(source.name, site)]
    arrivals = [*unasked, *zip(asked, fetch(asked, study.name, deadline, retries), strict=True)]
    with store.revising(study.name) if store else nullcontext() as memories:
        rulings = [rule_on(study, site, source, delivery, memories) for source, delivery in arrivals]
    rulings += [rule_on(study, site, source, source.given, None) for source in map(_as_source, network)]

    gathered = _each_site_once(rulings)
    if not gathered.sources and any(cause != OWN_RELEASE for cause in gathered.left_out.values()):
        causes = "".join(f"\n  {label}: {cause}" for label, cause in gathered.left_out.items())
        raise SourceError(f"No source gave a usable release. Fix one, or fit without sources.{causes}")
    for label, cause in gathered.left_out.items():
        if not (cause == OWN_RELEASE and network and gathered.sources):
            warn(f"{label} is left out. {cause}")
    for label, cause in gathered.stale.items():
        warn(f"{label} is down. {cause}")
    return gathered


def _as_source(given: SourceLike) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, Release | Published):
        return Source(given=given, name=given.site if isinstance(given, Release) else given.name)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"A source is a Release, a Published, a file or a Source, not a {type(given).__name__}.")
    if str(given).startswith(("http://", "https://")):
        raise ConfigError("An agent's address is not a file. Write transsmap.Source(url, token=...).")
    return Source(published=given) if str(given).lower().endswith(".toml") else Source(file=given)


def _each_site_once(rulings: list[Ruling]) -> Gathered:
    """A site's first release is used. What is left out gets a number where its label is taken."""
    used: dict[str, Borrowed] = {}
    failures, stale = [], {}
    for label, borrowed, problem in rulings:
        if not borrowed:
            failures.append((label, problem))
        elif (first := used.setdefault(fold(borrowed.site), borrowed)) is not borrowed:
            what = "This release is" if first == borrowed else f"The site {first.site!r} is"
            failures.append((label, f"{what} listed twice, and the first is used. Remove one of them."))
        elif problem:
            stale[borrowed.site] = problem
    taken, left_out = {each.site for each in used.values()}, dict[str, str]()
    for label, cause in failures:
        spellings = (label if number == 1 else f"{label} ({number})" for number in count(1))
        left_out[next(s for s in spellings if s not in taken and s not in left_out)] = cause
    return Gathered(list(used.values()), left_out, stale)
