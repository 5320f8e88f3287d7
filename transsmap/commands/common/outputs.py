"""Where a command may write."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from transsmap_shared.errors import ConfigError


def refuse_overwriting(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, or lies in a folder that is one."""
    for path in inputs:
        for place in (out, *Path(os.path.realpath(out)).parents):
            with suppress(OSError):
                if place.samefile(path):
                    raise ConfigError(f"Writing {out} would overwrite the input {path}. Give another name.")


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Fail before the work, not after it."""
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ConfigError("Two outputs name the same file. Give each its own.")
    for path in outputs:
        refuse_overwriting(path, inputs)
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Give a file's name.")
        if not path.resolve().parent.is_dir():
            raise ConfigError(f"There is no folder {path.parent} to write in. Give a folder that exists.")
