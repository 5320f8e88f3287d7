"""Long work says what it is doing here. The command line shows it; a program may attach a handler."""

import logging

LOGGER = logging.getLogger("transsmap.progress")


def progress(message: str) -> None:
    LOGGER.debug(message)
