"""Reading small files, and writing any file so that a crash leaves the old one or the new one."""

import glob
import os
import secrets
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from transsmap_shared.errors import StorageError, TranssmapError

PathLike = str | os.PathLike[str]

_OWNER = 0o600
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def read_small(path: PathLike, limit: int, error: type[TranssmapError]) -> bytes:
    """A file's bytes, or `error` if it cannot be read or holds more than `limit`."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path and the file's rights.") from None
    if len(content) > limit:
        raise error(f"{path} is larger than the limit of {limit:,} bytes. Check that it is the right file.")
    return content


@contextmanager
def replacing(path: PathLike, *, private: bool = True, visibly: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path`, durably, if the block succeeds.

    Only its owner can read the file, unless `private` is false, as for a report or a release.
    Either way, nobody can read it who could not read the file that it replaces. Only kill -9 or a power cut
    leaves the scratch file behind. With `visibly` it is not hidden, and `remove_unfinished` finds it.
    """
    final = Path(os.path.realpath(path))
    mark = secrets.token_hex(8)
    scratch = final.parent / (f"{final.name[:50]}.{mark}.unfinished" if visibly else f".{mark}{final.suffix}")
    try:
        if final.exists() and not final.is_file():
            raise StorageError(f"Cannot write {path}: it is not a regular file. Give a file's name.")
        with _unwinding_when_stopped():
            try:
                scratch.touch(_OWNER if private else 0o666, exist_ok=False)
                mode = _mode_in_place_of(final, scratch)
                _set_mode(scratch, _OWNER)
                yield scratch
                _sync(scratch, os.O_RDWR)
                _set_mode(scratch, mode)
                scratch.replace(final)
            finally:
                scratch.unlink(missing_ok=True)
        if os.name == "posix":
            _sync(final.parent, os.O_RDONLY)
    except OSError as cause:
        raise StorageError(
            f"Cannot write {path}: {cause.strerror}. Check the folder, its rights and the free space."
        ) from None


def remove_unfinished(path: PathLike) -> None:
    """Delete what a killed `replacing` of `path` left. One that is still at work then fails, and replaces nothing."""
    final = Path(os.path.realpath(path))
    with suppress(OSError):
        for scratch in final.parent.glob(f"{glob.escape(final.name[:50])}.{'[0-9a-f]' * 16}.unfinished"):
            scratch.unlink()


def write_atomically(path: PathLike, content: bytes, *, private: bool = True) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_bytes(content)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that only its owner can enter, and that is removed even on SIGTERM."""
    with _unwinding_when_stopped(), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def _unwinding_when_stopped() -> Iterator[None]:
    """A signal that would end the process at once lets the block clean up first. A program's own handler stays."""
    caught: list[int] = []

    def unwind(number: int, _: object) -> None:
        caught.append(number)
        if len(caught) == 1:  # a second one must not cut the cleaning short
            raise SystemExit(128 + number)

    in_main = threading.current_thread() is threading.main_thread()
    stops = [stop for stop in _STOPS if in_main and signal.getsignal(stop) == signal.SIG_DFL]
    try:
        for stop in stops:
            signal.signal(stop, unwind)
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
        if caught:
            signal.raise_signal(caught[0])


def _mode_in_place_of(final: Path, scratch: Path) -> int:
    """The rights that the new file and the old one both give."""
    new = scratch.stat()
    old = final.stat() if final.exists() else new
    mode = stat.S_IMODE(new.st_mode & old.st_mode)
    if old.st_gid != new.st_gid:  # the group's rights were meant for the old file's group
        try:
            os.chown(scratch, -1, old.st_gid)
        except OSError:
            return mode & ~stat.S_IRWXG
    return mode


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:
        with suppress(PermissionError):  # a memory stick or a Windows share has no modes to set
            path.chmod(mode)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
