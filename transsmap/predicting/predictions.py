"""A table's rows as they came, with their predictions beside them."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import IO

import polars as pl

from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.prediction import Prediction, doubtful_rows, filled_rows
from transsmap_shared.table import Batch, Table
from transsmap_shared.table.read import open_to_predict
from transsmap_shared.table.sheet import Cells, Chunk
from transsmap_shared.text import fold

IMPUTED, WARNING, REASON = "imputed", "warning", "no_prediction_because"
LISTED_REASONS = 3


class Predicted:
    """The rows wait in the file `spool`, since only the last of them settles which columns are needed.

    `ask` is the model's `predict_batch` with the user's options. The `schema` has the input's columns by their place,
    since their `names` may repeat, and then the new ones.
    """

    def __init__(
        self, model: FittedModel, table: Table, spool: IO[bytes], ask: Callable[[Batch], Prediction], *, impute: bool
    ) -> None:
        self.rows, self._spool, self._sizes = 0, spool, list[int]()
        self._marked: Counter[str] = Counter()  # how many rows have something in each of the last columns
        self._first_reasons: list[str] = []
        self._cautions: set[str] = set()
        added = dict.fromkeys(ask(model.no_rows).columns, pl.Float64) | {IMPUTED: pl.Boolean}
        reading = open_to_predict(table, model.study, yes_no=model.yes_no)
        self.separator, header = reading.sheet.separator, reading.sheet.header
        places = range(len(header))
        shapes = [self._add(chunk, places, ask(batch)) for chunk, batch in reading.batches(places)]
        shapes = shapes or [pl.DataFrame(schema=dict.fromkeys(map(str, places), pl.String) | added)]
        unused = [name for name in (WARNING, REASON) if not self._marked[name]]
        unused += [] if impute or model.study.impute else [IMPUTED]
        self.schema = pl.concat(shapes, how="vertical_relaxed").drop(unused, strict=False).schema
        new = self.schema.names()[len(header) :]
        suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
        self._suffix = next(end for end in suffixes if {*map(fold, header)}.isdisjoint(fold(n + end) for n in new))
        self.names = [*header, *(name + self._suffix for name in new)]

    def _add(self, chunk: Chunk, places: range, found: Prediction) -> pl.DataFrame:
        """Put a chunk's rows aside. Returns their columns, without the rows."""
        remarks = {WARNING: found.warnings, REASON: found.reasons}
        first = sorted(found.reasons)[: LISTED_REASONS - len(self._first_reasons)]
        self._first_reasons += [f"row {chunk.lines[at]}: {found.reasons[at]}" for at in first]
        self._marked.update({IMPUTED: int(found.imputed.sum())} | {name: len(remarks[name]) for name in remarks})
        self._cautions |= found.cautions.keys()
        self.rows += len(chunk.lines)
        columns = {str(place): _series(chunk.cells[place]) for place in places}
        columns |= {name: pl.Series(new, nan_to_null=True) for name, new in found.columns.items()}
        columns[IMPUTED] = pl.Series(found.imputed)
        frame = pl.DataFrame(columns | {name: _remarks(each, len(chunk.lines)) for name, each in remarks.items()})
        self._sizes.append(self._spool.write(frame.write_ipc(None, compression="lz4").getbuffer()))
        return frame.clear()

    def frames(self) -> Iterator[pl.DataFrame]:
        self._spool.seek(0)
        for size in self._sizes:
            yield pl.read_ipc(self._spool.read(size)).select(self.schema.names()).cast(self.schema)

    def warning(self) -> str:
        """All that the user should know, in one message, or nothing."""
        lines, suffix = [], self._suffix
        if failed := self._marked[REASON]:
            lines.append(f"{failed:,} of {self.rows:,} rows have no prediction. The column {REASON}{suffix} says why:")
            lines += [f"  {reason}" for reason in self._first_reasons] + ["  …"] * (failed > LISTED_REASONS)
        if self._marked[IMPUTED]:
            lines.append(filled_rows(self._marked[IMPUTED], self.rows))
        if self._marked[WARNING]:
            doubt = doubtful_rows(self._marked[WARNING], self.rows, sorted(self._cautions))
            lines.append(f"{doubt} The column {WARNING}{suffix} marks them.")
        if suffix:
            lines.append(f"The input has a column of a new one's name, so the new ones end in {suffix}.")
        return "\n".join(lines)


def _remarks(by_position: dict[int, str], rows: int) -> pl.Series:
    column, at = pl.repeat(None, rows, dtype=pl.String, eager=True), sorted(by_position)
    return column.scatter(at, [by_position[each] for each in at]) if at else column


def _series(cells: Cells) -> pl.Series:
    """A file's cells are a series, or for a workbook's column of mixed types, a list."""
    if isinstance(cells, list):
        return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    assert isinstance(cells, pl.Series)
    return cells
