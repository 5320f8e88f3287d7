"""The checks of the machine that a service runs on: its disk, the files' rights, its port and its certificates."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from shlex import quote
from tempfile import TemporaryFile

import httpx
from cryptography import x509

from transsmap.doctor.checkup import Checkup
from transsmap_shared.errors import ConfigError, StorageError
from transsmap_shared.service.certificates import read_certificates
from transsmap_shared.service.listener import listening
from transsmap_shared.service.tls import ServerSettings

TRIAL_BYTES = 1 << 20
SPARE_BYTES = 100 << 20
NOTICE_DAYS = 30


def check_machine(found: Checkup, config: ServerSettings, *, serves: bool) -> None:
    with found.checking("disk"):
        _disk(found, config.state_file)
    secrets = [file for key, file in config.nested_keys() if file and key in ("token_file", "key")]
    _rights(found, [config.state, *secrets])
    if config.tls:
        _certificate(found, "certificate", config.tls.cert)
    if serves:
        with found.checking("listen"):
            _port(found, config)
    outbound = config.model_copy(update={"tls": None}).nested_keys()
    for cert in dict.fromkeys(file for key, file in outbound if file and key == "cert"):
        _certificate(found, "client certificate", cert)


def _disk(found: Checkup, state: Path) -> None:
    """A write is tried, since a quota does not show in the free space."""
    folder = next(each for each in state.absolute().parents if os.access(each, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise StorageError(f"This user cannot write in {folder}. Change its owner, or the key 'state'.")
    try:
        with TemporaryFile(dir=folder) as trial:
            trial.write(os.urandom(TRIAL_BYTES))
            trial.flush()
            os.fsync(trial.fileno())
    except OSError as cause:
        raise StorageError(f"Cannot write in {folder}: {cause.strerror}. If the disk is full, free space.") from None
    free = shutil.disk_usage(folder).free
    if free < SPARE_BYTES + 2 * (state.stat().st_size if state.exists() else 0):  # as a restore needs
        found.warn("disk", f"The disk of {folder} is nearly full: {free >> 20:,} MB are free.")
    else:
        found.ok("disk", f"{folder} is writable, and {free >> 20:,} MB are free.")


def _rights(found: Checkup, secrets: list[Path]) -> None:
    present = [path for path in dict.fromkeys(secrets) if os.access(path, os.F_OK)]
    exposed = [path for path in present if os.name == "posix" and path.stat().st_mode & 0o077]
    for path in exposed:
        fix = f"chmod {700 if path.is_dir() else 600} {quote(str(path))}"
        found.warn("file rights", f"Other users have permission to read {path}. Run: {fix}")
    if present and not exposed:
        found.ok("file rights", "Only their owner can read the state, keys and tokens.")


def _port(found: Checkup, config: ServerSettings) -> None:
    scheme = "https" if config.tls else "http"
    try:
        with listening(config):
            found.ok("listen", f"{config.listen} is free: nothing serves {scheme} there yet.")
    except ConfigError as error:
        if "already in use" not in str(error):
            raise
        if config.tls and config.tls.client_ca:  # it would not answer without a client certificate
            found.warn("listen", f"Unless this service is what runs there: {error}")
        elif _is_healthy(scheme, *config.address):
            found.ok("listen", f"A service is up at {scheme}://{config.listen}.")
        else:
            raise


def _is_healthy(scheme: str, host: str, port: int) -> bool:
    """Whether /healthz answers on this machine. It sends no secret, so any certificate will do."""
    own = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        url = httpx.URL(scheme=scheme, host=own, port=port, path="/healthz")
        return httpx.get(url, verify=False, trust_env=False).text == '{"status":"ok"}'
    except httpx.HTTPError:
        return False


def _certificate(found: Checkup, subject: str, path: Path) -> None:
    with found.checking(subject):
        certificate, now = read_certificates(path)[0], datetime.now(UTC)
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        listed = (each.value for each in certificate.extensions)
        names = [str(n.value) for names in listed if isinstance(names, x509.SubjectAlternativeName) for n in names]
        if now < start:
            found.fail(subject, f"{path} is not valid before {start:%Y-%m-%d}. Check this machine's clock.")
        elif now > end:
            found.fail(subject, f"{path} expired on {end:%Y-%m-%d}. Renew it, and restart the service.")
        elif (end - now).days < NOTICE_DAYS:
            found.warn(subject, f"{path} expires on {end:%Y-%m-%d}. Renew it before then.")
        else:
            found.ok(subject, f"{path} is valid until {end:%Y-%m-%d}, for {', '.join(names) or 'no host name'}.")
