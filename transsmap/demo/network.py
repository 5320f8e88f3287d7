"""A folder for each site of a sample table, and a real agent for each source."""

import signal
import socket
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

import httpx
import polars as pl
import tomlkit

from transsmap_agent.publishing.state import State
from transsmap_shared.data.dataset import load_dataset
from transsmap_shared.data.figures import stopping
from transsmap_shared.errors import ConfigError, SourceError
from transsmap_shared.files import write_atomically
from transsmap_shared.progress import progress
from transsmap_shared.study import Study
from transsmap_shared.text import did_you_mean
from transsmap_shared.thresholds import MANY_PEOPLE

SAMPLES = ("houses", "clinics", "clinics-binary", "wards", "wards-survival")
"""Each begins with the name of its table's folder."""
MOST_SOURCES = 4  # each is a process
START_SECONDS = 180
STOP_SECONDS = 10
_TABLE = {"study": "study.toml", "data": "rows.csv"}
_LOG = "agent.log"
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@dataclass(frozen=True)
class Sample:
    study: str
    """The study file's text."""
    tables: dict[str, pl.DataFrame]
    """Each site's usable rows, from the largest site to the smallest."""

    @classmethod
    def load(cls, name: str) -> Self:
        if name not in SAMPLES:
            raise ConfigError(f"The demos are {', '.join(SAMPLES)}.{did_you_mean(name, SAMPLES)}")
        folder = files("transsmap") / "samples" / name.partition("-")[0]
        study = (folder / ("survival.toml" if name == "wards-survival" else "study.toml")).read_text()
        rows = pl.read_csv((folder / "rows.csv").read_bytes(), infer_schema_length=None)
        rows = rows if tomllib.loads(study).get("impute") else rows.drop_nulls()
        if name == "clinics-binary":  # are the gum pockets at the last visit deeper than the trial's median?
            depth = pl.col("depth_visit5")
            rows = rows.with_columns(deep_pockets=(depth > depth.median()).cast(pl.Int8)).drop("depth_visit5")
            study = study.replace('"periodontal-depth"', '"periodontal-deep-pockets"')
            study = study.replace('"depth_visit5"', '"deep_pockets"\nfamily = "binomial"')
        tables = rows.partition_by("site", as_dict=True, include_key=False)
        by_size = sorted(tables.items(), key=lambda site: -site[1].height)
        return cls(study, {str(site): table for (site,), table in by_size})

    @property
    def target(self) -> str:
        """The smallest site that has enough rows to judge what borrowing gives it."""
        return [site for site, table in self.tables.items() if table.height >= MANY_PEOPLE][-1]

    @property
    def sources(self) -> list[str]:
        return [site for site in self.tables if site != self.target][:MOST_SOURCES]


@dataclass(frozen=True)
class Agent:
    site: str
    config: Path
    url: str


def write_network(sample: Sample, folder: Path) -> tuple[Path, list[Agent]]:
    """Give each site its own rows and config. Returns the target's coordinator.toml and the agents."""
    home, agents, sources = _write_site(sample, sample.target, folder), [], {}
    *addresses, own_address = _free_addresses(len(sample.sources) + 1)
    for site, address in zip(sample.sources, addresses, strict=True):
        agent = Agent(site, write_agent(sample, site, folder, listen=address), f"http://{address}")
        state = State(agent.config.parent / "state")
        write_atomically(home / f"{site}.token", state.tokens.issue(sample.target).encode())
        sources[site] = {"url": agent.url, "token_file": f"{site}.token", "public_key": state.public_key()}
        agents.append(agent)
    config = {"site": sample.target, **_TABLE, "state": "state", "listen": own_address, "sources": sources}
    write_atomically(home / "coordinator.toml", tomlkit.dumps(config).encode())
    return home / "coordinator.toml", agents


def write_agent(sample: Sample, site: str, folder: Path, **keys: str) -> Path:
    """A site's folder, and its site.toml. The sites share their units, so a column far from the figures is right."""
    study = Study.from_dict(tomllib.loads(sample.study))
    far = [each.column for each in stopping(study, load_dataset(study, sample.tables[site]).map)]
    own, table = {"site": site, "state": "state", **keys}, _TABLE | ({"confirmed": far} if far else {})
    path = _write_site(sample, site, folder) / "site.toml"
    write_atomically(path, f"{tomlkit.dumps(own)}\n[[studies]]\n{tomlkit.dumps(table)}".encode())
    return path


@contextmanager
def running(agents: Sequence[Agent]) -> Iterator[None]:
    """Run `transsmap agent serve` for each, and stop them all however the block ends."""
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for agent in agents:
            with agent.config.with_name(_LOG).open("wb") as log, _signals_deferred():
                command = [sys.executable, "-P", "-m", "transsmap", "agent", "serve", str(agent.config)]
                processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        with httpx.Client(trust_env=False) as client:
            for agent, process in zip(agents, processes, strict=True):
                progress(f"Waiting for the agent of {agent.site}")
                _wait_for(agent, process, client)
        yield
    finally:
        with ExitStack() as last_resort:  # which a second Ctrl-C cannot skip
            for process in processes:
                last_resort.callback(process.wait)
                last_resort.callback(process.kill)
                process.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline and any(process.poll() is None for process in processes):
                time.sleep(0.02)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """An interruption inside Popen would leave a child that nobody knows of."""
    caught: list[int] = []
    handlers = {stop: signal.signal(stop, lambda number, _: caught.append(number)) for stop in STOP_SIGNALS}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in caught:
            signal.raise_signal(number)


def _wait_for(agent: Agent, process: subprocess.Popen[bytes], client: httpx.Client) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            client.get(f"{agent.url}/healthz")
            return
        except httpx.TransportError:
            time.sleep(0.1)
    raise SourceError(f"The agent of {agent.site} did not start. It said:\n{agent.config.with_name(_LOG).read_text()}")


def _write_site(sample: Sample, site: str, folder: Path) -> Path:
    home = folder / site
    home.mkdir(exist_ok=True)
    write_atomically(home / "rows.csv", sample.tables[site].write_csv().encode())
    write_atomically(home / "study.toml", sample.study.encode())
    return home


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as held:  # all at once, so that they differ
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
