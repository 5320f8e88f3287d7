import shutil
import ssl
import subprocess
from http.client import HTTPSConnection
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from support.peer import answers, peer
from transsmap_shared.errors import ConfigError
from transsmap_shared.service import certificates
from transsmap_shared.service.certificates import make_certificates
from transsmap_shared.service.tls import ServerSettings, client_context


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.8.8", "localhost", "[::1]"])
def test_plain_http_is_allowed_on_loopback(host):
    assert ServerSettings(listen=f"{host}:8101").server_context() is None


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "127.0.0.1.example", "localhost.example"])
def test_plain_http_elsewhere_needs_the_proxy_setting(host):
    with pytest.raises(ConfigError, match="loopback only"):
        ServerSettings(listen=f"{host}:8101").server_context()
    assert ServerSettings(listen=f"{host}:8101", behind_tls_proxy=True).server_context() is None


def test_a_wrong_file_is_named(tmp_path):
    make_certificates(tmp_path, ["a", "b"])
    for files, message in [
        (("ca.crt", "a.crt", "lost.key"), r"Cannot read .*lost\.key"),
        (("ca.crt", "a.crt", "b.key"), "not a certificate and its key"),
        (("a.key",), "holds no CA certificate"),
    ]:
        with pytest.raises(ConfigError, match=message):
            client_context(*(tmp_path / name for name in files))


def test_trial_certificates_pass_strict_verification_for_their_own_names(tmp_path):
    make_certificates(tmp_path, ["mn.example"])
    ca, leaf = (x509.load_pem_x509_certificate((tmp_path / f).read_bytes()) for f in ("ca.crt", "mn.example.crt"))
    policy = PolicyBuilder().store(Store([ca]))
    for name in (x509.DNSName("mn.example"), x509.DNSName("localhost"), x509.IPAddress(ip_address("::1"))):
        policy.build_server_verifier(name).verify(leaf, [])
    policy.build_client_verifier().verify(leaf, [])
    with pytest.raises(VerificationError):
        policy.build_server_verifier(x509.DNSName("ky.example")).verify(leaf, [])
    assert [key.stat().st_mode & 0o777 for key in tmp_path.glob("*.key")] == [0o600, 0o600]


def test_a_second_run_keeps_what_exists_and_adds_what_is_missing(tmp_path):
    make_certificates(tmp_path, ["a"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert make_certificates(tmp_path, ["a", "192.0.2.1"]) == {"ca": "kept", "a": "kept", "192.0.2.1": "made"}
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("name", ["ca", "../escape", "St Mary", "", "a\n"])
def test_a_name_must_be_a_host(tmp_path, name):
    with pytest.raises(ConfigError, match="host name"):
        make_certificates(tmp_path, [name])
    assert not list(tmp_path.iterdir())


def test_a_key_that_is_not_ours_is_never_overwritten(tmp_path):
    (tmp_path / "a.key").write_text("precious")
    with pytest.raises(ConfigError, match=r"a\.key"):
        make_certificates(tmp_path, ["a"])
    assert (tmp_path / "a.key").read_text() == "precious"


def status_over_tls(folder, server, client_ca, ca, client):
    tls = {"cert": folder / f"{server}.crt", "key": folder / f"{server}.key", "client_ca": folder / f"{client_ca}.crt"}
    context = client_context(folder / f"{ca}.crt", folder / f"{client}.crt", folder / f"{client}.key")
    with peer(answers(200), ServerSettings(listen="127.0.0.1:0", tls=tls).server_context()) as serving:
        connection = HTTPSConnection("127.0.0.1", serving.server_port, context=context, timeout=20)
        connection.request("GET", "/")
        return connection.getresponse().status


@pytest.mark.parametrize("days", [-0.5, 30])
@pytest.mark.parametrize(("lifetime", "name"), [("DAYS", "a"), ("CA_DAYS", "ca")])
def test_a_certificate_at_or_near_its_end_is_renewed_and_the_others_still_work(tmp_path, lifetime, name, days):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, lifetime, days)
        make_certificates(tmp_path, ["a"])
    assert make_certificates(tmp_path, ["a", "b"]) == {"ca": "kept", "a": "kept", "b": "made", name: "renewed"}
    assert status_over_tls(tmp_path, server="a", client_ca="ca", ca="ca", client="b") == 200
    assert set(make_certificates(tmp_path, ["a", "b"]).values()) == {"kept"}


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """A root, two issuing CAs under it, and a certificate from each, which ends tomorrow."""
    folder = tmp_path_factory.mktemp("hospital")
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    for name, issuer in {"root": None, "east": "root", "west": "root", "e": "east", "w": "west"}.items():
        command = f"req -x509 -newkey ed25519 -nodes -days 1 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        command += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
        command += (
            f" -addext basicConstraints=critical,CA:{str(len(name) > 1).upper()} -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run([openssl, *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def test_an_issuing_ca_is_trusted_without_its_root_and_its_sibling_is_not(hospital):
    assert status_over_tls(hospital, server="e", client_ca="west", ca="east", client="w") == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        status_over_tls(hospital, server="w", client_ca="west", ca="east", client="w")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        status_over_tls(hospital, server="e", client_ca="west", ca="east", client="e")


def test_a_certificate_from_another_ca_is_never_replaced(hospital, tmp_path):
    make_certificates(tmp_path, [])
    shutil.copy(hospital / "e.crt", tmp_path)
    assert make_certificates(tmp_path, ["e"])["e"] == "kept"
