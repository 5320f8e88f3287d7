"""What a model holds."""

import datetime
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from pydantic import Field

from transsmap_coordinator.averaging.average import WeightedFit
from transsmap_coordinator.averaging.methods import MethodName
from transsmap_coordinator.averaging.target import Target
from transsmap_coordinator.evidence.posterior import error_of
from transsmap_coordinator.model.conversion import Conversion
from transsmap_coordinator.model.covariance import Covariance
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.model.scope import Scope, given_names, typical_patient
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.published import Published
from transsmap_coordinator.sources.roll import Roll
from transsmap_coordinator.sources.trust import TARGET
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

    @classmethod
    def of(
        cls,
        target: Target,
        fit: WeightedFit,
        sources: Sequence[Borrowed],
        screened: Sequence[Borrowed],
        left_out: Mapping[str, str],
        stale: Mapping[str, str],
        **options: Any,
    ) -> Self:
        data, weights = target.data, fit.site_weights
        used = [source for source in sources if source.site in weights]
        borrowed = given_names(source.coefficients for source in used if weights[source.site] > _LEAST_WEIGHT)
        scope = Scope.of(data, borrowed)
        typical = typical_patient(data.study, target.sample, target.folded.basis.commonest, scope.yes_no)
        return cls(
            version=_VERSION,
            date=datetime.date.today().isoformat(),
            study=data.study,
            layout=data.layout,
            rows=data.n,
            people=data.people,
            incomplete=data.incomplete,
            wild=tuple(dict.fromkeys(target.wild)),
            apart=fit.shortlist.panel.apart,
            weights={site: weights[site] for site in [TARGET, *(source.site for source in used)]},
            releases=[source.provenance for source in used if isinstance(source.provenance, Release)],
            screened=[source.provenance for source in screened if isinstance(source.provenance, Release)],
            papers=[source.provenance for source in (*used, *screened) if isinstance(source.provenance, Published)],
            left_out={**left_out, **fit.shortlist.panel.left_out},
            stale=dict(stale),
            predictor=Conversion(target, typical).predictor(fit.theta),
            scope=scope,
            **options,
        )

    @property
    def typical(self) -> dict[str, float]:
        return self.predictor.typical

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.scope.ranges


class Appendix(Settings):
    """What only intervals and a validation need, so that a bare fit need not work it out. Format 1 has none of it."""

    errors: dict[str, float] = Field(default_factory=dict)
    """Each coefficient's standard error. The lasso gives none."""
    covariance: Covariance | None = None
    """Only where the prediction is a risk."""
    competing_covariance: Covariance | None = None
    alone: Predictor | None = None
    """What the same method gives without sources."""

    @classmethod
    def of(cls, target: Target, fit: WeightedFit, record: Record) -> Self:
        conversion, outcome = Conversion(target, record.typical), record.study.outcome
        alone = conversion.predictor(fit.alone().theta)
        if record.study.penalty:  # an interval would ignore that the lasso chose the terms
            return cls(alone=alone)
        covariance = conversion.covariance(fit.theta, error_of(fit))
        errors = zip(record.predictor.coefficients, np.sqrt(np.maximum(covariance.diagonal()[1:], 0)), strict=False)
        return cls(
            errors={name: float(error) for name, error in errors},
            covariance=Covariance.of(covariance) if outcome.risk else None,
            alone=alone,
        )
