"""A network as its members see it: in the terminal, as JSON and as a page. All three show each site's own figures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import hypot

import numpy as np
from pydantic_core import to_json

from transsmap_coordinator.consortium import account
from transsmap_coordinator.consortium.findings import CALIBRATION, MEASURES, NetworkValidation
from transsmap_coordinator.consortium.pooling import Spread
from transsmap_coordinator.evidence.uncertainty import NORMAL_WIDTH, Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.network import BASELINE, Network
from transsmap_coordinator.report import figures, render, render_edition, summary
from transsmap_coordinator.report.charts import Axis, Chart, Line
from transsmap_coordinator.report.edition import Edition
from transsmap_coordinator.report.equation import Equation
from transsmap_shared.wording import Block, duration, in_terminal, number

FOR_MEMBERS = (
    "For the members of the network only: the network's file and its report hold each site's release. "
    "For anyone else, `transsmap export network.json --to markdown` writes the model with no site's own figures."
)
_NOT_VALIDATED = "No site has validated it yet. Each does so with `transsmap agent validate site.toml network.json`."
_MOST_FORESTS = 60
_MOST_LINES = 15  # in one forest plot


def network_json(model: FittedModel) -> str:
    """What `transsmap network --json` prints."""
    assert model.network is not None
    fields = {
        "study": model.study.name,
        "id": model.network.id,
        "coefficients": model.coefficients,
        "weights": {each.site: each.share for each in model.network.members},
        "keys": {site: key for site, *_, key in account.members(model).rows},
        "left_out": model.left_out,
        "notes": list(model.network.notes),
        "validation": NetworkValidation.of(model),
    }
    return to_json(fields, indent=2).decode()


def summarise(model: FittedModel) -> str:
    """What the terminal shows of any model."""
    if model.rows or not model.network:
        return summary.summarise(model)
    found = NetworkValidation.of(model)
    blocks = [
        f"{model.study.name}: network model {model.network.id}, from {account.size_of(model)}. "
        f"It predicts {summary.predicted(model.study)}.",
        *model.network.notes,
        summary.coefficients(model),
        account.members(model),
        *(f"Left out: {name}. {cause}" for name, cause in model.left_out.items()),
        *_validated(model, found),
        account.patients(model.study, found) if found else "",
        FOR_MEMBERS,
    ]
    return in_terminal(blocks)


def render_report(model: FittedModel) -> str:
    """The report of any model, a site's own or the network's: one page with no script or outside resource."""
    edition = Edition(model)
    if model.rows or not model.network:
        return render_edition(edition)
    found = NetworkValidation.of(model)
    return render(
        "network.html",
        edition,
        "transsmap_coordinator.consortium",
        notice=FOR_MEMBERS,
        validation=None,
        network=model.network,
        size=account.size_of(model),
        performance=list(_validated(model, found)),
        plots=list(_plots(model, found)) if found else [],
        performance_forests=list(_performance_forests(found)) if found else [],
        patients=found and account.patients(model.study, found),
        equation=Equation(edition, intervals=True).blocks(),
        forests=list(_effect_forests(model.network))[:_MOST_FORESTS],
        members=account.members(model),
    )


@dataclass(frozen=True)
class Forest:
    """Each site's estimate, the pooled one, and the range for a new site."""

    title: str
    spread: Spread
    pooled: Estimate
    reference: float
    among: int
    """How many sites there are, of which only the most precise are shown."""

    @property
    def sites(self) -> dict[str, Estimate]:
        given = self.spread.sites
        kept = sorted(given, key=lambda site: given[site].high - given[site].low)[:_MOST_LINES]
        return {site: given[site] for site in sorted(kept)}

    @property
    def note(self) -> str:
        shown = f"The {len(self.sites)} most precise of {self.among} sites are shown." * (len(self.sites) < self.among)
        return f"SD between sites {number(self.spread.between, 2)}. {shown}"

    @property
    def axis(self) -> Axis:
        """A small site's interval may run off it."""
        ends = [end for each in self.sites.values() for end in (each.low, each.high)]
        usual = np.quantile(ends or [self.reference], [0.05, 0.95])
        pooled = [end for each in (self.pooled, self.spread.new_site) for end in (each.low, each.high)]
        return Axis.over([*usual, *(each.value for each in self.sites.values()), *pooled, self.reference])


def _validated(model: FittedModel, found: NetworkValidation | None) -> Iterator[Block]:
    yield from account.performance(model.study, found) if found else [_NOT_VALIDATED]
    if found and found.unused:
        yield f"The validation releases of {', '.join(found.unused)} are of another model, and are not pooled here."


def _plots(model: FittedModel, found: NetworkValidation) -> Iterator[Chart]:
    yield from figures.calibration(model.study, {"Calibration": found.calibration}, found.horizon)
    when = f" by {duration(found.horizon, model.study.outcome.unit)}" if found.horizon else ""
    if chart := figures.decision(found.decision_curve, when):
        ends = ([(each.threshold, getattr(each, end)) for each in found.decision_curve] for end in ("low", "high"))
        yield replace(chart, lines=[*(Line(end, "bound", "90% interval") for end in ends), *chart.lines])


def _performance_forests(found: NetworkValidation) -> Iterator[Forest]:
    for name, spread in found.spreads.items():
        if pooled := found.measures.get(name):
            yield Forest(MEASURES[name], spread, pooled, CALIBRATION.get(name, 0.5), len(found.sites))


def _effect_forests(network: Network) -> Iterator[Forest]:
    def interval(value: float, error: float) -> Estimate:
        return Estimate(value=value, low=value - NORMAL_WIDTH * error, high=value + NORMAL_WIDTH * error)

    for name, pooled in network.effects.items():
        sites = {
            each.site: interval(own.value, own.error) for each in network.members if (own := each.effects.get(name))
        }
        new_site = interval(pooled.value, hypot(pooled.error, pooled.spread))
        spread = Spread(sites=sites, between=pooled.spread, new_site=new_site)
        title, reference = name.replace(BASELINE, "Baseline"), pooled.value if name.endswith(BASELINE) else 0.0
        yield Forest(title, spread, interval(pooled.value, pooled.error), reference, len(sites))
