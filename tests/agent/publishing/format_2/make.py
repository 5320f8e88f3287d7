"""Wrote the files in this folder. Run it here with the Python of an installation of transsmap 0.2.0."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl


def agent(command, *arguments):
    line = [sys.executable, "-m", "transsmap", "agent", command, "site.toml", *arguments]
    return subprocess.check_output(line, stdin=subprocess.DEVNULL, text=True)


TERMS = '[linear]\nx = { range = [-5, 5] }\nward = { levels = ["a", "b", "c"] }\n'
STUDIES = {"blurred": ("y", ""), "exact": ("v", "exact = true\n"), "private": ("w", "epsilon = 1\n")}
config = 'site = "MN"\nrules.min_rows = 50\n'
for name, (outcome, keys) in STUDIES.items():
    person = 'id = "person"\n' * (name == "blurred")
    study = f'name = "{name}"\n{person}[outcome]\ncolumn = "{outcome}"\nrange = [-10, 10]\n{TERMS}'
    Path(f"{name}.toml").write_text(study)
    config += f'\n[[studies]]\nstudy = "{name}.toml"\ndata = "rows.csv"\n{keys}'
Path("site.toml").write_text(config)

random = np.random.default_rng(0)
x, ward = random.normal(size=160), np.arange(160) % 3
outcomes = {name: x + ward / 2 + random.normal(size=160) for name in "yvw"}
rows = pl.DataFrame(outcomes | {"x": x, "ward": np.array(list("abc"))[ward], "person": np.arange(160)})

rows.head(100).write_csv("rows.csv", float_precision=2)
agent("release", "--study", "blurred")
rows.write_csv("rows.csv", float_precision=2)
served = {name: agent("release", "--study", name) for name in STUDIES}
seen = {"key": agent("key").strip(), "served": served, "audit": agent("audit", "--json")}
Path("seen.json").write_text(json.dumps(seen, indent=2) + "\n")
shutil.move("state/agent.sqlite", ".")
shutil.rmtree("state")
