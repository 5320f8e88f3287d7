"""A formula as a query or a script that needs nothing but its own language."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from textwrap import wrap

from transsmap_coordinator.exports.expressions import Expression, Language, literal, steps_in
from transsmap_coordinator.exports.formula import TOLERANCE, Formula
from transsmap_shared.errors import ConfigError

MOST_SQL_STEPS = 1600
"""PostgreSQL allows 1,664 columns in a result."""


def as_sql(formula: Formula, table: str) -> str:
    """One SELECT for SQLite and PostgreSQL. `table` may be written schema.table."""
    parts = table.split(".")
    if not all(parts) or "\0" in "".join([table, *formula.columns]):
        raise ConfigError(f"{table!r} with this model's columns is not a table that SQL can name. Check --table.")
    expected = [name.replace("prediction", "expected") for name in formula.outputs]
    rows = (_listed([*each.cells, *each.answers], _sql_text, "NULL") for each in formula.examples)
    columns = ", ".join(map(_sql_name, [*formula.columns, *expected]))
    test = f"WITH {_sql_name(parts[-1])} ({columns}) AS (VALUES\n  (" + "),\n  (".join(rows) + "))"
    source = ".".join(map(_sql_name, parts))
    advice = (
        "It runs in PostgreSQL, and in SQLite from 3.35. To test it on made-up patients, remove the dashes before the "
        f"lines below, and any schema before the table's name. Each prediction then equals `expected` to {TOLERANCE:g}."
    )
    added = (f"{_sql_value(formula, value)} AS {_sql_name(name)}" for name, value in formula.outputs.items())
    commented = "-- " + re.sub(r"[\r\n]", r"\g<0>-- ", test)
    return (
        f"{_comment('--', [*formula.notes, advice])}\n{commented}\nSELECT t.*, {', '.join(added)}\nFROM {source} AS t\n"
    )


def as_python(formula: Formula) -> str:
    values = [_PYTHON.write(value) for value in formula.outputs.values()]
    advice = "Import this file and call predict(row), or run it to test it on made-up patients. It needs only Python 3."
    return _PYTHON_SCRIPT.format(
        notes=_comment("#", [*formula.notes, advice]),
        steps="\n".join(f"    {name} = {_PYTHON.write(value)}" for name, value in formula.steps.items()),
        doubt=formula.doubt.name,
        result=values[0] if len(values) == 1 else f"[{', '.join(values)}]",
        columns=ascii(formula.columns),
        warnings=ascii(formula.warnings),
        examples="\n".join(f"    {(each.cells, each.answers)!a}," for each in formula.examples),
        tolerance=TOLERANCE,
    )


def as_r(formula: Formula) -> str:
    values = [f"`{name}` = {_R.write(value)}" for name, value in formula.outputs.items()]
    cells = zip(*(each.cells for each in formula.examples), strict=True)
    advice = (
        "source() this file and call predict_model(data), or run it to test it on made-up patients. It needs only R."
    )
    return _R_SCRIPT.format(
        notes=_comment("#", [*formula.notes, advice]),
        steps="\n".join(f"  {name} <- {_R.write(value)}" for name, value in formula.steps.items()),
        doubt=formula.doubt.name,
        result=",\n".join(f"    {value}" for value in values),
        columns=",\n".join(f"  {_r_text(column)}" for column in formula.columns),
        warnings=",\n".join(f"    {_r_text(warning)}" for warning in formula.warnings),
        examples=",\n".join(f"  c({_listed(column, _r_text, 'NA')})" for column in cells),
        answers=",\n".join(f"  c({_listed(each.answers, _r_text, 'NA')})" for each in formula.examples),
        tolerance=TOLERANCE,
    )


def _comment(mark: str, paragraphs: Iterable[str]) -> str:
    return "\n".join(f"{mark} {line}" for paragraph in paragraphs for line in wrap(paragraph, 110))


def _listed(cells: Sequence[str | float | None], text: Callable[[str], str], nothing: str) -> str:
    return ", ".join(nothing if cell is None else text(cell) if isinstance(cell, str) else repr(cell) for cell in cells)


def _sql_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _sql_lookup(text: str, numbers: Mapping[str, float], otherwise: str) -> str:
    cases = " ".join(f"WHEN LOWER({_sql_text(key)}) THEN {literal(number)}" for key, number in numbers.items())
    return f"CASE {text} {cases} ELSE {otherwise} END"


def _sql_value(formula: Formula, value: Expression) -> str:
    """A subquery with a layer for the steps at each depth. OFFSET stops a planner from repeating a step."""
    needed, depths, layers = set(steps_in(value)), dict[str, int](), dict[int, list[str]]()
    for name in reversed(formula.steps):
        needed.update(steps_in(formula.steps[name]) if name in needed else ())
    if len(needed) > MOST_SQL_STEPS:
        raise ConfigError(
            f"This model takes {len(needed):,} steps, and a query holds {MOST_SQL_STEPS:,}. Export it to r or python."
        )
    for name, step in formula.steps.items():
        if name in needed:
            depths[name] = 1 + max((depths[each] for each in steps_in(step)), default=0)
            layers.setdefault(depths[name], []).append(f"\n    {_SQL.write(step)} AS {name}")
    first, *later = (",".join(layers[depth]) for depth in sorted(layers))
    tables = [f"  step1 AS (SELECT{first}\n  LIMIT 1 OFFSET 0)"]
    tables += [
        f"  step{at + 1} AS (SELECT *,{each}\n  FROM step{at} LIMIT 1 OFFSET 0)" for at, each in enumerate(later, 1)
    ]
    return "(WITH\n" + ",\n".join(tables) + f"\n  SELECT {_SQL.write(value)} FROM step{len(tables)}\n)"


_SQL = Language(
    {
        "=": "({} = {})",
        "if": "CASE WHEN {} THEN {} ELSE {} END",
        "min": "CASE WHEN {0} < {1} THEN {0} ELSE {1} END",
        "max": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
        "exp": "EXP({})",
        "log": "LN({})",
        "nothing": "NULL",
        "text": "LOWER(TRIM(COALESCE(CAST({} AS TEXT), '')))",
        # SQLite would take any text for the number that it starts with, or for 0.
        "is_number": "(RTRIM({1}, '0123456789.e+-') = '' AND RTRIM({1}, '.e+-') <> '' AND LTRIM({1}, 'e') = {1} "
        "AND REPLACE(SUBSTR({1}, 2), 'e-', '') NOT LIKE '%-%' AND {1} NOT LIKE '%.%.%')",
        "number": "CAST({0} AS DOUBLE PRECISION)",
        "flag": "CAST({1} AS DOUBLE PRECISION)",
    },
    cell=lambda column: f"t.{_sql_name(column)}",
    lookup=_sql_lookup,
)

_PYTHON = Language(
    {
        "=": "({} == {})",
        "if": "({1} if {0} else {2})",
        "min": "min({}, {})",
        "max": "max({}, {})",
        "exp": "math.exp({})",
        "log": "math.log({})",
        "nothing": "None",
        "text": "_text({})",
        "is_number": "_is_number({1})",
        "number": "float({1})",
        "flag": "float({1})",
    },
    cell=lambda column: f"row[{column!a}]",
    lookup=lambda text, numbers, otherwise: (
        f"{ {key.lower(): n for key, n in numbers.items()}!a}.get({text}, {otherwise})"
    ),
)

_PYTHON_SCRIPT = '''\
{notes}

import math
import warnings

COLUMNS = {columns}
WARNINGS = {warnings}
TEST_PATIENTS = [
{examples}
]


def predict(row):
    """The prediction for one row, a dict by column, or None if it has none. Several times give a list."""
{steps}
    if {doubt}:
        warnings.warn("Trust this prediction less: " + WARNINGS[int({doubt})], stacklevel=2)
    return {result}


def _text(cell):
    return "" if cell is None else str(cell).strip().lower()


def _is_number(text):
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


if __name__ == "__main__":
    for cells, answers in TEST_PATIENTS:
        found = predict(dict(zip(COLUMNS, cells)))
        for value, answer in zip(found if isinstance(found, list) else [found], answers):
            if value != answer and (None in (value, answer) or abs(value - answer) > {tolerance} * max(1, abs(answer))):
                raise SystemExit("A test patient gets %r in place of %r." % (value, answer))
    print("All %d test patients get the model's answer." % len(TEST_PATIENTS))
'''


def _r_text(text: str) -> str:
    return '"' + re.sub(r"[^ !#-\[\]-~]", lambda found: f"\\U{{{ord(found[0]):x}}}", text) + '"'


def _r_lookup(text: str, numbers: Mapping[str, float], otherwise: str) -> str:
    texts, values = (_listed(list(each), _r_text, "NA") for each in (numbers, numbers.values()))
    return f"look_up({text},\n    c({texts}),\n    c({values}),\n    {otherwise})"


_R = Language(
    {
        "=": "({} == {})",
        "if": "ifelse({}, {}, {})",
        "min": "pmin({}, {})",
        "max": "pmax({}, {})",
        "exp": "exp({})",
        "log": "log({})",
        "nothing": "NA_real_",
        "text": "as_text({})",
        "is_number": "is.finite(as_number({0}))",
        "number": "as_number({0})",
        "flag": "as_number({0})",
    },
    cell=lambda column: f"cells({_r_text(column)})",
    lookup=_r_lookup,
)

_R_SCRIPT = """\
{notes}

# A prediction for each row of a data frame, or NA. Several times give a column each.
predict_model <- function(data) {{
  cells <- function(name) {{
    if (!name %in% names(data)) stop("The data have no column ", name, call. = FALSE)
    data[[match(name, names(data))]]
  }}
  as_text <- function(x) {{
    text <- if (is.numeric(x)) sprintf("%.15g", as.double(x)) else as.character(x)
    ifelse(is.na(x), "", tolower(trimws(text)))
  }}
  as_number <- function(x) if (is.numeric(x)) as.double(x) else suppressWarnings(as.double(as_text(x)))
  look_up <- function(text, texts, numbers, otherwise) {{
    at <- match(text, tolower(texts))
    ifelse(is.na(at), otherwise, numbers[at])
  }}

{steps}

  reasons <- c(
{warnings})
  for (each in setdiff({doubt}, 0)) {{
    warning("Trust ", sum({doubt} == each), " of these predictions less: ", reasons[each + 1], call. = FALSE)
  }}
  found <- cbind(
{result})
  if (ncol(found) == 1) as.vector(found) else found
}}

test_patients <- list2DF(list(
{examples}))
names(test_patients) <- c(
{columns})
test_answers <- rbind(
{answers})

if (sys.nframe() == 0) {{
  found <- as.matrix(predict_model(test_patients))
  near <- abs(found - test_answers) <= {tolerance} * pmax(1, abs(test_answers))
  stopifnot(is.na(found) == is.na(test_answers), near | is.na(near))
  cat("All", nrow(found), "test patients get the model's answer.\\n")
}}
"""
