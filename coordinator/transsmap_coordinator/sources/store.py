"""What the coordinator keeps of each source."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from transsmap_coordinator.sources.trust import Memory
from transsmap_shared.errors import ReleaseError
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.release.wire import Release
from transsmap_shared.service.database import Database, Since

VALIDATIONS_A_SITE = 10

SCHEMA = (
    """CREATE TABLE sources (
        study TEXT NOT NULL, site TEXT NOT NULL, public_key TEXT, release TEXT, tried TEXT, problem TEXT,
        PRIMARY KEY (study, site))""",
    Since(2, "ALTER TABLE sources ADD COLUMN floor INTEGER NOT NULL DEFAULT 0"),
    Since(
        3,
        """CREATE TABLE validations (
            study TEXT NOT NULL, site TEXT NOT NULL, network TEXT NOT NULL, document TEXT NOT NULL,
            PRIMARY KEY (study, site, network))""",
    ),
)

_DAMAGED = "The copy of its release that was kept here is damaged. It must be pulled or pushed again."


class SourceStore:
    """The sources' part of a state made with `SCHEMA`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def memories(self, study: str) -> dict[str, Memory]:
        """By site name, as `text.fold` spells it."""
        with self._database.read() as db:
            return _memories(db, study)

    @contextmanager
    def revising(self, study: str, only: str | None = None) -> Iterator[dict[str, Memory]]:
        """Yield the `memories`, or `only` one site's, to be changed.

        Nothing else comes between, so nothing can undo a withdrawal.
        """
        with self._database.write() as db:
            before = _memories(db, study, only)
            after = dict(before)
            yield after
            for site, each in after.items():
                if each != before.get(site):
                    _keep(db, study, site, each)

    def invited(self, study: str) -> list[str]:
        """An invitation is a source's token that names the study. It ends when it is revoked, not when it expires."""
        query = "SELECT holder FROM tokens WHERE role = 'source' AND study = ? AND NOT revoked ORDER BY rowid"
        with self._database.read() as db:
            return [holder for (holder,) in db.execute(query, (study,))]


def _keep(db: sqlite3.Connection, study: str, site: str, memory: Memory) -> None:
    release = memory.release and memory.release.to_json()
    row = (study, site, memory.public_key, release, memory.tried, memory.problem, memory.floor)
    db.execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    db.execute("DELETE FROM validations WHERE study = ? AND site = ?", (study, site))
    for each in memory.validations[-VALIDATIONS_A_SITE:]:
        db.execute("INSERT INTO validations VALUES (?, ?, ?, ?)", (study, site, each.validates, each.to_json()))


def _memories(db: sqlite3.Connection, study: str, only: str | None = None) -> dict[str, Memory]:
    wanted = "study = ? AND site = coalesce(?, site)"
    query = f"SELECT site, public_key, CAST(release AS BLOB), tried, problem, floor FROM sources WHERE {wanted}"
    memories = {site: _memory(*columns) for site, *columns in db.execute(query, (study, only))}
    query = f"SELECT site, CAST(document AS BLOB) FROM validations WHERE {wanted} ORDER BY rowid"
    for site, document in db.execute(query, (study, only)):
        with suppress(ReleaseError):  # its site can push a damaged one again, at no cost
            memory, validation = memories.get(site, Memory()), ValidationRelease.from_json(document)
            if validation.order >= memory.withdrew:  # a backup may bring back one that a withdrawal had ended
                memories[site] = replace(memory, validations=(*memory.validations, validation))
    return memories


def _memory(key: str | None, kept: bytes | None, tried: str | None, problem: str | None, floor: int) -> Memory:
    try:
        release = None if kept is None else Release.from_json(kept)
    except ReleaseError:
        return Memory(key, None, tried, _DAMAGED, floor)
    return Memory(key, release, tried, problem, floor or (release.order if release else 0))  # format 1 kept no floor
