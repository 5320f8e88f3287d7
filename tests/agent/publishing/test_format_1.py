"""A state written by commit 1f1532e opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from support.commands import invoke
from support.crashes import cut_short
from support.site import ROUTE, Site, bearer
from support.states import contents, tamper

OLD = Path(__file__).parents[1] / "format_1"
SEEN = json.loads((OLD / "seen.json").read_text())


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site" / "state").mkdir(parents=True)
    site = Site(tmp_path / "site")
    for name in ("rows.csv", "trial.toml", "private.toml"):
        shutil.copy(OLD / name, site.folder)
    site.config.write_text((OLD / "site.toml").read_text().replace("18101", str(site.port)))
    shutil.copy(OLD / "agent.sqlite", site.state)
    return site


def assert_charged(site):
    """The private release counts its own ρ, and each of the two others counts as one release."""
    budget = site.run("budget")
    assert "\n".join(SEEN["budget"].splitlines()[:3]) in budget and "y\n  draws  2\n  spent  ρ = 0.3701" in budget


def assert_whole(site):
    assert site.run("audit", "--json").startswith(SEEN["audit"].strip())
    assert site.run("key") == SEEN["key"]
    assert_charged(site)
    new = contents(site.state)
    for table, rows in contents(OLD / "agent.sqlite").items():
        if table != "audit_end":
            assert [now[: len(then)] for then, now in zip(rows, new[table], strict=False)] == rows


def test_it_serves_the_same_bytes_to_the_same_tokens(site):
    tokens = {name: bearer(token) for name, token in SEEN["tokens"].items()}
    with site.serving() as (_, client):
        assert client.get(ROUTE, headers=tokens["KY"]).text == SEEN["served"]
        assert client.get(ROUTE, headers=tokens["gone"]).status_code == 401
        assert client.get(ROUTE, headers=tokens["limited"]).is_client_error
        assert client.get("/v1/studies/private/release", headers=tokens["limited"]).status_code == 410
    assert_whole(site)


def test_the_same_rows_still_give_the_stored_releases_at_no_cost(site):
    assert site.release("--study", "trial") == json.loads(SEEN["served"])
    assert site.release("--study", "private")["privacy"]["epsilon"] == 1
    assert_charged(site)
    assert [entry["kind"] for entry in site.audit() if entry["event"] == "release"][-2:] == ["stored"] * 2


def test_doctor_and_backup_leave_it_to_the_old_version_and_the_backup_can_be_restored(site):
    found = invoke("doctor", site.config)
    assert found.code == 0 and "format 1" in found.out and SEEN["key"] in found.out
    site.run("backup", site.folder / "backup")
    assert site.state.read_bytes() == (OLD / "agent.sqlite").read_bytes()
    assert contents(site.folder / "backup") == contents(site.state)
    site.state.unlink()
    site.run("restore", site.folder / "backup")
    assert_whole(site)


def test_its_audit_log_is_verified_without_migrating_it(site):
    assert site.run("audit", "--json") == SEEN["audit"].strip()
    assert site.state.read_bytes() == (OLD / "agent.sqlite").read_bytes()
    tamper(site.state, "UPDATE tokens SET revoked = NOT revoked")
    assert "disagrees" in site.refused("audit")


def test_a_migration_cut_short_at_any_write_loses_nothing(site):
    for folder, _ in cut_short(site.folder, "agent", "tokens", "site.toml"):
        site.config, site.state = folder / "site.toml", folder / "state" / "agent.sqlite"
        assert_whole(site)
