"""Expected failures, sorted by who can fix them. Each message names the cause and the fix."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec


class TranssmapError(Exception):
    """Any expected failure. Its message names the cause and the fix.

    Examples
    --------
    >>> try:
    ...     transsmap.Study.load("nowhere.toml")
    ... except transsmap.TranssmapError as error:
    ...     message = str(error)
    """


class StudyError(TranssmapError):
    """The study file is wrong.

    Examples
    --------
    >>> transsmap.Study.from_dict({"name": "no-outcome"})
    Traceback (most recent call last):
    StudyError: ...
    """


class ConfigError(TranssmapError):
    """A config file, an option or an argument is wrong.

    Examples
    --------
    >>> model.predict_interval("later.csv", level=90)
    Traceback (most recent call last):
    ConfigError: ...
    """


class TableError(TranssmapError, ValueError):
    """A table cannot be read as the study describes it.

    The message may quote a cell, so it is for the owner's terminal and never for a log or a reply.

    Examples
    --------
    >>> transsmap.fit("study.toml", {"age": [61, 74]})
    Traceback (most recent call last):
    TableError: ...
    """


class DisclosureError(TranssmapError):
    """A privacy rule forbids this release.

    Examples
    --------
    >>> transsmap.release("study.toml", pl.read_csv("leeds.csv").head(10), "ten people")
    Traceback (most recent call last):
    DisclosureError: ...
    """


class ReleaseError(TranssmapError):
    """A release is malformed, forged or made for another study.

    Examples
    --------
    >>> transsmap.Release.load("leeds.csv")
    Traceback (most recent call last):
    ReleaseError: ...
    """


class SourceError(TranssmapError):
    """A source did not deliver its release, or none of a fit's sources can be used.

    Examples
    --------
    >>> transsmap.fit("study.toml", "leeds.csv", ["nowhere.json"])
    Traceback (most recent call last):
    SourceError: ...
    """


class FitError(TranssmapError, ValueError):
    """The rows cannot support the model that was asked for.

    Examples
    --------
    >>> transsmap.fit("study.toml", "vik.csv")  # twelve rows, and nobody to borrow from
    Traceback (most recent call last):
    FitError: ...
    """


class StorageError(TranssmapError):
    """A model, a state folder or an output file cannot be read or written.

    Examples
    --------
    >>> transsmap.load_model("nowhere.json")
    Traceback (most recent call last):
    StorageError: ...
    """


class MissingExtraError(TranssmapError):
    """An optional feature's libraries are not installed. The message gives the command that installs them.

    Examples
    --------
    >>> try:
    ...     import transsmap.sklearn
    ... except transsmap.MissingExtraError as error:
    ...     print(error)
    """


class TranssmapWarning(UserWarning):
    """Something the user should know, which did not stop the work. Like TableError, it may quote a cell.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=transsmap.TranssmapWarning):
    ...     risks = model.predict("later.csv")
    """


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
