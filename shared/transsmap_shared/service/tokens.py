"""Bearer tokens for either service. The state keeps a hash of each, never the token."""

import hashlib
import hmac
import re
import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from transsmap_shared.errors import ConfigError
from transsmap_shared.service.database import Database, Since
from transsmap_shared.text import did_you_mean

SCHEMA = (
    """CREATE TABLE tokens (
        id TEXT PRIMARY KEY, hash BLOB NOT NULL, holder TEXT NOT NULL, study TEXT,
        created REAL NOT NULL, expires REAL, revoked INTEGER NOT NULL DEFAULT 0)""",
    Since(2, "ALTER TABLE tokens ADD COLUMN role TEXT"),
)

_SHAPE = re.compile(r"tsm_([0-9a-f]{12})_[\w-]{43}", re.ASCII)  # a public id, then 256 secret bits
_BY_ID = "SELECT * FROM tokens WHERE id = ?"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks", "": "days"}


@dataclass(frozen=True)
class Token:
    """What is known of a token. None of it is secret."""

    id: str
    holder: str
    study: str | None  # None for every study
    created: datetime
    expires: datetime | None
    revoked: bool = False
    role: str | None = None  # None at an agent, whose tokens can only read

    @property
    def status(self) -> Literal["valid", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires and self.expires <= datetime.now(UTC) else "valid"

    @property
    def why_ended(self) -> str | None:
        """For whoever shows this token, and nobody else. None while it is valid."""
        if self.status == "valid":
            return None
        ended = "was revoked" if self.revoked else f"expired on {self.expires:%Y-%m-%d at %H:%M} UTC"
        return f"This token {ended}. Ask the service's operator for a new one."


@dataclass(frozen=True)
class Tokens:
    """The tokens in a state made with `SCHEMA`. Nothing is cached, so a change holds at once."""

    database: Database
    on_change: Callable[[sqlite3.Connection, Token], None] = lambda db, token: None
    """Called inside the transaction that issues or revokes a token."""

    def issue(
        self,
        holder: str,
        *,
        expires: datetime | None = None,
        study: str | None = None,
        role: str | None = None,
        hand_over: Callable[[str], None] = lambda secret: None,
    ) -> str:
        """A new token, which is issued only if `hand_over` succeeds.

        Any that the holder has stay valid, so that one can be replaced without a gap.
        """
        if not (holder.strip() and holder.isprintable() and len(holder) <= 100):
            raise ConfigError("Name the token's holder in one line of up to 100 characters.")
        token = Token(secrets.token_hex(6), holder, study, datetime.now(UTC), expires, role=role)
        secret = f"tsm_{token.id}_{secrets.token_urlsafe(32)}"
        ends = expires and expires.timestamp()
        with self.database.write() as db:
            db.execute(
                "INSERT INTO tokens (id, hash, holder, study, created, expires, role) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (token.id, _hash(secret), holder, study, token.created.timestamp(), ends, role),
            )
            self.on_change(db, token)
            hand_over(secret)
        return secret

    def all(self) -> list[Token]:
        return [_token(row) for row in self.database.rows("SELECT * FROM tokens ORDER BY rowid")]

    def revoke(self, which: str) -> list[Token]:
        """Revoke the token with this id, or every token of this holder. Returns them all."""
        known = self.all()
        named = [replace(token, revoked=True) for token in known if which in (token.id, token.holder)]
        if not named:
            hint = did_you_mean(which, {token.holder for token in known}) or " `tokens` lists them."
            raise ConfigError(f"No token has the holder or id {which!r}.{hint}")
        with self.database.write() as db:
            for token in named:
                if db.execute("UPDATE tokens SET revoked = 1 WHERE id = ? AND NOT revoked", (token.id,)).rowcount:
                    self.on_change(db, token)
        return named

    async def identify(self, secret: str) -> Token | None:
        """The token that was issued as `secret`, whatever its status now."""
        shape = _SHAPE.fullmatch(secret)
        row = await self.database.one_row(_BY_ID, shape[1]) if shape else None
        return _token(row) if row and hmac.compare_digest(row["hash"], _hash(secret)) else None

    async def refreshed(self, token: Token) -> Token | None:
        """The token as it stands now."""
        row = await self.database.one_row(_BY_ID, token.id)
        return _token(row) if row else None


def parse_expiry(text: str | None) -> datetime | None:
    """The moment meant by a span from now (90d, 12h, 30m) or by a date, which is UTC unless it says."""
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        if span := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw]?)", text.strip().lower()):
            moment = now + timedelta(**{_UNITS[span[2]]: float(span[1])})
        else:
            given = datetime.fromisoformat(text.strip())
            moment = given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f"--expires: {text!r} is not a span (90d, 12h) or a date (2031-06-30).") from None
    if moment <= now:
        raise ConfigError(f"--expires: {text!r} is not in the future. Give a later time.")
    if moment.year == datetime.max.year:  # its last moment cannot be read back
        raise ConfigError(f"--expires: {text!r} is too far ahead. Leave it out for a token that never expires.")
    return moment


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()  # the secret is random, so a slow hash adds nothing


def _token(row: sqlite3.Row) -> Token:
    created = datetime.fromtimestamp(row["created"], UTC)
    expires = row["expires"] and datetime.fromtimestamp(row["expires"], UTC)
    return Token(row["id"], row["holder"], row["study"], created, expires, bool(row["revoked"]), row["role"])
