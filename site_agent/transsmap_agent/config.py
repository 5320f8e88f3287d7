"""site.toml."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from transsmap_shared.disclosure import Rules
from transsmap_shared.errors import ConfigError
from transsmap_shared.files import PathLike
from transsmap_shared.settings import ConfigPath, load_settings
from transsmap_shared.study import Study
from transsmap_shared.table import TableSettings
from transsmap_shared.text import did_you_mean, fold
from transsmap_shared.tls import ServerSettings
from transsmap_shared.wire import Name

Epsilon = Annotated[float, Field(gt=0, strict=True)]


class StudySettings(TableSettings):
    """One [[studies]] table. With `epsilon`, its releases are differentially private."""

    epsilon: Epsilon | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-6

    @model_validator(mode="after")
    def _check_delta(self) -> Self:
        if "delta" in self.model_fields_set and self.epsilon is None:
            raise ValueError("'delta' needs 'epsilon'. Add epsilon = 1 for a differentially private release.")
        return self


class SiteConfig(ServerSettings):
    site: Name
    state: ConfigPath = Field(Path("state"), validate_default=True)
    listen: str = "127.0.0.1:8101"
    rules: Rules = Field(default_factory=Rules)
    lifetime_epsilon: Epsilon = 4.0  # the cap on all private releases of one outcome together
    studies: Annotated[tuple[StudySettings, ...], Field(min_length=1)]

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return load_settings(cls, path)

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
