"""What a restore keeps of a coordinator's newer state: its models, approvals, revocations and kept releases."""

import json
import sqlite3
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import itemgetter

from transsmap_coordinator.store import SCHEMA, note
from transsmap_shared.errors import ConfigError, ReleaseError
from transsmap_shared.release.wire import Release
from transsmap_shared.service.backup import ANOTHER_STATE, GARBLED, Keeper, Row, add_missing, keep_tokens, readable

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


class CoordinatorKeeper(Keeper):
    schema = SCHEMA
    forgotten = (
        "- Revocations. Look at `tokens`, and repeat any. Newer tokens must be issued again.\n"
        "- Models, approvals and deletions. Check which model is current.\n"
        "- Publications. `transsmap publish` no longer knows who was in the later ones.\n"
        "- Sources' newer releases, withdrawals and keys. Ask each source that pushes to push again."
    )

    def verify(self, db: sqlite3.Connection) -> None:
        for row in db.execute("SELECT * FROM models"):
            _model(row)

    def continues(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> bool:
        floors = {_signer(row): row["floor"] for row in readable(state, "sources")}
        if any(floors.get(_signer(row), row["floor"]) < row["floor"] for row in readable(backup, "sources")):
            return False  # it has forgotten a later release or a withdrawal
        return all(
            set(map(key, readable(backup, table))) <= set(map(key, readable(state, table)))
            for table, key in _NEVER_DELETED.items()
        )

    def top_up(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> None:
        """A model that was deleted comes back, but serves nobody until it is approved again."""
        add_missing(state, "models", [row | {"status": "retired"} for row in readable(backup, "models")], _model)
        _keep_sources(state, backup)
        note(state, None, "restored a backup")

    def salvage(self, backup: sqlite3.Connection, remains: sqlite3.Connection) -> None:
        ours, theirs = readable(backup, "tokens"), readable(remains, "tokens")
        with suppress(*GARBLED):
            if ours[0]["id"] not in map(itemgetter("id"), theirs) and theirs[0]["created"] < ours[-1]["created"]:
                raise ConfigError(ANOTHER_STATE)  # merging would let another coordinator's clients in
        last = backup.execute("SELECT coalesce(max(time), '') FROM record").fetchone()[0]
        record, models = readable(remains, "record"), readable(remains, "models")
        # Times are whole seconds, so at a tie the older copy is the one whose record stops short.
        shorter = set(map(_entry, record)) < set(map(_entry, readable(backup, "record")))
        older = bool(record) and (str(record[-1].get("time")), not shorter) < (last, True)
        keep_tokens(backup, theirs)
        backup.execute("UPDATE tokens SET role = 'analyst' WHERE role IS NULL")  # they are from format 1
        _keep_sources(backup, remains)
        add_missing(backup, "validations", readable(remains, "validations"), itemgetter("study", "site", "network"))
        add_missing(backup, "publications", readable(remains, "publications"), itemgetter("key"))
        add_missing(backup, "record", record, _entry)
        add_missing(backup, "models", [row | {"status": "new"} for row in models], _model)
        if not older:
            _keep_approvals(backup, models, record)
        note(backup, None, "restored a backup", None, "what was done after the backup may be forgotten")


def _keep_sources(db: sqlite3.Connection, other: sqlite3.Connection) -> None:
    """Of two memories of a source, the one that has seen its later release or withdrawal."""
    ours, theirs = {_source(row): row for row in readable(db, "sources")}, readable(other, "sources")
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


def _model(row: Row) -> Hashable:
    """Its id, if it can be read."""
    json.loads(row["summary"]), json.loads(row["document"])
    return str(row["id"])
