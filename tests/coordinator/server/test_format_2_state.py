"""A state as version 0.2.0 left it: `format_2_state/write.py` says how it was made."""

import json
import shutil
from pathlib import Path

import pytest

from support.commands import invoke
from support.network import Target, signed
from support.service import served

OLD = Path(__file__).with_name("format_2_state")
SEEN = json.loads((OLD / "seen.json").read_text())


def test_it_opens_whole_and_still_continues_its_old_backup(tmp_path):
    target = Target(tmp_path)
    target.set_config(site="NY", sources={"MN": {"push": True}})
    (tmp_path / "state").mkdir()
    for copy in ("state/coordinator.sqlite", "backup"):
        shutil.copy(OLD / "coordinator.sqlite", tmp_path / copy)
    with served(target) as up:
        analyst, ward, source = (up.client(SEEN["tokens"][role]) for role in ("analyst", "predict", "source"))
        for id, answer in SEEN["answers"].items():
            found = analyst.post(f"/v1/models/{id}/predictions", json=SEEN["question"]).json()
            for key in ("predictions", "lower", "upper"):
                assert found[key] == pytest.approx(answer[key], abs=1e-12)
            assert {analyst.get(f"/v1/models/{id}{part}").status_code for part in ("", "/report", "/inputs")} == {200}
        assert ward.get("/v1/models/current/inputs").json()["model"] == id
        assert analyst.get("/v1/sources").json()["sources"][0].items() >= SEEN["sources"].items()
        assert analyst.get("/v1/record").json()["entries"][-len(SEEN["record"]) :] == SEEN["record"]
        assert "pinned" in source.put("/v1/sources/MN/release", content=signed("MN").to_json()).text
    assert "sound" in invoke("coordinator", "restore", target.config, tmp_path / "backup").out
    assert invoke("coordinator", "backup", target.config, tmp_path / "backup").code == 0
