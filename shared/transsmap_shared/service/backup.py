"""Copying a state, and bringing a copy back. Cut short at any point, either leaves every file as it was or whole."""

import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

from transsmap_shared.errors import ReleaseError, StorageError
from transsmap_shared.files import remove_unfinished, replacing
from transsmap_shared.service.database import (
    Damaged,
    Database,
    Schema,
    checked_format,
    connect,
    format_of,
    locked,
    migrate,
)

Row = dict[str, Any]

GARBLED = (ValueError, LookupError, TypeError, AttributeError, ReleaseError)
"""What reading a row may raise, if its bytes have changed."""

_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@dataclass(frozen=True)
class Remains:
    """As much as can be read of a state, in any format and any condition."""

    db: sqlite3.Connection

    def rows(self, table: str, after: int = 0) -> list[Row]:
        """The rows whose rowid is past `after`, in order. They are read from each end, up to any damage."""
        found = {}
        for direction in ("ASC", "DESC"):
            with suppress(sqlite3.Error, ValueError):
                query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid {direction}"
                for row in self.db.execute(query, (after,)):
                    found[row[0]] = dict(zip(row.keys()[1:], row[1:], strict=True))
        return [found[rowid] for rowid in sorted(found)]


class Keeping(Protocol):
    """What one service's state means. Each method works inside a transaction or on a copy in memory."""

    @property
    def schema(self) -> Schema: ...

    def check(self, db: sqlite3.Connection) -> None:
        """Raise Damaged if the state contradicts itself."""

    def continues(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> bool:
        """Whether the state grew out of the backup."""

    def top_up(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> None:
        """Give such a state what only the backup has."""

    def salvage(self, backup: sqlite3.Connection, remains: Remains) -> None:
        """Add to the backup what must not be forgotten of the state that it replaces."""


@dataclass(frozen=True)
class Restored:
    whole: bool  # the state was sound and grew out of the backup, so nothing is forgotten
    set_aside: Path | None = None  # a copy of the file that was replaced


def back_up(path: Path, file: Path, keeping: Keeping) -> None:
    """Safe beside a running service. The copy keeps the state's format, and a damaged state is not copied.

    It takes the place of an empty file, or of a backup that the state grew out of, and of nothing else.
    """
    if not path.exists():
        raise StorageError(f"There is no state in {path.parent} to back up. Check the key 'state'.")
    with _earlier_backup(file, keeping) as earlier, _in_memory(path) as copy, replacing(file, visibly=True) as scratch:
        _write(copy, scratch, file)
        _examine(copy, path, keeping)
        if earlier and not keeping.continues(copy, earlier):
            raise StorageError(
                f"{file} is a backup that this state did not grow out of, so it was left alone. If the state was "
                "lost and begun afresh, `restore` that backup. Otherwise give another name."
            )
    remove_unfinished(file)


@contextmanager
def _earlier_backup(file: Path, keeping: Keeping) -> Iterator[sqlite3.Connection | None]:
    with ExitStack() as stack:
        try:
            taken = os.path.isfile(file) and file.stat().st_size  # noqa: PTH113 (Path's raises on a closed folder)
            earlier = stack.enter_context(_sound(file, keeping)) if taken else None
        except Damaged:
            raise StorageError(
                f"{file} exists and is no sound backup of this service, so it was left alone. Give another name."
            ) from None
        yield earlier


def check(path: Path, keeping: Keeping) -> int:
    """The state's format, or Damaged. An old one is migrated in memory only."""
    with _in_memory(path) as copy:
        format = format_of(copy)
        _examine(copy, path, keeping)
        return format


def restore(path: Path, file: Path, keeping: Keeping) -> Restored:
    if not file.is_file():
        raise StorageError(f"There is no file {file}. Give one that `backup` wrote.")
    try:
        with _sound(file, keeping) as backup, locked(path.with_suffix(".lock")):
            for left in [*path.parent.glob("*.unfinished"), *path.parent.glob(f".{'[0-9a-f]' * 16}.sqlite")]:
                left.unlink(missing_ok=True)  # a killed restore's copy of the state, which 0.2.0 hid
            if not _is_continued(path, backup, keeping):
                return Restored(False, _replace(path, backup, keeping))
            with Database(path, keeping.schema).write() as state:
                keeping.top_up(state, backup)
            return Restored(True)
    except Damaged as damage:
        raise StorageError(
            f"Nothing was restored, as this is no sound backup of this kind of service. {damage.fault} Give another."
        ) from None


def add_missing(db: sqlite3.Connection, table: str, rows: Iterable[Row], by: Callable[[Row], Hashable]) -> None:
    """Insert each row that the table lacks. `by` tells rows apart, and may raise at one that is garbled."""
    ours = Counter(map(by, Remains(db).rows(table)))
    columns = [column["name"] for column in db.execute(f"PRAGMA table_info({table})")]
    for row in rows:
        with suppress(*GARBLED, sqlite3.IntegrityError):
            ours[by(row)] -= 1
            if ours[by(row)] < 0:
                given = [column for column in columns if column in row]
                values = ", ".join(f":{column}" for column in given)
                db.execute(f"INSERT INTO {table} ({', '.join(given)}) VALUES ({values})", row)


def keep_tokens(db: sqlite3.Connection, other: Remains) -> None:
    """The tokens of both states. One that either has revoked is revoked."""
    theirs = other.rows("tokens")
    add_missing(db, "tokens", theirs, itemgetter("id"))
    db.executemany("UPDATE tokens SET revoked = 1 WHERE id = :id", [each for each in theirs if each.get("revoked")])


def _is_continued(path: Path, backup: sqlite3.Connection, keeping: Keeping) -> bool:
    """A state that is only locked, or too new, raises: it must not be replaced as though it were lost."""
    with suppress(Damaged):
        if path.exists():
            with _sound(path, keeping) as state:
                return keeping.continues(state, backup)
    return False


def _replace(path: Path, backup: sqlite3.Connection, keeping: Keeping) -> Path | None:
    seen = _last_change(path)
    with closing(connect(path) if seen else sqlite3.connect(":memory:")) as old:
        with suppress(sqlite3.Error):
            old.execute("PRAGMA writable_schema = ON")  # else SQLite reads nothing of a file that was cut short
        keeping.salvage(backup, Remains(old))
    aside = path.with_name(f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.sqlite") if seen else None
    with replacing(path, visibly=True) as scratch:
        _write(backup, scratch, path)
        if aside:
            with replacing(aside, visibly=True) as copy:
                shutil.copyfile(path, copy)
        if _last_change(path) != seen:
            raise StorageError(f"{path} is in use, so nothing was restored. Stop the service, and run this again.")
        Path(f"{path}-journal").unlink(missing_ok=True)  # SQLite would replay it on the new file
    return aside


def _last_change(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


@contextmanager
def _sound(path: Path, keeping: Keeping) -> Iterator[sqlite3.Connection]:
    with _in_memory(path) as copy:
        _examine(copy, path, keeping)
        yield copy


@contextmanager
def _in_memory(path: Path) -> Iterator[sqlite3.Connection]:
    """One moment's copy, so that a slow disk or a long check does not hold up a running service."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
        with _reading(path), closing(connect(path)) as db:
            db.execute("BEGIN")
            checked_format(db, path)
            db.backup(copy)
        copy.row_factory = sqlite3.Row
        copy.execute("PRAGMA secure_delete = ON")
        yield copy


def _examine(copy: sqlite3.Connection, path: Path, keeping: Keeping) -> None:
    with _reading(path):
        migrate(copy, keeping.schema)
        try:
            keeping.check(copy)
        except Damaged as damage:
            raise Damaged(f"In {path}: {damage.fault}") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except GARBLED:
        raise Damaged(f"{path} holds a record that cannot be read.") from None
    except sqlite3.Error as cause:
        if getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
            raise Damaged(f"{path} cannot be read: {cause}.") from None
        raise StorageError(f"Cannot read {path}: {cause}. Check its rights, and the disk's free space.") from None


def _write(db: sqlite3.Connection, scratch: Path, final: Path) -> None:
    try:
        with closing(connect(scratch)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            db.backup(copy)
    except sqlite3.Error as cause:
        raise StorageError(f"Cannot write {final}: {cause}. Check the disk's free space.") from None
