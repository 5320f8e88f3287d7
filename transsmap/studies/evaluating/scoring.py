"""How a split is scored. Each method gives the linear predictor η at all of the target's rows."""

from dataclasses import dataclass

import numpy as np

from transsmap_coordinator.evidence.survival import concordance, horizon_of, known_by
from transsmap_shared.arrays import Flags, Floats
from transsmap_shared.errors import FitError
from transsmap_shared.study import Outcome
from transsmap_shared.study.outcomes import RiskSets


@dataclass(frozen=True)
class Scorer:
    """The outcome's own loss: the squared error on the modelled scale, or the deviance."""

    outcome: Outcome
    y: Floats
    horizon: float | None = None

    @staticmethod
    def of(outcome: Outcome, y: Floats, at: float | None) -> "Scorer":
        if not outcome.time:
            return Scorer(outcome, y)
        if at is not None and at > y[:, 0].max():
            raise FitError(f"Its follow-up ends before {at:g}.")
        return _RiskScorer(outcome, y, horizon_of(y[:, 0]) if at is None else at)

    def losses(self, eta: Floats, train: Flags) -> Floats:
        """Of each held-out row."""
        return self.outcome.deviance(self.y[~train], eta[~train])

    def further(self, eta: Floats, train: Flags) -> dict[str, float]:
        """The figures that are reported beside the error."""
        return {}


class _RiskScorer(Scorer):
    """The Brier score of the risk by the horizon, with the training rows' baseline hazard, and Harrell's C."""

    horizon: float

    def losses(self, eta: Floats, train: Flags) -> Floats:
        eta = np.clip(eta - np.median(eta), -100, 100)
        sets = RiskSets.of(self.y[train])
        risk = -np.expm1(-sets.hazard(eta[train])[sets.times <= self.horizon].sum() * np.exp(eta))
        cases, controls = known_by(self.y[:, 0], self.y[:, 1] > 0, self.horizon)
        return np.asarray(cases * (1 - risk) ** 2 + controls * risk**2)[~train]

    def further(self, eta: Floats, train: Flags) -> dict[str, float]:
        time, event = self.y[~train].T
        return {"concordance": concordance(time, event > 0, eta[~train]).value}
