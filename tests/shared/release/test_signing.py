from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.signing import public_key_of, sign, verify
from transsmap_shared.release.wire import Guarantee, Release

KEY, OTHER = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
UNSIGNED = Release(
    format=1, id="1", site="São", study="s", fingerprint="f", date="2030-01-02", coefficients={"b": None, "a": 0.1}
)
SIGNED = sign(UNSIGNED, KEY)


def test_the_signature_covers_these_exact_bytes_and_survives_a_file():
    read = Release.from_json(SIGNED.to_json())
    verify(read, public_key_of(KEY) + "\n")
    expected = (
        '{"coefficients":{"a":0.1,"b":null},"date":"2030-01-02","fingerprint":"f","format":1,"id":"1",'
        f'"public_key":"{public_key_of(KEY)}","site":"S\\u00e3o","study":"s"}}'
    )
    KEY.public_key().verify(b64decode(read.signature), expected.encode())


@pytest.mark.parametrize(
    "change",
    [
        {"site": "KY"},
        {"date": "2031-01-02"},
        {"sequence": 1},
        {"errors": {"b": None, "a": 0.5}},
        {"exact": True},
        {"coefficients": {"b": 0.0, "a": 0.1}},
        {"privacy": Guarantee(epsilon=1.0, delta=1e-6, rho=0.02)},
        {"signature": "not base64 é"},
        {"signature": None},
        {"public_key": "AAAA"},
    ],
)
@pytest.mark.parametrize("expected", [None, public_key_of(KEY)], ids=["no key", "known key"])
def test_any_change_after_signing_is_refused(change, expected):
    with pytest.raises(ReleaseError, match="signature"):
        verify(SIGNED.model_copy(update=change), expected)


@pytest.mark.parametrize("release", [UNSIGNED, sign(UNSIGNED, OTHER)], ids=["unsigned", "another key"])
def test_an_expected_key_must_be_the_signer(release):
    verify(release, None)
    with pytest.raises(ReleaseError):
        verify(release, public_key_of(KEY))
