"""What every command prints with. Users' text stays text: no markup and no control codes."""

import logging
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from transsmap_shared.progress import LOGGER

if TYPE_CHECKING:
    from transsmap_agent.config import SiteConfig

QUIET_SECONDS = 5.0


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def show(text: str) -> None:
    """Print a result."""
    print(printable(text), flush=True)


def tell(text: str) -> None:
    """Print a message that is not part of the result."""
    print(printable(text), file=sys.stderr, flush=True)


def next_command(command: str, *arguments: object, after: str = "") -> None:
    """End a step of a study by naming the one that follows, as it can be pasted into a shell."""
    line = shlex.join(["transsmap", *command.split(), *map(str, arguments)])
    tell(f"\nNext, {after}{' and ' * bool(after)}run:\n  {line}")


def next_release(config: Path, site: "SiteConfig", *options: str) -> None:
    """Name `agent release`, with a file named for the site unless the release leaves in another way."""
    file = ("-".join(re.findall(r"\w+", site.site.lower())) or "release") + ".json"
    by_file = len(site.studies) == 1 and not site.studies[0].push
    next_command("agent release", config, *options, *("--out", file) * by_file)


class _Steps(logging.Handler):
    def __init__(self, on_step: Callable[[str], None], every: float) -> None:
        super().__init__()
        self._on_step, self._every, self._last = on_step, every, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if time.monotonic() - self._last >= self._every:
            self._last = time.monotonic()
            self._on_step(printable(record.getMessage()))


@contextmanager
def _following(steps: _Steps) -> Iterator[None]:
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.addHandler(steps)
    try:
        yield
    finally:
        LOGGER.removeHandler(steps)


@contextmanager
def working(what: str) -> Iterator[None]:
    """Show the block's progress: a spinner on a terminal, and elsewhere a line every few seconds."""
    if not sys.stderr.isatty():
        with _following(_Steps(tell, QUIET_SECONDS)):
            yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", Text(what))
    with (
        Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False),
        _following(_Steps(lambda step: spinner.update(text=Text(step)), 0)),
    ):
        yield
