"""One site.toml in both roles: the site that releases is also a target, which borrows from the network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.publishing.state import State
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.consortium.members import sources_in, sources_of
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.sources.gathering import SourceLike
from transsmap_coordinator.sources.trust import same_site
from transsmap_shared.errors import ConfigError, ReleaseError, SourceError, TranssmapError, warn
from transsmap_shared.release.signing import verify
from transsmap_shared.release.wire import Release
from transsmap_shared.service.hub import fetch_network
from transsmap_shared.settings import read_settings
from transsmap_shared.study import Study
from transsmap_shared.table import Layout, TableSettings


def keys_of(path: Path, error: type[TranssmapError] = ConfigError) -> set[str]:
    """A settings file's top keys, which tell its kind: only a site.toml has `studies`."""
    return set(read_settings(path, error)[1])


@dataclass(frozen=True)
class Member:
    """A site as a target, from either kind of config.

    Attributes
    ----------
    config
        What a fit needs. From a site.toml, it has the table of one study and no sources.
    agent
        The site.toml and that study's settings, or None for a coordinator.toml.

    Examples
    --------
    >>> member = Member.load(Path("site.toml"))  # doctest: +SKIP
    >>> run_fit(member.config, FitOptions(), network=member.network(Path("network.json")))  # doctest: +SKIP
    """

    config: CoordinatorConfig
    agent: tuple[SiteConfig, StudySettings] | None = None

    @classmethod
    def load(cls, path: Path, only: str | None = None, *, study: str | None = None) -> Self:
        """`only` names one of a site's studies. Without it, a site that has several takes the one named `study`."""
        if "studies" not in keys_of(path):
            config = CoordinatorConfig.load(path)
            if only not in (None, name := only and config.load_study().name):
                raise ConfigError(f"{path} is for the study {name!r}. Drop --study.")
            return cls(config)
        site = SiteConfig.load(path)
        studies = site.load_studies(only or (study if len(site.studies) > 1 else None))
        if len(studies) > 1:
            names = ", ".join(each.name for each, _ in studies)
            raise ConfigError(f"{path} has several studies. Choose one with --study: {names}.")
        return cls.of(site, studies[0][1])

    @classmethod
    def of(cls, site: SiteConfig, settings: StudySettings) -> Self:
        keys = {key: getattr(settings, key) for key in TableSettings.model_fields}
        keys |= {key: getattr(site, key) for key in ("site", "state", "deadline", "retries")}
        return cls(CoordinatorConfig(**keys), (site, settings))

    def own_files(self) -> set[Path]:
        """Every file that no output may take the place of."""
        return self.config.own_files() | (self.agent[0].own_files() if self.agent else set())

    def layout_for(self, study: Study) -> Layout:
        """This site's spelling of a model's study. A column that the site never records is a gap in every row."""
        ours, keys = self.config.load_study(), {key: getattr(self.config, key) for key in Layout.model_fields}
        if ours.fingerprint != study.fingerprint:
            raise ConfigError(f"The model is of another study than {self.config.study}: their fingerprints differ.")
        for key in ("columns", "levels", "numbers", "missing_in"):
            unused = ours.variables.keys() - study.variables.keys()
            keys[key] = {name: value for name, value in keys[key].items() if name not in unused}
        absent = [name for name in ours.absent if name in study.variables]
        if (needed := [name for name in absent if name in study.fillable]) and not study.impute:
            raise ConfigError(
                f"The model needs {needed[0]!r}, which this site never records. Use the site's own model."
            )
        keys["derive"] = {name: "null" if name in study.fillable else "0" for name in absent} | keys["derive"]
        return Layout(**keys)

    def network(self, place: Path | None) -> list[SourceLike]:
        """The sources in a network's file or a folder or else at the site's hub. The site's own is checked."""
        if place:
            found, origin = list(sources_in(self.config.load_study(), place)), str(place)
        elif self.agent and self.agent[1].push:
            found, origin = sources_of(self.fetch()), "the hub's network"
        else:
            return []
        return self._vetted(found, origin) if self.agent else found

    def fetch(self) -> FittedModel:
        """The current network model, from the first of the site's hubs that has one."""
        if not (self.agent and self.agent[1].push):
            raise ConfigError("The config names no hub under 'push'. Give the network.json that the lead sent.")
        problems = []
        for hub in self.agent[1].push:
            try:
                content = fetch_network(hub.peer(), deadline=self.config.deadline, retries=self.config.retries)
                return FittedModel.from_json(content, "Its network")
            except TranssmapError as error:
                problems.append(f"\n  {hub.url}: {error}")
        raise SourceError(f"No network was fetched. Try again later, or give a network.json.{''.join(problems)}")

    def _vetted(self, found: list[SourceLike], origin: str) -> list[SourceLike]:
        """Warn unless they hold the very release that this site signed last, and drop any under an earlier name."""
        state = State.if_any(self.config.state)
        key = state.public_key() if state else None
        ours = state.published().get(self.config.load_study().name) if state else None
        releases = [each for each in found if isinstance(each, Release)]
        named = [each for each in releases if same_site(each.site, self.config.site)]
        renamed = [each for each in releases if key and each.public_key == key and each not in named]
        if not (named or renamed) and ours and not ours.withdrawn:
            warn(f"This site's release is not in {origin}. Ask the lead whether it arrived.")
        for release in (*named, *renamed):
            if not _signed_with(release, key):
                warn(
                    f"The release under this site's name in {origin} is not the one that this site signed. It was "
                    "altered, or made with another key. Tell the lead, and do not use that network's model."
                )
            elif ours and ours.withdrawn:
                warn(f"This site has withdrawn its release, but {origin} still holds it. Send the lead the withdrawal.")
            elif not ours or release != ours.release:
                warn(
                    f"The release in {origin}, of {release.date}, is not the one that this site signed last. "
                    "Send the lead the current one, which `transsmap agent release` gives."
                )
        return [each for each in found if each not in renamed]


def _signed_with(release: Release, key: str | None) -> bool:
    try:
        verify(release, key)
    except ReleaseError:
        return False
    return key is not None
