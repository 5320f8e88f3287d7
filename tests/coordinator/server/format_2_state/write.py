"""Writes the files beside it. Run it with version 0.2.0 installed, and that version's `tests` on PYTHONPATH."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from support.network import Target, signed
from support.processes import run
from support.service import served

HERE = Path(__file__).parent
QUESTION = {"rows": [{"x": 0.5, "z": 0.5, "ward": "b"}, {"x": -1.2, "z": 0.1, "ward": "c"}], "interval": 0.8}

with TemporaryDirectory() as folder:
    target = Target(Path(folder))
    target.set_config(site="NY", sources={"MN": {"push": True}, "KY": {"file": "ky.json"}})
    with served(target) as up:
        tokens = up.tokens | {"source": up.store.tokens.issue("MN", role="source")}
        up.client(tokens["source"]).put("/v1/sources/MN/release", content=signed("MN").to_json()).raise_for_status()
        ids = [up.fit(method=method) for method in ("paper", "auto")]
        up.analyst.post(f"/v1/models/{ids[1]}/approve").raise_for_status()
        seen = {
            "tokens": tokens,
            "question": QUESTION,
            "answers": {id: up.analyst.post(f"/v1/models/{id}/predictions", json=QUESTION).json() for id in ids},
            "sources": up.analyst.get("/v1/sources").json()["sources"][0],
            "record": up.analyst.get("/v1/record").json()["entries"],
        }
    (HERE / "seen.json").write_text(json.dumps(seen, indent=1) + "\n")
    run("coordinator", "backup", target.config, HERE / "coordinator.sqlite")
