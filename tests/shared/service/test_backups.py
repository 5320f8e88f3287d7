"""What `backup` may replace, and what a killed command leaves, for both services."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from support.commands import invoke
from support.crashes import cut_short
from support.network import Target
from support.site import Site
from support.states import ruin
from transsmap_coordinator.store import Store


class Service:
    def __init__(self, kind, folder):
        folder.mkdir()
        self.kind, self.folder, self.backup = kind, folder, folder / "nightly"
        self.config = (Site if kind == "agent" else Target)(folder).config
        self.use()
        assert self.run("backup", self.backup).code == 0

    def run(self, command, *arguments):
        return invoke(self.kind, command, self.config, *arguments)

    def use(self):
        assert self.run("token", "someone").code == 0


@pytest.fixture(params=["agent", "coordinator"])
def service(request, tmp_path):
    return Service(request.param, tmp_path / "own")


def test_a_state_that_was_lost_and_begun_afresh_leaves_the_good_backup_until_it_is_restored(service):
    good = service.backup.read_bytes()
    shutil.rmtree(service.folder / "state")
    service.use()
    assert "`restore` that backup" in service.run("backup", service.backup).err
    assert service.backup.read_bytes() == good
    assert service.run("restore", service.backup).code == service.run("backup", service.backup).code == 0
    assert service.backup.read_bytes() != good


def test_an_older_copy_of_the_state_leaves_a_later_backup(service):
    older = service.backup.read_bytes()
    service.use()
    assert service.run("backup", service.backup).code == 0
    (service.folder / "state" / f"{service.kind}.sqlite").write_bytes(older)
    assert "did not grow out of" in service.run("backup", service.backup).err


def test_no_other_file_is_replaced_but_an_empty_one(service, tmp_path):
    other = Service({"agent": "coordinator", "coordinator": "agent"}[service.kind], tmp_path / "other")
    with closing(sqlite3.connect(tmp_path / "patients.db")) as db:
        db.executescript("CREATE TABLE patients (age); PRAGMA user_version = 1")
    (tmp_path / "link").symlink_to(other.folder / "rows.csv")
    twin = Service(service.kind, tmp_path / "twin")
    for file in (other.folder / "rows.csv", tmp_path / "link", tmp_path / "patients.db", other.backup, twin.backup):
        before = file.read_bytes()
        assert "left alone" in service.run("backup", file).err
        assert file.read_bytes() == before
    (tmp_path / "empty").touch()
    assert service.run("backup", tmp_path / "empty").code == 0


def test_a_coordinator_that_forgot_a_withdrawal_leaves_the_backup_that_knows_it(tmp_path):
    target = Target(tmp_path)
    invoke("fit", target.config)
    with Store(tmp_path / "state").sources.revising("trial") as memories:
        memories["ky"] = replace(memories["ky"], release=None, floor=memories["ky"].floor + 1)
    invoke("coordinator", "backup", target.config, tmp_path / "nightly")
    shutil.rmtree(tmp_path / "state")
    invoke("fit", target.config)
    assert "left alone" in invoke("coordinator", "backup", target.config, tmp_path / "nightly").err


def test_a_killed_restore_hides_no_copy_and_the_next_one_removes_what_it_left(tmp_path):
    service, left = Service("coordinator", tmp_path / "own"), []
    ruin(service.folder / "state" / "coordinator.sqlite", "record")
    for folder, _ in cut_short(service.folder, "coordinator", "restore", "coordinator.toml", "nightly"):
        assert not [*folder.rglob(".*")]
        left += folder.rglob("*.unfinished")
        assert invoke("coordinator", "restore", folder / "coordinator.toml", folder / "nightly").code == 0
    assert left and not any(each.exists() for each in left)
