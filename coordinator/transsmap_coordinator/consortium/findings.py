"""What the validation releases in a network's file say of its model."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from transsmap_coordinator.consortium.measures import THRESHOLDS
from transsmap_coordinator.consortium.patients import Described, described, describes
from transsmap_coordinator.consortium.pooling import Pool, Spread
from transsmap_coordinator.evidence.scores import Bin
from transsmap_coordinator.evidence.uncertainty import Estimate
from transsmap_coordinator.model.fitted import FittedModel
from transsmap_coordinator.validation.decisions import NetBenefit
from transsmap_shared.release.validation import ValidationRelease
from transsmap_shared.settings import Settings
from transsmap_shared.study import Study

MEASURES = {
    "auc": "AUC",
    "concordance": "Concordance",
    "r_squared": "R²",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "brier": "Brier score",
    "squared_error": "Mean squared error",
}
CALIBRATION = {"calibration_slope": 1.0, "calibration_intercept": 0.0}
"""With the values of a model that is right."""


class Benefit(NetBenefit):
    """A point of the decision curve, with the interval of the model's net benefit."""

    low: float
    high: float


class NetworkValidation(Settings):
    """The performance of a network model at sites that it has not seen. A measure is None where it does not apply, or
    where the noise leaves it without a value."""

    validates: str
    """The id of the model that the sites scored."""
    current: bool
    """Whether that is the model in this file, and not an earlier one."""
    sites: tuple[str, ...]
    unused: tuple[str, ...]
    """The sites whose validation release is of yet another model, or does not follow the others' plan."""
    people: int
    epsilon: float
    """The largest that a site spent on its validation release."""
    horizon: float | None
    auc: Estimate | None = None
    concordance: Estimate | None = None
    r_squared: Estimate | None = None
    calibration_slope: Estimate | None = None
    calibration_intercept: Estimate | None = None
    brier: Estimate | None = None
    squared_error: Estimate | None = None
    calibration: tuple[Bin, ...]
    decision_curve: tuple[Benefit, ...]
    differ: tuple[str, ...]
    """The measures in which the sites differ by more than noise and sampling explain."""
    spreads: dict[str, Spread]
    outcome: Estimate | None
    """Its rate, its mean, or its risk by the horizon, with each person counted once."""
    patients: tuple[Described, ...]

    @classmethod
    def of(cls, model: FittedModel) -> Self | None:
        """Of the model that most sites have scored, so that a late joiner makes nobody spend again."""
        offered = model.record.roll.validations if model.record.roll else ()
        if not (model.network and (releases := _most_alike(model.study, offered, model.network.id))):
            return None
        pool, sites = Pool(model.study, releases), sorted(each.site for each in releases)
        names = [name for name in MEASURES if name in pool.values]
        return cls(
            validates=releases[0].validates,
            current=releases[0].validates == model.network.id,
            sites=sites,
            unused=sorted({each.site for each in offered} - set(sites)),
            people=max(round(sum(each.people for each in releases)), 0),
            epsilon=max(each.privacy.epsilon for each in releases),
            horizon=releases[0].plan.horizon,
            calibration=list(_calibration(pool)),
            decision_curve=list(_decision_curve(pool)),
            differ=[name for name in CALIBRATION if pool.differ(name)],
            spreads=pool.spreads([names[0], *CALIBRATION]),
            outcome=Pool(model.study, releases, by_size=False).estimate("observed"),
            patients=list(described(model.study, releases)),
            **{name: pool.estimate(name) for name in names},
        )

    @property
    def measures(self) -> dict[str, Estimate]:
        return {name: estimate for name in MEASURES if (estimate := getattr(self, name))}


def _most_alike(study: Study, offered: Iterable[ValidationRelease], current: str) -> list[ValidationRelease]:
    alike = defaultdict(list)
    for each in offered:
        if describes(each, study):
            alike[each.validates, each.plan.model_dump_json()].append(each)
    return alike[max(sorted(alike), key=lambda key: (len(alike[key]), key[0] == current))] if alike else []


def _calibration(pool: Pool) -> Iterable[Bin]:
    """Without the groups that hardly anyone is in."""
    for at, share in enumerate(shares := pool.values["group_share"]):
        if share > 0.1 / len(shares) and (observed := pool.estimate("group_observed", at)):
            yield Bin(predicted=pool.values["group_predicted"][at], observed=observed, share=share)


def _decision_curve(pool: Pool) -> Iterable[Benefit]:
    """Up to the risk above which the model would have hardly anyone treated."""
    for at, threshold in enumerate(THRESHOLDS if "net_benefit" in pool.values else ()):
        if pool.values["treated"][at] > 0.01 and (benefit := pool.estimate("net_benefit", at)):
            ends = {"low": benefit.low, "high": benefit.high}
            yield Benefit(threshold=threshold, model=benefit.value, treat_all=pool.values["treat_all"][at], **ends)
