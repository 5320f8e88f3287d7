"""transsmap evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.outputs import check_outputs
from transsmap.commands.common.table_options import Decimal, Encoding, Sheet, with_options
from transsmap.commands.common.terminal import show, tell, working


def evaluate(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="One table with every site's rows.")],
    site_column: Annotated[str, typer.Option(metavar="COLUMN", help="The column that names each row's site.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a confidential HTML report here.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each site's error by split and method, as CSV.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the matrix of mean weights, as CSV.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Of auto, refit, paper, simple-average and pooled (the default), smoothed-aic, smoothed-bic, "
            "trans-lasso and trans-glm; or all.",
        ),
    ] = None,
    splits: Annotated[int, typer.Option(metavar="N", help="Random splits of each site.")] = 20,
    train_rows: Annotated[
        int | None, typer.Option(metavar="N", help="Train on this many rows, where half a site's is more.")
    ] = None,
    at: Annotated[
        float | None, typer.Option(metavar="TIME", help="For a time to an event: score the risk by this time.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same numbers.")] = 0,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Find out whether a network is worth setting up, from a table that holds several sites."""
    from transsmap.research.evaluating import evaluation
    from transsmap.research.saving import notice_beside
    from transsmap_shared.errors import warn
    from transsmap_shared.table import Layout, as_table

    paths = [path for path in (report, out, weights) if path]
    check_outputs([*paths, *(notice_beside(path) for path in (out, weights) if path)], [study, data])
    table = as_table(data, with_options(Layout(), sheet, decimal, encoding))
    with working("Evaluating"):
        found = evaluation.evaluate(
            study, table, site_column, methods=methods, splits=splits, train_rows=train_rows, at=at, seed=seed
        )
    if found.incomplete:
        warn(f"{found.incomplete:,} rows lack their site or a value that the study uses, and are left out.")
    try:
        for wanted, save in [(report, found.save_report), (out, found.save_errors), (weights, found.save_weights)]:
            if wanted:
                save(wanted)
    finally:  # the result is shown even if a file cannot be written
        show(str(found))
    hint = "For box plots, the weights and the network, add --report FILE. For CSV, add --out and --weights."
    tell(f"Saved {', '.join(map(str, paths))}." if paths else hint)
