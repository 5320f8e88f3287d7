"""transsmap check"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transsmap.commands.common.outputs import refuse_overwriting
from transsmap.commands.common.table_options import Decimal, Encoding, Sheet, with_options
from transsmap.commands.common.terminal import next_command, next_release, show, tell, working

if TYPE_CHECKING:
    from transsmap.checking import Job


def check(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study file, a site.toml or a coordinator.toml.")],
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="The table. A config file names its own.")
    ] = None,
    absent: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column never recorded here. May be repeated.")
    ] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the outcome against each column, for local use.")
    ] = None,
    epsilon: Annotated[float | None, typer.Option(help="Forecast a private release at this ε.")] = None,
    delta: Annotated[float | None, typer.Option(help="Its δ. The default is 1e-6.")] = None,
) -> None:
    """Say what would be read, withheld and released. Nothing is released, and only --plot writes a file."""
    from transsmap.checking import jobs_from
    from transsmap_agent.privacy import DEFAULT_DELTA, Budget
    from transsmap_shared.errors import ConfigError, TranssmapError

    if delta is not None and epsilon is None:
        raise ConfigError("--delta needs --epsilon. Give both.")
    budget = None if epsilon is None else Budget.of(epsilon, DEFAULT_DELTA if delta is None else delta)
    jobs = jobs_from(study, data)
    if plot and len(jobs) > 1:
        raise ConfigError(f"--plot draws one study, and {study} has several. Give that study's file and table.")
    if plot:
        refuse_overwriting(plot, [study, *(job.table.source for job in jobs if isinstance(job.table.source, Path))])
    failed = False
    for job in jobs:
        job.table.layout = with_options(job.table.layout, sheet, decimal, encoding)
        if job is not jobs[0]:
            show("")
        try:
            _check(replace(job, study=job.study.without(absent or ()), budget=budget or job.budget), plot)
        except TranssmapError as error:  # the other studies still get their turn
            tell(f"Error: {error}")
            failed = True
    if failed:
        next_command("check", study, *filter(None, [data]), after="mend that")
    elif site := jobs[0].site:
        next_release(study, site[0])
    elif jobs[0].target:
        next_command("fit", study, "--out", "model.json")
    else:
        next_command("join", study, data, "--site", "NAME", "--out", "site.toml", after="choose a name for this site")
    raise typer.Exit(failed)


def _check(job: "Job", plot: Path | None) -> None:
    from transsmap_shared.data.figures import beside, compare

    with working(f"Reading {job.table.name}"):
        data = job.read()
        found = compare(data.study, data.map)
        account, doubts = job.account(data), list(job.doubts(found))
    show("\n".join(account))
    if any(each.in_study for each in found):
        show(f"\n{beside(found)}")
    for doubt in doubts:
        tell(f"Warning: {doubt}")
    if plot:
        from transsmap.plots import plot_columns

        plot_columns(data, plot)
        tell(f"Wrote {plot}. It shows this site's rows, so keep it here.")
    with working("Fitting"):
        lines = job.outlook(data)
    show("\n".join(["", *lines]))
