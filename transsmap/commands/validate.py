"""transsmap validate"""

from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.model_options import ModelPath
from transsmap.commands.common.outputs import check_outputs
from transsmap.commands.common.table_options import Decimal, Encoding, Sheet, SiteConfig, layout_for, with_options
from transsmap.commands.common.terminal import show, working


def validate(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="New rows, with their outcomes.")],
    config: SiteConfig = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also score each subgroup of this column.")] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="RISK", help="Add sensitivity and the like, for acting at this risk: 0.2.")
    ] = None,
    at: Annotated[
        float | None,
        typer.Option(metavar="TIME", help="For a time to an event, the horizon. By default, the report's."),
    ] = None,
    level: Annotated[float, typer.Option("--level", metavar="LEVEL", help="Of the intervals, such as 0.95.")] = 0.9,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a confidential page, as HTML.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Measure a saved model on new rows with known outcomes, with and without its sources."""
    from transsmap.model import load_model
    from transsmap_coordinator.report import render_validation
    from transsmap_shared.files import write_atomically
    from transsmap_shared.table import as_table

    check_outputs([report], [model, data, config])
    with working("Validating"):
        loaded = load_model(model)
        table = as_table(data, with_options(layout_for(loaded, config), sheet, decimal, encoding))
        found = loaded.validate(table, by=by, threshold=threshold, at=at, level=level)
    if report:
        write_atomically(report, render_validation(loaded, found, model.name).encode())
    show(found.model_dump_json(indent=2) if as_json else str(found))
