"""The result of a SQL query."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_plus

from transsmap_shared.errors import ConfigError, TableError, require_extra
from transsmap_shared.table.formats.frames import in_pieces
from transsmap_shared.table.sheet import Sheet

if TYPE_CHECKING:
    from sqlalchemy import URL, CursorResult

FETCH_ROWS = 16_384
CONNECT_SECONDS = 15

# Before the host, or as any option: an ODBC string or a libpq conninfo may itself be an option's value.
_SECRET = re.compile(
    r"^[^/]*//[^/:]*:.*@|odbc_connect|(pass(word|wd|phrase)?|pwd|secret|token|(api|access|private)_?key|_base64)\d?\s*=",
    re.IGNORECASE | re.DOTALL,
)
_TIMES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")


@dataclass(frozen=True)
class Query:
    database: str = field(repr=False)  # a SQLAlchemy address, without the password
    sql: str
    password_env: str | None = None


def without_password(address: str) -> str:
    """An address is printed and stored, so it may hold no secret."""
    if _SECRET.search(address) or _SECRET.search(unquote_plus(address.partition("?")[2])):
        raise ConfigError(
            "database: the address holds a password or a key, or an odbc_connect string that may. "
            "Give a plain address, put the password in an environment variable, and name that in 'password_env'."
        )
    return address


def open_query(query: Query) -> Sheet:
    require_extra("sql", "sqlalchemy", "Reading from a database")
    with _running(query) as result:
        header = tuple(result.keys())

    def pieces(places: Sequence[int]) -> Iterator[list[list[Any]]]:
        with _running(query) as result:
            for rows in result.partitions(FETCH_ROWS):
                yield [[row[place] for row in rows] for place in places]

    return in_pieces(header, pieces)


@contextmanager
def _running(query: Query) -> Iterator["CursorResult[Any]"]:
    """Run the query in a transaction that is never committed."""
    from sqlalchemy import NullPool, create_engine, exc

    address = _address(query)
    backend = address.get_backend_name()
    try:
        engine = create_engine(address, poolclass=NullPool)
    except (ImportError, exc.ArgumentError) as cause:
        raise ConfigError(f"database: no driver for {address.drivername!r} ({cause}). Install one.") from None
    try:
        with engine.connect() as connection:
            if backend == "postgresql":
                connection.execution_options(postgresql_readonly=True)
            if address.get_driver_name() == "psycopg":
                _leave_times_as_text(connection.connection.driver_connection)
            connection.execution_options(stream_results=True, no_parameters=True)
            with connection.exec_driver_sql(query.sql) as result:
                yield result
    except exc.SQLAlchemyError as cause:
        reason = str(getattr(cause, "orig", cause)).strip().partition("\n")[0]
        raise TableError(
            f"The query on {address.set(query={}).render_as_string()} failed: {reason.rstrip('.')}. "
            "Check 'database', 'password_env' and that 'query' is one SELECT."
        ) from None


def _leave_times_as_text(connection: Any) -> None:
    """No study computes with them, and Python has no date for 'infinity' or for a year before 1."""
    from psycopg.types.string import TextLoader

    for name in _TIMES:
        connection.adapters.register_loader(name, TextLoader)


def _address(query: Query) -> "URL":
    from sqlalchemy import exc, make_url

    try:
        address = make_url(without_password(query.database))
    except (exc.ArgumentError, ValueError):
        raise ConfigError("database: write an address such as postgresql://user@host/name.") from None
    if address.drivername in ("postgres", "postgresql"):
        options = {"connect_timeout": str(CONNECT_SECONDS), **address.query}
        address = address.set(drivername="postgresql+psycopg", query=options)
    if address.drivername == "sqlite":  # read-only, so that a wrong path makes no empty database
        file = "file:" + quote(address.database or "")
        address = address.set(database=file, query={"mode": "ro", "uri": "true"})
    if query.password_env is None:
        return address
    if query.password_env not in os.environ:
        raise ConfigError(f"password_env: the environment variable {query.password_env} is not set. Set it.")
    return address.set(password=os.environ[query.password_env])
