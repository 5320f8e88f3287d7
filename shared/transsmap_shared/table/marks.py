"""Which decimal mark a number such as 1,234 or 1.234 has, when the cell alone cannot say."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

import polars as pl

from transsmap_shared.table.numbers import EITHER_WAY, OTHER_MARK, WRITTEN_WITH, Mark
from transsmap_shared.table.sheet import Chunk, Sheet, coded, holds_numbers


def under_proof(sheet: Sheet) -> dict[Mark, Mark]:
    """For each written mark, the only decimal mark that a private draw can take such a cell to have."""
    return {".": ".", ",": "." if sheet.separator == "," else ","}


class Marks:
    """Settles a cell by the declared mark, and by the columns at `places`: 0,5 or 1.234,5 shows a decimal comma.

    With no places, each cell is read on its own, and a point is a decimal point unless declared otherwise.
    With `only`, the other cells can confirm the one decimal mark that this gives for a written mark, and never choose
    the other. A cell then has one possible value, whatever the other rows hold.
    """

    def __init__(
        self, declared: Mark | None, sheet: Sheet, places: Collection[int] = (), only: Mapping[Mark, Mark] | None = None
    ) -> None:
        self._declared, self._sheet, self._places, self._only = declared, sheet, places, only
        self.trusts_point = declared == "." if declared else not places or sheet.separator in (None, ",")
        self.to_declare: set[Mark] = set()
        """The decimal marks that it has found for cells which a private draw would not read without `decimal`."""

    def chunks(self, also: Iterable[int] = ()) -> Iterator[Chunk]:
        """The sheet's rows, with the columns at `also`. The first chunk is looked at before any of it is typed."""
        for number, chunk in enumerate(self._sheet.chunks(sorted({*self._places, *also}) or [0])):
            if not number and self.trusts_point and not self._declared:
                with_commas = (text for _, text in self._texts(chunk) if text.str.contains(",", literal=True).any())
                self.trusts_point = not any(_shown(text) == {","} for text in with_commas)
            yield chunk

    def settle(self, place: int, written: Mark) -> Mark | None:
        """The decimal mark of a cell in the column at `place` whose one mark is `written`, if it is known."""
        if self._declared == written or (written == "." and self.trusts_point):
            return written
        shown, large = self._evidence
        marks = shown.get(place) or set().union(*shown.values())
        if self._declared:  # a model keeps its site's mark, and may be handed a file with the other one
            return None if marks == {written} else self._declared
        # One 1,234 among small numbers is as likely a slip of the finger as a thousand.
        possible = {written, OTHER_MARK[written]} if place in large else {written}
        if self._only:
            possible &= {self._only[written]}
        if len(marks) != 1 or not marks <= possible:
            return None
        self.to_declare |= marks - {under_proof(self._sheet)[written]}
        return next(iter(marks))

    @cached_property
    def _evidence(self) -> tuple[dict[int, set[Mark]], set[int]]:
        """From the first chunk that shows any: each column's marks, and the columns of large numbers."""
        shown, large = {}, set()
        for chunk in self._sheet.chunks(list(self._places)) if self._places else ():
            for place, text in self._texts(chunk):
                shown[place], text = _shown(text), text.str.strip_chars()
                hundreds = text.str.contains(r"^[-+]?[0-9]{3}|[.,][0-9]{3}[.,]").any()
                if hundreds or 2 * text.str.contains(EITHER_WAY).sum() > text.count():
                    large.add(place)
            if any(shown.values()):
                break
        return shown, large

    def _texts(self, chunk: Chunk) -> Iterator[tuple[int, pl.Series]]:
        """The cells that are text, for each column that has any."""
        for place in self._places:
            cells = chunk.cells[place]
            if isinstance(cells, pl.Series) and cells.dtype == pl.String:
                yield place, cells
            elif not holds_numbers(cells):
                yield (
                    place,
                    pl.Series([cell for cell in coded(cells).distinct if isinstance(cell, str)], dtype=pl.String),
                )


def _shown(text: pl.Series) -> set[Mark]:
    fits = {mark: text.str.strip_chars().str.contains(pattern) for mark, pattern in WRITTEN_WITH.items()}
    return {mark for mark, other in OTHER_MARK.items() if (fits[mark] & ~fits[other]).any()}
