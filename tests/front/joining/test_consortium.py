"""Twelve sites go from their raw files to a network model and a model each: by files, and through a hub over TLS."""

import json
import ssl
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import transsmap
from support.commands import invoke
from support.consortium import answer, write_sites
from support.processes import free_port, serving
from support.site import bearer
from transsmap_agent.config import SiteConfig
from transsmap_shared.table import read_rows
from transsmap_shared.table.rows import Rows


def run(*arguments):
    done = invoke(*arguments)
    assert done.code == 0, done.err
    return done


@pytest.fixture
def consortium(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_sites(tmp_path)


def join(site, number, *study):
    """In a folder of its own. The config must read the raw file as the very rows that it was made from."""
    config = Path(f"site{number}/site.toml")
    config.parent.mkdir()
    done = run("join", study[0], site.file, *study[1:], "--out", config, *site.options)
    assert ("transsmap check" in done.err.splitlines()[-1]) == bool(site.answers), done.err
    answer(config, *site.answers)
    ((local, settings),) = SiteConfig.load(config).load_studies()
    ours, true = (Rows.join(list(read_rows(table, local))).values for table in (settings.table(), site.rows))
    assert ours.keys() == {*site.rows.columns}
    for name in true:
        np.testing.assert_allclose(ours[name], true[name], err_msg=f"{site.name}: {name}")
    return config


def assert_everyone_is_served(network, sites, configs, later, *options):
    assert network.rows == 0 and {each.site for each in network.releases} == {site.name for site in sites}
    assert {each.kind for each in network.releases} == {"private"}
    risks = network.predict(later)
    assert roc_auc_score(later["died_60"], risks) > 0.65 and abs(risks.mean() - later["died_60"].mean()) < 0.1
    for site, config in zip(sites, configs, strict=True):
        done = run("fit", config, *options, "--out", saved := config.with_name("model.json"))
        assert "not the one" not in done.err and "is not in" not in done.err
        model = transsmap.load_model(saved)
        assert model.rows == len(site.rows) and "own release" in model.left_out[site.name]
        assert len(model.weights) > 6 and site.name not in model.weights
        assert roc_auc_score(later["died_60"], model.predict(transsmap.Table(later))) > 0.6, site.name


def test_by_files(consortium):
    sites, later = consortium
    configs = [join(site, number, "study.toml", "--site", site.name) for number, site in enumerate(sites)]
    Path("inbox").mkdir()
    for number, config in enumerate(configs):
        run("agent", "release", config, "--out", f"inbox/{number}.json")
    run("network", "study.toml", "inbox", "--out", "network.json")
    network = transsmap.load_model("network.json")
    assert_everyone_is_served(network, sites, configs, later, "--sources", "network.json")

    # Each site measures the network's model on its own raw file, the one without a column too.
    for site, config in [(sites[1], configs[1]), (sites[8], configs[8])]:
        run("predict", "network.json", site.file, "--config", config, "--out", "risks.parquet")
        full = site.rows.with_columns(pao2_fio2=None) if "pao2_fio2" not in site.rows else site.rows
        np.testing.assert_allclose(pl.read_parquet("risks.parquet")["prediction"], network.predict(full))
        found = run("validate", "network.json", site.file, "--config", config, "--json").out
        read = partial(json.loads, parse_float=lambda figure: pytest.approx(float(figure), rel=1e-9))
        assert json.loads(found) == read(network.validate(full).model_dump_json())

    # A folder serves as the file does.
    from_folder = json.loads(run("fit", configs[1], "--sources", "inbox", "--json").out)["coefficients"]
    assert from_folder == pytest.approx(transsmap.load_model("site1/model.json").coefficients)
    run("publish", configs[1], "site1/model.json", "--out", "paper", "--yes")
    assert "creatinine" in Path("paper/model.md").read_text(encoding="utf-8").lower()


def test_through_a_hub_over_tls(consortium):
    sites, later = consortium
    run("certs", "certs", "hub")
    url, trust = f"https://127.0.0.1:{(port := free_port())}", ssl.create_default_context(cafile="certs/ca.crt")
    tls = 'tls = { cert = "certs/hub.crt", key = "certs/hub.key" }'
    Path("hub.toml").write_text(f'study = "study.toml"\nlisten = "127.0.0.1:{port}"\n{tls}\n')
    token = run("coordinator", "token", "hub.toml", "lead", "--role", "analyst").out.strip()
    with (
        serving("coordinator", "serve", "hub.toml", url=url, verify=trust),
        httpx.Client(base_url=url, verify=trust, trust_env=False, headers=bearer(token), timeout=120) as lead,
    ):
        configs = []
        for number, site in enumerate(sites):
            run("coordinator", "invite", "hub.toml", site.name, "--out", invitation := f"{number}.json")
            configs.append(config := join(site, number, invitation))
            assert config.with_name("hub-token").stat().st_mode & 0o077 == 0
            assert run("agent", "release", config).err.splitlines()[-1].strip() == f"transsmap agent push {config}"
            run("agent", "push", config)
        early = invoke("fit", configs[0])
        assert early.code == 1 and "has yet to fit and approve" in early.err

        fitted = lead.post("/v1/fits", json={}).raise_for_status().json()["id"]
        lead.post(f"/v1/models/{fitted}/approve").raise_for_status()
        Path("network.json").write_bytes(lead.get("/v1/network").raise_for_status().content)
        assert_everyone_is_served(transsmap.load_model("network.json"), sites, configs, later)
        assert "`fit` would get 12 releases from the hub." in run("doctor", configs[1]).out
        run("agent", "validate", configs[1])
        run("agent", "push", configs[1])
        held = transsmap.Model.from_json(lead.get("/v1/network").content).record.roll.validations
        assert [each.site for each in held] == ["Bergen"]
