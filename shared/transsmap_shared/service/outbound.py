"""How another site's service is reached: its address, the token, TLS and a proxy."""

import os
import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, StrictInt

from transsmap_shared.errors import ConfigError, SourceError
from transsmap_shared.files import PathLike, read_small
from transsmap_shared.service.tls import is_loopback
from transsmap_shared.settings import ConfigPath, Settings
from transsmap_shared.text import decode

DEADLINE = 30.0  # seconds for all calls together
RETRIES = 3
MAX_TOKEN_BYTES = 4096
BAD_PROXY = "'proxy' is not a web address. Write it as http://host:port."


class PeerDownError(SourceError):
    """The other service gave no answer."""


class RefusedError(SourceError):
    """The other service said no. After that, no copy of what it gave earlier may be used."""


class CallLimits(Settings):
    deadline: Annotated[float, Field(gt=0, le=3600)] = DEADLINE
    retries: Annotated[StrictInt, Field(ge=0, le=10)] = RETRIES


class Outbound(Settings):
    """The keys of a config that say how a call leaves this site."""

    ca: ConfigPath | None = None
    cert: ConfigPath | None = None
    key: ConfigPath | None = None
    proxy: str | None = Field(None, repr=False)  # empty for none


class PeerSettings(Outbound):
    url: str | None = None
    token_file: ConfigPath | None = None
    token_env: str | None = None


@dataclass(frozen=True)
class Peer:
    """A service at `url`. `ca` is a private authority to trust, and `cert` and `key` are this side's certificate."""

    service: ClassVar[str] = "coordinator"  # or "agent", as its commands are named

    url: str | None = None
    token: str | None = field(default=None, repr=False)
    _: KW_ONLY
    token_file: PathLike | None = None
    token_env: str | None = None
    ca: PathLike | None = None
    cert: PathLike | None = None
    key: PathLike | None = None
    proxy: str | None = field(default=None, repr=False)  # may hold a password

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.token, self.token_file, self.token_env)) > 1:
            raise ConfigError("A token is taken from one place. Keep one of the token keys.")
        if self.url is not None:
            _check_url(self.url)
        if self.proxy and not _host_of(self.proxy_url):
            raise ConfigError(BAD_PROXY)

    @property
    def encrypted(self) -> bool:
        return urlsplit(self.url or "").scheme == "https"

    @property
    def proxied(self) -> bool:
        return bool(self.proxy) and self.encrypted  # a proxy would see the token of a plain request

    @property
    def proxy_url(self) -> str:
        """A bare host:port is an HTTP proxy, as it is for curl."""
        proxy = self.proxy or ""
        return f"http://{proxy}" if re.fullmatch(r"[^/]+:[0-9]+/?", proxy) else proxy

    def read_token(self) -> str | None:
        """The token, read at each call so that a new one needs no restart."""
        token, origin = self.token, "The token"
        if self.token_file is not None:
            token = decode(read_small(self.token_file, MAX_TOKEN_BYTES, SourceError)) or ""
            origin = f"The token file {self.token_file}"
        elif self.token_env is not None:
            token, origin = os.environ.get(self.token_env, ""), f"The variable {self.token_env}"
        if token is None:
            return None
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise SourceError(
                f"{origin} is empty or is not a token. It must hold the one line that "
                f"`transsmap {self.service} token` printed at the other site."
            )
        return token


def _host_of(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        return None
    return parts.hostname if valid else None


def _check_url(url: str) -> None:
    # No message repeats the address: it may hold a password.
    if not (host := _host_of(url)):
        raise ConfigError("'url' is not a web address. Write it as https://host:port.")
    if "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        raise ConfigError("'url' takes no user, password or query. Give the token by a token key.")
    if urlsplit(url).scheme == "http" and not is_loopback(host):
        raise ConfigError(
            f"Plain http is for loopback only: the token would cross the network to {host} in clear. "
            "Use https://, and have that site turn on TLS."
        )
