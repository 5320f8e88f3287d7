"""transsmap demo"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from transsmap.commands.common.terminal import show, tell, working
from transsmap_shared.errors import ConfigError


def demo(
    sample: Annotated[
        str, typer.Argument(help="houses or clinics; wards or clinics-binary (yes/no); wards-survival (Cox).")
    ] = "houses",
    keep: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Keep every site's files here, as a template.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default transsmap-demo-SAMPLE.html, or in DIR.")
    ] = None,
) -> None:
    """Run real agents on a real table, and show what small sites gain from the others."""
    from transsmap.demo import consortium
    from transsmap.demo.network import STOP_SIGNALS, Sample, running, write_network
    from transsmap.model import Model
    from transsmap_coordinator.config import CoordinatorConfig, FitOptions
    from transsmap_coordinator.report.summary import predicted
    from transsmap_coordinator.run import run_fit
    from transsmap_shared.wording import aligned, paragraph

    sites = Sample.load(sample)
    for stop in STOP_SIGNALS:  # to unwind, which stops the agents
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with _workplace(keep) as folder:
        config, agents = write_network(sites, folder)
        network = None
        if consortium.too_small(sites):
            with working("Releasing"):
                parts = list(consortium.account(sites, network := consortium.build(sites, folder)))
            show("\n\n".join(parts) + "\n")
        tell(f"Starting {len(agents)} agents, each a process with only its own site's rows.")
        with working("Starting the agents"), running(agents):
            model = Model.holding(run_fit(CoordinatorConfig.load(config), FitOptions()))
        with working("Judging the fit"):
            model.save(config.with_name("model.json"))

    target = f"{sites.target} is the smallest site that can test what it borrows, so it is the target here."
    show(paragraph(f"{target} It predicts {predicted(model.study)}."))
    show(f"It asks the agents of the {len(agents)} largest sites. Each sends its coefficients, and no row.\n")
    weights = {key: f"{weight:.3f}" for key, weight in model.weights.items()}
    places = {"target": (sites.target, "target")} | {agent.site: (agent.site, agent.url) for agent in agents}
    lines = [
        [site, place, str(sites.tables[site].height), weights.get(key, "left out")]
        for key, (site, place) in places.items()
    ]
    show(aligned([["site", "agent", "rows", "weight"], *lines], 0))
    show(f"\n{paragraph(model.evidence.verdict.sentence)}")
    show("Each run draws new noise. `transsmap evaluate` measures the gain more surely, over all the sites.\n")

    report = report or (keep / "report.html" if keep else Path(f"transsmap-demo-{sample}.html"))
    model.report(report)
    show(f"The report is in {report}.")
    if network:
        network.report(members := report.with_stem(f"{report.stem}-network"))
        show(f"The network's report is in {members}.")
    if keep:
        show(f"Each site's files are in {keep}. To run it by hand, start each agent as in the first line:")
        show(f"  transsmap agent serve {quote(str(agents[0].config))}")
        show(f"  transsmap fit {quote(str(config))} --out model.json")


@contextmanager
def _workplace(keep: Path | None) -> Iterator[Path]:
    if keep is None:
        with TemporaryDirectory(prefix="transsmap-demo-") as folder:
            yield Path(folder)
        return
    try:
        keep.mkdir(parents=True, exist_ok=True)
        if any(keep.iterdir()):
            raise ConfigError(f"--dir: {keep} is not empty, and the demo overwrites nothing. Name a new folder.")
        yield keep
    except OSError as cause:
        raise ConfigError(f"--dir: cannot write in {keep}: {cause.strerror}. Name another folder.") from None
