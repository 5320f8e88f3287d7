import html
import re
import signal
import subprocess
import time
import tomllib

import numpy as np
import polars as pl
import psutil
import pytest

import transsmap
from support.commands import invoke
from support.processes import COMMAND, PATIENCE, run
from transsmap.demo import consortium
from transsmap.demo.network import SAMPLES, Sample, running, write_network
from transsmap_coordinator.config import CoordinatorConfig


def processes_under(folder):
    return [p for p in psutil.process_iter(["cmdline"]) if f"{folder}/" in " ".join(p.info["cmdline"] or [])]


def test_the_demo_prints_the_weights_and_the_reports_verdict_and_leaves_a_template(tmp_path):
    printed = run("demo", "clinics-binary", "--dir", tmp_path).stdout
    assert not processes_under(tmp_path)
    weights = {site: float(w) for site, w in re.findall(r"^(\w+) .* (\d\.\d{3})$", printed, re.M)}
    model = transsmap.load_model(tmp_path / "NY" / "model.json")
    assert weights == pytest.approx({"NY": model.weights.pop("target"), **model.weights}, abs=1e-3)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8")).replace("−", "-")
    changes = re.findall(r"[+-]\d+\.\d%", printed)
    assert changes[0] == f"{-model.evidence.verdict.gain:+.1%}" and all(change in page for change in changes)
    assert "KY" in page
    for site in ("KY", "MN", "MS"):
        assert '"route": "/v1/studies/{name}/release", "status": 200' in (tmp_path / site / "agent.log").read_text()
    assert invoke("doctor", tmp_path / "KY" / "site.toml").code == 0
    assert "not empty" in invoke("demo", "--dir", tmp_path).err


def test_every_district_takes_part_and_two_that_cannot_release_get_predictions(tmp_path):
    sample = Sample.load("houses")
    opening, newcomer, small = consortium.account(sample, network := consortium.build(sample, tmp_path))
    assert "28 sites hold 1 to 443 rows" in opening and len(list(tmp_path.glob("releases/*"))) == 24
    assert all(each.kind == "private" and each.signature for each in (*network.releases, *network.record.screened))
    rows = sample.tables["Blueste"]
    predicted = transsmap.load_model(tmp_path / "network.json").predict(rows)
    assert f"{predicted[0]:,.0f}" in newcomer and np.abs(np.log(predicted / rows["sale_price"].to_numpy())).mean() < 0.5
    assert small.startswith("Greens updates that model with 5 rows") and small.count("  row ") == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_process_or_file(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*COMMAND, "demo", "clinics"], cwd=tmp_path, stderr=subprocess.PIPE) as demo:
        while not processes_under(tmp_path):
            assert demo.poll() is None
            time.sleep(0.05)
        demo.send_signal(stop)
        assert b"Traceback" not in demo.communicate(timeout=PATIENCE)[1]
    assert demo.returncode != 0
    assert (processes_under(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_an_agent_that_starts_as_the_demo_is_interrupted_is_stopped(tmp_path, monkeypatch):
    popen, started = subprocess.Popen, []

    def interrupted(*arguments, **options):
        started.append(popen(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    _, agents = write_network(Sample.load("clinics"), tmp_path)
    monkeypatch.setattr(subprocess, "Popen", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt), running(agents):
        pass
    signal.signal(signal.SIGINT, before)
    assert [process.poll() is not None for process in started] == [True]


@pytest.mark.parametrize("name", SAMPLES)
def test_each_site_gets_only_its_own_rows_and_the_smallest_of_fifty_rows_is_the_target(tmp_path, name):
    sample = Sample.load(name)
    config, agents = write_network(sample, tmp_path)
    tables = {path.parent.name: pl.read_csv(path) for path in tmp_path.glob("*/rows.csv")}
    assert tables[config.parent.name].height == min(each.height for each in sample.tables.values() if len(each) >= 50)
    assert all(table.height == sample.tables[site].height for site, table in tables.items())
    assert list(CoordinatorConfig.load(config).sources) == [agent.site for agent in agents]


@pytest.mark.parametrize("name", SAMPLES)
def test_no_demo_doubts_the_units_of_its_honest_sources(tmp_path, name):
    sample = Sample.load(name)
    study = transsmap.Study.from_dict(tomllib.loads(sample.study))
    releases = [transsmap.release(study, sample.tables[site], site) for site in sample.sources]
    model = transsmap.fit(study, sample.tables[sample.target], releases, site=sample.target)
    model.report(tmp_path / "report.html")
    assert study.curves and len(model.left_out) <= 1 and "units" not in str(model.left_out)
    assert "⚑" not in (tmp_path / "report.html").read_text(encoding="utf-8") and "units" not in str(model)
