"""Reading small files, and writing any file so that a crash leaves the old one or the new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transsmap_shared.errors import StorageError, TranssmapError

PathLike = str | os.PathLike[str]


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
def replacing(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path`, durably, if the block succeeds."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise StorageError(f"Cannot write {path}: it is not a regular file. Give a file's name.")
    scratch = final.with_name(f".{secrets.token_hex(8)}{final.suffix}")
    try:
        scratch.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            yield scratch
            _sync(scratch, os.O_RDWR)
            scratch.replace(final)
        finally:
            scratch.unlink(missing_ok=True)
        if os.name == "posix":
            _sync(final.parent, os.O_RDONLY)
    except OSError as cause:
        raise StorageError(
            f"Cannot write {path}: {cause.strerror}. Check the folder, its rights and the free space."
        ) from None


def write_atomically(path: PathLike, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_bytes(content)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
