"""One JSON object a line on standard error. No line holds a request's text or an exception's."""

import json
import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from transsmap_shared.service.allowance import Allowance

LIBRARY_LINES_AN_HOUR = 60


def log(event: str, **fields: str | float | None) -> None:
    """Write a line. Pass only what the service or its operator chose, never what a client sent."""
    line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event} | fields)
    with suppress(OSError):  # a full log disk must not stop the service
        sys.stderr.write(line + "\n")


def log_failure(error: BaseException) -> None:
    """Say which kind of exception arose and where. Its message could quote a cell."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    log("failure", kind=type(error).__name__, where=where)


class _LibraryLines(logging.Handler):
    """Says where a library complained, without its words. Capped, since a stranger can provoke it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._allowance = Allowance(LIBRARY_LINES_AN_HOUR, 3600)

    def emit(self, record: logging.LogRecord) -> None:
        if self._allowance.take(record.name):
            log("library", level=record.levelname.lower(), where=f"{record.filename}:{record.lineno}")


def take_over_logging() -> None:
    logging.basicConfig(handlers=[_LibraryLines()], force=True)
    logging.captureWarnings(True)
