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


@contextmanager
def _following(on_step: Callable[[str], None], every: float) -> Iterator[None]:
    """Pass on what `progress` says, at most once in `every` seconds."""
    last = time.monotonic()

    def notice(record: logging.LogRecord) -> bool:
        nonlocal last
        if time.monotonic() - last >= every:
            last = time.monotonic()
            on_step(printable(record.getMessage()))
        return True

    LOGGER.setLevel(logging.DEBUG)
    LOGGER.addFilter(notice)
    try:
        yield
    finally:
        LOGGER.removeFilter(notice)


@contextmanager
def working(what: str) -> Iterator[None]:
    """Show the block's progress: a spinner on a terminal, and elsewhere a line every few seconds."""
    if not sys.stderr.isatty():
        with _following(tell, QUIET_SECONDS):
            yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", Text(what))
    live = Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=False)
    with live, _following(lambda step: spinner.update(text=Text(step)), 0):
        yield
