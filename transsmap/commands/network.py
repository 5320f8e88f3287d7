"""transsmap network"""

from pathlib import Path
from typing import Annotated

import typer

from transsmap.commands.common.outputs import check_outputs
from transsmap.commands.common.terminal import show, tell, working


def network(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study.toml that the sites agreed on.")],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Their releases, withdrawals and validations.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the network's file here.")] = None,
    previous: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier output. Each site must still sign with that key.")
    ] = None,
    new_key: Annotated[
        list[str] | None, typer.Option(metavar="SITE", help="Accept this site's new key, once it has confirmed it.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the members' report here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Build the network model from a folder of releases, and pool the validation releases among them."""
    from transsmap.model import Model
    from transsmap_coordinator.consortium.building import build_network
    from transsmap_coordinator.consortium.report import network_json
    from transsmap_shared.study import Study

    outputs = list(filter(None, [out, report]))
    check_outputs(outputs, [study])
    with working("Building the network model"):
        model = Model.holding(build_network(Study.load(study), folder, previous, new_key or (), outputs))
        result = network_json(model) if as_json else str(model)
        if out:
            model.save(out)
        if report:
            model.report(report)
    show(result)
    if out:
        tell(f"The network's file is {out}. Send it to each member.")
        tell(f"Each site then runs: transsmap fit site.toml --sources {out.name} --out model.json")
    else:
        tell("The model is not saved. To keep it, add --out network.json.")
    if report:
        tell(f"The report is in {report}.")
