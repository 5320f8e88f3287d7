"""A service's state: one SQLite file that only its owner can read, where a commit outlives a crash."""

import os
import sqlite3
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from operator import itemgetter
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from anyio import to_thread
from filelock import FileLock

from transsmap_shared.errors import StorageError
from transsmap_shared.files import remove_unfinished, replacing

FORMAT = 3
WAIT_SECONDS = 10.0

T = TypeVar("T")


class Damaged(StorageError):
    """A state or a backup is not as transsmap left it."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"{fault} Restore a backup with `restore`, which keeps what can still be read. Delete a state only "
            "if it was never used: a new one knows nothing of the old one's keys, tokens and releases."
        )
        self.fault = fault


class Since(NamedTuple):
    """A step that a state takes on its way to `format`."""

    format: int
    statement: str


Schema = Sequence[str | Since]
"""A bare statement belongs to format 1, and never changes. A new state takes every step that an old one does."""


class Database:
    """Safe to share between threads, and to open from several processes at once.

    It keeps SQLite's rollback journal rather than a write-ahead log, which does not work on a network drive.
    """

    def __init__(self, path: Path, schema: Schema) -> None:
        """Open the state. It is first made if there is no file, or migrated, wholly or not at all, if it is old."""
        self.path = path
        self._kept: dict[int, sqlite3.Connection] = {}  # by inode, since a restore may replace the file
        self._waiting: deque[tuple[Callable[[sqlite3.Connection], Any], Future[Any]]] = deque()
        self._turn = threading.Lock()
        try:
            if not path.exists():
                _create(path, schema)
            if path.stat().st_mode & 0o077:  # as a copy may leave it
                path.chmod(0o600)
        except (OSError, sqlite3.Error) as cause:
            raise StorageError(
                f"Cannot open the state {path}: {getattr(cause, 'strerror', cause)}. Check the key 'state', "
                "and the folder's rights and free space."
            ) from None
        with self.read() as db:
            found = checked_format(db, path)
        if found < FORMAT:
            with self.write() as db:
                migrate(db, schema)
        remove_unfinished(path)

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        """One consistent view. Writers wait for it, so keep the block short."""
        return self._transaction("BEGIN", "read")

    def write(self) -> AbstractContextManager[sqlite3.Connection]:
        """The only writer until the block ends: all of it is then on disk, or after an error none."""
        return self._transaction("BEGIN IMMEDIATE", "write")

    def rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        with self.read() as db:
            return db.execute(query, parameters).fetchall()

    def write_in_company(self, deed: Callable[[sqlite3.Connection], T]) -> T:
        """Do `deed` in one transaction with those of all other threads that are waiting, and commit them together.

        SQLite keeps no queue, so of many threads that each wait for a `write`, some would wait too long.
        """
        outcome: Future[T] = Future()
        self._waiting.append((deed, outcome))
        with self._turn:
            if not outcome.done():
                company = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    with self.write() as db:
                        results = [each(db) for each, _ in company]
                except Exception as error:
                    for _, theirs in company:
                        theirs.set_exception(error)
                else:
                    for (_, theirs), result in zip(company, results, strict=True):
                        theirs.set_result(result)
        return outcome.result()

    async def one_row(self, query: str, *parameters: str) -> sqlite3.Row | None:
        """For a query that every request makes: answered on the event loop, unless it has to wait for a writer."""
        try:
            if (inode := self.path.stat().st_ino) not in self._kept:
                self._kept[inode] = connect(self.path, wait=0)
                weakref.finalize(self, self._kept[inode].close)
            rows = self._kept[inode].execute(query, parameters).fetchall()
        except (sqlite3.Error, OSError):
            rows = await to_thread.run_sync(self.rows, query, *parameters)
        return rows[0] if rows else None

    @contextmanager
    def _transaction(self, begin: str, verb: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(connect(self.path)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("PRAGMA secure_delete = ON")  # a retired key must not linger in a free page
                db.execute(begin)
                yield db
                db.commit()
        except sqlite3.Error as cause:
            raise StorageError(
                f"Cannot {verb} the state {self.path}: {cause}. Check the disk's free space and the "
                "folder's rights; if the file is damaged, restore it from a backup."
            ) from None


def connect(path: Path, wait: float = WAIT_SECONDS) -> sqlite3.Connection:
    """Open a file that exists: a state that vanishes is not made afresh."""
    db = sqlite3.connect(
        f"{uri_of(path.absolute())}?mode=rw", timeout=wait, isolation_level=None, check_same_thread=False, uri=True
    )
    db.row_factory = sqlite3.Row
    return db


def uri_of(path: PurePath) -> str:
    """Unlike `Path.as_uri`, this keeps a network drive's server in the path, as SQLite allows no host."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text if text.startswith('/') else '/' + text}"


def checked_format(db: sqlite3.Connection, path: Path) -> int:
    """The format of a file whose every page is sound."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise StorageError(f"{path} was written by a newer transsmap. Upgrade transsmap here.")
    if found < 1 or db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise Damaged(f"{path} is empty or damaged.")
    return found


def migrate(db: sqlite3.Connection, schema: Schema) -> int:
    """Take the steps that the state has not taken, and return the format that it had. Call it in a transaction."""
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    for step in sorted((each if isinstance(each, Since) else Since(1, each) for each in schema), key=itemgetter(0)):
        if step.format > found:
            db.execute(step.statement)
    db.execute(f"PRAGMA user_version = {max(found, FORMAT):d}")
    return found


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds this lock file."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path, mode=0o600))
        except OSError as cause:
            raise StorageError(
                f"Cannot lock {path}: {cause.strerror}. Check the key 'state', and the folder's rights."
            ) from None
        yield


def _create(path: Path, schema: Schema) -> None:
    """The file appears whole or not at all, so one that is empty is never a state in the making."""
    with locked(path.with_suffix(".lock")):
        if path.exists():  # another process just made it
            return
        Path(f"{path}-journal").unlink(missing_ok=True)  # a deleted state's, which SQLite would replay on this one
        with replacing(path) as scratch, closing(connect(scratch)) as db:
            db.execute("BEGIN")
            migrate(db, schema)
            db.commit()
