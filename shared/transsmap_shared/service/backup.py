"""Copying a state, and bringing a copy back. Cut short at any point, either leaves every file as it was or whole."""

import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

from transsmap_shared.errors import ReleaseError, StorageError
from transsmap_shared.files import remove_unfinished, replacing
from transsmap_shared.service.database import Damaged, Database, Schema, checked_format, connect, locked, migrate
from transsmap_shared.service.tls import ServerSettings

Row = dict[str, Any]

GARBLED = (ValueError, LookupError, TypeError, AttributeError, ReleaseError)
"""What reading a row may raise, if its bytes have changed."""

ANOTHER_STATE = (
    "This backup is of another state, which was in use at the same time as this one. Give another, "
    "or set 'state' to a new folder."
)

_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Keeper(ABC):
    """Checks, backs up and restores a service's state. Each service says what its own state means.

    The abstract methods work inside a transaction or on a copy in memory.
    """

    schema: ClassVar[Schema]
    forgotten: ClassVar[str]
    """What may be lost with a state, and what to do about each thing."""

    def __init__(self, config: ServerSettings) -> None:
        self.config, self.path = config, config.state_file

    @abstractmethod
    def verify(self, db: sqlite3.Connection) -> None:
        """Raise Damaged if the state contradicts itself."""

    @abstractmethod
    def continues(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> bool:
        """Whether the state grew out of the backup."""

    @abstractmethod
    def top_up(self, state: sqlite3.Connection, backup: sqlite3.Connection) -> None:
        """Give such a state what only the backup has."""

    @abstractmethod
    def salvage(self, backup: sqlite3.Connection, remains: sqlite3.Connection) -> None:
        """Add to the backup what must not be forgotten of the state that it replaces, which may be in any condition."""

    def check(self) -> int:
        """The state's format, or Damaged. An old one is migrated in memory only."""
        with self._copy(self.path) as copy:
            return self._examine(copy, self.path)

    def back_up(self, file: Path) -> None:
        """Safe beside a running service. The copy keeps the state's format, and a damaged state is not copied.

        It takes the place of an empty file, or of a backup that the state grew out of, and of nothing else.
        """
        with self._copy(self.path) as state, replacing(file, visibly=True) as scratch:
            _write(state, scratch, file)
            self._examine(state, self.path)
            if file.exists() and file.stat().st_size:
                self._require_earlier(state, file)
        remove_unfinished(file)

    def restore(self, file: Path) -> list[str]:
        """Returns what the owner must be told. That is nothing if the state was sound and grew out of the backup."""
        if not file.is_file():
            raise StorageError(f"There is no file {file}. Give one that `backup` wrote.")
        folder = self.path.parent
        try:
            with self._sound(file) as backup, locked(self.path.with_suffix(".lock")):
                for left in [*folder.glob("*.unfinished"), *folder.glob(f".{'[0-9a-f]' * 16}.sqlite")]:
                    left.unlink(missing_ok=True)  # a killed restore's copy of the state, which 0.2.0 hid
                if not self._grew_out_of(backup):
                    return self._replace_by(backup)
                with Database(self.path, self.schema).write() as state:
                    self.top_up(state, backup)
                return []
        except Damaged as damage:
            raise StorageError(
                f"Nothing was restored, as this is no sound backup of this kind of service. {damage.fault} "
                "Give another."
            ) from None

    def _require_earlier(self, state: sqlite3.Connection, file: Path) -> None:
        try:
            with self._sound(file) as earlier:
                if not self.continues(state, earlier):
                    raise StorageError(
                        f"{file} is a backup that this state did not grow out of, so it was left alone. If the state "
                        "was lost and begun afresh, `restore` that backup. Otherwise give another name."
                    )
        except Damaged:
            raise StorageError(
                f"{file} exists and is no sound backup of this service, so it was left alone. Give another name."
            ) from None

    def _grew_out_of(self, backup: sqlite3.Connection) -> bool:
        """A state that is only locked, or too new, raises: it must not be replaced as though it were lost."""
        if self.path.exists():
            with suppress(Damaged), self._sound(self.path) as state:
                return self.continues(state, backup)
        return False

    def _replace_by(self, backup: sqlite3.Connection) -> list[str]:
        path, seen, told = self.path, _last_change(self.path), []
        with closing(connect(path) if seen else sqlite3.connect(":memory:")) as remains:
            with suppress(sqlite3.Error):
                remains.execute("PRAGMA writable_schema = ON")  # else SQLite reads nothing of a file that was cut short
            self.salvage(backup, remains)
        with replacing(path, visibly=True) as scratch:
            _write(backup, scratch, path)
            if seen:
                aside = path.with_name(f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.sqlite")
                with replacing(aside, visibly=True) as copy:
                    shutil.copyfile(path, copy)
                told.append(
                    "The state was damaged, or did not grow out of this backup. What could be read of it is kept. Its "
                    f"file is now {aside}: delete that once all is well."
                )
            if _last_change(path) != seen:
                raise StorageError(f"{path} is in use, so nothing was restored. Stop the service, and run this again.")
            Path(f"{path}-journal").unlink(missing_ok=True)  # SQLite would replay it on the new file
        return [*told, f"Warning: what was done after the backup may be forgotten:\n{self.forgotten}"]

    @contextmanager
    def _copy(self, path: Path) -> Iterator[sqlite3.Connection]:
        """One moment's copy in memory, so that a slow disk or a long check does not hold up a running service."""
        if not path.exists():
            raise StorageError(f"There is no state in {path.parent}. Check the key 'state', or restore a backup.")
        try:
            with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
                with closing(connect(path)) as db:
                    db.execute("BEGIN")
                    checked_format(db, path)
                    db.backup(copy)
                copy.row_factory = sqlite3.Row
                copy.execute("PRAGMA secure_delete = ON")
                yield copy
        except GARBLED:
            raise Damaged(f"{path} holds a record that cannot be read.") from None
        except sqlite3.Error as cause:
            if getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
                raise Damaged(f"{path} cannot be read: {cause}.") from None
            raise StorageError(f"Cannot read {path}: {cause}. Check its rights, and the disk's free space.") from None

    @contextmanager
    def _sound(self, path: Path) -> Iterator[sqlite3.Connection]:
        with self._copy(path) as copy:
            self._examine(copy, path)
            yield copy

    def _examine(self, copy: sqlite3.Connection, path: Path) -> int:
        """Bring a copy up to date and verify it. Returns the format that it had."""
        format = migrate(copy, self.schema)
        try:
            self.verify(copy)
        except Damaged as damage:
            raise Damaged(f"In {path}: {damage.fault}") from None
        return format


def readable(db: sqlite3.Connection, table: str, after: int = 0) -> list[Row]:
    """The rows whose rowid is past `after`, in order. They are read from each end, up to any damage."""
    found = {}
    for direction in ("ASC", "DESC"):
        with suppress(sqlite3.Error, ValueError):
            for row in db.execute(f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid {direction}", (after,)):
                found[row[0]] = dict(zip(row.keys()[1:], row[1:], strict=True))
    return [found[rowid] for rowid in sorted(found)]


def add_missing(db: sqlite3.Connection, table: str, rows: Iterable[Row], by: Callable[[Row], Hashable]) -> None:
    """Insert each row that the table lacks. `by` tells rows apart, and may raise at one that is garbled."""
    ours = Counter(map(by, readable(db, table)))
    columns = [column["name"] for column in db.execute(f"PRAGMA table_info({table})")]
    for row in rows:
        with suppress(*GARBLED, sqlite3.IntegrityError):
            ours[by(row)] -= 1
            if ours[by(row)] < 0:
                given = [column for column in columns if column in row]
                values = ", ".join(f":{column}" for column in given)
                db.execute(f"INSERT INTO {table} ({', '.join(given)}) VALUES ({values})", row)


def keep_tokens(db: sqlite3.Connection, theirs: list[Row]) -> None:
    """The tokens of both states. One that either has revoked is revoked."""
    add_missing(db, "tokens", theirs, itemgetter("id"))
    db.executemany("UPDATE tokens SET revoked = 1 WHERE id = :id", [each for each in theirs if each.get("revoked")])


def _write(db: sqlite3.Connection, scratch: Path, final: Path) -> None:
    try:
        with closing(connect(scratch)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            db.backup(copy)
    except sqlite3.Error as cause:
        raise StorageError(f"Cannot write {final}: {cause}. Check the disk's free space.") from None


def _last_change(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
