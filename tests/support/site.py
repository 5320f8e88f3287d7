"""A source site in a folder, with made-up rows, driven through the command line."""

import json
from contextlib import contextmanager

import httpx
import numpy as np
import polars as pl
import tomli_w
from typer.testing import CliRunner

from support.processes import free_port, serving
from transsmap.cli import app
from transsmap_shared.errors import TranssmapError

ROUTE = "/v1/studies/trial/release"
STUDY = {
    "name": "trial",
    "outcome": {"column": "y", "range": [-10, 10]},
    "linear": {"x": {"range": [-5, 5]}, "ward": {"levels": ["a", "b", "c"]}},
    "smooth": {"z": {"df": 3, "range": [0, 1]}},
}


def make_rows(n, seed=0):
    random = np.random.default_rng(seed)
    x, z, ward = random.normal(size=n), random.uniform(size=n), np.arange(n) % 3
    y = x + 0.5 * ward + np.sin(3 * z) + random.normal(size=n)
    people = [f"person-{seed}-{i}" for i in range(n)]
    return pl.DataFrame({"person": people, "y": y, "x": x, "z": z, "ward": np.array(list("abc"))[ward]})


class Site:
    def __init__(self, folder, rows=None):
        self.folder, self.port = folder, free_port()
        self.config, self.state = folder / "site.toml", folder / "state" / "agent.sqlite"
        self.rows = make_rows(300) if rows is None else rows
        self.set_rows(self.rows)
        self.set_study()
        self.set_config()

    def set_rows(self, *frames):
        pl.concat(frames).write_csv(self.folder / "rows.csv")

    def set_study(self, file="study.toml", **changes):
        (self.folder / file).write_text(tomli_w.dumps(STUDY | changes))

    def set_config(self, entry=None, others=(), **changes):
        studies = [{"study": "study.toml", "data": "rows.csv"} | (entry or {})]
        studies += [{"study": file, "data": "rows.csv"} for file in others]
        config = {"site": "MN", "state": "state", "listen": f"127.0.0.1:{self.port}", "studies": studies}
        self.config.write_text(tomli_w.dumps(config | changes))

    def invoke(self, command, *arguments):
        """Run `transsmap agent COMMAND site.toml ...` in this process, which is quicker."""
        return CliRunner().invoke(app, ["agent", command, str(self.config), *map(str, arguments)])

    def run(self, command, *arguments):
        result = self.invoke(command, *arguments)
        assert result.exit_code == 0, (result.stderr, result.exception)
        return result.stdout.strip()

    def refused(self, command, *arguments):
        """The message of a command that must fail in an expected way."""
        result = self.invoke(command, *arguments)
        assert result.exit_code == 1, result.output
        assert isinstance(result.exception, TranssmapError | SystemExit), result.exc_info
        return f"{result.stderr}{result.exception}"

    def release(self, *options):
        return json.loads(self.run("release", *options))

    def audit(self):
        return [json.loads(json.loads(line)["entry"]) for line in self.run("audit", "--json").splitlines()]

    @contextmanager
    def serving(self, scheme="http", verify=True, **options):
        """The real service, and a client for it."""
        url = f"{scheme}://127.0.0.1:{self.port}"
        with (
            serving("agent", "serve", self.config, url=url, verify=verify, **options) as service,
            httpx.Client(base_url=url, verify=verify, trust_env=False, timeout=60) as client,
        ):
            yield service, client


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
