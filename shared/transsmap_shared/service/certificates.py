"""A small certificate authority for a trial network."""

import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from transsmap_shared.errors import ConfigError, StorageError
from transsmap_shared.files import read_small, write_atomically

CA_NAME = "transsmap trial CA"
CA_DAYS = 3650
DAYS = 397
RENEWAL_DAYS = 90  # before its end
LOOPBACK = ("localhost", "127.0.0.1", "::1")

Deed = Literal["made", "renewed", "kept"]

_HOST = re.compile(r"[A-Za-z0-9_][\w-]{0,62}(\.[\w-]{1,63})*", re.ASCII)
_MAX_PEM_BYTES = 1 << 20


def read_certificates(path: Path, fix: str = "Give one in PEM form.") -> list[x509.Certificate]:
    """Those in a file, which has at least one, without any key that it holds too."""
    try:
        return x509.load_pem_x509_certificates(read_small(path, _MAX_PEM_BYTES, ConfigError))
    except ValueError:
        raise ConfigError(f"{path} holds no certificate. {fix}") from None


def files_of(folder: Path, name: str) -> tuple[Path, Path]:
    """Where a name's certificate and key are kept."""
    stem = name.replace(":", "_")
    return folder / f"{stem}.crt", folder / f"{stem}.key"


def make_certificates(folder: Path, names: Sequence[str]) -> dict[str, Deed]:
    """Make "ca" and each name's certificate where there is none, and renew those near their end."""
    hosts = {name: [_subject_name(host) for host in dict.fromkeys([name, *LOOPBACK])] for name in names}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", mode=0o600):
            deeds = {name: _deed(folder, name) for name in ["ca", *hosts]}
            if deeds["ca"] == "made" and any(folder.glob("*.crt")):
                raise ConfigError(f"{folder} holds certificates but no ca.crt. Use an empty folder.")
            for name, deed in deeds.items():
                if deed != "kept":
                    _issue(folder, name, hosts.get(name, []), renew=deed == "renewed")
    except OSError as cause:
        raise StorageError(f"Cannot write in {folder}: {cause.strerror}. Check the folder's rights.") from None
    return deeds


def _deed(folder: Path, name: str) -> Deed:
    cert_file, key_file = files_of(folder, name)
    if not cert_file.exists():
        if key_file.exists():
            raise ConfigError(f"{key_file} has no certificate. Delete it to have both made anew.")
        return "made"
    found = read_certificates(cert_file, "Delete it and its key to have both made anew.")[0]
    now = datetime.now(UTC)
    lasts = found.not_valid_before_utc < now < found.not_valid_after_utc - timedelta(days=RENEWAL_DAYS)
    return "kept" if lasts or found.issuer != _named(CA_NAME) else "renewed"


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])


def _subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not _HOST.fullmatch(host) or len(host) > 200 or host.lower() == "ca":
            raise ConfigError(
                f"{host!r} cannot name a certificate. Give the host name or IP address that clients use."
            ) from None
        return x509.DNSName(host)


def _key_of(folder: Path, name: str) -> ec.EllipticCurvePrivateKey:
    cert_file, key_file = files_of(folder, name)
    with suppress(ValueError, TypeError):
        key = serialization.load_pem_private_key(read_small(key_file, _MAX_PEM_BYTES, ConfigError), None)
        certified = read_certificates(cert_file)[0].public_key()
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certified:
            return key
    raise ConfigError(f"{cert_file} and {key_file} were not made by this command. Use another folder.")


def _issue(folder: Path, name: str, hosts: list[x509.GeneralName], *, renew: bool) -> None:
    """Write a certificate for a server or a client, or with no hosts, for the authority itself."""
    is_ca, now = not hosts, datetime.now(UTC)
    # A renewal keeps the key, so no crash can part a certificate from it, and no CA from its leaves.
    key = _key_of(folder, name) if renew else ec.generate_private_key(ec.SECP256R1())
    signer = key if is_ca else _key_of(folder, "ca")
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(_named(CA_NAME if is_ca else name))
        .issuer_name(_named(CA_NAME) if is_ca else read_certificates(folder / "ca.crt")[0].subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # clocks differ
        .not_valid_after(now + timedelta(days=CA_DAYS if is_ca else DAYS))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if not is_ca:
        purposes = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        builder = builder.add_extension(purposes, critical=False)
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    (cert_file, key_file), pem = files_of(folder, name), serialization.Encoding.PEM
    write_atomically(key_file, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    write_atomically(cert_file, builder.sign(signer, hashes.SHA256()).public_bytes(pem), private=False)
