"""A network as its members see it: in the terminal, as JSON and as a page. All three show each site's own figures."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtri

from transsmap_coordinator.consortium import account
from transsmap_coordinator.consortium.findings import CALIBRATION, MEASURES, NetworkValidation
from transsmap_coordinator.consortium.pooling import LEVEL
from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.network import BASELINE, Effect, Network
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


class NetworkSummary(BaseModel):
    """What `transsmap network --json` prints."""

    study: str
    id: str
    coefficients: dict[str, float]
    weights: dict[str, float]
    keys: dict[str, str]
    left_out: dict[str, str]
    notes: list[str]
    validation: NetworkValidation | None

    @classmethod
    def of(cls, model: FittedModel) -> Self:
        network = _network(model)
        return cls(
            study=model.study.name,
            id=network.id,
            coefficients=model.coefficients,
            weights={each.site: each.share for each in network.members},
            keys={site: key for site, *_, key in account.members(model).rows},
            left_out=model.left_out,
            notes=list(network.notes),
            validation=NetworkValidation.of(model),
        )


def summarise(model: FittedModel) -> str:
    """What the terminal shows of any model."""
    return summary.summarise(model) if model.rows else _summarise_network(model)


def render_report(model: FittedModel) -> str:
    """The report of any model: a site's own, or the network's."""
    return render_edition(Edition(model)) if model.rows else _render_network(model)


def _summarise_network(model: FittedModel) -> str:
    network, found = _network(model), NetworkValidation.of(model)
    blocks: list[Block] = [
        f"{model.study.name}: network model {network.id}, from {account.size_of(model)}. "
        f"It predicts {summary.predicted(model.study)}.",
        *network.notes,
        summary.coefficients(model),
        account.members(model),
        *(f"Left out: {name}. {cause}" for name, cause in model.left_out.items()),
        *([*_validated(model, found), account.patients(model.study, found)] if found else [_NOT_VALIDATED]),
        FOR_MEMBERS,
    ]
    return in_terminal(blocks)


@dataclass(frozen=True)
class Forest:
    """Each site's estimate, the pooled one, and the range for a new site."""

    title: str
    sites: Mapping[str, Estimate]
    pooled: Estimate
    new_site: Estimate
    reference: float
    note: str

    @property
    def axis(self) -> Axis:
        """A small site's interval may run off it."""
        ends = [end for each in self.sites.values() for end in (each.low, each.high)]
        usual = np.quantile(ends or [self.reference], [0.05, 0.95])
        pooled = [end for each in (self.pooled, self.new_site) for end in (each.low, each.high)]
        return Axis.over([*usual, *(each.value for each in self.sites.values()), *pooled, self.reference])


def _render_network(model: FittedModel) -> str:
    """One page with no script, which makes no request to the network."""
    network, found, edition = _network(model), NetworkValidation.of(model), Edition(model)
    return render(
        "network.html",
        edition,
        "transsmap_coordinator.consortium",
        notice=FOR_MEMBERS,
        validation=None,
        network=network,
        size=account.size_of(model),
        found=found,
        performance=list(_validated(model, found)) if found else [_NOT_VALIDATED],
        plots=list(_plots(model, found)) if found else [],
        performance_forests=list(_performance_forests(found)) if found else [],
        patients=found and account.patients(model.study, found),
        equation=Equation(edition, intervals=True).blocks(),
        forests=list(_effect_forests(network))[:_MOST_FORESTS],
        members=account.members(model),
    )


def _validated(model: FittedModel, found: NetworkValidation) -> Iterator[Block]:
    yield from account.performance(model.study, found)
    if found.unused:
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
            sites = _most_precise(spread.sites)
            note = f"SD between sites {spread.between:.2g}. {_shown(sites, found.sites)}"
            yield Forest(MEASURES[name], sites, pooled, spread.new_site, CALIBRATION.get(name, 0.5), note)


def _effect_forests(network: Network) -> Iterator[Forest]:
    for name, pooled in network.effects.items():
        given = {each.site: _interval(each.effects[name]) for each in network.members if name in each.effects}
        sites, new = (
            _most_precise(given),
            Effect(value=pooled.value, error=float(np.hypot(pooled.error, pooled.spread))),
        )
        note = f"SD between sites {number(pooled.spread, 2)}. {_shown(sites, given)}"
        reference = pooled.value if name.endswith(BASELINE) else 0.0
        yield Forest(name.replace(BASELINE, "Baseline"), sites, _interval(pooled), _interval(new), reference, note)


def _interval(effect: Effect) -> Estimate:
    width = float(ndtri((1 + LEVEL) / 2)) * effect.error
    return Estimate(value=effect.value, low=effect.value - width, high=effect.value + width)


def _most_precise(sites: Mapping[str, Estimate]) -> dict[str, Estimate]:
    kept = sorted(sites, key=lambda site: sites[site].high - sites[site].low)[:_MOST_LINES]
    return {site: sites[site] for site in sorted(kept)}


def _shown(sites: Mapping[str, Estimate], among: Iterable[str]) -> str:
    count = len(list(among))
    return f"The {len(sites)} most precise of {count} sites are shown." * (len(sites) < count)


def _network(model: FittedModel) -> Network:
    assert model.network is not None
    return model.network
