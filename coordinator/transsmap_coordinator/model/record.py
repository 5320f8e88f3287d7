"""What a model holds."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from pydantic import Field

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.panel import Panel
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.posterior import error_of
from transsmap_coordinator.model.conversion import Conversion
from transsmap_coordinator.model.covariance import Covariance
from transsmap_coordinator.model.network import Network
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.model.scope import Scope, given_names, typical_by_figures, typical_patient
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.roll import Roll
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.arrays import Floats
from transsmap_shared.release.wire import Release
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study
from transsmap_shared.table import Layout

_VERSION = version("transsmap")
_LEAST_WEIGHT = 1e-6


class Record(Settings):
    """All that a prediction needs, and what made it."""

    version: str
    site: str | None = None
    date: str | None = None
    study: Study
    layout: Layout
    method: MethodName
    folds: int | str
    seed: int
    rows: int
    people: int
    incomplete: int
    """Rows left out for a missing value."""
    wild: tuple[str, ...] = ()
    """The columns in which a wild value was bounded."""
    apart: tuple[str, ...] = ()
    """The columns in which the target stands so far from the sources that it borrowed nothing for them."""
    weights: dict[str, float]
    competing_weights: dict[str, float] = Field(default_factory=dict)
    """With competing causes, the weights for their hazard. `weights` are then for the event's."""
    releases: tuple[Release, ...]
    """Those that were weighted."""
    screened: tuple[Release, ...]
    """Those that arrived whole, but were left out as implausible."""
    papers: tuple[Published, ...] = ()
    """Weighted or left out."""
    left_out: dict[str, str]
    stale: dict[str, str]
    predictor: Predictor
    scope: Scope
    roll: Roll | None = None
    """In a network's file, its members' keys and validation releases."""
    network: Network | None = None
    """Where the baseline is shared. With no `rows`, this is the network model itself."""

    @classmethod
    def of(cls, target: Target, fit: WeightedFit, sources: Sequence[Borrowed], **options: Any) -> Self:
        """`sources` are all that reached the fit, in the order that they were listed in."""
        data, weights, panel = target.data, fit.site_weights, fit.shortlist.panel
        borrowed = given_names(each.coefficients for each in panel.sources if weights[each.site] > _LEAST_WEIGHT)
        scope, basis, pool = Scope.of(data, borrowed), target.folded.basis, panel.network if len(panel) else None
        scope = Scope.of_figures(data.study, borrowed, scope) if pool else scope
        typical = typical_patient(data.study, target.sample, basis.commonest, scope.yes_no)
        typical |= typical_by_figures(data.study) if target.folds == 1 else {}
        return cls(
            date=datetime.date.today().isoformat(),
            study=data.study,
            layout=data.layout,
            rows=data.n,
            people=data.people,
            incomplete=data.incomplete,
            wild=tuple(dict.fromkeys(target.wild)),
            apart=panel.apart,
            predictor=Conversion(basis, typical, target, pool).predictor(fit.theta),
            scope=scope,
            network=pool and Network.of(pool, options["network_id"], 1 - weights[TARGET]),
            **_provenance(sources, panel, weights, options),
        )

    @classmethod
    def of_network(cls, panel: Panel, sources: Sequence[Borrowed], **options: Any) -> Self:
        pool = panel.network
        assert pool
        basis, study = pool.basis(), pool.scale.study
        network, theta = Network.of(pool, options["network_id"], 1.0), np.zeros(basis.size)
        mean = panel.consensus_on(basis).mean
        theta[: len(mean)] = mean
        weights = {TARGET: 0.0} | {each.site: each.share for each in network.members if each.site in panel.sites}
        return cls(
            study=study,
            rows=0,
            people=0,
            incomplete=0,
            predictor=Conversion(basis, typical_by_figures(study), None, pool).predictor(theta),
            scope=Scope.of_figures(study, given_names(each.coefficients for each in panel.sources)),
            network=network,
            **_provenance(sources, panel, weights, options),
        )

    @property
    def typical(self) -> dict[str, float]:
        return self.predictor.typical

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.scope.ranges


def _provenance(
    sources: Sequence[Borrowed], panel: Panel, weights: Mapping[str, float], options: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields that say what a model was made from."""
    used = [source for source in sources if source.site in weights]
    screened = [source for source in sources if source.site in panel.left_out]
    return {key: value for key, value in options.items() if key != "network_id"} | {
        "version": _VERSION,
        "weights": {site: weights[site] for site in [TARGET, *(source.site for source in used)]},
        "releases": [source.provenance for source in used if isinstance(source.provenance, Release)],
        "screened": [source.provenance for source in screened if isinstance(source.provenance, Release)],
        "papers": [source.provenance for source in (*used, *screened) if isinstance(source.provenance, Published)],
        "left_out": {**options["left_out"], **panel.left_out},
    }


class Appendix(Settings):
    """What only intervals and a validation need, so that a bare fit need not work it out. Format 1 has none of it."""

    errors: dict[str, float] = Field(default_factory=dict)
    """Each coefficient's standard error. The lasso gives none."""
    covariance: Covariance | None = None
    """Where the prediction is a risk, or there were no folds to measure its errors."""
    dispersion: float | None = None
    """Without folds, the variance of a continuous outcome about its mean, or that of a count over its mean."""
    competing_covariance: Covariance | None = None
    alone: Predictor | None = None
    """What the same method gives without sources."""

    @classmethod
    def of(cls, target: Target, fit: WeightedFit, record: Record) -> Self:
        basis, network = target.folded.basis, fit.shortlist.panel.network if record.network else None
        own = Conversion(basis, record.typical, target)
        alone = own.predictor(fit.alone().theta) if target.folds > 1 else None
        if record.study.penalty:  # an interval would ignore that the lasso chose the terms
            return cls(alone=alone)
        covariance = replace(own, network=network).covariance(fit.theta, error_of(fit))
        return cls._of(record, covariance, alone, None if alone else fit.dispersion * basis.y_scale**2)

    @classmethod
    def of_network(cls, panel: Panel, record: Record) -> Self:
        """For a site of which nothing is known, so the sites' differences add to the consensus's own error."""
        pool = panel.network
        assert pool
        basis = pool.basis()
        consensus = panel.consensus_on(basis)
        error = np.pad(consensus.covariance + consensus.between, (0, basis.size - len(consensus.mean)))
        covariance = Conversion(basis, record.typical, None, pool).covariance(np.zeros(basis.size), error)
        return cls._of(record, covariance, None, pool.dispersion * basis.y_scale**2)

    @classmethod
    def _of(cls, record: Record, covariance: Floats, alone: Predictor | None, dispersion: float | None) -> Self:
        errors = zip(record.predictor.coefficients, np.sqrt(np.maximum(covariance.diagonal()[1:], 0)), strict=False)
        risk = record.study.outcome.risk
        return cls(
            errors={name: float(error) for name, error in errors},
            covariance=Covariance.of(covariance) if risk or dispersion else None,
            dispersion=None if risk else dispersion,
            alone=alone,
        )
