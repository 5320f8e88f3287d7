"""From a list of sources to what a fit may borrow, with a cause for each one left out."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext

from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.fetchers import Request, fetch
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.store import SourceStore
from transsmap_coordinator.sources.trust import OWN_RELEASE, Gathered, admit, same_site
from transsmap_shared.errors import ConfigError, SourceError, warn
from transsmap_shared.files import PathLike
from transsmap_shared.release.wire import Release
from transsmap_shared.service.outbound import DEADLINE, RETRIES
from transsmap_shared.study import Study

__all__ = ["DEADLINE", "Source", "SourceLike", "gather"]

SourceLike = Release | Published | PathLike | Source


def gather(
    study: Study,
    sources: Iterable[SourceLike],
    *,
    site: str | None = None,
    deadline: float = DEADLINE,
    retries: int = RETRIES,
    store: SourceStore | None = None,
) -> Gathered:
    """Fetch and check every source, and warn of each one that cannot be used.

    `site` is the target's own name. With a `store`, keys are pinned and the last good releases kept.
    """
    if isinstance(sources, Release | Published | Source | str | os.PathLike | Mapping):
        raise ConfigError("'sources' must be a list of releases, release files and Source objects.")
    listed = [_as_source(each) for each in sources]
    asked = [source for source in listed if not same_site(source.name, site)]
    unasked = [(source, SourceError(OWN_RELEASE)) for source in listed if same_site(source.name, site)]
    arrivals = [*unasked, *zip(asked, fetch(asked, Request(study.name, deadline, retries)), strict=True)]
    with store.revising(study.name) if store else nullcontext() as memories:
        gathered = admit(study, arrivals, site, memories)
    _report(gathered, own_expected=any(source.given and not source.name for source in listed))
    return gathered


def _as_source(given: SourceLike) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, Release):
        return Source(given=given, name=given.site)
    if isinstance(given, Published):
        return Source(given=given, name=given.name)
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"A source is a Release, a Published, a file or a Source, not a {type(given).__name__}.")
    if str(given).startswith(("http://", "https://")):
        raise ConfigError("An agent's address is not a file. Write transsmap.Source(url, token=...).")
    return Source(published=given) if str(given).lower().endswith(".toml") else Source(file=given)


def _report(gathered: Gathered, *, own_expected: bool) -> None:
    """A member finds its own release among those of a network's file, which come without a name of its choosing."""
    if not gathered.sources and any(cause != OWN_RELEASE for cause in gathered.left_out.values()):
        causes = "".join(f"\n  {label}: {cause}" for label, cause in gathered.left_out.items())
        raise SourceError(f"No source gave a usable release. Fix one, or fit without sources.{causes}")
    for label, cause in gathered.left_out.items():
        if not (cause == OWN_RELEASE and own_expected and gathered.sources):
            warn(f"{label} is left out. {cause}")
    for label, cause in gathered.stale.items():
        warn(f"{label} is down. {cause}")
