"""One model from what was fitted for each of a study's hazards, of which competing causes make two."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model.conversion import Conversion
from transsmap_coordinator.model.covariance import Covariance
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.network import Network, network_id
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_coordinator.sources.borrowed import Borrowed
from transsmap_coordinator.sources.trust import TARGET
from transsmap_shared.release.wire import Release
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes import COMPETING

_VERSION = version("transsmap")


def build_model(
    study: Study,
    hazards: Mapping[str, Conversion],
    sources: Sequence[Borrowed],
    find_evidence: Callable[[], Evidence],
    left_out: Mapping[str, str] | None,
    stale: Mapping[str, str] | None,
    **options: Any,
) -> FittedModel:
    """`sources` are all that reached the fit, in the order that they were listed in, and `options` are for the record.

    What the competing hazard has by name, such as a coefficient's error or a source that it alone left out, is kept
    under that name with "competing/" before it.
    """
    ours, target, sites = hazards[""], hazards[""].target, [TARGET, *(source.site for source in sources)]
    weights = {p: {site: each.weights[site] for site in sites if site in each.weights} for p, each in hazards.items()}
    left_out = {**(left_out or {}), **ours.panel.left_out}
    if other := hazards.get(COMPETING):
        left_out |= {COMPETING + site: why for site, why in other.panel.left_out.items() if site not in left_out}
    if len(pools := {p: each.pool for p, each in hazards.items() if each.pool}) == len(hazards):
        options["network"] = Network.of(pools, network_id(study, sources), 1 - ours.weights[TARGET])
    releases = {source.site: source.provenance for source in sources if isinstance(source.provenance, Release)}
    record = Record(
        version=_VERSION,
        date=datetime.date.today().isoformat() if target else None,
        study=study,
        rows=target.data.n if target else 0,
        people=target.data.people if target else 0,
        incomplete=target.data.incomplete if target else 0,
        wild=tuple(dict.fromkeys(target.wild)) if target else (),
        apart=ours.panel.apart,
        weights=weights[""],
        competing_weights=weights.get(COMPETING, {}),
        releases=[each for site, each in releases.items() if site in ours.weights],
        screened=[each for site, each in releases.items() if site not in ours.weights],
        papers=[source.provenance for source in sources if source.site not in releases],
        left_out=left_out,
        stale=stale or {},
        predictor=_joined(*(each.predictor for each in hazards.values())),
        scope=ours.scope,
        **options,
    )
    return FittedModel(record, find_evidence, partial(_appendix, study, hazards))


def _appendix(study: Study, hazards: Mapping[str, Conversion]) -> Appendix:
    ours, risk = hazards[""], study.outcome.risk
    alone = _joined(*(each.alone() for each in hazards.values())) if ours.has_folds else None
    if study.penalty:  # an interval would ignore that the lasso chose the terms
        return Appendix(alone=alone)
    errors, covariances = dict[str, float](), {}
    for prefix, each in hazards.items():
        matrix = each.covariance()
        deviations = np.sqrt(np.maximum(matrix.diagonal()[1:], 0)).tolist()
        errors |= {prefix + name: error for name, error in zip(each.predictor.coefficients, deviations, strict=False)}
        covariances[prefix] = Covariance.of(matrix) if risk or not alone else None
    return Appendix(
        errors=errors,
        covariance=covariances[""],
        competing_covariance=covariances.get(COMPETING),
        dispersion=None if risk or alone else ours.dispersion,
        alone=alone,
    )


def _joined(ours: Predictor, competing: Predictor | None = None) -> Predictor:
    return ours.model_copy(update={"competing": competing})
