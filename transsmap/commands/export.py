"""transsmap export"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from transsmap.commands.common.model_options import At, Impute, Kind, ModelPath, times_of
from transsmap.commands.common.outputs import check_outputs, deliver
from transsmap.commands.common.terminal import printable, tell
from transsmap_shared.errors import ConfigError

if TYPE_CHECKING:
    from transsmap_coordinator.exports.formula import Formula

Form = Literal["markdown", "sql", "r", "python", "xlsx"]


def export(
    model: ModelPath,
    to: Annotated[Form, typer.Option(help="Each reproduces `predict`. markdown is the equation, to read.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A file, not standard output.")] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="For sql, the table or view to predict.")] = None,
    lowercase: Annotated[bool, typer.Option("--lowercase", help="For sql, name the columns in lower case.")] = False,
    at: At = None,
    kind: Kind = "median",
    impute: Impute = False,
) -> None:
    """Write the model down as an equation, or as a query, a script or a workbook that needs nothing else."""
    from transsmap.model import load_model
    from transsmap_coordinator.consortium.draft import as_draft
    from transsmap_coordinator.exports.formula import Formula
    from transsmap_coordinator.exports.programs import BLANKS
    from transsmap_coordinator.report.edition import Edition
    from transsmap_coordinator.report.markdown import as_markdown

    if (to == "sql") != (table is not None):
        raise ConfigError("--to sql needs --table NAME, the table whose rows it predicts. No other form takes it.")
    check_outputs([out], [model])
    to_terminal = not out and sys.stdout.isatty()
    if to == "xlsx" and to_terminal:
        raise ConfigError("A workbook cannot be shown in a terminal. Give --out model.xlsx.")
    fitted = load_model(model)
    if to == "markdown":
        edition = Edition(fitted, at=fitted.times(times_of(at)) if at else ())
        content = (as_markdown(edition) if fitted.rows else as_draft(edition)).encode()
    else:
        content = _runnable(Formula(fitted, at=times_of(at), kind=kind, impute=impute), to, table or "", lowercase)
    if to_terminal:
        parts = content.decode().split(BLANKS)  # the query trims these, so an escape in their place would change it
        print(BLANKS.join(map(printable, parts)), end="", flush=True)
    else:
        deliver(content, out, private=True)
    tell(fitted.notice)


def _runnable(formula: "Formula", to: Form, table: str, lowercase: bool) -> bytes:
    from transsmap_coordinator.exports.programs import as_python, as_r, as_sql
    from transsmap_coordinator.exports.workbook import as_workbook

    if to == "xlsx":
        return as_workbook(formula)
    if to == "sql":
        return as_sql(formula, table, lowercase=lowercase).encode()
    return (as_r(formula) if to == "r" else as_python(formula)).encode()
