import resource
import socket
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import psutil
import pytest

from support.network import Target, signed
from support.peer import hangs, peer, sends
from support.processes import COMMAND, run
from support.service import served
from transsmap.model import Model, load_model
from transsmap_coordinator.config import CoordinatorConfig
from transsmap_coordinator.server.members import members_of
from transsmap_coordinator.store import FILE, Store


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path)


def stored_models(target):
    """The ids in the state, having checked that it and each model are whole."""
    store = Store(target.folder / "state")
    with closing(sqlite3.connect(target.folder / "state" / FILE)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        ids = {id for (id,) in db.execute("SELECT id FROM models")}
    assert all(Model.from_json(store.document(id)).weights for id in ids)
    return ids


def ended(processes):
    """Whether they all end soon. One whose parent is dead may stay a zombie, in a container."""
    deadline = time.monotonic() + 30
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
    return True


def test_kill_9_during_fits_loses_no_acknowledged_model(target):
    acknowledged, journal = set(), target.folder / "state" / f"{FILE}-journal"

    def keep_fitting(client, once):
        with suppress(httpx.TransportError):
            while True:
                acknowledged.add(client.post("/v1/fits").json()["id"])
                once.set()

    def until_a_commit():
        deadline = time.monotonic() + 10
        while not journal.exists() and time.monotonic() < deadline:
            pass

    for wait in (until_a_commit, lambda: time.sleep(0.02), until_a_commit):
        with served(target) as up, ThreadPoolExecutor() as pool:
            service, client = up.service, up.analyst
            assert all(client.get(f"/v1/models/{id}").status_code == 200 for id in acknowledged)
            pool.submit(keep_fitting, client, once := threading.Event())
            assert once.wait(60)
            wait()
            children = psutil.Process(service.process.pid).children()
            service.kill()
        assert ended(children)
        assert acknowledged <= stored_models(target)


def test_a_full_disk_fails_the_fit_and_nothing_else(target):
    with served(target) as up:
        service, client = up.service, up.analyst
        first = client.post("/v1/fits").json()["id"]
        unlimited = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
        for size in (0, (target.folder / "state" / FILE).stat().st_size):  # no write at all, then no growth
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, unlimited[1]))
            assert client.post("/v1/fits").status_code == 503
            assert client.post(f"/v1/models/{first}/predictions", json={"rows": [{}]}).status_code == 200
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, unlimited)
        second = client.post("/v1/fits").json()["id"]
    assert stored_models(target) == {first, second}


def test_a_full_disk_leaves_the_earlier_model_file(target):
    out = target.folder / "model.json"
    out.write_text("earlier")
    target.set_config(sources={})
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    assert "free space" in run("fit", target.config, "--out", out, check=False, **full).stderr
    assert out.read_text() == "earlier"
    assert not list(target.folder.glob(".*"))


def test_commands_at_once_share_a_new_state(target):
    out = target.folder / "model.json"
    commands = [["fit", target.config, "--out", out]] * 2 + [["coordinator", "token", target.config, "app"]]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda command: run(*command), commands))
    store = Store(target.folder / "state")
    assert len(store.tokens.all()) == 1
    assert all(each.release_id for each in members_of(CoordinatorConfig.load(target.config), store, "trial"))
    assert set(load_model(out).weights) == {"target", "KY", "MS"}


def test_a_shutdown_finishes_the_fit_in_hand(target):
    def stop_the_service_first(request):
        service.process.terminate()
        time.sleep(0.5)
        sends(signed("MN"))(request)

    with peer(stop_the_service_first) as source:
        target.set_config(sources={"MN": {"url": source.url}})
        with served(target) as up:
            service, client = up.service, up.analyst
            fitted = client.post("/v1/fits").json()["id"]
            assert service.process.wait(60) == 0
    assert stored_models(target) == {fitted}


@pytest.fixture
def stalling(target):
    """A service whose one source hangs until told otherwise, so that a fit stays running."""
    with peer(hangs) as source:
        target.set_config(sources={"MN": {"url": source.url}}, deadline=3600, retries=0)
        with served(target) as up:
            yield up, source


def until(found):
    deadline = time.monotonic() + 60
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def workers(up):
    described = (child.as_dict(["pid", "cmdline"]) for child in psutil.Process(up.service.process.pid).children())
    return [psutil.Process(each["pid"]) for each in described if "spawn_main" in " ".join(each["cmdline"] or ())]


def test_a_fit_that_is_left_cancelled_or_killed_does_not_block_the_next(stalling):
    up, source = stalling

    def states():
        return [each["state"] for each in up.analyst.get("/v1/fits").json()["fits"]]

    def start():
        return up.analyst.post("/v1/fits?wait=false").json()["id"]

    with socket.create_connection(("127.0.0.1", up.target.port)) as caller:
        caller.sendall(
            f"POST /v1/fits HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {up.tokens['analyst']}\r\n\r\n".encode()
        )
        until(lambda: source.requests)
        second, third = start(), start()
        assert states() == ["waiting", "waiting", "running"]
        assert up.analyst.delete(f"/v1/fits/{third}").json()["state"] == "cancelled"
    until(lambda: len(source.requests) == 2)
    assert states() == ["cancelled", "running", "cancelled"]
    assert "Pulling" in up.analyst.get(f"/v1/fits/{second}").json()["step"]
    (worker,) = workers(up)
    worker.kill()  # as the kernel does when memory runs out
    assert "memory" in until(lambda: up.analyst.get(f"/v1/fits/{second}").json()["problem"])
    source.behaviour = sends(signed("MN"))
    assert {up.fit()} == stored_models(up.target)


def test_a_fit_is_ended_at_its_time_limit(target):
    with peer(hangs) as source:
        target.set_config(sources={"MN": {"url": source.url}}, limits={"fit_seconds": 0.5})
        with served(target) as up:
            reply = up.analyst.post("/v1/fits")
            assert (reply.status_code, "limits.fit_seconds" in reply.text) == (504, True)
            until(lambda: not workers(up))


@pytest.mark.parametrize("redirect", ["> /dev/full", ">&-"])
def test_a_token_that_cannot_be_printed_is_not_issued(target, redirect):
    command = [*COMMAND, "coordinator", "token", target.config, "ward"]
    done = subprocess.run(["sh", "-c", f'"$@" {redirect}', "sh", *command], capture_output=True, text=True)
    assert done.returncode and "None was issued" in done.stderr and "Traceback" not in done.stderr
    assert Store(target.folder / "state").tokens.all() == []
