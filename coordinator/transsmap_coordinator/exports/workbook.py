"""A formula as a workbook with live formulas and no macro. Names and levels are text cells, never in a formula."""

import io
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from transsmap_coordinator.exports.expressions import Language, Swaps
from transsmap_coordinator.exports.formula import Formula
from transsmap_coordinator.exports.programs import BLANKS
from transsmap_shared.errors import ConfigError

_MOST_COLUMNS, _MOST_FORMULAS = 16_384, 20_000
_EMPTY_ROWS = 50
_ROW = "<row>"


def _swap(text: str, swaps: Swaps) -> str:
    def spelt(part: str) -> str:
        return f'"{part}"' if part.isascii() and part.isprintable() else f"_xlfn.UNICHAR({ord(part)})"

    return reduce(lambda text, pair: f"SUBSTITUTE({text},{','.join(map(spelt, pair))})", swaps.pairs, text)


_SPACED = _swap("{0}", Swaps("", tuple((blank, " ") for blank in BLANKS if not blank.isascii())))
_TRIMMED = f"TRIM({_swap(_SPACED, Swaps('', tuple((blank, ' ') for blank in BLANKS[1:] if blank.isascii())))})"
_WHOLE = f'OR({_TRIMMED}="",ISNUMBER(FIND({_TRIMMED},{_SPACED})))'  # TRIM also joins the spaces inside a text
_STORED = "AND(ISNUMBER({0}),NOT(ISLOGICAL({0})))"
_OPERATIONS = {
    "if": "IF({},{},{})",
    "min": "MIN({},{})",
    "max": "MAX({},{})",
    "exp": "EXP({})",
    "log": "LN({})",
    "nothing": '""',
    "text": f'IF(ISERROR({{0}}),"#n/a",LOWER(IF({_WHOLE},{_TRIMMED},{{0}})))',
    "marked": '("7"&{}&"6")',
    "padded": 'ISNUMBER(FIND("|"&LEFT(SUBSTITUTE(SUBSTITUTE({0},"-",""),"+",""),2)&"|",'
    '"|00|01|02|03|04|05|06|07|08|09|"))',
    "is_number": f"OR({_STORED},{{1}}>0)",
    "stored": _STORED,
    "number": 'IF(ISNUMBER({0}),{0},_xlfn.NUMBERVALUE({1},".",","))',
}
_ADVICE = (
    "Type patients into the white cells of the sheet Patients, and copy its last row down for more. The grey columns "
    "show the working. In the sheet Tests, each made-up patient's prediction should equal the expected one."
)


def as_workbook(formula: Formula) -> bytes:
    if (width := len(formula.columns) + 2 * len(formula.outputs) + 1 + len(formula.steps)) > _MOST_COLUMNS:
        raise ConfigError(f"This model takes {width:,} columns, more than a sheet has. Export it to r or python.")
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheets = _Sheets(book, formula)
        sheets.write_rows("Patients", [formula.examples[0].cells], [], min(_EMPTY_ROWS, _MOST_FORMULAS // width))
        sheets.write_rows("Tests", [e.cells for e in formula.examples], [e.answers for e in formula.examples], 0)
        sheets.write_notes()
    return content.getvalue()


class _Sheets:
    def __init__(self, book: Any, formula: Formula) -> None:
        self._formula, self._book = formula, book
        self._sheets = {name: book.add_worksheet(name) for name in ("Patients", "Tests", "About", "Codes")}
        self._plain, self._header = book.add_format(), book.add_format({"bold": True, "bottom": 1})
        self._result = book.add_format({"bg_color": "#E3EEF9"})
        self._working = book.add_format({"font_color": "#666666", "bg_color": "#F2F2F2"})
        self._tables: dict[tuple[tuple[str, float], ...], tuple[str, str]] = {}
        self._codes = 0

    def write_rows(
        self, title: str, cells: Sequence[Sequence[object]], answers: Sequence[Sequence[object]], empty: int
    ) -> None:
        """Each row has its cells, the expected answers if it is a test, the predictions, a warning and the steps."""
        sheet, formula = self._sheets[title], self._formula
        given = [*formula.columns, *(name.replace("prediction", "expected") for name in formula.outputs if answers)]
        header = [*given, *formula.outputs, "warning", *formula.steps]
        first_step = len(header) - len(formula.steps)
        places = {name: f"{xl_col_to_name(at)}{_ROW}" for at, name in enumerate(formula.steps, first_step)}
        inputs = {name: f"{xl_col_to_name(at)}{_ROW}" for at, name in enumerate(formula.columns)}
        excel = Language(_OPERATIONS, inputs.__getitem__, self._lookup, _swap, places.__getitem__)
        warnings, _ = self._table({text: at for at, text in enumerate(formula.warnings)})
        live = [*map(excel.write, formula.outputs.values()), f'INDEX({warnings},{excel.write(formula.doubt)}+1)&""']
        live += map(excel.write, formula.steps.values())
        for column, name in enumerate(header):
            self._write(sheet, 0, column, name, self._header)
            sheet.set_column(column, column, 72 if column == first_step - 1 else min(max(len(name) + 3, 12), 30))
        for row in range(len(cells) + empty):
            for column, cell in enumerate(
                [*cells[row], *(answers[row] if answers else ())] if row < len(cells) else ()
            ):
                self._write(sheet, row + 1, column, cell, self._plain)
            for column, text in enumerate(live, len(given)):
                style = self._result if column < first_step else self._working
                sheet.write_formula(row + 1, column, text.replace(_ROW, str(row + 2)), style, "")
        sheet.freeze_panes(1, 0)

    def write_notes(self) -> None:
        sheet, wrapped = self._sheets["About"], self._book.add_format({"text_wrap": True, "valign": "top"})
        sheet.set_column(0, 0, 110)
        for row, note in enumerate([*self._formula.notes, _ADVICE]):
            self._write(sheet, row, 0, note, wrapped)

    def _lookup(self, text: str, numbers: Mapping[str, float], otherwise: str) -> str:
        """EXACT, since MATCH and its kin take * and ? in a level for wildcards."""
        texts, values = self._table(numbers)
        same = f"EXACT(LOWER({texts}),{text})"
        return f"IF(SUMPRODUCT({same}*1)>0,SUMPRODUCT({same}*{values})/SUMPRODUCT({same}*1),{otherwise})"

    def _table(self, numbers: Mapping[str, float]) -> tuple[str, str]:
        """Where these texts and their numbers are in the sheet Codes."""
        if (key := tuple(numbers.items())) not in self._tables:
            for row, pair in enumerate(key, self._codes):
                for column, cell in enumerate(pair):
                    self._write(self._sheets["Codes"], row, column, cell, self._plain)
            first, self._codes = self._codes + 1, self._codes + len(key)
            self._tables[key] = f"Codes!$A${first}:$A${self._codes}", f"Codes!$B${first}:$B${self._codes}"
        return self._tables[key]

    def _write(self, sheet: Any, row: int, column: int, cell: object, style: Any) -> None:
        if isinstance(cell, float | int):
            sheet.write_number(row, column, cell, style)
        elif isinstance(cell, str) and cell.startswith("<r>"):  # xlsxwriter would pass this on as markup
            sheet.write_rich_string(row, column, cell[:1], self._plain, cell[1:], style)
        elif cell:
            sheet.write_string(row, column, cell, style)
