"""CSV as people save it. polars parses the regular blocks, and the csv module the others."""

import codecs
import csv
import io
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from transsmap_shared.errors import TableError
from transsmap_shared.table.formats.lines import BLOCK_BYTES, blocks, encoding_at, not_text
from transsmap_shared.table.sheet import (
    CHUNK_ROWS,
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    Chunk,
    Sheet,
    check_width,
    header_score,
)

SEPARATORS = ",;\t|"
QUOTE, NEWLINE = b'"\n'

_SPACES = " \t\n\xa0\u3000"  # a row of nothing else is blank


def open_delimited(path: Path, wanted: Collection[str], encoding: str | None) -> Sheet:
    first = next(blocks(path, encoding := encoding or encoding_at(path)), b"")
    if not first.strip():
        raise TableError(f"{path} is empty. Export the table again, with its header.")
    top = [line.decode() for line in islice(io.BytesIO(first), 2 * MAX_TITLE_ROWS)]
    if "\0" in top[0]:
        raise not_text(path)
    check_width(str(path), max(top[0].count(separator) for separator in SEPARATORS) + 1)
    found = [each for separator in SEPARATORS for each in _possible_headers(top, separator, wanted)]
    if not found:
        raise _too_long(path, 1)
    _, separator, row, skip, header = max(found, key=lambda each: each[0])
    if _has_row_names(top[skip - 1 :], separator, len(header)):
        header = ["", *header]
    check_width(str(path), len(header))
    named = max((place + 1 for place, name in enumerate(header) if name.strip()), default=1)
    spaced = len(header) > 1 and top[skip - 1].count(separator + " ") >= len(header) - 1
    body = _Body(path, encoding, separator, spaced, len(header), named, row, len("".join(top[:skip]).encode()))
    return Sheet(tuple(header), body.chunks, separator, hand_made=True)


def _possible_headers(
    top: list[str], separator: str, wanted: Collection[str]
) -> Iterator[tuple[tuple[int, int], str, int, int, list[str]]]:
    reader = csv.reader((line[: MAX_CELL_CHARACTERS * 8] for line in top), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # a cell past the limit is reported with its row when the body is read
        for row, cells in enumerate(islice(reader, MAX_TITLE_ROWS + 1), 1):
            yield header_score(cells, wanted), separator, row, reader.line_num, cells[: MAX_COLUMNS + 1]


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """Whether R's write.table wrote this: each row starts with a quoted name that has no header."""
    if len(lines) < 2 or not all(line.startswith('"') for line in lines):
        return False
    with suppress(csv.Error):
        rows = list(csv.reader(lines[1:], delimiter=separator))
        wider = all(len(row) == width + 1 for row in rows) and any(row[-1] for row in rows)
        return wider and len({row[0] for row in rows}) == len(rows)
    return False


def _too_long(path: Path, row: int) -> TableError:
    return TableError(
        f"{path}, row {row}: a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or close the quotation mark that opens it."
    )


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    path: Path
    encoding: str
    separator: str
    spaced: bool  # a space follows each separator
    width: int
    named: int  # the width without the unnamed columns at the end
    header_row: int
    offset: int  # where the rows start in the first block

    def chunks(self, places: Sequence[int]) -> Iterator[Chunk]:
        source = blocks(self.path, self.encoding)
        row = self.header_row + 1
        for block in filter(None, chain([next(source)[self.offset :]], source)):
            frame = self._parse_regular(block, places)
            if frame is None:
                row = yield from self._parse_any(block, source, places, row)
                continue
            for part in frame.iter_slices(CHUNK_ROWS):
                yield Chunk(dict(zip(places, part, strict=True)), np.arange(row, row + part.height))
                row += part.height

    def _parse_regular(self, block: bytes, places: Sequence[int]) -> pl.DataFrame | None:
        """The block's cells, if each of its rows is full and quoted by the book.

        polars pads a short row without a word, and trips over a stray quote, so that is checked first.
        """
        text, separator = np.frombuffer(block, np.uint8), ord(self.separator)
        ends, gaps = np.flatnonzero(text == NEWLINE), np.flatnonzero(text == separator)
        if QUOTE in block:
            quotes = np.flatnonzero(text == QUOTE)
            beside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
            if self.spaced or len(quotes) % 2 or not np.isin(beside, [separator, NEWLINE, QUOTE]).all():
                return None
            ends, gaps = (at[np.searchsorted(quotes, at) % 2 == 0] for at in (ends, gaps))
        full = (np.diff(np.searchsorted(gaps, ends), prepend=0) == self.width - 1).all()
        if not full or np.diff(ends, prepend=0).max() > MAX_CELL_CHARACTERS or self.width == 1:
            return None
        if block.startswith(codecs.BOM_UTF8):  # polars would drop it from the cell
            return None
        schema = {str(place): pl.String for place in range(self.width)}
        try:
            frame = pl.read_csv(
                block, has_header=False, separator=self.separator, schema=schema, columns=sorted(places)
            )
        except (pl.exceptions.PolarsError, OSError):  # it takes text that starts with x^ for packed data
            return None
        frame = frame.select(str(place) for place in places)
        if self.spaced:
            frame = frame.select(pl.all().str.strip_chars_start(" ").replace("", None))
        may_be_blank = frame.to_series().str.strip_chars(_SPACES).fill_null("") == ""
        starts = np.concatenate([[0], ends + 1])
        filler = f'{_SPACES}"{self.separator}'
        if any(not block[starts[at] : ends[at]].decode().strip(filler) for at in may_be_blank.arg_true()):
            return None
        return frame

    def _parse_any(
        self, block: bytes, source: Iterator[bytes], places: Sequence[int], row: int
    ) -> Generator[Chunk, None, int]:
        """Parse as a spreadsheet does, until a row ends with a block. Returns the next row's number."""
        rows: dict[int, list[str | None]] = {}
        ragged: dict[int, str] = {}
        for cells in self._records(block, source, row):
            if "".join(cells).strip(_SPACES):
                if len(cells) < self.named or "".join(cells[self.width :]).strip():
                    ragged[len(rows)] = self._why_ragged(len(cells))
                    # `predict` writes the row back, so the surplus stays, in the last column.
                    cells[self.width - 1 :] = [self.separator.join(cells[self.width - 1 :])]
                rows[row] = [cells[place] or None if place < len(cells) else None for place in places]
            row += 1
            if len(rows) == CHUNK_ROWS or len(rows) * len(places) > BLOCK_BYTES // 8:
                yield _chunk(rows, places, ragged)
                rows, ragged = {}, {}
        if rows:
            yield _chunk(rows, places, ragged)
        return row

    def _records(self, block: bytes, source: Iterator[bytes], row: int) -> Iterator[list[str]]:
        mid_record = False

        def lines() -> Iterator[str]:
            nonlocal mid_record
            current, size = block, 0
            while True:
                for line in io.BytesIO(current):
                    size = size + len(line) if mid_record else len(line)
                    if size > BLOCK_BYTES:
                        raise _too_long(self.path, row)
                    mid_record = True
                    yield line.decode()
                if not mid_record:
                    return
                if not (current := next(source, b"")):
                    raise TableError(
                        f"{self.path}, row {row}: a quotation mark opens a cell and is never closed. "
                        "Close or remove it."
                    )

        try:
            for cells in csv.reader(lines(), delimiter=self.separator, skipinitialspace=self.spaced):
                mid_record = False
                yield cells
                row += 1
        except csv.Error:
            raise _too_long(self.path, row) from None

    def _why_ragged(self, count: int) -> str:
        fix = "Complete the row, or delete it if it is a note."
        if count > self.width:
            fix = f"Put quotation marks around a cell that holds a {self.separator!r}."
        return f"the row has {count} cell{'s' * (count != 1)}, but the header has {self.width}. {fix}"


def _chunk(rows: dict[int, list[str | None]], places: Sequence[int], ragged: dict[int, str]) -> Chunk:
    columns = (pl.Series(column, dtype=pl.String) for column in zip(*rows.values(), strict=True))
    return Chunk(dict(zip(places, columns, strict=True)), np.array(list(rows)), ragged)
