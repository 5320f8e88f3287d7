"""transsmap predict"""

import io
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.model_options import At, Impute, Kind, ModelPath, times_of
from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.table_options import Decimal, Encoding, Sheet, SiteConfig, layout_for, with_options
from transsmap.commands.common.terminal import show, tell, working


def predict(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The rows to predict.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv, .parquet or .xlsx file, not standard output.")
    ] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add an interval for the outcome or the risk, such as 0.9.")
    ] = None,
    at: At = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each column's part in the prediction.")] = False,
    kind: Kind = "median",
    impute: Impute = False,
    config: SiteConfig = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Write the rows back, in order and as typed, with a `prediction` column."""
    from transsmap.model import load_model
    from transsmap.predicting.predictions import Predicted
    from transsmap.predicting.writers import write_csv, writer_for
    from transsmap_shared.errors import StorageError
    from transsmap_shared.files import replacing
    from transsmap_shared.table import as_table

    if out:
        refuse_overwriting(out, [model, data, config])
        write = writer_for(out)
    fitted = load_model(model)
    table = as_table(data, with_options(layout_for(fitted, config), sheet, decimal, encoding))
    ask = partial(fitted.predict_batch, kind=kind, level=interval, impute=impute, at=times_of(at), explain=explain)
    try:
        with tempfile.TemporaryFile() as spool:
            with working(f"Predicting {data}"):
                predicted = Predicted(fitted, table, spool, ask, impute=impute)
            if out:
                with working(f"Writing {out}"), replacing(out) as scratch, scratch.open("wb") as file:
                    write(predicted, file)
            elif sys.stdout.isatty():  # a cell's control codes must not act on the terminal
                write_csv(predicted, text := io.BytesIO())
                show(text.getvalue().decode().removesuffix("\n"))
            else:
                write_csv(predicted, sys.stdout.buffer)
                sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`, which Typer ends quietly
        raise
    except OSError as cause:
        raise StorageError(
            f"Cannot write the predictions: {cause.strerror}. Check the free space, in {tempfile.gettempdir()} too."
        ) from None
    if warning := predicted.warning():
        tell(f"Warning: {warning}")
