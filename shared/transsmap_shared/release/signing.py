"""Ed25519 signatures, so that a release is as sure in a file as over TLS."""

import hashlib
from base64 import b64decode, b64encode
from typing import TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.validation import AnyMessage, ValidationRelease
from transsmap_shared.release.wire import Release, Withdrawal

Signable = TypeVar("Signable", Release, Withdrawal, ValidationRelease)


def public_key_of(key: Ed25519PrivateKey) -> str:
    return b64encode(key.public_key().public_bytes_raw()).decode()


def key_fingerprint(public_key: str) -> str:
    """80 bits of a key's hash, in groups of four, to read out on the phone."""
    return hashlib.sha256(public_key.encode()).digest()[:10].hex(" ", 2)


def sign(message: Signable, key: Ed25519PrivateKey) -> Signable:
    keyed = message.model_copy(update={"public_key": public_key_of(key)})
    return keyed.model_copy(update={"signature": b64encode(key.sign(keyed.signed_bytes())).decode()})


def verify(release: AnyMessage, public_key: str | None) -> None:
    """Fail unless the release is signed by `public_key`.

    With no key to expect, an unsigned release passes, and a signed one must match the key it carries.
    """
    if public_key is None and release.public_key is None and release.signature is None:
        return
    if release.public_key is None or release.signature is None:
        raise ReleaseError("The release has no signature. Ask the source for one made by `agent release`.")
    if public_key is not None and release.public_key != public_key.strip():
        raise ReleaseError(
            "The release's signature is by another key than the one expected. If the source confirms "
            "that it changed its key, set public_key to what `transsmap agent key` prints there."
        )
    try:
        key = Ed25519PublicKey.from_public_bytes(b64decode(release.public_key, validate=True))
        key.verify(b64decode(release.signature, validate=True), release.signed_bytes())
    except (InvalidSignature, ValueError):
        raise ReleaseError(
            "The release has a bad signature: it was changed after signing. Ask the source to send it again."
        ) from None
