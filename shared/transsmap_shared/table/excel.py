"""Excel workbooks."""

from collections.abc import Collection
from pathlib import Path

from transsmap_shared.errors import TableError
from transsmap_shared.table.sheet import Sheet


def open_excel(path: Path, wanted: Collection[str], choice: str | int | None) -> Sheet:
    raise TableError(f"{path} is a workbook. Save it as CSV.")
