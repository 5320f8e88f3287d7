"""transsmap fit"""

import json
from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.outputs import check_outputs
from transsmap.commands.common.terminal import show, tell, working


def fit(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="This site's site.toml, or a coordinator.toml.")],
    sources: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A network.json, or a folder of releases, to borrow from.")
    ] = None,
    only: Annotated[
        str | None, typer.Option("--study", metavar="NAME", help="One of a site's several studies.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Rows in place of the config's.")] = None,
    method: Annotated[str | None, typer.Option(metavar="M", help="auto (default), refit or paper.")] = None,
    folds: Annotated[
        str | None, typer.Option(metavar="J", help="A count (default 5), loo, or a column's name.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Seeds the folds (default 0).")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a confidential HTML report here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit this site's own model, borrowing from the other sites' releases.

    They come from --sources, from the hub that a site.toml pushes to, or from the sources in a coordinator.toml.
    """
    from transsmap.model import Model
    from transsmap.sites import Member
    from transsmap_coordinator.config import FitOptions
    from transsmap_coordinator.run import NO_SITE, Summary, run_fit
    from transsmap_shared.errors import warn
    from transsmap_shared.settings import check_settings

    member = Member.load(config, only)
    settings = member.config
    count = int(folds) if folds and folds.removeprefix("-").isdecimal() else folds
    given = {"method": method, "folds": count, "seed": seed}
    options = check_settings(FitOptions, {k: v for k, v in given.items() if v is not None}, "fit")
    check_outputs([out, report], [config, data, sources, *member.own_files()])
    if settings.may_borrow_from_itself or (sources and settings.site is None and not settings.is_hub):
        warn(NO_SITE)
    if member.agent and not (sources or member.agent[1].push):
        warn("The model is fitted to this site's rows alone. To borrow from the others, add --sources network.json.")
    with working("Fitting"):
        model = Model.holding(run_fit(settings, options, data, member.network(sources)))
        result = json.dumps(Summary.of(model).model_dump(mode="json"), indent=2) if as_json else str(model)
        if out:
            model.save(out)
        if report:
            model.report(report)
    show(result)
    tell(f"The model is saved in {out}." if out else "The model is not saved. To keep it, add --out FILE.")
    if report:
        tell(f"The report is in {report}.")
