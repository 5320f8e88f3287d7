"""Where a service listens and keeps its state, and TLS for both ends. Plain HTTP is for loopback only."""

import ipaddress
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, field_validator

from transsmap_shared.errors import ConfigError
from transsmap_shared.files import PathLike
from transsmap_shared.settings import ConfigPath, Settings, load_settings

_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})")


def is_loopback(host: str) -> bool:
    """Whether `host` is this machine by its spelling alone: what a name resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class ServerTls(Settings):
    """The [tls] table of a service's config."""

    cert: ConfigPath
    key: ConfigPath
    client_ca: ConfigPath | None = None  # if given, a client must show a certificate from this CA


class ServerSettings(Settings):
    """The keys that site.toml and coordinator.toml share."""

    state_name: ClassVar[str]  # of the file in the folder `state`

    state: ConfigPath = Field(Path("state"), validate_default=True)
    listen: str
    tls: ServerTls | None = None
    behind_tls_proxy: bool = False  # a reverse proxy ends TLS, and nothing else can reach `listen`

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        _split(listen)
        return listen

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return load_settings(cls, path)

    @property
    def state_file(self) -> Path:
        return self.state / self.state_name

    @property
    def is_served(self) -> bool:
        """Whether its owner means to run the service, as far as the config shows."""
        return bool(self.model_fields_set & {"listen", "tls"})

    def own_files(self) -> set[Path]:
        """Every file that this config relies on, so that no output takes the place of one."""
        named = {value for _, value in self.nested_keys() if isinstance(value, Path)} - {self.state}
        databases = [value for key, value in self.nested_keys() if key == "database" and value]
        on_disk = {Path(each.partition(":///")[2] or each) for each in databases if each.startswith("sqlite")}
        return named | on_disk | {self.state_file}

    @property
    def address(self) -> tuple[str, int]:
        return _split(self.listen)

    def server_context(self) -> ssl.SSLContext | None:
        """The TLS to serve with, or None where plain HTTP is allowed."""
        if self.tls is None:
            if is_loopback(self.address[0]) or self.behind_tls_proxy:
                return None
            raise ConfigError(
                f"listen: {self.listen} is open to the network, and plain HTTP is for loopback only. Add "
                "[tls] with cert and key (`transsmap certs` makes them for a trial), or, if TLS ends at a "
                "reverse proxy, set behind_tls_proxy = true."
            )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _present(context, self.tls.cert, self.tls.key)
        if self.tls.client_ca:
            _trust(context, self.tls.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def client_context(
    ca: PathLike | None = None, cert: PathLike | None = None, key: PathLike | None = None, *, system: bool = False
) -> ssl.SSLContext:
    """TLS that shows `cert` when asked. It trusts `ca`, and the system's authorities without one or with `system`."""
    if key and not cert:
        raise ConfigError(f"The key {key} is given without its certificate. Add that too.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if system or not ca:
        context.load_default_certs()
    if ca:
        _trust(context, Path(ca))
    if cert:
        _present(context, Path(cert), Path(key or cert))
    return context


def _split(listen: str) -> tuple[str, int]:
    parts = _ADDRESS.fullmatch(listen)
    if parts is None or int(parts[3]) > 65535:
        raise ValueError('write it as "host:port", such as "127.0.0.1:8101" or "[::1]:8101".')
    return parts[1] or parts[2], int(parts[3])


def _trust(context: ssl.SSLContext, ca: Path) -> None:
    with _loading([ca], f"{ca} holds no CA certificate. Give the authority's certificate in PEM form."):
        context.load_verify_locations(ca)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an issuing CA needs no root above it


def _present(context: ssl.SSLContext, cert: Path, key: Path) -> None:
    def refuse_passphrase() -> str:  # OpenSSL would otherwise wait at a prompt that nobody sees
        raise ConfigError(f"The key {key} has a passphrase. Remove it with `openssl pkey`.")

    with _loading([cert, key], f"{cert} and {key} are not a certificate and its key in PEM form. Check both."):
        context.load_cert_chain(cert, key, refuse_passphrase)


@contextmanager
def _loading(paths: list[Path], if_invalid: str) -> Iterator[None]:
    try:
        for path in paths:  # OpenSSL's own error does not say which file it could not open
            path.open("rb").close()
        yield
    except ssl.SSLError:
        raise ConfigError(if_invalid) from None
    except OSError as cause:
        raise ConfigError(
            f"Cannot read {cause.filename}: {cause.strerror}. Check the path and the file's rights."
        ) from None
