import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import repeat

import httpx
import psutil
import pytest
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, FiniteFloat

from transsmap_shared.service import allowance, connections, gate, guard
from transsmap_shared.service.app import new_app
from transsmap_shared.service.certificates import make_certificates
from transsmap_shared.service.database import Database
from transsmap_shared.service.guard import Guard
from transsmap_shared.service.listener import Listener
from transsmap_shared.service.tls import ServerSettings, client_context
from transsmap_shared.service.tokens import SCHEMA, Tokens


class Body(BaseModel):
    value: FiniteFloat


def large():
    return StreamingResponse(repeat(bytes(1 << 16), 1 << 14))


@contextmanager
def running(app, tls=None):
    """The port that `app` is served on, and a function that stops it early."""

    def stop():
        server.should_exit = True
        thread.join()

    with socket.create_server(("127.0.0.1", 0)) as taken:
        server, port = Listener(taken, tls).server(app), taken.getsockname()[1]
        (thread := threading.Thread(target=server.run)).start()
        try:
            yield port, stop
        finally:
            stop()


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A guarded app on a real socket: its client, its tokens and the refusals that it recorded."""
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(guard, "LARGE_BODY_BYTES", 50)
    monkeypatch.setattr(guard, "MAX_LARGE_BODIES", 1)
    monkeypatch.setattr(gate, "RECORDS_AN_HOUR", 5)
    app, tokens, recorded = new_app("test"), Tokens(Database(tmp_path / "state", SCHEMA)), []

    @app.post("/echo")
    async def echo(body: Body, wait: float = 0):
        await asyncio.sleep(wait)
        return body

    @app.get("/fail")
    def fail():
        raise ValueError("CANARY")

    app.get("/large")(large)
    guarded = Guard(app, gate.Gate(tokens, on_refusal=recorded.append), max_body=100, open_paths="/healthz|/large")
    with running(guarded) as (port, stop):
        headers = {"Authorization": f"Bearer {tokens.issue('KY')}", "Content-Type": "application/json"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60) as client:
            yield client, tokens, lambda: stop() or recorded


def test_a_flood_is_limited_and_summed_up_and_locks_no_known_token_out(service):
    client, tokens, stop = service
    statuses = [client.get("/fail", headers={"Authorization": "Bearer guess"}).status_code for _ in range(80)]
    assert statuses == [401] * 50 + [429] * 30
    assert client.post("/echo", json={"value": 1}).json() == {"value": 1}
    expired = tokens.issue("NY", expires=datetime.now(UTC))
    assert client.get("/fail", headers={"Authorization": f"Bearer {expired}"}).status_code == 401
    expected = [("unknown token", 1)] * 5 + [("expired token", 1), ("too many to list", 75)]
    assert [(each.reason, each.count) for each in stop()] == expected


def test_errors_repeat_neither_the_request_nor_an_exception(service, capsys):
    client, _, stop = service
    replies = [client.get("/fail")]
    replies += [client.post("/echo", content=body) for body in ('{"value": "CANARY"}', '{"value": NaN}')]
    stop()
    log = capsys.readouterr().err
    assert [reply.status_code for reply in replies] == [500, 422, 422]
    assert "CANARY" not in log + "".join(reply.text for reply in replies)
    assert json.loads(log.splitlines()[0])["kind"] == "ValueError"


@pytest.mark.parametrize(("size", "status"), [(100, 200), (101, 413)])
def test_the_body_limit_holds_with_and_without_a_stated_length(service, size, status):
    body = b'{"value": 1}'.ljust(size)
    for content in (body, iter([body[:5], body[5:]])):
        assert service[0].post("/echo", content=content).status_code == status


def test_a_silent_peer_is_cut_off_but_a_slow_answer_is_not(service):
    client = service[0]
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as silent:
        assert client.post("/echo?wait=1.2", json={"value": 1}).status_code == 200
        assert silent.recv(1) == b""


def connect(client, sending=""):
    raw = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    raw.sendall(sending.encode())
    return raw


def is_dropped(port):
    """Whether the service, which runs in this process, soon holds no connection on its port."""
    for _ in range(300):
        if not any(each.raddr and each.laddr.port == port for each in psutil.Process().net_connections()):
            return True
        time.sleep(0.1)
    return False


def test_a_stranger_is_answered_before_any_of_its_body_comes(service):
    for path, status in [("/healthz", b"405"), ("/echo", b"401")]:
        with connect(service[0], f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 90\r\n\r\n") as stalled:
            assert stalled.recv(12).split()[1] == status
            assert stalled.makefile("rb").read()  # which ends only when the service hangs up


def test_a_peer_that_never_takes_its_reply_is_cut_off(service):
    with connect(service[0], "GET /large HTTP/1.1\r\nHost: x\r\n\r\n") as deaf:
        assert deaf.recv(12) == b"HTTP/1.1 200"
        assert is_dropped(service[0].base_url.port)


def test_over_tls_a_stalled_handshake_and_a_deaf_peer_are_cut_off_too(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 1)
    make_certificates(tmp_path, ["localhost"])
    tls = ServerSettings(
        listen="127.0.0.1:0", tls={"cert": tmp_path / "localhost.crt", "key": tmp_path / "localhost.key"}
    )
    app = new_app("test")
    app.get("/large")(large)
    with running(app, tls.server_context()) as (port, _), ExitStack() as stack:
        silent, raw = (stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(2))
        deaf = stack.enter_context(client_context(tmp_path / "ca.crt").wrap_socket(raw, server_hostname="localhost"))
        deaf.sendall(b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n")
        assert silent.recv(1) == b""
        assert is_dropped(port)


def test_a_full_service_drops_strangers_and_never_a_request_with_a_token(service, monkeypatch):
    client = service[0]
    for name, value in {"MAX_CONNECTIONS": 4, "IDLE_SECONDS": 60, "GRACE_SECONDS": 0.2}.items():
        monkeypatch.setattr(connections, name, value)
    head = "".join(f"{key}: {value}\r\n" for key, value in client.headers.items())
    with ExitStack() as stack:
        slow = stack.enter_context(
            connect(client, f"POST /echo HTTP/1.1\r\nHost: x\r\n{head}Content-Length: 11\r\n\r\n")
        )
        strangers = [stack.enter_context(connect(client)) for _ in range(12)]
        assert client.post("/echo", json={"value": 1}).status_code == 200
        assert [each.recv(1) for each in strangers[:10]] == [b""] * 10
        slow.sendall(b'{"value":1}')
        assert slow.recv(12) == b"HTTP/1.1 200"


def test_large_bodies_wait_their_turn_and_small_ones_do_not(service):
    client, body = service[0], b'{"value": 1}'.ljust(80)
    head = "".join(f"{key}: {value}\r\n" for key, value in client.headers.items())
    with connect(client, f"POST /echo HTTP/1.1\r\nHost: x\r\n{head}Content-Length: 80\r\n\r\n{' ' * 60}"):
        assert client.post("/echo", json={"value": 1}).status_code == 200
        with pytest.raises(httpx.ReadTimeout):
            client.post("/echo", content=body, timeout=0.5)
    assert client.post("/echo", content=body).status_code == 200


def test_the_holder_of_a_dead_token_is_told_why(service):
    client, tokens, _ = service
    expired, revoked = tokens.issue("NY", expires=datetime(2020, 5, 17, tzinfo=UTC)), tokens.issue("MN")
    tokens.revoke("MN")
    told = [
        client.get("/fail", headers={"Authorization": f"Bearer {t}"}).text for t in (expired, revoked, revoked[:-2])
    ]
    assert "expired on 2020-05-17" in told[0] and "revoked" in told[1] and "revoked" not in told[2]


def test_an_allowance_renews_and_new_keys_past_its_memory_share_one(monkeypatch):
    monkeypatch.setattr(allowance, "MAX_KEYS", 3)
    limit = allowance.Allowance(2, 3600)
    assert [limit.take(key) for key in "abcdefa"] == [True] * 5 + [False, True]
    instant = allowance.Allowance(1, 0)
    assert instant.take("a") and instant.take("a")
