import shutil
import subprocess
from base64 import b64encode

import pytest

from support.network import gathered, signed
from support.peer import peer, sends, tunnels_to
from support.processes import free_port
from support.site import Site
from transsmap_coordinator.sources.gathering import Source
from transsmap_shared.service import certificates
from transsmap_shared.service.tls import ServerSettings


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    certificates.make_certificates(folder, ["mn.invalid", "reader"])
    certificates.make_certificates(folder / "strange", ["reader"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "LOOPBACK", ())
        certificates.make_certificates(folder, ["misnamed"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "DAYS", -0.5)
        certificates.make_certificates(folder, ["expired"])
    return folder


def pair(certs, name):
    return {"cert": certs / f"{name}.crt", "key": certs / f"{name}.key"}


def tls_peer(certs, name="mn.invalid", **more):
    settings = ServerSettings(listen="127.0.0.1:0", tls=pair(certs, name) | more)
    return peer(sends(signed("MN")), settings.server_context())


@pytest.mark.parametrize(
    ("name", "ca", "cause"),
    [
        ("expired", "ca.crt", "has expired"),
        ("misnamed", "ca.crt", "for another name"),
        ("mn.invalid", "strange/ca.crt", "unknown CA"),
        ("mn.invalid", None, "unknown CA"),
        ("mn.invalid", "lost.crt", "Cannot read"),
    ],
)
def test_a_certificate_fault_is_named_and_no_token_is_sent(certs, name, ca, cause):
    with tls_peer(certs, name) as source:
        found = gathered(Source(source.url, "token", name="MN", ca=ca and certs / ca))
    assert cause in found.left_out["MN"]
    assert not source.requests


def test_a_client_certificate_is_shown_and_its_lack_is_named(certs):
    with tls_peer(certs, client_ca=certs / "ca.crt") as source:
        found = gathered(
            Source(source.url, ca=certs / "ca.crt", **pair(certs, "reader")),
            Source(source.url, ca=certs / "ca.crt", name="none"),
            Source(source.url, ca=certs / "ca.crt", name="strange", **pair(certs / "strange", "reader")),
        )
    assert [release.site for release in found.releases] == ["MN"]
    assert ["client certificate" in cause for cause in found.left_out.values()] == [True, True]


def test_the_wrong_scheme_is_named(certs):
    with tls_peer(certs) as secure, peer(sends(signed("MN"))) as plain:
        found = gathered(
            Source(secure.url.replace("https", "http"), name="secure"),
            Source(plain.url.replace("http", "https"), name="plain"),
            deadline=5,
        )
    assert "write https://" in found.left_out["secure"]
    assert "Check that it serves https" in found.left_out["plain"]


def test_the_configured_proxy_is_used_and_sees_no_token(certs, monkeypatch):
    password = f"Basic {b64encode(b'me:hunter2').decode()}"
    with (
        tls_peer(certs) as source,
        peer(sends(signed("KY"))) as plain,
        peer(tunnels_to(source.server_port, password)) as proxy,
    ):
        monkeypatch.setenv("ALL_PROXY", proxy.url)  # which must be ignored
        through = {"ca": certs / "ca.crt", "proxy": proxy.url.replace("//", "//me:hunter2@")}
        wrong = through | {"proxy": proxy.url.replace("//", "//me:hunter3@")}
        found = gathered(
            Source("https://mn.invalid", "token", **through),
            Source(plain.url, "token", **through),
            Source("https://mn.invalid", "token", name="wrong", **wrong),
        )
    assert [release.site for release in found.releases] == ["MN", "KY"]
    assert "Check the password" in found.left_out["wrong"]
    assert "hunter" not in repr(found)
    assert [(each.path, each.headers["Authorization"]) for each in proxy.requests] == [("mn.invalid:443", None)] * 2


def test_a_proxy_may_be_a_bare_host_and_port_and_its_faults_are_not_the_sources(certs):
    with tls_peer(certs) as source, peer(tunnels_to(source.server_port, None)) as proxy:
        found = gathered(
            *(
                Source("https://mn.invalid", name=name, ca=certs / ca, proxy=proxy.url.replace("http://", scheme))
                for name, ca, scheme in [
                    ("MN", "ca.crt", ""),
                    ("tls", "ca.crt", "https://"),
                    ("far", "strange/ca.crt", ""),
                ]
            ),
            deadline=5,
        )
    assert [release.site for release in found.releases] == ["MN"]
    assert found.left_out["tls"].startswith("The outbound proxy")
    assert "http:// in 'proxy'" in found.left_out["tls"]
    assert found.left_out["far"].startswith("https://mn.invalid has a certificate")


def test_an_https_proxy_is_verified_by_ca(certs):
    secure = ServerSettings(listen="127.0.0.1:0", tls=pair(certs, "reader")).server_context()
    with tls_peer(certs) as source, peer(tunnels_to(source.server_port, None), secure) as proxy:
        found = gathered(
            Source("https://mn.invalid", ca=certs / "ca.crt", proxy=proxy.url),
            Source("https://mn.invalid", ca=certs / "strange/ca.crt", proxy=proxy.url, name="other"),
        )
    assert [release.site for release in found.releases] == ["MN"]
    assert found.left_out["other"].startswith("The outbound proxy has a certificate that comes from an unknown CA")


def test_a_real_agent_is_pulled_through_nginx_as_the_docs_set_it_up(certs, tmp_path, pytestconfig):
    site, port = Site(tmp_path), free_port()
    site.set_config(behind_tls_proxy=True)
    page = (pytestconfig.rootpath / "docs" / "deployment.md").read_text()
    server = page.split("```nginx\n")[1].split("```")[0]
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8101", f":{site.port}")
    server = server.replace("/etc/ssl/transsmap/mn.example.org", f"{certs}/mn.invalid")
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch} {server} }}"
    )
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("needs nginx")
    source = Source(f"https://localhost:{port}/transsmap", site.run("token", "NY"), ca=certs / "ca.crt")
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            with site.serving():
                found = gathered(source, retries=5)
            after = gathered(source)
        finally:
            nginx.terminate()
    assert found.releases[0].public_key == site.run("key")
    assert "answered 502" in after.left_out[source.url]
