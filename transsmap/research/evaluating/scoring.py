"""How a split is scored. Each method gives `etas`: for each hazard, η at all of the target's rows."""

from dataclasses import dataclass

import numpy as np

from transsmap_coordinator.evidence.metrics import Scored
from transsmap_coordinator.evidence.survival import brier_losses, horizon_of, risks_by
from transsmap_coordinator.evidence.uncertainty import People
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
    person: People = None

    @staticmethod
    def of(outcome: Outcome, y: Floats, at: float | None, person: People = None) -> "Scorer":
        if (sets := outcome.risk_sets(y)) is None:
            return Scorer(outcome, y)
        if at is not None and at > sets.time.max():
            raise FitError(f"Its follow-up ends before {at:g}.")
        return _RiskScorer(outcome, y, horizon_of(sets, person) if at is None else at, person)

    def losses(self, etas: Floats, train: Flags) -> Floats:
        """Of each held-out row."""
        return self.outcome.deviance(self.y[~train], etas[0, ~train])

    def further(self, etas: Floats, train: Flags) -> dict[str, float]:
        """The figures that are reported beside the error."""
        return {}


class _RiskScorer(Scorer):
    """The Brier score of the risk by the horizon, with the training rows' baseline hazard, and Harrell's C."""

    horizon: float

    def losses(self, etas: Floats, train: Flags) -> Floats:
        scored = self._scored(etas, train)
        assert scored.known
        return brier_losses(*scored.known, scored.predicted)[~train]

    def further(self, etas: Floats, train: Flags) -> dict[str, float]:
        return {"concordance": 1 - self._scored(etas, train).take(np.flatnonzero(~train)).error.value}

    def _scored(self, etas: Floats, train: Flags) -> Scored:
        risks = risks_by(RiskSets.of(self.y), etas, self.horizon, np.flatnonzero(train))
        return Scored.given(self.outcome, self.y, etas, risks, self.person, self.horizon)
