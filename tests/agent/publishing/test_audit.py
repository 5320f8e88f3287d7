import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from support.site import Site


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.run("token", "KY")
    site.release()
    site.run("revoke", "KY")
    site.run("key", "--rotate")
    site.run("withdraw")
    return site


def test_each_deed_is_logged_and_the_chain_can_be_checked_without_transsmap(site):
    events = [entry["event"] for entry in site.audit()]
    assert events == ["token issued", "budget spent", "release", "token revoked", "key rotated", "withdrawal"]
    previous = "0" * 64
    for line in map(json.loads, site.run("audit", "--json").splitlines()):
        previous = hashlib.sha256((previous + line["entry"]).encode()).hexdigest()
        assert line["hash"] == previous
    assert previous in site.invoke("audit").stderr


@pytest.mark.parametrize(
    ("tampering", "message"),
    [
        ("UPDATE audit SET entry = replace(entry, 'KY', 'NY') WHERE number = 4", "entry 4 was changed"),
        ("DELETE FROM audit WHERE number = 2", "entry 2 is missing"),
        ("DELETE FROM audit WHERE number = 6", "end was cut off"),
        ("DELETE FROM audit", "end was cut off"),
    ],
)
def test_tampering_is_found_and_later_entries_do_not_heal_it(site, tampering, message):
    with closing(sqlite3.connect(site.state)) as db, db:
        db.execute(tampering)
    assert message in site.refused("audit")
    site.run("token", "NY")
    assert "The audit log is broken" in site.refused("audit")


def test_a_noted_hash_exposes_a_state_that_was_rolled_back(site):
    backup = shutil.copy(site.state, site.folder)
    site.run("token", "NY")
    noted = site.invoke("audit").stderr.split()[-1]
    site.run("token", "MS")
    assert "MS" in site.run("audit", "--anchor", noted)
    shutil.copy(backup, site.state)
    assert "rolled back" in site.refused("audit", "--anchor", noted)


def test_a_deleted_state_is_not_an_intact_log(site):
    site.state.unlink()
    assert "There is no state" in site.refused("audit")
