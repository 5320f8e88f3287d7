"""Where a table is: a file, a frame or a query, with the site's layout."""

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from transsmap_shared.errors import ConfigError, TableError
from transsmap_shared.files import PathLike
from transsmap_shared.settings import ConfigPath, check_settings
from transsmap_shared.study import Study
from transsmap_shared.table.formats.delimited import open_delimited
from transsmap_shared.table.formats.excel import open_excel
from transsmap_shared.table.formats.frames import is_dask, open_frame
from transsmap_shared.table.formats.parquet import open_parquet
from transsmap_shared.table.formats.sql import Query, open_query, without_password
from transsmap_shared.table.formats.stats_files import READERS, open_stats_file
from transsmap_shared.table.layout import PLAIN, Layout
from transsmap_shared.table.sheet import Sheet, check_width
from transsmap_shared.text import fold


class Frame(Protocol):
    """A pandas, polars or Dask frame."""

    @property
    def columns(self) -> Any: ...


class Table:
    """A file, a frame or a SQL query, together with this site's own names and codes for the study's columns.

    It can be passed wherever a table can. A model remembers the layout that it was fitted with.

    Parameters
    ----------
    source
        A path, a dict of columns, a pandas, polars or Dask frame or, with `query`, a database's address.
    query
        The SQL that selects the rows.
    password_env
        The environment variable that holds the database's password.
    scheduler
        The address of a Dask scheduler, whose workers read a folder of Parquet files.
    **layout
        The keys that a site's config has for its table, which docs/tables.md describes.

        - `columns` and `levels` map the study's names and levels to the site's.
        - `missing` lists further codes for a missing value, and `missing_in` those of one column.
        - `numbers` gives a number to a text such as "<9".
        - `derive` makes columns from others and `where` picks the rows, both with SQL expressions.
        - `sheet` and `encoding` say how to open a file.
        - `decimal` settles numbers such as 1,234, and `dates` settles dates such as 01/02/2024, as "%d/%m/%Y".

    Examples
    --------
    >>> table = transsmap.Table(
    ...     "bergen.xlsx",
    ...     columns={"age": "Alder"},
    ...     levels={"sex": {"male": "Mann", "female": "Kvinne"}},
    ...     derive={"creatinine": "creatinine / 88.4"},
    ... )
    >>> visits = transsmap.Table("sqlite:///trials.db", query="select * from visits order by visit_id")
    """

    source: Path | Query | Frame | Mapping[str, Any]
    layout: Layout
    _header: tuple[str, ...] = ()  # as it was when last opened

    def __init__(
        self,
        source: PathLike | Query | Frame | Mapping[str, Any],
        *,
        query: str | None = None,
        password_env: str | None = None,
        scheduler: str | None = None,
        **layout: Any,
    ) -> None:
        self.scheduler = scheduler
        if query is not None:
            self.source = Query(str(source), query, password_env)
        elif isinstance(source, str) and "://" in source:
            raise ConfigError("A table is not read from an address. Give a file, or a database with query=.")
        elif isinstance(source, str | os.PathLike):
            self.source = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's fails on a name like ~$a.xlsx)
        else:
            self.source = source
        self.layout = check_settings(Layout, layout, "Table") if layout else PLAIN

    @property
    def name(self) -> str:
        """What a message calls this table."""
        if isinstance(self.source, Path):
            return str(self.source)
        return "the query's result" if isinstance(self.source, Query) else "the table"

    @property
    def remote(self) -> bool:
        """Whether its rows are on a cluster, and stay there."""
        return self.scheduler is not None or is_dask(self.source)

    def open(self, columns: Iterable[str]) -> Sheet:
        """The cells as stored. The names `columns` tell the header from any title above it."""
        if isinstance(self.source, Path):
            sheet = _open_file(self.source, set(map(fold, columns)), self.layout)
        else:
            sheet = open_query(self.source) if isinstance(self.source, Query) else open_frame(self.source)
        check_width(self.name, len(sheet.header))
        self._header = sheet.header
        return sheet

    def layout_as_read(self, study: Study) -> Layout:
        """Its layout, with each predictor named as the header spells it. An export needs the letter case too."""
        spellings = {fold(name): name for name in self._header}
        stored = {name: self.layout.prepared(name) for name in study.predictors if not self.layout.formula(name)}
        spelt = {name: spellings[fold(own)] for name, own in stored.items() if spellings.get(fold(own), own) != own}
        return self.layout.model_copy(update={"columns": self.layout.columns | spelt}) if spelt else self.layout

    def __repr__(self) -> str:
        return f"<Table: {self.name}>"


TableLike = Table | PathLike | Frame | Mapping[str, Any]


def as_table(table: TableLike | Query, layout: Layout = PLAIN) -> Table:
    """`table` with `layout`, unless it is a Table, which has its own."""
    if isinstance(table, Table):
        return table
    made = Table(table)
    made.layout = layout
    return made


class _ForProof(Layout):
    for_proof = True


def for_proof(table: TableLike) -> Table:
    """The table as a private draw reads it. A row may stop the reading, and can never change another row's value."""
    proven = copy(as_table(table))
    proven.layout = _ForProof.model_construct(**dict(proven.layout))
    return proven


def _open_file(path: Path, wanted: Collection[str], layout: Layout) -> Sheet:
    try:
        kind, start = path.stat().st_mode, b""
        if stat.S_ISREG(kind):
            with path.open("rb") as file:
                start = file.read(4)
    except (OSError, ValueError) as cause:
        reason = getattr(cause, "strerror", cause)
        raise TableError(f"Cannot read {path}: {reason}. Check the path and the file's rights.") from None
    if stat.S_ISDIR(kind) or start == b"PAR1":
        return open_parquet(path)
    if not stat.S_ISREG(kind):
        raise TableError(f"{path} is not a regular file, and a table is read more than once. Save it to one.")
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return open_excel(path, wanted, layout.sheet)
    if path.suffix.lower() in READERS:
        return open_stats_file(path, layout.encoding)
    return open_delimited(path, wanted, layout.encoding)


def _names(given: object) -> object:
    """A list of names may also be written a name to a line, as absent.albumin = true."""
    if isinstance(given, Mapping) and all(isinstance(value, bool) for value in given.values()):
        return [name for name, value in given.items() if value]
    return given


class TableSettings(Layout):
    """The keys of a config file that name a study and this site's rows for it."""

    study: ConfigPath
    data: ConfigPath | None = None
    absent: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    confirmed: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()  # rightly far from the study's figures
    database: Annotated[str, AfterValidator(without_password)] | None = None
    query: str | None = None
    password_env: str | None = None
    scheduler: str | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.database is None) != (self.query is None) or (self.password_env and not self.database):
            raise ValueError("'database' and 'query' go together, and 'password_env' needs them. Give both.")
        if self.data and self.query:
            raise ValueError("give 'data' or a 'query', not both.")
        return self

    def load_study(self) -> Study:
        """The study, without the columns that this site never records."""
        study = Study.load(self.study).without(self.absent)
        self.check_against(study)
        return study

    def table(self, data: Path | None = None) -> Table:
        """This site's rows, or those of the file `data` in their place."""
        layout = {key: getattr(self, key) for key in Layout.model_fields}
        if rows := data or self.data:
            return Table(rows, scheduler=None if data else self.scheduler, **layout)
        if self.database is None:
            raise ConfigError("The config names no rows. Add the key 'data', or 'database' and 'query'.")
        return Table(self.database, query=self.query, password_env=self.password_env, **layout)
