"""A text file of any size as blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from transsmap_shared.errors import TableError
from transsmap_shared.text import NAME_THE_ENCODING, encoding_of

BLOCK_BYTES = 1 << 23
"""About how much is read at a time, and so also the limit on a line's length."""

SAMPLE_BYTES = 1 << 23
"""How much of a file decides its encoding."""


def encoding_at(path: Path) -> str:
    with _opened(path) as file:
        sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:  # cut it between characters: at a line end, and in pairs for UTF-16
        sample = sample[: (max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1) // 2 * 2]
    if (encoding := encoding_of(sample)) is None:
        raise not_text(path)
    return encoding


def blocks(path: Path, encoding: str) -> Iterator[bytes]:
    """Blocks of UTF-8, each line of which ends in a line feed."""
    try:
        with _opened(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            start = text.read(1).removeprefix("\ufeff")
            while block := start + text.read(BLOCK_BYTES):
                start, rest = "", text.readline(BLOCK_BYTES)
                if len(rest) == BLOCK_BYTES:
                    raise TableError(
                        f"{path} has a line longer than the limit of {BLOCK_BYTES:,} bytes. "
                        "Check that it is the right file."
                    )
                yield _with_line_feeds((block + rest).encode())
    except UnicodeError:
        raise TableError(f"{path} is not {encoding} text throughout. {NAME_THE_ENCODING}") from None


def not_text(path: Path) -> TableError:
    return TableError(
        f"{path} is not text in UTF-8, UTF-16 (with its byte-order mark) or Windows-1252, nor a Parquet, "
        f"Excel, SAS, SPSS or Stata file. {NAME_THE_ENCODING}"
    )


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (OSError, EOFError, zlib.error) as cause:
        raise TableError(f"Cannot read {path}: {cause}. Copy or export it again.") from None


def _with_line_feeds(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block if block.endswith(b"\n") else block.removesuffix(b"\x1a") + b"\n"
