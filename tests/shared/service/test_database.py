import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import PureWindowsPath

import anyio
import pytest

from transsmap_shared.errors import StorageError
from transsmap_shared.service.database import FORMAT, Database, Since, uri_of

SCHEMA = ["CREATE TABLE notes (note TEXT)"]


def rows(database, query):
    with database.read() as db:
        return db.execute(query).fetchall()


def test_a_failed_write_leaves_nothing_and_a_finished_one_is_there_on_reopening(tmp_path):
    path = tmp_path / "odd ?#% name" / "state.sqlite"
    database = Database(path, SCHEMA)
    with database.write() as db:
        db.execute("INSERT INTO notes VALUES ('kept')")
    with pytest.raises(KeyError), database.write() as db:
        db.execute("INSERT INTO notes VALUES ('lost')")
        raise KeyError
    path.chmod(0o644)
    assert [row["note"] for row in rows(Database(path, SCHEMA), "SELECT * FROM notes")] == ["kept"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_newer_or_damaged_state_is_refused_and_left_alone(tmp_path):
    with Database(tmp_path / "newer", SCHEMA).write() as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StorageError, match="Upgrade"):
        Database(tmp_path / "newer", SCHEMA)
    (tmp_path / "damaged").write_text("not a database")
    with pytest.raises(StorageError, match="backup"):
        Database(tmp_path / "damaged", SCHEMA)
    assert (tmp_path / "damaged").read_text() == "not a database"
    with pytest.raises(StorageError, match="Check the key 'state'"):
        Database(tmp_path / "damaged" / "state", SCHEMA)


def test_a_state_that_is_deleted_or_replaced_is_not_read_from_memory(tmp_path):
    database = Database(tmp_path / "state", SCHEMA)
    note = partial(anyio.run, database.one_row, "SELECT * FROM notes")
    assert note() is None
    database.path.unlink()
    with pytest.raises(StorageError):
        note()
    with pytest.raises(StorageError), database.write():
        pass
    with Database(database.path, SCHEMA).write() as db:
        db.execute("INSERT INTO notes VALUES ('restored')")
    assert note()["note"] == "restored"


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"", lambda whole: whole[:-4096], lambda whole: whole[:-4096] + bytes(4096)],
    ids=["emptied", "cut short", "a page zeroed"],
)
def test_a_state_that_lost_any_part_is_refused_and_left_alone(tmp_path, damage):
    path = tmp_path / "state"
    with Database(path, SCHEMA).write() as db:
        db.executemany("INSERT INTO notes VALUES (?)", [("x" * 100,)] * 200)
    path.write_bytes(left := damage(path.read_bytes()))
    with pytest.raises(StorageError, match=r"damaged.*backup"):
        Database(path, SCHEMA)
    assert path.read_bytes() == left


def test_those_who_race_to_make_a_state_all_get_the_same_one(tmp_path):
    def key(_):
        with Database(tmp_path / "state", [*SCHEMA, "INSERT INTO notes VALUES (hex(randomblob(16)))"]).read() as db:
            return db.execute("SELECT group_concat(note) FROM notes").fetchone()[0]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(key, range(8)))) == 1


def test_a_failed_creation_leaves_no_state_to_be_taken_for_a_damaged_one(tmp_path):
    with pytest.raises(StorageError):
        Database(tmp_path / "state", [*SCHEMA, "not a statement"])
    assert rows(Database(tmp_path / "state", SCHEMA), "SELECT * FROM notes") == []


def test_an_old_state_takes_every_step_once_or_none(tmp_path):
    path = tmp_path / "state"
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"{SCHEMA[0]}; INSERT INTO notes VALUES ('old'); PRAGMA user_version = 1")
    before = path.read_bytes()
    schema = [
        Since(2, "ALTER TABLE notes ADD COLUMN size INTEGER"),
        *SCHEMA,
        Since(2, "UPDATE notes SET size = coalesce(size, 0) + length(note)"),
    ]
    with pytest.raises(StorageError):
        Database(path, [*schema, Since(2, "not a statement")])
    assert path.read_bytes() == before
    for _ in range(2):
        assert [tuple(row) for row in rows(Database(path, schema), "SELECT * FROM notes")] == [("old", 3)]
    assert rows(Database(tmp_path / "new", schema), "SELECT note, size FROM notes") == []


def test_a_windows_path_gives_a_uri_without_a_host():
    assert uri_of(PureWindowsPath(r"\\files\it share\state")) == "file:////files/it%20share/state"
    assert uri_of(PureWindowsPath(r"C:\site\state")) == "file:///C:/site/state"


def test_writers_that_wait_share_one_commit_and_each_gets_its_own_result(tmp_path):
    database, connections = Database(tmp_path / "state", SCHEMA), []

    def add(note, db):
        connections.append(db)
        time.sleep(0.5 if len(connections) == 1 else 0)  # the others arrive meanwhile
        return db.execute("INSERT INTO notes VALUES (?)", (note,)).lastrowid

    with ThreadPoolExecutor(32) as pool:
        rowids = list(pool.map(lambda note: database.write_in_company(partial(add, note)), range(32)))
    assert dict(rows(database, "SELECT rowid, CAST(note AS INTEGER) FROM notes")) == dict(
        zip(rowids, range(32), strict=True)
    )
    assert len(set(connections)) < 8
    with pytest.raises(StorageError):
        database.write_in_company(lambda db: db.execute("not a statement"))
