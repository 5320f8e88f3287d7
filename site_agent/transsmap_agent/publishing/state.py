"""What the agent remembers: its keys, what it publishes, its tokens, and the records of other modules."""

import secrets
import sqlite3
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from transsmap_agent.config import SiteConfig
from transsmap_agent.publishing import audit, history, ledger
from transsmap_shared.errors import ConfigError
from transsmap_shared.release.sequence import is_ahead
from transsmap_shared.release.signing import Signable, public_key_of, sign
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.release.wire import Release, Withdrawal
from transsmap_shared.service import tokens
from transsmap_shared.service.database import Database, Since, locked
from transsmap_shared.text import did_you_mean

FILE = SiteConfig.state_name

SCHEMA = (
    *audit.SCHEMA,
    *ledger.SCHEMA,
    *tokens.SCHEMA,
    "CREATE TABLE keys (signing BLOB NOT NULL, digest BLOB NOT NULL)",
    """CREATE TABLE published (
        study TEXT PRIMARY KEY, id TEXT NOT NULL, document BLOB NOT NULL, withdrawn INTEGER NOT NULL,
        since INTEGER NOT NULL)""",
    """CREATE TABLE history (
        kind TEXT NOT NULL, release TEXT NOT NULL, cells TEXT NOT NULL, snapshot TEXT NOT NULL,
        row_digests BLOB NOT NULL, person_digests BLOB NOT NULL)""",
    Since(2, "ALTER TABLE published ADD COLUMN restored INTEGER NOT NULL DEFAULT 0"),
)


@dataclass(frozen=True)
class Published:
    """The release that stands for a study."""

    study: str
    id: str
    document: bytes  # signed, and served as it is
    withdrawn: bool
    since: int  # the audit entry that published it
    restored: bool  # from a backup, so a reader may hold a later release

    @property
    def release(self) -> Release:
        return Release.from_json(self.document)

    def stands_for(self, release: Release) -> bool:
        """Whether this is that release, and readers will still take it for the site's newest."""
        ours = self.release
        outdated = self.withdrawn or self.restored or is_ahead(ours.order)
        return (ours.id, ours.site) == (release.id, release.site) and not outdated


class State:
    def __init__(self, folder: Path) -> None:
        keys = f"INSERT INTO keys VALUES (x'{secrets.token_hex(32)}', x'{secrets.token_hex(32)}')"
        self.database = Database(folder / FILE, [*SCHEMA, keys])
        self.tokens = tokens.Tokens(self.database, _audit_token)

    @classmethod
    def if_any(cls, folder: Path) -> Self | None:
        """For a command that only looks, and so must not begin a state."""
        return cls(folder) if (folder / FILE).exists() else None

    def releasing(self) -> AbstractContextManager[None]:
        return releasing(self.database.path.parent)

    def record(self, event: str, **details: audit.Detail) -> None:
        self.database.write_in_company(lambda db: audit.append(db, event, **details))

    def digest_key(self) -> bytes:
        return bytes(self.database.rows("SELECT digest FROM keys")[0][0])

    def public_key(self) -> str:
        with self.database.read() as db:
            return public_key_of(signing_key(db))

    def rotate_key(self) -> None:
        """Replace the signing key, and sign what is published again. No coefficient changes."""
        key = Ed25519PrivateKey.generate()
        with self.database.write() as db:
            sign_with(db, key)
            audit.append(db, "key rotated", public_key=public_key_of(key))

    def published(self) -> dict[str, Published]:
        with self.database.read() as db:
            return all_published(db)

    def outgoing(self, study: str) -> list[tuple[str, str, bytes]]:
        """What a coordinator should hold of a study: each message's kind, its id, and its signed bytes."""
        with self.database.read() as db:
            found, validation = all_published(db).get(study), history.newest_validation(db, study)
            if found and found.withdrawn:
                return [("withdrawal", found.id, signed(db, Withdrawal.of(found.release)))]
            release = [("release", found.id, found.document)] if found else []
            return release + ([("validation", validation.id, offered(db, validation))] if validation else [])

    def withdraw(self, study: str | None) -> Published:
        """Stop serving a study's release. The name may be left out if there is only one."""
        with self.database.write() as db:
            known = all_published(db)
            if not known:
                raise ConfigError("This site has made no release, so there is nothing to withdraw.")
            if study not in known and (study is not None or len(known) > 1):
                hint = did_you_mean(study or "", known)
                raise ConfigError(f"Name a released study with --study: {', '.join(known)}.{hint}")
            chosen = known[study or next(iter(known))]
            if not chosen.withdrawn:
                db.execute("UPDATE published SET withdrawn = 1 WHERE study = ?", (chosen.study,))
                audit.append(db, "withdrawal", study=chosen.study, release=chosen.id)
            return chosen


def releasing(folder: Path) -> AbstractContextManager[None]:
    """Wait until no other command is making a release, or restoring. Readers are served meanwhile."""
    return locked(folder / "release.lock")


def publish(db: sqlite3.Connection, release: Release, kind: str, **details: audit.Detail) -> bytes:
    """Sign the release, and serve it from now on. `details` go in its audit entry."""
    standing = all_published(db).get(release.study)
    if standing and standing.stands_for(release):
        document = standing.document
    else:
        document = signed(db, release.reissued(after=standing.release.order if standing else 0))
    entry = audit.append(db, "release", study=release.study, release=release.id, kind=kind, **details)
    values = (release.study, release.id, document, entry.number)
    db.execute("INSERT OR REPLACE INTO published VALUES (?, ?, ?, 0, ?, 0)", values)
    return document


def offered(db: sqlite3.Connection, validation: ValidationRelease) -> bytes:
    """Signed, and numbered no earlier than the study's release, so that it comes back with one that was withdrawn."""
    if standing := all_published(db).get(validation.study):
        validation = validation.model_copy(update={"sequence": max(validation.order, standing.release.order)})
    return signed(db, validation)


def all_published(db: sqlite3.Connection) -> dict[str, Published]:
    return {row["study"]: Published(**row) for row in db.execute("SELECT * FROM published ORDER BY study")}


def signing_key(db: sqlite3.Connection) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(db.execute("SELECT signing FROM keys").fetchone()[0])


def sign_with(db: sqlite3.Connection, key: Ed25519PrivateKey) -> None:
    """Make `key` the site's, and sign what is published with it."""
    db.execute("UPDATE keys SET signing = ?", (key.private_bytes_raw(),))
    for each in all_published(db).values():
        db.execute("UPDATE published SET document = ? WHERE study = ?", (signed(db, each.release), each.study))


def signed(db: sqlite3.Connection, message: Signable) -> bytes:
    return sign(message, signing_key(db)).to_json().encode()


def _audit_token(db: sqlite3.Connection, token: tokens.Token) -> None:
    event = "token revoked" if token.revoked else "token issued"
    expires = token.expires.isoformat(timespec="seconds") if token.expires else None
    audit.append(db, event, reader=token.holder, token=token.id, study=token.study, expires=expires)
