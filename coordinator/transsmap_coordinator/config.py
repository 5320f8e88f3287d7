"""coordinator.toml."""

from base64 import b64decode
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.sources.address import Source
from transsmap_coordinator.sources.trust import same_site
from transsmap_coordinator.store import FILE
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.wire import Name
from transsmap_shared.service.outbound import CallLimits, Outbound, PeerSettings
from transsmap_shared.service.tls import ServerSettings
from transsmap_shared.settings import ConfigPath, Settings
from transsmap_shared.table import TableSettings

ED25519_KEY_BYTES = 32

Folds = Annotated[StrictInt, Field(ge=2)] | Annotated[str, Field(min_length=1, max_length=200)]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**63)]


def _check_public_key(key: str) -> str:
    try:
        if len(b64decode(key.strip(), validate=True)) == ED25519_KEY_BYTES:
            return key.strip()
    except ValueError:
        pass
    raise ValueError("it must be the line that `transsmap agent key` prints at the source.")


class FitOptions(Settings):
    method: MethodName = "auto"
    folds: Folds = 5
    seed: Seed = 0


class SourceSettings(PeerSettings):
    """One [sources.NAME] table."""

    file: ConfigPath | None = None
    published: ConfigPath | None = None
    push: StrictBool = False
    public_key: Annotated[str, AfterValidator(_check_public_key)] | None = None


class Limits(Settings):
    """What one request to the service may hold, and how long a fit may take."""

    body_bytes: Annotated[StrictInt, Field(ge=1024)] = 8 << 20
    rows: Annotated[StrictInt, Field(ge=1)] = 10_000
    fit_seconds: Annotated[float, Field(gt=0)] = 1800


class CoordinatorConfig(TableSettings, ServerSettings, CallLimits, FitOptions):
    state_name = FILE

    site: Name | None = None
    listen: str = "127.0.0.1:8100"
    url: str | None = None  # at which the sites reach a hub, for its invitations
    ca: ConfigPath | None = None  # the authority behind the certificate that they meet there
    outbound: Outbound = Field(default_factory=Outbound)  # for every source that does not say otherwise
    limits: Limits = Field(default_factory=Limits)
    sources: dict[Name, SourceSettings] = Field(default_factory=dict)

    @property
    def is_hub(self) -> bool:
        """A coordinator without rows is a hub: its fits are network models."""
        return self.data is None and self.query is None

    @property
    def may_borrow_from_itself(self) -> bool:
        return self.site is None and not self.is_hub and not all(each.published for each in self.sources.values())

    def source(self, name: str) -> Source:
        keys = self.outbound.model_dump() | self.sources[name].model_dump(exclude_none=True)
        return Source(name=name, **keys)

    def pusher(self, site: str) -> str | None:
        """The name under which `site` is listed, if it may push here."""
        names = (name for name, keys in self.sources.items() if keys.push and not same_site(name, self.site))
        return next((name for name in names if same_site(name, site)), None)

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for name in self.sources:
            try:
                self.source(name)
            except ConfigError as error:
                raise ValueError(f"sources.{name}: {error}") from None
        return self
