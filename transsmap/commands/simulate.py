"""transsmap simulate"""

from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.outputs import check_outputs
from transsmap.commands.common.terminal import show, tell, working

_PICTURES = (".png", ".svg", ".pdf")


def simulate(
    table: Annotated[int | None, typer.Option(metavar="N", help="The paper's Table 1, 3 to 9, 11 or 12.")] = None,
    figure: Annotated[int | None, typer.Option(metavar="N", help="The paper's Figure 1, 2, 4, 5 or 6.")] = None,
    replications: Annotated[
        int | None, typer.Option(metavar="R", help="The default is the paper's: 500, or 200 for Table 12.")
    ] = None,
    lasso_replications: Annotated[
        int | None, typer.Option(metavar="R", help="For trans-lasso and trans-glm: --replications, or else 20.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same numbers.")] = 0,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="A subset, such as trans-smap,auto,target-only.")
    ] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A .csv for the numbers; a .png, .svg or .pdf for a figure (default figure-N.png). May be repeated.",
        ),
    ] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Processes. The default is one a core.")] = None,
) -> None:
    """Rebuild a table or figure of Hu and Zhang (2023), with our default beside the paper's methods."""
    from transsmap.research.saving import save_rows
    from transsmap.research.simulating import simulation
    from transsmap.research.simulating.comparison import describe
    from transsmap_shared.errors import ConfigError, require_extra

    paths = out or ([] if figure is None else [Path(f"figure-{figure}.png")])
    pictures = [path for path in paths if path.suffix.lower() != ".csv"]
    for path in pictures:
        if figure is None or path.suffix.lower() not in _PICTURES:
            endings = ".csv" if figure is None else f".csv, {', '.join(_PICTURES)}"
            raise ConfigError(f"Cannot write {path}: the name must end in {endings}.")
        require_extra("plots", "matplotlib", "Drawing a figure")
    check_outputs(paths, [])
    with working("Simulating"):
        run = simulation.simulate(
            table=table,
            figure=figure,
            replications=replications,
            lasso_replications=lasso_replications,
            seed=seed,
            methods=methods,
            jobs=jobs,
        )
    try:
        for path in paths:
            if path in pictures:
                from transsmap.research.simulating.figures import save_figure

                save_figure(run.results, path)
            else:
                save_rows([run.results.columns, *run.results.iter_rows()], path)
    finally:  # neither a full disk nor a closed pipe may cost a long run both of its outputs
        show(describe(run))
    for path in paths:
        tell(f"The {'figure is' if path in pictures else 'means and standard deviations are'} in {path}.")
