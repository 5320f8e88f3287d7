"""The agent as a real process on loopback."""

import json
import resource
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import polars as pl
import pytest
import schemathesis
from hypothesis import given
from hypothesis import strategies as st

from support.processes import run
from support.site import ROUTE, Site, bearer, make_rows
from transsmap_shared.service.certificates import make_certificates
from transsmap_shared.service.tls import client_context

RELEASE_FIELDS = {
    "format",
    "id",
    "site",
    "study",
    "fingerprint",
    "date",
    "sequence",
    "coefficients",
    "people",
    "meanings",
}
LOG_FIELDS = {
    "started": {"url"},
    "stopped": set(),
    "request": {"method", "route", "status", "holder", "client", "ms"},
    "refusal": {"reason", "client", "holder", "count"},
    "audit": {"entry", "hash"},
    "library": {"level", "where"},
}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    with site.serving() as (_, client):
        client.headers.update(bearer(site.run("token", "reader")))
        yield site, client


def test_a_release_is_frozen_and_each_change_by_the_owner_holds_without_a_restart(site):
    with site.serving() as (service, client):
        client.headers.update(bearer(site.run("token", "KY")))
        first = client.get(ROUTE).text
        site.set_rows(site.rows, make_rows(60, 1))
        assert client.get(ROUTE, params={"refresh": 1, "ward": "a"}).text == first
        second = site.run("release")
        assert client.get(ROUTE).text.strip() == second != first.strip()
        assert service.stop() == 0
    (site.folder / "rows.csv").unlink()
    with site.serving() as (_, again):
        assert again.get(ROUTE, headers=client.headers).text.strip() == second
        site.run("withdraw")
        assert again.get(ROUTE, headers=client.headers).status_code == 410
    site.set_rows(site.rows, make_rows(200, 2))
    with site.serving() as (_, again):
        assert again.get(ROUTE, headers=client.headers).status_code == 410
        site.run("revoke", "KY")
        assert again.get(ROUTE, headers=client.headers).status_code == 401
    site.set_study(name="renamed")
    assert "No release of 'renamed' was made" in site.refused("serve")
    assert [entry["kind"] for entry in site.audit() if entry["event"] == "release"] == ["blurred"] * 2


def test_only_listed_studies_are_served_and_one_that_fails_does_not_stop_the_rest(site):
    site.set_rows(site.rows.with_columns(w=make_rows(300, 1)["y"]))
    site.release()
    site.set_study(name="second", outcome={"column": "w"})
    site.set_study("broken.toml", name="broken", outcome={"column": "lost"})
    site.set_config(others=["broken.toml"])
    with site.serving() as (service, client):
        client.headers.update(bearer(site.run("token", "KY")))
        statuses = [client.get(f"/v1/studies/{name}/release").status_code for name in ("trial", "second", "broken")]
        assert statuses == [404, 200, 404] and '"not released", "study": "broken"' in service.log
        limited = bearer(site.run("token", "NY", "--study", "broken"))
        assert client.get("/v1/studies/second/release", headers=limited).status_code == 401
        site.set_study()
        site.release("--study", "trial")
        assert client.get(ROUTE).status_code == 200


def test_no_reply_log_line_or_audit_entry_carries_a_cell_a_count_or_what_a_client_sent(tmp_path):
    rows = make_rows(4371).with_columns(person="CANARY" + pl.col("person"))
    rows[0, "z"], rows[1, "y"] = 0.918273645, None
    site = Site(tmp_path, rows)
    site.set_study(id="person")
    token = site.run("token", "KY")
    with site.serving() as (service, client):
        paths = [ROUTE, "/healthz", "/openapi.json", "/docs", "/CANARY", "/v1/studies/CANARY%0A/release"]
        replies = [
            client.request(method, f"{path}?CANARY=1", headers=headers | {"User-Agent": "CANARY"})
            for path in [*paths, f"{ROUTE}/", "/v1/studies/..%2Frows.csv/release"]
            for method in ("GET", "POST", "DELETE", "CANARY")
            for headers in (bearer(token), bearer("CANARY"), {"X-Forwarded-For": "CANARY"})
        ]
        with socket.create_connection(("127.0.0.1", site.port)) as raw:
            raw.sendall(b"CANARY\r\n\r\n")
            garbled = raw.recv(1000).decode()
        service.stop()
        log = service.log
    assert set(replies[0].json()) == RELEASE_FIELDS | {"public_key", "signature"}
    assert {reply.status_code for reply in replies} == {200, 401, 404, 405, 429}
    assert all(set(reply.json()) == {"detail"} for reply in replies if reply.is_error)
    for line in map(json.loads, log.splitlines()):
        assert set(line) == {"time", "event"} | LOG_FIELDS[line["event"]]
    everything = "".join([log, garbled, site.run("audit"), *(f"{r.headers.raw}{r.text}" for r in replies)])
    for secret in ("CANARY", "918273645", " 4370", " 4371", "4,37", token.split("_", 2)[2]):
        assert secret not in everything


def test_a_release_is_not_served_while_its_audit_entry_cannot_be_written(site):
    with site.serving() as (service, client):
        client.headers.update(bearer(site.run("token", "KY")))
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        reply = client.get(ROUTE)
        assert (reply.status_code, set(reply.json())) == (503, {"detail"})
        assert client.get(ROUTE, headers=bearer("wrong")).status_code == 401
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        with ThreadPoolExecutor(32) as pool:
            assert {reply.status_code for reply in pool.map(client.get, [ROUTE] * 320)} == {200}
        service.kill()
    assert [entry["event"] for entry in site.audit()].count("fetch") == 320


def test_tls_with_client_certificates(site):
    ours, theirs = site.folder / "certs", site.folder / "other"
    run("certs", ours, "mn.example", "reader")
    make_certificates(theirs, ["reader"])
    tls = {"cert": "certs/mn.example.crt", "key": "certs/mn.example.key", "client_ca": "certs/ca.crt"}
    site.set_config(tls=tls)
    trusted = client_context(ours / "ca.crt", ours / "reader.crt", ours / "reader.key")
    trusted.verify_flags |= ssl.VERIFY_X509_STRICT
    with site.serving("https", trusted) as (service, client):
        assert client.get(ROUTE).status_code == 401
        assert client.get(ROUTE, headers=bearer(site.run("token", "KY"))).status_code == 200
        for url, context in [
            (service.url, client_context(ours / "ca.crt")),
            (service.url, client_context(ours / "ca.crt", theirs / "reader.crt", theirs / "reader.key")),
            (service.url, client_context(theirs / "ca.crt", ours / "reader.crt", ours / "reader.key")),
            (service.url.replace("https", "http"), trusted),
        ]:
            with pytest.raises(httpx.TransportError):
                httpx.get(f"{url}/healthz", verify=context, trust_env=False)


def test_a_port_in_use_is_named(running):
    site, _ = running
    assert f"127.0.0.1:{site.port}: the port is already in use" in site.refused("serve")


@pytest.mark.parametrize(
    "body", [b"Content-Length: 1000000000\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n800\r\n" + b"x" * 2048]
)
def test_an_oversized_body_is_refused_before_it_has_all_been_sent(running, body):
    site, client = running
    with socket.create_connection(("127.0.0.1", site.port), timeout=30) as raw:
        head = f"GET {ROUTE} HTTP/1.1\r\nHost: mn\r\nAuthorization: {client.headers['Authorization']}\r\n"
        raw.sendall(head.encode() + body)
        assert raw.recv(1000).startswith(b"HTTP/1.1 413")


def test_schemathesis_finds_no_server_error(running):
    _, client = running
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    modes = schemathesis.GenerationMode
    cases = [schema[path]["GET"].as_strategy(mode) for path in schema for mode in modes if "{" in path]

    @given(st.one_of(cases))
    def check(case):
        headers = {"Authorization": client.headers["Authorization"]}
        assert case.call(base_url=str(client.base_url), headers=headers).status_code < 500

    check()
