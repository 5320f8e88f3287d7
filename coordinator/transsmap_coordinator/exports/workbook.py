"""A formula as a workbook with live formulas and no macro. Names and levels are text cells, never in a formula."""

import io
from collections.abc import Sequence
from typing import Any

import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from transsmap_coordinator.exports.expressions import Language, Spelling, call
from transsmap_coordinator.exports.formula import Formula
from transsmap_coordinator.exports.numerals import swapped
from transsmap_coordinator.exports.programs import BLANKS
from transsmap_shared.errors import ConfigError

_MOST_COLUMNS, _MOST_FORMULAS = 16_384, 20_000
_EMPTY_ROWS = 50
_ROW = "<row>"


def _quote(text: str) -> str:
    """Only for the few characters that are replaced, and never for a user's text."""
    return f'"{text}"' if text.isascii() and text.isprintable() else f"_xlfn.UNICHAR({ord(text)})"


_REPLACING = Language(_quote, {"replace": "SUBSTITUTE({},{},{})"})
_SPACED = _REPLACING.write(swapped(call("step", "{0}"), [(blank, " ") for blank in BLANKS if not blank.isascii()]))
_TRIMMED = f"TRIM({_REPLACING.write(swapped(call('step', _SPACED), [(b, ' ') for b in BLANKS[1:] if b.isascii()]))})"
_WHOLE = f'OR({_TRIMMED}="",ISNUMBER(FIND({_TRIMMED},{_SPACED})))'  # TRIM also joins the spaces inside a text
_STORED = "AND(ISNUMBER({0}),NOT(ISLOGICAL({0})))"
_OPERATIONS: dict[str, Spelling] = {
    **_REPLACING.operations,
    "if": "IF({},{},{})",
    "min": "MIN({},{})",
    "max": "MAX({},{})",
    "exp": "EXP({})",
    "log": "LN({})",
    "nothing": '""',
    "text": f'IF(ISERROR({{0}}),"#n/a",LOWER(IF({_WHOLE},{_TRIMMED},{{0}})))',
    "marked": '("7"&{}&"6")',
    "is number": f"OR({_STORED},{{1}}>0)",
    "stored": _STORED,
    **dict.fromkeys(["number", "flag"], 'IF(ISNUMBER({0}),{0},_xlfn.NUMBERVALUE({1},".",","))'),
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
        sheets.write_rows("Patients", [], formula.patients[:1] + [[]] * min(_EMPTY_ROWS, _MOST_FORMULAS // width))
        tests = [[*cells, *answers] for cells, answers in zip(formula.patients, formula.answers, strict=True)]
        sheets.write_rows("Tests", [name.replace("prediction", "expected") for name in formula.outputs], tests)
    return content.getvalue()


class _Sheets:
    def __init__(self, book: Any, formula: Formula) -> None:
        self._formula = formula
        self._sheets = {name: book.add_worksheet(name) for name in ("Patients", "Tests", "About", "Codes")}
        self._plain, self._header = book.add_format(), book.add_format({"bold": True, "bottom": 1})
        self._result = book.add_format({"bg_color": "#E3EEF9"})
        self._working = book.add_format({"font_color": "#666666", "bg_color": "#F2F2F2"})
        self._tables: dict[tuple[tuple[str, float], ...], tuple[str, str]] = {}
        self._sheets["About"].set_column(0, 0, 110)
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        for row, note in enumerate([*formula.notes, _ADVICE]):
            self._write("About", row, [note], wrapped)

    def write_rows(self, title: str, expected: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Each row has its cells, the `expected` answers if it is a test, the predictions, a warning and the steps."""
        sheet, formula = self._sheets[title], self._formula
        header = [*formula.columns, *expected, *formula.outputs, "warning", *formula.steps]
        first_step = len(header) - len(formula.steps)
        steps = {name: f"{xl_col_to_name(at)}{_ROW}" for at, name in enumerate(formula.steps, first_step)}
        cells = {name: f"{xl_col_to_name(at)}{_ROW}" for at, name in enumerate(formula.columns)}
        places: dict[str, Spelling] = {"cell": cells.__getitem__, "step": steps.__getitem__, "look up": self._look_up}
        excel = Language(_quote, _OPERATIONS | places)
        warnings, _ = self._table(formula.warnings, range(len(formula.warnings)))
        live = [*map(excel.write, formula.outputs.values()), f'INDEX({warnings},{excel.write(formula.doubt)}+1)&""']
        live += map(excel.write, formula.steps.values())
        self._write(title, 0, header, self._header)
        for column, name in enumerate(header):
            sheet.set_column(column, column, 72 if column == first_step - 1 else min(max(len(name) + 3, 12), 30))
        for row, given in enumerate(rows, 1):
            self._write(title, row, given, self._plain)
            for column, text in enumerate(live, len(header) - len(live)):
                style = self._result if column < first_step else self._working
                sheet.write_formula(row, column, text.replace(_ROW, str(row + 1)), style, "")
        sheet.freeze_panes(1, 0)

    def _look_up(self, text: str, keys: list[str], numbers: list[float], otherwise: str) -> str:
        """EXACT, since MATCH and its kin take * and ? in a level for wildcards."""
        texts, values = self._table(keys, numbers)
        same = f"EXACT(LOWER({texts}),{text})"
        return f"IF(SUMPRODUCT({same}*1)>0,SUMPRODUCT({same}*{values})/SUMPRODUCT({same}*1),{otherwise})"

    def _table(self, texts: Sequence[str], numbers: Sequence[float]) -> tuple[str, str]:
        """Where these texts and their numbers are in the sheet Codes."""
        if (pairs := tuple(zip(texts, numbers, strict=True))) not in self._tables:
            above = sum(map(len, self._tables))
            for row, pair in enumerate(pairs, above):
                self._write("Codes", row, pair, self._plain)
            first, last = above + 1, above + len(pairs)
            self._tables[pairs] = f"Codes!$A${first}:$A${last}", f"Codes!$B${first}:$B${last}"
        return self._tables[pairs]

    def _write(self, title: str, row: int, cells: Sequence[object], style: Any) -> None:
        sheet = self._sheets[title]
        for column, cell in enumerate(cells):
            if isinstance(cell, float | int):
                sheet.write_number(row, column, cell, style)
            elif isinstance(cell, str) and cell.startswith("<r>"):  # xlsxwriter would pass this on as markup
                sheet.write_rich_string(row, column, cell[:1], self._plain, cell[1:], style)
            elif cell:
                sheet.write_string(row, column, cell, style)
