"""Where a command may write, and writing there. A path that is None is an option that was not given."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from transsmap_shared.errors import ConfigError
from transsmap_shared.files import write_atomically


def refuse_overwriting(out: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is an input under any name, or lies in a folder that is one."""
    for path in filter(None, inputs):
        for place in (out, *Path(os.path.realpath(out)).parents):
            with suppress(OSError):
                if place.samefile(path):
                    raise ConfigError(f"Writing {out} would overwrite the input {path}. Give another name.")


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path | None]) -> None:
    """Fail before the work, not after it."""
    given = list(filter(None, outputs))
    if len({path.resolve() for path in given}) < len(given):
        raise ConfigError("Two outputs name the same file. Give each its own.")
    for path in given:
        refuse_overwriting(path, inputs)
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Give a file's name.")
        if not path.resolve().parent.is_dir():
            raise ConfigError(f"There is no folder {path.parent} to write in. Give a folder that exists.")


def deliver(content: bytes, out: Path | None, *, private: bool) -> None:
    """Write to `out`, or else to standard output: the same bytes, whatever encoding the terminal has."""
    if out:
        write_atomically(out, content, private=private)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
