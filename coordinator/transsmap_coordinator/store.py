"""What the coordinator remembers: its clients' tokens, its sources, its models and publications, and who did what."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import Literal

from transsmap_coordinator.sources import store as sources
from transsmap_shared.clock import now
from transsmap_shared.service import tokens
from transsmap_shared.service.database import Database, Schema, Since
from transsmap_shared.service.tokens import Token

FILE = "coordinator.sqlite"
CURRENT = "current"

Status = Literal["new", "approved", "current", "retired"]
"""Of a model. The current one is approved too, and a retired one no longer is."""

SCHEMA: Schema = (
    *tokens.SCHEMA,
    *sources.SCHEMA,
    "CREATE TABLE models (id TEXT PRIMARY KEY, summary TEXT NOT NULL, document TEXT NOT NULL)",
    Since(2, "UPDATE tokens SET role = 'analyst'"),  # before there were roles, every token could do everything
    Since(2, "ALTER TABLE models ADD COLUMN status TEXT NOT NULL DEFAULT 'new'"),
    Since(2, "CREATE UNIQUE INDEX one_current ON models (status) WHERE status = 'current'"),
    Since(
        2,
        """CREATE TABLE record (
            time TEXT NOT NULL, holder TEXT, token TEXT, action TEXT NOT NULL, model TEXT, detail TEXT)""",
    ),
    Since(
        3,
        """CREATE TABLE publications (
            key BLOB PRIMARY KEY, time TEXT NOT NULL, study TEXT NOT NULL, outcome TEXT NOT NULL,
            people BLOB NOT NULL, ids BLOB NOT NULL, content BLOB NOT NULL, outcomes BLOB NOT NULL)""",
    ),
)


class Store:
    """A change to a model and its entry in the record are made together or not at all."""

    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / FILE, SCHEMA)
        self.tokens = self.tokens_by(None)
        self.sources = sources.SourceStore(self.database)

    def tokens_by(self, by: Token | None) -> tokens.Tokens:
        """The tokens, with each change put down to the analyst `by`, or to the command line."""
        return tokens.Tokens(self.database, partial(_note_token, by))

    def add_model(self, id: str, summary: str, document: str, by: Token) -> None:
        with self.database.write() as db:
            db.execute("INSERT INTO models (id, summary, document) VALUES (?, ?, ?)", (id, summary, document))
            note(db, by, "fitted", id)

    def approve(self, id: str, by: Token) -> bool:
        """Make it the current model, if there is one by that id. The one that it replaces stays approved."""
        with self.database.write() as db:
            if not db.execute("SELECT 1 FROM models WHERE id = ?", (id,)).fetchone():
                return False
            before = db.execute("SELECT id FROM models WHERE status = 'current' AND id != ?", (id,)).fetchone()
            db.execute("UPDATE models SET status = 'approved' WHERE status = 'current'")
            db.execute("UPDATE models SET status = 'current' WHERE id = ?", (id,))
            note(db, by, "approved", id, before and f"in place of {before['id']}")
            return True

    def retire(self, id: str, by: Token) -> bool:
        """Take back its approval, if it has one."""
        change = "UPDATE models SET status = 'retired' WHERE id = ? AND status IN ('approved', 'current')"
        return self._change(change, id, by, "retired")

    def delete(self, id: str, by: Token) -> bool:
        """Erase it, unless it is the current one."""
        return self._change("DELETE FROM models WHERE id = ? AND status != 'current'", id, by, "deleted")

    def note(self, by: Token, action: str, model: str | None = None, detail: str | None = None) -> None:
        with self.database.write() as db:
            note(db, by, action, model, detail)

    def publications(self) -> list[sqlite3.Row]:
        """What `Cohort.entry` kept of the people behind each, the newest first."""
        return self.database.rows("SELECT * FROM publications ORDER BY rowid DESC")

    def add_publication(
        self, entries: list[dict[str, object]], known: int, by: Token | None, model: str | None, detail: str
    ) -> bool:
        """Unless there are more by now than the `known` ones that it was checked against."""
        values = ":key, :time, :study, :outcome, :people, :ids, :content, :outcomes"
        with self.database.write() as db:
            if db.execute("SELECT count(*) FROM publications").fetchone()[0] != known:
                return False
            db.executemany(f"INSERT INTO publications VALUES ({values})", [e | {"time": now()} for e in entries])
            note(db, by, "published", model, detail)
            return True

    async def standing(self, id: str) -> tuple[str, Status] | None:
        """The model's own id and its status. `id` may be CURRENT."""
        where = "status = 'current'" if id == CURRENT else "id = ?"
        given = () if id == CURRENT else (id,)
        row = await self.database.one_row(f"SELECT id, status FROM models WHERE {where}", *given)
        return (row["id"], row["status"]) if row else None

    def models(self, limit: int, offset: int) -> list[sqlite3.Row]:
        """Each one's id, summary and status, the newest first."""
        return self.database.rows(
            "SELECT id, summary, status FROM models ORDER BY rowid DESC LIMIT ? OFFSET ?", limit, offset
        )

    def summary(self, id: str) -> str | None:
        return next((row[0] for row in self.database.rows("SELECT summary FROM models WHERE id = ?", id)), None)

    def document(self, id: str) -> str | None:
        """The model's file."""
        return next((row[0] for row in self.database.rows("SELECT document FROM models WHERE id = ?", id)), None)

    def record(self, limit: int, offset: int, model: str | None = None, action: str | None = None) -> list[sqlite3.Row]:
        """The newest entries first: all, or those about one model or of one action."""
        wanted = "(? IS NULL OR model = ?) AND (? IS NULL OR action = ?)"
        query = f"SELECT * FROM record WHERE {wanted} ORDER BY rowid DESC LIMIT ? OFFSET ?"
        return self.database.rows(query, model, model, action, action, limit, offset)

    def contacts(self) -> list[sqlite3.Row]:
        """The latest entry of each kind that each holder of a source's token has made, the oldest first."""
        latest = (
            "SELECT max(record.rowid) FROM record JOIN tokens ON tokens.id = record.token WHERE role = 'source' "
            "GROUP BY record.holder, action"
        )
        return self.database.rows(f"SELECT * FROM record WHERE rowid IN ({latest}) ORDER BY rowid")

    def _change(self, statement: str, id: str, by: Token, action: str) -> bool:
        with self.database.write() as db:
            if changed := db.execute(statement, (id,)).rowcount > 0:
                note(db, by, action, id)
            return changed


def note(
    db: sqlite3.Connection, by: Token | None, action: str, model: str | None = None, detail: str | None = None
) -> None:
    """Add to the record. Without `by`, it was done at the command line."""
    entry = (now(), by and by.holder, by and by.id, action, model, detail)
    db.execute("INSERT INTO record VALUES (?, ?, ?, ?, ?, ?)", entry)


def _note_token(by: Token | None, db: sqlite3.Connection, token: Token) -> None:
    action = "revoked a token" if token.revoked else "issued a token"
    note(db, by, action, None, f"{token.holder} ({token.role}, {token.id})")
