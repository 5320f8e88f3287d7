import json

import numpy as np
import pytest

from support.network import Target, key_of, signed
from support.service import cox_model, served
from support.small_network import model_of, rows_of
from transsmap_shared.release.signing import sign
from transsmap_shared.release.wire import Withdrawal

ROW = {"dose": 110, "ward": "b", "age": 61, "years": 2}
CANARY = "Jane-Doe-1961"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    target = Target(tmp_path_factory.mktemp("target"))
    target.set_config(sources={"MN": {"push": True}, "KY": {"push": True}, "MS": {"file": "ms.json"}})
    with served(target) as up:
        yield up


@pytest.fixture
def up(running):
    with running.store.database.write() as db:
        db.execute("DELETE FROM models")
        db.execute("DELETE FROM record")
    return running


def ask(client, id="current", **question):
    return client.post(f"/v1/models/{id}/predictions", json={"rows": [ROW]} | question)


def test_a_ward_gets_only_what_an_analyst_approved_and_the_record_says_who_did_what(up):
    def do(deed, id):
        return up.analyst.post(f"/v1/models/{id}/{deed}").status_code

    up.keep(model_of(), "first", approve=False)
    assert [ask(up.ward, id).status_code for id in ("current", "first")] == [404, 403]
    assert (ask(up.analyst, "first").status_code, do("retire", "first")) == (200, 409)
    assert do("approve", "first") == 200
    up.keep(model_of("log"), "second", approve=False)
    assert ask(up.ward).json()["model"] == "first"
    do("approve", "second")
    assert ask(up.ward).json()["predictions"] == pytest.approx(
        model_of("log").predict({k: [v] for k, v in ROW.items()})
    )
    assert ask(up.ward, "first").status_code == 200
    assert up.analyst.delete("/v1/models/second").status_code == 409
    do("approve", "first")
    assert up.analyst.get("/v1/models/current").json()["id"] == ask(up.ward).json()["model"] == "first"
    assert [each["status"] for each in up.analyst.get("/v1/models").json()["models"]] == ["approved", "current"]
    assert up.analyst.delete("/v1/models/second").status_code == 204
    assert ask(up.ward, "second").status_code == ask(up.analyst, "second").status_code == 404
    up.analyst.get("/v1/models/current/file")
    assert do("retire", "current") == 200
    assert [ask(up.ward, id).status_code for id in ("current", "first")] == [404, 403]
    entries = up.analyst.get("/v1/record?model=first").json()["entries"][::-1]
    assert [each["action"] for each in entries] == ["fitted", "approved", "approved", "fetched the file", "retired"]
    assert ({each["holder"] for each in entries}, entries[2]["detail"]) == ({"ana"}, "in place of second")
    assert up.analyst.get("/v1/record?model=second&limit=1").json()["entries"][0]["action"] == "deleted"


def test_a_damaged_model_is_listed_and_can_be_deleted_but_not_approved(up):
    up.keep(model_of(), "good")
    up.keep(model_of(), "bad", approve=False)
    with up.store.database.write() as db:
        db.execute("UPDATE models SET summary = '{', document = substr(document, 9) WHERE id = 'bad'")
    assert len(up.analyst.get("/v1/models").json()["models"]) == 2
    assert "damaged" in up.analyst.post("/v1/models/bad/approve").json()["detail"]
    assert (ask(up.ward).json()["model"], up.analyst.delete("/v1/models/bad").status_code) == ("good", 204)


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        ("json_remove(summary, '$.verdict')", {"borrowing": "unknown"}),
        ("json_remove(summary, '$.weights')", {"sources": 0}),
        ("json_set(summary, '$.rows', 'many')", {"rows": 0}),
        ("substr(summary, 1, length(summary) - 9)", {}),
    ],
)
def test_a_partly_damaged_model_is_listed_with_what_can_be_read_of_it(up, damage, lost):
    up.keep(model_of(), "worn")
    (whole,) = up.analyst.get("/v1/models").json()["models"]
    with up.store.database.write() as db:
        db.execute(f"UPDATE models SET summary = {damage}")
    assert up.analyst.get("/v1/models").json()["models"] == [whole | lost]


@pytest.mark.parametrize("kind", ["gaussian", "log", "binomial", "poisson"])
def test_the_inputs_give_an_example_that_gets_a_prediction_and_no_patients_value(up, kind):
    up.keep(model_of(kind), kind)
    found, rows = up.ward.get("/v1/models/current/inputs").json(), rows_of(kind)
    inputs = {each["name"]: each for each in found["inputs"]}
    assert set(inputs) == set(rows) - {"y"}
    assert (inputs["dose"]["unit"], inputs["ward"]["levels"]) == ("mg", ["a", "b", "c"])
    low, high = inputs["age"]["fitted_range"]
    assert 10 <= low < rows.age.min() and rows.age.max() < high <= 90 and low % 1 == high % 1 == 0
    answer = ask(up.ward, **found["example"]).json()
    assert answer["predictions"][0] is not None and not answer["warnings"]


def test_an_answer_explains_itself_bounds_a_risk_and_names_a_doubtful_column(up):
    up.keep(model_of("binomial"), "risk")
    reply = ask(up.ward, rows=[ROW, ROW | {"dose": 4321}, {}], explain=True, interval=0.9)
    found = reply.json()
    risk, parts = found["predictions"][0], [found["baseline"], *found["effects"].values()]
    assert set(found["effects"]) == {"dose", "ward", "age"}
    assert sum(part[0] for part in parts) == pytest.approx(np.log(risk / (1 - risk)))
    assert 0 < found["lower"][0] < risk < found["upper"][0] < 1
    assert [part[2] for part in parts] == [None] * 4
    assert (
        list(found["warnings"]) == ["1"] and "'dose'" in found["warnings"]["1"] and "4321" not in found["warnings"]["1"]
    )
    assert ask(up.ward, at=365).status_code == 422
    assert ask(up.ward, rows=[], explain=True, interval=0.9).json()["lower"] == []


def test_a_cox_model_gives_the_risk_by_one_time_or_several_and_never_guesses(up):
    up.keep(model := cox_model(), "cox")
    inputs, patient = up.ward.get("/v1/models/current/inputs").json(), {k: [v] for k, v in ROW.items()}
    times = [inputs["example"]["at"], inputs["follow_up"]]
    found = ask(up.ward, rows=[ROW, {}], at=times, explain=True, interval=0.9).json()
    assert found["predictions"] == [pytest.approx(model.predict(patient, at=times)[0]), [None, None]]
    assert ask(up.ward, at=times[0]).json()["predictions"] == [found["predictions"][0][0]]
    link = np.array(found["baseline"][0]) + sum(part[0] for part in found["effects"].values())
    assert -np.expm1(-np.exp(link)) == pytest.approx(found["predictions"][0])
    assert found["lower"][0][0] < found["predictions"][0][0] < found["upper"][0][0]
    for at, cause in [(None, "by a time"), (2 * times[1], "past the target's follow-up"), (-1, "'at' is a time")]:
        reply = ask(up.ward, at=at)
        assert (reply.status_code, cause in reply.text) == (422, True)


def test_validation_gives_the_commands_figures_and_keeps_no_row(up):
    model, rows = model_of("binomial"), rows_of("binomial", seed=5)
    up.keep(model, "judged")
    checks = {"by": "ward", "threshold": 0.4}
    found = up.analyst.post("/v1/models/current/validate", json={"rows": rows.to_dict("records")} | checks).json()
    assert found == json.loads(model.validate(rows, **checks).model_dump_json())
    assert "200 rows" in up.analyst.get("/v1/record?limit=1").json()["entries"][0]["detail"]
    reply = up.analyst.post("/v1/models/current/validate", json={"rows": [ROW | {"y": CANARY}] * 30})
    assert reply.status_code == 422
    assert CANARY not in reply.text + up.service.log


def test_a_source_writes_its_own_release_and_nothing_else(up):
    def push(site, document):
        return pusher.put(f"/v1/sources/{site}/release", content=document.to_json()).status_code

    def kept():
        return [each["release_id"] for each in up.analyst.get("/v1/sources").json()["sources"][:2]]

    pusher, older = up.client(up.store.tokens.issue("mn", role="source")), signed("MN")
    newer = signed("MN", sequence=older.sequence + 1, coefficients=older.coefficients | {"x": 0.9})
    assert [push("KY", signed("KY")), push("MN", signed("KY")), push("MN", newer), push("MN", newer)] == [
        403,
        422,
        200,
        200,
    ]
    assert [push("MN", older), push("MN", signed("MN", by="KY"))] == [409, 422]
    assert up.analyst.put("/v1/sources/MN/release", content=newer.to_json()).status_code == 403
    assert kept() == [newer.id, None]
    assert [push("MN", sign(Withdrawal.of(newer), key_of("MN"))), push("MN", newer)] == [200, 409]
    assert kept() == [None, None]
    refused, withdrawn, *_ = up.analyst.get("/v1/record").json()["entries"]
    assert withdrawn["action"] == "withdrew a release" and newer.id in refused["detail"]
    pulled = up.client(up.store.tokens.issue("MS", role="source"))
    assert pulled.put("/v1/sources/MS/release", content=signed("MS").to_json()).status_code == 403
