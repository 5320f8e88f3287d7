import json
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.commands import invoke
from support.crashes import cut_short
from support.site import ROUTE, Site, bearer, make_rows
from support.states import contents, crash_in_mid_commit, ruin, tamper
from transsmap_shared.release.signing import verify
from transsmap_shared.release.wire import Release
from transsmap_shared.service import backup, database


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    """A site that, after its backup, made a second private release, revoked a token and changed its key."""
    site = Site(tmp_path_factory.mktemp("lived"))
    site.set_config({"epsilon": 1})
    site.run("token", "KY")
    site.release()
    site.run("backup", site.folder / "backup")
    site.set_rows(site.rows, make_rows(50, 1))
    site.release()
    site.run("revoke", "KY")
    site.run("key", "--rotate")
    site.run("backup", site.folder / "later")
    return site.folder, site.run("key"), site.release()


@pytest.fixture
def site(tmp_path, lived):
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site")
    folder, site.key, site.newest = lived
    shutil.copytree(folder, site.folder, dirs_exist_ok=True)
    site.backup = site.folder / "backup"
    return site


def assert_nothing_is_forgotten(site):
    assert site.run("key") == site.key and "revoked" in site.run("tokens") and "draws  2" in site.run("budget")
    assert site.release()["id"] == site.newest["id"]
    assert "restored" in [entry["event"] for entry in site.audit()]


def draw_again(site, *options):
    site.set_rows(site.rows, make_rows(100, 2))
    return site.invoke("release", *options)


def test_a_sound_state_keeps_all_that_it_holds(site):
    before = contents(site.state)
    result = site.invoke("restore", site.backup)
    after = contents(site.state)
    assert result.exit_code == 0 and "forgotten" not in result.output
    assert after.pop("audit")[:-1] == before.pop("audit")
    assert after | {"audit_end": None} == before | {"audit_end": None}
    assert draw_again(site).exit_code == 0


def test_a_journal_left_by_a_crash_is_played_on_its_own_state(site):
    journal = crash_in_mid_commit(site.state)
    site.run("restore", site.backup)
    assert not journal.exists()
    assert_nothing_is_forgotten(site)


def lose_the_last_page(path):
    """What lay on a lost page cannot be kept, so the last page is first given to a table that nothing needs."""
    tamper(path, "VACUUM")
    tamper(path, "CREATE TABLE last (page)")
    os.truncate(path, path.stat().st_size - 4096)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: ruin(path, "audit"),
        lambda path: ruin(path, "audit_end"),
        lambda path: tamper(path, "UPDATE audit SET entry = replace(entry, 'KY', 'NY')"),
        lambda path: tamper(path, "UPDATE published SET document = replace(document, '\"MN\"', '\"MM\"')"),
        lose_the_last_page,
    ],
    ids=["log", "log's end", "old entry", "release", "cut short"],
)
def test_what_can_be_read_of_a_damaged_state_is_kept(site, damage):
    damage(site.state)
    left = site.state.read_bytes()
    assert invoke("doctor", site.config).code == 1
    assert "may be forgotten" in site.invoke("restore", site.backup).stderr
    assert [path.read_bytes() for path in site.state.parent.glob("replaced-*")] == [left]
    assert_nothing_is_forgotten(site)
    assert invoke("doctor", site.config).code == 0
    assert not any(path.stat().st_mode & 0o077 for path in site.state.parent.iterdir())


@pytest.mark.parametrize(
    "damage", [lambda path: ruin(path, "keys"), lambda path: tamper(path, "UPDATE keys SET signing = zeroblob(32)")]
)
def test_a_key_known_to_be_retired_is_not_revived_when_its_successor_is_lost(site, damage):
    damage(site.state)
    site.run("restore", site.backup)
    assert contents(site.state)["keys"][0][0] not in (contents(site.backup)["keys"][0][0], bytes(32))
    verify(Release.from_json(site.run("release")), site.run("key"))


@pytest.mark.parametrize("left", [None, b"", b"not a database" * 999], ids=["deleted", "empty", "overwritten"])
def test_after_a_loss_nothing_is_drawn_until_the_owner_confirms_what_was_spent(site, left):
    journal = crash_in_mid_commit(site.state)
    if left is None:
        site.state.unlink()
    else:
        journal.unlink()
        site.state.write_bytes(left)
        assert "backup" in site.refused("release") and site.state.read_bytes() == left
    told = site.invoke("restore", site.backup).stderr
    assert all(word in told for word in ("Revocations", "withdrawals", "key", "Releases", "budget"))
    assert contents(site.state)["history"] == contents(site.backup)["history"]
    site.run("backup", site.folder / "doubtful")
    site.run("restore", site.folder / "doubtful")
    assert "--confirm" in draw_again(site).stderr and "--confirm" in invoke("doctor", site.config).out
    assert "draws  2" in site.run("budget", "--forgotten", 1)
    assert draw_again(site).exit_code == 1
    site.run("budget", "--confirm")
    assert draw_again(site).exit_code == 0 and "draws  3" in site.run("budget")


def test_a_coordinator_that_holds_a_forgotten_release_takes_the_next_one(site):
    (site.folder / "coordinator.toml").write_text(
        'site = "NY"\nstate = "theirs"\nstudy = "study.toml"\ndata = "ny.csv"\nsources.MN.file = "mn.json"'
    )
    make_rows(100, 5).write_csv(site.folder / "ny.csv")

    def borrowed():
        assert invoke("fit", site.folder / "coordinator.toml", "--out", site.folder / "model.json").code == 0
        return (site.folder / "model.json").read_text()

    site.set_rows(site.rows, make_rows(100, 2))
    site.run("release", "--out", site.folder / "mn.json")
    assert Release.load(site.folder / "mn.json").id in borrowed()
    site.state.unlink()
    site.run("restore", site.folder / "later")
    site.set_rows(site.rows, make_rows(50, 1))
    site.run("release", "--out", site.folder / "mn.json")
    assert site.newest["id"] in borrowed()


def test_an_older_copy_gives_way_to_a_later_backup_and_like_draws_add_up(site):
    shutil.copy(site.backup, site.state)
    assert draw_again(site).exit_code == 0
    for _ in range(9):  # its log outgrows the later backup's
        site.run("token", "NY")
    site.run("restore", site.folder / "later")
    assert site.run("key") == site.key and "revoked" in site.run("tokens") and "draws  3" in site.run("budget")


def test_a_state_begun_by_accident_gives_way_but_what_it_released_still_counts(site):
    site.state.unlink()
    accidental = draw_again(site).stdout
    site.run("restore", site.folder / "later")
    assert site.run("key") == site.key and "draws  3" in site.run("budget")
    assert json.loads(accidental)["id"] in site.run("audit")


def test_the_wrong_file_is_refused_and_the_state_left_alone(site, tmp_path):
    other = Site(tmp_path)
    time.sleep(1)  # the log's times are whole seconds
    other.release()
    other.run("backup", tmp_path / "twin")
    other.set_config(site="KY")
    other.release()
    other.run("backup", tmp_path / "ky")
    database.Database(tmp_path / "notes", ["CREATE TABLE notes (note)"])
    (tmp_path / "empty").touch()
    ruin(site.backup, "ledger")
    tamper(site.folder / "later", "DELETE FROM ledger")
    before = site.state.read_bytes()
    for file, message in {
        tmp_path / "twin": "another state",
        tmp_path / "ky": "site 'KY'",
        tmp_path / "none": "no file",
        tmp_path / "notes": "no sound backup",
        tmp_path / "empty": "empty",
        site.config: "not a database",
        site.backup: "no sound backup",
        site.folder / "later": "the budget spent",
    }.items():
        assert message in site.refused("restore", file)
    assert site.state.read_bytes() == before


def test_a_state_that_is_locked_or_newer_is_not_taken_for_lost(site, monkeypatch):
    monkeypatch.setattr(backup, "connect", lambda path: database.connect(path, 0))
    with closing(sqlite3.connect(site.state)) as db:
        db.execute("BEGIN EXCLUSIVE")
        assert "locked" in site.refused("restore", site.backup)
    tamper(site.state, f"PRAGMA user_version = {database.FORMAT + 1}")
    assert "Upgrade" in site.refused("restore", site.backup)


@pytest.mark.parametrize(
    ("table", "named"),
    [("history", "history"), ("published", "published"), ("ledger", "budget"), ("tokens", "revoked"), ("keys", "key")],
)
def test_a_state_mixed_from_two_is_found_and_never_replaces_a_good_backup(site, table, named):
    with closing(sqlite3.connect(site.state)) as db:
        db.execute("ATTACH ? AS old", (str(site.backup),))
        db.executescript(f"DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM old.{table}")
    good = site.backup.read_bytes()
    for message in (site.refused("audit"), site.refused("backup", site.backup), invoke("doctor", site.config).out):
        assert named in message.partition("The audit log disagrees with")[2].partition(".")[0]
    assert site.backup.read_bytes() == good


def test_a_backup_never_overwrites_what_the_site_needs_or_makes_a_state(site):
    for path in (site.state, site.config, site.folder / "rows.csv"):
        assert "would overwrite" in site.refused("backup", path)
    site.state.unlink()
    assert "no state" in site.refused("backup", site.backup) and not site.state.exists()


def test_backups_and_restores_beside_a_busy_agent_lose_no_entry(site):
    site.set_config({"epsilon": 1})
    with site.serving() as (_, client), ThreadPoolExecutor(8) as pool:
        client.headers.update(bearer(site.run("token", "NY")))
        replies = pool.map(client.get, [ROUTE] * 200)
        for _ in range(10):
            site.run("backup", site.backup)
            assert "sound" in site.run("restore", site.backup)
        assert {reply.status_code for reply in replies} == {200}
    assert [entry["event"] for entry in site.audit()].count("fetch") == 200
    assert site.backup.stat().st_mode & 0o777 == 0o600


def test_a_backup_cut_short_at_any_write_leaves_the_old_one_or_the_new(site):
    old, new = contents(site.backup), contents(site.state)
    for folder, code in cut_short(site.folder, "agent", "backup", "site.toml", "backup"):
        assert contents(folder / "backup") in ([new] if code == 0 else [old, new])
        assert contents(folder / "state" / "agent.sqlite") == new


@pytest.mark.parametrize("damaged", [False, True])
def test_a_restore_cut_short_at_any_write_loses_nothing_and_can_be_run_again(site, damaged):
    if damaged:
        ruin(site.state, "audit")
    for folder, _ in cut_short(site.folder, "agent", "restore", "site.toml", "backup"):
        site.config = folder / "site.toml"
        assert (folder / "backup").read_bytes() == site.backup.read_bytes()
        site.run("restore", folder / "backup")
        assert_nothing_is_forgotten(site)
