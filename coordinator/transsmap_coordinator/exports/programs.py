"""A formula as a query or a script that needs nothing but its own language."""

import re
from collections.abc import Iterable
from textwrap import wrap

from transsmap_coordinator.exports.expressions import Expression, Language, Spelling, steps_in
from transsmap_coordinator.exports.formula import TOLERANCE, Formula
from transsmap_shared.errors import ConfigError

MOST_SQL_STEPS = 1600
"""At any one depth, since PostgreSQL allows 1,664 columns in a result."""
BLANKS = " \t\r\n\xa0\u2009\u202f\u3000"
"""What is trimmed from a cell's ends."""


def as_sql(formula: Formula, table: str, *, lowercase: bool = False) -> str:
    """One SELECT for SQLite and PostgreSQL, which adds the predictions and a warning to each row of a table.

    Parameters
    ----------
    formula
        The model, with the question that it is to answer.
    table
        The table or view, which may be written schema.table.
    lowercase
        Whether to name the columns in lower case, as PostgreSQL does those that were made without quotation marks.

    Examples
    --------
    >>> connection.execute(as_sql(Formula(model), "visits"))  # doctest: +SKIP
    """
    spelt = str.lower if lowercase else str
    names = {column: _sql_name(spelt(column)) for column in formula.columns}
    cells = {column: name if column in formula.optional else f"t.{name}" for column, name in names.items()}
    sql = Language(_sql_text, _SQL | {"cell": cells.__getitem__})
    parts = table.split(".")
    if not all(parts) or "\0" in "".join([table, *formula.columns]):
        raise ConfigError(f"{table!r} with this model's columns is not a table that SQL can name. Check --table.")
    header = [*names.values(), *(_sql_name(name.replace("prediction", "expected")) for name in formula.outputs)]
    rows = (sql.write([*row, *answers]) for row, answers in zip(formula.patients, formula.answers, strict=True))
    test = f"WITH {_sql_name(parts[-1])} ({', '.join(header)}) AS (VALUES\n  " + ",\n  ".join(rows) + ")"
    source = ".".join(map(_sql_name, parts)) + " AS t"
    for column in formula.optional:
        source += (
            "\n-- This stands in where the table lacks the column. In PostgreSQL, the table's own must be numeric."
        )
        source += f"\nNATURAL LEFT JOIN (SELECT CAST(NULL AS DOUBLE PRECISION) AS {names[column]}) AS lacking"
    advice = (
        "It runs in PostgreSQL, and in SQLite from 3.35, on a database in UTF-8. In PostgreSQL, run SET jit = off "
        "first, since compiling the query can take longer than running it. `warning` says why to trust a prediction "
        "less. To test it on made-up patients, remove the dashes before the lines below, and any schema before the "
        f"table's name. Each prediction then equals `expected` to {TOLERANCE:g}."
    )
    added = [f"{_sql_value(formula, sql, value)} AS {_sql_name(name)}" for name, value in formula.outputs.items()]
    reasons = "".join(f"\n  WHEN {at} THEN {_sql_text(why)}" for at, why in enumerate(formula.warnings) if at)
    added.append(f'CASE {_sql_value(formula, sql, formula.doubt)} WHEN 0 THEN NULL{reasons}\nEND AS "warning"')
    commented = "-- " + re.sub(r"[\r\n]", r"\g<0>-- ", test)
    return f"{_comment('--', [*formula.notes, advice])}\n{commented}\nSELECT t.*, {', '.join(added)}\nFROM {source}\n"


def as_python(formula: Formula) -> str:
    advice = "Import this file and call predict(row), or run it to test it on made-up patients. It needs only Python 3."
    return _script(formula, _PYTHON, _PYTHON_SCRIPT, "    {} = {}", advice)


def as_r(formula: Formula) -> str:
    advice = (
        "source() this file and call predict_model(data), or run it to test it on made-up patients. "
        "It needs only R, from version 3.6."
    )
    return _script(formula, _R, _R_SCRIPT, "  {} <- {}", advice)


def _script(formula: Formula, language: Language, template: str, step: str, advice: str) -> str:
    """`step` is the format of an assignment. The template takes what it needs of the formula."""
    return template.format(
        notes=_comment("#", [*formula.notes, advice]),
        steps="\n".join(step.format(name, language.write(value)) for name, value in formula.steps.items()),
        names=language.write(list(formula.outputs)),
        outputs=language.write(list(formula.outputs.values())),
        blanks=language.write(f"[{BLANKS}]"),
        tolerance=TOLERANCE,
        **{key: language.write(getattr(formula, key)) for key in ("doubt", "columns", "optional", "warnings")},
        **{key: ",\n    ".join(map(language.write, getattr(formula, key))) for key in ("patients", "answers")},
    )


def _comment(mark: str, paragraphs: Iterable[str]) -> str:
    return "\n".join(f"{mark} {line}" for paragraph in paragraphs for line in wrap(paragraph, 110))


def _sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _sql_look_up(text: str, keys: list[str], numbers: list[float], otherwise: str) -> str:
    texts: dict[float, list[str]] = {}
    for key, number in zip(keys, numbers, strict=True):
        texts.setdefault(number, []).append(_sql_text(key.lower()) if key.isascii() else f"LOWER({_sql_text(key)})")
    cases = "".join(f"WHEN {text} IN ({', '.join(each)}) THEN {float(number)} " for number, each in texts.items())
    return f"CASE {cases}ELSE {otherwise} END" if cases else otherwise


def _sql_value(formula: Formula, sql: Language, value: Expression) -> str:
    """A subquery with a layer for the steps at each depth. OFFSET stops a planner from repeating a step."""
    needed, depths = set(steps_in(value)), dict[str, int]()
    for name in reversed(formula.steps):
        needed.update(steps_in(formula.steps[name]) if name in needed else ())
    for name in filter(needed.__contains__, formula.steps):
        depths[name] = 1 + max((depths[each] for each in steps_in(formula.steps[name])), default=0)
    tables, wanted = list[str](), set(steps_in(value))
    for depth in range(max(depths.values()), 0, -1):  # each layer passes on only what a later one reads
        if len(wanted) > MOST_SQL_STEPS:
            raise ConfigError("This model has too many columns or terms for one query. Export it to r or python.")
        kept, own = ([name for name in depths if name in wanted and (depths[name] == depth) == new] for new in (0, 1))
        steps = [*filter(None, [", ".join(kept)]), *(f"{sql.write(formula.steps[name])} AS {name}" for name in own)]
        lines = ",".join(f"\n    {step}" for step in steps)
        tables.insert(0, f"  step{depth} AS (SELECT{lines}\n  FROM step{depth - 1} LIMIT 1 OFFSET 0)")
        wanted = {*kept, *(each for name in own for each in steps_in(formula.steps[name]))}
    first = f"(WITH\n  step0 AS (SELECT {_sql_text(BLANKS)} AS blanks),\n"
    return first + ",\n".join(tables) + f"\n  SELECT {sql.write(value)} FROM step{len(tables)}\n)"


_IN_SQLITE = "'1' <> 1"
_SQL: dict[str, Spelling] = {
    "if": "CASE WHEN {} THEN {} ELSE {} END",
    "min": "CASE WHEN {0} < {1} THEN {0} ELSE {1} END",
    "max": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
    "exp": "EXP({})",
    "log": "LN({})",
    "nothing": "NULL",
    "list": "({})",
    "look up": _sql_look_up,
    "replace": "REPLACE({}, {}, {})",
    "text": "LOWER(LTRIM(RTRIM(COALESCE(CAST({} AS TEXT), ''), blanks), blanks))",
    "marked": "('7' || {} || '6')",
    "is number": "({1} > 0)",
    # SQLite sorts a number before any text. PostgreSQL gives a constant the type of the column beside it.
    "stored": f"CASE WHEN {_IN_SQLITE} THEN COALESCE({{0}}, {{0}}) < ' 1' AND CAST({{0}} AS TEXT) >= '-' "
    "ELSE CAST(CASE WHEN 1 = 0 THEN {0} ELSE ' 1' END AS TEXT) <> ' 1' END",
    # SQLite's text keeps only 15 digits of a number, and PostgreSQL's is what a program reads of a 4-byte one.
    "number": f"CASE WHEN {_IN_SQLITE} AND CAST({{0}} AS TEXT) = {{1}} THEN CAST({{0}} AS DOUBLE PRECISION) "
    "ELSE CAST({1} AS DOUBLE PRECISION) END",
    "flag": "CAST({1} AS DOUBLE PRECISION)",
}

_PYTHON = Language(
    ascii,
    {
        "=": "({} == {})",
        "if": "({1} if {0} else {2})",
        "min": "min({}, {})",
        "max": "max({}, {})",
        "exp": "math.exp({})",
        "log": "math.log({})",
        "nothing": "None",
        "list": "[{}]",
        "look up": "dict(zip(map(str.lower, {1}), {2})).get({0}, {3})",
        "replace": "{}.replace({}, {})",
        "cell": "_cell(row, {})",
        "text": "_text({})",
        "marked": '("7" + {} + "6")',
        "is number": "(_is_stored({0}) or {1} > 0)",
        "stored": "_is_stored({})",
        **dict.fromkeys(["number", "flag"], "float({0} if _is_stored({0}) else {1})"),
    },
)

_PYTHON_SCRIPT = '''\
{notes}

import math
import numbers
import unicodedata
import warnings

COLUMNS = {columns}
OPTIONAL = {optional}
WARNINGS = {warnings}
TEST_PATIENTS = [
    {patients}]
TEST_ANSWERS = [
    {answers}]


def predict(row):
    """The prediction for one row, a dict by column, or None if it has none. Several times give a list."""
    # Replacements reduce a text to its shape, which says whether it is a number and with which decimal mark.
{steps}
    if {doubt}:
        warnings.warn("Trust this prediction less: " + WARNINGS[int({doubt})], stacklevel=2)
    found = {outputs}
    return found[0] if len(found) == 1 else found


def _cell(row, column):
    for name in [column] if column in row else row.keys():
        if _text(name) == _text(column):
            return row[name]
    if column not in OPTIONAL:
        raise KeyError("The row has no column %r." % column)


def _text(cell):
    text = "" if cell is None else str(cell).rstrip("\\0")
    return "".join(c if c.isdigit() > c.isdecimal() else unicodedata.normalize("NFKC", c) for c in text).strip().lower()


def _is_stored(cell):
    return isinstance(cell, numbers.Number) and not isinstance(cell, bool) and abs(float(cell)) < math.inf


if __name__ == "__main__":
    for cells, answers in zip(TEST_PATIENTS, TEST_ANSWERS):
        found = predict(dict(zip(COLUMNS, cells)))
        for value, answer in zip(found if isinstance(found, list) else [found], answers):
            if value != answer and (None in (value, answer) or abs(value - answer) > {tolerance} * max(1, abs(answer))):
                raise SystemExit("A test patient gets %r in place of %r." % (value, answer))
    print("All %d test patients get the model's answer." % len(TEST_PATIENTS))
'''


def _r_text(text: str) -> str:
    return '"' + re.sub(r"[^ !#-\[\]-~]", lambda found: f"\\U{{{ord(found[0]):x}}}", text) + '"'


_R = Language(
    _r_text,
    {
        "=": "({} == {})",
        "if": "ifelse({}, {}, {})",
        "min": "pmin({}, {})",
        "max": "pmax({}, {})",
        "exp": "exp({})",
        "log": "log({})",
        "nothing": "NA_real_",
        "list": "list({})",
        "look up": "look_up({},\n    {},\n    {},\n    {})",
        "replace": "gsub({1}, {2}, {0}, fixed = TRUE)",
        "cell": "cells({})",
        "text": "as_text({})",
        "initial": "(if (is.logical({0})) substr({1}, 1, 1) else {1})",
        "marked": 'paste0("7", {}, "6")',
        "is number": "(is_stored({0}) | {1} > 0)",
        "stored": "is_stored({})",
        **dict.fromkeys(["number", "flag"], "as_number({0}, {1})"),
    },
)

_R_SCRIPT = """\
{notes}

# A prediction for each row of a data frame, or NA. Several times give a column each.
predict_model <- function(data) {{
  cells <- function(name) {{
    at <- c(match(name, names(data)), match(as_text(c(name, make.names(name))), as_text(names(data))))
    if (all(is.na(at)) && name %in% {optional}) return(rep(NA_real_, nrow(data)))
    if (all(is.na(at))) stop("The data have no column ", name, call. = FALSE)
    data[[at[!is.na(at)][1]]]
  }}
  as_text <- function(x) {{
    text <- if (is.numeric(x)) sprintf("%.15g", as.double(x)) else enc2utf8(as.character(x))
    ifelse(is.na(x), "", tolower(trimws(text, whitespace = {blanks})))
  }}
  is_stored <- function(x) is.numeric(x) & is.finite(x)
  as_number <- function(x, numeral) suppressWarnings(as.double(if (is.numeric(x)) x else numeral))
  look_up <- function(text, texts, numbers, otherwise) {{
    at <- match(text, tolower(unlist(texts)))
    ifelse(is.na(at), otherwise, unlist(numbers)[at])
  }}

  # Replacements reduce a text to its shape, which says whether it is a number and with which decimal mark.
{steps}

  reasons <- {warnings}
  for (each in setdiff({doubt}, 0)) {{
    warning("Trust ", sum({doubt} == each), " of these predictions less: ", reasons[[each + 1]], call. = FALSE)
  }}
  found <- do.call(cbind, setNames({outputs}, {names}))
  if (ncol(found) == 1) as.vector(found) else found
}}

test_patients <- data.frame(stringsAsFactors = FALSE, Map(c,
    {patients}))
names(test_patients) <- {columns}
test_answers <- do.call(rbind, lapply(FUN = unlist, list(
    {answers})))

if (sys.nframe() == 0) {{
  found <- as.matrix(predict_model(test_patients))
  near <- abs(found - test_answers) <= {tolerance} * pmax(1, abs(test_answers))
  stopifnot(is.na(found) == is.na(test_answers), near | is.na(near))
  cat("All", nrow(found), "test patients get the model's answer.\\n")
}}
"""
