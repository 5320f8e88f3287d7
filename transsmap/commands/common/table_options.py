"""The options of every command that is handed a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from transsmap_coordinator.model.fitted import FittedModel
    from transsmap_shared.table import Layout

Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="A workbook's sheet: its name, or its place from 1.")]
Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(help="The decimal mark, where a number such as 1,234 needs it.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The file's encoding, where it is not found by itself: cp1250, say.")
]
SiteConfig = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A site.toml, by whose names, codes and units DATA is read."),
]
Query = Annotated[str | None, typer.Option(metavar="SQL", help="The SELECT that gives the table.")]
PasswordEnv = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable with the database's password.")
]


def layout_for(model: "FittedModel", config: Path | None) -> "Layout":
    """How the site with that config spells the model's study, or else how the model's own site does."""
    if config is None:
        return model.layout
    from transsmap.sites import Member

    return Member.load(config, study=model.study.name).layout_for(model.study)


def with_options(layout: "Layout", sheet: str | None, decimal: str | None, encoding: str | None) -> "Layout":
    from transsmap_shared.settings import check_settings

    given = {key: value for key, value in {"sheet": sheet, "decimal": decimal, "encoding": encoding}.items() if value}
    return check_settings(type(layout), layout.model_dump() | given, "The options")
