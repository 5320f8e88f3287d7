"""transsmap init"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from transsmap.commands.common.outputs import check_outputs, deliver
from transsmap.commands.common.table_options import Decimal, Encoding, PasswordEnv, Query, Sheet
from transsmap.commands.common.terminal import tell, working


def init(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table's file, or with --query a database's address.")],
    outcome: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    family: Annotated[
        Literal["gaussian", "binomial", "poisson", "cox"] | None,
        typer.Option(help="By default binomial for an outcome with two values, else gaussian."),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The time to the event or to the end of follow-up: a Cox model."),
    ] = None,
    event: Annotated[str | None, typer.Option(metavar="VALUE", help="The outcome's value that is the event.")] = None,
    entry: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="With --time, when follow-up began, on the same scale.")
    ] = None,
    complete: Annotated[
        Path | None, typer.Option(metavar="STUDY", help="Draft nothing, but add rough figures to this study file.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this file, not standard output.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="A code for a missing value. May be repeated.")
    ] = None,
    derive: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SQL", help="A column to work out from others. May be repeated.")
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="The condition that picks the rows.")] = None,
    dates: Annotated[str | None, typer.Option(metavar="FORM", help="How dates are written, as in %d/%m/%Y.")] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    query: Query = None,
    password_env: PasswordEnv = None,
) -> None:
    """Draft a study file from a table, or add rough figures to one.

    It leaves out identifiers, dates, free text and columns with a rare level, and says so on standard error.
    """
    from transsmap.drafting.completing import complete_study
    from transsmap.drafting.draft import draft_study
    from transsmap_shared.errors import ConfigError
    from transsmap_shared.table import Table

    if complete and any([outcome, family, time, event, entry, missing]):
        raise ConfigError("With --complete, the study says what the outcome is and what is missing. Drop the others.")
    if entry and not time:
        raise ConfigError("--entry needs --time, the column at which follow-up ended.")
    if family and (family == "cox") != bool(time):
        raise ConfigError(
            "--family cox needs --time, and --time is for no other family. Give --time alone, or neither."
        )
    derived = {name.strip(): text.strip() for name, _, text in (each.partition("=") for each in derive or ())}
    layout: dict[str, Any] = {"sheet": sheet, "decimal": decimal, "encoding": encoding, "dates": dates}
    table = Table(data, query=query, password_env=password_env, derive=derived, where=where, **layout)
    check_outputs([out], [table.source if isinstance(table.source, Path) else None])
    with working(f"Reading {table.name}"):
        if complete:
            text, notes = complete_study(complete, table)
        elif outcome:
            text, notes = draft_study(table, outcome, family, missing or (), time, event=event, entry_name=entry)
        else:
            raise ConfigError("Give --outcome COLUMN to draft a study, or --complete STUDY to add figures to one.")
    deliver(text.encode(), out, private=False)
    if derive or where:
        notes.append("The study does not say how this site derives columns or picks rows. Repeat that in its config.")
    for note in notes:
        tell(note)
    if out:
        tell(f"Wrote {out}. Read it before you send it to the sites.")
