"""One reader for every table. The study says which columns and types to expect, so nothing is guessed.

Each format opens as a `sheet.Sheet` of cells as stored; `columns.ColumnReader` types them by the study.
"""

from transsmap_shared.table.layout import Layout
from transsmap_shared.table.origin import Table, TableLike, TableSettings, as_table, for_proof
from transsmap_shared.table.read import read_rows, read_to_predict
from transsmap_shared.table.reading import Batch

__all__ = [
    "Batch",
    "Layout",
    "Table",
    "TableLike",
    "TableSettings",
    "as_table",
    "for_proof",
    "read_rows",
    "read_to_predict",
]
