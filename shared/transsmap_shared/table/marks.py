"""Which decimal mark a number such as 1,234 or 1.234 has, when the cell alone cannot say."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import polars as pl

from transsmap_shared.table.layout import Mark
from transsmap_shared.table.numbers import EITHER_WAY, OTHER_MARK, WRITTEN_WITH
from transsmap_shared.table.sheet import Cells, Chunk, Sheet, coded


class Marks:
    """Settles each cell by the declared mark alone. A point is a decimal point unless declared otherwise."""

    def __init__(self, declared: Mark | None) -> None:
        self.declared = declared
        self.trusts_point = declared != ","

    def notice(self, chunk: Chunk) -> None:
        """Look at the first rows before any of them is typed."""

    def settle(self, place: int, written: Mark) -> Mark | None:
        """The decimal mark of a cell in the column at `place` whose one mark is `written`, if it is known."""
        return self.declared or ("." if written == "." else None)


class MarksOfTable(Marks):
    """Also lets the table's other numbers settle a cell: 0,5 or 1.234,5 shows a decimal comma.

    With `confirm_only`, they can confirm that the cell's mark is a decimal mark and never make it a
    thousands separator. The cell then has one possible value, whatever the other rows hold.
    """

    def __init__(self, declared: Mark | None, sheet: Sheet, places: Collection[int], confirm_only: bool) -> None:
        super().__init__(declared)
        self._sheet, self._places, self._confirm_only = sheet, places, confirm_only
        if declared is None and sheet.separator not in (None, ","):
            self.trusts_point = False

    def notice(self, chunk: Chunk) -> None:
        if self.trusts_point and not self.declared:
            columns = (text for place in self._places if (text := _text(chunk.cells[place])) is not None)
            with_commas = (text for text in columns if text.str.contains(",", literal=True).any())
            self.trusts_point = not any(_shown(text) == {","} for text in with_commas)

    def settle(self, place: int, written: Mark) -> Mark | None:
        if self.declared == written or (written == "." and self.trusts_point):
            return written
        shown, large = self._evidence
        marks = shown[place] or set().union(*shown.values())
        if self.declared:  # a model keeps its site's mark, and may be handed a file with the other one
            return None if marks == {written} else self.declared
        if marks == {written}:
            return written
        # One 1,234 among small numbers is as likely a slip of the finger as a thousand.
        grouped = marks == {OTHER_MARK[written]} and place in large and not self._confirm_only
        return OTHER_MARK[written] if grouped else None

    @cached_property
    def _evidence(self) -> tuple[dict[int, set[Mark]], set[int]]:
        """From the first chunk that shows any: each column's marks, and the columns of large numbers."""
        shown: dict[int, set[Mark]] = {place: set() for place in self._places}
        large = set()
        for chunk in self._sheet.chunks(list(self._places)):
            for place in self._places:
                if (text := _text(chunk.cells[place])) is not None:
                    text = text.str.strip_chars()
                    shown[place] = _shown(text)
                    hundreds = text.str.contains(r"^[-+]?[0-9]{3}|[.,][0-9]{3}[.,]").any()
                    either_way = text.filter(text.str.contains(EITHER_WAY))
                    if hundreds or 2 * len(either_way) > text.count():
                        large.add(place)
            if any(shown.values()):
                break
        return shown, large


def _text(cells: Cells) -> pl.Series | None:
    """The column's cells that are text, if it can have any."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String:
        return cells
    if (isinstance(cells, pl.Series) and cells.dtype.is_numeric()) or (
        isinstance(cells, np.ndarray) and cells.dtype.kind != "U"
    ):
        return None
    text = [cell for cell in coded(cells).distinct if isinstance(cell, str)]
    return pl.Series(text) if text else None


def _shown(text: pl.Series) -> set[Mark]:
    text = text.str.strip_chars()
    point, comma = text.str.contains(WRITTEN_WITH["."]), text.str.contains(WRITTEN_WITH[","])
    only: dict[Mark, pl.Series] = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, cells in only.items() if cells.any()}
