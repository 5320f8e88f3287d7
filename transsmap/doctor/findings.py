"""What a check finds, and the checks that both kinds of config need."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from typing import Literal

import httpx
from cryptography import x509

from transsmap_shared.data.dataset import Dataset
from transsmap_shared.data.figures import compare, refusal
from transsmap_shared.errors import ConfigError, TranssmapError
from transsmap_shared.files import read_small
from transsmap_shared.service.listener import listening
from transsmap_shared.service.tls import ServerSettings
from transsmap_shared.table import TableSettings

NOTICE_DAYS = 30
MAX_PEM_BYTES = 1 << 20


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def attempt(subject: str, check: Callable[[], str | Finding]) -> Finding:
    """A check passes by returning what it saw, and fails by raising."""
    try:
        seen = check()
    except TranssmapError as error:
        return Finding("FAIL", subject, str(error))
    return Finding("ok", subject, seen) if isinstance(seen, str) else seen


def against_figures(data: Dataset, settings: TableSettings, *, releases: bool) -> Iterator[Finding]:
    found = [each for each in compare(data.study, data.map) if each.in_study]
    far = [each for each in found if each.doubt and each.column not in settings.confirmed]
    if stops := [each for each in far if each.stops and releases]:
        yield Finding("FAIL", "figures", refusal(stops, settings))
    yield from (Finding("warn", "figures", each.message(settings)) for each in far if each not in stops)
    if found and not far:
        yield Finding("ok", "figures", "No column lies far from the study's figures, unless it is confirmed.")


def attempt_each(subject: str, checks: Iterator[Finding]) -> Iterator[Finding]:
    """Like `attempt`, for checks that build on each other."""
    try:
        yield from checks
    except TranssmapError as error:
        yield Finding("FAIL", subject, str(error))


def file_rights(state: Path, secrets: Iterable[Path | None]) -> Iterator[Finding]:
    present = [path for path in dict.fromkeys([state, *secrets]) if path and os.access(path, os.F_OK)]
    exposed = [path for path in present if os.name == "posix" and path.stat().st_mode & 0o077]
    for path in exposed:
        fix = f"chmod {700 if path.is_dir() else 600} {quote(str(path))}"
        yield Finding("warn", "file rights", f"Other users have permission to read {path}. Run: {fix}")
    if present and not exposed:
        yield Finding("ok", "file rights", "Only their owner can read the state, keys and tokens.")


def serving(settings: ServerSettings) -> Iterator[Finding]:
    if tls := settings.tls:
        yield certificate("certificate", tls.cert)
    yield attempt("listen", lambda: _listen(settings))


def _listen(settings: ServerSettings) -> str | Finding:
    scheme = "https" if settings.server_context() else "http"
    try:
        with listening(settings):
            return f"{settings.listen} is free: nothing serves {scheme} there yet."
    except ConfigError as error:
        if "already in use" not in str(error):
            raise
        if settings.tls and settings.tls.client_ca:  # it would not answer without a client certificate
            return Finding("warn", "listen", f"Unless this service is what runs there: {error}")
        if not _is_healthy(settings):
            raise
    return f"A service is up at {scheme}://{settings.listen}."


def _is_healthy(settings: ServerSettings) -> bool:
    """Whether /healthz answers on this machine. It sends no secret, so any certificate will do."""
    host, port = settings.address
    scheme, own = "https" if settings.tls else "http", {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        url = httpx.URL(scheme=scheme, host=own, port=port, path="/healthz")
        return httpx.get(url, verify=False, trust_env=False).text == '{"status":"ok"}'
    except httpx.HTTPError:
        return False


def certificate(subject: str, path: Path) -> Finding:
    def check() -> str | Finding:
        try:
            found = x509.load_pem_x509_certificate(read_small(path, MAX_PEM_BYTES, ConfigError))
        except ValueError:
            raise ConfigError(f"{path} holds no certificate. Give one in PEM form.") from None
        now, start, end = datetime.now(UTC), found.not_valid_before_utc, found.not_valid_after_utc
        if now < start:
            raise ConfigError(f"{path} is not valid before {start:%Y-%m-%d}. Check this machine's clock.")
        if now > end:
            raise ConfigError(f"{path} expired on {end:%Y-%m-%d}. Renew it, and restart the service.")
        if (end - now).days < NOTICE_DAYS:
            return Finding("warn", subject, f"{path} expires on {end:%Y-%m-%d}. Renew it before then.")
        listed = (each.value for each in found.extensions)
        names = [str(n.value) for names in listed if isinstance(names, x509.SubjectAlternativeName) for n in names]
        return f"{path} is valid until {end:%Y-%m-%d}, for {', '.join(names) or 'no host name'}."

    return attempt(subject, check)
