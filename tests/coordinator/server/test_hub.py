"""A hub over TLS, with real sites: invitations, pushes, the network model and the lead's page."""

import json
import re

import polars as pl
import pytest
import tomli_w
from playwright.sync_api import expect

import transsmap
from support.commands import invoke
from support.network import Target
from support.service import served
from support.site import STUDY, Site, make_rows
from transsmap_shared.errors import ConfigError
from transsmap_shared.service.hub import Invitation
from transsmap_shared.service.tls import client_context

FIGURES = {
    "baseline": "shared",
    "outcome": {"column": "y", "mean": 1, "sd": 1.5},
    "linear": {"x": {"mean": 0, "sd": 1, "label": "Dose"}, "ward": {"levels": ["a", "b", "c"], "shares": [1, 1, 1]}},
    "smooth": {},
}


def hub_in(folder, **keys):
    hub = Target(folder)
    invoke("certs", folder / "certs", "localhost")
    (folder / "study.toml").write_text(tomli_w.dumps(STUDY | FIGURES))
    tls = {"cert": "certs/localhost.crt", "key": "certs/localhost.key"}
    config = {"study": "study.toml", "listen": f"127.0.0.1:{hub.port}", "tls": tls}
    hub.config.write_text(tomli_w.dumps(config | keys))
    return hub


def member(folder, invitation, rows):
    """Set up by hand, since `join` has its own tests."""
    folder.mkdir()
    site = Site(folder, rows)
    for name, content in {"study.toml": invitation.study, "ca": invitation.ca, "token": invitation.token}.items():
        (folder / name).write_text(content)
    site.set_config({"push": [{"url": invitation.url, "ca": "ca", "token_file": "token"}]}, site=invitation.site)
    return site


def invited(hub, name, *options):
    done = invoke("coordinator", "invite", hub.config, name, "--out", hub.folder / "invitation", *options)
    assert done.code == 0, done.err
    return Invitation.load(hub.folder / "invitation")


def test_sites_are_invited_push_fetch_the_network_validate_it_and_leave(tmp_path, browser):
    hub = hub_in(tmp_path / "hub")
    trust = client_context(hub.folder / "certs" / "ca.crt")
    with served(hub, trust) as up, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(up.url)
        page.get_by_label("Token").fill(up.tokens["analyst"])
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("Name of the site").fill("Tromsø / UNN")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the invitation").click()
        invitations = [Invitation.load(download.value.path()), *(invited(hub, name) for name in ("..", "odd", "late"))]
        sites = [member(tmp_path / str(at), each, make_rows(400, at)) for at, each in enumerate(invitations)]
        first, second, odd, _ = sites
        assert up.analyst.post("/v1/fits").status_code == 424
        assert "no network model" in invoke("fit", first.config).err
        odd.set_study(**FIGURES | {"outcome": FIGURES["outcome"] | {"unit": "mm"}})
        releases = [site.release()["id"] for site in sites[:3]]
        assert "delivered to" in first.run("push") + second.run("push")
        assert "another fingerprint" in odd.refused("push")

        page.reload()
        expect(page.locator("#sources")).to_contain_text("4 sites: 3 joined, 2 released")
        expect(page.get_by_role("row", name="odd")).to_contain_text(
            re.compile(f"Refused.*{releases[2]}.*outcome", re.S)
        )
        expect(page.get_by_role("row", name="late")).to_contain_text("not joined yet")
        page.get_by_role("button", name="Start a fit").click()
        expect(page.locator(".verdict")).to_contain_text("releases of 2 sites", timeout=60_000)
        source = up.client(invitations[0].token)
        assert source.get("/v1/network").status_code == 404
        page.get_by_role("button", name="Approve this model").click()

        page.get_by_role("link", name="Predict", exact=True).click()
        page.get_by_label("Dose").fill("0,5")
        page.locator("select").select_option("b")
        page.get_by_role("button", name="Predict").click()
        (tmp_path / "network.json").write_bytes(source.get("/v1/network").content)
        network = transsmap.load_model(tmp_path / "network.json")
        (value,) = network.predict({"x": [0.5], "ward": ["b"]})
        expect(page.locator(".figure")).to_contain_text(f"{value:.2f}")
        assert value == pytest.approx(1.66, abs=0.4)
        assert up.ward.get("/v1/network").status_code == source.get("/v1/models/current/file").status_code == 403

        (folder := tmp_path / "releases").mkdir()
        for at, site in enumerate(sites[:2]):
            site.run("release", "--out", folder / f"{at}.json")
        by_files = json.loads(invoke("network", hub.folder / "study.toml", folder, "--json").out)
        assert (by_files["id"], by_files["coefficients"]) == (network.network.id, pytest.approx(network.coefficients))

        for site in (first, second):
            site.run("validate", tmp_path / "network.json", "--out", site.folder / "validation.json")
            site.run("push")
        assert len(source.get("/v1/network").json()["model"]["roll"]["validations"]) == 2
        assert "Calibration slope" in up.analyst.get("/v1/models/current/report").text

        second.run("withdraw")
        second.run("push")
        assert [each["site"] for each in source.get("/v1/network").json()["model"]["roll"]["validations"]] == [
            "Tromsø / UNN"
        ]
        page.goto(f"{up.url}/analyst")
        expect(page.get_by_role("row", name="withdrawn")).to_contain_text("holds an earlier release")
        page.get_by_role("row", name="Tromsø").get_by_text("Remove").click()
        page.get_by_role("button", name="Revoke its invitation").first.click()
        expect(page.locator("#sources")).to_contain_text("3 sites")
        assert source.get("/v1/network").status_code == 401


def test_a_coordinator_with_rows_gives_a_source_no_model_and_invites_nobody(tmp_path):
    target = Target(tmp_path)
    assert "Only a hub" in invoke("coordinator", "invite", target.config, "MN", "--out", tmp_path / "mn").err
    study = transsmap.Study.from_dict(STUDY)
    target.config.write_text(target.config.read_text().replace('data = "rows.csv"', ""))
    with served(target) as up:  # it has become a hub since it approved a model of its own rows
        up.keep(transsmap.fit(study, pl.read_csv(tmp_path / "rows.csv")), "own")
        assert up.client(up.store.tokens.issue("MN", role="source")).get("/v1/network").status_code == 404


@pytest.mark.parametrize(
    ("keys", "name", "cause"),
    [
        ({"listen": "0.0.0.0:8100"}, "MN", "needs the address"),
        ({"url": "http://hub.example.org"}, "MN", "loopback only"),
        ({"ca": "study.toml"}, "MN", "holds no certificate"),
        ({"sources": {"mn": {"file": "mn.json"}}}, "MN", "already says"),
        ({}, "Target", "kept for the hub"),
        ({}, "two\nlines", "one line"),
    ],
)
def test_an_invitation_that_could_not_work_is_not_made(tmp_path, keys, name, cause):
    hub = hub_in(tmp_path, **keys)
    assert cause in invoke("coordinator", "invite", hub.config, name, "--out", tmp_path / "out").err
    assert not (tmp_path / "out").exists() and "no tokens" in invoke("coordinator", "tokens", hub.config).err


def test_an_invitation_holds_no_private_key_and_survives_an_editor(tmp_path):
    hub, certs, file = hub_in(tmp_path), tmp_path / "certs", tmp_path / "invitation"
    (certs / "both.pem").write_text((certs / "ca.key").read_text() + (certs / "ca.crt").read_text())
    invitation = invited(hub, "MN", "--ca", certs / "both.pem")
    assert invitation.ca == (certs / "ca.crt").read_text() and file.stat().st_mode & 0o077 == 0
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert Invitation.is_one(file) and Invitation.load(file) == invitation
    file.write_text(invitation.to_json()[:-9])
    with pytest.raises(ConfigError, match="damaged"):
        Invitation.load(file)
