import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from support.commands import invoke
from support.network import Target, signed
from support.peer import answers, peer, sends
from support.service import served
from support.site import bearer
from transsmap.model import Model, load_model

ROW = {"x": 0.5, "z": 0.5, "ward": "b"}
CANARY = "Jane-Doe-1961"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    target = Target(tmp_path_factory.mktemp("target"))
    with peer(sends(signed("MN"))) as source:
        sources = {"MN": {"url": source.url}, "KY": {"file": "lost.json"}}
        target.rows = target.rows.rename({"z": "Z_LOCAL"})
        target.rows.write_csv(target.folder / "rows.csv")
        limits = {"rows": 500, "body_bytes": 100_000}
        target.set_config(sources=sources, columns={"z": "Z_LOCAL"}, retries=0, seed=3, limits=limits)
        with served(target) as target.served:
            target.service, target.client = target.served.service, target.served.analyst
            target.source, target.first = source, target.client.post("/v1/fits", json={}).json()
            target.model = f"/v1/models/{target.first['id']}"
            yield target


def ask(running, rows, **options):
    return running.client.post(f"{running.model}/predictions", json={"rows": rows, **options})


def test_a_fit_is_stored_with_what_made_it_and_matches_the_command(running, tmp_path):
    first, client = running.first, running.client
    assert (list(first["weights"]), list(first["left_out"])) == (["target", "MN"], ["KY"])
    assert (first["method"], first["folds"], first["seed"]) == ("auto", 5, 3)
    assert next(iter(first)) == "id"
    assert first["releases"][0]["signature"] and first["version"]
    second = client.post("/v1/fits", json={"method": "refit", "folds": "loo"}).json()
    assert (second["method"], second["folds"], second["seed"]) == ("refit", "loo", 3)
    assert client.get(running.model).json() == first
    assert client.get("/v1/models", params={"limit": 1}).json()["models"][0]["id"] == second["id"]
    assert "KY is left out" in invoke("fit", running.config, "--out", tmp_path / "model.json").err
    assert load_model(tmp_path / "model.json").weights == pytest.approx(first["weights"])


@pytest.mark.parametrize("copies", [1, 5])  # a small body and a large one are answered in different threads
def test_predictions_are_the_models_own(running, copies):
    model = Model.from_json(running.client.get(f"{running.model}/file").content)
    rows = running.rows.head(40)
    found = ask(running, rows.to_dicts() * copies, interval=0.8).json()
    expected = [model.predict(rows), *model.predict_interval(rows, 0.8)]
    np.testing.assert_allclose([found["predictions"], found["lower"], found["upper"]], np.tile(expected, copies))


def test_a_bad_row_gets_null_and_a_reason_and_spoils_no_other(running):
    spelled = {"X": "0.5", "z_local": 0.5, "Ward": "B", "note": CANARY}
    rows = [ROW, ROW | {"ward": CANARY}, ROW | {"x": 10**400}, {"z": 0.5, "ward": "a"}, {}, spelled, ROW | {"x": 4.9}]
    reply = ask(running, rows)
    found = reply.json()
    assert [value is None for value in found["predictions"]] == [False, True, True, True, True, False, False]
    assert found["predictions"][0] == found["predictions"][5] == ask(running, [ROW]).json()["predictions"][0]
    assert "levels (a, b, c)" in found["reasons"]["1"]
    assert "'x' must be a number from -5 to 5" in found["reasons"]["2"]
    assert "no value for 'x'" in found["reasons"]["3"]
    assert found["outside"] == [6]
    assert ask(running, rows, impute=True).json()["imputed"] == [3]  # a row with no value at all is refused
    assert ask(running, []).json()["predictions"] == []
    metrics = running.client.get("/metrics").text
    assert 'route="/v1/models/{id}/predictions",status="200"' in metrics
    assert CANARY not in reply.text + running.service.log + metrics


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        '{"rows": [{"x": NaN}]}',
        '{"rows": [{"x": 1e999}]}',
        '{"rows": [{"x": [1]}]}',
        '{"rows": [{"x": "\\ud800"}]}',
        f'{{"rows": "{CANARY}"}}',
        '{"rows": [], "impute": "yes"}',
        '{"rows": [], "level": 0.9}',
        '{"rows": [{}], "interval": 0.9999}',
        '{"rows": []} 1',
        pytest.param('{"rows": ' + "[" * 50_000, id="deep"),
    ],
)
def test_a_body_that_is_not_strict_json_of_the_right_shape_gets_422(running, body):
    reply = running.client.post(f"{running.model}/predictions", content=body)
    assert reply.status_code == 422
    assert CANARY not in reply.text


def test_many_bad_cells_are_refused_at_the_first(running):
    problems = ask(running, [{str(n): [] for n in range(100)}] * 2).json()["detail"]
    assert {tuple(problem["loc"][:3]) for problem in problems} == {("rows", 0, "0")}


@pytest.mark.parametrize("body", [{"sources": {}}, {"data": "other.csv"}, {"seed": "1"}, {"folds": 1}])
def test_a_request_chooses_no_source_or_file(running, body):
    assert running.client.post("/v1/fits", json=body).status_code == 422


def test_too_much_gets_413_before_it_is_sent(running):
    assert (ask(running, [ROW] * 500).status_code, ask(running, [ROW] * 501).status_code) == (200, 413)
    assert running.client.post("/v1/fits", json={"folds": "x" * 9000}).status_code == 413
    token = running.client.headers["Authorization"]
    with socket.create_connection(("127.0.0.1", running.port), 30) as raw:
        head = f"POST /v1/fits HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\nContent-Length: {2**30}\r\n\r\n"
        raw.sendall(head.encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413")


def test_every_route_needs_a_live_token_of_its_role(running):
    def issued(*arguments):
        return bearer(invoke("coordinator", "token", running.config, *arguments).out.strip())

    revoked, usual, pusher = issued("gone", "--role", "analyst"), issued("ward app"), issued("MN", "--role", "source")
    invoke("coordinator", "revoke", running.config, "gone")
    assert re.search(
        r"gone +analyst .* revoked\n.*ward app +predict", invoke("coordinator", "tokens", running.config).out
    )
    paths, stranger = running.client.get("/openapi.json").json()["paths"], running.served.stranger
    routes = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]

    def refused(status, headers):
        replies = {(m, p): stranger.request(m, p.format(id="none", site="MN"), headers=headers) for m, p in routes}
        return {route for route, reply in replies.items() if reply.status_code == status and "token" in reply.text}

    everything = set(routes)
    assert len(routes) == 20
    assert refused(401, {}) == refused(401, revoked) == everything
    assert everything - refused(403, usual) == {
        ("post", "/v1/models/{id}/predictions"),
        ("get", "/v1/models/{id}/inputs"),
    }
    assert everything - refused(403, pusher) == {
        ("put", "/v1/sources/{site}/release"),
        ("get", "/v1/sources/-"),
        ("get", "/v1/network"),
    }


def test_a_fold_column_is_refused_alike_whether_or_not_it_exists(running):
    replies = [running.client.post("/v1/fits", json={"folds": name}) for name in ("nope", "person")]
    assert [reply.status_code for reply in replies] == [422, 422]
    assert replies[0].text == replies[1].text


def test_predictions_are_served_while_a_fit_runs(running, monkeypatch):
    pulling, go_on, usual = threading.Event(), threading.Event(), running.source.behaviour
    monkeypatch.setattr(running.source, "behaviour", lambda r: (pulling.set(), go_on.wait(60), usual(r)))
    with ThreadPoolExecutor() as pool:
        fits = [pool.submit(running.client.post, "/v1/fits") for _ in range(2)]
        assert pulling.wait(60)
        assert ask(running, [ROW]).status_code == 200
        assert not any(fit.done() for fit in fits)
        go_on.set()
        assert len({fit.result().json()["id"] for fit in fits}) == 2


def test_sources_and_metrics_follow_the_last_pull(running, monkeypatch):
    def status():
        families = text_string_to_metric_families(running.client.get("/metrics").text)
        up = {s.labels["site"]: s.value for f in families if f.name == "transsmap_source_up" for s in f.samples}
        return up["MN"], running.client.get("/v1/sources").json()["sources"][0]

    running.client.post("/v1/fits")
    up, source = status()
    assert (up, source["problem"], source["public_key"]) == (1, None, signed("MN").public_key)
    monkeypatch.setattr(running.source, "behaviour", answers(503))
    assert source["release_date"] in running.client.post("/v1/fits").json()["stale"]["MN"]
    monkeypatch.setattr(running.source, "behaviour", answers(410))
    reply = running.client.post("/v1/fits")
    assert (reply.status_code, "MN: It has withdrawn" in reply.json()["detail"]) == (424, True)
    up, source = status()
    assert (up, source["release_id"]) == (0, None)


def test_a_damaged_kept_release_fails_no_route(running):
    running.served.fit()
    with running.served.store.database.write() as db:
        assert db.execute("UPDATE sources SET release = substr(release, 9) WHERE release IS NOT NULL").rowcount
    assert running.client.get("/metrics").status_code == 200
    assert "damaged" in running.client.get("/v1/sources").json()["sources"][0]["problem"]
    assert "MN" in running.client.post("/v1/fits").json()["weights"]


def test_a_bad_cell_at_the_target_reaches_no_reply_or_log(running):
    rows = running.folder / "rows.csv"
    good = rows.read_text()
    rows.write_text(f"{good}someone,1,{CANARY},0.5,a\n")
    reply = running.client.post("/v1/fits")
    rows.write_text(good)
    assert (reply.status_code, "transsmap doctor" in reply.text) == (409, True)
    assert CANARY not in reply.text + running.service.log and "row 82" in reply.text and "'x'" in reply.text
    events = [json.loads(line) for line in running.service.log.splitlines()]
    assert any(each["event"] == "source left out" and each["site"] == "KY" for each in events)


def test_a_failed_fit_names_a_missing_file_or_column_but_no_cell_that_stands_in_the_header(running):
    rows = running.folder / "rows.csv"
    good = rows.read_text()
    rows.write_text(good.replace(",ward", f",{CANARY}", 1))
    lacking = running.client.post("/v1/fits").text
    rows.unlink()
    missing = running.client.post("/v1/fits").text
    rows.write_text(good)
    assert "'ward'" in lacking and CANARY not in lacking
    assert "rows.csv: No such file" in missing


def test_the_report_and_an_unknown_model(running):
    report = running.client.get(f"{running.model}/report")
    assert report.headers["Content-Type"].startswith("text/html")
    assert "MN" in report.text
    assert running.client.post("/v1/models/none/predictions", json={"rows": []}).status_code == 404


def test_schemathesis_finds_no_server_error(running):
    schema = schemathesis.openapi.from_dict(running.client.get("/openapi.json").json())
    operations = [schema[path][method] for path in schema for method in schema[path] if method != "delete"]
    usual, negative = schemathesis.GenerationMode.POSITIVE, schemathesis.GenerationMode.NEGATIVE
    cases = [each.as_strategy(usual) for each in operations]
    cases += [each.as_strategy(negative) for each in operations if each.body or each.query]

    @settings(max_examples=150)
    @given(st.one_of(cases), st.booleans())
    def check(case, real_model):
        if real_model and "{id}" in case.path:
            case.path_parameters = {"id": running.first["id"]}
        headers = {"Authorization": running.client.headers["Authorization"]}
        assert case.call(base_url=running.service.url, headers=headers, timeout=120).status_code < 500

    check()
