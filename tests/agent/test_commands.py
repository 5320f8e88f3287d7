import os
import pty
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support.processes import COMMAND
from support.site import Site, make_rows
from transsmap_agent.config import SiteConfig, StudySettings
from transsmap_agent.disclosure import Rules
from transsmap_shared.release.signing import verify
from transsmap_shared.release.wire import Release
from transsmap_shared.service.tls import ServerTls

MANUAL = (Path(__file__).parents[2] / "docs" / "agent.md").read_text()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_an_exact_release_file_is_signed_and_holds_the_least_squares_coefficients(site):
    site.set_config({"exact": True})
    site.set_study(smooth={})
    site.run("release", "--out", site.folder / "mn.json")
    release = Release.load(site.folder / "mn.json")
    verify(release, site.run("key"))
    rows = site.rows
    design = np.column_stack([rows["x"], rows["ward"] == "b", rows["ward"] == "c", np.ones(300)])
    assert list(release.coefficients.values()) == pytest.approx(np.linalg.lstsq(design, rows["y"])[0][:3])
    assert all(not path.stat().st_mode & 0o077 for path in [site.state.parent, *site.state.parent.iterdir()])


@pytest.mark.parametrize("name", ["rows.csv", "study.toml", "site.toml", "state/agent.sqlite"])
def test_out_never_overwrites_what_the_site_needs(site, name):
    assert "would overwrite" in site.refused("release", "--out", site.folder / name)


def test_out_never_overwrites_the_database_that_holds_the_rows(site):
    with closing(sqlite3.connect(rows := site.folder / "rows.db")) as db:
        db.execute("CREATE TABLE rows (y, x, z, ward)")
    study = f'study = "study.toml"\ndatabase = "sqlite:///{rows}"\nquery = "SELECT * FROM rows"'
    site.config.write_text(f'site = "MN"\n[[studies]]\n{study}')
    assert "would overwrite" in site.refused("release", "--out", rows)


def test_a_release_that_could_not_be_written_out_is_kept(site):
    assert "Cannot write" in site.refused("release", "--out", site.folder / "no" / "mn.json")
    assert site.release()["id"] == site.audit()[1]["release"]


def test_a_new_key_signs_the_same_coefficients(site):
    before, old_key = site.release(), site.run("key")
    new_key = site.run("key", "--rotate")
    after = Release.from_json(site.run("release"))
    assert new_key != old_key and after.coefficients == before["coefficients"]
    verify(after, new_key)


def test_with_several_studies_a_fault_or_a_withdrawal_concerns_only_one(site):
    site.set_rows(site.rows.with_columns(w=make_rows(300, 1)["y"]))
    site.set_study("second.toml", name="second", outcome={"column": "lost"})
    site.set_config(others=["second.toml"])
    assert "second: " in site.refused("release")
    site.set_study("second.toml", name="second", outcome={"column": "w"})
    assert site.release("--study", "second")["study"] == "second"
    assert "--study" in site.refused("release", "--out", site.folder / "out.json")
    assert "second, trial" in site.refused("withdraw")
    site.run("withdraw", "--study", "trial")
    assert site.release()["study"] == "second"


@pytest.mark.parametrize(("answer", "made"), [(b"y\n", True), (b"n\n", False)])
def test_at_a_terminal_the_owner_is_asked_first(site, answer, made):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [*COMMAND, "agent", "release", site.config]
    done = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=120)
    os.close(ours), os.close(theirs)
    assert (done.returncode == 0, bool(done.stdout), bool(site.audit())) == (made, made, made)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules": {"min_cell": 5}}, "rules.min_cell"),
        ({"listen": "8101"}, "host:port"),
        ({"entry": {"epsilom": 1}}, "Did you mean 'epsilon'"),
        ({"entry": {"epsilon": 0}}, "studies.1.epsilon"),
        ({"entry": {"delta": 1e-7}}, "'delta' needs 'epsilon'"),
        ({"others": ["study.toml"]}, "same name"),
        ({"rules": {"min_rows": 301}}, "at least 301"),
    ],
)
def test_a_bad_config_gets_an_error_that_names_the_key(site, changes, message):
    site.set_config(**changes)
    assert message in site.refused("release")


def test_a_service_that_cannot_release_says_why_without_quoting_a_cell(site):
    site.set_rows(site.rows.with_columns(pl.col("ward").replace("c", "Jane Doe")))
    assert "Jane Doe" in site.refused("release")
    message = site.refused("serve")
    assert "rows.csv" in message and "agent release" in message and "Jane" not in message


def test_plain_http_is_refused_on_the_network_before_anything_is_released(site):
    site.set_config(listen="0.0.0.0:0")
    assert "loopback only" in site.refused("serve")
    assert not site.state.exists()


def test_the_manual_names_every_key_and_its_examples_load(tmp_path):
    for model in (SiteConfig, StudySettings, Rules, ServerTls):
        assert [key for key in model.model_fields if not re.search(rf"`(\w+\.)?\[*{key}\]*`", MANUAL)] == []
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "site.toml").write_text(example)
        SiteConfig.load(tmp_path / "site.toml")
