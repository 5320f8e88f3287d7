"""Expected failures, sorted by who can fix them. Each message names the cause and the fix."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec


class TranssmapError(Exception):
    """Any expected failure."""


class StudyError(TranssmapError):
    """The study file is wrong."""


class ConfigError(TranssmapError):
    """A config file, an option or an argument is wrong."""


class TableError(TranssmapError, ValueError):
    """A table cannot be read as the study describes it.

    The message may quote a cell, so it is for the owner's terminal and never for a log or a reply.
    """


class DisclosureError(TranssmapError):
    """A privacy rule forbids this release."""


class ReleaseError(TranssmapError):
    """A release is malformed, forged or made for another study."""


class SourceError(TranssmapError):
    """A source did not deliver its release."""


class FitError(TranssmapError, ValueError):
    """The rows cannot support the model that was asked for."""


class StorageError(TranssmapError):
    """A model, a state folder or an output file cannot be read or written."""


class MissingExtraError(TranssmapError):
    """An optional feature's libraries are not installed."""


class TranssmapWarning(UserWarning):
    """Something the user should know, which did not stop the work. Like TableError, it may quote a cell."""


_WARNED: ContextVar[set[str] | None] = ContextVar("warned", default=None)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For work that passes over the same rows more than once."""
    before = _WARNED.set(set())
    try:
        yield
    finally:
        _WARNED.reset(before)


def warn(message: str) -> None:
    if (warned := _WARNED.get()) is not None:
        if message in warned:
            return
        warned.add(message)
    warnings.warn(message, TranssmapWarning, stacklevel=3)


def require_extra(extra: str, module: str, feature: str) -> None:
    """Fail with the install command unless `module`, which the extra brings, is there."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{feature} needs the '{extra}' extra. In a clone of transsmap, run: pip install \".[{extra}]\""
        )
