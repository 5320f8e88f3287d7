"""transsmap publish"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.model_options import ModelPath, times_of
from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.terminal import show, working
from transsmap_shared.errors import ConfigError, StorageError
from transsmap_shared.wording import paragraph


def publish(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The coordinator.toml or site.toml of the fit.")],
    model: ModelPath,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to write model.md and report.html.")],
    validate: Annotated[Path | None, typer.Option(metavar="FILE", help="Other people's rows, to validate on.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIMES", help="Times for the baseline: 365,730. The first is validated.")
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="The fitted rows, if not the config's.")] = None,
    override: Annotated[
        str, typer.Option(metavar="REASON", help="Publish nearly the same people again. The reason is recorded.")
    ] = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Write a model's equation and report for a journal, or for anyone else outside the site."""
    from transsmap.model import load_model
    from transsmap.sites import Member
    from transsmap_coordinator.publication.writing import FILES, GIVES_AWAY, RISK, Publication
    from transsmap_coordinator.store import Store
    from transsmap_shared.files import write_atomically

    fitted = load_model(model)
    member = Member.load(config, study=fitted.study.name)
    for name in FILES:
        refuse_overwriting(out / name, [config, model, validate, data, *member.own_files()])
    with working("Preparing"):
        publication = Publication.of(member.config, fitted, data=data, new=validate, at=times_of(at))
        clash = publication.check(store := Store(member.config.state), override)
    show(paragraph(GIVES_AWAY))
    if omissions := publication.edition.omissions:
        show("\n".join(["\nLeft out:", *(paragraph(each, "  ") for each in omissions)]))
    if clash:
        show(f"\n{paragraph(f'{clash} {RISK}')}")
    if not yes:
        if not (sys.stdin and sys.stdin.isatty()):
            raise ConfigError("Nothing was published. There is no terminal to ask at, so add --yes to go ahead.")
        typer.confirm("\nPublish it?", abort=True)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise StorageError(f"Cannot make the folder {out}: {cause.strerror}. Give another with --out.") from None
    publication.record(store, override)
    for name, content in publication.pages.items():
        write_atomically(out / name, content.encode(), private=False)
    show(f"\nWrote {' and '.join(str(out / name) for name in FILES)}. Anyone may read them.")
