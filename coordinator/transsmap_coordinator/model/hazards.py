"""One model from the two that competing causes need: that of the event's hazard, and that of the causes'."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from transsmap_coordinator.evidence.findings import Evidence
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.model.predictor import Predictor
from transsmap_coordinator.model.record import Appendix, Record
from transsmap_shared.study import Study
from transsmap_shared.study.outcomes import COMPETING

T = TypeVar("T")


def with_competing(
    study: Study, ours: FittedModel, other: FittedModel, evidence: Callable[[], Evidence]
) -> FittedModel:
    """The model of `study`, whose predictions are cumulative incidences.

    It is `ours` with `other` inside it. What `other` has by name, such as a coefficient's error or a source that it
    left out, is kept under that name with "competing/" before it.
    """
    return FittedModel(_record(study, ours.record, other.record), evidence, lambda: _appendix(ours, other))


def _record(study: Study, ours: Record, other: Record) -> Record:
    known = {each.site for each in (*ours.releases, *ours.screened)} | {each.name for each in ours.papers}
    left_out = {site: why for site, why in other.left_out.items() if site not in ours.left_out}
    changes = {
        "study": study,
        "predictor": _joined(ours.predictor, other.predictor),
        "competing_weights": other.weights,
        "network": ours.network and other.network and ours.network.with_competing(other.network),
        "screened": (*ours.screened, *(each for each in other.releases if each.site not in known)),
        "papers": (*ours.papers, *(each for each in other.papers if each.name not in known)),
        "left_out": ours.left_out | _prefixed(left_out),
    }
    return ours.model_copy(update=changes)


def _appendix(ours: FittedModel, other: FittedModel) -> Appendix:
    return Appendix(
        errors=ours.errors | _prefixed(other.errors),
        covariance=ours.appendix.covariance,
        competing_covariance=other.appendix.covariance,
        alone=ours.alone and other.alone and _joined(ours.alone, other.alone),
    )


def _joined(ours: Predictor, other: Predictor) -> Predictor:
    return ours.model_copy(update={"competing": other})


def _prefixed(named: Mapping[str, T]) -> dict[str, T]:
    return {COMPETING + name: value for name, value in named.items()}
