"""The calibration slope and intercept: the outcome regressed on the model's own linear predictor."""

from math import log

import numpy as np

from transsmap_coordinator.evidence.metrics import Scored, Timed
from transsmap_coordinator.evidence.survival import centred, drift
from transsmap_coordinator.evidence.uncertainty import Figure
from transsmap_shared.arrays import Floats

_STEPS = 50


def calibration_slope(scored: Scored, offset: Floats) -> Figure | None:
    """1 where the predictions are as spread out as they should be. Its error is a sandwich estimate."""
    index = scored.eta - offset
    if (spread := float(index.std())) <= 1e-12 * np.abs(index).max():
        return None
    x = np.array([(index - index.mean()) / spread, np.ones(len(index))]).T
    found = _first_coefficient(scored, x, offset + index.mean())
    return found and Figure.of(found.value / spread, found.influence / spread)


def calibration_intercept(scored: Scored) -> Figure | None:
    """What would have to be added to every η, with the slope held at 1, for the mean prediction to be right.

    For a time to an event, it is the observed less the predicted risk by the horizon, on the scale log(−log(1 − risk)).
    """
    if not isinstance(scored, Timed):
        return _first_coefficient(scored, np.ones((len(scored.eta), 1)), scored.eta)
    risks = scored.observed, scored.expected
    if not all(0 < risk.value < 1 for risk in risks):
        return None
    hazards = [(-np.log1p(-risk.value), risk.influence / (1 - risk.value)) for risk in risks]
    observed, predicted = (Figure.of(log(hazard), influence / hazard) for hazard, influence in hazards)
    return observed - predicted


def hazard_drift(scored: Timed, slope: float) -> Figure:
    """How much the calibration slope grows from the first event to the last."""
    return drift(scored.sets, scored.eta, centred(slope * scored.eta), scored.person)


def _first_coefficient(scored: Scored, x: Floats, offset: Floats) -> Figure | None:
    """By Newton's method. None where no finite estimate exists."""
    outcome, theta = scored.outcome, np.zeros(x.shape[1])
    expand = outcome.expansion(x, scored.y, offset)
    for _ in range(_STEPS):
        gram = expand(theta, None)[0]
        if not np.isfinite(gram).all() or np.linalg.eigvalsh(gram[:-1, :-1])[0] < 1e-6:
            return None
        inverse = np.linalg.inv(gram[:-1, :-1])
        step = inverse @ gram[:-1, -1] - theta
        theta = theta + (step if outcome.quadratic else step / max(np.abs(step).max(), 1))
        if outcome.quadratic or np.abs(step).max() < 1e-9:
            break
    else:
        return None
    if isinstance(scored, Timed):
        influence = scored.sets.scores(x[:, 0], centred(x @ theta)) * inverse[0, 0]
    else:
        influence = (scored.y - outcome.inverse_link(x @ theta + offset)) * (x @ inverse[0])
    return Figure.of(theta[0], influence, scored.person)
