"""A table's rows as they came, with their predictions beside them."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import IO

import polars as pl

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.prediction import Prediction, doubtful_rows, filled_rows
from transsmap_shared.arrays import Ints
from transsmap_shared.table import Batch, Table
from transsmap_shared.table.read import open_to_predict
from transsmap_shared.table.sheet import Cells
from transsmap_shared.text import fold

WARNING, REASON = "warning", "no_prediction_because"
LISTED_REASONS = 3


@dataclass
class Predicted:
    """The rows, kept in the file `spool`, since only the last of them settles which columns are needed."""

    spool: IO[bytes]
    header: tuple[str, ...]  # of the input
    separator: str | None  # of the input, if it is a text file
    added: dict[str, pl.DataType]
    rows: int = 0
    failed: int = 0
    imputed: int = 0
    outside: int = 0
    first_reasons: list[str] = field(default_factory=list)
    cautions: set[str] = field(default_factory=set)
    _sizes: list[int] = field(default_factory=list)
    _shapes: list[pl.DataFrame] = field(default_factory=list)

    def add(self, cells: list[Cells], lines: Ints, found: Prediction) -> None:
        first = sorted(found.reasons)[: LISTED_REASONS - len(self.first_reasons)]
        self.first_reasons += [f"row {lines[at]}: {found.reasons[at]}" for at in first]
        new, warnings = {**found.columns, "imputed": found.imputed}, found.warnings
        columns = {str(place): _series(column) for place, column in enumerate(cells)}
        columns |= {name: pl.Series(new[name], nan_to_null=True) for name in self.added}
        columns |= {WARNING: _remarks(warnings, len(lines)), REASON: _remarks(found.reasons, len(lines))}
        frame, packed = pl.DataFrame(columns), io.BytesIO()
        frame.write_ipc(packed, compression="lz4")
        self._sizes.append(self.spool.write(packed.getbuffer()))
        self._shapes = [pl.concat([*self._shapes, frame.clear()], how="vertical_relaxed")]
        self.rows += len(lines)
        self.failed += len(found.reasons)
        self.imputed += int(found.imputed.sum())
        self.outside += len(warnings)
        self.cautions |= found.cautions.keys()

    @property
    def schema(self) -> pl.Schema:
        """The input's columns by their place, since their names may repeat, and then the new ones."""
        if not self._shapes:
            return pl.Schema({str(place): pl.String() for place in range(len(self.header))} | self.added)
        unused = [name for name, rows in [(WARNING, self.outside), (REASON, self.failed)] if not rows]
        return self._shapes[0].drop(unused).schema

    @property
    def suffix(self) -> str:
        """What keeps the new columns' names apart from the input's."""
        taken, new = set(map(fold, self.header)), self.schema.names()[len(self.header) :]
        suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
        return next(suffix for suffix in suffixes if not any(fold(name + suffix) in taken for name in new))

    @property
    def names(self) -> list[str]:
        suffix = self.suffix
        return [*self.header, *(name + suffix for name in self.schema.names()[len(self.header) :])]

    def frames(self) -> Iterator[pl.DataFrame]:
        schema = self.schema
        self.spool.seek(0)
        for size in self._sizes:
            yield pl.read_ipc(self.spool.read(size)).select(schema.names()).cast(schema)

    def warning(self) -> str:
        """All that the user should know, in one message, or nothing."""
        lines = []
        if self.failed:
            lines.append(
                f"{self.failed:,} of {self.rows:,} rows have no prediction. The column {REASON}{self.suffix} says why:"
            )
            lines += [f"  {reason}" for reason in self.first_reasons] + ["  …"] * (self.failed > LISTED_REASONS)
        if self.imputed:
            lines.append(filled_rows(self.imputed, self.rows))
        if self.outside:
            marked = f"The column {WARNING}{self.suffix} marks them."
            lines.append(f"{doubtful_rows(self.outside, self.rows, sorted(self.cautions))} {marked}")
        if self.suffix:
            lines.append(f"The input has a column of a new one's name, so the new ones end in {self.suffix}.")
        return "\n".join(lines)


def predict_table(
    model: FittedModel, table: Table, spool: IO[bytes], ask: Callable[[Batch], Prediction], *, impute: bool
) -> Predicted:
    """`ask` is the model's `predict_batch` with the user's options."""
    added: dict[str, pl.DataType] = dict.fromkeys(ask(model.no_rows).columns, pl.Float64())
    added |= {"imputed": pl.Boolean()} if impute or model.study.impute else {}
    reading = open_to_predict(table, model.study, yes_no=model.yes_no)
    predicted = Predicted(spool, reading.sheet.header, reading.sheet.separator, added)
    places = range(len(reading.sheet.header))
    for chunk, batch in reading.batches(places):
        predicted.add([chunk.cells[place] for place in places], chunk.lines, ask(batch))
    return predicted


def _remarks(by_position: dict[int, str], rows: int) -> pl.Series:
    column, at = pl.repeat(None, rows, dtype=pl.String, eager=True), sorted(by_position)
    return column.scatter(at, [by_position[each] for each in at]) if at else column


def _series(cells: Cells) -> pl.Series:
    """A file's cells are a series, or for a workbook's column of mixed types, a list."""
    if isinstance(cells, list):
        return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    assert isinstance(cells, pl.Series)
    return cells
