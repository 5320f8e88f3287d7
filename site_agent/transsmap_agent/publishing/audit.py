"""The audit log: who was given what, and when. Each entry's hash covers every entry before it."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from transsmap_shared.clock import now
from transsmap_shared.service.database import Damaged

START = "0" * 64
_BEGINNING = "1970-01-01T00:00:00+00:00"

Detail: TypeAlias = "str | float | Sequence[Detail] | Mapping[str, Detail] | None"

SCHEMA = (
    "CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL)",
    # A chain with its end cut off is still a chain, so the end is kept apart as well.
    "CREATE TABLE audit_end (number INTEGER NOT NULL, hash TEXT NOT NULL)",
    f"INSERT INTO audit_end VALUES (0, '{START}')",
)


class Entry(NamedTuple):
    number: int
    entry: str  # a JSON object with time, event and the event's details
    hash: str

    def details(self) -> dict[str, Any]:
        return dict(json.loads(self.entry))

    def __str__(self) -> str:
        details = self.details()
        head = f"{self.number:>5}  {details.pop('time')}  {details.pop('event'):<15}"
        return " ".join([head, *(f"{key}={value!r}" for key, value in details.items())])


def append(db: sqlite3.Connection, event: str, **details: Detail) -> Entry:
    """Add an entry in the transaction that does the deed, so that neither happens without the other."""
    fields = {"time": now(), "event": event} | details
    return _store(db, _after(*end(db), json.dumps({key: value for key, value in fields.items() if value is not None})))


def extend(db: sqlite3.Connection, entries: list[Entry]) -> None:
    """Add another copy's entries, for as long as they continue this chain."""
    for entry in entries:
        if entry != _after(*end(db), entry.entry):
            return
        _store(db, entry)


def newest_time(db: sqlite3.Connection) -> str:
    row = db.execute("SELECT entry FROM audit ORDER BY number DESC LIMIT 1").fetchone()
    return str(json.loads(row[0])["time"]) if row else _BEGINNING


def end(db: sqlite3.Connection) -> tuple[int, str]:
    """The number and hash of the newest entry."""
    row = db.execute("SELECT number, hash FROM audit_end").fetchone()
    if row is None:
        raise _broken("the record of its end is gone")
    return row["number"], row["hash"]


def verified(db: sqlite3.Connection, anchor: str | None = None) -> Iterator[Entry]:
    """Every entry in order, up to the first fault, which raises. `anchor` is a hash that must be there.

    Give it a copy of the state, since a writer would have to wait for it.
    """
    (length, last_hash), count, previous, anchored = end(db), 0, START, anchor in (None, START)
    for entry in map(Entry._make, db.execute("SELECT number, entry, hash FROM audit ORDER BY number")):
        if entry != _after(count, previous, entry.entry):
            raise _broken(f"entry {count + 1} {'was changed' if entry.number == count + 1 else 'is missing'}")
        count, previous, anchored = entry.number, entry.hash, anchored or entry.hash == anchor
        yield entry
    if (count, previous) != (length, last_hash):
        raise _broken(f"its end was cut off or replaced ({count:,} entries found, {length:,} written)")
    if not anchored:
        raise _broken("no entry has the hash given, so the log was rewritten or rolled back since")


def _after(number: int, hash: str, text: str) -> Entry:
    """The entry with this text that follows the one of that number and hash."""
    return Entry(number + 1, text, hashlib.sha256(f"{hash}{text}".encode()).hexdigest())


def _store(db: sqlite3.Connection, entry: Entry) -> Entry:
    db.execute("INSERT INTO audit VALUES (?, ?, ?)", entry)
    db.execute("UPDATE audit_end SET number = ?, hash = ?", (entry.number, entry.hash))
    return entry


def _broken(how: str) -> Damaged:
    return Damaged(f"The audit log is broken: {how}.")
