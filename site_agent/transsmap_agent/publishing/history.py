"""Every release that the site ever made, withdrawn or not, and every validation release."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass

from transsmap_agent.publishing.snapshot import Snapshot
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.release.wire import Release

Drawn = Release | ValidationRelease


@dataclass(frozen=True)
class Record:
    message: Drawn  # unsigned
    snapshot: Snapshot

    def __str__(self) -> str:
        return f"study {self.message.study!r}, {self.message.date}"


def add(db: sqlite3.Connection, kind: str, record: Record) -> None:
    """Only older formats counted cells and kept a digest of each row."""
    snapshot = asdict(record.snapshot)
    digests = snapshot.pop("person_digests")
    query = "INSERT INTO history VALUES (?, ?, '{}', ?, x'', zeroblob(?))"
    number = db.execute(query, (kind, record.message.to_json(), json.dumps(snapshot), len(digests))).lastrowid or 0
    with db.blobopen("history", "person_digests", number) as blob:  # as a parameter, it would be copied twice
        blob.write(digests)


def message_in(kind: str, text: str) -> Drawn:
    """What a row of the history holds."""
    return (ValidationRelease if kind == "validation" else Release).from_json(text)


def of_outcome(db: sqlite3.Connection, marks: Collection[str], *, validations: bool) -> list[Record]:
    """The releases of one outcome, or its validation releases, oldest first."""
    query = """
        SELECT kind, release, snapshot, person_digests FROM history WHERE (kind = 'validation') = ?
        AND EXISTS (SELECT 1 FROM json_each(snapshot, '$.marks') JOIN json_each(?) USING (value)) ORDER BY rowid"""
    records = []
    for kind, message, snapshot, digests in db.execute(query, (validations, json.dumps(list(marks)))):
        fields = {name: value for name, value in json.loads(snapshot).items() if name != "columns"}  # of older formats
        records.append(Record(message_in(kind, message), Snapshot(**fields, person_digests=digests)))
    return records


def newest_validation(db: sqlite3.Connection, study: str) -> ValidationRelease | None:
    query = "SELECT release FROM history WHERE kind = 'validation' AND json_extract(release, '$.study') = ?"
    found = [ValidationRelease.from_json(text) for (text,) in db.execute(query, (study,))]
    return max(found, key=lambda each: each.order, default=None)


def all_marks(db: sqlite3.Connection, marks: Iterable[str]) -> set[str]:
    """Every mark that an outcome has gone by, through any chain of renamings."""
    query = "SELECT json_extract(snapshot, '$.marks') FROM history UNION SELECT marks FROM ledger"
    groups = [set(json.loads(row[0])) for row in db.execute(query)]
    found = set(marks)
    while linked := [group for group in groups if group & found and not group <= found]:
        found.update(*linked)
    return found
