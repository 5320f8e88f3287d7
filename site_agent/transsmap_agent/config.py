"""site.toml."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from transsmap_agent.kinds import Protection
from transsmap_agent.privacy import DEFAULT_DELTA, Budget
from transsmap_agent.privacy.budget import EPSILON_LIMITS
from transsmap_shared.data.rules import Rules
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.wire import Name
from transsmap_shared.service.outbound import CallLimits, Peer, PeerSettings
from transsmap_shared.service.tls import ServerSettings
from transsmap_shared.study import Study
from transsmap_shared.table import TableSettings
from transsmap_shared.text import did_you_mean, fold

Epsilon = Annotated[float, Field(ge=EPSILON_LIMITS[0], le=EPSILON_LIMITS[1], strict=True)]


class PushSettings(PeerSettings):
    """A coordinator that `agent push` sends to."""

    url: str

    def peer(self) -> Peer:
        return Peer(**self.model_dump())

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.token_file is None and self.token_env is None:
            raise ValueError("it needs the coordinator's token. Add 'token_file' or 'token_env'.")
        try:
            self.peer()
        except ConfigError as error:
            raise ValueError(str(error)) from None
        return self


class StudySettings(TableSettings):
    """One [[studies]] table. `epsilon` sets the guarantee of its releases, and refuses any without one."""

    epsilon: Epsilon | None = None
    delta: float = DEFAULT_DELTA
    exact: StrictBool = False  # without noise: for an outcome's first release only
    one_row_per_person: StrictBool = False  # the owner's word, where a column looks like a repeating identifier
    push: tuple[PushSettings, ...] = ()

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if "delta" in self.model_fields_set and self.epsilon is None:
            raise ValueError("'delta' needs 'epsilon'. Add epsilon = 1 for a differentially private release.")
        if self.exact and self.epsilon is not None:
            raise ValueError("a differentially private release cannot be exact. Remove 'exact' or 'epsilon'.")
        return self

    def budget(self) -> Budget | None:
        return None if self.epsilon is None else Budget.of(self.epsilon, self.delta)


class SiteConfig(ServerSettings, CallLimits):
    state_name = "agent.sqlite"

    site: Name
    listen: str = "127.0.0.1:8101"
    rules: Rules = Field(default_factory=Rules)
    lifetime_epsilon: Epsilon = 6.0  # for all the draws of one outcome: three releases and a validation
    studies: Annotated[tuple[StudySettings, ...], Field(min_length=1)]

    @property
    def cap(self) -> float:
        """The ρ that one outcome may ever spend."""
        return Budget.of(self.lifetime_epsilon).rho

    @property
    def may_be_pulled(self) -> bool:
        return self.is_served or not all(settings.push for settings in self.studies)

    def protection(self, settings: StudySettings) -> Protection:
        return Protection(settings.exact, settings.budget(), self.rules)

    def load_studies(self, only: str | None = None) -> list[tuple[Study, StudySettings]]:
        """Each study with its settings, or the one named."""
        loaded = [(settings.load_study(), settings) for settings in self.studies]
        names = [study.name for study, _ in loaded]
        if len(set(map(fold, names))) < len(names):
            raise ConfigError(f"Two [[studies]] have the same name ({', '.join(names)}). Rename one.")
        if only is not None and only not in names:
            hint = did_you_mean(only, names) or f" It has {', '.join(names)}."
            raise ConfigError(f"This site has no study named {only!r}.{hint}")
        return [(study, settings) for study, settings in loaded if only in (None, study.name)]
