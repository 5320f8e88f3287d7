"""What a restore keeps of a coordinator's newer state: its models, approvals, revocations and kept releases."""

import json
import sqlite3
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import itemgetter

from transsmap_coordinator.store import SCHEMA
from transsmap_shared.clock import now
from transsmap_shared.errors import ConfigError, ReleaseError
from transsmap_shared.release.wire import Release
from transsmap_shared.service.backup import GARBLED, Remains, Row, add_missing, keep_tokens

FORGOTTEN = """\
- Revocations. Look at `tokens`, and repeat any. Newer tokens must be issued again.
- Models, approvals and deletions. Check which model is current.
- Publications. `transsmap publish` no longer knows who was in the later ones.
- Sources' newer releases, withdrawals and keys. Ask each source that pushes to push again.\
"""

_source = itemgetter("study", "site")
_signer = itemgetter("study", "site", "public_key")


def _entry(row: Row) -> Hashable:
    return tuple(map(row.get, ("time", "token", "action", "model", "detail")))


_NEVER_DELETED: dict[str, Callable[[Row], Hashable]] = {
    "tokens": itemgetter("id"),
    "sources": _source,
    "record": _entry,
    "publications": itemgetter("key"),
}


class CoordinatorKeeping:
    schema = SCHEMA

    def check(self, db: sqlite3.Connection) -> None:
        for row in db.execute("SELECT * FROM models"):
            _model(row)

    def continues(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> bool:
        new, old = Remains(state), Remains(backup)
        floors = {_signer(row): row["floor"] for row in new.rows("sources")}
        if any(floors.get(_signer(row), row["floor"]) < row["floor"] for row in old.rows("sources")):
            return False  # it has forgotten a later release or a withdrawal
        return all(
            set(map(key, old.rows(table))) <= set(map(key, new.rows(table))) for table, key in _NEVER_DELETED.items()
        )

    def top_up(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> None:
        """A model that was deleted comes back, but serves nobody until it is approved again."""
        add_missing(state, "models", [row | {"status": "retired"} for row in Remains(backup).rows("models")], _model)
        _keep_sources(state, Remains(backup))
        _note_restore(state, None)

    def salvage(self, backup: sqlite3.Connection, remains: Remains) -> None:
        _refuse_another_targets(Remains(backup).rows("tokens"), remains.rows("tokens"))
        last = backup.execute("SELECT coalesce(max(time), '') FROM record").fetchone()[0]
        record, models = remains.rows("record"), remains.rows("models")
        # Times are whole seconds, so at a tie the older copy is the one whose record stops short.
        shorter = set(map(_entry, record)) < set(map(_entry, Remains(backup).rows("record")))
        older = bool(record) and (str(record[-1].get("time")), not shorter) < (last, True)
        keep_tokens(backup, remains)
        backup.execute("UPDATE tokens SET role = 'analyst' WHERE role IS NULL")  # they are from format 1
        _keep_sources(backup, remains)
        add_missing(backup, "validations", remains.rows("validations"), itemgetter("study", "site", "network"))
        add_missing(backup, "publications", remains.rows("publications"), itemgetter("key"))
        add_missing(backup, "record", record, _entry)
        add_missing(backup, "models", [row | {"status": "new"} for row in models], _model)
        if not older:
            _keep_approvals(backup, models, record)
        _note_restore(backup, "what was done after the backup may be forgotten")


def _keep_sources(db: sqlite3.Connection, other: Remains) -> None:
    """Of two memories of a source, the one that has seen its later release or withdrawal."""
    ours, theirs = {_source(row): row for row in Remains(db).rows("sources")}, other.rows("sources")
    for row in theirs:
        with suppress(*GARBLED):
            if _recency(row) > _recency(ours[_source(row)]):
                db.execute("DELETE FROM sources WHERE study = ? AND site = ?", _source(row))
    add_missing(db, "sources", theirs, _source)


def _recency(row: Row) -> tuple[int, bool, str]:
    floor = int(row.get("floor", 0))
    try:
        if row["release"] is not None:
            Release.from_json(row["release"])
    except ReleaseError:
        return floor, False, ""
    return floor, True, row["tried"] or ""


def _keep_approvals(db: sqlite3.Connection, models: list[Row], record: list[Row]) -> None:
    ended = [(entry.get("model"),) for entry in record if entry.get("action") in ("retired", "deleted")]
    db.executemany("UPDATE models SET status = 'retired' WHERE id = ?", ended)
    for row in models:
        if row.get("status") == "current":
            db.execute("UPDATE models SET status = 'approved' WHERE status = 'current'")
        if row.get("status") in ("approved", "current", "retired"):
            db.execute("UPDATE models SET status = :status WHERE id = :id", row)


def _refuse_another_targets(ours: list[Row], theirs: list[Row]) -> None:
    """Merging would let another coordinator's clients in."""
    with suppress(*GARBLED):
        if ours[0]["id"] not in map(itemgetter("id"), theirs) and theirs[0]["created"] < ours[-1]["created"]:
            raise ConfigError(
                "This backup is of another state, which was in use at the same time as this one. Give another, "
                "or set 'state' to a new folder."
            )


def _model(row: Row) -> Hashable:
    """Its id, if it can be read."""
    json.loads(row["summary"]), json.loads(row["document"])
    return str(row["id"])


def _note_restore(db: sqlite3.Connection, detail: str | None) -> None:
    db.execute("INSERT INTO record (time, action, detail) VALUES (?, 'restored a backup', ?)", (now(), detail))
