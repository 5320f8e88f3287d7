"""Every site of a sample releases, the network model is built, and two sites too small to release get predictions."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from transsmap.api import fit
from transsmap.demo.network import Sample, write_agent
from transsmap.model import Model
from transsmap_agent.config import SiteConfig
from transsmap_agent.publishing.draws import Subject, plan_release
from transsmap_agent.publishing.state import State
from transsmap_coordinator.consortium.building import build_network
from transsmap_coordinator.report.summary import predicted
from transsmap_shared.files import write_atomically
from transsmap_shared.progress import progress
from transsmap_shared.thresholds import FEW_PEOPLE
from transsmap_shared.wording import aligned, counted, number, paragraph

_SHOWN = 3


def too_small(sample: Sample) -> list[str]:
    """The sites that cannot release, from the largest down."""
    return [site for site, table in sample.tables.items() if table.height < FEW_PEOPLE]


def build(sample: Sample, folder: Path) -> Model:
    """Do what `transsmap agent release` does at each site, and then what `transsmap network` does."""
    (releases := folder / "releases").mkdir()
    for site in (site for site in sample.tables if site not in too_small(sample)):
        progress(f"The agent of {site} is releasing")
        path = folder / site / "site.toml"
        config = SiteConfig.load(path if path.exists() else write_agent(sample, site, folder))
        [(study, settings)], state = config.load_studies(), State(config.state)
        with state.releasing():
            release = plan_release(Subject.read(config, study, settings), state).release(state)
        write_atomically(releases / f"{site}.json", release, private=False)
    progress("Building the network model")
    write_atomically(folder / "study.toml", sample.study.encode(), private=False)
    (model := Model.holding(build_network(study, releases, None, (), ()))).save(folder / "network.json")
    return model


def account(sample: Sample, network: Model) -> Iterator[str]:
    """The network in a paragraph, and predictions for a site with no rows and for one with a few."""
    sizes, (newcomer, small, *_) = [table.height for table in sample.tables.values()], too_small(sample)
    members = len(sizes) - len(too_small(sample))
    yield paragraph(
        f"{len(sizes)} sites hold {sizes[-1]} to {sizes[0]} rows each. The agents of the {members} with "
        f"at least {FEW_PEOPLE} made a private release, and the network model was built from those alone. "
        f"It predicts {predicted(network.study)}."
    )
    yield _predictions(f"{newcomer} gives no rows, and gets the network model:", network, sample.tables[newcomer])
    known, new = sample.tables[small][:-_SHOWN], sample.tables[small][-_SHOWN:]
    model = fit(network.study, known, network.releases, site=small)
    assert model.network
    share = f"{model.network.share:.0%} of it is still the network's"
    yield _predictions(f"{small} updates that model with {counted(known.height, 'row')}. {share}:", model, new)


def _predictions(heading: str, model: Model, rows: pl.DataFrame) -> str:
    rows = rows[:_SHOWN]
    found = model.predict_details(rows, level=0.9)
    assert found.lower is not None and found.upper is not None
    columns = found.values, found.lower, found.upper, rows[model.study.outcome.column]
    lines = [
        [f"  row {at}", number(value), f"{number(low)} to {number(high)}", number(seen)]
        for at, (value, low, high, seen) in enumerate(zip(*columns, strict=True), 1)
    ]
    return f"{heading}\n{aligned([['', 'predicted', '90% interval', 'actual'], *lines], 3)}"
